"""float64 and random keys that do not depend on, or change, the user's JAX configuration."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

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
    """For a traced call. JAX compiles all of a function in the mode of its outermost `jit`."""
    if jax.dtypes.canonicalize_dtype(float) != np.float64:
        raise TSMDPError(
            f"{caller} needs 64-bit numbers: call your jitted function inside `with jax.enable_x64(True):`"
        )


def seed_words(seed: int, stream: int = 0) -> np.ndarray:
    """The raw key of one of a seed's independent random streams."""
    return np.random.SeedSequence(seed, spawn_key=(stream,)).generate_state(2)


def seed_key(seed: int, stream: int = 0) -> jax.Array:
    return as_key(seed_words(seed, stream))


def as_key(words: Any) -> jax.Array:
    """The key whose raw data are these two 32-bit words."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def to_numpy(tree: T) -> T:
    """Copy results out of JAX, where arithmetic outside `float64` would round them to 32 bits."""
    return jax.tree.map(np.array, tree)
