"""The simulated system that Algorithm 1 plays against: the environment's steps, and their scores."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri

from tsmdp_ppl._algorithm import Run, play_epoch
from tsmdp_ppl._evidence import terms
from tsmdp_ppl._evidence.history import STEP_WIDTH, Step, as_step, step_numbers
from tsmdp_ppl._io.runs_file import curves_of
from tsmdp_ppl._jax.flow import choose, repeat, replaced, taken
from tsmdp_ppl._jax.keys import (
    ENVIRONMENT_STREAM,
    LEARNER_STREAM,
    numbered_key,
    numbered_words,
    seed_words,
    uniforms,
)
from tsmdp_ppl._jax.trees import Static
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._layout.policy_forms import chances_of, is_stochastic
from tsmdp_ppl._learners.clock import begun, episode_goes_on, tick
from tsmdp_ppl._learners.diagnostics import fault_code
from tsmdp_ppl._learners.policies import drawn_action
from tsmdp_ppl._learners.strategy import Drawer
from tsmdp_ppl._run.environment import Environment

# Step t always uses the same uniform number, whatever the learner and however the run is cut into calls.
NOISE_STEPS = 1024  # whose numbers come from one key
MAX_CHECKPOINTS = 512


class Position(NamedTuple):
    """Where the system is, what the run has cost, and what the steps need besides."""

    state: Any  # []
    totals: Any  # [3] the regret, the suboptimal steps and the gap regret
    suboptimal: Any  # [] whether this epoch's policy has a suboptimal action
    policy_steps: Any  # [] those taken under such policies
    elapsed: Any  # [] the clock in continuous time, or None
    visits_before: Any  # [S, A] when this epoch began
    learner_words: Any  # [2] the raw key of the learner's stream
    noise_words: Any  # [2] that of the environment's
    recorded: Any  # [] how many checkpoints have been passed
    records: Any  # [MAX_CHECKPOINTS, ...] the curves at each
    delayed: Any  # [delay, STEP_WIDTH] the last steps, which the learner has yet to be told of; or None
    trail: Any  # [NOISE_STEPS, STEP_WIDTH] step t in row t % NOISE_STEPS, if the steps are kept; or None


def first_position(layout: Layout, seed: int, environment: Environment, delay: int, trail: bool) -> Position:
    return Position(
        state=environment.start,
        totals=np.zeros(3),
        suboptimal=False,
        policy_steps=0,
        elapsed=0.0 if layout.timed else None,
        visits_before=np.zeros(layout.allowed.shape, dtype=np.int64),
        learner_words=seed_words(seed, LEARNER_STREAM),
        noise_words=seed_words(seed, ENVIRONMENT_STREAM),
        recorded=0,
        records=np.zeros((MAX_CHECKPOINTS, len(curves_of(layout)))),
        delayed=np.zeros((delay, STEP_WIDTH)) if delay else None,
        trail=np.zeros((NOISE_STEPS, STEP_WIDTH)) if trail else None,
    )


class Course(NamedTuple):
    """What all the runs of a simulation have in common."""

    observer: Drawer | None  # if the learner's state follows each step
    layout: Layout
    rule: Static  # an `EpochRule`, and what tells it from others
    checkpoints: Array  # [MAX_CHECKPOINTS] ascending, with the horizon repeated to the end
    longest: Array  # [] the most steps in one call of `play`
    window: Static  # the steps whose noise is made at once, which divides `NOISE_STEPS`


def opened(layout: Layout, environment: Environment, run: Run) -> Run:
    """Take up the run's plan. If its last epoch has ended, a new one begins."""
    policy, position, worse = run.plan.policy, run.position, environment.scores[..., 1] > 0
    position = position._replace(
        suboptimal=((chances_of(policy, worse.shape[-1]) > 0) & worse).any(),
        visits_before=jnp.where(run.clock.ended, run.evidence.visits, position.visits_before),
    )
    clock = begun(run.clock)
    key, fault = numbered_words(position.learner_words, clock.epochs), fault_code(layout, run.plan, run.fault)
    return run._replace(key=key, fault=fault, clock=clock, position=position)


def scored(
    advance: Callable[["Simulator", Run, Array], Run],
    goes_on: Callable[[Run], Any],
    course: Course,
    environment: Environment,
    run: Run,
    stop: Array,
) -> Run:
    """Call `advance` until `stop`, while `goes_on` holds. Between its calls, make noise and record the curves."""

    def until(end: Array, change: Callable[[Run], Run], run: Run) -> Run:
        return repeat(lambda run: (run.clock.time < end) & goes_on(run), change, run)

    def with_new_noise(run: Run) -> Run:
        end = jnp.minimum((run.clock.time // course.window.value + 1) * course.window.value, stop)
        return until(end, functools.partial(to_checkpoint, Simulator(course, environment, run), end), run)

    def to_checkpoint(simulator: Simulator, end: Array, run: Run) -> Run:
        checkpoint = course.checkpoints[run.position.recorded]
        run = advance(simulator, run, jnp.minimum(end, checkpoint))
        position, clock = run.position, run.clock
        curves = position.totals, position.policy_steps, clock.epochs, position.elapsed, clock.episodes
        records = replaced(position.records, (position.recorded,), jnp.hstack(jax.tree.leaves(curves)))
        recorded = position.recorded + (clock.time == checkpoint)
        return run._replace(position=position._replace(records=records, recorded=recorded))

    return until(stop, with_new_noise, run)


class Simulator:
    """Plays and scores the steps that share the run's present noise. It lives inside compiled code."""

    def __init__(self, course: Course, environment: Environment, run: Run) -> None:
        self._course, self._layout, self._environment = course, course.layout, environment
        key = numbered_key(run.position.noise_words, run.clock.time // NOISE_STEPS)
        # Any numbers for the rewards or the waits come after those for the transitions, which they leave unchanged.
        window = course.window.value
        first = run.clock.time % NOISE_STEPS // window * window
        self._noise, self._more_noise = (uniforms(key, window, first + offset) for offset in (0, NOISE_STEPS))
        # Where the next episode starts, if one ends at each step.
        self._starts: Any = None
        if (layout := course.layout).episodic and layout.start_probs is not None:
            key = jax.random.fold_in(key, 1)
            self._starts = jax.random.choice(key, layout.shape[0], (NOISE_STEPS,), p=layout.start_probs)

    def play(self, run: Run, stop: Array) -> Run:
        before, run = run.clock.time, play_epoch(self, run, stop)
        policy_steps = run.position.policy_steps + run.position.suboptimal * (run.clock.time - before)
        return run._replace(position=run.position._replace(policy_steps=policy_steps))

    def action(self, run: Run) -> Array:
        policy, position, clock = run.plan.policy, run.position, run.clock
        chosen = taken(policy, *[clock.stage] * bool(self._layout.length), position.state)
        return drawn_action(chosen, position.learner_words, clock.time) if is_stochastic(policy) else chosen

    def step(self, run: Run, action: Array) -> tuple[Run, Step]:
        position, clock, layout, reward = run.position, run.clock, self._layout, None
        row, at, place = (
            (position.state, action),
            clock.time & (self._course.window.value - 1),  # the remainder, as the window is a power of two
            clock.time % NOISE_STEPS,
        )
        tables: Any = self._environment
        slot = jnp.sum(taken(self._noise, at) >= taken(tables.thresholds, *row))
        next_state = slot if layout.dense else taken(layout.next_states, *row, slot)
        stage = (clock.stage,) if layout.length else ()
        scores, duration, following = taken(tables.scores, *stage, *row), None, next_state
        if layout.criterion:
            regret = scores[0] - tables.ahead[*stage, next_state]
            weight = layout.discount**clock.stage if layout.episodic and layout.discount < 1 else 1.0
            scores = jnp.where(np.arange(3) == 0, weight * regret, scores)
        if layout.episodic:
            start = layout.start_state if self._starts is None else self._starts[place]
            following = jnp.where(episode_goes_on(layout, clock.stage, next_state), next_state, start)
        if layout.timed:
            duration = -jnp.log1p(-self._more_noise[at]) * tables.waits[row]
            scores *= jnp.where(np.arange(3) == 0, duration, 1.0) if layout.ticks else 1.0
            position = position._replace(elapsed=position.elapsed + duration)
        elif run.evidence.rewards is not None:
            (mean, sd), number = tables.rewards[row], self._more_noise[at]
            reward = jnp.where(sd < 0, number < mean, mean + sd * ndtri(number + 2.0**-53))
        step = Step(*row, slot, next_state, reward, duration=duration)
        if position.trail is not None:
            position = position._replace(trail=replaced(position.trail, (place,), step_numbers(step)))
        return run._replace(
            position=position._replace(state=following, totals=position.totals + scores)
        ), step

    def update(self, run: Run, step: Step) -> Run:
        """The clock follows `step`. The learner learns from it too or, under a delay, from an earlier one."""
        position, memory, reached, arrived = run.position, run.memory, step.next_state, True
        if (delayed := position.delayed) is not None:
            place, arrived = run.clock.time % len(delayed), run.clock.time >= len(delayed)
            position = position._replace(delayed=replaced(delayed, (place,), step_numbers(step)))
            step = as_step(delayed[place], run.evidence)
        if (observer := self._course.observer) is not None:
            memory = observer.observe(memory, step)
            if delayed is not None:
                memory = choose(arrived, memory, run.memory)
        evidence, row = terms.add(run.evidence, step, 1 * arrived), (step.state, step.action)
        rule = self._course.rule.value[-1]
        clock = tick(
            rule, self._layout, run.clock, reached, evidence.visits[row], position.visits_before[row]
        )
        clock = clock._replace(ended=jnp.asarray(clock.ended, dtype=bool))
        return run._replace(memory=memory, evidence=evidence, clock=clock, position=position)
