"""Draws are judged, and are then mended or refused."""

import warnings

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import posteriors
import pytest
from examples import gapped_row, one_row, row_counts
from scipy import signal
from statistics_checks import assert_chain_mean

import tsmdp_ppl as tp
from tsmdp_ppl._inference import mending
from tsmdp_ppl._inference.mixing import mixing

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)
    import arviz as az


@pytest.mark.parametrize(("memory", "shift", "stretch"), [(0, 0, 1), (0.9, 0, 1), (0.5, 0.3, 1), (0.5, 0, 3)])
def test_the_diagnostics_are_arvizs(memory, shift, stretch):
    draws = signal.lfilter([1], [1, -memory], np.random.default_rng(0).standard_t(3, (4, 2000)))
    draws[0] = stretch * draws[0] + shift
    found, data = mixing(draws), az.convert_to_dataset({"x": draws})
    assert found.r_hat == pytest.approx(float(az.rhat(data, method="rank")["x"]), abs=1e-6)
    # NumPyro and ArviZ end the sum of the autocorrelations a little differently.
    assert found.ess == pytest.approx(float(az.ess(data, method="bulk")["x"]), rel=0.03)
    assert found.ess_tail == pytest.approx(
        float(az.ess(data, method="tail", prob=(0.05, 0.95))["x"]), rel=0.03
    )


@pytest.fixture(scope="module")
def comb():
    def model(J=None):
        numpyro.sample("idle", dist.Normal(0, 1))
        chance = 0.5 + 0.4 * jnp.sin(25 * numpyro.sample("x", dist.Normal(0, 1)))
        one_row([chance, 1 - chance], J)

    return tp.ParametricMDP(model)


@pytest.mark.slow
def test_a_refusal_names_the_parameter_and_carries_draws_that_decide_nothing(comb):
    with pytest.raises(tp.TSMDPError, match=r"'x' has many likely values.*remove the symmetry") as caught:
        tp.fit(comb, row_counts(1200, 800))
    posterior = caught.value.posterior
    assert posterior.to_arviz().posterior["x"].sizes["chain"] == 4
    assert repr(posterior).startswith("Refused draws")
    for decide in (posterior.recommend, posterior.optimal_gains, posterior.likeliest_policy, posterior.loo):
        with pytest.raises(tp.TSMDPError, match="could not be made to follow the posterior"):
            decide()


@pytest.mark.slow
def test_a_seed_whose_modes_cannot_be_tracked_fails(comb):
    with pytest.raises(tp.TSMDPError, match=r"seed 0.*separate modes"):
        tp.simulate(tp.TSMDP(comb), comb.at(idle=0.0, x=0.01), horizon=5000, seeds=1)


@pytest.mark.slow
def test_an_agent_whose_modes_cannot_be_tracked_refuses_and_keeps_its_data(comb):
    agent = tp.Agent(tp.TSMDP(comb), counts=row_counts(1, 0))
    with pytest.raises(tp.TSMDPError, match=r"separate modes.*as it was before"):
        agent.add_counts(row_counts(1200, 800))
    assert agent.counts.sum() == 1


@pytest.mark.slow
def test_chains_that_have_not_mixed_when_the_effort_is_spent_are_refused(monkeypatch):
    monkeypatch.setattr(mending, "_WIDEST_SPACING", 1)
    case = posteriors.ridge(10**7)
    with pytest.raises(
        tp.TSMDPError, match=r"'(sent|kept)' has an R-hat of .* effective draws.*combinations"
    ):
        tp.fit(case.mdp, case.history(1).counts, draws=250)


@pytest.mark.slow
def test_a_ridge_of_a_million_transitions_is_followed_to_its_ends():
    case = posteriors.admission(10**6)
    ranks = posteriors.fitted_ranks(case, chains=4, draws=2000).ravel()
    for share in (0.025, 0.5, 0.975):
        assert_chain_mean(ranks < share, share)


def test_progress_is_shown_when_asked_for(capsys):
    mdp = tp.ParametricMDP(gapped_row)
    quiet, shown = (tp.fit(mdp, row_counts(3, 0, 7), draws=5, progress=wanted) for wanted in (False, True))
    assert "sweeps" in capsys.readouterr().err
    assert quiet.samples["theta"].shape == (4, 5) and (quiet.samples["theta"] == shown.samples["theta"]).all()
