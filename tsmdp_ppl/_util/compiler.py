"""Compiling, which is most of what a user waits for: do it with the right options, and never twice."""

import collections
import functools
import hashlib
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr

from tsmdp_ppl._util.progress_bar import compiling

# JAX 0.10 can still emit CPU kernels directly, which compiles them a third faster. Later versions refuse the option.
_DIRECT_EMITTERS: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False}
_UNOPTIMISED = {"xla_backend_optimization_level": 0}
_PROGRAMS_KEPT = 128
_programs: collections.OrderedDict[bytes, Any] = collections.OrderedDict()
_programs_lock = threading.Lock()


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
            if kind not in self._prepared:
                with compiling(shown):
                    self._prepared[kind] = self._compile(leaves, structure)
            return self._prepared[kind]

    def _compile(self, leaves: list[Any], structure: Any) -> Callable[[list[Any]], Any]:
        traced, result = jax.make_jaxpr(self._function, return_shape=True)(*structure.unflatten(leaves))
        constants, places = _distinct(traced.consts)

        def program(constants: list[Any], leaves: list[Any]) -> Any:
            parts = [constants[at] if isinstance(at, int) else at() if callable(at) else at for at in places]
            return jax.core.eval_jaxpr(jaxpr_of(traced), parts, *leaves)

        options = _compiler_options() | (_UNOPTIMISED if self._brief else {})
        executable = _shared(jax.jit(program, keep_unused=True).lower(constants, leaves), options)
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


def _shared(lowered: Any, options: dict[str, Any]) -> Any:
    text = lowered.as_text()
    arguments = text.partition("@main(")[2].partition("\n")[0].count("%arg")
    # The text does not show a call back into Python, nor an inner `jit`'s arrays, which JAX 0.12 passes by itself.
    if "callback" in text or arguments != lowered.in_tree.num_leaves:
        return lowered.compile(options)
    key = hashlib.sha256(f"{text}{options}{lowered.in_avals}{lowered.out_info}".encode()).digest()
    found = _programs.get(key) or lowered.compile(options)
    with _programs_lock:
        _programs[key] = found
        _programs.move_to_end(key)
        if len(_programs) > _PROGRAMS_KEPT:
            _programs.popitem(last=False)
    return found


@functools.cache
def _compiler_options() -> dict[str, Any]:
    try:
        jax.jit(lambda: 0).lower().compile(_DIRECT_EMITTERS)
    except jax.errors.JaxRuntimeError:
        return {}
    return _DIRECT_EMITTERS
