"""Identify a user's objects by what they hold, so that the same thing is recognised in another process."""

import contextlib
import functools
import hashlib
import inspect
import re
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from tsmdp_ppl._util.users_code import closure_values, is_library, mentioned_names, own_attributes

_PLAIN = (str, int, float, bool, type(None))
# What Python and `dataclasses` put in a class, which says nothing of what it does.
_BOOKKEEPING = re.compile(r"_abc_impl|__(?!(call|post_init)__)\w+__")


def shown(thing: Any) -> str:
    """`repr`, without memory addresses."""
    return without_addresses(repr(thing))


def without_addresses(text: str) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


def recorded(thing: Any) -> Any:
    """`thing` as JSON: itself if it is plain, and otherwise how it prints and digests of its content."""
    if isinstance(thing, _PLAIN):
        return thing
    if isinstance(thing, list | tuple):
        return [recorded(item) for item in thing]
    if isinstance(thing, dict) and all(isinstance(key, _PLAIN) for key in thing):
        return {str(key): recorded(value) for key, value in thing.items()}
    # Bytecode is what really runs, but it changes with Python's version. The source does not.
    readers = {str(sys.implementation.cache_tag): _bytecode, "source": _source}
    return {
        "shown": shown(thing),
        "digests": {name: _Digest(read).of(thing) for name, read in readers.items()},
    }


def same(then: Any, now: Any) -> bool:
    """Whether two results of `recorded` are of one thing. Version 1 files hold a `repr` in place of digests."""
    if isinstance(now, dict) and "digests" in now:
        if isinstance(then, dict) and "digests" in then:
            shared = next(name for name in now["digests"] if name in then["digests"])
            return bool(then["digests"][shared] == now["digests"][shared])
        return isinstance(then, str) and without_addresses(then) == now["shown"]
    if isinstance(now, dict) and isinstance(then, dict):
        return then.keys() == now.keys() and all(same(then[key], now[key]) for key in now)
    if isinstance(now, list) and isinstance(then, list):
        # A table that a model worked out differs in its last digits under another version of JAX.
        if len(then) == len(now) and all(isinstance(entry, float) for entry in then + now):
            return np.allclose(
                then, now, 0, 1e-13 * np.abs(np.nan_to_num(now, posinf=0, neginf=0)).max(initial=0), True
            )
        return len(then) == len(now) and all(map(same, then, now))
    return bool(then == now or (then != then and now != now))


def _bytecode(code: types.CodeType) -> Any:
    constants = [_bytecode(part) if isinstance(part, types.CodeType) else part for part in code.co_consts]
    return code.co_code, code.co_names, constants


def _source(code: types.CodeType) -> Any:
    with contextlib.suppress(OSError):
        return inspect.getsource(code)
    return _bytecode(code)


class _Digest:
    """Follows a function to the constants and functions that it names, as far as the user's code goes."""

    def __init__(self, read: Callable[[types.CodeType], Any]) -> None:
        self._read = read
        self._names: set[str] = set()  # those that the function being followed mentions
        self._open: set[int] = set()

    def of(self, thing: Any) -> str:
        if isinstance(thing, (*_PLAIN, bytes, complex)):
            return repr(thing)
        if id(thing) in self._open:
            return "recursion"
        self._open.add(id(thing))
        parts = "\0".join(self._parts(thing))
        self._open.remove(id(thing))
        return hashlib.sha256(parts.encode(errors="backslashreplace")).hexdigest()

    def _parts(self, thing: Any) -> Iterator[str]:
        if isinstance(thing, jax.Array) and jax.dtypes.issubdtype(thing.dtype, jax.dtypes.prng_key):
            thing = jax.random.key_data(thing)
        if isinstance(thing, np.ndarray | np.generic | jax.Array):
            array = np.asarray(thing)
            yield f"{array.dtype.kind}{array.shape}"
            yield (
                self.of(array.tolist())
                if array.dtype.hasobject
                else hashlib.sha256(array.tobytes()).hexdigest()
            )
        elif isinstance(thing, list | tuple):
            yield from map(self.of, thing)
        elif isinstance(thing, set | frozenset):
            yield from sorted(map(self.of, thing))
        elif isinstance(thing, Mapping):
            yield from sorted(map(self.of, thing.items()))
        elif isinstance(thing, types.ModuleType):
            yield thing.__name__ if is_library(thing.__name__) else self.of(self._mentioned(vars(thing)))
        elif isinstance(thing, type):
            yield thing.__name__
            yield self.of({k: v for k, v in own_attributes(thing).items() if not _BOOKKEEPING.fullmatch(k)})
        elif isinstance(thing, types.FunctionType) and not is_library(thing.__globals__.get("__name__")):
            yield self._function(thing)
        else:
            yield self.of(_innards(thing))

    def _mentioned(self, namespace: dict[str, Any]) -> dict[str, Any]:
        return {name: namespace[name] for name in self._names if name in namespace}

    def _function(self, function: types.FunctionType) -> str:
        outer, self._names = self._names, set(mentioned_names(function.__code__))
        reached = closure_values(function), self._mentioned(function.__globals__)
        found = self.of(
            (self._read(function.__code__), function.__defaults__, function.__kwdefaults__, reached)
        )
        self._names = outer
        return found


def _innards(thing: Any) -> Any:
    """What a library's function, a wrapper or any other object stands for."""
    if isinstance(thing, property | functools.cached_property):
        return thing.fget if isinstance(thing, property) else thing.func
    if isinstance(thing, types.MethodType):
        return thing.__func__, thing.__self__
    if callable(thing) and hasattr(thing, "__name__") and is_library(type(thing).__module__):
        return thing.__name__, getattr(thing, "__wrapped__", None)
    try:
        made = thing.__reduce_ex__(2)
    # An object that cannot be pickled, such as a file or a lock, may say so in any way.
    except Exception:
        return type(thing)
    if isinstance(made, str):
        return made
    return type(thing), [list(part) if isinstance(part, Iterator) else part for part in made]
