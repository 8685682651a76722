"""Random draws that an epoch makes so often that `jax.random`'s own would dominate its cost."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._jax.keys import uniform

_FEW_WEIGHTS = 16
_UNDER_ONE = 1 - 2.0**-52


def locate(share: Array, weights: Array) -> tuple[Array, Array]:
    """Return the entry in which the running sum passes `share` of the total, and how far into that entry.

    It finds a group of entries first, which is far quicker than XLA's running sum over all of them.
    """
    size = len(weights)
    if size > _FEW_WEIGHTS:
        width = min(_FEW_WEIGHTS, math.isqrt(size) + 1)
        groups = jnp.pad(weights, (0, -size % width)).reshape(-1, width)
        group, share = locate(share, groups.sum(axis=1))
        index, share = locate(share, groups[group])
        return group * width + index, share
    running = jnp.sum(jnp.where(np.tri(size, dtype=bool), weights, 0.0), axis=1)
    reached = share * running[-1]
    index = jnp.argmax((running > reached) & (weights > 0))
    return index, jnp.clip(1 - (running[index] - reached) / weights[index], 0, _UNDER_ONE)


def draw_index(key: Array, log_weights: Array) -> Array:
    """Return an index with probability proportional to exp(log_weights), from one uniform number."""
    return locate(uniform(key), jnp.exp(log_weights - log_weights.max()))[0]


def log_gammas(key: Array, shapes: Array, *, any_under_one: bool) -> Array:
    """Return the logs of independent Gamma(`shapes`) numbers, by the rejection method of Marsaglia and Tsang (2000).

    In logs, since a draw with a small shape underflows. `jax.random.loggamma` draws one entry at a time.
    """
    rounds_key, exponential_key, boost_key = jax.random.split(key, 3)
    levels = jnp.where(shapes < 1, shapes + 1, shapes).ravel() - 1 / 3
    room = min(shapes.size, max(128, shapes.size // 8))

    def fill_some(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        """Try once for the first few entries that are still NaN. Under 5% of tries are rejected."""
        drawn, number = carry
        (missing,) = jnp.nonzero(jnp.isnan(drawn), size=room, fill_value=len(drawn))
        normal_key, uniform_key = jax.random.split(jax.random.fold_in(rounds_key, number))
        level, normal = levels[missing], jax.random.normal(normal_key, (room,))
        step = normal / jnp.sqrt(9 * level)
        log_cube = 3 * jnp.log1p(jnp.maximum(step, -1))
        log_ratio = normal**2 / 2 + level * (log_cube - step * (3 + step * (3 + step)))
        accepted = jax.random.uniform(uniform_key, (room,)) < jnp.exp(log_ratio)
        found = jnp.where(accepted, jnp.log(level) + log_cube, jnp.nan)
        return drawn.at[missing].set(found, mode="drop"), number + 1

    # Under a flat prior most shapes are 1, and those draws are simply exponential.
    first = jnp.where(shapes == 1, jnp.log(jax.random.exponential(exponential_key, shapes.shape)), jnp.nan)
    drawn, _ = lax.while_loop(
        lambda carry: jnp.isnan(carry[0]).any(), fill_some, (first.ravel(), jnp.array(0))
    )
    result = drawn.reshape(shapes.shape)
    if any_under_one:
        # Gamma(a) is Gamma(a + 1) times a uniform number to the power 1 / a.
        result -= (shapes < 1) * jax.random.exponential(boost_key, shapes.shape) / shapes
    return result
