"""Rewrite a function so that it works out each distinct number once.

A model repeats itself: a product has one law of demand in all its states and under all actions. So each array is held
as its distinct numbers, which are traced, and a NumPy table that says which of them stands in each entry. Moving
entries about then changes only the table, and arithmetic is done once for each distinct set of operands. Two entries
count as one only if the same operations make both, so nothing is assumed of the argument's value. An operation that
is not known here is worked out whole.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import lax

from tsmdp_ppl._jax import primitives
from tsmdp_ppl._jax.jaxprs import ELEMENTWISE, REDUCTIONS, as_function, bind, pruned, trace, walk

# Operations that only move entries, and which of their operands are the entries rather than indices.
_MOVES = {
    **dict.fromkeys(("broadcast_in_dim", "concatenate", "pad", "reshape", "rev", "slice"), slice(None)),
    **dict.fromkeys(("split", "squeeze", "stack", "tile", "transpose", "unstack"), slice(None)),
    **dict.fromkeys(("dynamic_slice", "gather"), slice(1)),
    "select_n": slice(1, None),
}
_FEWEST_ROWS, _MOST_SLICES = 16, 6


class Repeated(NamedTuple):
    """The array `numbers[places]`."""

    numbers: Any  # [N]
    places: np.ndarray

    def whole(self) -> Any:
        """Return the array. It is not filled in along the axes over which it is only broadcast."""
        return jnp.broadcast_to(_taken(self.numbers, primitives.compact(self.places)), self.places.shape)


def without_repeats(function: Callable[[Any], Any], example: Any) -> tuple[Callable[[Any], Any], float]:
    """Return a function that gives each array of the result as a `Repeated`, and its share of the original's work."""
    (closed, result), places = trace(function, example), list[np.ndarray]()

    def numbers(argument: Any) -> list[Any]:
        found = walk(closed, list(map(_as_it_is, jax.tree.leaves(argument))), _results, primitives.known)
        distinct = [_in_use(_repeated(array)) for array in found]
        places.extend(array.places for array in distinct)
        return [array.numbers for array in distinct]

    shorter = pruned(*trace(numbers, example))
    call, structure = as_function(*shorter), jax.tree.structure(result)
    share = _work(shorter[0]) / _work(closed)
    return lambda argument: jax.tree.unflatten(structure, map(Repeated, call(argument), places)), share


def _work(closed: Any) -> float:
    """Estimate the time of a gradient, in operations on one number. A gather's gradient is a slow scatter."""
    total = 1.0

    def count(equation: Any, _: list[Any]) -> list[Any]:
        nonlocal total
        name, size = equation.primitive.name, math.prod(equation.outvars[0].aval.shape)
        total += 4 * size + 200 if name in ("gather", "scatter-add") else size * (name != "broadcast_in_dim")
        return [None] * len(equation.outvars)

    walk(closed, [None] * len(closed.in_avals), count)
    return total


def _results(equation: Any, operands: list[Any]) -> list[Any]:
    name, options, shape = equation.primitive.name, equation.params, equation.outvars[0].aval.shape
    known = [not isinstance(operand, Repeated) for operand in operands]
    if all(known):
        return primitives.apply(equation, operands)
    if name in _MOVES and all(known[at] or at in range(len(known))[_MOVES[name]] for at in range(len(known))):
        return _moved(equation, operands)
    if name in ELEMENTWISE:
        arrays = list(map(_repeated, operands))
        kinds, chosen = _combinations([primitives.compact(array.places) for array in arrays])
        parts = [_taken(array.numbers, own) for array, own in zip(arrays, chosen, strict=True)]
        return [Repeated(bind(equation, parts)[0], np.broadcast_to(kinds, shape))]
    if name in REDUCTIONS:
        kinds, rows = _rows(operands[0], options["axes"])
        return [Repeated(bind(equation, [rows], axes=(1,))[0], kinds)]
    if name in ("cumsum", "cumprod"):
        kinds, rows = _rows(operands[0], [options["axis"]])
        places = np.moveaxis(kinds[..., None] * rows.shape[1] + np.arange(rows.shape[1]), -1, options["axis"])
        return [Repeated(bind(equation, [rows], axis=1)[0].ravel(), places)]
    if name == "scatter-add" and known[1] and (terms := _scattered(equation, operands)):
        kinds, rows = _rows(terms, [-1])
        return [Repeated(rows.sum(axis=1, dtype=rows.dtype), kinds)]
    wholes = [operand.whole() if isinstance(operand, Repeated) else operand for operand in operands]
    return list(map(_as_it_is, bind(equation, wholes)))


def _moved(equation: Any, operands: list[Any]) -> list[Repeated]:
    """Apply the operation to the places in the stead of the entries."""
    entries, moved, changed = _MOVES[equation.primitive.name], list(operands), {}
    arrays = list(map(_repeated, operands[entries]))
    if equation.params.get("mode") == lax.GatherScatterMode.FILL_OR_DROP:
        changed["fill_value"] = len(arrays[0].numbers)
        arrays.append(_repeated(np.asarray(equation.params["fill_value"], arrays[0].numbers.dtype)))
    numbers, places = _pooled(arrays)
    moved[entries] = places[: len(moved[entries])]
    return [Repeated(numbers, own) for own in primitives.apply(equation, moved, np.int64, **changed)]


def _scattered(equation: Any, operands: list[Any]) -> Repeated | None:
    """Return the terms of each of a scatter's sums along a last axis, or None if that would take too much room."""
    start, updates = _repeated(operands[0]), _repeated(operands[2])
    numbers, (first, added, zero) = _pooled([start, updates, _repeated(np.zeros((), start.numbers.dtype))])

    def scatter(updates: Any) -> Any:
        return bind(equation, [np.zeros(first.shape), operands[1], updates])[0]

    # Run backwards, a scatter tells each update where it goes. One that is dropped gets 0.
    with jax.core.eval_context():
        marks = jax.vjp(scatter, np.zeros(added.shape))[1](1.0 + np.arange(first.size).reshape(first.shape))
    targets = np.asarray(marks[0], int).ravel() - 1
    targets, added = targets[targets >= 0], added.ravel()[targets >= 0]
    turns = pd.Series(targets).groupby(targets).cumcount().to_numpy()
    if (width := turns.max(initial=0) + 2) * first.size > 8 * (first.size + len(added)):
        return None
    terms = np.full((first.size, width), zero)
    terms[targets, turns], terms[:, -1] = added, first.ravel()
    return Repeated(numbers, terms.reshape(*first.shape, width))


def _rows(array: Repeated, axes: Sequence[int]) -> tuple[np.ndarray, Any]:
    """Take the entries along some axes for a row. Return each row's number among the distinct ones, and those."""
    places = np.moveaxis(array.places, axes, range(len(axes)))
    shape = places.shape[len(axes) :]
    kinds, chosen = _combinations(list(map(primitives.compact, places.reshape(-1, *shape, 1))))
    return np.broadcast_to(kinds[..., 0], shape), _taken(array.numbers, np.stack(chosen, axis=1))


def _combinations(tables: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Number the distinct combinations of some tables' entries. Also return each table's entry in each of those."""
    kinds = np.zeros((), np.int64)
    for table in tables:
        pairs = np.asarray(kinds * (table.max(initial=0) + 1) + table)
        kinds = pd.factorize(pairs.ravel())[0].reshape(pairs.shape)
    examples = np.zeros(kinds.max(initial=-1) + 1, int)
    examples[kinds.ravel()] = np.arange(kinds.size)
    return kinds, [np.broadcast_to(table, kinds.shape).ravel()[examples] for table in tables]


def _taken(numbers: Any, places: np.ndarray) -> Any:
    if isinstance(numbers, np.ndarray):
        return numbers[places]
    if places.size and (places == places.flat[0]).all():
        return jnp.broadcast_to(numbers[int(places.flat[0])], places.shape)
    if places.size and (np.diff(places.ravel()) == 1).all():
        return numbers[int(places.flat[0]) : int(places.flat[-1]) + 1].reshape(places.shape)
    if (regular := _in_columns(numbers, places.ravel())) is not None:
        return regular.reshape(places.shape)
    return numbers.at[places.astype(np.int32)].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _in_columns(numbers: Any, places: np.ndarray) -> Any:
    """Return `numbers[places]` from slices, if the places form a table whose columns each rise by equal steps.

    They do where many groups are alike. The gradient of a gather would take several times as long.
    """
    for width in np.flatnonzero(len(places) % np.arange(1, len(places) // _FEWEST_ROWS + 1) == 0) + 1:
        table = places.reshape(-1, width)
        steps = table[1] - table[0]
        if steps.min() >= 0 and all((np.diff(rows, axis=0) == steps).all() for rows in (table[:3], table)):
            break
    else:
        return None
    # Neighbouring columns make one slice if they are neighbours in `numbers` too, or are all the same.
    runs: list[list[int]] = []
    for first, step in zip(table[0].tolist(), steps.tolist(), strict=True):
        start, stride, length, copies = runs[-1] if runs else (0, -1, 0, 0)
        if step == stride and copies == 1 and first == start + length and length < step:
            runs[-1][2] += 1
        elif step == stride and length == 1 and first == start:
            runs[-1][3] += 1
        else:
            runs.append([first, step, 1, 1])

    def columns(start: int, stride: int, length: int, copies: int) -> Any:
        taken = numbers[start : start + max(len(table) * stride, 1)]
        block = jnp.pad(taken, (0, len(table) * stride - len(taken))).reshape(-1, stride) if stride else taken
        return jnp.broadcast_to(block[..., :length], (len(table), length * copies))

    return jnp.concatenate([columns(*run) for run in runs], axis=1) if len(runs) <= _MOST_SLICES else None


def _pooled(arrays: Sequence[Repeated]) -> tuple[Any, list[np.ndarray]]:
    """Return one list of numbers for all the arrays, and the places of each in it."""
    lists = {id(array.numbers): array.numbers for array in arrays}
    starts = dict(zip(lists, np.cumsum([0, *map(len, lists.values())]), strict=False))
    places = [
        np.broadcast_to(primitives.compact(array.places) + starts[id(array.numbers)], array.places.shape)
        for array in arrays
    ]
    return jnp.concatenate(list(lists.values())) if len(lists) > 1 else arrays[0].numbers, places


def _in_use(array: Repeated) -> Repeated:
    kinds, (chosen,) = _combinations([primitives.compact(array.places)])
    return Repeated(_taken(array.numbers, chosen), np.broadcast_to(kinds, array.places.shape))


def _as_it_is(array: Any) -> Repeated:
    return Repeated(array.ravel(), np.arange(array.size).reshape(array.shape))


def _repeated(array: Any) -> Repeated:
    if isinstance(array, Repeated):
        return array
    small = primitives.compact(array)
    # By their bits, since 0 and -0 differ in what follows from them.
    places, bits = pd.factorize(small.ravel().view(f"u{small.itemsize}"))
    return Repeated(bits.view(array.dtype), np.broadcast_to(places.reshape(small.shape), array.shape))
