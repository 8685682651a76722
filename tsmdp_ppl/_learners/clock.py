"""The clock of a run: its steps, epochs and episodes."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._jax.trees import is_traced, to_numpy
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._learners.epochs import Epoch, EpochRule


class Clock(NamedTuple):
    time: Array
    epochs: Array  # begun
    length: Array  # of this epoch, so far
    previous_length: Array
    longest_length: Array  # among the earlier epochs
    cut: Array  # epochs that ended away from the start state, or in mid-episode
    ended: Array  # a new epoch must begin before the next step
    # In a model with episodes: the steps taken in this one, and how many have ended.
    stage: Any = None
    episodes: Any = None


def first_clock(layout: Layout) -> Clock:
    episodes = 0 if layout.episodic else None
    counts = dict.fromkeys(["time", "epochs", "length", "previous_length", "longest_length", "cut"], 0)
    fields: Any = {**counts, "ended": True, "stage": episodes, "episodes": episodes}
    return to_numpy(Clock(**fields))


def begun(clock: Clock) -> Clock:
    """Return the clock once the next epoch has begun, if the last one has ended."""
    xp: Any = jnp if is_traced(clock) else np
    finished = clock.length * clock.ended
    return clock._replace(
        epochs=clock.epochs + clock.ended,
        length=clock.length - finished,
        previous_length=xp.where(finished > 0, finished, clock.previous_length),
        longest_length=xp.maximum(clock.longest_length, finished),
        ended=xp.array(False),
    )


def tick(
    rule: EpochRule, layout: Layout, clock: Clock, next_state: Any, visits: Any, visits_before: Any
) -> Clock:
    """Return the clock after a step. It works on plain ints too, so an agent needs no JAX to end an epoch."""
    time, epochs, length, previous, longest, cut, _, stage, episodes = clock
    start_state: Any = layout.start_state
    epoch = Epoch(time + 1, length + 1, previous, longest, next_state, start_state, visits, visits_before)
    away = next_state != start_state
    if stage is not None:
        away = episode_goes_on(layout, stage, next_state)
        stage, episodes = (stage + 1) * away, episodes + 1 - away
        epoch = epoch._replace(stage=stage, episodes=episodes, episode_length=layout.length)
    ended = rule.ends(epoch)
    return Clock(
        time + 1, epochs, length + 1, previous, longest, cut + (ended & away), ended, stage, episodes
    )


def episode_goes_on(layout: Layout, stage: Any, next_state: Any) -> Any:
    """Tell whether an episode goes on after a step that was taken at this `stage`."""
    alive = (
        not layout.terminal[next_state]
        if isinstance(next_state, int)
        else jnp.asarray(~layout.terminal)[next_state]
    )
    return alive if layout.length is None else alive & (stage + 1 < layout.length)
