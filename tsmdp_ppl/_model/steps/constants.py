"""What is done once for a step model, and not at each trace: its tables of constants, and its answers to questions."""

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
_question = contextvars.ContextVar("question", default="")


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


class _Answered(BaseException):
    """The model's step has given its answer, and the rest of the model need not run."""


def ask(model: Callable[[], Any], question: str) -> Any:
    """Run a step model whose parameters are plain numbers, as far as its call of `answer`, and return that answer."""
    token = _question.set(question)
    try:
        model()
    except _Answered as answered:
        return answered.args[0]
    finally:
        _question.reset(token)


def answer(**answers: Callable[[], Any]) -> None:
    if question := _question.get():
        raise _Answered(answers[question]())
