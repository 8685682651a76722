"""Working out, while a model is being traced, the parts of it that no parameter may change."""

import contextlib
import contextvars
import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from tsmdp_ppl._util.compiler import Compiled, is_traced
from tsmdp_ppl._util.errors import TSMDPError
from tsmdp_ppl._util.precision import to_numpy

T = TypeVar("T")
_memory: contextvars.ContextVar[tuple[dict[int, Any], Iterator[int]]] = contextvars.ContextVar("memory")


def constant(function: Callable[[], Any], *, brief: bool, what: str, remedy: str) -> Any:
    """Its results in NumPy. It may close over traced parameters, if the results do not depend on them."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)()
    traced = [is_traced(part) for part in closed.consts]
    constants = [
        np.zeros(part.shape, part.dtype) if unknown else part
        for part, unknown in zip(closed.consts, traced, strict=True)
    ]

    def run(constants: list[Any]) -> Any:
        return jax.core.eval_jaxpr(closed.jaxpr, constants)

    with jax.core.eval_context():
        opened = jax.make_jaxpr(run)(constants).jaxpr
        used = dce_jaxpr(opened, [True] * len(opened.outvars))[1]
        if any(itertools.compress(traced, used)):
            raise TSMDPError(
                f"{what} depends on a parameter; {remedy}. (If it only reads a table that the model made with "
                "jax.numpy, make that table with NumPy, and read it as jnp.array(table)[index].)"
            )
        return jax.tree.unflatten(jax.tree.structure(shapes), to_numpy(Compiled(run, brief=brief)(constants)))


@contextlib.contextmanager
def remembering(memory: dict[int, Any]) -> Iterator[None]:
    """For one call of a model. Its calls of `remembered` give what they gave when `memory` was last used."""
    token = _memory.set((memory, itertools.count()))
    try:
        yield
    finally:
        _memory.reset(token)


def remembered(make: Callable[[], T]) -> T:
    memory, calls = _memory.get(({}, itertools.count()))
    if (call := next(calls)) not in memory:
        memory[call] = make()
    return memory[call]
