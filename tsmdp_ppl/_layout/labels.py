"""How a user says which state or action is meant: by index, by name, by variables, or by a table's labels.

Whatever could mean two things is refused. `alignment.py` puts whole tables in order by these rules.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tsmdp_ppl._layout.indices import Index, IndexTitle, Indices
from tsmdp_ppl._layout.variables import Variables
from tsmdp_ppl._util.checks import first, float_array, index_array
from tsmdp_ppl._util.errors import TSMDPError, unknown


@dataclasses.dataclass(frozen=True)
class Labels:
    """The names and variables along one axis of a model, such as its states or its actions."""

    kind: str  # such as "state" or "action"
    size: int
    names: tuple[str, ...] | None = None
    variables: Variables | None = None

    @property
    def titles(self) -> list[str]:
        """The titles of the columns that hold one of them in a table."""
        return self.variables.names if self.variables else [self.kind]

    def label(self, index: int) -> str:
        if self.variables:
            return f"{self.kind} ({self.variables.label(index)})"
        return f"{self.kind} {index}" + (f" ({self.names[index]!r})" if self.names else "")

    def spelt(self, index: int) -> str:
        """Return the Python text for one of them: its index, or its name where a bare number is refused."""
        return repr(self.names[index]) if self.names and index in self._ambiguous else str(index)

    def frame(self) -> pd.DataFrame:
        if self.variables:
            return self.variables.frame()
        return pd.DataFrame({self.kind: list(self.names or range(self.size))})

    def are_columns_of(self, table: Any) -> bool:
        return isinstance(table, pd.DataFrame) and set(self.titles) <= set(table.columns)

    def marked(self, indices: Any) -> Any:
        """Prepare indices for a user, so that they are taken back even where a bare number is refused."""
        if indices is None or not self._ambiguous:
            return indices
        if isinstance(indices, pd.Series):
            marked = self.marked(indices.to_numpy(copy=True))
            return pd.Series(marked, indices.index, name=IndexTitle(indices.name), copy=False)
        if isinstance(indices, np.ndarray):
            # A stochastic policy holds chances.
            return indices.view(Indices) if indices.dtype.kind in "iu" else indices
        return Index(indices)

    def index(self, name: str, value: Any) -> int:
        """Return the index of the one state or action that a user gave. Errors call it `name`."""
        is_plain = isinstance(value, int | np.integer) and 0 <= value < self.size
        if not is_plain or (value in self._ambiguous and not isinstance(value, Index)):
            value = self.indices(name, value)
            if value.ndim:
                raise TSMDPError(f"{name} must be one index or name, not an array of shape {value.shape}")
        return int(value)

    def indices(self, name: str, value: Any) -> np.ndarray:
        """Return the indices of the states or actions that a user gave, in the same shape."""
        return index_array(name, self._resolved(name, value), self.size)

    def positions(self, name: str, labels: pd.Index) -> np.ndarray:
        """Return the index that each label along an axis of a user's table stands for."""
        if self.variables and set(labels.names) == set(self.titles) != {self.kind}:
            return self.variables.parsed(name, labels.to_frame())
        if labels.nlevels > 1:
            raise self._unmatched(name, f"are titled {list(labels.names)}, and not {self.titles}")
        named = np.array([self._index_of.get(label, -1) for label in labels], dtype=int)
        if (named >= 0).all():
            return named
        numbers = _as_numbers(labels)
        valued, is_index = self._places(numbers), np.isin(numbers, np.arange(self.size))
        # Row numbers that a table kept when it was sorted look just like indices, unless those have a title.
        counted = np.array_equal(numbers, np.arange(self.size))
        if is_index.all() and (counted or labels.name == self.kind):
            if (valued >= 0).all() and (valued != numbers).any() and not isinstance(labels.name, IndexTitle):
                raise self._unmatched(name, f"could be the {self.kind}s' names or their indices")
            return numbers.astype(int)
        if is_index.all():
            raise self._unmatched(
                name,
                f"do not say which {self.kind} is which, since they could be row numbers. If they are the "
                f"{self.kind}s' indices, call .rename_axis({self.kind!r}) on it",
            )
        if (valued < 0).any():
            stranger = labels.tolist()[np.argmax((valued < 0) & (named < 0) & ~is_index)]
            raise self._unmatched(name, f"include {stranger!r}, which is no {self.kind} of this model")
        return valued

    def require_order_of(self, other: "Labels", what: str) -> None:
        """Refuse a second MDP, called `what`, that has one of these names at another index."""
        for index, text in enumerate(() if other.names == self.names else other.names or ()):
            if self._index_of.get(text, index) != index:
                raise TSMDPError(
                    f"{what} has {other.label(index)} where {self.label(index)} is expected; list the "
                    f"{self.kind}s of both in the same order"
                )

    def _unmatched(self, name: str, fault: str) -> TSMDPError:
        if self.names:
            remedy = f"Label it with the model's names, which are {', '.join(map(repr, self.names[:3]))}"
            remedy += ", ..." * (self.size > 3)
            if self.variables and self.titles != [self.kind]:
                remedy += f", or with values under the titles {self.titles}"
        else:
            remedy = f"Label it with the indices from 0 to {self.size - 1}"
            remedy += f", or give the model {self.kind}_names=" * (self.kind in ("state", "action"))
        return TSMDPError(
            f"the labels of {name} {fault}. {remedy}; or if it is in the model's order, call .to_numpy() on it"
        )

    def _resolved(self, name: str, value: Any) -> Any:
        """Replace each name and each set of variables by its index, and refuse ambiguous numbers."""
        variables, title = self.variables, self.titles[0]
        if isinstance(value, Index | Indices) or _holds_indices(value):
            return value
        if isinstance(value, str):
            if value not in self._index_of:
                raise unknown(f"{self.kind} name", value, self._index_of)
            return self._index_of[value]
        if variables and variables.is_given_by(value):
            return variables.parsed(name, value)
        if isinstance(value, Mapping):
            if self.size == 1 and not value:
                return 0
            raise TSMDPError(f"{name} is a dict, but this model has no variables; give an index or a name")
        if self.are_columns_of(value):
            value = value[title]
        is_column = isinstance(value, pd.Series | xr.DataArray) and value.name in (title, f"next_{title}")
        is_lone = is_column and len(self.titles) == 1 and value.dtype.kind in "biuf"
        # A column keeps its title through arithmetic, so `rows["staff"] - 1` may well hold indices.
        could_be_indices = is_lone and np.isin(value, np.arange(self.size)).all()
        if variables and is_lone and not could_be_indices and (self._places(value) >= 0).all():
            return variables.parsed(name, {title: value})
        if isinstance(value, list | tuple) and not all(map(_is_bare, set(map(type, value)))):
            return [self._resolved(name, item) for item in value]
        array = np.asarray(value)
        if array.dtype.kind in "OUT" and (array.ndim or isinstance(array.item(), str)):
            return self._resolved(name, array.tolist())
        if array.dtype.kind in "biuf":
            self._require_unambiguous(name, float_array(name, array))
        return value

    def _require_unambiguous(self, name: str, numbers: np.ndarray) -> None:
        is_index = (numbers >= 0) & (numbers < self.size) & (numbers == np.floor(numbers))
        if not self._ambiguous and is_index.all():
            return
        places = self._places(numbers)
        if not (bad := (places >= 0) & (places != numbers)).any():
            return
        at = first(bad)
        number, meant = f"{numbers[at]:g}", int(places[at])
        if self.variables and not self.variables.members[0].is_text:
            spelt = f"{{{self.titles[0]!r}: {'[...]' if at else number}}}"
        else:
            spelt = f"the name as text, {self.frame().iloc[meant, 0]!r}"
        if not is_index[at]:
            raise TSMDPError(
                f"{name}{list(at) or ''} is the bare number {number}, which is no index. For {self.label(meant)}, "
                f"write {spelt}"
            )
        names = f"mdp.{self.kind}_names"
        by_index = f"np.take({names}, indices)" if at else self.spelt(int(numbers[at]))
        raise TSMDPError(
            f"{name}{list(at) or ''} is the bare number {number}, which could mean {self.label(meant)} or, as an "
            f"index, {self.label(int(numbers[at]))}. Write {spelt} for the first, or {by_index} for the second"
        )

    @functools.cached_property
    def _texts(self) -> tuple[str, ...]:
        """The shortest names: those of a model from tables, or the values of a lone variable of strings."""
        if not self.variables:
            return self.names or ()
        lone, *others = self.variables.members
        return tuple(lone.levels) if lone.is_text and not others else ()

    @functools.cached_property
    def _index_of(self) -> dict[str, int]:
        return {text: index for texts in (self.names or (), self._texts) for index, text in enumerate(texts)}

    @functools.cached_property
    def _numerals(self) -> pd.Series:
        """The index of each name that spells a number, labelled by that number."""
        found = pd.Series(np.arange(len(self._texts)), _as_numbers(pd.Index(self._texts, dtype=object)))
        return found[found.index.notna() & ~found.index.duplicated()]

    def _places(self, numbers: Any) -> np.ndarray:
        """Return the index of each number that is a name, or a value of the one variable, and -1 for the rest."""
        numbers = np.asarray(numbers, dtype=float)
        if self.variables and len(self.titles) == 1 and not self._texts:
            return self.variables.members[0].places(numbers)
        return self._numerals.reindex(numbers.ravel(), fill_value=-1).to_numpy().reshape(numbers.shape)

    @functools.cached_property
    def _ambiguous(self) -> frozenset[int]:
        """The indices that are also the value, or the name, of another state or action."""
        places = self._places(indices := np.arange(self.size))
        return frozenset(indices[(places >= 0) & (places != indices)].tolist())


def _as_numbers(labels: pd.Index) -> np.ndarray:
    """Return NaN for a label that is no number. A CSV file turns the numbers in its header into text."""
    if labels.dtype.kind in "mM":
        return np.full(len(labels), np.nan)
    return pd.to_numeric(labels.to_numpy(dtype=object), errors="coerce").astype(float)


def _is_bare(kind: type) -> bool:
    return issubclass(kind, int | float | np.number) and kind is not Index


def _holds_indices(value: Any) -> bool:
    """Tell whether this is `log.current`, or a policy from the dataset of a replay or of a run."""
    if isinstance(value, xr.DataArray):
        return value.name == "truth_policies" or (value.name == "policy" and "epoch" in value.coords)
    return isinstance(value, pd.Series) and isinstance(value.values, Indices)
