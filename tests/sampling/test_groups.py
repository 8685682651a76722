"""Hierarchies, as users write them, against quadrature."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import posteriors
import pytest
from scipy import special, stats
from statistics_checks import assert_chain_mean

import tsmdp_ppl as tp

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("centred", [True, False])
def test_a_fit_reaches_into_the_neck_of_a_funnel_in_either_form(centred):
    case = posteriors.funnel(centred)
    history = case.history(1)
    spread = tp.fit(case.mdp, history.counts, draws=2500).samples["tau"].ravel()
    for edge in (0.01, 0.05, 0.4):
        assert_chain_mean(spread < edge, case.rank({"tau": edge}, history))


def test_a_hierarchy_of_chances_whose_likeness_may_be_huge():
    wins = np.array([9, 11, 10, 8, 12, 10, 9, 11])

    def model(J=None):
        likeness = numpyro.sample("likeness", dist.LogNormal(4, 2))
        chance = numpyro.sample("chance", dist.Beta(likeness, 3 * likeness).expand([8]).to_event(1))
        numpyro.deterministic("reward", jnp.zeros((2, 8)))
        numpyro.sample("J", tp.Transitions(jnp.tile(jnp.stack([chance, 1 - chance], -1), (2, 1, 1))), obs=J)

    counts = np.stack([np.stack([wins, 40 - wins], axis=-1), np.zeros((8, 2), int)])
    found = np.log(tp.fit(tp.ParametricMDP(model), counts).samples["likeness"].ravel())
    logs = np.linspace(-4, 14, 1801)
    of_wins = stats.betabinom(40, np.exp(logs), 3 * np.exp(logs)).logpmf(wins[:, None]).sum(axis=0)
    ranks = posteriors.quantile(found, logs, of_wins + stats.norm(4, 2).logpdf(logs))
    for share in (0.05, 0.5, 0.95):
        assert_chain_mean(ranks < share, share)


def test_a_hierarchy_of_rates_whose_likeness_may_be_huge():
    events = np.array([9, 11, 10, 8, 12, 10])

    def model(J=None, T=None):
        likeness = numpyro.sample("likeness", dist.LogNormal(4, 2))
        rates = numpyro.sample("rates", dist.Gamma(likeness, likeness).expand([6]).to_event(1))

        def moves(group, side, action):
            return [(rates[group], {"side": 1 - side})], 0.0

        tp.jumps(moves, states={"group": 6, "side": 2}, actions={"action": 1}, obs=J, times=T)

    mdp, starts = tp.ParametricMDP(model), 2 * np.arange(6).repeat(events)
    times = np.tile([[10.0], [0.0]], (6, 1))
    posterior = tp.fit(mdp, mdp.counts(starts, 0 * starts, starts + 1), times=times)
    logs = np.linspace(-4, 14, 1801)
    of_events = (
        stats.nbinom(np.exp(logs), special.expit(logs - np.log(10))).logpmf(events[:, None]).sum(axis=0)
    )
    found = np.log(posterior.samples["likeness"].ravel())
    ranks = posteriors.quantile(found, logs, of_events + stats.norm(4, 2).logpdf(logs))
    for share in (0.05, 0.5, 0.95):
        assert_chain_mean(ranks < share, share)


def test_more_products_than_the_metric_is_dense_for():
    mdp, counts, (mean, sd) = posteriors.shop(70)
    posterior = tp.fit(mdp, counts, draws=500)
    spread = posterior.samples["spread"].ravel()
    assert_chain_mean(spread, mean)
    assert_chain_mean((spread - mean) ** 2, sd**2)
    advice = posterior.recommend(draws=10)
    assert advice.saving.shape == (4, 10) and "from 40 of the posterior's 2,000 draws" in repr(advice)
