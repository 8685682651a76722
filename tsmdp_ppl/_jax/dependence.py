"""Which entries of a function's results can change with its arguments, read off the function's operations.

Trying values can show that a probability is sometimes positive, and never that it is always zero. This can. It
errs one way only: an operation that it does not know is taken to make all of its results vary.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tsmdp_ppl._jax.jaxprs import ELEMENTWISE, bind, trace, walk

# A value, and where it may vary. None says that it does not depend on the arguments at all.
_Traced = tuple[Any, Array | None]

# Operations that move or add up entries, and which of their operands are the entries rather than indices.
_LINEAR = {
    **dict.fromkeys(("broadcast_in_dim", "concatenate", "cumsum", "pad", "reduce_sum"), slice(None)),
    **dict.fromkeys(("reshape", "rev", "slice", "split", "squeeze", "stack", "tile"), slice(None)),
    **dict.fromkeys(("transpose", "unstack"), slice(None)),
    **dict.fromkeys(("dynamic_slice", "gather"), slice(1)),
    **dict.fromkeys(("scatter", "scatter-add"), slice(0, 3, 2)),
    "dynamic_update_slice": slice(2),
}
_CALLS = ("closed_call", "custom_jvp_call")


def varying(function: Callable[[Any], Array], argument: Any) -> Array | None:
    """Return which entries of `function(argument)` may differ at another argument, or None if none can."""
    arguments: Any = [(leaf, jnp.ones(jnp.shape(leaf), bool)) for leaf in jax.tree.leaves(argument)]
    return _run(trace(function, argument)[0], arguments)[0][1]


def _run(closed: Any, arguments: list[_Traced]) -> list[_Traced]:
    return walk(closed, arguments, _step, lambda constant: (constant, None))


def _step(equation: Any, operands: list[_Traced]) -> list[_Traced]:
    name, values = equation.primitive.name, [value for value, _ in operands]
    if all(mask is None for _, mask in operands):
        return [(result, None) for result in bind(equation, values)]
    if name in _CALLS:
        return _run(equation.params["call_jaxpr"], operands)
    masks = [jnp.zeros(jnp.shape(value), bool) if mask is None else mask for value, mask in operands]
    results, found = bind(equation, values), _rule(name, functools.partial(bind, equation), values, masks)
    return [
        (result, jnp.broadcast_to(mask, result.shape))
        for result, mask in zip(results, found or [jnp.array(True)] * len(results), strict=True)
    ]


def _rule(name: str, apply: Callable[..., list[Array]], values: list[Any], masks: list[Array]) -> list[Array]:
    """Return where the results may vary, or nothing if the operation is unknown."""

    def nonzero(index: int) -> Array:
        return masks[index] | (values[index] != 0)

    def spread(marks: dict[int, Array]) -> list[Array]:
        """Return where the operation takes these marks, put in the place of its operands."""
        marked = [marks[i].astype(jnp.result_type(v)) if i in marks else v for i, v in enumerate(values)]
        return [result != 0 for result in apply(marked)]

    if name == "mul":
        return [(masks[0] & nonzero(1)) | (masks[1] & nonzero(0))]
    if name == "div":
        return [masks[0] | (masks[1] & nonzero(0))]
    if name == "dot_general":
        return [spread({0: masks[0], 1: nonzero(1)})[0] | spread({0: nonzero(0), 1: masks[1]})[0]]
    if name == "select_n":
        differ = sum([*masks[1:], *(case != values[1] for case in values[2:])], jnp.array(False))
        return [jnp.where(masks[0], differ, jax.lax.select_n(values[0], *masks[1:]))]
    if name in ELEMENTWISE:
        return [sum(masks, jnp.array(False))]
    if name in _LINEAR:
        entries = range(len(values))[_LINEAR[name]]
        moved = sum((mask.any() for i, mask in enumerate(masks) if i not in entries), jnp.array(False))
        return [mask | moved for mask in spread({i: masks[i] for i in entries})]
    return []
