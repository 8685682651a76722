"""Calling a user's function of the variables, and naming the usual mistakes in it."""

import functools
import inspect
import re
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._jax.folding import USERS_TEXT
from tsmdp_ppl._jax.operators import ComparedWithText, InvertedNumber, python_operators
from tsmdp_ppl._layout.variables import Variable, Variables
from tsmdp_ppl._model.steps.noise import Outcome
from tsmdp_ppl._util.errors import TSMDPError, unknown

# By the kind of error, and a pattern in its message.
_REMEDIES: dict[tuple[Any, str], str] = {
    (jax.errors.TracerBoolConversionError, ""): (
        "uses Python's if, and, or, not, min or max on a variable, a noise or a parameter; use "
        "jnp.where(condition, a, b), &, |, jnp.minimum or jnp.maximum"
    ),
    (jax.errors.UnexpectedTracerError, ""): (
        "samples inside lax.cond or a JAX loop; sample first, and choose with jnp.where"
    ),
    (jax.errors.JAXTypeError | jax.errors.JAXIndexError, ""): (
        "gives a variable, a noise or a parameter to NumPy, math or a list; "
        "use jax.numpy, as in jnp.array(table)[index]"
    ),
    (TypeError, "unhashable.*Tracer"): (
        "looks a variable or a noise up in a dict or a set; use a table, as in jnp.array(table)[index]"
    ),
    (
        TypeError,
        "<class 'str'>",
    ): "gives a string to jax.numpy; use the string's index in the variable's list",
    (Exception, InvertedNumber.__name__): (
        "applies ~ to a whole number, such as a Bernoulli's value or a variable, and so turns "
        "0 and 1 into -1 and -2; write 1 - x or x == 0"
    ),
}
_EXAMPLE = "stock"
_NUMBERS = int | float | np.number | np.bool_ | np.ndarray | Array


class Call(NamedTuple):
    """One call of a user's function."""

    result: Any
    noise: Any  # the handler of its sites
    inverts_a_condition: bool  # whether it applied ~ to one

    @property
    def measures(self) -> dict[str, Any]:
        """The values of those of its deterministic sites that are one number each."""
        return {
            name: scalar(f"the measure {name!r}", value) * 1.0
            for name, value in self.noise.derived.items()
            if name != "reward" and isinstance(value, _NUMBERS) and not np.shape(value)
        }


class UsersFunction:
    """It is called with the variables that it names, or with all of them if it takes `**keywords`."""

    def __init__(self, role: str, function: Callable[..., Any], variables: Sequence[Variable]) -> None:
        names = [variable.name for variable in variables]
        if not callable(function):
            raise TSMDPError(
                f"{role} must be a function of the variables ({', '.join(names)}), not {function!r:.60}"
            )
        parameters = inspect.signature(function).parameters.values()
        for one in parameters:
            if one.name not in names and one.default is one.empty and one.kind is not one.VAR_KEYWORD:
                raise unknown(f"variable among the arguments of {role}:", one.name, names)
        takes_all = any(one.kind is one.VAR_KEYWORD for one in parameters)
        self._taken = names if takes_all else [one.name for one in parameters if one.name in names]
        self.role, self.wrapped, self.variables = role, function, variables

    def __call__(self, values: Mapping[str, Any], noise: Callable[[], Any]) -> Call:
        """Call it under a new handler from `noise`, with Python's meaning for its operators."""
        run = functools.partial(self._run, {name: values[name] for name in self._taken}, noise)
        try:
            try:
                return run(real_powers=True)
            except (
                TypeError,
                IndexError,
                ValueError,
            ):  # A power may serve as an index, or as a mask of bits.
                return run(real_powers=False)
        except ComparedWithText as error:
            raise TSMDPError(f"{self.role} {self._comparison(error.args[0])}{self._line(error)}") from None
        except Exception as error:
            for (kind, pattern), remedy in _REMEDIES.items():
                if isinstance(error, kind) and re.search(pattern, str(error)):
                    raise TSMDPError(f"{self.role} {remedy}{self._line(error)}") from None
            raise

    def condition(self, values: Mapping[str, Any]) -> Any:
        """Return the result of a function that has no noise, as a number."""
        call = self(values, lambda: Outcome([]))
        if call.noise.sites:
            raise TSMDPError(f"{self.role} must follow from the variables, and cannot sample a noise")
        return scalar(f"the result of {self.role}", call.result)

    def _run(self, values: dict[str, Any], noise: Callable[[], Any], *, real_powers: bool) -> Call:
        with (handler := noise()), python_operators(real_powers=real_powers) as inverted:
            with jax.named_scope(USERS_TEXT):
                result = self.wrapped(**values)
            if any(type(leaf) is InvertedNumber for leaf in jax.tree.leaves(result)):
                raise TypeError(InvertedNumber.__name__)
            return Call(result, handler, bool(inverted))

    def _comparison(self, text: str) -> str:
        for variable in self.variables:
            if variable.is_text and text in variable.levels:
                return (
                    f"compares {variable.name!r} with the string {text!r}, but it is given the index of its value "
                    f"in the list ({variable}); compare it with {variable.levels.index(text)}"
                )
        return f"compares a number with the string {text!r}; a variable of strings is given as an index"

    def _line(self, error: Exception) -> str:
        file = getattr(getattr(self.wrapped, "__code__", None), "co_filename", None)
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        return f" (line {frames[-1].lineno}{': ' * bool(frames[-1].line)}{frames[-1].line})" if frames else ""


def scalar(what: str, value: Any) -> Any:
    """Return a user's `value` as one number, of Python's or of JAX's."""
    if isinstance(value, int | float):
        return value * 1 if abs(value) < 2**63 else float(value)
    try:
        number = jnp.asarray(value)
    except (TypeError, ValueError):
        raise TSMDPError(f"{what} must be a number, not {value!r:.60}") from None
    if number.shape:
        raise TSMDPError(f"{what} must be one number, not an array of shape {number.shape}")
    return number * 1 if number.dtype == bool else number


def following(states: Variables, values: Mapping[str, Array], changes: Any) -> dict[str, Array]:
    """The state's variables after a user's `changes`. A string stands for its index."""
    if not isinstance(changes, Mapping):
        raise TSMDPError(
            f'the changes must be a dict such as {{"{[*states.names, _EXAMPLE][0]}": ...}}, not {changes!r:.60}'
        )
    for name in changes:
        if name not in states.names:
            raise unknown("state variable among the changes:", name, states.names)
    found = {}
    for variable in states.members:
        value = changes.get(variable.name, values[variable.name])
        named = variable.parsed("a change", value) if isinstance(value, str) else value
        found[variable.name] = scalar(f"the next value of {variable.name!r}", named)
    return found
