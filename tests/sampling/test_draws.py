"""The quick random draws, against their exact laws."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from statistics_checks import assert_mean, assert_uniform

from tsmdp_ppl._jax.keys import numbered_key, seed_key, uniform, uniforms
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._sampling.variates import locate, log_gammas


@float64
def test_numbers_read_off_successive_keys_are_uniform_and_uncorrelated():
    numbers = np.array(jax.vmap(lambda n: uniform(jax.random.fold_in(seed_key(0), n)))(np.arange(50_000)))
    assert_uniform(numbers)
    assert_uniform(numbers * 2**30 % 1)
    assert_mean((numbers[1:] - 0.5) * (numbers[:-1] - 0.5), 0)


@pytest.mark.parametrize("size", [1, 16, 91, 5000])
@float64
def test_locate_inverts_the_running_sum_and_never_picks_a_zero_weight(size):
    rng = np.random.default_rng(size)
    weights = rng.random(size) ** 8 * (rng.random(size) < 0.5)
    weights[size // 2] = 1
    shares = np.r_[0, 1 - 2.0**-52, rng.random(2000)]
    found = np.array(jax.jit(jax.vmap(locate, (0, None)))(shares, weights)[0])
    expected = np.searchsorted(weights.cumsum(), shares * weights.sum(), side="right")
    np.testing.assert_array_equal(found[2:], expected[2:])
    assert (weights[found] > 0).all()


@pytest.mark.slow
@float64
def test_gamma_draws_follow_their_laws():
    shapes = np.array([1e-3, 0.5, 1, 1.5, 7, 1e9])
    table = jnp.tile(shapes, (40_000, 1))
    logs = np.array(jax.jit(lambda key: log_gammas(key, table, any_under_one=True))(seed_key(0)))
    for shape, column in zip(shapes, logs.T, strict=True):
        assert_uniform(stats.loggamma(shape).cdf(column))
        assert_mean(column, special.digamma(shape))


@pytest.mark.slow
@float64
def test_the_unrolled_generator_gives_jaxs_own_numbers():
    key = seed_key(3)
    np.testing.assert_array_equal(uniforms(key, 100), jax.random.uniform(key, (100,)))
    assert numbered_key(jax.random.key_data(key), np.int64(2**31 + 5)) == jax.random.fold_in(key, 2**31 + 5)
