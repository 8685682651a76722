"""Random draws that an epoch makes so often that `jax.random`'s own would dominate its cost."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_FEW_WEIGHTS = 16
_UNDER_ONE = 1 - 2.0**-52


def uniform(key: Array) -> Array:
    """A number in [0, 1), read off `key`, which must come from `split` or `fold_in` and have no other use."""
    high, low = jax.random.key_data(key)
    return (high * 2.0**20 + (low >> 12)) * 2.0**-52


def locate(share: Array, weights: Array) -> tuple[Array, Array]:
    """The entry in which the running sum passes `share` of the total, and how far into that entry.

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


def log_gammas(key: Array, shapes: Array, *, any_under_one: bool) -> Array:
    """The logs of independent Gamma(`shapes`) numbers, by the rejection method of Marsaglia and Tsang (2000).

    In logs, since a draw with a small shape underflows. `jax.random.loggamma` draws one entry at a time.
    """
    rounds_key, boost_key = jax.random.split(key)
    level = jnp.where(shapes < 1, shapes + 1, shapes).ravel() - 1 / 3

    def candidates(key: Array, level: Array) -> Array:
        """A draw for each level, or NaN for the few, under 5%, that are rejected."""
        normal_key, uniform_key = jax.random.split(key)
        normal = jax.random.normal(normal_key, level.shape)
        step = normal / jnp.sqrt(9 * level)
        log_cube = 3 * jnp.log1p(jnp.maximum(step, -1))
        log_ratio = normal**2 / 2 + level * (log_cube - step * (3 + step * (3 + step)))
        accepted = jax.random.uniform(uniform_key, level.shape) < jnp.exp(log_ratio)
        return jnp.where(accepted, log_cube, jnp.nan)

    def retry(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        drawn, number = carry
        (missing,) = jnp.nonzero(jnp.isnan(drawn), size=len(drawn) // 16 + 4, fill_value=len(drawn))
        again = candidates(jax.random.fold_in(rounds_key, number), level[missing])
        return drawn.at[missing].set(again, mode="drop"), number + 1

    first = (candidates(jax.random.fold_in(rounds_key, 0), level), jnp.array(1))
    drawn, _ = lax.while_loop(lambda carry: jnp.isnan(carry[0]).any(), retry, first)
    result = (drawn + jnp.log(level)).reshape(shapes.shape)
    if any_under_one:
        # Gamma(a) is Gamma(a + 1) times a uniform number to the power 1 / a.
        result -= (shapes < 1) * jax.random.exponential(boost_key, shapes.shape) / shapes
    return result
