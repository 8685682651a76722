"""Building blocks for compiled code that must be quick both on one CPU core and under `vmap`."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._jax.trees import is_traced

T = TypeVar("T")

_LARGEST_BATCH = 4096
_NUMBERS_IN_A_BATCH = 2**28


def choose(condition: Any, yes: Any, no: Any) -> Any:
    """Apply `jnp.where` to two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)


def when(condition: Any, change: Callable[[T], T], value: T) -> T:
    """Return `change(value)` if `condition` holds. Unlike `lax.cond`, a batch skips it when no member needs it."""
    if not is_traced(condition):
        return change(value) if condition else value
    return lax.while_loop(
        lambda carry: carry[0], lambda carry: (jnp.array(False), change(carry[1])), (condition, value)
    )[1]


def repeat(goes_on: Callable[[T], Any], change: Callable[[T], T], value: T) -> T:
    """Change the value for as long as `goes_on` holds. The loop is compiled if it is traced, and Python's if not."""
    if is_traced(value):
        return lax.while_loop(goes_on, change, value)
    while goes_on(value):
        value = change(value)
    return value


def replaced(table: Array, index: tuple[Array, ...], value: Array) -> Array:
    """Do `table.at[index].set(value)` without a scatter, which keeps XLA from compiling a loop as one kernel."""
    corner = index + (jnp.zeros_like(index[0]),) * (table.ndim - len(index))
    return lax.dynamic_update_slice(table, value[(None,) * len(index)], corner, allow_negative_indices=False)


def taken(table: Any, *index: Any) -> Array:
    """Return `table[index]` for an index that is known to be in range, without the cost of checking it."""
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def maxima(*vectors: Array) -> Any:
    """Return the largest entry of each vector, in one pass. XLA's own `max` of each takes several times as long."""
    lowest = (np.float64(-np.inf),) * len(vectors)
    return lax.reduce(vectors, lowest, lambda ones, others: tuple(map(lax.max, ones, others)), (0,))


def added(table: Any, index: tuple[Any, ...], amount: Any) -> Any:
    """Return the table with `amount` added at `index`. In NumPy, those may be arrays of many."""
    if is_traced((table, index)):
        return replaced(table, index, taken(table, *index) + amount)
    np.add.at(table := np.array(table), index, amount)
    return table


def log_or_minus_infinity(probs: Array) -> Array:
    """Return `jnp.log`, without the C library's slow error path for zero."""
    return jnp.where(probs == 0, -jnp.inf, jnp.log(jnp.where(probs == 0, 1.0, probs)))


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def batch_size(numbers_each: int) -> int:
    """Return how many like jobs to put under one `vmap`. On the CPU they are faster one at a time."""
    if on_cpu():
        return 1
    return max(1, min(_LARGEST_BATCH, _NUMBERS_IN_A_BATCH // numbers_each))
