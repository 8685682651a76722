"""Working out in NumPy the parts of a traced function that no parameter changes.

XLA turns `x / 10` into `x * 0.1`, and rounds `1 - 0.1 * x` once where Python rounds it twice. Either can turn a
comparison round. So the constants in a user's text are folded: they reach XLA as tables of finished numbers.
Small constants elsewhere in a model are folded too, which only saves compiling.
"""

import contextvars
import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from tsmdp_ppl._jax import primitives
from tsmdp_ppl._jax.jaxprs import bind, inputs_of, jaxpr_of, needed, numbers_held, trace, walk
from tsmdp_ppl._jax.slopes import without_poles
from tsmdp_ppl._jax.trees import is_traced
from tsmdp_ppl._util.checks import require_memory

T = TypeVar("T")
# The name of the `jax.named_scope` in which a user's function runs.
USERS_TEXT = "users_text"
_LONGEST_UNROLLED = _FEW_NUMBERS = 64
_CALLS = ("jit", "custom_jvp_call")
# Compiled checks and gradients hold from one to four times what a plain evaluation does.
_COPIES_HELD = 3
_LESS_MEMORY = (
    "use fewer states or actions, or smaller arrays in each row. Capped sums a law's tail in every row where the "
    "law differs, so cap a BetaBinomial with jnp.minimum instead"
)
_enclosed = contextvars.ContextVar("enclosed", default=False)


def folded(function: Callable[[], T]) -> T:
    """Call the function, and fold small constants and those in a user's text. Of nested calls, the outer folds."""
    if _enclosed.get():
        return function()
    return jax.tree.map(_staged, Evaluation(function).results(everything=False))


class Evaluation:
    """A function that is traced once, and can then be evaluated in NumPy as far as its inputs are known."""

    def __init__(self, function: Callable[[], Any]) -> None:
        token = _enclosed.set(True)
        try:
            self._traced, shapes = trace(function)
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
        feeding = set() if everything else _feeding_text(closed)

        def step(equation: Any, operands: list[Any]) -> list[Any]:
            in_text = _in_text(equation)
            if not (
                everything
                or in_text
                or feeding.intersection(equation.outvars)
                or _is_small_constant(equation, operands)
            ):
                return bind(equation, list(map(_staged, operands)))
            inner = dataclasses.replace(self, in_text=self.in_text or in_text)
            return inner.evaluate(equation, _known(operands, equation.invars))

        return _known(walk(closed, arguments, step, enter=False), jaxpr_of(closed).outvars)

    def evaluate(self, equation: Any, operands: list[Any]) -> list[Any]:
        if self.rule and self.in_text and not is_traced(operands):
            return self.rule(equation, operands, self.function, self._apply)
        return self._apply(equation, operands)

    def _apply(self, equation: Any, operands: list[Any]) -> list[Any]:
        name, options, traced = equation.primitive.name, equation.params, is_traced(operands)
        if name == "jit":
            return dataclasses.replace(self, function=options["name"]).run(options["jaxpr"], operands)
        if name == "custom_jvp_call" and not (traced or self.in_text):
            return self.run(options["call_jaxpr"], operands)
        if name == "cond" and not is_traced(operands[0]):
            return self.run(options["branches"][int(operands[0])], operands[1:])
        if name == "scan" and 0 < options["length"] <= (_LONGEST_UNROLLED if traced else np.inf):
            return self._scan(equation, operands)
        if name == "while" and not traced:
            return self._while(options, operands)
        if traced:
            operands = without_poles(equation, operands) if self.in_text else operands
            return bind(equation, list(map(_staged, operands)))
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


def _is_small_constant(equation: Any, operands: list[Any]) -> bool:
    """Tell whether this equation has only a few constant operands, as in a prior's normalising constant."""
    is_small = all(
        math.prod(variable.aval.shape) <= _FEW_NUMBERS for variable in equation.invars + equation.outvars
    )
    is_plain = equation.primitive.name in _CALLS or primitives.has_rule(equation)
    return is_small and is_plain and not equation.effects and not is_traced(operands)


def _known(values: list[Any], variables: list[Any]) -> list[Any]:
    return list(map(primitives.known, values, (variable.aval.dtype for variable in variables)))


def _feeding_text(closed: Any) -> set[Any]:
    """Return the variables that a user's text reads, and all that those are worked out from."""
    feeding: set[Any] = set()
    for equation, _ in reversed(needed(closed)):
        if _in_text(equation) or not feeding.isdisjoint(equation.outvars):
            feeding |= inputs_of(equation)
    return feeding


def _in_text(equation: Any) -> bool:
    return USERS_TEXT in str(equation.source_info.name_stack)


def _staged(value: Any) -> Any:
    """Hand a known array to JAX, without filling in the axes over which it is only broadcast."""
    if not isinstance(value, np.ndarray) or (small := primitives.compact(value)).shape == value.shape:
        return value
    return jnp.broadcast_to(small.reshape(()) if small.size == 1 else small, value.shape)
