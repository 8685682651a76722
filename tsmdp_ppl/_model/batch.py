"""Apply a function to many members of a family: in turn on the CPU, and side by side on an accelerator."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tsmdp_ppl._base import flow
from tsmdp_ppl._base.compiler import jit
from tsmdp_ppl._model.family import ParametricMDP

T = TypeVar("T")
_WORKING_COPIES = 12


def map_members(
    mdp: ParametricMDP,
    name: str,
    function: Callable[..., T],
    values: Mapping[str, Any],
    size: int,
    *shared: Any,
    numbers_each: int = 0,
) -> T:
    """`function(member, *shared)` at each of `size` values, stacked. It is compiled once under `name`."""
    return scan_members(
        mdp, name, lambda at, shared: (shared, function(at, *shared)), values, size, shared, numbers_each
    )


def scan_members(
    mdp: ParametricMDP,
    name: str,
    function: Callable[[Any, Any], tuple[Any, T]],
    values: Mapping[str, Any],
    size: int,
    hint: Any,
    numbers_each: int,
) -> T:
    """Like `map_members`, where `function(member, hint)` gives a hint for a later member, and its result.

    `numbers_each` is the function's working memory, if that is more than a few copies of the kernel.
    """
    if ("map", name) not in mdp._cache:

        def one(hint: Any, at: Any) -> tuple[Any, T]:
            return function(mdp._program.at_values(at), hint)

        def batch(values: Any, hint: Any, size: int, lanes: int) -> T:
            if lanes == 1:
                return lax.scan(one, hint, values, size)[1]
            # The last round is filled up with copies of the last member.
            rounds = np.minimum(np.arange(size + -size % lanes), size - 1).reshape(-1, lanes)
            hints = jax.tree.map(lambda part: jnp.broadcast_to(part, (lanes, *part.shape)), hint)
            columns = jax.tree.map(lambda column: column[rounds], values)
            results = lax.scan(jax.vmap(one, axis_size=lanes), hints, columns, len(rounds))[1]
            return jax.tree.map(lambda part: part.reshape(rounds.size, *part.shape[2:])[:size], results)

        mdp._cache["map", name] = jit(batch, static_argnums=(2, 3))
    lanes = min(size, flow.batch_size(max(numbers_each, _WORKING_COPIES * mdp.next_states.size)))
    return mdp._cache["map", name](dict(values), hint, size, max(lanes, 1))
