"""From the text of one cell to a number, a state or an action."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal

from tsmdp_ppl._base.errors import TSMDPError, unknown

_WINDOWS_ENCODINGS = ("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1257", "cp932", "cp936", "cp850")
_PLAIN = re.compile(r"[+-]?[0-9]+([.,][0-9]*)?(e[+-]?[0-9]{1,2})?")
_GROUPED = re.compile(r"\+?([1-9][0-9]{0,2}([., '\u2019])[0-9]{3}(?:\2[0-9]{3})*)(?:(?!\2)[.,]0*)?")


def folded(text: str) -> str:
    """Without regard to case, spacing, invisible marks or how accents are composed."""
    visible = "".join(c for c in unicodedata.normalize("NFKC", text) if unicodedata.category(c) != "Cf")
    return " ".join(visible.casefold().split())


def decodings(text: str) -> Iterator[str]:
    """`text` itself or, if it has bytes that were not UTF-8, what they mean in each Windows encoding."""
    if not re.search("[\udc80-\udcff]", text):
        yield text
        return
    for encoding in _WINDOWS_ENCODINGS:
        yield text.encode("utf-8", "surrogateescape").decode(encoding, "replace")


def whole_number(text: str, high: int) -> int | None:
    """The number in 0..high that `text` spells, or None if it is no number. Anything doubtful is an error."""
    text = folded(next(decodings(text)))
    plain, grouped = _PLAIN.fullmatch(text), _GROUPED.fullmatch(text)
    if not (plain or grouped):
        return None
    thousands = Decimal(re.sub("[^0-9]", "", grouped[1])) if grouped else None
    if plain and thousands is not None and thousands <= high:
        raise TSMDPError(f"it could be {thousands} or a decimal; write it without a separator")
    number = Decimal(text.replace(",", ".")) if plain or thousands is None else thousands
    if not 0 <= number <= high or number % 1:
        raise TSMDPError(f"it must be a whole number from 0 to {high}")
    return int(number)


class Vocabulary:
    """The ways to write a model's states, or its actions."""

    def __init__(self, kind: str, size: int, names: tuple[str, ...] | None, labels: str | None) -> None:
        self._kind, self._size = kind, size
        self._names = () if labels == "indices" else names or ()
        self._indices_allowed = labels != "names" or not names
        self._exact = {name: index for index, name in enumerate(self._names)}
        self._loose: dict[str, set[int]] = {}
        for name, index in self._exact.items():
            self._loose.setdefault(_loose(name), set()).add(index)

    def index(self, text: str) -> int:
        named = self._named(text)
        try:
            number = whole_number(text, self._size - 1) if self._indices_allowed else None
        except TSMDPError:
            if not named:
                raise
            number = None
        if len(named) > 1:
            raise TSMDPError(f"it could be any of {sorted(self._names[index] for index in named)}")
        if named and number not in (None, *named):
            raise TSMDPError(
                f"it is both the index of one {self._kind} and the name of another; say which with "
                'labels="names" or labels="indices" (--labels)'
            )
        if named:
            return named.pop()
        if number is not None:
            return number
        if not self._names:
            raise TSMDPError(f"it must be a whole number from 0 to {self._size - 1}")
        raise unknown(f"{self._kind} name", next(decodings(text)).strip(), self._names)

    def _named(self, text: str) -> set[int]:
        for spelling in decodings(text):
            if spelling.strip() in self._exact:
                return {self._exact[spelling.strip()]}
        return set().union(*(self._loose.get(_loose(spelling), ()) for spelling in decodings(text)))


def _loose(name: str) -> str:
    """Spreadsheets turn the name 3 into 3.0."""
    return re.sub(r"^(-?[0-9]+)[.,]0{1,2}$", r"\1", folded(name))
