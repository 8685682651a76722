"""Work out a function's results for a few states only, by carrying the choice of states back through its operations.

A likelihood needs only the rows that have counts, but a model computes them all. Most operations treat each state
alike, so they give the same for those states when their operands are cut down to them. An operation that mixes
states, or that is not known here, is worked out whole and then cut.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tsmdp_ppl._jax.jaxprs import ELEMENTWISE, REDUCTIONS, bind, trace, walk

# For each operand, the axis to cut or None; and the parameters of the operation on the cut operands.
_Rule = tuple[list[int | None], dict[str, Any]] | None


class _Value(NamedTuple):
    """An array that is worked out only on demand."""

    shape: tuple[int, ...]
    whole: Callable[[], Any]
    cut: Callable[[int], Any]  # along this axis


class Restriction:
    """`function` gives a pytree of arrays whose first axis is the state. `example` is like its argument."""

    def __init__(self, function: Callable[[Any], Any], example: Any) -> None:
        self._example = example
        self._jaxpr, result = trace(function, example)
        self._structure = jax.tree.structure(result)

    def __call__(self, argument: Any, states: Array) -> Any:
        return self._run(argument, states, [])

    def largest_whole(self) -> int:
        """Return the size of the largest array that still has to be worked out whole."""
        sizes = [0]
        jax.eval_shape(lambda argument: self._run(argument, jnp.zeros(2, int), sizes), self._example)
        return max(sizes)

    def _run(self, argument: Any, states: Array, sizes: list[int]) -> Any:
        given, rule = functools.partial(_given, states=states), functools.partial(_results, states, sizes)
        results = walk(self._jaxpr, list(map(given, jax.tree.leaves(argument))), rule, given)
        return jax.tree.unflatten(self._structure, [value.cut(0) for value in results])


def _given(array: Any, states: Array) -> _Value:
    return _Value(jnp.shape(array), lambda: array, functools.cache(lambda axis: _taken(array, states, axis)))


def _taken(array: Any, states: Array, axis: int) -> Array:
    return jnp.take(array, states, axis, mode="clip")


def _results(states: Array, sizes: list[int], equation: Any, operands: list[_Value]) -> list[_Value]:
    primitive, shapes = equation.primitive, [variable.aval.shape for variable in equation.outvars]

    @functools.cache
    def whole() -> list[Any]:
        sizes.extend(map(math.prod, shapes))
        return bind(equation, [operand.whole() for operand in operands])

    @functools.cache
    def cut(axis: int) -> list[Any] | None:
        rule = _rule(
            primitive.name, equation.params, [one.shape for one in operands], shapes[0], axis, len(states)
        )
        if rule is None:
            return None
        pairs = zip(operands, rule[0], strict=True)
        return bind(equation, [one.whole() if own is None else one.cut(own) for one, own in pairs], **rule[1])

    def value(at: int) -> _Value:
        def own_cut(axis: int) -> Array:
            return _taken(whole()[at], states, axis) if (found := cut(axis)) is None else found[at]

        return _Value(shapes[at], lambda: whole()[at], own_cut)

    return list(map(value, range(len(shapes))))


def _rule(name: str, given: dict[str, Any], shapes: list[Any], result: Any, axis: int, size: int) -> _Rule:
    """Return how to get an operation's result, cut along `axis` to `size` entries, or None if it cannot be."""

    def resized(shape: Any, at: int = axis) -> tuple[int, ...]:
        return (*shape[:at], size, *shape[at + 1 :])

    def alike(unmixed: bool, **changed: Any) -> _Rule:
        """Every operand that has the axis is cut along it."""
        axes = [axis if shape[axis : axis + 1] == (result[axis],) else None for shape in shapes]
        return (axes, changed) if unmixed else None

    if name in ELEMENTWISE:
        return alike(True)
    if name in REDUCTIONS or name == "squeeze":
        dropped = given["dimensions" if name == "squeeze" else "axes"]
        return [[at for at in range(len(shapes[0])) if at not in dropped][axis]], {}
    match name:
        case "broadcast_in_dim":
            kept = list(given["broadcast_dimensions"])
            own = kept.index(axis) if axis in kept and shapes[0][kept.index(axis)] > 1 else None
            return [own], {"shape": resized(result)}
        case "concatenate" | "iota":
            return alike(axis != given["dimension"], **{"shape": resized(result)} if name == "iota" else {})
        case "cumsum" | "cumprod" | "split":
            return alike(axis != given["axis"])
        case "rev":
            return alike(axis not in given["dimensions"])
        case "pad":
            return alike(not any(given["padding_config"][axis]))
        case "tile":
            return alike(given["reps"][axis] == 1)
        case "slice":
            return alike(shapes[0][axis] == result[axis], limit_indices=resized(given["limit_indices"]))
        case "stack" if axis != given["axis"]:
            return [axis - (axis > given["axis"])] * len(shapes), {}
        case "transpose":
            return [given["permutation"][axis]], {}
        case "reshape" if given["dimensions"] is None:
            for own, length in enumerate(shapes[0]):
                if (math.prod(shapes[0][:own]), length) == (math.prod(result[:axis]), result[axis]):
                    return [own], {"new_sizes": resized(result)}
        case "dot_general":
            (summed, batched), sides = given["dimension_numbers"], (0, 1)
            free = [
                [at for at in range(len(shapes[s])) if at not in (*summed[s], *batched[s])] for s in sides
            ]
            pairs = [
                *zip(*batched, strict=True),
                *((at, None) for at in free[0]),
                *((None, at) for at in free[1]),
            ]
            return list(pairs[axis]), {}
        case "gather":
            return _gather_rule(given, shapes[0], result, axis, size)
        case "scatter-add" if axis == 0:
            numbers = given["dimension_numbers"]
            if numbers.operand_batching_dims[:1] == numbers.scatter_indices_batching_dims[:1] == (0,):
                return None if 0 in numbers.update_window_dims else ([0, 0, 0], {})
    return None


def _gather_rule(given: dict[str, Any], operand: Any, result: Any, axis: int, size: int) -> _Rule:
    numbers = given["dimension_numbers"]
    if axis not in numbers.offset_dims:
        own = axis - sum(at < axis for at in numbers.offset_dims)
        paired = dict(zip(numbers.start_indices_batching_dims, numbers.operand_batching_dims, strict=True))
        return [paired.get(own), own], {"indices_are_sorted": False, "unique_indices": False}
    gone = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    own = [at for at in range(len(operand)) if at not in gone][numbers.offset_dims.index(axis)]
    if own in numbers.start_index_map or operand[own] != result[axis]:
        return None
    return [own, None], {"slice_sizes": (*given["slice_sizes"][:own], size, *given["slice_sizes"][own + 1 :])}
