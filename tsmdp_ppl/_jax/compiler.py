"""Compiling is most of what a user waits for, so each program is compiled once, with the right options."""

import dataclasses
import functools
import hashlib
import threading
import weakref
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tsmdp_ppl._jax.jaxprs import is_key, jaxpr_of, trace
from tsmdp_ppl._jax.memo import Owner, memoized
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._jax.trees import nodes
from tsmdp_ppl._util import machine
from tsmdp_ppl._util.progress_bar import compiling

# JAX 0.10 can still emit CPU kernels directly, which compiles them a third faster. Later versions refuse the option.
_DIRECT_EMITTERS: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False}
_UNOPTIMISED: dict[str, Any] = {"xla_backend_optimization_level": 0}
# A program takes several MiB and up to some hundreds of memory mappings, of which Linux allows 65,530.
_SHAPES_KEPT = 24  # of one function, for one owner
_DROPPED_BEFORE_CLEARING = 64


class Compiled:
    """A function that is compiled once for each shape of its arguments, like one under `jax.jit`.

    Its programs are kept by the first `Owner` among the arguments, such as a family, and are let go with it. The
    arrays that it closes over become arguments too, since XLA is slow to compile large constants.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._lock = function, threading.RLock()
        self._unowned: dict[Any, Callable[..., Any]] = {}

    @float64
    def __call__(self, *arguments: Any, brief: bool = False) -> Any:
        return self.prepare(*arguments, brief=brief)(*arguments)

    def prepare(
        self,
        *arguments: Any,
        brief: bool = False,
        shown: bool | None = False,
        meanwhile: Callable[[], Any] = tuple,
    ) -> Callable[..., Any]:
        """Return the program for arguments like these, which is quicker to call in a loop.

        Args:
            brief: whether it will run for so short a time that optimising it would take longer.
            shown: whether to say that it is being compiled, as for `progress_bar`.
            meanwhile: is called once the tracing is over. XLA then leaves Python free for another thread's work.
        """
        leaves, structure = jax.tree.flatten(arguments)
        shapes = ((leaf.shape, leaf.dtype) if hasattr(leaf, "dtype") else type(leaf) for leaf in leaves)
        kind, owners = (structure, brief, *shapes), nodes(arguments, Owner)
        with self._lock:
            kept = _programs_of(owners[0], self) if owners else self._unowned
            if (program := kept.pop(kind, None)) is None:
                with compiling(shown):
                    program = _compile(self._function, arguments, brief, meanwhile)
            else:
                meanwhile()
            kept[kind] = program
            while len(kept) > _SHAPES_KEPT:
                del kept[next(iter(kept))]
            return program


@memoized
def _programs_of(owner: Owner, function: Compiled) -> dict[Any, Callable[..., Any]]:
    return {}


def _compile(
    function: Callable[..., Any], arguments: Any, brief: bool, meanwhile: Callable[[], Any]
) -> Callable[..., Any]:
    traced, result = trace(function, *arguments)
    (constants, places), leaves = _distinct(traced.consts), jax.tree.leaves(arguments)

    def program(constants: list[Any], leaves: list[Any]) -> Any:
        parts = [constants[at] if isinstance(at, int) else at() if callable(at) else at for at in places]
        return jax.core.eval_jaxpr(jaxpr_of(traced), parts, *leaves)

    program.__name__ = program.__qualname__ = function.__name__.strip("_")
    lowered = jax.jit(program, keep_unused=True).lower(constants, leaves)
    meanwhile()
    executable = _CENSUS.counted(lowered.compile(_compiler_options() | (_UNOPTIMISED if brief else {})))
    results = jax.tree.structure(result)
    return lambda *given: jax.tree.unflatten(results, executable(constants, jax.tree.leaves(given)))


def _distinct(constants: list[Any]) -> tuple[list[Any], list[Any]]:
    """Return the distinct arrays that become arguments, and for each constant its place, itself or its maker."""
    found: dict[Any, tuple[int, Any]] = {}
    places: list[Any] = []
    for constant in constants:
        if is_key(constant) or not constant.size:
            places.append(constant)
        # XLA removes the work on a mask that is all true or all false, if it sees it.
        elif (array := np.array(constant)).dtype == bool and array.all() == array.any():
            places.append(functools.partial(jnp.full, array.shape, array.any()))
        else:
            key = array.shape, array.dtype, hashlib.sha256(array.tobytes()).digest()
            places.append(found.setdefault(key, (len(found), array))[0])
    return [jax.device_put(array) for _, array in found.values()], places


@dataclasses.dataclass
class _Census:
    """Clears JAX's own caches once many programs have been dropped. They keep a trace of each shape for ever."""

    alive: weakref.WeakSet[Any] = dataclasses.field(default_factory=weakref.WeakSet)
    made: int = 0  # those that are alive, and those dropped since the last clearing

    def counted(self, executable: Any) -> Any:
        if self.made - len(self.alive) >= _DROPPED_BEFORE_CLEARING:
            self.made = len(self.alive)
            jax.clear_caches()
            machine.return_free_memory()
        self.made += 1
        self.alive.add(executable)
        return executable


_CENSUS = _Census()


@functools.cache
def _compiler_options() -> dict[str, Any]:
    try:
        jax.jit(lambda: 0).lower().compile(_DIRECT_EMITTERS)
    except jax.errors.JaxRuntimeError:
        return {}
    return _DIRECT_EMITTERS
