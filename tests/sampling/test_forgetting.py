"""With a half-life, each draw is from the conjugate posterior of the weighted observations."""

import examples
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats
from statistics_checks import assert_mean, assert_uniform

import tsmdp_ppl as tp

FINE = (np.arange(2000) + 0.5) / 2000


@pytest.fixture(scope="module")
def coin():
    return tp.ParametricMDP(examples.gapped_row)


def weights(run, half_life):
    """[epochs, steps]: the weight of each step at each epoch's start."""
    ages = run.epochs.start.values[:, None] - 1 - run.steps["time"].to_numpy()
    return np.where(ages >= 0, 0.5 ** (np.abs(ages) / half_life), 0.0)


@pytest.mark.slow
@pytest.mark.parametrize(("sampler", "half_life"), [("exact", 1000), ("nuts", 1000), ("nuts", None)])
def test_draws_follow_the_weighted_counts_just_after_a_change(coin, sampler, half_life):
    """In the epochs that are checked, the posterior moves by several standard deviations from each to the next."""
    mdp = coin.on_grid(theta=FINE) if sampler == "exact" else coin
    truth = {time: coin.at(theta=0.9 if time % 6000 else 0.1) for time in range(0, 12_000, 3000)}
    quantiles, rising = [], []
    for seed in range(25):
        run = tp.replay(tp.TSMDP(mdp, epochs=150, half_life=half_life), truth, horizon=12_000, seed=seed)
        heads, starts = (run.steps["next_state"] == 0).to_numpy(), run.epochs.start.values
        counted = weights(run, half_life or np.inf)
        own = stats.beta.cdf(run.epochs.theta, 1 + counted @ heads, 1 + counted @ ~heads)
        after = (starts > 3000) & (starts % 3000 > 0) & (starts % 3000 <= 900)
        quantiles += list(own[after])
        rising += list(starts[after] % 6000 > 3000)
    assert_uniform(quantiles)
    # A chain that lags is too low on the way up, and too high on the way down.
    assert_mean(np.where(rising, quantiles, 1 - np.array(quantiles)), 0.5)


def test_rewards_fade_too_even_below_the_weight_of_one_observation():
    def bandit(J=None, R=None):
        level = numpyro.sample("level", dist.Normal(0, 3.0))
        numpyro.deterministic("reward", jnp.full((3, 1), level) * jnp.array([[1.0], [0.0], [0.0]]))
        numpyro.sample("J", tp.Transitions(jnp.roll(jnp.eye(3), 1, axis=1)[:, None]), obs=J)
        numpyro.sample("R", tp.Rewards(dist.Normal(jnp.array([[level], [0.0], [0.0]]), 0.5)), obs=R)

    mdp = tp.ParametricMDP(bandit).on_grid(level=np.linspace(-12, 12, 2401))
    run = tp.replay(
        tp.TSMDP(mdp, epochs=3, half_life=1.5), {0: mdp.at(level=4), 600: mdp.at(level=-4)}, horizon=1200
    )
    own = weights(run, 1.5) * (run.steps["state"] == 0).to_numpy()
    precision = 1 / 9 + own.sum(axis=1) / 0.25
    mean = own @ run.steps["reward"].to_numpy() / 0.25 / precision
    assert_uniform(stats.norm.cdf(run.epochs.level, mean, precision**-0.5))
    np.testing.assert_allclose(run.rewards(since=0), run.runs.reward_statistics[0])


@pytest.mark.slow
def test_waiting_times_fade_too():
    def clock(J=None, T=None):
        rate = numpyro.sample("rate", dist.Gamma(2.0, 1.0))
        tp.jumps(
            lambda side, act: ([(rate, {"side": 1 - side})], 0.0),
            states={"side": 2},
            actions={"act": 1},
            obs=J,
            times=T,
        )

    mdp = tp.ParametricMDP(clock).on_grid(rate=15 * FINE)
    run = tp.replay(
        tp.TSMDP(mdp, epochs=4, half_life=30), {0: mdp.at(rate=1), 800: mdp.at(rate=4)}, horizon=1600
    )
    own = weights(run, 30)
    assert_uniform(
        stats.gamma.cdf(run.epochs.rate * (1 + own @ run.steps["duration"].to_numpy()), 2 + own.sum(axis=1))
    )


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["exact", "nuts"])
def test_a_saved_agent_goes_on_forgetting_as_a_simulation_does(coin, sampler, tmp_path):
    mdp = coin.on_grid(theta=FINE) if sampler == "exact" else coin
    learner = tp.TSMDP(mdp, epochs=150, half_life=1000)
    run = tp.replay(learner, {0: coin.at(theta=0.1), 500: coin.at(theta=0.9)}, horizon=1000, seed=4)
    agent = tp.Agent(learner, seed=4)
    for step in run.steps.itertuples():
        assert step.time % 150 or agent.draw["theta"] == pytest.approx(
            float(run.epochs.theta.sel(epoch=step.epoch))
        )
        agent.observe(step.state, 0, step.next_state)
        if step.time == 620:
            agent.save(tmp_path / "agent")
            agent = tp.Agent.load(tmp_path / "agent", learner)
    with pytest.raises(tp.TSMDPError, match="half_life"):
        tp.Agent.load(tmp_path / "agent", tp.TSMDP(mdp, epochs=150))
    with pytest.raises(tp.TSMDPError, match="faded weights"):
        run.counts(700)
    assert run.counts(700, since=0).sum() == 700


def test_a_batch_counts_as_new_and_then_fades(coin):
    learner = tp.TSMDP(coin.on_grid(theta=FINE), epochs=20, half_life=10)
    draws = []
    for seed in range(150):
        agent = tp.Agent(learner, seed=seed, counts=examples.row_counts(400, 0, 0))
        for _ in range(20):
            agent.observe(2, 0, 2)
        draws.append(agent.draw["theta"])
    assert_uniform(stats.beta.cdf(draws, 1 + 100, 1 + np.sum(0.5 ** (np.arange(20) / 10))))


@pytest.mark.parametrize("half_life", [0, -1, np.inf, "soon"])
def test_a_bad_half_life_is_refused(coin, half_life):
    with pytest.raises(tp.TSMDPError, match="half_life"):
        tp.TSMDP(coin, half_life=half_life)
