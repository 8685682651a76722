"""One observed step, and the sums of many."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array


class History(NamedTuple):
    """All that has been observed: `counts[S, A, K]`, `visits[S, A]`, any `rewards[S, A, 3]` and any `times[S, A]`.

    Any `spans` are the longer steps, snapshots and partly seen steps of a log. Only a `Sampler` can read them.
    """

    counts: Array  # [S, A, K], the paper's J
    visits: Array  # [S, A]
    rewards: Array | None = None  # [S, A, 3] count, sum and sum of squares, if the model learns from them
    times: Any = None  # [S, A] the time spent in each row, in continuous time
    spans: Any = None  # `Spans`, if there are any

    def without_spans(self) -> "History":
        """Return the part whose tables all begin with the axes `[S, A]`."""
        return self._replace(spans=None)


class Step(NamedTuple):
    """One transition: its `state`, `action`, `slot`, `next_state`, any `reward` and any `duration`, each a scalar."""

    state: Array
    action: Array
    slot: Array  # where `counts[state, action]` records it
    next_state: Array
    reward: Array | None = None  # if the model learns from rewards
    duration: Any = None  # of the wait for it, in continuous time


STEP_WIDTH = 5  # the length of `step_numbers`


def step_numbers(step: Step) -> Array:
    """Return its fields as one vector, with any duration in the place of the reward."""
    measured = next((number for number in (step.reward, step.duration) if number is not None), 0.0)
    return jnp.stack([*step[:4], measured], dtype=float)


def as_step(numbers: Any, like: History) -> Step:
    """Undo `step_numbers`, for a model with such a history. A table of them gives a step whose fields are arrays."""
    state, action, slot, next_state = numbers.T[:-1].astype(int)
    reward, duration = (None if table is None else numbers.T[-1] for table in (like.rewards, like.times))
    return Step(state, action, slot, next_state, reward, duration=duration)
