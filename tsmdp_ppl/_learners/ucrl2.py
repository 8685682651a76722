"""UCRL2 (Jaksch, Ortner and Auer, 2010)."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._learners.optimism import Optimist, Plausible

# Up to this many slots, comparing all pairs in a row is faster than sorting it.
_FEW_SLOTS = 64


@dataclasses.dataclass(frozen=True)
class UCRL2(Optimist):
    """Each epoch, play the optimal policy of the best MDP whose rows are all within reach of the counts.

    It is told the rewards and each row's possible successors, and nothing of how the rows are related. In
    continuous time, a row's rate of jumps may also be off by a factor of 1 + its radius, up to 3.

    Args:
        delta: the confidence parameter.
        scale: multiplies the published L1 radius, sqrt(14 S log(2 A t / delta) / visits).
    """

    def _plausible(self, history: History, estimate: Array, time: Array) -> Plausible:
        level = 14 * self.mdp.num_states * jnp.log(2 * self.mdp.num_actions * time / self.delta)
        radius = self.scale * jnp.sqrt(level / jnp.maximum(history.visits, 1))
        movable, possible = jnp.where(history.visits > 0, radius / 2, 1.0), self._successors(history)
        return Plausible(
            lambda values, sizes: (optimistic_means(estimate, movable, values, possible), sizes), movable
        )


def optimistic_means(estimate: Array, movable: Array, values: Array, possible: Any) -> Array:
    """Return `[S, A]`: the highest mean of `values[S, A, K]`, when up to `movable[S, A]` of a row's mass may move."""
    values = jnp.where(possible, values, values.min())
    # Mass goes to the best successor, and is taken from the worst ones.
    kept = estimate - jnp.clip(movable[..., None] - _mass_below(estimate, values), 0.0, estimate)
    best = values.max(axis=-1)
    return best - jnp.sum(kept * (best[..., None] - values), axis=-1)


def _mass_below(estimate: Array, values: Array) -> Array:
    """Return `[S, A, K]`: the mass of the slots that come earlier, when a row is ordered by value and then by slot."""
    slots = values.shape[-1]
    if slots <= _FEW_SLOTS:
        own, other = values[..., None, :], values[..., :, None]
        earlier = (other < own) | ((other == own) & np.tri(slots, k=-1, dtype=bool).T)
        return jnp.sum(jnp.where(earlier, estimate[..., None], 0.0), axis=-2)
    order = jnp.argsort(values, axis=-1)
    ordered = jnp.take_along_axis(estimate, order, axis=-1)
    return jnp.put_along_axis(estimate, order, jnp.cumsum(ordered, axis=-1) - ordered, axis=-1, inplace=False)
