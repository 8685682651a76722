"""The simulated system that Algorithm 1 plays against: the environment's steps, and their scores."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri

from tsmdp_ppl._learners.base import Learner
from tsmdp_ppl._learners.diagnostics import fault_code
from tsmdp_ppl._learners.policies import chances_of
from tsmdp_ppl._learners.state import AgentState, Clock, episode_goes_on
from tsmdp_ppl._model.data import Step
from tsmdp_ppl._model.layout import Layout
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._run.environment import Environment
from tsmdp_ppl._sampling.draws import numbered_key, uniforms

# Step t always uses the same uniform number, whatever the learner and however the run is cut into chunks.
BLOCK = 1024


class Position(NamedTuple):
    """Where the system is, and what the run has cost."""

    state: Array  # []
    totals: Array  # [3] the regret, the suboptimal steps and the gap regret
    suboptimal: Array  # [] whether this epoch's policy has a suboptimal action
    policy_steps: Array  # [] those taken under such policies
    fault: Array  # []
    elapsed: Array | None  # [] the clock, in continuous time


def first_position(layout: Layout, environment: Environment) -> Position:
    fields = environment.start, np.zeros(3), False, 0, 0
    return Position._make([*map(np.asarray, fields), np.zeros(()) if layout.timed else None])


def is_suboptimal(policy: Any, environment: Environment) -> Any:
    """Whether it may take a suboptimal action in some state."""
    suboptimal = environment.scores[..., 1] > 0
    return ((chances_of(policy, suboptimal.shape[-1]) > 0) & suboptimal).any()


class Recorder:
    """Plays and scores the steps of one block of time. It lives inside the compiled loop."""

    def __init__(self, learner: Learner, environment: Environment, noise_key: Array, block: Array) -> None:
        self._learner, self._family, self._environment = learner, family_of(learner.mdp), environment
        # Any numbers for the rewards or the waits come after those for the transitions, which they leave unchanged.
        size = BLOCK * (2 if self._family.program.has_row_law else 1)
        self._noise = uniforms(numbered_key(noise_key, block), size)
        # Where the next episode starts, if one ends at each step.
        self._starts: Any = None
        if (layout := self._family.layout).episodic and layout.start_probs is not None:
            key = jax.random.fold_in(numbered_key(noise_key, block), 1)
            self._starts = jax.random.choice(key, layout.shape[0], (BLOCK,), p=layout.start_probs)

    def begin(self, position: Position, agent: AgentState) -> Position:
        suboptimal = is_suboptimal(agent.policy, self._environment)
        return position._replace(suboptimal=suboptimal, fault=fault_code(self._learner, agent))

    def step(self, position: Position, action: Array, clock: Clock) -> tuple[Position, Step]:
        row, at, layout, reward = (position.state, action), clock.time % BLOCK, self._family.layout, None
        tables: Any = self._environment
        slot = jnp.sum(self._noise[at] >= tables.thresholds[row])
        next_state = slot if layout.dense else jnp.asarray(layout.next_states)[*row, slot]
        stage = (clock.stage,) if layout.length else ()
        scores, duration, following = tables.scores[*stage, *row], None, next_state
        if layout.criterion:
            regret = scores[0] - tables.ahead[*stage, next_state]
            weight = layout.discount**clock.stage if layout.episodic and layout.discount < 1 else 1.0
            scores = jnp.where(np.arange(3) == 0, weight * regret, scores)
        if layout.episodic:
            start = layout.start_state if self._starts is None else self._starts[at]
            following = jnp.where(episode_goes_on(layout, clock.stage, next_state), next_state, start)
        if layout.timed:
            duration = -jnp.log1p(-self._noise[BLOCK + at]) * tables.waits[row]
            scores *= jnp.where(np.arange(3) == 0, duration, 1.0)
            position = position._replace(elapsed=position.elapsed + duration)
        elif len(self._noise) > BLOCK:
            (mean, sd), uniform = tables.rewards[row], self._noise[BLOCK + at]
            reward = jnp.where(sd < 0, uniform < mean, mean + sd * ndtri(uniform + 2.0**-53))
        position = position._replace(state=following, totals=position.totals + scores)
        return position, Step(*row, slot, next_state, reward, duration=duration)
