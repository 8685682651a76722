"""Observations whose weight halves with every `half_life` steps.

A step ages only its own row. The others catch up when they are next read, so a step costs no more in a large model.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._model.data import History, Step, empty_history
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.rewards import statistics_of
from tsmdp_ppl._util.flow import replaced

# A smaller weight is dropped. However small, it would go on ruling out the parameters that give it no chance.
_FORGOTTEN = 2.0**-40


class Faded(NamedTuple):
    history: History  # of weights; each row as it stood at its own time
    row_times: Any  # [S, A]
    time: Any  # [] steps observed
    read_at: Any  # [] the time of the last draw


def start(family: Family) -> Faded:
    history = jax.tree.map(lambda table: table * 1.0, empty_history(family))
    return Faded(history, np.zeros(family.layout.allowed.shape, dtype=int), np.array(0), np.array(0))


def add_step(faded: Faded, step: Step, half_life: float) -> Faded:
    row, time = (step.state, step.action), faded.time + 1
    kept = jnp.exp2((faded.row_times[row] - time) / half_life)
    seen: Any = (
        jnp.arange(faded.history.counts.shape[-1]) == step.slot,
        1.0,
        None if step.reward is None else statistics_of(step.reward),
    )
    history = jax.tree.map(
        lambda table, new: replaced(table, row, kept * table[row] + new),
        faded.history,
        History._make([*seen, step.duration]),
    )
    return faded._replace(history=history, row_times=replaced(faded.row_times, row, time), time=time)


def add_batch(faded: Faded, batch: History, half_life: float) -> Faded:
    """A batch has no order, so all of it counts as new, and it ages nothing."""
    faded = _caught_up(faded, half_life)
    return faded._replace(history=jax.tree.map(jnp.add, faded.history, batch))


def read(faded: Faded, half_life: float) -> tuple[Faded, Array]:
    """The weights as of now, and the share that is left of those at the last reading."""
    kept = jnp.exp2((faded.read_at - faded.time) / half_life)
    return _caught_up(faded, half_life)._replace(read_at=faded.time), kept


def _caught_up(faded: Faded, half_life: float) -> Faded:
    kept = jnp.exp2((faded.row_times - faded.time) / half_life)
    history = jax.tree.map(lambda table: (table.T * kept.T).T, faded.history)
    counts, rewards = history.counts, history.rewards
    if rewards is not None:
        rewards = jnp.where(rewards[..., :1] > _FORGOTTEN, rewards, 0.0)
    history = history._replace(counts=jnp.where(counts > _FORGOTTEN, counts, 0.0), rewards=rewards)
    return faded._replace(history=history, row_times=jnp.full_like(faded.row_times, faded.time))
