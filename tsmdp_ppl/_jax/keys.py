"""Random keys and numbers that an epoch needs so often that `jax.random`'s own would dominate its cost."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import define_prng_impl

from tsmdp_ppl._jax.trees import is_traced

# A seed's independent random streams. Each later truth of a run that changes takes one of those after the last.
LEARNER_STREAM, ENVIRONMENT_STREAM, TRUTH_STREAM, START_STREAM = range(4)
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def seed_words(seed: int, stream: int = 0) -> np.ndarray:
    """Return the raw key of one of a seed's independent random streams."""
    return np.random.SeedSequence(seed, spawn_key=(stream,)).generate_state(2)


def seed_key(seed: int, stream: int = 0) -> jax.Array:
    return as_key(seed_words(seed, stream))


def as_key(words: Any) -> jax.Array:
    """Return the key whose raw data are these two 32-bit words."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def _threefry(words: Any, high: Array, low: Array) -> tuple[Array, Array]:
    """Run JAX's own generator, Threefry-2x32 (Salmon et al., 2011), which JAX runs as a loop on the CPU."""
    keys = words[0], words[1], words[0] ^ words[1] ^ np.uint32(0x1BD11BDA)
    high, low = high + keys[0], low + keys[1]
    for group in range(1, 6):
        for turn in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            high += low
            low = (low << turn | low >> 32 - turn) ^ high
        high, low = high + keys[group % 3], low + keys[(group + 1) % 3] + np.uint32(group)
    return high, low


def numbered_words(words: Any, number: Any) -> Any:
    """Return `[..., 2]`: the raw key of a stream for any 64-bit `number`, in NumPy unless something is traced.

    It is `fold_in`'s, which alone would drop the high bits.
    """
    xp: Any = jnp if is_traced((words, number)) else np
    high, low = xp.asarray(number >> 32).astype(np.uint32), xp.asarray(number).astype(np.uint32)
    with np.errstate(over="ignore"):
        found = xp.stack(_threefry((words[0] ^ high, words[1] ^ high), 0 * low, low), axis=-1)
    return found if xp is np else lax.optimization_barrier(found)


def numbered_key(words: Array, number: Array) -> Array:
    return as_key(numbered_words(words, number))


def uniforms(key: Array, size: int, first: Any = 0) -> Array:
    """Return what `jax.random.uniform` gives in 64-bit mode, from its entry `first` on."""
    places = lax.iota(jnp.uint32, size) + jnp.asarray(first).astype(jnp.uint32)
    return lax.optimization_barrier(_fraction(*_threefry(jax.random.key_data(key), 0 * places, places)))


def hashed(key: Array) -> Array:
    """Return a key whose raw words are uniform, which those of `jax.random.key(1)` are not."""
    return as_key(jax.random.bits(key, (2,), jnp.uint32))


def splitmix_key(key: Array) -> Array:
    """Turn a key with uniform words into one for SplitMix64 (Steele, Lea and Flood, 2014).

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
    """Return a number in [0, 1), read off `key`, which must come from `split` or `fold_in` and have no other use."""
    return _fraction(*jax.random.key_data(key))


def _fraction(high: Array, low: Array) -> Array:
    """Return the number in [0, 1) whose 52 bits are the first of these two 32-bit words."""
    return (high * 2.0**20 + (low >> 12)) * 2.0**-52
