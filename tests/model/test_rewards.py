"""Models that learn from observed rewards."""

import functools
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats
from statistics_checks import assert_mean, assert_uniform

import tsmdp_ppl as tp

MEANS = np.array([0.5, 0.3, 0.6])


def bandit(J=None, R=None, *, arms=3, law=dist.Bernoulli):
    means = numpyro.sample("means", dist.Uniform(0, 1).expand([arms]).to_event(1))[None]
    numpyro.deterministic("reward", means)
    numpyro.sample("J", tp.Transitions(jnp.ones((1, arms, 1))), obs=J)
    numpyro.sample("R", tp.Rewards(law(means)), obs=R)


@pytest.fixture(scope="module")
def coins():
    return tp.ParametricMDP(bandit)


@pytest.fixture(scope="module")
def gaussian():
    model = functools.partial(bandit, arms=1, law=lambda means: dist.Normal(means, 0.5))
    return tp.ParametricMDP(model).on_grid(means=np.linspace(0.0025, 0.9975, 200))


@functools.cache
def beta_bernoulli_regret(seeds=4000, horizon=400):
    rng, rows = np.random.default_rng(0), np.arange(seeds)
    wins, losses, regret = np.ones((seeds, 3)), np.ones((seeds, 3)), []
    for _ in range(horizon):
        arm = rng.beta(wins, losses).argmax(axis=1)
        won = rng.random(seeds) < MEANS[arm]
        wins[rows, arm] += won
        losses[rows, arm] += ~won
        regret.append(MEANS.max() - MEANS[arm])
    return np.cumsum(regret, axis=0)


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["nuts", "exact"])
def test_a_one_state_model_is_beta_bernoulli_thompson_sampling(coins, sampler):
    mdp = coins if sampler == "nuts" else coins.on_grid(means=(np.arange(16) + 0.5) / 16 * (1 - 1e-9))
    learner = tp.TSMDP(mdp, epochs="return")
    runs = tp.simulate(learner, mdp.at(means=MEANS), horizon=400 if sampler == "nuts" else 40, seeds=150)
    for time in {10, 40, runs.horizon}:
        expected = beta_bernoulli_regret()[time - 1]
        assert_mean(runs.regret.sel(time=time), expected.mean(), stats.sem(expected), sd=expected.std())
    np.testing.assert_array_equal(runs.reward_statistics[..., 0], runs.counts[..., 0])


def test_normal_rewards_are_drawn_and_learned_from(gaussian):
    runs = tp.simulate(tp.TSMDP(gaussian), gaussian.at(means=[0.4]), horizon=100, seeds=200)
    count, total, squares = runs.reward_statistics.values.reshape(-1, 3).T
    assert_uniform(stats.norm(40, 5).cdf(total))
    assert_uniform(stats.chi2(99).cdf((squares - total**2 / count) / 0.25))
    summary = tp.fit(gaussian, [[[100]]], rewards=[[[100, 45, 50]]]).summary()
    assert summary.iloc[0, :2].tolist() == pytest.approx([0.45, 0.05])


def test_an_agent_learns_from_each_reward_and_from_batches(gaussian, tmp_path):
    learner = tp.TSMDP(gaussian, epochs="return")
    agent = tp.Agent(learner, counts=[[[10**6]]], rewards=[[[10**6, 202_500, 300_000]]])
    assert agent.draw["means"] == pytest.approx([0.2025])
    agent.observe(0, 0, 0, 500_000.0)
    assert agent.draw["means"] == pytest.approx([0.7025])
    agent.save(tmp_path / "agent")
    assert tp.Agent.load(tmp_path / "agent", agent.learner).rewards[0, 0, :2].tolist() == [10**6 + 1, 702_500]


def test_a_stored_agent_with_rewards_and_running_weights_opens(gaussian):
    """Format 1. Never regenerate the file."""
    agent = tp.Agent.load(Path(__file__).parents[1] / "stored" / "agent_v1_rewards.npz", tp.TSMDP(gaussian))
    agent.observe(0, 0, 0, 0.0)
    assert agent.rewards[0, 0, :2].tolist() == [10**6 + 1, 202_500]
    assert agent.draw["means"] == pytest.approx([0.2025])


@pytest.mark.slow
def test_missing_or_impossible_rewards_are_refused(coins, gaussian):
    sure = coins.on_grid(means=[[1.0, 0.5, 0.5], [0.0, 0.5, 0.5]])
    agent, counts = tp.Agent(tp.TSMDP(sure, epochs=10)), np.ones((1, 3, 1))
    agent.observe(0, 0, 0, 1)
    for call, message in [
        (lambda: agent.observe(0, 0, 0), "observe needs a finite one"),
        (lambda: agent.observe(0, 0, 0, 0.5), "0 or 1"),
        (lambda: agent.observe(0, 0, 0, 0), "no parameter value"),
        (lambda: tp.fit(sure, counts), "give rewards= too"),
        (lambda: tp.fit(sure, counts, rewards=[[[1, 2, 2]] * 3]), "state 0, action 0 cannot have"),
        (lambda: tp.simulate(tp.TSMDP(sure), tp.MDP(counts, [MEANS]), horizon=1, seeds=1), "reward_noise="),
        (lambda: tp.MDP(counts, [MEANS + 1], reward_noise="bernoulli"), "from 0 to 1"),
        (lambda: tp.analyze(sure, sure.at(means=MEANS)), "known rewards"),
        (lambda: tp.ParametricMDP(functools.partial(bandit, law=dist.Poisson)), "a Bernoulli or a Normal"),
        (
            lambda: tp.ParametricMDP(functools.partial(bandit, law=lambda means: dist.Bernoulli(1 - means))),
            "mean is",
        ),
    ]:
        with pytest.raises(tp.TSMDPError, match=message):
            call()
    assert agent.rewards.sum() == 3


def test_the_check_finds_costs_that_were_passed_as_rewards(gaussian):
    paid = np.random.default_rng(0).normal(0.4, 0.5, 200)
    right, wrong = (
        tp.fit(gaussian, [[[200]]], rewards=[[[200, sign * paid.sum(), paid @ paid]]]).check()
        for sign in (1, -1)
    )
    assert right.passed
    assert not wrong.passed and wrong.row_p_values[0, 0] < 1e-6
    assert f"200 rewards had mean {-paid.mean():.3g}" in str(wrong)
    wide = tp.fit(gaussian, [[[200]]], rewards=[[[200, 80, 32 + 200]]]).check()
    assert "standard deviation 1; the model expects" in str(wide)


@pytest.mark.slow
@pytest.mark.parametrize("law", ["normal", "bernoulli"])
def test_the_check_of_rewards_seldom_cries_wolf_and_sees_a_wrong_coin(coins, gaussian, law):
    mdp = gaussian if law == "normal" else coins.on_grid(means=[0.3, 0.5, 0.6])
    runs = tp.simulate(tp.TSMDP(mdp), None, horizon=60, seeds=100)
    checks = [
        tp.fit(mdp, run.counts, rewards=run.reward_statistics, draws=250).check(level=0.2)
        for run in (runs.sel(seed=seed) for seed in range(100))
    ]
    assert sum(not check.passed for check in checks) <= 20
    if law == "bernoulli":
        assert not tp.fit(mdp, [[[99], [0], [0]]], rewards=[[[99, 95, 95], [0] * 3, [0] * 3]]).check().passed
