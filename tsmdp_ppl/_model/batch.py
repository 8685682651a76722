"""Apply a function to many members of a family: in turn on the CPU, and side by side on an accelerator."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tsmdp_ppl._model.family import Family
from tsmdp_ppl._util import flow
from tsmdp_ppl._util.compiler import Compiled
from tsmdp_ppl._util.memo import memoized

T = TypeVar("T")
_WORKING_COPIES = 12


def map_members(
    family: Family,
    function: Callable[..., T],
    values: Mapping[str, Any],
    size: int,
    *shared: Any,
    static: tuple[Hashable, ...] = (),
    hinted: bool = False,
    numbers_each: int = 0,
) -> T:
    """`function(family, member, *static, *shared)` at each of `size` values, stacked.

    Args:
        function: one that is defined once, since its compiled form is kept under it.
        hinted: the function gives a pair: `shared` for a later member, and its result.
        numbers_each: its working memory, if that is more than a few copies of the kernel.
    """
    lanes = min(size, flow.batch_size(max(numbers_each, _WORKING_COPIES * family.program.outcomes)))
    return _batch(family, function, static, hinted, size, max(lanes, 1))(dict(values), shared)


@memoized
def _batch(
    family: Family,
    function: Callable[..., Any],
    static: tuple[Hashable, ...],
    hinted: bool,
    size: int,
    lanes: int,
) -> Compiled:
    def one(shared: Any, at: Any) -> Any:
        result = function(family, family.program.at_values(at), *static, *shared)
        return result if hinted else (shared, result)

    def batch(values: Any, shared: Any) -> Any:
        if lanes == 1:
            return lax.scan(one, shared, values, size)[1]
        # The last round is filled up with copies of the last member.
        rounds = np.minimum(np.arange(size + -size % lanes), size - 1).reshape(-1, lanes)
        copies = jax.tree.map(lambda part: jnp.broadcast_to(part, (lanes, *part.shape)), shared)
        columns = jax.tree.map(lambda column: column[rounds], values)
        results = lax.scan(jax.vmap(one, axis_size=lanes), copies, columns, len(rounds))[1]
        return jax.tree.map(lambda part: part.reshape(rounds.size, *part.shape[2:])[:size], results)

    return Compiled(batch)
