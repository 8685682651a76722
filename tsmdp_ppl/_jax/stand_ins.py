"""Finding the equations whose results JAX makes up, and putting other results in their place."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from jax import lax

TRIALS = 8
_INDEX_REMEDY = (
    "Entries are counted from 0, and a variable that lists numbers is given the number itself. "
    "If the nearest entry is meant, use jnp.clip on the index"
)
_NUMBER_REMEDY = "Say what the result is there, with jnp.where"


@dataclasses.dataclass
class StandIns:
    """Evaluates equations, notes the undefined ones, and in a trial gives those other results."""

    trial: int | None
    seen: dict[str, str] = dataclasses.field(default_factory=dict)  # the remedy for each cause
    count: int = 0

    def __call__(self, equation: Any, operands: list[Any], function: str, apply: Any) -> list[Any]:
        operands = list(operands)
        for at, column, length, width in _indices(equation, operands, function):
            index = operands[at][column]
            if (beyond := (index < 0) | (index > length - width)).any():
                stray = int(index[beyond][0])
                # JAX has already added the length to a negative index.
                entry = stray - length if stray < 0 else stray + width - 1
                cause = f"uses entry {entry} of an array of length {length}"
                if equation.primitive.name == "clamp":
                    cause = f"takes branch {stray} of a switch with {length}"
                if (share := self._share(cause, _INDEX_REMEDY)) is not None:
                    operands[at] = operands[at].copy()
                    operands[at][column] = np.where(beyond, round(share * (length - width)), index)
        results = apply(equation, operands)
        cause, undefined = _undefined(equation, operands)
        if np.any(undefined) and (share := self._share(cause, _NUMBER_REMEDY)) is not None:
            other = share > 0.5 if results[0].dtype == bool else round(share * (TRIALS - 1))
            results = [np.where(undefined, np.asarray(other, results[0].dtype), results[0])]
        return results

    def _share(self, cause: str, remedy: str) -> float | None:
        """Choose a stand-in from 0 to 1. It differs from the one before, so that two cannot cancel."""
        self.seen[cause], self.count = remedy, self.count + 1
        return None if self.trial is None else (self.trial + 3 * self.count) % TRIALS / (TRIALS - 1)


def _indices(equation: Any, operands: list[Any], function: str) -> Iterator[tuple[int, Any, int, int]]:
    """Yield for each index its operand's place, where it is in that operand, its axis's length and its width."""
    name, options = equation.primitive.name, equation.params
    shape = np.shape(operands[0]) if operands else ()
    if name == "gather" and not _says_what_lies_beyond(options, function):
        for column, axis in enumerate(options["dimension_numbers"].start_index_map):
            yield 1, (..., column), shape[axis], options["slice_sizes"][axis]
    elif name.startswith("scatter"):
        axes = options["dimension_numbers"]
        single = (*axes.inserted_window_dims, *axes.operand_batching_dims)
        windows = [axis for axis in range(len(shape)) if axis not in single]
        widths = dict(zip(windows, (operands[2].shape[at] for at in axes.update_window_dims), strict=True))
        for column, axis in enumerate(axes.scatter_dims_to_operand_dims):
            yield 1, (..., column), shape[axis], widths.get(axis, 1)
    elif name in ("dynamic_slice", "dynamic_update_slice"):
        for axis, width in enumerate(options.get("slice_sizes") or np.shape(operands[1])):
            yield len(operands) - len(shape) + axis, ..., shape[axis], width
    elif name == "clamp" and operands[1].dtype == np.int32:  # as `lax.switch` does to its index
        yield 1, ..., int(operands[2].max()) + 1, 1


def _says_what_lies_beyond(options: dict[str, Any], function: str) -> bool:
    """Tell whether a lookup has a `fill_value` of the user's, or is a `take` whose mode is "clip"."""
    if options["mode"] != lax.GatherScatterMode.FILL_OR_DROP:
        return function.strip("_") in ("take", "take_along_axis")
    return options["fill_value"] is not True and bool(abs(options["fill_value"]) < 2**31 - 1)


def _undefined(equation: Any, operands: list[Any]) -> tuple[str, Any]:
    """Return what is wrong with some entries of an arithmetic equation's result, and a mask of them."""
    name, dtype = equation.primitive.name, equation.outvars[0].aval.dtype if equation.outvars else None
    kind = operands[0].dtype.kind if operands and isinstance(operands[0], np.ndarray) else ""
    # Inside JAX's own remainders, a divisor of 0 is replaced by 1.
    is_remainder = name == "jit" and equation.params["name"] in ("remainder", "fmod") and len(operands) == 2
    if (name in ("div", "rem") or is_remainder) and np.dtype(dtype).kind in "iu":
        return "divides by zero", operands[1] == 0
    if name in ("lt", "le", "gt", "ge") and kind == "f":
        return "compares a NaN, such as 0 / 0", np.isnan(operands[0]) | np.isnan(operands[1])
    if name == "convert_element_type" and kind == "f" and np.dtype(dtype).kind in "iu":
        return "makes a whole number of a NaN or a huge number", ~(abs(operands[0]) < np.iinfo(dtype).max)
    return "", False
