"""`jax.jit` with the options that suit this library's programs: thousands of tiny operations."""

import functools
from collections.abc import Callable
from typing import Any

import jax

# JAX 0.10 can still emit CPU kernels directly, which compiles them a third faster. Later versions refuse the option.
_DIRECT_EMITTERS: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False}


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """For outermost calls only. JAX keeps compiled code by `function`, so this may be called at each use."""
    return jax.jit(function, compiler_options=_compiler_options(), **options)


@functools.cache
def _compiler_options() -> dict[str, Any] | None:
    try:
        jax.jit(lambda: 0).lower().compile(_DIRECT_EMITTERS)
    except jax.errors.JaxRuntimeError:
        return None
    return _DIRECT_EMITTERS
