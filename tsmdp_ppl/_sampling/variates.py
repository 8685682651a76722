"""Random draws that an epoch makes so often that `jax.random`'s own would dominate its cost."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._jax.keys import uniform

_FEW_WEIGHTS = 16
_LOWEST_POWER = -700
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
    exp = _exp_of_negatives if len(log_weights) > _FEW_WEIGHTS else jnp.exp
    return locate(uniform(key), exp(log_weights - log_weights.max()))[0]


def _exp_of_negatives(powers: Array) -> Array:
    """Return `jnp.exp` to 13 digits, and 0 where it is under 1e-304. Inside a loop, XLA calls C's for each entry."""
    clipped = jnp.maximum(powers, _LOWEST_POWER)
    doublings = jnp.floor(clipped / math.log(2) + 0.5)
    rest, series = clipped - doublings * math.log(2), jnp.ones(())
    for order in range(12, 0, -1):
        series = 1 + series * rest * (1 / order)
    power_of_two = lax.bitcast_convert_type((doublings.astype(int) + 1023) << 52, float)
    return jnp.where(powers < _LOWEST_POWER, 0.0, series * power_of_two)


def gammas(key: Array, shapes: Array) -> Array:
    """Return independent Gamma(`shapes`) numbers, by the rejection method of Marsaglia and Tsang (2000).

    No shape may be under 1. `jax.random.gamma` draws one entry at a time.
    """
    rounds_key, exponential_key, _ = jax.random.split(key, 3)
    levels = shapes.ravel() - 1 / 3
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
        found = jnp.where(accepted, level * (1 + step) ** 3, jnp.nan)
        return drawn.at[missing].set(found, mode="drop"), number + 1

    # Under a flat prior most shapes are 1, and those draws are simply exponential.
    first = jnp.where(shapes == 1, jax.random.exponential(exponential_key, shapes.shape), jnp.nan)
    drawn, _ = lax.while_loop(
        lambda carry: jnp.isnan(carry[0]).any(), fill_some, (first.ravel(), jnp.array(0))
    )
    return drawn.reshape(shapes.shape)


def dirichlets(key: Array, shapes: Array, among: Any, *, any_under_one: bool) -> Array:
    """Return a Dirichlet draw for each row of `shapes`, over the entries that are true in `among`."""
    weights = jnp.where(among, gammas(key, shapes + (shapes < 1)), 0.0)
    if not any_under_one:
        return weights / jnp.maximum(weights.sum(axis=-1, keepdims=True), 1e-300)
    # Gamma(a) is Gamma(a + 1) times a uniform number to the power 1 / a, which underflows unless it is in logs.
    boosts = (shapes < 1) * jax.random.exponential(jax.random.split(key, 3)[2], shapes.shape) / shapes
    return jax.nn.softmax(jnp.log(weights) - boosts, where=among)
