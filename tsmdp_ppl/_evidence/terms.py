"""The evidence as a whole. Its likelihood is added up here and nowhere else.

A new kind of term for each row is a file with a subclass of `Term`, which is then named in `TERMS` and has a field in
`History`. The spans are the one term that is not a sum over the rows. They follow from the other terms' laws.
"""

import operator
from collections.abc import Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tsmdp_ppl._evidence import spans
from tsmdp_ppl._evidence.counts import CountTerm
from tsmdp_ppl._evidence.history import History, Step
from tsmdp_ppl._evidence.holding import HoldingTerm
from tsmdp_ppl._evidence.records import Spans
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
    by_rows = sum((term.log_likelihood(history) for term in terms), jnp.zeros(()))
    return by_rows if history.spans is None else by_rows + of_spans(terms, history.spans)


def of_spans(terms: Sequence[Any], seen: Spans) -> Array:
    """Return their log likelihood under all of a model's `laws`."""
    return spans.log_likelihood(terms[0].chances, getattr(terms[-1], "rates", None), seen)


def span_weight(history: History) -> Any:
    return 0.0 if history.spans is None else history.spans.records.times.sum() * 1.0


def with_spans(history: History, seen: Spans | None, factor: Any) -> History:
    """Return the history with these spans, whose weights are multiplied by a factor, or dropped if they fade away."""
    if seen is None:
        return history
    return history._replace(spans=seen.weighted(jnp.where(factor > _FORGOTTEN, factor, 0.0)))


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
    return jax.tree.map(lambda table: table.astype(float), history.without_spans())._replace(
        spans=history.spans
    )


def merge(history: History, other: History) -> History:
    """Add up two histories that have no spans."""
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


def described(history: History, whose: str = "") -> str:
    """Say how many transitions there are, of what kinds, and in continuous time how long they took."""
    total, timed, between, kinds = (
        int(history.counts.sum() + span_weight(history)),
        history.times is not None,
        0.0,
        [],
    )
    if history.spans is not None:
        records, longer = history.spans.records, history.spans.records.later >= 0
        named = {"between snapshots" if timed else "over several steps": longer, "partly seen": ~longer}
        kinds = [
            f"{records.times[own].sum():,} {kind}" for kind, own in named.items() if records.times[own].any()
        ]
        between = records.times @ records.length
    spent = f" in {history.times.sum() + between:,.6g} units of time" if timed else ""
    return (
        f"{total:,} transition{'s' * (total != 1)}" + f" ({', '.join(kinds)})" * bool(kinds) + whose + spent
    )


def visits(history: History) -> Array:
    """Return `[S, A]`: how often anything has been observed of each row."""
    transitions = history.counts.sum(axis=-1)
    return transitions if history.rewards is None else jnp.maximum(transitions, history.rewards[..., 0])
