"""Algorithm 1 against a simulated MDP, as one compiled loop that can stop and resume at any step."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from tsmdp_ppl._base.compiler import jit
from tsmdp_ppl._base.errors import Fault
from tsmdp_ppl._base.flow import when
from tsmdp_ppl._base.precision import seed_words
from tsmdp_ppl._drivers import progress as epochs
from tsmdp_ppl._drivers.progress import ENVIRONMENT_STREAM, Progress
from tsmdp_ppl._drivers.world import SCORES, World
from tsmdp_ppl._learners.base import Learner, Step

MAX_CHECKPOINTS = 512
# Step t always uses the same uniform number, whatever the learner and however the run is cut into chunks.
_BLOCK = 1024
# In a batch, every run waits for the longest stretch.
_STRETCH_IN_A_BATCH = 16


class Run(NamedTuple):
    progress: Progress
    state: Array  # []
    totals: Array  # [4] SCORES so far
    suboptimal: Array  # [] whether this epoch's policy has a suboptimal action
    fault: Array  # []
    recorded: Array  # [] how many checkpoints have been passed
    records: Array  # [MAX_CHECKPOINTS, 5] the totals and the number of epochs at each
    noise_key: Array  # [2]


Advance = Callable[[Run, World, Any, Any], Run]
_Budgeted = tuple[Run, Array]  # and the stretches that are left


def start(learner: Learner, seed: int) -> Run:
    blank: Any = (learner.mdp.start_state, np.zeros(len(SCORES)), False, Fault.NONE.value, 0)
    fields = (*blank, np.zeros((MAX_CHECKPOINTS, len(SCORES) + 1)), seed_words(seed, ENVIRONMENT_STREAM))
    return Run._make([epochs.start(learner, seed), *map(np.asarray, fields)])


def compiled(learner: Learner, run: Run, world: World) -> Advance:
    """`advance` for this learner, and for one run or a stack of them, whatever the horizon, truth or seed."""
    name = ("advance", run.state.shape)
    if name not in learner._cache:
        function: Advance = functools.partial(advance, learner, _BLOCK)
        if run.state.shape:
            function = jax.vmap(functools.partial(advance, learner, _STRETCH_IN_A_BATCH), (0, 0, None, None))
        arguments = (run, world, np.zeros(MAX_CHECKPOINTS, dtype=np.int64), np.int64(0))
        learner._cache[name] = jit(function).lower(*arguments).compile()
    return learner._cache[name]


def advance(
    learner: Learner, longest: int, run: Run, world: World, checkpoints: Array, stretches: Array
) -> Run:
    """Play on, for at most this many stretches.

    A stretch ends with an epoch, a block or a checkpoint, or after `longest` steps.
    `checkpoints[MAX_CHECKPOINTS]` ascend, and repeat the horizon to the end.
    """

    def repeat(play: Callable[[_Budgeted], _Budgeted], stop: Array, carry: _Budgeted) -> _Budgeted:
        def may_go_on(carry: _Budgeted) -> Array:
            run, left = carry
            return (run.progress.clock.time < stop) & (left > 0) & (run.fault == Fault.NONE)

        return lax.while_loop(may_go_on, play, carry)

    def block(carry: _Budgeted) -> _Budgeted:
        number = carry[0].progress.clock.time // _BLOCK
        # Any numbers for the rewards come after those for the transitions, which they leave unchanged.
        size = _BLOCK * (2 if learner.mdp._program.reward_law else 1)
        noise = jax.random.uniform(epochs.numbered_key(run.noise_key, number), (size,))
        end = jnp.minimum((number + 1) * _BLOCK, checkpoints[-1])
        return repeat(functools.partial(to_checkpoint, noise, end), end, carry)

    def to_checkpoint(noise: Array, end: Array, carry: _Budgeted) -> _Budgeted:
        checkpoint = checkpoints[carry[0].recorded]
        stop = jnp.minimum(end, checkpoint)
        run, left = repeat(functools.partial(stretch, noise, stop), stop, carry)
        record = jnp.append(run.totals, run.progress.clock.epochs)
        records = lax.dynamic_update_index_in_dim(run.records, record, run.recorded, 0)
        passed = run.progress.clock.time == checkpoint
        return run._replace(records=records, recorded=run.recorded + passed), left

    def stretch(noise: Array, stop: Array, carry: _Budgeted) -> _Budgeted:
        run, left = carry
        until = jnp.minimum(stop, run.progress.clock.time + longest)
        return _play_epoch(learner, run, world, noise, until), left - 1

    return repeat(block, checkpoints[-1], (run, stretches))[0]


def _play_epoch(learner: Learner, run: Run, world: World, noise: Array, stop: Array) -> Run:
    """One pass of Algorithm 1's outer loop, or as much of it as comes before time `stop`."""
    next_states, thresholds, scores = map(
        jnp.asarray, (learner.mdp.next_states, world.thresholds, world.scores)
    )

    def begin(run: Run) -> Run:
        # 1. Sample theta_k from the posterior.  2. Set C_k to the optimal policy for theta_k.
        progress = epochs.begin_epoch(learner, run.progress)
        suboptimal = jnp.any(scores[jnp.arange(len(scores)), progress.policy, 1] > 0)
        return run._replace(
            progress=progress, suboptimal=suboptimal, fault=epochs.fault_code(learner, progress)
        )

    def step(carry: tuple[Progress, Array, Array]) -> tuple[Progress, Array, Array]:
        progress, state, totals = carry
        # 3(a). Play the action C_k(S_t).
        action = progress.policy[state]
        # 3(b). Observe the next state and the reward.
        at = progress.clock.time % _BLOCK
        slot = jnp.sum(noise[at] >= thresholds[state, action])
        next_state = slot if learner.mdp._layout.dense else next_states[state, action, slot]
        reward = _reward(world, state, action, noise[_BLOCK + at]) if len(noise) > _BLOCK else None
        # 3(c). Update the posterior.  3(d). Advance t.
        progress = epochs.observe(learner, progress, Step(state, action, slot, next_state, reward))
        return progress, next_state, totals + scores[state, action]

    def in_epoch(carry: tuple[Progress, Array, Array]) -> Array:
        return ~carry[0].clock.ended & (carry[0].clock.time < stop)

    run = when(run.progress.clock.ended, begin, run)
    # 3. Repeat until t = t_k.
    progress, state, totals = lax.while_loop(in_epoch, step, (run.progress, run.state, run.totals[:3]))
    under_policy = run.totals[3] + run.suboptimal * (progress.clock.time - run.progress.clock.time)
    return run._replace(progress=progress, state=state, totals=jnp.append(totals, under_policy))


def _reward(world: World, state: Array, action: Array, uniform: Array) -> Array:
    mean, sd = jnp.asarray(world.rewards)[state, action]
    return jnp.where(sd < 0, uniform < mean, mean + sd * ndtri(uniform + 2.0**-53))
