"""Traced functions as lists of equations, and the one walk over them that every analysis of a model uses."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Jaxpr, Literal

Rule = Callable[[Any, list[Any]], list[Any]]  # from an equation and its operands to its results
ELEMENTWISE = {
    *("abs", "add", "add_any", "and", "clamp", "convert_element_type", "copy", "cos", "digamma", "div", "eq"),
    *("erf", "erfc", "exp", "exp2", "expm1", "floor", "ge", "gt", "integer_pow", "is_finite", "le", "lgamma"),
    *("log", "log1p", "logistic", "lt", "max", "min", "mul", "ne", "neg", "not", "or", "pow", "rem", "round"),
    *("rsqrt", "select_n", "sign", "sin", "sqrt", "square", "stop_gradient", "sub", "tanh", "xor"),
}
REDUCTIONS = {"argmax", "argmin", *(f"reduce_{kind}" for kind in ("and", "max", "min", "or", "prod", "sum"))}


def trace(function: Callable[..., Any], *example: Any) -> tuple[Any, Any]:
    """Return the function's closed jaxpr, and the shapes of its results, for arguments like these."""
    # A new function each time, since JAX would otherwise give an earlier trace of it.
    return jax.make_jaxpr(lambda *arguments: function(*arguments), return_shape=True)(*example)


def as_function(closed: Any, shapes: Any) -> Callable[..., Any]:
    """Return the function that `trace` saw. Calling it runs none of the original's Python again."""
    jaxpr = jaxpr_of(closed)
    structure: Any = jax.tree.structure(shapes)
    return lambda *given: structure.unflatten(
        jax.core.eval_jaxpr(jaxpr, closed.consts, *jax.tree.leaves(given))
    )


def jaxpr_of(closed: Any) -> Any:
    """Return the equations of a closed jaxpr. JAX 0.10 wraps them, and later versions do not."""
    return closed if isinstance(closed, Jaxpr) else closed.jaxpr


def is_key(value: Any) -> bool:
    return hasattr(value, "dtype") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.extended)


def bind(equation: Any, operands: list[Any], **changed: Any) -> list[Any]:
    """Return the results that JAX gives for the equation, with any `changed` parameters."""
    primitive = equation.primitive
    results = primitive.bind(*operands, **primitive.get_bind_params(equation.params | changed))
    return list(results) if primitive.multiple_results else [results]


def inputs_of(equation: Any) -> set[Any]:
    return {variable for variable in equation.invars if not isinstance(variable, Literal)}


def needed(closed: Any) -> list[tuple[Any, set[Any]]]:
    """List the equations that the results need, each with the variables that no later one reads."""
    jaxpr, found = jaxpr_of(closed), []
    alive = {variable for variable in jaxpr.outvars if not isinstance(variable, Literal)}
    for equation in reversed(jaxpr.eqns):
        if equation.effects or not alive.isdisjoint(equation.outvars):
            found.append((equation, inputs_of(equation) - alive))
            alive |= found[-1][1]
    return found[::-1]


def walk(
    closed: Any,
    arguments: list[Any],
    rule: Rule,
    constant: Callable[[Any], Any] = lambda value: value,
    *,
    enter: bool = True,
) -> list[Any]:
    """Evaluate a closed jaxpr by a `rule`, and let go of each value after its last use.

    Args:
        constant: turns one of the jaxpr's own arrays into the kind of value that the rule takes.
        enter: whether to walk into a jitted helper. Otherwise the rule is given its call as one equation.
    """
    jaxpr = jaxpr_of(closed)
    inputs = [*map(constant, closed.consts), *arguments]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

    def read(variable: Any) -> Any:
        return constant(variable.val) if isinstance(variable, Literal) else values[variable]

    for equation, last_used in needed(closed):
        operands = list(map(read, equation.invars))
        if enter and equation.primitive.name == "jit":
            results = walk(equation.params["jaxpr"], operands, rule, constant)
        else:
            results = rule(equation, operands)
        values.update(zip(equation.outvars, results, strict=True))
        for variable in last_used:
            del values[variable]
    return list(map(read, jaxpr.outvars))


def pruned(closed: Any, shapes: Any) -> tuple[Any, Any]:
    """Return what `trace` returned, without the equations that the results do not need."""
    return trace(lambda *arguments: walk(closed, list(arguments), bind), *closed.in_avals)[0], shapes


def numbers_held(closed: Any) -> float:
    """Return the most 8-byte numbers that are alive at once during a walk, from the shapes alone."""
    sizes: dict[Any, float] = {}
    held = most = 0.0
    for equation, last_used in needed(closed):
        made = {
            variable: math.prod(variable.aval.shape) * variable.aval.dtype.itemsize / 8
            for variable in equation.outvars
            if hasattr(variable.aval, "dtype")
            and equation.primitive.name != "broadcast_in_dim"  # it copies nothing
        }
        inside = numbers_held(equation.params["jaxpr"]) if "jaxpr" in equation.params else 0
        most = max(most, held + max(sum(made.values()), inside))
        sizes |= made
        held += sum(made.values()) - sum(sizes.get(variable, 0) for variable in last_used)
    return most


def sources(closed: Any, names: list[str]) -> list[set[str]]:
    """Given a name for each argument, return for each result the names of those on which it may depend."""

    def union(equation: Any, operands: list[set[str]]) -> list[set[str]]:
        return [set().union(*operands)] * len(equation.outvars)

    return walk(closed, [{name} for name in names], union, lambda _: set())
