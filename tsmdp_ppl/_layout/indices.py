"""Numbers that are known to be indices, so that what the library returned is never taken for a variable's value."""

from typing import Any

import numpy as np


class Index(int):
    """One index. The result of any arithmetic on it is a plain number again."""

    def item(self) -> "Index":
        """Return it unchanged, since it stands in for an entry of a NumPy array."""
        return self


FIRST = Index(0)


class Indices(np.ndarray):
    """An array whose entries are each an `Index`. So are its slices and copies, but not what is computed from it."""

    def __getitem__(self, key: Any) -> Any:
        return _marked(super().__getitem__(key))

    def item(self, *at: Any) -> Any:
        return _marked(super().item(*at))

    def tolist(self) -> Any:
        return _marked(super().tolist())

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = np.asarray(array)
        return plain[()] if return_scalar else plain

    def __array_function__(self, *call: Any) -> Any:
        # What `np.full_like` gives, for one, is the user's own numbers.
        result = super().__array_function__(*call)
        return np.asarray(result) if isinstance(result, Indices) else result

    def __repr__(self) -> str:
        return repr(np.asarray(self))


class IndexTitle(str):
    """The name of a pandas Series of indices. pandas hands it on to the labels of `value_counts` and `crosstab`."""


def _marked(entries: Any) -> Any:
    if isinstance(entries, list):
        return [_marked(entry) for entry in entries]
    return Index(entries) if isinstance(entries, int | np.integer) else entries
