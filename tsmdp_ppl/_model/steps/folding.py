"""Working out in NumPy the parts of a traced function that no parameter changes.

XLA turns `x / 10` into `x * 0.1`, and rounds `1 - 0.1 * x` once where Python rounds it twice. Either can turn a
comparison round. So the constants in a user's text are folded: they reach XLA as tables of finished numbers.
"""

import contextvars
import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from tsmdp_ppl._model.steps import primitives
from tsmdp_ppl._model.steps.footprint import numbers_held
from tsmdp_ppl._model.steps.slopes import without_poles
from tsmdp_ppl._util.checks import require_memory
from tsmdp_ppl._util.compiler import is_traced, jaxpr_of

T = TypeVar("T")
# The name of the `jax.named_scope` in which a user's function runs.
USERS_TEXT = "users_text"
_LONGEST_UNROLLED = 64
# Compiled checks and gradients hold from one to four times what a plain evaluation does.
_COPIES_HELD = 3
_LESS_MEMORY = (
    "use fewer states or actions, or smaller arrays in each row. Capped sums a law's tail in every row where the "
    "law differs, so cap a BetaBinomial with jnp.minimum instead"
)
_enclosed = contextvars.ContextVar("enclosed", default=False)


def folded(function: Callable[[], T]) -> T:
    """Call the function, with the constants in any user's text folded. Inside such a call, the outer one folds."""
    if _enclosed.get():
        return function()
    return jax.tree.map(_staged, Evaluation(function).results(everything=False))


class Evaluation:
    """A function that is traced once, and can then be evaluated in NumPy as far as its inputs are known."""

    def __init__(self, function: Callable[[], Any]) -> None:
        token = _enclosed.set(True)
        try:
            self._traced, shapes = jax.make_jaxpr(lambda: function(), return_shape=True)()
        finally:
            _enclosed.reset(token)
        self._structure: Any = jax.tree.structure(shapes)
        if any(map(_in_text, jaxpr_of(self._traced).eqns)):
            held = _COPIES_HELD * numbers_held(self._traced)
            require_memory(held, "working out the model in all its rows", _LESS_MEMORY)

    def results(self, *, everything: bool = True, rule: Callable[..., list[Any]] | None = None) -> Any:
        """Return the function's results, as NumPy arrays where they depend on nothing that is traced.

        Args:
            everything: whether to work out all that is known, and not only a user's text and what that reads.
            rule: evaluates the known equations of a user's text. It is given the equation, its operands, the name
                of the jitted function that it is in, and the usual way to evaluate those two.
        """
        return self._structure.unflatten(_Interpreter(rule).run(self._traced, [], everything=everything))


@dataclasses.dataclass(frozen=True)
class _Interpreter:
    rule: Callable[..., list[Any]] | None
    in_text: bool = False
    function: str = ""

    def run(self, closed: Any, arguments: list[Any], *, everything: bool = True) -> list[Any]:
        jaxpr = jaxpr_of(closed)
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

        def read(variable: Any) -> Any:
            return variable.val if isinstance(variable, Literal) else values[variable]

        for equation, in_text, is_folded, last_used in _schedule(jaxpr):
            operands = list(map(read, equation.invars))
            if everything or is_folded:
                inner = dataclasses.replace(self, in_text=self.in_text or in_text)
                dtypes = [variable.aval.dtype for variable in equation.invars]
                results = inner.evaluate(equation, list(map(primitives.known, operands, dtypes)))
            else:
                results = primitives.bind(equation, list(map(_staged, operands)))
            values.update(zip(equation.outvars, results, strict=True))
            for variable in last_used:
                del values[variable]
        return [primitives.known(read(variable), variable.aval.dtype) for variable in jaxpr.outvars]

    def evaluate(self, equation: Any, operands: list[Any]) -> list[Any]:
        if self.rule and self.in_text and not is_traced(operands):
            return self.rule(equation, operands, self.function, self._apply)
        return self._apply(equation, operands)

    def _apply(self, equation: Any, operands: list[Any]) -> list[Any]:
        name, options, traced = equation.primitive.name, equation.params, is_traced(operands)
        if name == "jit":
            return dataclasses.replace(self, function=options["name"]).run(options["jaxpr"], operands)
        if name == "cond" and not is_traced(operands[0]):
            return self.run(options["branches"][int(operands[0])], operands[1:])
        if name == "scan" and 0 < options["length"] <= (_LONGEST_UNROLLED if traced else np.inf):
            return self._scan(equation, operands)
        if name == "while" and not traced:
            return self._while(options, operands)
        if traced:
            operands = without_poles(equation, operands) if self.in_text else operands
            return primitives.bind(equation, list(map(_staged, operands)))
        return primitives.apply(equation, operands)

    def _scan(self, equation: Any, operands: list[Any]) -> list[Any]:
        """What is scanned over, or stacked, has one more axis outside the body than inside it."""
        body, order = equation.params["jaxpr"], -1 if equation.params["reverse"] else 1
        kept = sum(np.ndim(one) == aval.ndim for one, aval in zip(operands, body.in_avals, strict=True))
        outputs = zip(equation.outvars, body.out_avals, strict=True)
        carried = sum(variable.aval.ndim == aval.ndim for variable, aval in outputs)
        constants, carry, stacked = operands[: kept - carried], operands[kept - carried : kept], []
        for at in range(equation.params["length"])[::order]:
            results = self.run(body, [*constants, *carry, *(one[at] for one in operands[kept:])])
            carry = results[:carried]
            stacked.append(results[carried:])
        columns = zip(*stacked[::order], strict=True)
        return [*carry, *((jnp if is_traced(column) else np).stack(column) for column in columns)]

    def _while(self, options: dict[str, Any], operands: list[Any]) -> list[Any]:
        """Under `vmap` the condition is an array, and an entry keeps its values once its own loop has ended."""
        split, end = options["cond_nconsts"], options["cond_nconsts"] + options["body_nconsts"]
        carry = operands[end:]
        while (going := self.run(options["cond_jaxpr"], operands[:split] + carry)[0]).any():
            after = self.run(options["body_jaxpr"], operands[split:end] + carry)
            carry = [np.where(going.T, new.T, old.T).T for new, old in zip(after, carry, strict=True)]
        return carry


def _schedule(jaxpr: Any) -> list[tuple[Any, bool, bool, set[Any]]]:
    """List the equations that the results need.

    With each comes whether it is in a user's text, whether it is or feeds such text, and the variables that no
    later equation reads.
    """
    needed = {variable for variable in jaxpr.outvars if not isinstance(variable, Literal)}
    feeding: set[Any] = set()
    found = []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or not needed.isdisjoint(equation.outvars):
            inputs = {variable for variable in equation.invars if not isinstance(variable, Literal)}
            in_text = _in_text(equation)
            if is_folded := in_text or not feeding.isdisjoint(equation.outvars):
                feeding |= inputs
            found.append((equation, in_text, is_folded, inputs - needed))
            needed |= inputs
    return found[::-1]


def _in_text(equation: Any) -> bool:
    return USERS_TEXT in str(equation.source_info.name_stack)


def _staged(value: Any) -> Any:
    """Hand a known array to JAX, without filling in the axes over which it is only broadcast."""
    if not isinstance(value, np.ndarray) or (small := primitives.compact(value)).shape == value.shape:
        return value
    return jnp.broadcast_to(small.reshape(()) if small.size == 1 else small, value.shape)
