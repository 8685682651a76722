"""Python's meaning for the operators in a user's function of the variables.

JAX follows NumPy, where `True + True` is `True` and a power of whole numbers wraps round. A traced program no longer
shows which operator was written, so the operators of JAX's arrays are replaced while the user's function runs.
A replacement acts only in that thread, and only in the user's own code.
"""

import contextlib
import functools
import inspect
import operator
import threading
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import jax
import numpy as np

from tsmdp_ppl._util.users_code import is_library

# It is part of the key of JAX's caches, so a function that the user has jitted keeps its two meanings apart.
_powers = jax.make_user_context(None)
_lock = threading.RLock()
_inverted_conditions: list[Any] = []


class ComparedWithText(Exception):
    """A number was compared with the string that is this error's argument."""


class InvertedNumber:
    """The result of `~` on a whole number. It can clear bits, as in `flags & ~1`, and any other use is a TypeError."""

    def __init__(self, bits: Any) -> None:
        self.bits = bits

    def __and__(self, other: Any) -> Any:
        return self._refuse() if isinstance(other, InvertedNumber) else self.bits & other

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(InvertedNumber.__name__)

    __rand__ = __and__
    __bool__ = __eq__ = __ne__ = __array__ = _refuse
    __array_ufunc__ = None


@contextlib.contextmanager
def python_operators(*, real_powers: bool) -> Iterator[list[Any]]:
    """Give the operators Python's meaning, and yield a list that gets an item when `~` is applied to a condition.

    Args:
        real_powers: whether a power of whole numbers is a float, which can be a fraction or beyond 2**63.
    """
    with _lock, _powers(real_powers), contextlib.ExitStack() as undo:
        for kind, name, original, replacement in _replacements():
            undo.callback(setattr, kind, name, original)
            setattr(kind, name, replacement)
        _inverted_conditions.clear()
        yield _inverted_conditions


@functools.cache
def _replacements() -> list[tuple[type, str, Any, Any]]:
    meanings: dict[str, Callable[..., Any]] = {"eq": _comparison, "ne": _comparison, "invert": _inversion}
    meanings |= dict.fromkeys(["neg", "add", "radd", "sub", "rsub", "truediv", "rtruediv"], _arithmetic)
    meanings |= {"pow": _power, "rpow": _power}
    with jax.core.eval_context():
        kinds = jax.core.Tracer, type(jax.device_put(np.zeros(())))
    return [
        (kind, f"__{name}__", original := vars(kind)[f"__{name}__"], _in_users_code(name, original, meaning))
        for kind in kinds
        for name, meaning in meanings.items()
    ]


def _in_users_code(name: str, original: Any, meaning: Callable[..., Any]) -> Callable[..., Any]:
    reflected = name.startswith("r")
    function = getattr(operator, name.removeprefix("r"))

    def method(*operands: Any) -> Any:
        caller: Any = inspect.currentframe().f_back  # type: ignore[union-attr]
        if _powers.value is None or is_library(caller.f_globals.get("__name__")):
            return original(*operands)
        return meaning(function, *(operands[::-1] if reflected else operands))

    return method


def _is_condition(value: Any) -> bool:
    return isinstance(value, bool) or getattr(value, "dtype", None) == np.dtype(bool)


def _number(value: Any) -> Any:
    """Turn a condition into 0 or 1, and a whole number that JAX cannot hold into a float."""
    if type(value) is int and abs(value) >= 2**63:
        return float(value)
    return value * 1 if _is_condition(value) else value


def _arithmetic(function: Callable[..., Any], *operands: Any) -> Any:
    return function(*map(_number, operands))


def _power(function: Callable[..., Any], base: Any, exponent: Any) -> Any:
    return function(base * 1.0 if _powers.value else _number(base), _number(exponent))


def _comparison(function: Callable[..., Any], number: Any, other: Any) -> Any:
    if isinstance(other, str):
        raise ComparedWithText(other)
    return function(number, other)


def _inversion(function: Callable[..., Any], value: Any) -> Any:
    if not _is_condition(value):
        return InvertedNumber(function(value))
    _inverted_conditions.append(True)
    return function(value)
