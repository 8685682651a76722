"""New data that are unlike the old move the posterior far, without narrowing it. The next draw must be there."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from examples import gapped_row, one_row, row_counts
from scipy import special, stats
from statistics_checks import assert_mean, assert_uniform

import tsmdp_ppl as tp

SEEDS = range(200)


@pytest.fixture(scope="module")
def learner():
    return tp.TSMDP(tp.ParametricMDP(gapped_row), epochs=1000)


def assert_calibrated(quantiles):
    assert_uniform(quantiles)
    assert_mean(quantiles, 0.5, sd=12**-0.5)


@pytest.mark.slow
@pytest.mark.parametrize(("heads", "tails"), [(120, 80), (240, 160), (1800, 1200), (2700, 300)])
def test_the_draw_after_an_unlike_batch_is_from_the_new_posterior(learner, heads, tails):
    """The posterior moves by 4, 8, 37 and 55 standard deviations."""
    draws = []
    for seed in SEEDS:
        agent = tp.Agent(learner, seed=seed, counts=row_counts(500, 0, 4500))
        agent.add_counts(row_counts(heads, 0, tails))
        draws.append(agent.draw["theta"])
    assert_calibrated(stats.beta.cdf(draws, 501 + heads, 4501 + tails))


@pytest.mark.slow
def test_an_agent_without_a_half_life_keeps_up_with_a_system_that_has_changed(learner):
    draws = []
    for seed in SEEDS:
        agent = tp.Agent(learner, seed=seed, counts=row_counts(300, 0, 2700))
        for _ in range(1000):
            agent.observe(0, 0, 0)
        draws.append(agent.draw["theta"])
    assert_calibrated(stats.beta.cdf(draws, 1301, 2701))


@pytest.mark.slow
def test_a_sampler_follows_rewards_that_have_changed():
    def paid(J=None, R=None):
        level = numpyro.sample("level", dist.Normal(0, 3.0))
        numpyro.deterministic("reward", jnp.full((1, 1), level))
        numpyro.sample("J", tp.Transitions(jnp.ones((1, 1, 1))), obs=J)
        numpyro.sample("R", tp.Rewards(dist.Normal(jnp.full((1, 1), level), 1.0)), obs=R)

    sampler, draws = tp.Sampler(tp.ParametricMDP(paid)), []
    for seed in SEEDS:
        state = sampler.start()
        for count, total in [(1000, 0.0), (1500, 2000.0)]:
            counts, rewards = np.full((1, 1, 1), count), np.array([[[count, total, 9.0 * count]]])
            history = tp.History(counts, counts.sum(axis=-1), rewards)
            state, values = sampler.draw(state, history, jax.random.key(seed * count + count))
        draws.append(values["level"])
    assert_calibrated(stats.norm.cdf(draws, 2000 / (1500 + 1 / 9), (1500 + 1 / 9) ** -0.5))


@pytest.mark.slow
def test_a_discrete_site_follows_an_unlike_batch_too():
    def crew(J=None):
        size = numpyro.sample("size", dist.Poisson(20.0))
        busy = (size + 1) / (size + 21)
        one_row([busy, 1 - busy], J)

    def after_the_batch(learner, seed):
        agent = tp.Agent(learner, seed=seed, counts=row_counts(1000, 4000))
        agent.add_counts(row_counts(4000, 0))
        return int(agent.draw["size"])

    mdp, sizes = tp.ParametricMDP(crew), np.arange(200)
    chances = special.softmax(
        stats.poisson(20).logpmf(sizes) + stats.binom(9000, (sizes + 1) / (sizes + 21)).logpmf(5000)
    )
    sampling, mean = tp.TSMDP(mdp), chances @ sizes
    draws = [after_the_batch(sampling, seed) for seed in SEEDS]
    assert_mean(draws, mean, sd=np.sqrt(chances @ (sizes - mean) ** 2))
    assert after_the_batch(tp.CertaintyEquivalence(mdp), 0) == chances.argmax()
