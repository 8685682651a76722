"""Which entries of a function's results can change with its arguments, read off the function's operations.

Trying values can show that a probability is sometimes positive, and never that it is always zero. This can. It
errs one way only: an operation that it does not know is taken to make all of its results vary.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Literal

from tsmdp_ppl._util.compiler import jaxpr_of

# A value, and where it may vary. None says that it does not depend on the arguments at all.
_Traced = tuple[Any, Array | None]

ENTRYWISE = {
    *("abs", "add", "add_any", "and", "clamp", "convert_element_type", "eq", "exp", "expm1", "ge", "gt"),
    *("integer_pow", "le", "log", "log1p", "logistic", "lt", "max", "min", "ne", "neg", "not", "or", "pow"),
    *("sqrt", "square", "stop_gradient", "sub", "tanh"),
}
# Operations that move or add up entries, and which of their operands are the entries rather than indices.
_LINEAR = {
    **dict.fromkeys(("broadcast_in_dim", "concatenate", "copy", "cumsum", "pad", "reduce_sum"), slice(None)),
    **dict.fromkeys(("reshape", "rev", "slice", "split", "squeeze", "stack", "tile"), slice(None)),
    **dict.fromkeys(("transpose", "unstack"), slice(None)),
    **dict.fromkeys(("dynamic_slice", "gather"), slice(1)),
    **dict.fromkeys(("scatter", "scatter-add"), slice(0, 3, 2)),
    "dynamic_update_slice": slice(2),
}
_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr"}


def varying(function: Callable[[Any], Array], argument: Any) -> tuple[Array, Array | None]:
    """`function(argument)`, and which of its entries may differ at another argument; None if none can."""
    jaxpr = jax.make_jaxpr(function)(argument)
    return _run(jaxpr, [(leaf, jnp.ones(jnp.shape(leaf), bool)) for leaf in jax.tree.leaves(argument)])[0]


def _run(closed: Any, arguments: list[_Traced]) -> list[_Traced]:
    jaxpr = jaxpr_of(closed)
    inputs = [*((constant, None) for constant in closed.consts), *arguments]
    known: dict[Any, _Traced] = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

    def read(variable: Any) -> _Traced:
        return (variable.val, None) if isinstance(variable, Literal) else known[variable]

    for equation in jaxpr.eqns:
        known.update(zip(equation.outvars, _step(equation, list(map(read, equation.invars))), strict=True))
    return list(map(read, jaxpr.outvars))


def _step(equation: Any, operands: list[_Traced]) -> list[_Traced]:
    primitive, values = equation.primitive, [value for value, _ in operands]

    def apply(*arguments: Any) -> list[Array]:
        result = primitive.bind(*arguments, **primitive.get_bind_params(equation.params))
        return result if primitive.multiple_results else [result]

    if all(mask is None for _, mask in operands):
        return [(result, None) for result in apply(*values)]
    if primitive.name in _CALLS:
        return _run(equation.params[_CALLS[primitive.name]], operands)
    masks = [jnp.zeros(jnp.shape(value), bool) if mask is None else mask for value, mask in operands]
    results, found = apply(*values), _rule(primitive.name, apply, values, masks)
    return [
        (result, jnp.broadcast_to(mask, result.shape))
        for result, mask in zip(results, found or [jnp.array(True)] * len(results), strict=True)
    ]


def _rule(name: str, apply: Callable[..., list[Array]], values: list[Any], masks: list[Array]) -> list[Array]:
    """Where the results may vary, or nothing if the operation is unknown."""

    def nonzero(index: int) -> Array:
        return masks[index] | (values[index] != 0)

    def spread(marks: dict[int, Array]) -> list[Array]:
        """Where the operation takes these marks, put in the place of its operands."""
        marked = [marks[i].astype(jnp.result_type(v)) if i in marks else v for i, v in enumerate(values)]
        return [result != 0 for result in apply(*marked)]

    if name in ENTRYWISE:
        return [sum(masks, jnp.array(False))]
    if name == "mul":
        return [(masks[0] & nonzero(1)) | (masks[1] & nonzero(0))]
    if name == "div":
        return [masks[0] | (masks[1] & nonzero(0))]
    if name == "dot_general":
        return [spread({0: masks[0], 1: nonzero(1)})[0] | spread({0: nonzero(0), 1: masks[1]})[0]]
    if name == "select_n":
        differ = sum([*masks[1:], *(case != values[1] for case in values[2:])], jnp.array(False))
        return [jnp.where(masks[0], differ, jax.lax.select_n(values[0], *masks[1:]))]
    if name in _LINEAR:
        entries = range(len(values))[_LINEAR[name]]
        moved = sum((mask.any() for i, mask in enumerate(masks) if i not in entries), jnp.array(False))
        return [mask | moved for mask in spread({i: masks[i] for i in entries})]
    return []
