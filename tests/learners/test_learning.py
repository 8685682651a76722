"""Whole runs against exact Thompson sampling."""

import numpy as np
import pytest
import reference
from examples import drive
from scipy import stats
from statistics_checks import assert_mean, assert_uniform

import tsmdp_ppl as tp

TRUTH = {"up": [0.7, 0.4], "down": [0.2, 0.5]}


def assert_matches(runs, time, expected):
    for name in ("suboptimal_steps", "gap_regret", "epochs"):
        mean, sd = expected[name]
        assert_mean(runs[name].sel(time=time), mean, sd / np.sqrt(expected["seeds"]), sd=sd)


@pytest.mark.parametrize(("horizon", "seeds"), [(10_000, 500), (100_000, 50)])
def test_the_guarded_grid_queue_matches_the_reference(grid_queue, horizon, seeds):
    learner = tp.TSMDP(grid_queue, epochs="guarded")
    runs = tp.simulate(learner, grid_queue.at(theta=0.4), horizon=horizon, seeds=seeds)
    assert_matches(runs, horizon, reference.GRID_QUEUE_RUNS["guarded", horizon])
    assert (runs.epochs.sel(time=10_000) >= 50).all()


@pytest.mark.slow
def test_the_default_epochs_lose_clearly_less_than_guarded_ones_on_truths_from_the_prior(grid_queue):
    default, guarded = (
        tp.simulate(tp.TSMDP(grid_queue, **options), None, horizon=10_000, seeds=200)
        for options in ({}, {"epochs": "guarded"})
    )
    assert tp.compare({"default": default, "guarded": guarded})["difference_low"].iloc[-1] > 0
    assert default.attrs["epoch_rule"] == "balanced"


@pytest.mark.slow
def test_the_grid_queue_stalls_under_return_as_the_reference_does(grid_queue):
    with pytest.warns(tp.TSMDPWarning, match='of 500 seeds .*stalled.*use epochs="balanced"'):
        runs = tp.simulate(
            tp.TSMDP(grid_queue, epochs="return"), grid_queue.at(theta=0.4), horizon=10_000, seeds=500
        )
    assert_matches(runs, 10_000, reference.GRID_QUEUE_RUNS["return", 10_000])
    share = reference.STALLED_SHARE
    assert_mean(runs.epochs.sel(time=10_000) < 50, share, np.sqrt(share * (1 - share) / 2000))
    assert not runs.epochs_cut.any()


@pytest.mark.slow
@pytest.mark.parametrize(("horizon", "seeds"), [(1_000, 400), (10_000, 50)])
def test_nuts_explores_two_state_as_exact_thompson_sampling_does(two_state, horizon, seeds):
    runs = tp.simulate(
        tp.TSMDP(two_state, epochs="return"), two_state.at(**TRUTH), horizon=horizon, seeds=seeds
    )
    assert runs.attrs["sampler"] == "nuts"
    assert_matches(runs, horizon, reference.TWO_STATE_RUNS[horizon])


def epoch_quantiles(learner, truth, seed, skipped, epochs):
    """[epochs, 4]: each draw's quantiles under the exact posterior, a product of truncated Betas."""
    agent, rng, state, counts, draws = tp.Agent(learner, seed=seed), np.random.default_rng(seed), 0, [], []
    while len(draws) < epochs:
        if (epoch := agent.epoch) > skipped:
            counts.append(agent.counts)
            draws.append(np.r_[*map(agent.draw.get, TRUTH)])
        while agent.epoch == epoch:
            _, state = drive(agent, truth, rng.random(1), state)
    counts = np.array(counts)
    moves, stays = (
        np.c_[counts[:, 0, :, 1], counts[:, 1, :, 0]],
        np.c_[counts[:, 0, :, 0], counts[:, 1, :, 1]],
    )
    cdf = stats.beta(moves + 1, stays + 1).cdf
    return (cdf(draws) - cdf(0.05)) / (cdf(0.95) - cdf(0.05))


@pytest.mark.slow
def test_each_early_epoch_gets_a_posterior_draw(two_state):
    learner, truth = tp.TSMDP(two_state, epochs="return"), two_state.at(**TRUTH)
    quantiles = np.array([epoch_quantiles(learner, truth, seed, 0, 12) for seed in range(300)])
    for epoch in (0, 1, 2, 5, 11):
        assert_uniform(quantiles[:, epoch])


@pytest.mark.slow
def test_late_epochs_get_posterior_draws_that_are_nearly_independent(two_state):
    learner, truth = tp.TSMDP(two_state, epochs="return"), two_state.at(**TRUTH)
    quantiles = epoch_quantiles(learner, truth, 0, 20_000, 4500)
    for site in quantiles.T:
        assert_uniform(site[::3])
        assert abs(np.corrcoef(site[1:], site[:-1])[0, 1]) < 0.15
