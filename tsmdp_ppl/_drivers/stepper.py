"""A learner's functions, compiled to be called by an agent between epochs."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._base.precision import float64
from tsmdp_ppl._drivers import progress as epochs
from tsmdp_ppl._drivers.progress import Progress
from tsmdp_ppl._learners.base import Learner, Step

MAX_STEPS = 256


@float64
def catch_up(
    learner: Learner,
    progress: Progress,
    steps: Sequence[tuple[int, ...]],
    *,
    begin: bool = False,
    counts: np.ndarray | None = None,
) -> Progress:
    """Observe up to `MAX_STEPS` steps of one epoch. With `begin`, then add `counts` and begin the next."""
    table = np.zeros((MAX_STEPS, len(Step._fields)), dtype=np.int64)
    table[: len(steps)] = np.reshape(steps, (-1, len(Step._fields)))
    batch = np.zeros_like(progress.history.counts) if counts is None else counts
    arguments = (progress, table, np.int64(len(steps)), batch, np.bool_(begin))
    if "catch_up" not in learner._cache:
        learner._cache["catch_up"] = (
            jax.jit(functools.partial(_catch_up, learner)).lower(*arguments).compile()
        )
    return jax.tree.map(np.asarray, learner._cache["catch_up"](*arguments))


def _catch_up(
    learner: Learner, progress: Progress, steps: Array, size: Array, counts: Array, begin: Array
) -> Progress:
    def observe(index: Array, progress: Progress) -> Progress:
        return epochs.observe(learner, progress, Step(*jnp.unstack(steps[index])))

    progress = lax.fori_loop(0, size, observe, progress)
    return lax.cond(
        begin, lambda: epochs.begin_epoch(learner, epochs.absorb(learner, progress, counts)), lambda: progress
    )
