"""What is done once for a step model, and not at each trace: its tables of constants, and its checks."""

import contextlib
import contextvars
import itertools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from tsmdp_ppl._jax.folding import Evaluation
from tsmdp_ppl._jax.trees import is_traced
from tsmdp_ppl._util.errors import TSMDPError

T = TypeVar("T")
_memory: contextvars.ContextVar[tuple[dict[int, Any], Iterator[int]]] = contextvars.ContextVar("memory")
_checking = contextvars.ContextVar("checking", default=False)


def constant(function: Callable[[], Any], what: str, remedy: str) -> Any:
    """Return its results in NumPy. It may close over traced parameters, if the results do not depend on them."""
    results = Evaluation(function).results()
    if is_traced(results):
        raise TSMDPError(
            f"{what} depends on a parameter; {remedy}. (If it only reads a table that the model made with "
            "jax.numpy, make that table with NumPy, and read it as jnp.array(table)[index].)"
        )
    return results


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


class _Checked(BaseException):
    """The model's step has been checked, and the rest of the model need not run."""


def run_checks(model: Callable[[], Any]) -> None:
    """Run a step model whose parameters are plain numbers, as far as the checks that it passes to `offer_checks`."""
    token = _checking.set(True)
    try:
        with contextlib.suppress(_Checked):
            model()
    finally:
        _checking.reset(token)


def offer_checks(check: Callable[[], None]) -> None:
    if _checking.get():
        check()
        raise _Checked
