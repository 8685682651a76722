"""The evidence as a whole. Its likelihood is added up here and nowhere else.

A new kind of term is a file with a subclass of `Term`, which is then named in `TERMS` and has a field in `History`.
"""

import operator
from collections.abc import Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tsmdp_ppl._evidence.counts import CountTerm
from tsmdp_ppl._evidence.history import History, Step
from tsmdp_ppl._evidence.holding import HoldingTerm
from tsmdp_ppl._evidence.rewards import RewardTerm
from tsmdp_ppl._evidence.term import Increments, Term
from tsmdp_ppl._jax.flow import added
from tsmdp_ppl._jax.trees import picked
from tsmdp_ppl._layout.layout import Layout

TERMS: tuple[type[Term], ...] = (CountTerm, RewardTerm, HoldingTerm)
# A smaller weight is dropped. However small, it would go on ruling out the parameters that give it no chance.
_FORGOTTEN = 2.0**-40


def laws(layout: Layout, member: Any) -> list[Term]:
    """Return the terms that a model has, with their laws under this `Member`. The counts come first."""
    return [term for kind in TERMS if (term := kind.of(layout, member)) is not None]


def log_likelihood(terms: Sequence[Term], history: History) -> Array:
    return sum((term.log_likelihood(history) for term in terms), jnp.zeros(()))


def empty(sites: Collection[str], shape: tuple[int, ...]) -> History:
    """Return the history with no observations, for a model with these observed sites."""
    parts = (kind.empty(shape) for kind in TERMS if kind.site in sites)
    tables: Any = {field: table for part in parts for field, table in part.items()}
    return History(**tables)


def increments(step: Step) -> Increments:
    return {field: change for kind in TERMS for field, change in kind.increments(step).items()}


def add(history: History, step: Step, weight: Any = 1) -> History:
    """Return the history with one more step. In NumPy, the step's fields may be arrays of many steps."""
    changes = increments(step).items()
    return history._replace(
        **{
            field: added(getattr(history, field), index, weight * amount)
            for field, (index, amount) in changes
        }
    )


def as_weights(history: History) -> History:
    """Return the history in floats."""
    return jax.tree.map(lambda table: table.astype(float), history)


def merge(history: History, other: History) -> History:
    return jax.tree.map(operator.add, history, other)


def decay(history: History, kept: Any) -> History:
    """Multiply the weight of each row's observations by `kept[S, A]`, and drop those that have faded away."""
    history = jax.tree.map(lambda table: (table.T * kept.T).T, history)
    for kind in TERMS:
        history = kind.pruned(history, _FORGOTTEN)
    return history


def of_step(terms: Sequence[Term], step: Step) -> tuple[list[Term], History]:
    """Return the entries of the laws that one step reads, and the history of that step alone."""
    changes = increments(step)
    alone: Any = {field: jnp.asarray(amount) for field, (_, amount) in changes.items()}
    return [picked(term, changes[term.field][0]) for term in terms], History(**alone)


def visits(history: History) -> Array:
    """Return `[S, A]`: how often anything has been observed of each row."""
    transitions = history.counts.sum(axis=-1)
    return transitions if history.rewards is None else jnp.maximum(transitions, history.rewards[..., 0])
