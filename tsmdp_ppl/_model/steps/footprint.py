"""How much memory a traced function needs, read from its shapes before anything is allocated.

A step's rows and outcomes do not tell all of it. The tail of a capped law may be a sum of thousands of terms in
each row, and a user's own text may make wide arrays.
"""

import math
from typing import Any

from jax.extend.core import Literal

from tsmdp_ppl._util.compiler import jaxpr_of


def numbers_held(closed: Any) -> float:
    """Return the most 8-byte numbers that are alive at once, if the equations are evaluated one by one."""
    jaxpr = jaxpr_of(closed)
    sizes = {
        variable: math.prod(variable.aval.shape) * variable.aval.dtype.itemsize / 8
        for equation in jaxpr.eqns
        if equation.primitive.name != "broadcast_in_dim"  # which makes no copy
        for variable in equation.outvars
        if hasattr(variable.aval, "dtype")
    }
    alive, most = {variable for variable in jaxpr.outvars if not isinstance(variable, Literal)}, 0.0
    held = sum(sizes.get(variable, 0) for variable in alive)
    for equation in reversed(jaxpr.eqns):
        if alive.isdisjoint(equation.outvars):
            continue
        inputs = {variable for variable in equation.invars if not isinstance(variable, Literal)} - alive
        made = sum(sizes.get(variable, 0) for variable in alive.intersection(equation.outvars))
        held += sum(sizes.get(variable, 0) for variable in inputs) - made
        inside = numbers_held(equation.params["jaxpr"]) if "jaxpr" in equation.params else 0
        most = max(most, held + max(made, inside))
        alive |= inputs
    return most
