"""States, or actions, as the combinations of some named variables."""

import dataclasses
import functools
import itertools
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tsmdp_ppl._util.checks import first, whole_number
from tsmdp_ppl._util.errors import TSMDPError, unknown

# A number is one of a variable's values if it is this near to it, as a share of the least gap between two of them.
_NEAR = 1e-4


@dataclasses.dataclass(frozen=True)
class Variable:
    name: str
    levels: Sequence[Any]  # a range from 0, or a tuple of numbers or of strings

    @property
    def is_text(self) -> bool:
        return isinstance(self.levels[0], str)

    @functools.cached_property
    def numbers(self) -> np.ndarray:
        """What a step is given for each level: the number, or a string's index."""
        counted = self.is_text or isinstance(self.levels, range)
        return np.arange(len(self.levels)) if counted else np.array(self.levels) * 1

    def places(self, numbers: Any, xp: Any = np) -> Any:
        """Return the level that each of these `numbers` stands for, or -1. `xp` is NumPy, or `jax.numpy`."""
        order = np.argsort(self.numbers)
        ascending = self.numbers[order]
        if np.array_equal(self.numbers, np.arange(len(order))):
            place = xp.clip(xp.round(xp.nan_to_num(numbers)), 0, len(order) - 1).astype(int)
            return xp.where(abs(numbers - place) <= _NEAR, place, -1)
        nearest = xp.searchsorted((ascending[1:] + ascending[:-1]) / 2, numbers)
        near = _NEAR * (np.diff(ascending).min() if len(order) > 1 else 1)
        return xp.where(abs(numbers - xp.asarray(ascending)[nearest]) <= near, xp.asarray(order)[nearest], -1)

    def text(self, place: int) -> str:
        level = self.levels[place] if place < len(self.levels) else "a value that this model does not have"
        return f"{level:.12g}" if isinstance(level, float) else str(level)

    def __str__(self) -> str:
        if isinstance(self.levels, range):
            return f"0 to {len(self.levels) - 1}"
        return ", ".join(map(self.text, range(min(8, len(self.levels))))) + ", ..." * (len(self.levels) > 8)

    def parsed(self, what: str, values: Any) -> np.ndarray:
        """Return the levels of a user's values. A string's index is taken too, since a step is given that."""
        items = np.array(values, dtype=object)
        index_of = {level: place for place, level in enumerate(self.levels)} if self.is_text else {}
        for item in items.flat if index_of else ():
            if _is_number(item) and index_of.get(f"{float(item):g}") not in (None, item):
                raise TSMDPError(
                    f"{what} has the number {item} for {self.name}, whose values are text; write '{float(item):g}'"
                )
        numbers = [item if _is_number(item) else index_of.get(str(item), np.nan) for item in items.flat]
        found = self.places(np.array(numbers, dtype=float).reshape(items.shape))
        if (found < 0).any():
            raise TSMDPError(f"{what} has {self.name}={items[first(found < 0)]!r}, and its values are {self}")
        return found


@dataclasses.dataclass(frozen=True)
class Variables:
    """Their combinations are numbered in C order, so the last variable changes fastest."""

    members: tuple[Variable, ...]

    def __bool__(self) -> bool:
        """Without any variables there is one combination, which has no name."""
        return bool(self.members)

    @property
    def names(self) -> list[str]:
        return [variable.name for variable in self.members]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(variable.levels) for variable in self.members)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def places(self, index: Any) -> list[Any]:
        """Return each variable's level in the combinations with this `index`."""
        return [index // math.prod(self.shape[at + 1 :]) % size for at, size in enumerate(self.shape)]

    def index(self, places: Sequence[Any]) -> Any:
        return sum(place * math.prod(self.shape[at + 1 :]) for at, place in enumerate(places))

    def numbers(self, index: Any) -> dict[str, Any]:
        """Return what a step is given for those combinations."""
        return {v.name: v.numbers[at] for v, at in zip(self.members, self.places(index), strict=True)}

    def label(self, index: int, *, until: tuple[int, int] | None = None) -> str:
        """`until` is the place of a variable and another combination, up to whose value that variable runs."""
        parts = [f"{v.name}={v.text(at)}" for v, at in zip(self.members, self.places(index), strict=True)]
        if until:
            axis, end = until
            parts[axis] += f" to {self.members[axis].text(self.places(end)[axis])}"
        return ", ".join(parts)

    def labels(self) -> tuple[str, ...]:
        parts = ([f"{v.name}={v.text(at)}" for at in range(len(v.levels))] for v in self.members)
        return tuple(map(", ".join, itertools.product(*parts)))

    def frame(self) -> pd.DataFrame:
        places = self.places(np.arange(self.size))
        return pd.DataFrame(
            {v.name: np.array(v.levels)[at] for v, at in zip(self.members, places, strict=True)}
        )

    def is_given_by(self, value: Any) -> bool:
        """Tell whether a user's `value` names variables: a dict, a DataFrame, or one of its rows."""
        is_row = isinstance(value, pd.Series) and self.names[0] in value.index
        return is_row or isinstance(value, Mapping | pd.DataFrame)

    def parsed(self, what: str, value: Any) -> np.ndarray:
        """Return the index of a dict of the variables' values, or the indices if those are lists."""
        given = list(value.keys())
        # A table may have other columns, as that of `to_frame` does.
        for name in given if isinstance(value, Mapping) else ():
            if name not in self.names:
                raise unknown(f"variable in {what}:", name, self.names)
        if missing := [name for name in self.names if name not in given]:
            raise TSMDPError(f"{what} needs a value for every variable, and {missing[0]!r} has none")
        places = [variable.parsed(what, value[variable.name]) for variable in self.members]
        if len({place.shape for place in places} - {()}) > 1:
            raise TSMDPError(f"the variables of {what} must have lists of the same length")
        return np.asarray(self.index(places))

    def __str__(self) -> str:
        return "; ".join(f"{variable.name}: {variable}" for variable in self.members)


def make_variables(what: str, given: Any) -> Variables:
    """Read a user's dict, such as `{"stock": 21, "price": [2, 4], "mode": ["on", "off"]}`."""
    if not isinstance(given, Mapping):
        raise TSMDPError(f'{what} must be a dict of variables, such as {{"stock": 21}}, not {given!r:.60}')
    return Variables(tuple(_variable(what, name, levels) for name, levels in given.items()))


def _variable(what: str, name: Any, levels: Any) -> Variable:
    if not (isinstance(name, str) and name.isidentifier()):
        raise TSMDPError(f"{what} has the variable {name!r}, which cannot be the name of a Python argument")
    if isinstance(levels, range) and levels and (levels.start, levels.step) == (0, 1):
        return Variable(name, levels)
    if isinstance(levels, str) or not np.iterable(levels):
        return Variable(name, range(whole_number(f"the number of values of {name!r}", levels, low=1)))
    try:
        whole_number(f"the length of the list for {name!r}", len(levels), low=1, high=10**7)  # type: ignore[arg-type]
        listed = levels.tolist() if hasattr(levels, "tolist") else levels
    except TypeError:
        raise TSMDPError(f"the values of {name!r} must be a list, or an array made with NumPy") from None
    items = tuple(item.item() if isinstance(item, np.generic) else item for item in listed)
    texts = all(isinstance(item, str) for item in items)
    if isinstance(levels, set | frozenset) or not (
        texts or all(_is_number(x) and math.isfinite(x) for x in items)
    ):
        raise TSMDPError(f"{name!r} must be a count, a list of finite numbers or a list of strings")
    variable = Variable(name, items)
    if min(len(set(items)), len(set(map(variable.text, range(len(items)))))) < len(items):
        raise TSMDPError(f"{name!r} lists a value twice")
    return variable


def _is_number(item: Any) -> bool:
    return (
        isinstance(item, numbers.Real | np.bool_) or getattr(item, "dtype", np.dtype(object)).kind in "biuf"
    )
