"""Indices beyond the end of an array, for which JAX takes the nearest entry without a word.

Such a lookup is harmless if its value is thrown away, as in `jnp.where(stock < 5, table[stock + 1], 0)`. So it is a
mistake only where taking some other entry would change the model.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Literal

from tsmdp_ppl._util.checks import first
from tsmdp_ppl._util.errors import TSMDPError

_READINGS = 8  # entries that are tried, evenly spaced from the last to the first
_Values = dict[str, Array]


class Misreads(NamedTuple):
    """For each row, an index beyond an array, and that array's length; or zeros if none changes the model."""

    entry: Any
    length: Any

    def refuse(self, role: str, label: Callable[..., str], where: Any = True) -> None:
        """On plain numbers. `label` names a row by its indices."""
        if (wrong := (np.asarray(self.length) > 0) & where).any():
            row = first(wrong)
            raise TSMDPError(
                f"in {label(*row)}, {role} reads entry {self.entry[row]} of an array of length {self.length[row]}, "
                "and JAX would take the nearest entry in its place. Entries are counted from 0, and a variable "
                "that lists numbers is given the number itself. If the nearest entry is meant, use jnp.clip on "
                "the index"
            )


def is_lookup(equation: Any) -> bool:
    name = equation.primitive.name
    fills = equation.params.get("mode") == lax.GatherScatterMode.FILL_OR_DROP
    return name == "dynamic_slice" or (name == "gather" and not fills)


def signature(weights: Array, successors: Array, rewards: Array) -> Array:
    """One number for a row's outcomes, whatever their order, that changes with any of their consequences."""
    return jnp.where(weights > 0, weights * (jnp.cos(successors * 1.0) + jnp.arcsinh(rewards)), 0.0).sum()


def misreads(over_rows: Callable[[Any], Any], function: Callable[[_Values], Array]) -> Misreads:
    """Try a function of the variables, which gives one number, in the rows over which `over_rows` maps it."""

    def read(share: Array) -> tuple[Array, Misreads]:
        return over_rows(lambda values: _redirected(function, values, share))

    def again(carry: Any) -> Any:
        reading, usual, differs, _ = carry
        found, beyond = read(1 - reading / (_READINGS - 1))
        usual = jnp.where(reading == 0, found, usual)
        return reading + 1, usual, differs | ~jnp.isclose(found, usual, 1e-9, 1e-10, True), beyond

    def unfinished(carry: Any) -> Array:
        reading, _, differs, beyond = carry
        return (reading == 0) | ((reading < _READINGS) & beyond.length.any() & ~differs.any())

    nothing = over_rows(lambda _: jnp.zeros((), int))
    start = jnp.array(0), nothing.astype(float), nothing > 0, Misreads(nothing, nothing)
    *_, differs, beyond = lax.while_loop(unfinished, again, start)
    return Misreads(beyond.entry * differs, beyond.length * differs)


def _redirected(
    function: Callable[[_Values], Array], values: _Values, share: Array
) -> tuple[Array, Misreads]:
    """The result when any index beyond an array reads the entry that lies `share` of the way along it.

    Only the function's own lookups are changed. JAX's library functions are jitted, and some clamp on purpose.
    """
    # In a batch, even of one, the branches of a `cond` are laid out side by side.
    values = jax.tree.map(lambda value: jnp.asarray(value)[None], values)
    closed = jax.make_jaxpr(jax.vmap(function))(values)
    jaxpr, found = closed.jaxpr, Misreads(jnp.zeros((), int), jnp.zeros((), int))
    known = dict(
        zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *jax.tree.leaves(values)], strict=True)
    )

    def read(variable: Any) -> Any:
        return variable.val if isinstance(variable, Literal) else known[variable]

    def inside(index: Any, length: int, width: int) -> Array:
        nonlocal found
        index = jnp.asarray(index)
        beyond = (index < 0) | (index > length - width)
        if index.size:
            # JAX has already added the length to a negative index.
            given = jnp.where(index < 0, index - length, index + width - 1).ravel()[beyond.argmax()]
            news = beyond.any() & (found.length == 0)
            found = Misreads(jnp.where(news, given, found.entry), jnp.where(news, length, found.length))
        return jnp.where(beyond, jnp.round(share * (length - width)).astype(index.dtype), index)

    for equation in jaxpr.eqns:
        primitive, options, operands = equation.primitive, equation.params, list(map(read, equation.invars))
        if is_lookup(equation):
            limits = list(zip(jnp.shape(operands[0]), options["slice_sizes"], strict=True))
            if primitive.name == "dynamic_slice":
                operands[1:] = [inside(at, *limit) for at, limit in zip(operands[1:], limits, strict=True)]
            elif axes := options["dimension_numbers"].start_index_map:
                indices = [inside(operands[1][..., at], *limits[axis]) for at, axis in enumerate(axes)]
                operands[1] = jnp.stack(indices, axis=-1)
        results = primitive.bind(*operands, **primitive.get_bind_params(options))
        known.update(zip(equation.outvars, results if primitive.multiple_results else [results], strict=True))
    return jnp.asarray(read(jaxpr.outvars[0]), dtype=float)[0], found
