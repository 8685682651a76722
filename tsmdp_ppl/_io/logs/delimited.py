"""A CSV or TSV file's text as a table."""

import csv
import io
import re

import numpy as np
import pandas as pd

from tsmdp_ppl._io.logs.header import HEADER_WITHIN, Header
from tsmdp_ppl._io.logs.table import Table, below_header
from tsmdp_ppl._util.checks import require_memory
from tsmdp_ppl._util.errors import TSMDPError

_DELIMITERS = ",;\t|"
_LONGEST_TITLES = 100_000  # characters; the csv module refuses a cell that is much longer


def delimited_table(text: str, header: Header) -> Table:
    top = [line[:_LONGEST_TITLES] for line in text.split("\n", HEADER_WITHIN)[:HEADER_WITHIN]]
    if not any(map(str.strip, top)):
        raise TSMDPError("the file is empty")
    splits = {delimiter: [_split(line, delimiter) for line in top] for delimiter in _DELIMITERS}
    delimiter = max(splits, key=lambda delimiter: header.merit(splits[delimiter]))
    above = header.find(splits[delimiter])
    # pandas would end a cell at a NUL, and drop the rest of it.
    body = text.split("\n", above)[-1].replace("\0", "\ufffd")
    width, lines = len(splits[delimiter][above]), body.count("\n") + (not body.endswith("\n"))
    cells, spanned = _cells(body, delimiter, width, lines), 0
    places = above + 1 + np.arange(len(cells))
    if len(cells) < lines:
        breaks = np.array([[cell.count("\n") for cell in column.tolist()] for _, column in cells.items()]).T
        spanned = breaks[-1].sum()
        places[1:] += breaks.sum(axis=1).cumsum()[:-1]
        for row, at in np.argwhere(breaks):
            if _holds_rows(cells.iat[row, at], delimiter, at, top[above].count(delimiter)):
                raise TSMDPError(
                    f"line {places[row]}: a quotation mark opens a cell that takes in the rows below it"
                )
    last = body[body.rfind("\n") + 1 :]
    if last.strip() and not spanned and len(_split(last, delimiter)) < width:
        raise TSMDPError(
            f"line {places[-1]} has too few cells and no line end, so the file may have been cut short; export it "
            "again or, if it is whole, end that line"
        )
    # A title may span lines too.
    width = len(
        _split("".join(top[above : above + 1 + sum(title.count("\n") for title in cells.iloc[0])]), delimiter)
    )
    return below_header(cells, "line", places, width=width, decimal_point=delimiter == ",")


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[:_LONGEST_TITLES]], delimiter=delimiter, skipinitialspace=True), [])


def _cells(body: str, delimiter: str, width: int, lines: int) -> pd.DataFrame:
    """Every cell as text, in as many columns as the longest row has."""
    require_memory(4 * lines * width, f"{lines:,} rows of {width:,} cells", "leave out the unused columns")
    # pandas takes the number of columns from the first line.
    source = io.BytesIO(f"-{delimiter * (width - 1)}\n{body}".encode())
    options = {"na_filter": False, "skip_blank_lines": False, "skipinitialspace": True, "low_memory": False}
    try:
        return pd.read_csv(source, sep=delimiter, header=None, dtype=object, **options).iloc[1:]
    except pd.errors.ParserError as error:
        if longer := re.search(r"saw (\d+)", str(error)):
            return _cells(body, delimiter, max(int(longer[1]), 2 * width), lines)
        if "EOF inside string" in str(error):
            return _cells(f'{body.rstrip()}"', delimiter, width, lines)
        raise TSMDPError(f"it cannot be split into cells ({str(error).strip()})") from None


def _holds_rows(cell: str, delimiter: str, at: int, separators: int) -> bool:
    """A note may span lines. But a stray quotation mark makes one cell of the rows up to the next such mark."""
    first, *rest = (piece.count(delimiter) for piece in cell.split("\n"))
    return max(rest) >= separators or (first, rest[-1]) == (separators - at, at)
