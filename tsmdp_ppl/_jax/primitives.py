"""JAX's primitives on known arrays, in NumPy, which rounds each operation as Python does and compiles nothing."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax
from scipy import special

from tsmdp_ppl._jax.jaxprs import bind, is_key


def apply(equation: Any, operands: list[Any], dtype: Any = None, **changed: Any) -> list[Any]:
    """Return the results of one equation of a jaxpr. One that has no rule here is left to JAX, on its own.

    It may be given operands of another `dtype` than it was traced with, and `changed` parameters.
    """
    name, avals = equation.primitive.name, [variable.aval for variable in equation.outvars]
    rule = _ELEMENTWISE.get(name) or _STRUCTURAL.get(name)
    if rule is None or not all(isinstance(operand, np.ndarray) for operand in operands):
        with jax.core.eval_context():
            return list(map(known, bind(equation, operands, **changed)))
    if name in _ELEMENTWISE:
        operands = list(map(compact, operands))
    with np.errstate(all="ignore"):
        result = (
            rule(*operands) if isinstance(rule, np.ufunc) else rule(*operands, **equation.params | changed)
        )
        return [np.broadcast_to(np.asarray(result, dtype or avals[0].dtype), avals[0].shape)]


def has_rule(equation: Any) -> bool:
    return equation.primitive.name in _ELEMENTWISE or equation.primitive.name in _STRUCTURAL


def known(value: Any, dtype: Any = None) -> Any:
    """Return the value as a NumPy array, unless it is traced or is a random key."""
    return value if is_key(value) or isinstance(value, jax.core.Tracer) else np.asarray(value, dtype)


def compact(array: np.ndarray) -> np.ndarray:
    """Return the array with length 1 along each axis over which it was broadcast."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def _divide(left: Any, right: Any, **_: Any) -> Any:
    if left.dtype.kind not in "iu":
        return left / right
    return np.where(right == 0, ~np.zeros((), left.dtype), (left - np.fmod(left, right)) // right)


def _remainder(left: Any, right: Any, **_: Any) -> Any:
    rest = np.fmod(left, right)
    return np.where(right == 0, left, rest) if left.dtype.kind in "iu" else rest


def _round(value: Any, *, rounding_method: Any) -> Any:
    if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN:
        return np.rint(value)
    whole = np.trunc(value)
    return np.where(abs(value - whole) >= 0.5, whole + np.sign(value), whole)


def _convert(value: Any, *, new_dtype: Any, **_: Any) -> Any:
    if value.dtype.kind == "f" and new_dtype.kind in "iu":
        limits = np.iinfo(new_dtype)
        value = np.clip(np.nan_to_num(value), limits.min, np.nextafter(limits.max + 1.0, 0))
    return value.astype(new_dtype, copy=False)


def _select(which: Any, *cases: Any) -> Any:
    return functools.reduce(
        lambda found, at: np.where(which == at, cases[at], found), range(1, len(cases)), cases[0]
    )


def _broadcast(value: Any, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> Any:
    return np.expand_dims(value, [axis for axis in range(len(shape)) if axis not in broadcast_dimensions])


def _slice(value: Any, *, start_indices: Any, limit_indices: Any, strides: Any) -> Any:
    return value[tuple(map(slice, start_indices, limit_indices, strides or [1] * value.ndim))]


def _dynamic_slice(value: Any, *starts: Any, slice_sizes: Any) -> Any:
    firsts = np.clip(starts, 0, np.subtract(value.shape, slice_sizes))
    return value[tuple(map(slice, firsts, firsts + slice_sizes))]


def _along(size: int, axis: int, rank: int) -> np.ndarray:
    return np.arange(size).reshape([size if other == axis else 1 for other in range(rank)])


def _gather(table: Any, indices: Any, *, dimension_numbers: Any, slice_sizes: Any, **options: Any) -> Any:
    """The result is laid out with the axes of `indices` first and those of the slices last, and then reordered."""
    axes, batch = dimension_numbers, indices.shape[:-1]
    dropped = (*axes.collapsed_slice_dims, *axes.operand_batching_dims)
    sliced = [axis for axis in range(table.ndim) if axis not in dropped]
    rank = len(batch) + len(sliced)
    places: list[Any] = [0] * table.ndim
    inside = np.ones((), dtype=bool)
    for column, axis in enumerate(axes.start_index_map):
        start = compact(indices[..., column])[(..., *[None] * len(sliced))]
        places[axis] = np.clip(start, 0, table.shape[axis] - slice_sizes[axis])
        inside = inside & (places[axis] == start)
    for axis, paired in zip(axes.operand_batching_dims, axes.start_indices_batching_dims, strict=True):
        places[axis] = _along(batch[paired], paired, rank)
    for at, axis in enumerate(sliced, len(batch)):
        places[axis] = places[axis] + _along(slice_sizes[axis], at, rank)
    found = table[tuple(places)]
    if options["mode"] == lax.GatherScatterMode.FILL_OR_DROP:
        found = np.where(inside, found, np.asarray(options["fill_value"], table.dtype))
    found = np.broadcast_to(found, (*batch, *(slice_sizes[axis] for axis in sliced)))
    return np.moveaxis(found, range(len(batch), rank), axes.offset_dims)


def _reduction(reduce: Callable[..., Any]) -> Callable[..., Any]:
    return lambda value, *, axes, **_: reduce(value, axis=tuple(axes))


_ELEMENTWISE: dict[str, Any] = {
    **{name: getattr(np, name) for name in ("abs", "sign", "floor", "ceil", "sqrt", "square")},
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "cos")},
    **{name: getattr(np, f"bitwise_{name}") for name in ("and", "or", "xor", "not")},
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "div": _divide,
    "rem": _remainder,
    "max": np.maximum,
    "min": np.minimum,
    "eq": np.equal,
    "ne": np.not_equal,
    "is_finite": np.isfinite,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "asinh": np.arcsinh,
    "lgamma": special.gammaln,
    "logistic": special.expit,
    "round": _round,
    "convert_element_type": _convert,
    "select_n": _select,
    # Unlike np.power, this always calls the C library's function, as Python does.
    "pow": np.float_power,
    "integer_pow": lambda value, y: np.float_power(value, y) if value.dtype.kind == "f" else value**y,
    "clamp": lambda low, value, high: np.clip(value, low, high),
    "stop_gradient": lambda value: value,
}
_STRUCTURAL: dict[str, Any] = {
    **{f"reduce_{name}": _reduction(getattr(np, name)) for name in ("sum", "prod", "max", "min")},
    "reduce_and": _reduction(np.bitwise_and.reduce),
    "reduce_or": _reduction(np.bitwise_or.reduce),
    "broadcast_in_dim": _broadcast,
    "slice": _slice,
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "reshape": lambda value, *, new_sizes, dimensions, **_: value.transpose(
        dimensions or range(value.ndim)
    ).reshape(new_sizes),
    "squeeze": lambda value, *, dimensions: value.squeeze(tuple(dimensions)),
    "transpose": lambda value, *, permutation: value.transpose(permutation),
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "iota": lambda *, shape, dimension, **_: _along(shape[dimension], dimension, len(shape)),
}
