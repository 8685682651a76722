"""Mistakes in a user's function of the variables at which JAX raises nothing, and gives a wrong number."""

import contextlib
import functools
import inspect
import types
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from tsmdp_ppl._model.steps.calling import UsersFunction
from tsmdp_ppl._model.steps.indexing import is_lookup
from tsmdp_ppl._model.steps.noise import Outcome
from tsmdp_ppl._model.variables import Variable
from tsmdp_ppl._util.errors import TSMDPError, warn
from tsmdp_ppl._util.users_code import closure_values, is_library, mentioned_names, own_attributes


def rehearse(function: UsersFunction) -> bool:
    """Refuse those mistakes, or warn of them. It tells whether the function may index an array."""

    def call(values: dict[str, Any]) -> None:
        with Outcome([]):
            function(values)

    values = {variable.name: variable.numbers[0] for variable in function.variables}
    if texts := {variable.name: _index_of(variable) for variable in function.variables if variable.is_text}:
        # Any other error is met again below, unless it is the stand-in's own doing.
        with contextlib.suppress(Exception):
            jax.make_jaxpr(lambda values: call(values | texts))(values)
        for variable in function.variables:
            if variable.is_text and (compared := texts[variable.name].compared_with):
                raise TSMDPError(
                    f"{function.role} compares {variable.name!r} with the string {compared[0]!r}, but it is given "
                    f"the index of its value in the list ({variable}); compare it with that number"
                )
    equations = jax.make_jaxpr(call)(values).eqns
    if any(map(_is_random, _reached(function.wrapped))):
        raise TSMDPError(
            f"{function.role} draws random numbers of its own, and one draw would stand for every step. Noise must "
            "come from numpyro.sample inside a step. Make a fixed random table outside the function"
        )
    if _inverts_a_number(equations):
        raise TSMDPError(
            f"{function.role} applies ~ to a whole number, such as a Bernoulli's value or a variable, and so turns "
            "0 and 1 into -1 and -2; write 1 - x or x == 0"
        )
    if any(map(_adds_conditions, equations)):
        warn(
            f"{function.role} adds two conditions with +, and in JAX True + True is True and not 2. To count them, "
            'write 1 * (a > 0) + (b > 0); for "or", use |'
        )
    return any(is_lookup(equation) or equation.primitive.name == "cond" for equation in equations)


def _index_of(variable: Variable) -> Any:
    """A stand-in for the variable that notes comparisons with a string, which JAX answers with a plain False."""

    class StandIn(np.int64):
        compared_with: list[str] = []  # noqa: RUF012
        __hash__ = np.int64.__hash__

        def __eq__(self, other: object) -> Any:
            self.compared_with += [other] if isinstance(other, str) else []
            return np.int64(self) == other

        def __ne__(self, other: object) -> Any:
            return ~self.__eq__(other)

    return StandIn(len(variable.levels) - 1)


def _adds_conditions(equation: Any) -> bool:
    """JAX turns that sum into an `or`, and only the stack of calls shows which operator was written."""
    stack = equation.source_info.traceback if equation.primitive.name == "or" else None
    return stack is not None and any(frame.function_name == "_operator_add" for frame in stack.frames)


def _inverts_a_number(equations: list[Any]) -> bool:
    """Other than to clear bits, as in `flags & ~(1 << place)`."""
    inverted: set[int] = set()
    unused: set[int] = set()  # which the function may return
    for equation in equations:
        name, operands = equation.primitive.name, set(map(id, equation.invars))
        if operands & inverted and name not in ("and", "convert_element_type"):
            return True
        unused -= operands
        if (name == "not" and equation.outvars[0].aval.dtype != bool) or (operands and operands <= inverted):
            inverted.add(id(equation.outvars[0]))
            unused.add(id(equation.outvars[0]))
    return bool(unused)


def _reached(function: Any) -> Iterator[Any]:
    """What a function refers to by name, and what any of the user's own functions and objects among those do."""
    pending: list[tuple[Any, frozenset[str]]] = [(function, frozenset(["__call__"]))]
    seen: dict[Any, Any] = {}
    while pending:
        thing, names = pending.pop()
        if (id(thing), names) in seen:
            continue
        yield seen.setdefault((id(thing), names), thing)
        if isinstance(thing, functools.partial):
            found = [thing.func, *thing.args, *thing.keywords.values()]
            names |= set(mentioned_names(thing.func.__code__)) if inspect.isfunction(thing.func) else set()
        elif isinstance(thing, types.MethodType | types.BuiltinMethodType):
            found = [thing.__self__, method := getattr(thing, "__func__", None)]
            names = frozenset(mentioned_names(method.__code__)) if inspect.isfunction(method) else frozenset()
        elif inspect.isfunction(thing):
            if is_library(thing.__globals__.get("__name__")):
                continue
            names = frozenset(mentioned_names(thing.__code__))
            named = [thing.__globals__[name] for name in names & thing.__globals__.keys()]
            found = [*closure_values(thing), *(thing.__defaults__ or ()), *named]
        elif inspect.ismodule(thing):
            found = [vars(thing)[name] for name in names & vars(thing).keys()]
        else:
            members = own_attributes(type(thing)) | dict(getattr(thing, "__dict__", {}))
            found = [members[name] for name in names & members.keys()]
            found = [types.MethodType(one, thing) if inspect.isfunction(one) else one for one in found]
            found += [thing.random_state] if "rvs" in names and hasattr(thing, "random_state") else []
        pending += [(one, names) for one in found]


def _is_random(thing: Any) -> bool:
    """Whether it is, or comes from, the module `random` of Python, NumPy or JAX."""
    module = (
        thing.__name__ if inspect.ismodule(thing) else getattr(thing, "__module__", type(thing).__module__)
    )
    return isinstance(module, str) and is_library(module) and "random" in module.split(".")
