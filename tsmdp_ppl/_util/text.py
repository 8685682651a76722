"""Numbers and users' names, as they are printed and stored."""

import math
import re
from collections.abc import Iterable, Sequence

_FORMULA = re.compile(r"'*\s*[=+\-@]")
_NEGATIVE_NUMBER = re.compile(r"-([1-9][0-9]{0,14}|(0|[1-9][0-9]*)\.[0-9]+)")


def resolved(value: float, spread: float, digits: int = 4) -> str:
    """`value` to at least `digits` significant digits, and to enough for a change of `spread` to show."""
    if spread > 0 and 0 < abs(value) < math.inf and spread < math.inf:
        digits = max(digits, min(15, 2 + math.ceil(math.log10(abs(value)) - math.log10(spread))))
    text = f"{value:.{digits}g}"
    return f"{float(text):.0f}" if "e+" in text and abs(value) < 1e15 else text


def in_column(value: float, decimals: int) -> str:
    """With a fixed number of decimals, unless they would hide a small number."""
    return f"{value:.3g}" if 0 < abs(value) < 10 ** (1 - decimals) else f"{value:,.{decimals}f}"


def first_few(items: Sequence[object], most: int) -> str:
    """Return at most so many of the items with commas between them, and dots if there are more."""
    return ", ".join(map(str, items[:most])) + ", ..." * (len(items) > most)


def escaped(text: str) -> str:
    """A cell's text, with an apostrophe in front if a spreadsheet would run it as a formula. -7 stays a number."""
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def unescaped(text: str) -> str:
    """The text that `escaped` was given."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def variable_names(sites: Iterable[str], taken: Iterable[str] = ()) -> dict[str, str]:
    """A name for each site that netCDF accepts, and that none of `taken` has: its own wherever that will do."""
    return _distinct(sites, r"[/\x00-\x1f]|^\.$", ".", taken)


def file_names(names: Iterable[str]) -> dict[str, str]:
    """The same for a part of a file's name, on any system."""
    return _distinct(names, r'[/\\:*?"<>|\x00-\x1f]|(?<=.{60}).+', "_", ())


def _distinct(names: Iterable[str], forbidden: str, substitute: str, taken: Iterable[str]) -> dict[str, str]:
    names, taken = list(names), {"", ".", *taken}
    found = {name: name for name in names if not re.search(forbidden, name) and name not in taken}
    taken.update(found)
    for name in names:
        if name not in found:
            safe = re.sub(forbidden, substitute, name)
            while safe in taken:
                safe += "_"
            found[name] = safe
            taken.add(safe)
    return found
