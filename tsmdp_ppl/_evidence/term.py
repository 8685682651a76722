"""What a term of the evidence is."""

import abc
from typing import Any, ClassVar, Self

import numpy as np
from jax import Array

from tsmdp_ppl._evidence.history import History, Step
from tsmdp_ppl._layout.layout import Layout

# By field of a `History`: where in its table a step is counted, and how much it adds there.
Increments = dict[str, tuple[tuple[Any, ...], Any]]


class Term(abc.ABC):
    """One kind of observation. The class says how it is counted, and an instance holds its law at some parameters.

    An instance is a pytree of tables `[S, A, ...]`. Its methods also work on some of the rows alone.
    """

    site: ClassVar[str]  # the model's site that observes it
    field: ClassVar[str]  # the field of a `History` that holds its statistics

    @classmethod
    @abc.abstractmethod
    def of(cls, layout: Layout, member: Any) -> Self | None:
        """Return the law under a family's `Member`, or None if the model has no such term."""

    @staticmethod
    @abc.abstractmethod
    def empty(shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        """Return its fields of a `History` with no observations, for a kernel of this shape."""

    @staticmethod
    @abc.abstractmethod
    def increments(step: Step) -> Increments:
        """Return what a step adds to those fields."""

    @abc.abstractmethod
    def log_likelihood(self, history: History) -> Array:
        """Return the log probability of its statistics in `history`, as one number."""

    @abc.abstractmethod
    def coordinates(self) -> Array:
        """For a stack of two laws, return `[2, S, A, n]`: points whose distance is about the Hellinger distance."""

    @abc.abstractmethod
    def example(self, allowed: np.ndarray, history: History) -> History:
        """Return the history with some statistics of this term that are possible under the law."""

    def tabulated(self) -> "Term":
        """Return the form that is quickest to evaluate on many histories."""
        return self

    @staticmethod
    def pruned(history: History, least: float) -> History:
        """Drop the observations whose weight is under `least`, if they could rule a parameter value out."""
        return history
