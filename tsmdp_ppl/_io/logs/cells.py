"""From the text of one cell to a number, a state or an action."""

import functools
import math
import re
import unicodedata
from collections.abc import Callable, Sequence

from tsmdp_ppl._io.logs.amounts import number_readings
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._layout.variables import Variable
from tsmdp_ppl._util.errors import TSMDPError, unknown
from tsmdp_ppl._util.text import unescaped

_MAX_COUNT = 2**53 - 1
_TRUTHS = {"true": 1, "false": 0, "yes": 1, "no": 0}


def folded(text: str) -> str:
    """Without regard to case, spacing, invisible marks or how accents are composed."""
    visible = "".join(c for c in unicodedata.normalize("NFKC", text) if unicodedata.category(c) != "Cf")
    return " ".join(visible.casefold().split())


def _number(text: str, low: float, high: float) -> float | None:
    """Return the number that a cell spells, or None. Of two readings, one that is out of range is not meant."""
    found = sorted({one for one in number_readings(folded(text)) if not math.isnan(one)})
    if len(inside := [one for one in found if low <= one <= high]) > 1:
        raise TSMDPError(
            f"it could be {max(inside, key=abs):.16g} or a decimal; write it without a separator"
        )
    return next(iter(inside + found), None)


def whole_number(text: str, high: int) -> int | None:
    """The number in 0..high that `text` spells, or None if it is no number. Anything doubtful is an error."""
    if (number := _number(text, 0, high)) is not None and (not 0 <= number <= high or number % 1):
        raise TSMDPError(f"it must be a whole number from 0 to {high}")
    return None if number is None else int(number)


def count(text: str) -> int:
    if (number := whole_number(text, _MAX_COUNT)) is None:
        raise TSMDPError("it must be a whole number")
    return number


def parsers(layout: Layout, labels: str | None) -> dict[str, Callable[[str], int]]:
    """By a column's role, what turns a cell into an index. A variable's role is as in "state:stock"."""
    if labels not in (None, "names", "indices"):
        raise unknown("value of labels", labels, ("names", "indices"))
    states = "state", layout.shape[0], layout.state_names, layout.state_variables
    actions = "action", layout.shape[1], layout.action_names, layout.action_variables
    found: dict[str, Callable[[str], int]] = {}
    for role, (kind, size, names, variables) in {
        "state": states,
        "action": actions,
        "next_state": states,
    }.items():
        members = variables.members if variables else ()
        # The value of a lone variable names it too, and must not be mistaken for an index.
        aliases = list(map(members[0].text, range(size))) if len(members) == 1 else []
        found[role] = Vocabulary(kind, size, names, labels, aliases).index
        for variable in members:
            found[f"{role}:{'next_' * (role != kind)}{variable.name}"] = level_reader(variable)
    return found | {f"observed:{variable.name}": level_reader(variable) for variable in layout.observed}


def level_reader(variable: Variable) -> Callable[[str], int]:
    """From a cell in a variable's own column to the place of its value."""
    if variable.is_text:
        return Vocabulary(variable.name, len(variable.levels), tuple(variable.levels), "names").index

    def place(text: str) -> int:
        number = _TRUTHS.get(folded(text), _number(text, variable.numbers.min(), variable.numbers.max()))
        if number is None or (found := int(variable.places(number))) < 0:
            raise TSMDPError(f"its values are {variable}")
        return found

    return place


class Vocabulary:
    """The ways to write a model's states, or its actions."""

    def __init__(
        self,
        kind: str,
        size: int,
        names: tuple[str, ...] | None,
        labels: str | None,
        aliases: Sequence[str] = (),
    ) -> None:
        self._kind, self._size = kind, size
        self._names = () if labels == "indices" else names or ()
        self._indices_allowed = labels != "names" or not names
        self._exact = {name: index for index, name in enumerate(self._names)}
        self._exact |= {name: index for index, name in enumerate(aliases if self._names else ())}

    @functools.cached_property
    def _loose(self) -> dict[str, set[int]]:
        found: dict[str, set[int]] = {}
        for name, index in self._exact.items():
            found.setdefault(_loose(name), set()).add(index)
        return found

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
        raise unknown(f"{self._kind} name", text, self._names)

    def _named(self, text: str) -> set[int]:
        return {self._exact[text]} if text in self._exact else set(self._loose.get(_loose(text), ()))


def _loose(name: str) -> str:
    """Spreadsheets turn the name 3 into 3.0."""
    return re.sub(r"^(-?[0-9]+)[.,]0{1,2}$", r"\1", folded(unescaped(name)))
