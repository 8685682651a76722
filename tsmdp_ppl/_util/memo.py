"""Remembering things about an object for as long as it lives."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import jax

from tsmdp_ppl._util.precision import float64

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


def memoized(function: F) -> F:
    """Keep the result in the `_memo` of the first argument, under this function and the other arguments.

    It is worked out at once even when it is first needed inside `jit`, so the arguments may not be traced.
    """

    @functools.wraps(function)
    def remembered(owner: Any, *arguments: Any) -> Any:
        memo, key = owner._memo, (function, *arguments)
        if key not in memo:
            with jax.core.eval_context():
                memo.setdefault(key, float64(function)(owner, *arguments))
        return memo[key]

    return remembered  # type: ignore[return-value]


class Notes(Generic[T]):
    """A fact about each of some traced arrays. An array that is computed from one of them has none."""

    def __init__(self) -> None:
        self._facts: dict[int, T] = {}

    def add(self, array: Any, fact: T) -> None:
        self._facts[id(array)] = fact
        weakref.finalize(array, self._facts.pop, id(array), None)

    def get(self, array: Any) -> T | None:
        return self._facts.get(id(array))
