"""Refusing a user's function that draws random numbers of its own.

Running the function cannot show this, since a rare draw gives the same result nearly every time.
"""

import functools
import inspect
import types
from collections.abc import Iterator
from typing import Any

from tsmdp_ppl._util.errors import TSMDPError
from tsmdp_ppl._util.users_code import closure_values, is_library, mentioned_names, own_attributes


def require_no_own_draws(role: str, function: Any) -> None:
    """Raise an error if the function refers to a random number generator."""
    if any(map(_is_random, _reached(function))):
        raise TSMDPError(
            f"{role} draws random numbers of its own, and one draw would stand for every step. Noise must "
            "come from numpyro.sample inside a step. Make a fixed random table outside the function"
        )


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
