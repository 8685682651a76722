"""Several modes, and discrete sites beside continuous ones."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from examples import one_row, row_counts, two_modes
from scipy import special, stats
from statistics_checks import assert_chain_mean, assert_mean

import tsmdp_ppl as tp

THETA = np.linspace(-0.9995, 0.9995, 2000)


@pytest.fixture(scope="module")
def mirror():
    return tp.ParametricMDP(two_modes)


def mirror_counts(squares, signs):
    return np.array([[squares, signs], [(0, 0), (0, 0)]])


def positive_share(counts):
    (down, up), (minus, plus) = counts.sum(axis=0)
    log_density = stats.binom(down + up, THETA**2).logpmf(up) + stats.binom(
        minus + plus, 0.5 + 0.1 * THETA
    ).logpmf(plus)
    return special.softmax(log_density)[THETA > 0].sum()


@pytest.mark.slow
@pytest.mark.parametrize("signs", [(0, 0), (10, 14), (22, 10)])
def test_every_chain_of_a_fit_shares_its_draws_between_the_modes(mirror, signs):
    counts = mirror_counts((5100, 4900), signs)
    for chain in tp.fit(mirror, counts, draws=2000).samples["theta"]:
        assert_chain_mean(chain > 0, positive_share(counts))


@pytest.mark.slow
def test_an_agent_keeps_both_modes_as_they_part_and_reweighs_them(mirror):
    agent, signs, shares = tp.Agent(tp.TSMDP(mirror)), [], []
    for epoch in range(3000):
        agent.add_counts(mirror_counts((1, 1), (0, epoch % 300 == 299)))
        signs.append(agent.draw["theta"] > 0)
        shares.append(positive_share(agent.counts))
    for part in np.split(np.subtract(signs, shares), 3):
        assert_chain_mean(part, 0)


@pytest.mark.slow
def test_the_two_mode_learning_curve_is_that_of_exact_sampling(mirror):
    families = (mirror, mirror.on_grid(theta=np.linspace(-0.9975, 0.9975, 400)))
    sampled, exact = (
        tp.simulate(tp.TSMDP(mdp), mdp.at(theta=0.7), horizon=1000, seeds=seeds).suboptimal_steps
        for mdp, seeds in zip(families, (200, range(1000, 2000)), strict=True)
    )
    for time in (10, 100, 1000):
        reference = exact.sel(time=time).values
        assert_mean(sampled.sel(time=time), reference.mean(), stats.sem(reference), sd=reference.std())


def mixed(J=None):
    """The data fix only a product, so each discrete value has its own narrow mode."""
    faults = numpyro.sample("faults", dist.Poisson(1.0))
    halved = numpyro.sample("halved", dist.Bernoulli(0.3))
    rate = numpyro.sample("rate", dist.Uniform(0, 1))
    chance = rate / (1 + faults) / (1 + halved)
    one_row([chance, 1 - chance], J)


def mixed_posterior(heads, tails):
    """[faults, halved]"""
    faults, halved = np.ogrid[:30, :2]
    divisor = (1 + faults) * (1 + halved)
    mass = stats.poisson(1).pmf(faults) * stats.bernoulli(0.3).pmf(halved)
    mass = mass * divisor * stats.beta(heads + 1, tails + 1).cdf(1 / divisor)
    return mass / mass.sum()


@pytest.mark.slow
@pytest.mark.parametrize("counts", [(1, 4), (2300, 7700)])
def test_discrete_and_continuous_sites_mix(counts, mixed_family):
    exact = mixed_posterior(*counts)
    fitted = {
        site: draws.ravel() for site, draws in tp.fit(mixed_family, row_counts(*counts)).samples.items()
    }
    agent, live = tp.Agent(tp.TSMDP(mixed_family), counts=row_counts(*counts)), []
    for _ in range(2000):
        agent.add_counts(row_counts(0, 0))
        live.append(agent.draw)
    for draws in (fitted, {site: np.array([draw[site] for draw in live]) for site in fitted}):
        assert_chain_mean(draws["halved"], exact[:, 1].sum())
        assert_chain_mean(draws["faults"], exact.sum(axis=1) @ np.arange(30))


@pytest.fixture(scope="module")
def mixed_family():
    return tp.ParametricMDP(mixed)
