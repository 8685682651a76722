"""A learner's state with its data and its clock, and the two things that change it: a new epoch, and a step."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._learners.base import Learner, rule_of
from tsmdp_ppl._learners.epochs import Epoch, EpochRule
from tsmdp_ppl._learners.known_rewards import informed
from tsmdp_ppl._learners.policies import conformed, drawn_action, is_stochastic
from tsmdp_ppl._model.data import STEP_WIDTH, History, Step, as_step, empty_history, step_numbers
from tsmdp_ppl._model.layout import Layout
from tsmdp_ppl._model.rewards import statistics_of
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._planning.members import Plan
from tsmdp_ppl._sampling.draws import numbered_key
from tsmdp_ppl._util.flow import added, nodes
from tsmdp_ppl._util.memo import memoized
from tsmdp_ppl._util.precision import seed_key, seed_words, to_numpy
from tsmdp_ppl._util.users_code import is_library

# A seed's independent random streams. Each later truth of a run that changes takes one of those after the last.
LEARNER_STREAM, ENVIRONMENT_STREAM, TRUTH_STREAM, START_STREAM = range(4)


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


class AgentState(NamedTuple):
    memory: Any  # the learner's own state
    policy: Array  # [S] actions or [S, A] chances, after an axis for the stage where episodes have a length
    history: History
    visits_before: Array  # [S, A] when this epoch began
    clock: Clock
    key: Any  # [2] raw words; with the epoch's number, they give the epoch's key
    unverified_plans: (
        Array  # [] 1 if one of this epoch's was not verified; -1 if the learner has shown no `Plan`
    )
    delayed: Any = None  # [delay, 5] the last steps, which the learner has yet to be told of

    def action(self, state: Array) -> Array:
        return action_of(self.policy, state, self.clock, self.key)


def action_of(policy: Array, state: Array, clock: Clock, words: Array) -> Array:
    staged = policy.ndim > 1 + is_stochastic(policy)
    chosen = policy[clock.stage, state] if staged else policy[state]
    return drawn_action(chosen, words, clock.time) if is_stochastic(policy) else chosen


def start(learner: Learner, seed: int, delay: int = 0) -> AgentState:
    delayed = np.zeros((delay, STEP_WIDTH)) if delay else None
    return _blank(learner)._replace(key=seed_words(seed, LEARNER_STREAM), delayed=delayed)


@memoized
def _blank(learner: Learner) -> AgentState:
    family = family_of(learner.mdp)
    history, policy = empty_history(family), np.zeros(family.layout.policy_shape, dtype=int)
    clock = Clock._make([0] * 6 + [True] + [0 if family.layout.episodic else None] * 2)
    # Through NumPy, so that no leaf is weakly typed and every later state has these same types.
    agent = to_numpy(
        AgentState._make([learner.start(), policy, history, history.visits, clock, None, -1, None])
    )
    if is_library(type(learner).begin_epoch.__module__):
        return agent
    # Only a trace tells which form a user's policy has.
    memory = informed(learner, agent.memory, np.zeros(family.layout.allowed.shape))
    form = jax.eval_shape(lambda *given: _next_policy(learner, *given)[2], memory, agent.history, seed_key(0))
    return agent._replace(policy=np.zeros(form.shape, form.dtype))  # type: ignore[arg-type]


def _next_policy(learner: Learner, memory: Any, history: History, key: Array) -> tuple[Any, Any, Array]:
    memory, chosen = learner.begin_epoch(memory, history, key)
    policy = chosen.policy if isinstance(chosen, Plan) else chosen
    return memory, chosen, conformed(family_of(learner.mdp).layout, policy)


def begin_epoch(learner: Learner, agent: AgentState) -> AgentState:
    clock, unverified = agent.clock, agent.unverified_plans
    key = numbered_key(agent.key, clock.epochs)
    memory, chosen, policy = _next_policy(learner, agent.memory, agent.history, key)
    if plans := nodes((memory, chosen), Plan):
        unverified = (~jnp.stack([jnp.all(plan.verified) for plan in plans]).all()).astype(unverified.dtype)
    clock = clock._replace(
        epochs=clock.epochs + 1,
        length=jnp.zeros_like(clock.length),
        previous_length=jnp.where(clock.length > 0, clock.length, clock.previous_length),
        longest_length=jnp.maximum(clock.longest_length, clock.length),
        ended=jnp.array(False),
    )
    return agent._replace(
        memory=memory,
        policy=policy,
        visits_before=agent.history.visits,
        clock=clock,
        unverified_plans=unverified,
    )


def update(learner: Learner, agent: AgentState, step: Step) -> AgentState:
    """The clock follows `step`. The learner learns from it too or, under a delay, from an earlier one."""
    reached, arrived = step.next_state, None
    if agent.delayed is not None:
        place, arrived = agent.clock.time % len(agent.delayed), agent.clock.time >= len(agent.delayed)
        waiting = lax.dynamic_update_index_in_dim(agent.delayed, step_numbers(step), place, 0)
        agent, step = agent._replace(delayed=waiting), as_step(agent.delayed[place], agent.history)
    history, memory = _with_step(agent.history, step, arrived), learner.observe(agent.memory, step)
    if arrived is not None:
        memory = jax.tree.map(
            lambda new, old: old if new is old else jnp.where(arrived, new, old), memory, agent.memory
        )
    rule, layout, row = rule_of(learner), family_of(learner.mdp).layout, (step.state, step.action)
    clock = tick(rule, layout, agent.clock, reached, history.visits[row], agent.visits_before[row])
    clock = clock._replace(ended=jnp.asarray(clock.ended, dtype=bool))
    return agent._replace(memory=memory, history=history, clock=clock)


def _with_step(history: History, step: Step, arrived: Array | None) -> History:
    row, (counts, visits, rewards, times) = (step.state, step.action), history
    weight = 1 if arrived is None else 1 * arrived
    if rewards is not None and step.reward is not None:
        rewards = added(rewards, row, weight * statistics_of(step.reward))
    if step.duration is not None:
        times = added(times, row, weight * step.duration)
    return History(added(counts, (*row, step.slot), weight), added(visits, row, weight), rewards, times)


def tick(
    rule: EpochRule, layout: Layout, clock: Clock, next_state: Any, visits: Any, visits_before: Any
) -> Clock:
    """The clock after a step. It works on plain ints too, so an agent can tell when an epoch ends without JAX."""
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
    """After a step that was taken at this `stage`."""
    alive = (
        not layout.terminal[next_state]
        if isinstance(next_state, int)
        else jnp.asarray(~layout.terminal)[next_state]
    )
    return alive if layout.length is None else alive & (stage + 1 < layout.length)
