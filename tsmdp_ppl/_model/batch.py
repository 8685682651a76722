"""Apply a function to many members of a family."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
from jax import lax

from tsmdp_ppl._model.family import ParametricMDP

T = TypeVar("T")


def map_members(
    mdp: ParametricMDP,
    name: str,
    function: Callable[..., T],
    values: Mapping[str, Any],
    size: int,
    *shared: Any,
) -> T:
    """`function(member, *shared)` at each of `size` values, stacked. It is compiled once under `name`."""
    if ("map", name) not in mdp._cache:

        def batch(values: Any, size: int, *shared: Any) -> T:
            return lax.scan(
                lambda _, at: (None, function(mdp._program.at_values(at), *shared)), None, values, size
            )[1]

        mdp._cache["map", name] = jax.jit(batch, static_argnums=1)
    return mdp._cache["map", name](dict(values), size, *shared)
