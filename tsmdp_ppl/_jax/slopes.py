"""Keeping a pole in one row of a step from spoiling the gradient of all the others.

`NegativeBinomial2(demand * trading, 3)` divides by its mean, which is 0 when the shop is shut. The slope there is
infinite, and the chain rule makes a NaN of it, although no parameter moves that mean. So such an entry gets no slope.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from tsmdp_ppl._jax.trees import is_traced

# For each primitive that has a pole, which operand has it, and at what value.
_POLES = {"div": (1, 0), "log1p": (0, -1)} | dict.fromkeys(
    ["log", "sqrt", "rsqrt", "pow", "integer_pow"], (0, 0)
)


def without_poles(equation: Any, operands: list[Any]) -> list[Any]:
    """Return the operands of an equation, with the gradient stopped in the entries where it is not finite."""
    name = equation.primitive.name
    if name not in _POLES or equation.params.get("y", -1) >= 0:
        return operands
    (at, pole), result = _POLES[name], equation.outvars[0].aval
    # A single number is the same in every row, so only a parameter's own value can put it at the pole.
    if not jnp.issubdtype(result.dtype, jnp.floating) or not np.ndim(operands[at]):
        return operands
    # The slope of a quotient has the square of the divisor under it.
    near = float(np.finfo(result.dtype).tiny) ** (0.5 if name == "div" else 1)
    stopped = abs(operands[at] - pole if pole else operands[at]) < near
    if not is_traced(stopped) and not stopped.any():
        return operands
    return [jnp.where(stopped, lax.stop_gradient(one), one) if is_traced(one) else one for one in operands]
