"""A log's cells as text. Each column is kept as its distinct texts, so that each is parsed only once."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from tsmdp_ppl._util.errors import TSMDPError
from tsmdp_ppl._util.text import unescaped

T = TypeVar("T")
_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\ufeff\u200b\u200c\u200d\u200e\u200f\u2060"
# What spreadsheets, databases and R write for no value.
_NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "nat", "<na>", "null", "none", "\\n", "-", "?"}


def cell_text(value: object) -> str:
    """A cell without its outer spaces, or the apostrophe that keeps a spreadsheet from running it as a formula."""
    text = str(value).strip(_SPACES)
    return unescaped(text).strip(_SPACES) if "'" in text else text


class BadCell(TSMDPError):
    """A text that cannot be read. `Table.convert` finds its line."""

    def __init__(self, text: str, reason: str) -> None:
        super().__init__(reason)
        self.text = text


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
    cut_short: bool = False  # whether the file stops in the middle of a row

    def __len__(self) -> int:
        return len(self.places)

    def place(self, row: Any) -> str:
        return f"{self.word} {self.places[row]}"

    def error(self, row: Any, message: str) -> TSMDPError:
        return TSMDPError(f"{self.place(row)}: {message}")

    def take(self, rows: np.ndarray) -> "Table":
        columns = [Column(column.cells.iloc[rows]) for column in self.columns]
        return dataclasses.replace(self, columns=columns, places=self.places[rows])

    def convert(self, column: Column, word: str, function: Callable[[np.ndarray], T]) -> T:
        """`function` of a column's `given` texts."""
        try:
            return function(column.texts[column.given])
        except BadCell as bad:
            raise self._located(column, word, bad.text, bad) from None

    def indices(self, at: int, word: str, parse: Callable[[str], int]) -> np.ndarray:
        """Each row's whole number, or -1 where it has no value. "None" is a value if it is one of the names."""
        column = self.columns[at]
        found = np.full(len(column.texts), -1)
        for code in np.flatnonzero(column.texts != ""):
            try:
                found[code] = parse(column.texts[code])
            except TSMDPError as error:
                if column.given[code]:
                    raise self._located(column, word, column.texts[code], error) from None
        return found[column.codes]

    def _located(self, column: Column, word: str, text: str, reason: Exception) -> TSMDPError:
        return self.error(column.where(text.__eq__).argmax(), f"the {word} is {text!r:.60}: {reason}")


def below_header(cells: pd.DataFrame, word: str, places: Any, **facts: Any) -> Table:
    """From cells whose first row is the header."""
    titles = list(map(cell_text, cells.iloc[0]))
    columns = [Column(column.iloc[1:]) for _, column in cells.items()]
    return Table(titles, columns, word, np.asarray(places[1:]), f"{word} {places[0]}", places[0] - 1, **facts)
