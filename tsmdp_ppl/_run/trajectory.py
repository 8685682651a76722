"""The steps of a run, played again from the policies that it chose and from the same random numbers."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._learners.base import Learner
from tsmdp_ppl._learners.epochs import Fixed
from tsmdp_ppl._learners.state import Clock, action_of, tick
from tsmdp_ppl._model.data import step_numbers
from tsmdp_ppl._model.mdp import layout_of
from tsmdp_ppl._run import loop
from tsmdp_ppl._run.environment import Environment
from tsmdp_ppl._run.recorder import BLOCK, Position, Recorder
from tsmdp_ppl._run.seeds import Job
from tsmdp_ppl._util.compiler import Compiled
from tsmdp_ppl._util.flow import choose
from tsmdp_ppl._util.memo import memoized


class Trajectory(NamedTuple):
    """One entry for each step."""

    state: np.ndarray
    action: np.ndarray
    slot: np.ndarray
    next_state: np.ndarray
    reward: np.ndarray  # as drawn if the model learns from rewards, and otherwise the truth's mean
    duration: np.ndarray | None


def played_again(
    learner: Learner, job: Job, starts: Sequence[int], policies: np.ndarray, chosen: np.ndarray
) -> Trajectory:
    """Step t follows `policies[chosen[t]]`. The job's environments begin at the times `starts`."""
    run, horizon, parts = loop.start(learner, job.seed, job.environments[0]), len(chosen), []
    keys, carry = (run.noise_key, run.agent.key), (run.position, run.agent.clock)
    # A power of two, so that most runs share a compilation.
    size = max(64, 2 ** (len(policies) - 1).bit_length())
    padded = jax.device_put(np.resize(policies, (size, *policies.shape[1:])))
    for environment, start, end in zip(job.environments, starts, [*starts[1:], horizon], strict=True):
        tables, rows = jax.device_put(environment), []
        for first in [start, *range(start - start % BLOCK + BLOCK, end, BLOCK)]:
            indices = chosen[first : min(end, first - first % BLOCK + BLOCK)]
            block = np.pad(indices, (0, BLOCK - len(indices)), constant_values=-1)
            carry, numbers = _compiled(learner)(carry, keys, tables, padded, block)
            rows.append(np.asarray(numbers)[: len(indices)])
        table = np.concatenate(rows)
        means = environment.rewards[table[:, 0].astype(int), table[:, 1].astype(int), 0]
        parts.append(np.column_stack([table, means]))
    *whole, measured, means = np.concatenate(parts).T
    history = run.agent.history
    duration = None if history.times is None else measured
    reward = measured if history.rewards is not None else means * (1 if duration is None else duration)
    return Trajectory._make([*(column.astype(int) for column in whole), reward, duration])


@memoized
def _compiled(learner: Learner) -> Compiled:
    return Compiled(functools.partial(_block, learner))


def _block(
    learner: Learner,
    carry: Any,
    keys: tuple[Array, Array],
    environment: Environment,
    policies: Array,
    chosen: Array,
) -> Any:
    """The steps of one block, for as long as `chosen` is not -1."""
    recorder, layout = Recorder(learner, environment, keys[0], carry[1].time // BLOCK), layout_of(learner.mdp)

    def play(carry: tuple[Position, Clock], index: Array) -> Any:
        position, clock = carry
        action = action_of(policies[index], position.state, clock, keys[1])
        position, step = recorder.step(position, action, clock)
        clock = tick(Fixed(1), layout, clock, step.next_state, 0, 0)
        return choose(index >= 0, (position, clock), carry), step_numbers(step)

    return lax.scan(play, jax.tree.map(jnp.asarray, carry), chosen)
