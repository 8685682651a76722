"""Algorithm 1 against a simulated MDP, as one compiled loop that can stop and resume at any step."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from tsmdp_ppl._base.errors import Fault
from tsmdp_ppl._base.precision import seed_words
from tsmdp_ppl._drivers import progress as epochs
from tsmdp_ppl._drivers.progress import ENVIRONMENT_STREAM, Progress
from tsmdp_ppl._drivers.world import SCORES, World
from tsmdp_ppl._learners.base import Learner, Step

MAX_CHECKPOINTS = 512
# Step t always uses the same uniform number, whatever the learner and however the run is cut into chunks.
_BLOCK = 1024


class Run(NamedTuple):
    progress: Progress
    state: Array  # []
    totals: Array  # [4] SCORES so far
    recorded: Array  # [] how many checkpoints have been passed
    records: Array  # [MAX_CHECKPOINTS, 5] the totals and the number of epochs at each
    noise_key: Array  # [2]


def start(learner: Learner, seed: int) -> Run:
    run = (
        epochs.start(learner, seed),
        learner.mdp.start_state,
        np.zeros(len(SCORES)),
        0,
        np.zeros((MAX_CHECKPOINTS, len(SCORES) + 1)),
        seed_words(seed, ENVIRONMENT_STREAM),
    )
    return Run(*jax.tree.map(np.asarray, run))


def compiled(learner: Learner, run: Run, world: World) -> Callable[[Run, World, Any, Any], Run]:
    """`advance` for this learner. It is compiled once, whatever the horizon, truth or seed."""
    if "advance" not in learner._cache:
        arguments = (run, world, np.zeros(MAX_CHECKPOINTS, dtype=np.int64), np.int64(0))
        learner._cache["advance"] = jax.jit(functools.partial(advance, learner)).lower(*arguments).compile()
    return learner._cache["advance"]


def advance(learner: Learner, run: Run, world: World, checkpoints: Array, stretches: Array) -> Run:
    """Play on, for at most this many stretches. A stretch ends with an epoch, a block or a checkpoint.

    `checkpoints[MAX_CHECKPOINTS]` ascend, and repeat the horizon to the end.
    """

    def block(carry: tuple[Run, Array]) -> tuple[Run, Array]:
        run, _ = carry
        number = run.progress.clock.time // _BLOCK
        # Any numbers for the rewards come after those for the transitions, which they leave unchanged.
        size = _BLOCK * (2 if learner.mdp._program.reward_law else 1)
        noise = jax.random.uniform(epochs.numbered_key(run.noise_key, number), (size,))
        stop = jnp.minimum((number + 1) * _BLOCK, checkpoints[run.recorded])
        run, left = lax.while_loop(
            lambda carry: may_go_on(carry, stop),
            lambda carry: (_play_epoch(learner, carry[0], world, noise, stop), carry[1] - 1),
            carry,
        )
        record = jnp.append(run.totals, run.progress.clock.epochs)
        passed = run.progress.clock.time == checkpoints[run.recorded]
        records = lax.dynamic_update_index_in_dim(run.records, record, run.recorded, 0)
        return run._replace(records=records, recorded=run.recorded + passed), left

    def may_go_on(carry: tuple[Run, Array], stop: Array) -> Array:
        run, left = carry
        return (
            (run.progress.clock.time < stop)
            & (left > 0)
            & (epochs.fault_code(learner, run.progress) == Fault.NONE)
        )

    return lax.while_loop(lambda carry: may_go_on(carry, checkpoints[-1]), block, (run, stretches))[0]


def _play_epoch(learner: Learner, run: Run, world: World, noise: Array, stop: Array) -> Run:
    """One pass of Algorithm 1's outer loop, or as much of it as comes before time `stop`."""
    next_states, thresholds, scores = map(
        jnp.asarray, (learner.mdp.next_states, world.thresholds, world.scores)
    )

    # 1. Sample theta_k from the posterior.  2. Set C_k to the optimal policy for theta_k.
    progress = lax.cond(
        run.progress.clock.ended, lambda p: epochs.begin_epoch(learner, p), lambda p: p, run.progress
    )

    def step(carry: tuple[Progress, Array, Array]) -> tuple[Progress, Array, Array]:
        progress, state, totals = carry
        # 3(a). Play the action C_k(S_t).
        action = progress.policy[state]
        # 3(b). Observe the next state and the reward.
        slot = jnp.sum(noise[progress.clock.time % _BLOCK] >= thresholds[state, action])
        next_state = slot if learner.mdp._layout.dense else next_states[state, action, slot]
        reward = (
            _reward(world, state, action, noise[_BLOCK + progress.clock.time % _BLOCK])
            if len(noise) > _BLOCK
            else None
        )
        # 3(c). Update the posterior.  3(d). Advance t.
        progress = epochs.observe(learner, progress, Step(state, action, slot, next_state, reward))
        return progress, next_state, totals + scores[state, action]

    def in_epoch(carry: tuple[Progress, Array, Array]) -> Array:
        return ~carry[0].clock.ended & (carry[0].clock.time < stop)

    # 3. Repeat until t = t_k.
    progress, state, totals = lax.while_loop(in_epoch, step, (progress, run.state, run.totals[:3]))
    suboptimal = scores[jnp.arange(len(scores)), progress.policy, 1].max()
    under_policy = run.totals[3] + suboptimal * (progress.clock.time - run.progress.clock.time)
    return run._replace(progress=progress, state=state, totals=jnp.append(totals, under_policy))


def _reward(world: World, state: Array, action: Array, uniform: Array) -> Array:
    mean, sd = jnp.asarray(world.rewards)[state, action]
    return jnp.where(sd < 0, uniform < mean, mean + sd * ndtri(uniform + 2.0**-53))
