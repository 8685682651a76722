"""Pytrees: making a class one, and looking inside one."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

import jax
import numpy as np

T = TypeVar("T")


@dataclass_transform(frozen_default=True)
def pytree(kind: type[T]) -> type[T]:
    """Make a frozen dataclass whose fields are arguments of compiled code, unless they are `static`."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(kind))


def static(default: Any) -> Any:
    """Declare a field of a `pytree` for each value of which code is compiled apart."""
    return dataclasses.field(default=default, metadata={"static": True})


@pytree
class Static:
    """A constant among the arguments of compiled code. Equal values share a program."""

    value: Any = static(None)


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def nodes(tree: Any, kind: type[T]) -> list[T]:
    """Return the values of one type, wherever they are in a pytree."""
    leaves = jax.tree.leaves(tree, lambda node: isinstance(node, kind))
    return [node for node in leaves if isinstance(node, kind)]


def to_numpy(tree: T) -> T:
    """Copy results out of JAX, where arithmetic outside `float64` would round them to 32 bits."""
    return jax.tree.map(np.array, tree)


def picked(tree: T, index: Any) -> T:
    """Index every array of a pytree along its first axes. The index may be traced where the arrays are NumPy's."""
    as_indexable: Any = jax.numpy.asarray if is_traced(index) else lambda table: table
    return jax.tree.map(lambda table: as_indexable(table)[index], tree)


def stacked(trees: list[T]) -> T:
    """Join pytrees of one shape along a new first axis, in NumPy."""
    return jax.tree.map(lambda *leaves: np.array(leaves), *trees)
