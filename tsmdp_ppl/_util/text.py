"""Numbers and users' names, as they are printed and stored."""

import math
import re
from collections.abc import Iterable


def resolved(value: float, spread: float, digits: int = 4) -> str:
    """`value` to at least `digits` significant digits, and to enough for a change of `spread` to show."""
    if spread > 0 and 0 < abs(value) < math.inf and spread < math.inf:
        digits = max(digits, min(15, 2 + math.ceil(math.log10(abs(value)) - math.log10(spread))))
    return f"{value:.{digits}g}"


def in_column(value: float, decimals: int) -> str:
    """With a fixed number of decimals, unless they would hide a small number."""
    return f"{value:.3g}" if 0 < abs(value) < 10 ** (1 - decimals) else f"{value:,.{decimals}f}"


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
