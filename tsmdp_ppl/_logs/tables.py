"""A file or a DataFrame, as a stream of rows of text. The first row is the header."""

import codecs
import csv
import gzip
import io
import itertools
import os
from collections.abc import Iterator
from typing import Any

import pandas as pd

from tsmdp_ppl._base.errors import TSMDPError
from tsmdp_ppl._logs.header import Header

# (line number or row label, cells)
Row = tuple[Any, list[str]]

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 200  # lines
_CHUNK = 50_000
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def frame_rows(frame: pd.DataFrame) -> Iterator[Row]:
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    yield "of titles", [str(title) for title in (*levels, *frame.columns)]
    for start in range(0, len(frame), _CHUNK):
        chunk = frame.iloc[start : start + _CHUNK]
        cells = (chunk.reset_index(levels) if levels else chunk).astype(object)
        for label, row in zip(chunk.index, cells.where(cells.notna(), "").to_numpy().tolist(), strict=True):
            yield label, list(map(str, row))


def file_rows(path: str | os.PathLike[str], header: Header, encoding: str | None) -> Iterator[Row]:
    line = 0
    try:
        with _opened(path, encoding) as file:
            top = list(itertools.islice(file, _HEADER_WITHIN))
            skipped, delimiter = _find_header(top, header)
            reader = csv.reader(
                itertools.chain(top[skipped:], file), delimiter=delimiter, skipinitialspace=True
            )
            line, separators = skipped, top[skipped].count(delimiter)
            for cells in reader:
                first, line = line + 1, skipped + reader.line_num
                if line > first:
                    _refuse_swallowed_rows(first, cells, delimiter, separators)
                yield first, cells
    except csv.Error as error:
        raise TSMDPError(f"line {line + 1}: {error}; is a quotation mark left open?") from None
    except (UnicodeError, LookupError) as error:
        raise TSMDPError(
            f"after line {line}: the text cannot be decoded ({error}); set its encoding"
        ) from None
    except (OSError, EOFError) as error:
        raise TSMDPError(f"the file cannot be read: {getattr(error, 'strerror', None) or error}") from error


def _opened(path: str | os.PathLike[str], encoding: str | None) -> io.TextIOWrapper:
    raw: Any = (gzip.open if os.fspath(path).endswith(".gz") else open)(path, "rb")
    try:
        start = raw.peek(4096)[:4096]
        if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise TSMDPError(
                "this is a spreadsheet or an archive; save it as CSV, or pass a pandas DataFrame"
            )
        encoding = encoding or next((name for mark, name in _MARKS.items() if start.startswith(mark)), None)
        if encoding is None and start.count(0) > len(start) / 4:
            encoding = "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
        # Bytes that are not UTF-8 are kept, and matched against the model's names in the Windows encodings.
        return io.TextIOWrapper(
            raw, encoding or "utf-8-sig", "strict" if encoding else "surrogateescape", newline=""
        )
    except BaseException:
        raw.close()
        raise


def _find_header(lines: list[str], header: Header) -> tuple[int, str]:
    """The first line, and the delimiter, that give the most known titles."""

    def merit(choice: tuple[int, str]) -> tuple[int, bool, int, int]:
        cells = next(csv.reader([lines[choice[0]]], delimiter=choice[1], skipinitialspace=True), [])
        return len(header.matches(cells[:1000])), any(map(str.strip, cells)), -choice[0], len(cells)

    if not any(map(str.strip, lines)):
        raise TSMDPError("the file is empty")
    return max(itertools.product(range(len(lines)), _DELIMITERS), key=merit)


def _refuse_swallowed_rows(line: int, cells: list[str], delimiter: str, separators: int) -> None:
    """A note may span lines. But a stray quotation mark makes one cell of the rows after it."""
    for cell in cells:
        if any(inner.count(delimiter) >= separators for inner in cell.splitlines()[1:]):
            raise TSMDPError(f"line {line}: a quotation mark opens a cell that takes in the rows below it")
