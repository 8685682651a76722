"""Blocks: several runs that go through one call of a compiled program.

A call from Python costs about as much as a small model's whole epoch, and most of that is a toll on each array.
So the runs of a block share a call, and the small arrays of each are packed into one row of a table.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._jax.jaxprs import as_function, trace
from tsmdp_ppl._jax.trees import is_traced, picked, pytree, stacked, static

_MOST_PACKED = 512  # numbers in one array


@pytree
class Lanes:
    """How many runs a block holds, and whether they advance `together` under `vmap` or take turns."""

    width: int = static(1)
    together: bool = static(False)


@pytree
class Block:
    """A pytree for each run. Both tables have a first axis for the run."""

    packed: Any  # [W, N] the small arrays, as the bits of 64-bit numbers
    large: tuple[Any, ...]
    form: Any = static(None)  # the pytree's structure, and the shape and type of each of its arrays

    @functools.cached_property
    def contents(self) -> Any:
        xp: Any = jnp if is_traced(self) else np
        (structure, kinds), whole = self.form, xp.asarray(self.packed)
        real, large, leaves, end = whole.view(np.float64), iter(self.large), [], 0
        for shape, dtype in kinds:
            if _is_small(shape, dtype):
                start, end = end, end + math.prod(shape)
                part = (real if dtype.kind == "f" else whole)[..., start:end]
                leaves.append(part.reshape((*whole.shape[:-1], *shape)).astype(dtype))
            else:
                leaves.append(xp.asarray(next(large)))
        return structure.unflatten(leaves)


def pack(tree: Any, runs: tuple[int, ...] = ()) -> Any:
    """Return the block of a pytree whose arrays begin with the axes `runs`. A lone array needs no packing."""
    if tree is None or hasattr(tree, "dtype"):
        return tree
    xp: Any = jnp if is_traced(tree) else np
    leaves, structure = jax.tree.flatten(tree)
    leaves = list(map(xp.asarray, leaves))
    kinds = tuple((leaf.shape[len(runs) :], leaf.dtype) for leaf in leaves)
    small, large = [np.zeros((*runs, 0), np.int64)], []
    for leaf, (shape, dtype) in zip(leaves, kinds, strict=True):
        if _is_small(shape, dtype):
            flat = leaf.reshape((*runs, math.prod(shape)))
            small.append(flat.astype(np.float64 if dtype.kind == "f" else np.int64).view(np.int64))
        else:
            large.append(leaf)
    return Block(xp.concatenate(small, axis=-1), tuple(large), (structure, kinds))


def unpack(block: Any) -> Any:
    """Return what `pack` was given. Outside compiled code, it is in NumPy."""
    return block.contents if isinstance(block, Block) else block


def block_of(members: Sequence[Any], width: int) -> Any:
    """Return a block of these pytrees, which is filled up with copies of the last."""
    block = pack(stacked(list(members)), (len(members),))
    return block if width == len(members) else picked(block, np.minimum(np.arange(width), len(members) - 1))


def for_each(
    function: Callable[..., Sequence[Any]],
    lanes: Lanes,
    active: Array,
    blocks: Sequence[Any],
    before: Sequence[Any],
) -> Any:
    """Inside compiled code, apply a function to the contents of `blocks`, for each run that is `active[W]`.

    Each of its results is a block. An idle run keeps its entry of the one in `before`, or gets zeros if that is None.
    """
    closed, shapes = trace(lambda *rows: tuple(map(pack, function(*map(unpack, rows)))), *picked(blocks, 0))
    call = as_function(closed, shapes)
    zeros = jax.tree.map(lambda row: jnp.zeros((lanes.width, *row.shape), row.dtype), shapes)
    results = tuple(blank if old is None else old for old, blank in zip(before, zeros, strict=True))
    if lanes.together:
        return jax.tree.map(
            lambda new, old: jnp.where(active, new.T, old.T).T, jax.vmap(call)(*blocks), results
        )

    def visit(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        left, results = carry
        at = left.argmax().astype("uint32")
        rows = call(*jax.tree.map(lambda table: lax.dynamic_index_in_dim(table, at, keepdims=False), blocks))
        results = jax.tree.map(
            lambda table, row: lax.dynamic_update_index_in_dim(table, row, at, 0), results, rows
        )
        return left & (jnp.arange(lanes.width) != at), results

    return lax.while_loop(lambda carry: carry[0].any(), visit, (active, results))[1]


def _is_small(shape: tuple[int, ...], dtype: Any) -> bool:
    return math.prod(shape) <= _MOST_PACKED and dtype.kind in "biuf"
