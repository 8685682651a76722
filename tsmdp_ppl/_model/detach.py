"""Give a model its own copies of the NumPy arrays that it refers to.

JAX remembers, by identity, the dtype that it gave a NumPy array. An array that is traced both in the user's
float32 code and in our float64 code is then silently rounded, or breaks the compiler, in whichever runs
second. Tracing a copy keeps the two apart.
"""

import copy
import functools
import sys
import types
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

_LIBRARIES = sys.stdlib_module_names | {"jax", "jaxlib", "numpy", "numpyro", "pandas", "scipy", "tsmdp_ppl"}
_Jitted: Any = type(jax.jit(lambda: None))


def detached(model: Any) -> Any:
    """`model`, or a twin of it in which every array that it reaches by name is a copy."""
    return _Copier(set()).visit(model)


class _Copier:
    def __init__(self, names: set[str]) -> None:
        self._names = names  # the global and attribute names that the function being visited mentions
        self._open: set[int] = set()

    def visit(self, thing: Any) -> Any:
        if type(thing) is np.ndarray:
            return thing.copy()
        if id(thing) in self._open:
            return thing
        self._open.add(id(thing))
        try:
            return self._twin(thing)
        finally:
            self._open.remove(id(thing))

    def _twin(self, thing: Any) -> Any:
        if isinstance(thing, list | tuple):
            changed = self._changed(dict(enumerate(thing)))
            items = [changed.get(index, item) for index, item in enumerate(thing)]
            return getattr(thing, "_make", type(thing))(items) if changed else thing
        if type(thing) is dict:
            changed = self._changed(thing)
            return thing | changed if changed else thing
        if isinstance(thing, functools.partial):
            return functools.partial(
                self.visit(thing.func), *self.visit(thing.args), **self.visit(thing.keywords)
            )
        if isinstance(thing, types.MethodType):
            return types.MethodType(self.visit(thing.__func__), self.visit(thing.__self__))
        if isinstance(thing, types.FunctionType):
            return thing if _is_library(thing.__globals__.get("__name__")) else self._function(thing)
        if isinstance(thing, types.ModuleType):
            return thing if _is_library(thing.__name__) else self._module(thing)
        if type(thing) is _Jitted:
            inner = self.visit(thing.__wrapped__)
            return thing if inner is thing.__wrapped__ else inner
        ours = isinstance(thing, types.SimpleNamespace) or not _is_library(type(thing).__module__)
        if (
            ours
            and not isinstance(thing, type)
            and (changed := self._changed(getattr(thing, "__dict__", {})))
        ):
            thing = copy.copy(thing)
            vars(thing).update(changed)
        return thing

    def _changed(self, entries: dict[Any, Any]) -> dict[Any, Any]:
        return {key: twin for key, value in entries.items() if (twin := self.visit(value)) is not value}

    def _mentioned(self, namespace: dict[str, Any]) -> dict[str, Any]:
        return self._changed({name: namespace[name] for name in self._names if name in namespace})

    def _module(self, module: types.ModuleType) -> types.ModuleType:
        if changed := self._mentioned(vars(module)):
            namespace, module = vars(module), types.ModuleType(module.__name__)
            vars(module).update(namespace | changed)
        return module

    def _function(self, function: types.FunctionType) -> types.FunctionType:
        outer, self._names = self._names, set(_names_in(function.__code__))
        cells = function.__closure__ or ()
        contents = self._changed({index: _contents(cell) for index, cell in enumerate(cells)})
        namespace = self._mentioned(function.__globals__)
        defaults = self._changed({0: function.__defaults__, 1: function.__kwdefaults__})
        self._names = outer
        if not (contents or namespace or defaults):
            return function
        twin = types.FunctionType(
            function.__code__,
            function.__globals__ | namespace,
            function.__name__,
            defaults.get(0, function.__defaults__),
            tuple(types.CellType(contents[i]) if i in contents else cell for i, cell in enumerate(cells)),
        )
        twin.__kwdefaults__ = defaults.get(1, function.__kwdefaults__)
        return twin


def _is_library(module: str | None) -> bool:
    return (
        module != "__main__" and str(module).partition(".")[0] in _LIBRARIES and ".models." not in str(module)
    )


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # the variable is not assigned yet
        return None
