"""Building blocks for compiled code that must be quick both on one CPU core and under `vmap`."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

T = TypeVar("T")

_LARGEST_BATCH = 4096
_NUMBERS_IN_A_BATCH = 2**28


def choose(condition: Array, yes: Any, no: Any) -> Any:
    """`jnp.where` over two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)


def when(condition: Array, change: Callable[[T], T], value: T) -> T:
    """`change(value)` if `condition` holds. Unlike `lax.cond`, a batch skips it when no member needs it."""
    return lax.while_loop(
        lambda carry: carry[0], lambda carry: (jnp.array(False), change(carry[1])), (condition, value)
    )[1]


def replaced(table: Array, index: tuple[Array, ...], value: Array) -> Array:
    """`table.at[index].set(value)`. That is a scatter, which keeps XLA from compiling a loop as one kernel."""
    corner = index + (jnp.zeros_like(index[0]),) * (table.ndim - len(index))
    return lax.dynamic_update_slice(table, value[(None,) * len(index)], corner, allow_negative_indices=False)


def added(table: Array, index: tuple[Array, ...], amount: Any) -> Array:
    return replaced(table, index, table[index] + amount)


def log_or_minus_infinity(probs: Array) -> Array:
    """`jnp.log`, but past the C library's slow error path for zero."""
    return jnp.where(probs == 0, -jnp.inf, jnp.log(jnp.where(probs == 0, 1.0, probs)))


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def batch_size(numbers_each: int) -> int:
    """How many like jobs to put under one `vmap`. On the CPU they are faster one at a time."""
    if on_cpu():
        return 1
    return max(1, min(_LARGEST_BATCH, _NUMBERS_IN_A_BATCH // numbers_each))


def nodes(tree: Any, kind: type[T]) -> list[T]:
    """The values of one type, wherever they are in a pytree."""
    return [
        node for node in jax.tree.leaves(tree, lambda node: isinstance(node, kind)) if isinstance(node, kind)
    ]
