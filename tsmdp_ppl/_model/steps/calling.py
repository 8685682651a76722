"""Calling a user's function of the variables, and naming the usual mistakes in it."""

import dis
import inspect
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tsmdp_ppl._model.variables import Variable, Variables
from tsmdp_ppl._util.errors import TSMDPError, unknown

_REMEDIES = {
    jax.errors.TracerBoolConversionError: (
        "uses Python's if, and, or, not, min or max on a variable, a noise or a parameter; use "
        "jnp.where(condition, a, b), &, |, jnp.minimum or jnp.maximum"
    ),
    jax.errors.UnexpectedTracerError: "samples inside lax.cond or a JAX loop; sample first, and choose with jnp.where",
    (jax.errors.JAXTypeError, jax.errors.JAXIndexError): (
        "gives a variable, a noise or a parameter to NumPy, math or a list; "
        "use jax.numpy, as in jnp.array(table)[index]"
    ),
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
        self._role, self._function = role, function
        self._refuse_compared_strings([variable for variable in variables if variable.is_text])

    def __call__(self, values: Mapping[str, Array]) -> Any:
        try:
            return self._function(**{name: values[name] for name in self._taken})
        except Exception as error:
            for kinds, remedy in _REMEDIES.items():
                if isinstance(error, kinds):  # type: ignore[arg-type]
                    raise TSMDPError(f"{self._role} {remedy}{self._line(error)}") from None
            raise

    def _line(self, error: Exception) -> str:
        file = getattr(getattr(self._function, "__code__", None), "co_filename", None)
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        return f" (line {frames[-1].lineno}{': ' * bool(frames[-1].line)}{frames[-1].line})" if frames else ""

    def _refuse_compared_strings(self, variables: list[Variable]) -> None:
        """JAX answers `mode == "broken"` with a plain False, so only the code itself shows the mistake."""
        pending = [getattr(getattr(self._function, "func", self._function), "__code__", None)]
        while variables and pending and (code := pending.pop()):
            pending += filter(inspect.iscode, code.co_consts)
            steps = list(dis.get_instructions(code))
            for *operands, operation in zip(steps, steps[1:], steps[2:], strict=False):
                texts = [
                    one.argval
                    for one in operands
                    if one.opname == "LOAD_CONST" and isinstance(one.argval, str)
                ]
                loaded = [one.argval for one in operands if one.opname != "LOAD_CONST"]
                # Python 3.13 may load two names at once.
                names = [name[-1] if isinstance(name, tuple) else name for name in loaded]
                for variable in variables if operation.opname == "COMPARE_OP" and texts else ():
                    if variable.name in names:
                        raise TSMDPError(
                            f"{self._role} compares {variable.name!r} with the string {texts[0]!r}, but it is given "
                            f"the index of its value in the list ({variable}); compare it with that number"
                        )


def scalar(what: str, value: Any) -> Array:
    try:
        number = jnp.asarray(value)
    except (TypeError, ValueError):
        raise TSMDPError(f"{what} must be a number, not {value!r:.60}") from None
    if number.shape:
        raise TSMDPError(f"{what} must be one number, not an array of shape {number.shape}")
    return number * 1


def following(states: Variables, values: Mapping[str, Array], changes: Any) -> dict[str, Array]:
    """The state's variables after a user's `changes`. A string stands for its index."""
    if not isinstance(changes, Mapping):
        raise TSMDPError(
            f'the changes must be a dict such as {{"{states.names[0]}": ...}}, not {changes!r:.60}'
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
