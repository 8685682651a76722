"""The quick random draws, against their exact laws."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from statistics_checks import assert_mean, assert_uniform

from tsmdp_ppl._jax.keys import numbered_key, seed_key, uniform, uniforms
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._sampling.variates import dirichlets, draw_index, gammas, locate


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


@float64
def test_an_index_among_many_is_the_one_that_numpys_exponentials_give():
    rng, keys = np.random.default_rng(0), jax.random.split(seed_key(0), 20_000)
    logs = np.r_[-np.inf, -1e5, -745, -700.5, -699, rng.normal(0, 3, 86)] + 12_345
    running = np.exp(logs - logs.max()).cumsum()
    expected = np.searchsorted(running, np.array(jax.vmap(uniform)(keys)) * running[-1], side="right")
    np.testing.assert_array_equal(jax.jit(jax.vmap(draw_index, (0, None)))(keys, logs), expected)


@pytest.mark.slow
@float64
def test_gamma_draws_follow_their_laws():
    shapes = np.array([1, 1.5, 7, 1e9])
    drawn = np.array(jax.jit(gammas)(seed_key(0), jnp.tile(shapes, (40_000, 1))))
    for shape, column in zip(shapes, drawn.T, strict=True):
        assert_uniform(stats.gamma(shape).cdf(column))
        assert_mean(np.log(column), special.digamma(shape))


@pytest.mark.slow
@pytest.mark.parametrize("shapes", [[0.2, 0.5, 7, 3], [1, 1.5, 7, 3], [1e-3, 2e-3, 1e-3, 3]])
@float64
def test_dirichlet_draws_follow_their_laws(shapes):
    """The last entry is left out. Gamma numbers of the smallest shapes would underflow."""
    table, among, total = jnp.tile(jnp.array(shapes), (40_000, 1)), np.arange(4) < 3, sum(shapes[:3])
    drawn = np.array(dirichlets(seed_key(0), table, among, any_under_one=min(shapes) < 1))
    np.testing.assert_allclose(drawn[:, :3].sum(axis=1), 1, rtol=1e-14)
    assert not drawn[:, 3].any()
    for shape, column in zip(shapes[:3], drawn.T, strict=False):
        assert_mean(column, shape / total)
        assert_mean(column < 0.3, stats.beta(shape, total - shape).cdf(0.3))


@pytest.mark.slow
@float64
def test_the_unrolled_generator_gives_jaxs_own_numbers():
    key = seed_key(3)
    np.testing.assert_array_equal(uniforms(key, 100), jax.random.uniform(key, (100,)))
    assert numbered_key(jax.random.key_data(key), np.int64(2**31 + 5)) == jax.random.fold_in(key, 2**31 + 5)
