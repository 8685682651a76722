"""Observations whose weight halves with every `half_life` steps.

A step ages only its own row. The others catch up when they are next read, so a step costs no more in a large model.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._evidence import terms
from tsmdp_ppl._evidence.history import History, Step
from tsmdp_ppl._evidence.records import Spans
from tsmdp_ppl._jax.flow import replaced
from tsmdp_ppl._model.data import empty_history
from tsmdp_ppl._model.family import Family


class Faded(NamedTuple):
    history: History  # of weights; each row as it stood at its own time
    row_times: Any  # [S, A]
    time: Any  # [] steps observed
    read_at: Any  # [] the time of the last draw


def start(family: Family) -> Faded:
    history = terms.as_weights(empty_history(family))
    return Faded(history, np.zeros(family.layout.allowed.shape, dtype=int), np.array(0), np.array(0))


def add_step(faded: Faded, step: Step, half_life: Any) -> Faded:
    row, time = (step.state, step.action), faded.time + 1
    kept = jnp.exp2((faded.row_times[row] - time) / half_life)
    history = terms.add(
        jax.tree.map(lambda table: replaced(table, row, kept * table[row]), faded.history), step
    )
    return faded._replace(history=history, row_times=replaced(faded.row_times, row, time), time=time)


def add_batch(faded: Faded, batch: History, half_life: Any) -> Faded:
    """A batch has no order, so all of it counts as new, and it ages nothing."""
    faded = _caught_up(faded, half_life)
    return faded._replace(history=terms.merge(faded.history, batch.without_spans()))


def read(faded: Faded, half_life: Any) -> tuple[Faded, Array]:
    """Return the weights as of now, and the share that is left of those at the last reading."""
    kept = jnp.exp2((faded.read_at - faded.time) / half_life)
    return _caught_up(faded, half_life)._replace(read_at=faded.time), kept


def weights(faded: Faded, spans: Spans | None, half_life: Any) -> History:
    """Return all the evidence of a state that was just read. A span is kept whole, with the time at which it came."""
    if spans is None:
        return faded.history
    return terms.with_spans(faded.history, spans, jnp.exp2((spans.records.since - faded.time) / half_life))


def _caught_up(faded: Faded, half_life: Any) -> Faded:
    history = terms.decay(faded.history, jnp.exp2((faded.row_times - faded.time) / half_life))
    return faded._replace(history=history, row_times=jnp.full_like(faded.row_times, faded.time))
