"""Compiling, which is most of what a user waits for: do it with the right options, and never twice."""

import functools
import hashlib
import threading
import weakref
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr

from tsmdp_ppl._util import machine
from tsmdp_ppl._util.progress_bar import compiling

# JAX 0.10 can still emit CPU kernels directly, which compiles them a third faster. Later versions refuse the option.
_DIRECT_EMITTERS: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False}
_UNOPTIMISED = {"xla_backend_optimization_level": 0}
# A program takes several MiB and up to some hundreds of memory mappings, of which Linux allows 65,530.
_SHAPES_KEPT = 16  # by each `Compiled`
_PROGRAMS_KEPT = 32  # for the next model, even if no `Compiled` needs them any more
_DROPPED_BEFORE_CLEARING = 64


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """For outermost calls only. JAX keeps compiled code by `function`, so this may be called at each use."""
    return jax.jit(function, compiler_options=_compiler_options() or None, **options)


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def jaxpr_of(closed: Any) -> Any:
    """The equations of what `jax.make_jaxpr` returned. JAX 0.10 wraps them, and later versions do not."""
    return closed if isinstance(closed, Jaxpr) else closed.jaxpr


class Compiled:
    """Like `jit`, for a function that closes over a model.

    The arrays that it closes over become arguments, and programs are kept by their text. So models that differ
    only in their numbers, such as two grids of one shape, share a program.

    Args:
        brief: whether it will run for so short a time that optimising it would take longer.
    """

    def __init__(self, function: Callable[..., Any], *, brief: bool = False) -> None:
        self._function, self._brief, self._lock = function, brief, threading.Lock()
        self._prepared: dict[Any, Callable[[list[Any]], Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        return self._program(leaves, structure, False)(leaves)

    def prepare(self, *arguments: Any, shown: bool | None = None) -> None:
        """Compile for arguments like these, and say so meanwhile, as `progress_bar` would."""
        self._program(*jax.tree.flatten(arguments), shown)

    def _program(self, leaves: list[Any], structure: Any, shown: bool | None) -> Callable[[list[Any]], Any]:
        kind = (
            structure,
            *((leaf.shape, leaf.dtype) if hasattr(leaf, "dtype") else type(leaf) for leaf in leaves),
        )
        with self._lock:
            if (program := self._prepared.get(kind)) is None:
                with compiling(shown):
                    program = self._compile(leaves, structure)
            _keep(self._prepared, kind, program, _SHAPES_KEPT)
            return program

    def _compile(self, leaves: list[Any], structure: Any) -> Callable[[list[Any]], Any]:
        traced, result = jax.make_jaxpr(self._function, return_shape=True)(*structure.unflatten(leaves))
        constants, places = _distinct(traced.consts)

        def program(constants: list[Any], leaves: list[Any]) -> Any:
            parts = [constants[at] if isinstance(at, int) else at() if callable(at) else at for at in places]
            return jax.core.eval_jaxpr(jaxpr_of(traced), parts, *leaves)

        options = _compiler_options() | (_UNOPTIMISED if self._brief else {})
        executable = _PROGRAMS.executable(
            jax.jit(program, keep_unused=True).lower(constants, leaves), options
        )
        results = jax.tree.structure(result)
        return lambda leaves: jax.tree.unflatten(results, executable(constants, leaves))


def _distinct(constants: list[Any]) -> tuple[list[Any], list[Any]]:
    """The arrays that become arguments, each once, and for every constant its place among them, itself or its maker."""
    found: dict[Any, tuple[int, Any]] = {}
    places: list[Any] = []
    for constant in constants:
        if jax.dtypes.issubdtype(constant.dtype, jax.dtypes.extended) or not constant.size:
            places.append(constant)
        # XLA removes the work on a mask that is all true or all false, if it sees it.
        elif (array := np.array(constant)).dtype == bool and array.all() == array.any():
            places.append(functools.partial(jnp.full, array.shape, array.any()))
        else:
            key = array.shape, array.dtype, hashlib.sha256(array.tobytes()).digest()
            places.append(found.setdefault(key, (len(found), array))[0])
    return [jax.device_put(array) for _, array in found.values()], places


class _Programs:
    """The programs that are in use or were used lately, by their text."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._alive: weakref.WeakValueDictionary[bytes, Any] = weakref.WeakValueDictionary()
        self._latest: dict[bytes, Any] = {}
        self._made = 0  # those that are alive, and those dropped since JAX's caches were last cleared

    def executable(self, lowered: Any, options: dict[str, Any]) -> Any:
        text = lowered.as_text()
        arguments = text.partition("@main(")[2].partition("\n")[0].count("%arg")
        # The text does not show a call back into Python, nor an inner `jit`'s arrays, which JAX 0.12 passes by itself.
        if "callback" in text or arguments != lowered.in_tree.num_leaves:
            return self._compile(lowered, options)
        key = hashlib.sha256(f"{text}{options}{lowered.in_avals}{lowered.out_info}".encode()).digest()
        found = self._alive.get(key) or self._compile(lowered, options)
        with self._lock:
            self._alive[key] = found
            _keep(self._latest, key, found, _PROGRAMS_KEPT)
        return found

    def _compile(self, lowered: Any, options: dict[str, Any]) -> Any:
        with self._lock:
            # JAX keeps a trace of each operation at each shape for ever, and the code of those that ran at once.
            if self._made - len(self._alive) >= _DROPPED_BEFORE_CLEARING:
                jax.clear_caches()
                machine.return_free_memory()
                self._made = len(self._alive)
            self._made += 1
        return lowered.compile(options)


_PROGRAMS = _Programs()


def _keep(kept: dict[Any, Any], key: Any, value: Any, limit: int) -> None:
    """Make this the latest entry, and drop the one that was used longest ago if there are too many."""
    kept.pop(key, None)
    kept[key] = value
    while len(kept) > limit:
        del kept[next(iter(kept))]


@functools.cache
def _compiler_options() -> dict[str, Any]:
    try:
        jax.jit(lambda: 0).lower().compile(_DIRECT_EMITTERS)
    except jax.errors.JaxRuntimeError:
        return {}
    return _DIRECT_EMITTERS
