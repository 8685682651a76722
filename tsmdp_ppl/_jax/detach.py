"""Give a model its own copies of the NumPy arrays that it refers to.

JAX remembers, by identity, the dtype that it gave a NumPy array. An array that is traced both in the user's
float32 code and in our float64 code is then silently rounded, or breaks the compiler, in whichever runs
second. Tracing a copy keeps the two apart.
"""

import copy
import enum
import functools
import types
from typing import Any

import jax
import numpy as np

from tsmdp_ppl._util.users_code import closure_values, is_library, mentioned_names, own_attributes

_Jitted: Any = type(jax.jit(lambda: None))
# Library objects that hold a user's functions or arrays: handlers, distributions, transformed functions.
_HOLDERS = ("numpyro", "jax._src.custom_derivatives", "tsmdp_ppl", "types")


def detached(model: Any) -> Any:
    """Return `model`, or a twin of it in which every array that it reaches by name is a copy."""
    return _Copier().visit(model)


class _Copier:
    def __init__(self) -> None:
        self._names: set[str] = set()  # the globals and attributes that the function being visited mentions
        self._open: set[int] = set()
        self._classes: dict[type, type] = {}

    def visit(self, thing: Any) -> Any:
        if type(thing) is np.ndarray:
            # A broadcast array stays one, since it may stand for more than fits in memory.
            distinct = thing[(*(slice(None if stride else 1) for stride in thing.strides), ...)]
            return np.broadcast_to(distinct.copy(), thing.shape) if 0 in thing.strides else thing.copy()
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
        if isinstance(thing, dict):
            if changed := self._changed(thing):
                thing = copy.copy(thing)
                thing.update(changed)
            return thing
        if isinstance(thing, functools.partial):
            return functools.partial(
                self.visit(thing.func), *self.visit(thing.args), **self.visit(thing.keywords)
            )
        if isinstance(thing, types.MethodType):
            return types.MethodType(self.visit(thing.__func__), self.visit(thing.__self__))
        if isinstance(thing, types.FunctionType):
            return self._function(thing)
        if isinstance(thing, types.ModuleType):
            return thing if is_library(thing.__name__) else self._module(thing)
        if type(thing) is _Jitted:
            inner = self.visit(thing.__wrapped__)
            return thing if inner is thing.__wrapped__ else inner
        return self._class(thing) if isinstance(thing, type) else self._instance(thing)

    def _changed(self, entries: dict[Any, Any]) -> dict[Any, Any]:
        return {key: twin for key, value in entries.items() if (twin := self.visit(value)) is not value}

    def _mentioned(self, namespace: dict[str, Any]) -> dict[str, Any]:
        return self._changed({name: namespace[name] for name in self._names if name in namespace})

    def _module(self, module: types.ModuleType) -> types.ModuleType:
        if changed := self._mentioned(vars(module)):
            namespace, module = vars(module), types.ModuleType(module.__name__)
            vars(module).update(namespace | changed)
        return module

    def _class(self, kind: type) -> type:
        """Return a subclass that overrides the attributes which reach an array, if there are any."""
        if kind not in self._classes:
            self._classes[kind] = kind
            attributes = {} if issubclass(kind, enum.Enum) else own_attributes(kind)
            changed = self._changed({k: v for k, v in attributes.items() if k[:2] != "__" or k == "__call__"})
            # Other metaclasses may register subclasses, and JAX knows a pytree by its very class.
            if changed and type(kind) is type and not jax.tree_util.is_tree_node(kind):
                self._classes[kind] = type(kind.__name__, (kind,), changed | {"__slots__": ()})
        return self._classes[kind]

    def _instance(self, thing: Any) -> Any:
        module = str(type(thing).__module__)
        if is_library(module) and not module.startswith(_HOLDERS):
            return thing
        slots = [name for name, value in own_attributes(type(thing)).items() if _is_slot(value)]
        fields = getattr(thing, "__dict__", {}) | {name: getattr(thing, name, None) for name in slots}
        changed = self._changed(fields)
        if (kind := self._class(type(thing))) is not type(thing):
            changed["__class__"] = kind
        thing = copy.copy(thing) if changed else thing
        for name, value in changed.items():
            object.__setattr__(thing, name, value)
        return thing

    def _function(self, function: types.FunctionType) -> types.FunctionType:
        # A library's function can reach the user's arrays only through its closure, as `vmap`'s result does.
        users = not is_library(function.__globals__.get("__name__"))
        outer, self._names = self._names, set(mentioned_names(function.__code__)) if users else set()
        contents = self._changed(dict(enumerate(closure_values(function))))
        namespace = self._mentioned(function.__globals__)
        defaults = self._changed({0: function.__defaults__, 1: function.__kwdefaults__}) if users else {}
        self._names = outer
        if not (contents or namespace or defaults):
            return function
        cells = enumerate(function.__closure__ or ())
        twin = types.FunctionType(
            function.__code__,
            function.__globals__ | namespace,
            function.__name__,
            defaults.get(0, function.__defaults__),
            tuple(types.CellType(contents[i]) if i in contents else cell for i, cell in cells),
        )
        twin.__kwdefaults__ = defaults.get(1, function.__kwdefaults__)
        return twin


def _is_slot(attribute: Any) -> bool:
    return isinstance(attribute, types.MemberDescriptorType)
