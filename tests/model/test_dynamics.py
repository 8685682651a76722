"""A step model's tables, against sums that are written out with SciPy."""

import itertools

import examples
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS, Predictive
from numpyro.infer.util import log_density
from scipy import stats
from statistics_checks import assert_chain_mean, assert_mean

import tsmdp_ppl as tp
from tsmdp_ppl import models


def dense(mdp):
    table = np.zeros((*mdp.allowed.shape, mdp.num_states))
    np.add.at(table, (*np.indices(mdp.probs.shape)[:2], mdp.next_states), mdp.probs)
    return table


def test_the_papers_queue_as_a_step_is_the_built_in(queue):
    mdp = tp.ParametricMDP(examples.step_queue)
    assert mdp.next_states.shape == queue.next_states.shape
    for theta in (0.05, 0.4, 0.95):
        ours, theirs = mdp.at(theta=theta), queue.at(theta=theta)
        np.testing.assert_allclose(dense(ours), dense(theirs), rtol=1e-14, atol=0)
        np.testing.assert_allclose(ours.rewards, theirs.rewards, rtol=1e-14, atol=1e-14)
    grid = np.linspace(0.05, 0.95, 19)
    one, other = (
        tp.analyze(m.on_grid(theta=grid), m.at(theta=0.4), epsilon_prime=0.01) for m in (mdp, queue)
    )
    assert one.theorem1_constant == pytest.approx(other.theorem1_constant) != 0


def lottery(make_law, size):
    """The state is the last value of the noise."""

    def model(J=None):
        theta = numpyro.sample("theta", dist.Uniform(0, 1))

        def step(last, on):
            value = numpyro.sample("value", make_law(theta * on, last))
            return {"last": value}, value**2

        tp.dynamics(step, states={"last": size}, actions={"on": 2}, obs=J)

    return model


def capped(law, n):
    return lambda k: np.where(k < n, law.pmf(k), (k == n) * law.sf(n - 1))


def listed(chances):
    return lambda k: np.pad(chances, (0, len(k) - len(chances)))


LAWS = {
    "bernoulli": (2, lambda p, n: dist.Bernoulli(p), lambda p, n: stats.bernoulli(p).pmf),
    "logits": (
        2,
        lambda p, n: dist.Bernoulli(logits=jnp.where(n > 0, p, -jnp.inf)),
        lambda p, n: stats.bernoulli(n / (1 + np.exp(-p))).pmf,
    ),
    "categorical": (
        3,
        lambda p, n: dist.Categorical(jnp.array([1 - p, 0, p])),
        lambda p, n: listed([1 - p, 0, p]),
    ),
    "binomial": (7, lambda p, n: dist.Binomial(n, p), lambda p, n: stats.binom(n, p).pmf),
    "certain": (4, lambda p, n: dist.Binomial(3, 1 - p), lambda p, n: stats.binom(3, 1 - p).pmf),
    "uniform": (
        9,
        lambda p, n: dist.DiscreteUniform(n // 2, n),
        lambda p, n: stats.randint(n // 2, n + 1).pmf,
    ),
    "beta-binomial": (
        4,
        lambda p, n: dist.BetaBinomial(1 + p, 2, n),
        lambda p, n: stats.betabinom(n, 1 + p, 2).pmf,
    ),
    "poisson": (
        40,
        lambda p, n: tp.Capped(dist.Poisson(3 * p), n),
        lambda p, n: capped(stats.poisson(3 * p), n),
    ),
    "geometric": (
        6,
        lambda p, n: tp.Capped(dist.Geometric(0.01 + p / 2), 5),
        lambda p, n: capped(stats.geom(0.01 + p / 2, loc=-1), 5),
    ),
    "capped binomial": (
        4,
        lambda p, n: tp.Capped(dist.Binomial(90, p), 3),
        lambda p, n: capped(stats.binom(90, p), 3),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LAWS)
@jax.enable_x64(True)
def test_each_law_gives_scipys_chances_with_exact_zeros_and_finite_gradients(name):
    size, ours, theirs = LAWS[name]
    model, values = lottery(ours, size), np.arange(size)
    truth = tp.ParametricMDP(model).at(theta=0.3)
    expected = np.array([[theirs(0.3 * on, last)(values) for on in (0, 1)] for last in values])
    np.testing.assert_allclose(dense(truth), expected, rtol=1e-10, atol=0)
    np.testing.assert_allclose(truth.rewards, expected @ values**2, rtol=1e-10)

    counts, shift = (truth.probs > 0) * 1, 1e-6
    found = jax.jit(jax.value_and_grad(lambda theta: log_density(model, (counts,), {}, {"theta": theta})[0]))
    assert found(0.3)[0] == pytest.approx(np.log(expected[expected > 0]).sum())
    slope = float(found(0.3 + shift)[0] - found(0.3 - shift)[0]) / (2 * shift)
    assert found(0.3)[1] == pytest.approx(slope, rel=1e-5, abs=1e-6)


@pytest.mark.slow
def test_vectors_and_sites_that_depend_on_earlier_ones_match_a_sum_over_outcomes():
    def ward(J=None):
        risks = numpyro.sample("risks", dist.Beta(2, 2).expand([2]).to_event(1))

        def step(mild, severe, doses):
            with numpyro.plate("kinds", 2):
                leave = numpyro.sample(
                    "leave", dist.Binomial(jnp.array([mild, severe]), risks * (1 + doses) / 2)
                )
            worse = numpyro.sample("worse", dist.Binomial(mild - leave[0], 0.25))
            new = numpyro.sample("new", dist.Bernoulli(0.4), sample_shape=(2,))
            after = (
                jnp.minimum(mild - leave[0] - worse + new.sum(), 3),
                jnp.minimum(severe - leave[1] + worse, 2),
            )
            return dict(zip(["mild", "severe"], after, strict=True)), leave @ jnp.array([1, 5]) - doses

        tp.dynamics(step, states={"mild": 4, "severe": 3}, actions={"doses": [0, 0.5]}, obs=J)

    truth, risks = tp.ParametricMDP(ward).at(risks=[0.7, 0.2]), np.array([0.7, 0.2])
    probs, rewards = np.zeros((4, 3, 2, 4, 3)), np.zeros((4, 3, 2))
    for mild, severe, action, a, b, worse, new in itertools.product(*map(range, (4, 3, 2, 4, 3, 4, 3))):
        if a + worse <= mild and b <= severe:
            leaving = stats.binom.pmf([a, b], [mild, severe], risks * (1 + action / 2) / 2).prod()
            chance = leaving * stats.binom.pmf([worse, new], [mild - a, 2], [0.25, 0.4]).prod()
            probs[mild, severe, action, min(mild - a - worse + new, 3), min(severe - b + worse, 2)] += chance
            rewards[mild, severe, action] += chance * (a + 5 * b - action / 2)
    np.testing.assert_allclose(dense(truth), probs.reshape(12, 2, 12), rtol=1e-12, atol=0)
    np.testing.assert_allclose(truth.rewards, rewards.reshape(12, 2), rtol=1e-12, atol=1e-14)


@pytest.mark.slow
def test_a_step_with_no_noise_moves_among_listed_numbers_and_strings():
    def dial(J=None):
        def step(level, turn):
            return {"level": level + turn, "lamp": "on"}, level

        states = {"level": [0.3, 0.1, 0.2], "lamp": ["off", "on"]}
        allowed = lambda level, turn: abs(level + turn - 0.2) < 0.15  # noqa: E731
        tp.dynamics(step, states=states, actions={"turn": [-0.1, 0.1]}, allowed=allowed, obs=J)

    truth = tp.ParametricMDP(dial).at()
    assert truth.allowed[::2].tolist() == [[True, False], [False, True], [True, True]]
    assert truth.next_states[truth.allowed].ravel().tolist() == [5, 5, 5, 5, 3, 1, 3, 1]
    assert tp.solve(truth).gain == pytest.approx(0.25)


def test_nonsense_in_masked_rows_and_impossible_outcomes_reaches_no_result():
    def model(J=None):
        theta = numpyro.sample("theta", dist.Uniform(0, 1))

        def step(stock, take):
            left = stock - take
            lost = numpyro.sample("lost", dist.Bernoulli(jnp.sqrt(theta * (left + 0.5) / 3) * (left > 0)))
            return {"stock": left - lost + (stock == 0) * 2}, jnp.log(1.0 + left - lost)

        tp.dynamics(
            step, states={"stock": 3}, actions={"take": 3}, allowed=lambda stock, take: take <= stock, obs=J
        )

    mdp = tp.ParametricMDP(model)
    counts = mdp.counts([2] * 3, [0] * 3, [1] * 3)
    slope = jax.grad(lambda theta: log_density(model, (counts,), {}, {"theta": theta})[0])
    assert jax.jit(slope)(0.5) == pytest.approx(1.5 / 0.5)
    assert mdp.at(theta=0.5).rewards[0].tolist() == [0, 0, 0]
    with pytest.raises(
        tp.TSMDPError, match=r"state \(stock=1\), action \(take=1\) -> state \(stock=2\) is impossible"
    ):
        mdp.counts([1], [1], [2])


@pytest.mark.slow
def test_it_runs_in_numpyros_own_mcmc_and_predictive(workshop):
    start = {"stock": 0, "mood": "calm"}
    ends = [{"stock": 1, "mood": "$tired$"}] * 9 + [{"stock": 0, "mood": "$tired$"}] * 3
    counts = workshop.counts([start] * 12, [{"effort": 2}] * 12, ends)
    mcmc = MCMC(NUTS(examples.workshop), num_warmup=300, num_samples=4000, progress_bar=False)
    mcmc.run(jax.random.key(0), counts)
    assert_chain_mean(mcmc.get_samples()["luck"], 11 / 16)
    drawn = Predictive(examples.workshop, num_samples=2000)(jax.random.key(0))
    assert set(drawn) == {"luck", "reward", "J"}
    assert_mean(drawn["J"][:, 0, 1, counts[0, 1].argmax()], 0.5)


@pytest.mark.slow
@jax.enable_x64(True)
def test_capped_is_a_distribution_of_its_own():
    law, values = tp.Capped(dist.Poisson(jnp.array([2.0, 6.0])), 4), np.arange(5)
    expected = np.transpose([capped(stats.poisson(rate), 4)(values) for rate in (2, 6)])
    np.testing.assert_allclose(np.exp(law.log_prob(values[:, None])), expected, rtol=1e-12)
    assert np.isneginf(law.log_prob(np.array([5, -1]))).all()
    for draws, mean in zip(law.sample(jax.random.key(0), (4000,)).T, values @ expected, strict=True):
        assert_mean(draws, mean)


def test_a_step_model_can_learn_from_rewards():
    def bandit(J=None, R=None):
        means = numpyro.sample("means", dist.Uniform(0, 1).expand([2]).to_event(1))
        rewards = tp.dynamics(lambda arm: ({}, means[arm]), states={"only": 1}, actions={"arm": 2}, obs=J)
        numpyro.sample("R", tp.Rewards(dist.Bernoulli(rewards)), obs=R)

    mdp = tp.ParametricMDP(bandit).on_grid(means=[0.2, 0.8])
    posterior = tp.fit(mdp, np.array([[[1], [0]]]), rewards=[[[1, 1, 1], [0, 0, 0]]])
    assert posterior.summary()["mean"].tolist() == pytest.approx([0.2 * 0.2 + 0.8 * 0.8, 0.5])


def test_pricing():
    truth = models.pricing(shelf=4, prices=(2, 5), delivery=2, holding=0.1).at(market=6, worth=3)
    probs, rewards = np.zeros((5, 2, 5)), np.zeros((5, 2))
    for stock, (action, price), sold in itertools.product(range(5), enumerate((2, 5)), range(5)):
        chance = capped(stats.poisson(6 * np.exp(-price / 3)), stock)(sold)
        left = max(stock - sold, 0)
        np.add.at(probs[stock, action], [left, min(left + 2, 4)], [chance * 2 / 3, chance / 3])
        rewards[stock, action] += chance * (price * sold - 0.1 * left)
    np.testing.assert_allclose(dense(truth), probs, rtol=1e-12)
    np.testing.assert_allclose(truth.rewards, rewards, rtol=1e-12)


def test_unsigned_whole_numbers_divide_as_python_does():
    def model(J=None):
        def step(level):
            return {}, jax.lax.div(jnp.uint32(7), jnp.uint32(level + 1))

        numpyro.sample("unused", dist.Uniform())
        tp.dynamics(step, states={"level": 3}, actions={}, obs=J)

    assert tp.ParametricMDP(model).at(unused=0.5).rewards[:, 0].tolist() == [7, 3, 2]
