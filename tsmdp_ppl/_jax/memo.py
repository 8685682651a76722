"""Remembering results for as long as the object that they belong to lives."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax

from tsmdp_ppl._jax.precision import float64

F = TypeVar("F", bound=Callable[..., Any])


class Owner:
    """An immutable object that keeps `memoized` results. As an argument of compiled code, it is a constant."""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_static(cls)

    @functools.cached_property
    def _memo(self) -> dict[Any, Any]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_memo"}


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
