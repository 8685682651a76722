"""KL-UCRL (Filippi, Cappé and Garivier, 2010)."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._learners.optimism import Optimist, Plausible, bisect


@dataclasses.dataclass(frozen=True)
class KLUCRL(Optimist):
    """`UCRL2`, with each row's plausible laws in a Kullback-Leibler ball around its counts. It is told the same.

    Args:
        delta: the confidence parameter.
        scale: multiplies the square root of the ball's radius, which is that of the paper's Theorem 1 with the
            current time for its horizon.
    """

    def _plausible(self, history: History, estimate: Array, time: Array) -> Plausible:
        states, log_time = self.mdp.num_states, jnp.log(jnp.maximum(time, 2))
        level = 1 + jnp.log(2 * states**2 * self.mdp.num_actions * log_time / self.delta)
        shifted = level + 1 / log_time
        radius = states * (level + jnp.log(shifted) * (1 + 1 / shifted)) / jnp.maximum(history.visits, 1)
        radius, possible = self.scale**2 * radius, self._successors(history)
        # By Pinsker's inequality, no more than sqrt(radius / 2) of the mass can move.
        return Plausible(
            lambda values, sizes: (means_within(estimate, radius, values, possible), sizes),
            jnp.sqrt(radius / 2),
        )


def means_within(estimate: Array, radius: Array, values: Array, possible: Any) -> Array:
    """Return `[S, A]`: the highest mean of `values[S, A, K]` under a law q with KL(estimate, q) <= radius.

    With d the shortfall of each value from the best, the dual problem makes the mean's shortfall the largest
    x (exp(E log(1 + d / x) - radius) - 1) over x > 0. That is concave in x, and its slope has the sign of `excess`.
    """
    best = jnp.where(possible, values, values.min()).max(axis=-1)
    shortfalls = jnp.where(estimate > 0, best[..., None] - values, 0.0)
    unit = jnp.maximum(shortfalls.max(axis=-1), 1e-100)
    shortfalls /= unit[..., None]

    def excess(log_x: Array) -> Array:
        ratios = shortfalls * jnp.exp(-log_x)[..., None]
        mean_log = jnp.sum(estimate * jnp.log1p(ratios), axis=-1)
        return mean_log + jnp.log(jnp.sum(estimate / (1 + ratios), axis=-1)) - radius

    x = jnp.exp(
        bisect(lambda log_x: excess(log_x) > 0, jnp.full_like(unit, -30), jnp.full_like(unit, 18), 18)
    )
    mean_log = jnp.sum(estimate * jnp.log1p(shortfalls / x[..., None]), axis=-1)
    return best - unit * jnp.maximum(x * jnp.expm1(mean_log - radius), 0.0)
