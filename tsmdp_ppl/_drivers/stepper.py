"""A learner's functions, compiled to be called by an agent between epochs."""

import functools
from collections.abc import Sequence

import jax
import numpy as np
from jax import Array, lax

from tsmdp_ppl._base.compiler import jit
from tsmdp_ppl._base.precision import float64
from tsmdp_ppl._drivers import progress as epochs
from tsmdp_ppl._drivers.progress import Progress
from tsmdp_ppl._learners.base import History, Learner, Step

MAX_STEPS = 256


@float64
def catch_up(
    learner: Learner,
    progress: Progress,
    steps: Sequence[tuple[float, ...]],
    *,
    begin: bool = False,
    batch: History | None = None,
) -> Progress:
    """Observe up to `MAX_STEPS` steps of one epoch. With `begin`, then add `batch` and begin the next."""
    table = np.zeros((MAX_STEPS, len(Step._fields)))
    table[: len(steps)] = np.reshape(steps, (-1, len(Step._fields)))
    batch = jax.tree.map(np.zeros_like, progress.history) if batch is None else batch
    arguments = (progress, table, np.int64(len(steps)), batch, np.bool_(begin))
    if "catch_up" not in learner._cache:
        learner._cache["catch_up"] = jit(functools.partial(_catch_up, learner)).lower(*arguments).compile()
    return jax.tree.map(np.asarray, learner._cache["catch_up"](*arguments))


def _catch_up(
    learner: Learner, progress: Progress, steps: Array, size: Array, batch: History, begin: Array
) -> Progress:
    def observe(index: Array, progress: Progress) -> Progress:
        state, action, slot, next_state = steps[index, :-1].astype(int)
        reward = steps[index, -1] if learner.mdp._program.reward_law else None
        return epochs.observe(learner, progress, Step(state, action, slot, next_state, reward))

    progress = lax.fori_loop(0, size, observe, progress)
    return lax.cond(
        begin, lambda: epochs.begin_epoch(learner, epochs.absorb(learner, progress, batch)), lambda: progress
    )
