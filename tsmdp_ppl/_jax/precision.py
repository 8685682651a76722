"""64-bit numbers, without depending on or changing the user's JAX configuration."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax
import numpy as np

from tsmdp_ppl._util.errors import TSMDPError

P = ParamSpec("P")
T = TypeVar("T")


def float64(function: Callable[P, T]) -> Callable[P, T]:
    """Run `function` with JAX in 64-bit mode. The mode is per thread, and must be entered outside `jit`."""

    @functools.wraps(function)
    def scoped(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.enable_x64(True), jax.threefry_partitionable(True):
            return function(*args, **kwargs)

    return scoped


def require_float64(caller: str) -> None:
    """Refuse a traced call in 32-bit mode. JAX compiles all of a function in the mode of its outermost `jit`."""
    if jax.dtypes.canonicalize_dtype(float) != np.float64:
        raise TSMDPError(
            f"{caller} needs 64-bit numbers: call your jitted function inside `with jax.enable_x64(True):`"
        )
