"""Apply a function to many members of a family: in turn on the CPU, and side by side on an accelerator."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tsmdp_ppl._jax import flow
from tsmdp_ppl._jax.compiler import Compiled
from tsmdp_ppl._jax.trees import Static
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.program import Program

_WORKING_COPIES = 12


def map_members(
    family: Family, function: Callable[..., Any], values: Mapping[str, Any], size: int, *shared: Any
) -> Any:
    """Return `function(layout, member, *shared)` at each of `size` values, stacked, in NumPy.

    The function must be defined once, since its compiled form is kept under it. All grids of a model share that form.
    """
    lanes = max(1, min(size, flow.batch_size(_WORKING_COPIES * family.program.outcomes)))
    found = _map(family.layout, family.program, Static((function, size, lanes)), dict(values), shared)
    return jax.tree.map(np.asarray, found)


@Compiled
def _map(layout: Layout, program: Program, job: Static, values: Any, shared: Any) -> Any:
    function, size, lanes = job.value

    def one(numbered: Any) -> Any:
        return function(layout, program.at_values(numbered[1]), *shared)

    if lanes == 1:
        return lax.map(one, (jnp.arange(size), values))
    # The batches of `lax.map` cannot hold an empty result.
    picks = np.resize(np.arange(size), (-(-size // lanes), lanes))
    found = lax.map(jax.vmap(one), (picks, jax.tree.map(lambda column: column[picks], values)))
    return jax.tree.map(lambda stack: stack.reshape(picks.size, *stack.shape[2:])[:size], found)
