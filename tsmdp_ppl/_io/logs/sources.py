"""A file or a DataFrame as a table. A file's first bytes tell its kind."""

import gzip
import io
import os
import zlib
from collections.abc import Callable
from typing import Any

import chardet
import pandas as pd

from tsmdp_ppl._io.logs.delimited import delimited_table
from tsmdp_ppl._io.logs.header import HEADER_WITHIN, Header
from tsmdp_ppl._io.logs.table import Column, Table, below_header, cell_text
from tsmdp_ppl._util.checks import memory_limit, require_memory
from tsmdp_ppl._util.errors import TSMDPError, unknown
from tsmdp_ppl._util.files import as_path

# Unicode, and what spreadsheets save in. Among all that chardet knows, it picks a rare one for a short file.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1257", "cp932", "gb18030", "cp850"),
)
_BYTES_HELD = 16  # for each byte of a file, while it is read


def frame_table(frame: pd.DataFrame) -> Table:
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    cells = frame.reset_index(levels) if levels else frame
    if not levels and isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        cells = frame.reset_index(names="index", allow_duplicates=True)
    titles, columns = list(map(cell_text, cells)), [Column(column) for _, column in cells.items()]
    return Table(titles, columns, "row", frame.index, "the titles")


def file_table(
    path: str | os.PathLike[str], header: Header, encoding: str | None, sheet: str | None
) -> Table:
    content = _content(path)
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return _sheet_table(content, header, sheet)
    if sheet is not None:
        raise TSMDPError("a sheet was named, but this is not a spreadsheet")
    if content.startswith(b"PAR1"):
        return frame_table(_by_extra("a Parquet file", "pyarrow", pd.read_parquet, content))
    return delimited_table(_text(content, encoding), header)


def _content(path: str | os.PathLike[str]) -> bytes:
    what, remedy = "reading it", "split the log, and add up the counts of its parts"
    try:
        require_memory(as_path(path).stat().st_size * _BYTES_HELD / 8, what, remedy)
        content = as_path(path).read_bytes()
        if content.startswith(b"\x1f\x8b"):
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(int(memory_limit() / _BYTES_HELD) + 1)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise TSMDPError(f"the file cannot be read: {cause}") from error
    require_memory(len(content) * _BYTES_HELD / 8, what, remedy)
    return content


def _text(content: bytes, encoding: str | None) -> str:
    if not encoding and content:
        encoding = chardet.detect(content, max_bytes=len(content), include_encodings=_ENCODINGS)["encoding"]
    try:
        return io.TextIOWrapper(io.BytesIO(content), encoding or "utf-8").read()
    except (UnicodeError, LookupError) as error:
        raise TSMDPError(f"the text cannot be decoded ({error}); set its encoding") from None


def _sheet_table(content: bytes, header: Header, sheet: str | None) -> Table:
    sheets = _by_extra("a spreadsheet", "python-calamine", _sheets, content, wanted=sheet)
    if sheet is not None and sheet not in sheets:
        raise unknown("sheet", sheet, sheets)
    tables, tops = {}, {}
    for name, cells in sheets.items():
        if len(cells) and sheet in (None, name):
            tops[name] = [list(map(str, row)) for row in cells.iloc[:HEADER_WITHIN].to_numpy()]
            above = header.find(tops[name])
            tables[name] = below_header(cells.iloc[above:], "row", range(above + 1, len(cells) + 1))
    if not tables:
        raise TSMDPError("the sheet is empty")
    logs = [name for name, table in tables.items() if header.is_complete(table.titles)]
    best = tables[logs[0]] if logs else max(tables.values(), key=lambda table: header.merit([table.titles]))
    logs = [name for name in tables if name in logs or (logs and header.holds_data(best.titles, tops[name]))]
    if len(logs) > 1:
        raise TSMDPError(
            f"the sheets {logs} each hold rows of a log; choose one with sheet= (--sheet), or join them"
        )
    return best


def _sheets(content: io.BytesIO, wanted: str | None) -> dict[str, pd.DataFrame]:
    """A hidden sheet is read only if it is named."""
    with pd.ExcelFile(content, engine="calamine") as book:
        shown = [one.name for one in book.book.sheets_metadata if str(one.visible).endswith(".Visible")]
        names = [name for name in book.sheet_names if name in (*shown, wanted)]
        return pd.read_excel(book, names, header=None, dtype=object, na_filter=False)


def _by_extra(kind: str, package: str, read: Callable[..., Any], content: bytes, **options: Any) -> Any:
    try:
        return read(io.BytesIO(content), **options)
    except ImportError:
        raise TSMDPError(f"to read {kind}, run pip install --upgrade {package}, or save it as CSV") from None
    # Each library has its own errors for a damaged file.
    except Exception as error:
        raise TSMDPError(
            f"it begins like {kind}, but cannot be read as one ({error}); save it as CSV"
        ) from None
