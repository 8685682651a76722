"""A log's cells as text. Each column is kept as its distinct texts, so that each is parsed only once."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from tsmdp_ppl._util.errors import TSMDPError
from tsmdp_ppl._util.text import unescaped

T = TypeVar("T")
_LISTED = 200  # faults in an error, and rows for each
_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\ufeff\u200b\u200c\u200d\u200e\u200f\u2060"
# What spreadsheets, databases and R write for no value.
_NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "nat", "<na>", "null", "none", "\\n", "-", "?"}


def cell_text(value: object) -> str:
    """A cell without its outer spaces, or the apostrophe that keeps a spreadsheet from running it as a formula."""
    text = str(value).strip(_SPACES)
    return unescaped(text).strip(_SPACES) if "'" in text else text


class BadCells(TSMDPError):
    """Some texts that cannot be read. `Table.convert` finds their lines."""

    def __init__(self, texts: Iterable[str], reason: str) -> None:
        super().__init__(reason)
        self.texts = list(texts)


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    cells: pd.Series

    @functools.cached_property
    def _coded(self) -> tuple[np.ndarray, np.ndarray]:
        try:
            codes, values = pd.factorize(self.cells)
        except (TypeError, NotImplementedError):  # lists, which cannot be hashed
            codes, values = pd.factorize(self.cells.map(str))
        values = values.to_timestamp() if isinstance(values, pd.PeriodIndex) else values
        values = values.astype(str) if isinstance(values, pd.DatetimeIndex) else values
        texts = [cell_text(value) for value in values.tolist()] + [""] * int((codes < 0).any())
        return np.where(codes < 0, len(texts) - 1, codes), np.array(texts, dtype=object)

    @property
    def codes(self) -> np.ndarray:
        """Each row's place among the `texts`."""
        return self._coded[0]

    @property
    def texts(self) -> np.ndarray:
        return self._coded[1]

    @functools.cached_property
    def given(self) -> np.ndarray:
        """Which of the `texts` hold a value."""
        return np.array([len(text) > 4 or text.lower() not in _NO_VALUE for text in self.texts], dtype=bool)

    def text(self, row: int) -> str:
        return self.texts[self.codes[row]]

    def where(self, test: Callable[[str], Any]) -> np.ndarray:
        """The rows whose text passes."""
        return np.array([bool(test(text)) for text in self.texts], dtype=bool)[self.codes]

    def faults(self, word: str, reasons: Mapping[str, str]) -> dict[str, np.ndarray]:
        """Return the rows of each of these texts, under a message that says what is wrong with it."""
        rows = np.flatnonzero(self.where(reasons.__contains__))
        groups = pd.Series(rows).groupby(self.texts[self.codes[rows]])
        return {f"the {word} is {text!r:.60}: {reasons[text]}": own.to_numpy() for text, own in groups}

    def spread(self, values: np.ndarray, otherwise: Any) -> np.ndarray:
        """For each row, from `values` for each of the `given` texts."""
        full = np.full(len(self.texts), otherwise, dtype=values.dtype)
        full[self.given] = values
        return full[self.codes]


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    titles: list[str]
    columns: list[Column]
    word: str  # "line" or "row"
    places: Any  # each row's line number, or its label
    header_place: str
    above: int = 0  # rows above the header
    width: int = 2**31  # the cells in the header's line, if other lines may have more
    decimal_point: bool = True  # false if 1.234 might be a thousand and more

    def __len__(self) -> int:
        return len(self.places)

    def place(self, row: Any) -> str:
        return f"{self.word} {self.places[row]}"

    def error(self, faults: Mapping[str, Any], *remedies: str) -> TSMDPError:
        """List the rows that have each fault, and then the remedies."""
        lines = []
        for fault, rows in sorted(faults.items(), key=lambda item: np.min(item[1]))[:_LISTED]:
            more = f" and {len(rows) - _LISTED:,} more" * (len(rows) > _LISTED)
            lines.append(f"{', '.join(map(self.place, np.sort(rows)[:_LISTED]))}{more}: {fault}")
        lines += [f"and {len(faults) - _LISTED:,} more faults"] * (len(faults) > _LISTED)
        return TSMDPError(("\n  " if len(lines) > 1 else ". ").join([*lines, *filter(None, remedies)]))

    def refuse(self, rows: np.ndarray, fault: str, *remedies: str) -> None:
        """Raise that error for one fault, if any rows have it."""
        if len(rows):
            raise self.error({fault: rows}, *remedies)

    def take(self, rows: np.ndarray) -> "Table":
        columns = [Column(column.cells.iloc[rows]) for column in self.columns]
        return dataclasses.replace(self, columns=columns, places=self.places[rows])

    def convert(self, column: Column, word: str, function: Callable[[np.ndarray], T]) -> T:
        """`function` of a column's `given` texts."""
        try:
            return function(column.texts[column.given])
        except BadCells as bad:
            raise self.error(column.faults(word, dict.fromkeys(bad.texts, str(bad)))) from None


def below_header(cells: pd.DataFrame, word: str, places: Any, **facts: Any) -> Table:
    """From cells whose first row is the header."""
    titles = list(map(cell_text, cells.iloc[0]))
    columns = [Column(column.iloc[1:]) for _, column in cells.items()]
    return Table(titles, columns, word, np.asarray(places[1:]), f"{word} {places[0]}", places[0] - 1, **facts)
