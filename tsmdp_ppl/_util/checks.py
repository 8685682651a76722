"""Checks of plain arguments, and of sizes against the machine's memory."""

import contextlib
import datetime
import math
import numbers
import os
from typing import Any

import numpy as np

from tsmdp_ppl._util import machine
from tsmdp_ppl._util.errors import TSMDPError

_GIB = 2**30
_LIMIT_VARIABLE = "TSMDP_MEMORY_LIMIT_GIB"


def whole_number(name: str, value: Any, *, low: int = 0, high: int = 2**62) -> int:
    """`value` as an int in [low, high]. 1e5 passes; 2.5 and True do not."""
    _require_no_unit(name, value)
    if hasattr(value, "shape") and value.shape == ():
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0:
        raise TSMDPError(f"{name} must be a whole number, not {value!r}")
    number = int(value)  # type: ignore[call-overload]
    if not low <= number <= high:
        bound = f"at least {low}" if number < low else f"at most {high}"
        raise TSMDPError(f"{name} must be {bound}, not {number}")
    return number


def finite_number(name: str, value: Any, *, positive: bool = False) -> float:
    """`value` as a float that is at least 0, or above 0."""
    _require_no_unit(name, value)
    if not (isinstance(value, numbers.Real) and 0 <= float(value) < np.inf) or (positive and not value):
        raise TSMDPError(
            f"{name} must be a finite number, {'above' if positive else 'at least'} 0, not {value!r}"
        )
    return float(value)


def _require_no_unit(name: str, value: Any) -> None:
    """NumPy counts a length of time as a whole number, often of nanoseconds."""
    if isinstance(value, np.timedelta64 | datetime.timedelta):
        raise TSMDPError(
            f"{name} must be a plain number, not the length of time {value}; divide it by the model's unit of time"
        )


def chance(name: str, value: Any) -> float:
    """`value` as a float strictly between 0 and 1."""
    if finite_number(name, value, positive=True) >= 1:
        raise TSMDPError(f"{name} must be under 1, not {value}")
    return float(value)


def float_array(name: str, value: Any) -> np.ndarray:
    """A float64 copy of `value`."""
    # A range or a broadcast array takes no memory until it is copied.
    size = len(value) if isinstance(value, range) else math.prod(getattr(value, "shape", ()))
    require_memory(2 * size, f"{name}, with {size:,} entries,", "use fewer")
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "biufO" or value is None:
            raise TypeError(f"got {value!r:.60}")
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise TSMDPError(f"{name} must be a number or a rectangular array of numbers: {error}") from None


def index_array(name: str, value: Any, size: int) -> np.ndarray:
    """An int64 copy of `value`, whose entries must be in 0..size-1."""
    array = float_array(name, value)
    bad = ~((array >= 0) & (array < size) & (array == np.floor(array)))
    if bad.any():
        at = first(bad)
        raise TSMDPError(f"{name}{list(at) or ''} is {array[at]:g}, not a whole number from 0 to {size - 1}")
    return array.astype(np.int64)


def first(mask: Any) -> tuple[int, ...]:
    """The index of the first true entry."""
    return tuple(int(i) for i in np.unravel_index(np.argmax(mask), mask.shape))


def read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def memory_limit() -> float:
    """The bytes that one table may take: half of the machine's or container's memory, unless set."""
    if setting := os.environ.get(_LIMIT_VARIABLE):
        with contextlib.suppress(ValueError):
            if float(setting) > 0:
                return float(setting) * _GIB
        raise TSMDPError(f"{_LIMIT_VARIABLE} must be a positive number, not {setting!r}")
    return machine.memory() / 2


def fits_in_memory(numbers_held: float) -> bool:
    return 8.0 * numbers_held <= memory_limit()


def require_memory(numbers_held: float, what: str, remedy: str) -> None:
    """Refuse work that holds this many 8-byte numbers, if they would not fit."""
    if not fits_in_memory(numbers_held):
        needed, limit = 8.0 * numbers_held, memory_limit()
        raise TSMDPError(
            f"{what} would need about {needed / _GIB:,.3g} GiB, and the limit is {limit / _GIB:.3g} GiB "
            f"(half of the memory, or {_LIMIT_VARIABLE}); {remedy}"
        )
