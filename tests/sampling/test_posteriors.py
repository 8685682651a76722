"""The samplers, on counts whose posterior is known."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from examples import gapped_row, hierarchy, row_counts, two_coins
from scipy import special, stats
from statistics_checks import assert_chain_mean, assert_mean, assert_uniform

import tsmdp_ppl as tp
from tsmdp_ppl._jax.keys import seed_key
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._sampling import health


@functools.cache
def stepper(model):
    sampler = tp.Sampler(tp.ParametricMDP(model))

    @jax.jit
    def step(state, counts, key, number):
        return sampler.draw(state, tp.History(counts, counts.sum(axis=-1)), jax.random.fold_in(key, number))

    return step, sampler.start()


@float64
def carried(model, schedule, seed=0):
    """One chain's draw for each table of counts in turn, and its health."""
    step, state = stepper(model)
    key, draws = seed_key(seed), []
    for number, counts in enumerate(schedule):
        state, values = step(state, counts, key, number)
        draws.append(values)
    return jax.tree.map(lambda *column: np.array(column), *draws), health.summary([state])


@pytest.mark.slow
@pytest.mark.parametrize("counts", [(3, 0, 7), (0, 0, 0), (3 * 10**7, 0, 7 * 10**7), (0, 0, 10**6)])
def test_a_row_with_a_structural_zero_gives_its_beta_posterior(counts):
    draws, report = carried(gapped_row, [row_counts(*counts)] * 6000)
    assert_uniform(stats.beta(counts[0] + 1, counts[2] + 1).cdf(draws["theta"][::3]))
    assert len(np.unique(draws["theta"])) > 5800
    assert report["divergences"] <= 2 and report["repairs"] <= 2


@pytest.mark.slow
def test_the_first_draw_after_a_flood_of_counts_follows_the_new_posterior():
    schedule = [row_counts(3, 0, 7)] * 2 + [row_counts(7000, 0, 3000)]
    after = [carried(gapped_row, schedule, seed)[0]["theta"][-1] for seed in range(400)]
    assert_uniform(stats.beta(7001, 3001).cdf(after))


def simplexes(J=None):
    rows = numpyro.sample("rows", dist.Dirichlet(jnp.ones(3)).expand([3, 1]).to_event(2))
    numpyro.deterministic("reward", jnp.zeros((3, 1)))
    numpyro.sample("J", tp.Transitions(rows), obs=J)


@pytest.mark.slow
def test_the_chain_stays_tuned_while_dimensions_narrow_unevenly():
    """One row gains 1e8 counts, one is never seen, and the last gains 1e5 while the total hardly moves."""
    first, last = np.geomspace(1, 1e8, 1500), np.geomspace(1, 1e5, 1500)
    schedule = np.zeros((3000, 3, 1, 3), dtype=np.int64)
    schedule[:, 0, 0] = np.r_[first, np.full(1500, 1e8)][:, None] * [0.2, 0.3, 0.5]
    schedule[1500:, 2, 0] = last[:, None] * [0.9, 0.09, 0.01]
    draws, report = carried(simplexes, schedule)
    alpha = schedule[::3] + 1
    quantiles = stats.beta(alpha, alpha.sum(axis=-1, keepdims=True) - alpha).cdf(draws["rows"][::3])
    for row in range(3):
        assert_uniform(quantiles[:, row, 0, 0])
        assert_uniform(quantiles[:, row, 0, 2])
    assert report["mean_leapfrogs"] < 10
    assert report["divergences"] <= 2 and report["repairs"] <= 2


@pytest.mark.slow
def test_a_hierarchy_matches_quadrature():
    wins = np.array([3, 9, 10, 14, 17, 8])
    counts = np.zeros((2, 6, 2), dtype=np.int64)
    counts[0] = np.stack([wins, 20 - wins], axis=-1)
    spread, effect = np.linspace(0.002, 6, 1500), np.linspace(-7, 7, 1401)
    likelihood = stats.binom(20, special.expit(spread[:, None] * effect)).pmf(wins[:, None, None])
    density = stats.halfnorm.pdf(spread) * (likelihood @ stats.norm.pdf(effect)).prod(axis=0)
    draws, report = carried(hierarchy, [counts] * 4000)
    assert_chain_mean(draws["spread"], density @ spread / density.sum())
    assert_chain_mean(draws["spread"] ** 2, density @ spread**2 / density.sum())
    assert report["divergences"] <= 2 and report["repairs"] <= 2


@pytest.mark.slow
def test_a_centred_hierarchy_with_no_data_gives_its_prior():
    draws, _ = carried(
        functools.partial(hierarchy, centred=True), [np.zeros((2, 6, 2), dtype=np.int64)] * 6000
    )
    assert_uniform(stats.halfnorm.cdf(draws["spread"][::3]))
    assert_chain_mean(draws["spread"] < stats.halfnorm.ppf(0.02), 0.02)


@float64
def test_enumeration_gives_bayes_rule_even_at_huge_counts():
    mdp, keys = tp.ParametricMDP(two_coins), jax.random.split(seed_key(0), 20_000)
    sampler = tp.Sampler(mdp)
    for counts in (row_counts(3, 1), row_counts(10**7 + 2, 10**7)):
        assert tp.fit(mdp, counts).summary().loc["high", "mean"] == pytest.approx(16 / 17, abs=1e-7)
        draw = functools.partial(sampler.draw, sampler.start(), tp.History(counts, counts.sum(axis=-1)))
        assert_mean(jax.vmap(draw)(keys)[1]["high"], 16 / 17)
