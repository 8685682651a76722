"""Random draws that an epoch makes so often that `jax.random`'s own would dominate its cost."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import define_prng_impl

from tsmdp_ppl._util.memo import Notes
from tsmdp_ppl._util.precision import as_key

_FEW_WEIGHTS = 16
_UNDER_ONE = 1 - 2.0**-52
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_hashed: Notes[bool] = Notes()


def _threefry(words: Array, high: Array, low: Array) -> tuple[Array, Array]:
    """JAX's own generator, Threefry-2x32 (Salmon et al., 2011), written out. JAX runs it as a loop on the CPU."""
    keys = words[0], words[1], words[0] ^ words[1] ^ np.uint32(0x1BD11BDA)
    high, low = high + keys[0], low + keys[1]
    for group in range(1, 6):
        for turn in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            high += low
            low = (low << turn | low >> 32 - turn) ^ high
        high, low = high + keys[group % 3], low + keys[(group + 1) % 3] + np.uint32(group)
    return high, low


def numbered_key(words: Array, number: Array) -> Array:
    """A stream's key for any 64-bit `number`. It is `fold_in`'s, which alone would drop the high bits."""
    high, low = jnp.asarray(number >> 32).astype(jnp.uint32), jnp.asarray(number).astype(jnp.uint32)
    key = as_key(lax.optimization_barrier(jnp.stack(_threefry(words ^ high, 0 * low, low))))
    _hashed.add(key, True)
    return key


def uniforms(key: Array, size: int) -> Array:
    """What `jax.random.uniform` gives in 64-bit mode."""
    places = lax.iota(jnp.uint32, size)
    high, low = _threefry(jax.random.key_data(key), 0 * places, places)
    return lax.optimization_barrier((high * 2.0**20 + (low >> 12)) * 2.0**-52)


def hashed(key: Array) -> Array:
    """A key whose raw words are uniform, which those of `jax.random.key(1)` are not."""
    return key if _hashed.get(key) else as_key(jax.random.bits(key, (2,), jnp.uint32))


def light(key: Array) -> Array:
    """A `hashed` key, for SplitMix64 (Steele, Lea and Flood, 2014).

    NUTS draws random numbers in dozens of places. With JAX's own generator, they are half of what is compiled.
    """
    return jax.random.wrap_key_data(jax.random.key_data(key), impl=_splitmix())


@functools.cache
def _splitmix() -> Any:
    @jax.jit
    def stream(words: Array, places: Any) -> Array:
        bits = (words[0].astype(jnp.uint64) << 32 | words[1].astype(jnp.uint64)) + places * _GOLDEN_RATIO
        bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
        # XLA would otherwise repeat all of this in each kernel that uses it.
        return lax.optimization_barrier(bits ^ bits >> 31)

    def first(words: Array, shape: tuple[int, ...]) -> Array:
        return stream(words, 1 + lax.iota(jnp.uint64, math.prod(shape)).reshape(shape))

    @jax.jit
    def halves(bits: Array) -> Array:
        return (bits[..., None] >> 32 - 32 * lax.iota(jnp.uint64, 2)).astype(jnp.uint32)

    return define_prng_impl(
        key_shape=(2,),
        seed=lambda seed: halves(seed.astype(jnp.uint64)),
        split=lambda words, shape: halves(first(words, tuple(shape))),
        random_bits=lambda words, width, shape: first(words, tuple(shape)).astype(f"uint{width}"),
        fold_in=lambda words, number: halves(stream(words, 1 + jnp.asarray(number, jnp.uint64))),
        name="splitmix64",
        tag="smx",
    )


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
