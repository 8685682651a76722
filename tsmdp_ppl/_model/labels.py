"""How a user says which state or action is meant: by index, by name, by variables, or by a pandas label."""

import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tsmdp_ppl._model.variables import Variables
from tsmdp_ppl._util.checks import first, index_array
from tsmdp_ppl._util.errors import TSMDPError, unknown, warn


class Index(int):
    """A number that is known to be an index, and no variable's value."""


def is_bare(value: Any) -> bool:
    """Whether a user may have meant this number as a variable's value."""
    return isinstance(value, numbers.Real) and not isinstance(value, Index)


@dataclasses.dataclass(frozen=True)
class Labels:
    """Those of a model's states, or of its actions."""

    kind: str  # "state" or "action"
    size: int
    names: tuple[str, ...] | None
    variables: Variables | None

    @property
    def titles(self) -> list[str]:
        """Of the columns that hold one in a table."""
        return self.variables.names if self.variables else [self.kind]

    def label(self, index: int) -> str:
        if self.variables:
            return f"{self.kind} ({self.variables.label(index)})"
        return f"{self.kind} {index}" + (f" ({self.names[index]!r})" if self.names else "")

    def frame(self) -> pd.DataFrame:
        if self.variables:
            return self.variables.frame()
        return pd.DataFrame({self.kind: list(self.names or range(self.size))})

    def are_columns_of(self, table: Any) -> bool:
        return isinstance(table, pd.DataFrame) and set(self.titles) <= set(table.columns)

    def indices(self, name: str, value: Any) -> np.ndarray:
        """Of a user's `value`, which errors call `name`."""
        variables, title = self.variables, self.titles[0]
        if variables and variables.is_given_by(value):
            return variables.parsed(name, value)
        if self.are_columns_of(value):
            value = value[title]
        is_column = isinstance(value, pd.Series) and value.name in (title, f"next_{title}")
        if is_column and value.dtype.kind in "biuf" and ((places := self.places(value)) >= 0).all():
            if not value.isin(range(self.size)).all():
                return places
            if (places != value).any():
                raise TSMDPError(
                    f"the column {value.name!r} in {name} could hold the variable's values, or indices; give "
                    f".to_frame({title!r}) for the first, or .to_numpy() for the second"
                )
        if hasattr(value, "dtype") and getattr(value.dtype, "kind", "O") in "biuf":
            return index_array(name, value, self.size)
        # As objects, so that a list which mixes names and indices does not become all text.
        items = np.array(value, dtype=object)
        index_of = self._index_of() if any(isinstance(item, str) for item in items.flat) else {}
        for at, item in np.ndenumerate(items):
            if isinstance(item, str):
                if item not in index_of:
                    raise unknown(f"{self.kind} name", item, index_of)
                items[at] = index_of[item]
            elif isinstance(item, Mapping):
                if not variables:
                    raise TSMDPError(
                        f"{name} is a dict, but this model has no variables; give an index or a name"
                    )
                items[at] = variables.parsed(name, item)[()]
        return index_array(name, items, self.size)

    def places(self, values: Any) -> np.ndarray:
        """The index of each number that is a value of the one variable; otherwise -1."""
        if self.variables and len(self.titles) == 1:
            return self.variables.members[0].places(np.asarray(values, dtype=float))
        return np.full(np.shape(values), -1)

    def mistakable(self) -> dict[int, int]:
        """The indices that are also values of the one variable, each with the other index that it could mean."""
        places = self.places(indices := np.arange(self.size))
        other = (places >= 0) & (places != indices)
        return dict(zip(indices[other].tolist(), places[other].tolist(), strict=True))

    def doubt(self, name: str, index: int) -> str:
        """The warning for a user's `mistakable` number."""
        return (
            f"{name} is the bare number {index}, which is an index, and so means {self.label(index)}. To give the "
            f"variable's value, write {{{self.titles[0]!r}: {index}}}"
        )

    def in_order(self, name: str, table: Any, fill: Any = None) -> Any:
        """A Series or DataFrame with its rows in the model's order, if its index says which is which.

        Rows that it lacks get `fill`, or are an error. Anything else is given back as it is.
        """
        if (
            not isinstance(table, pd.Series | pd.DataFrame)
            or (found := self._meant(name, table.index)) is None
        ):
            return table
        times = np.bincount(found, minlength=self.size)
        if (bad := (times > 1) | ((times == 0) & (fill is None))).any():
            (at,) = first(bad)
            raise TSMDPError(
                f"{name} has {'more than one' if times[at] else 'no'} entry for {self.label(at)}"
            )
        return table.set_axis(found).reindex(range(self.size), fill_value=fill)

    def _index_of(self) -> dict[str, int]:
        index_of = {text: index for index, text in enumerate(self.names or ())}
        if self.variables and len(self.variables.members) == 1 and self.variables.members[0].is_text:
            index_of |= {text: index for index, text in enumerate(self.variables.members[0].levels)}
        return index_of

    def _named(self, labels: pd.Index) -> np.ndarray:
        """The index of each label that is a name, or the value of the one variable; otherwise -1."""
        if self.variables and labels.dtype.kind in "biuf":
            return self.places(labels)
        index_of = self._index_of()
        return np.array([index_of.get(str(label), -1) for label in labels], dtype=int)

    def _meant(self, name: str, labels: pd.Index) -> np.ndarray | None:
        """The indices that a pandas axis stands for, or None if only its order can tell."""
        if self.variables and set(labels.names) == set(self.titles) != {self.kind}:
            return self.variables.parsed(name, labels.to_frame())
        is_whole = labels.dtype.kind in "iu"
        are_indices = is_whole and labels.isin(range(self.size)).all()
        # Row numbers that a table kept when it was sorted look just like indices, unless those have a title.
        if labels.name == self.kind or not are_indices:
            named = self._named(labels)
            if are_indices and (named >= 0).all() and (named != labels).any():
                raise TSMDPError(
                    f"the labels of {name} could be the {self.kind}s' names or their indices; give an array in "
                    "the model's order"
                )
            if are_indices or (named >= 0).all():
                return np.array(labels, dtype=int) if are_indices else named
        if len(labels) == self.size and not (labels.is_monotonic_increasing if is_whole else not self.names):
            warn(
                f"the labels of {name} do not say which {self.kind} is which, so its entries are taken in the order "
                f"in which they stand. If the labels are the {self.kind}s' indices, call .rename_axis({self.kind!r}) "
                "on it; if the order is right, call .to_numpy()"
            )
        return None


def in_order(states: Labels, actions: Labels, name: str, table: Any, fill: Any = None) -> Any:
    """`Labels.in_order`, along both axes of a DataFrame with a row for each state and a column for each action."""
    if not isinstance(table, pd.DataFrame):
        return table
    return actions.in_order(name, states.in_order(name, table, fill).T, fill).T
