import functools
import math
import types

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracles
import pytest
from examples import gapped_row, machine, one_row, row_counts, two_coins
from numpyro.contrib.control_flow import scan
from numpyro.infer import MCMC, NUTS, Predictive, log_likelihood
from numpyro.infer.reparam import LocScaleReparam
from numpyro.infer.util import potential_energy
from posteriors import potential_in_the_models_terms
from scipy import stats
from statistics_checks import assert_chain_mean, assert_mean

import tsmdp_ppl as tp
from tsmdp_ppl import models
from tsmdp_ppl._parametric import family_of


@pytest.mark.parametrize("theta", [0.05, 0.4, 0.95])
def test_the_queue_matches_its_definition(queue, theta):
    probs, rewards = oracles.queue_tables(theta)
    np.testing.assert_allclose(oracles.dense(queue.at(theta=theta)), probs, rtol=0, atol=1e-15)
    np.testing.assert_allclose(queue.at(theta=theta).rewards, rewards, rtol=0, atol=1e-15)


def test_two_state_matches_its_definition(two_state):
    mdp = two_state.at(up=[0.7, 0.4], down=[0.2, 0.5])
    np.testing.assert_allclose(mdp.probs, [[[0.3, 0.7], [0.6, 0.4]], [[0.2, 0.8], [0.5, 0.5]]], atol=1e-15)
    assert mdp.rewards.tolist() == [[0, 0], [1, 1]]


@pytest.mark.slow
@pytest.mark.parametrize("slots", [3, 12])
@pytest.mark.parametrize("traced", [False, True])
def test_slots_that_name_one_successor_are_one_outcome(slots, traced):
    rng = np.random.default_rng(0)
    probs, successors = rng.dirichlet(np.ones(slots), (2, 2)), rng.integers(2, size=(2, 2, slots))
    counts = rng.integers(4, size=probs.shape)
    chances = np.take_along_axis(
        oracles.dense(tp.MDP(probs, np.eye(2), next_states=successors)), successors, -1
    )

    def log_prob(successors):
        return tp.Transitions(probs, successors).log_prob(counts)

    found = (jax.jit(log_prob) if traced else log_prob)(successors)
    assert float(found) == pytest.approx(np.sum(counts * np.log(chances)), rel=1e-5)


@pytest.mark.slow
def test_a_model_runs_unchanged_in_numpyro():
    mcmc = MCMC(NUTS(gapped_row), num_warmup=300, num_samples=4000, progress_bar=False)
    mcmc.run(jax.random.key(0), J=row_counts(3, 0, 7))
    theta = np.asarray(mcmc.get_samples()["theta"])
    assert_chain_mean(theta, stats.beta(4, 8).mean())
    found = log_likelihood(gapped_row, {"theta": theta}, J=row_counts(3, 0, 7))["J"]
    np.testing.assert_allclose(found, 3 * np.log(theta) + 7 * np.log1p(-theta), rtol=1e-4)
    predicted = np.asarray(Predictive(gapped_row, num_samples=2000)(jax.random.key(1))["J"])
    assert (predicted.sum(axis=-1) == 1).all()
    assert_mean(predicted[:, 0, 0, 0], 0.5)


def test_predictive_draws_allow_rows_that_were_never_visited():
    probs = np.array([[[0.25, 0.75], [0.0, 0.0]], [[1.0, 0.0], [0.5, 0.5]]])
    drawn = np.asarray(
        tp.Transitions(probs, visits=np.array([[8, 0], [3, 0]])).sample(jax.random.key(0), (2000,))
    )
    assert (drawn.sum(axis=-1) == [[8, 0], [3, 0]]).all()
    assert_mean(drawn[:, 0, 0, 0], 2.0)


WEIGHTS = np.array([0.1, 0.9])
SETTINGS = types.SimpleNamespace(rewards={"flat": np.array([[0.1], [0.7]])})


def blend(theta):
    return theta * WEIGHTS + (1 - theta) * jnp.asarray(WEIGHTS)[::-1]


@pytest.mark.slow
@pytest.mark.parametrize("ours_first", [False, True])
def test_a_model_shared_with_a_float32_sampler_stays_exact_in_both(ours_first):
    successors = np.array([[[0, 1]], [[1, 0]]])

    def model(J=None):
        row = blend(numpyro.sample("theta", dist.Uniform(0, 1)))
        numpyro.deterministic("reward", SETTINGS.rewards["flat"] * row.sum())
        numpyro.sample("J", tp.Transitions(jnp.stack([row, row])[:, None], successors), obs=J)

    mdp = tp.ParametricMDP(model) if ours_first else None
    mcmc = MCMC(NUTS(model), num_warmup=5, num_samples=5, progress_bar=False)
    mcmc.run(jax.random.key(0), J=np.ones((2, 1, 2), dtype=int))
    held = jax.make_jaxpr(blend)(0.5)
    member = (mdp or tp.ParametricMDP(model)).at(theta=0.25)
    np.testing.assert_allclose(member.probs[0, 0], [0.7, 0.3], rtol=1e-15)
    np.testing.assert_allclose(member.rewards[:, 0], [0.1, 0.7], rtol=1e-15)
    assert mcmc.get_samples()["theta"].dtype == held.out_avals[0].dtype == np.float32
    assert not jax.config.jax_enable_x64


def test_a_model_is_fixed_when_the_family_is_made():
    settings = {"prize": 1.0}

    def model(J=None):
        numpyro.deterministic(
            "reward", settings["prize"] * numpyro.sample("x", dist.Normal()) * jnp.ones((1, 1))
        )
        numpyro.sample("J", tp.Transitions(jnp.ones((1, 1, 1))), obs=J)

    mdp = tp.ParametricMDP(model)
    settings["prize"] = 5.0
    jax.clear_caches()
    assert mdp.at(x=2).rewards.item() == 2


def faulty(J=None, *, fault):
    theta = numpyro.sample("theta", dist.Uniform(0, 1))
    probs, rewards, successors = (
        jnp.tile(jnp.array([theta, 0, 1 - theta]), (3, 2, 1)),
        jnp.zeros((3, 2)),
        None,
    )
    match fault:
        case "row":
            probs = probs.at[1, 0].set(jnp.array([0.45, 0.9, 0.45]))
        case "nan":
            probs = probs.at[2, 1, 0].add(0 * jnp.log(theta - 0.1))
        case "reward nan":
            rewards = rewards.at[0, 1].set(jnp.nan)
        case "reward shape":
            rewards = rewards[:, 0]
        case "shape":
            probs = probs[..., :2]
        case "moving":
            successors = jnp.zeros((3, 2, 3), dtype=int) + (theta > 0.5)
        case "successor":
            successors = jnp.full((3, 2, 3), 3)
        case "branch":
            rewards = rewards + (1 if theta > 0.5 else 0)
        case "param":
            numpyro.param("rate", 1.0)
        case "huge":
            probs, rewards = jnp.full((10**6, 2, 10**6), 1e-6), jnp.zeros((10**6, 2))
    if fault != "no reward":
        numpyro.deterministic("reward", rewards)
    if fault != "no J":
        likelihood = dist.Multinomial(1, probs) if fault == "other J" else tp.Transitions(probs, successors)
        numpyro.sample("J", likelihood, obs=None if fault == "unobserved" else J)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("row", "state 1, action 0 sum to 1.8, not 1 at theta="),
        ("nan", "state 2, action 1 include NaN at theta=0.0"),
        ("reward nan", "reward of state 0, action 1 is nan"),
        ("reward shape", r'"reward" must have shape \[S, A\] = \(3, 2\), not \(3,\)'),
        ("shape", r"probs must have shape \[S, A, S\]"),
        ("moving", "next_states changes with the parameters"),
        ("successor", r"next_states\[0, 0, 0\] is 3"),
        ("branch", "jnp.where"),
        ("param", "'rate' is a numpyro.param"),
        ("huge", r"shape \(1000000, 2, 1000000\) would need about .* the limit is .* GiB"),
        ("no reward", 'no site "reward"'),
        ("no J", 'no site "J"'),
        ("other J", "must be a plain tp.Transitions"),
        ("unobserved", "add obs=J"),
    ],
)
def test_a_bad_model_names_its_fault(fault, message):
    with pytest.raises(tp.TSMDPError, match=message):
        tp.ParametricMDP(functools.partial(faulty, fault=fault))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda mdp: mdp.at(theat=0.4), "unknown latent site 'theat'; did you mean 'theta'"),
        (lambda mdp: mdp.at(), "'theta' has none"),
        (lambda mdp: mdp.at(theta=0.99), r"theta=0.99 is outside the support .*from 0.05 to 0.95"),
        (lambda mdp: mdp.at(theta=np.nan), "must be finite"),
        (lambda mdp: mdp.at(theta="high"), "must be a number"),
        (lambda mdp: mdp.at(theta=[0.4, 0.5]), r"shape \(\), not \(2,\)"),
        (lambda mdp: mdp.on_grid(), "add 'theta'"),
        (lambda mdp: mdp.on_grid(theta=[]), "a list of numbers"),
        (lambda mdp: mdp.on_grid(theta=[0.2, 0.3, 0.2]), "theta=0.2 more than once"),
        (lambda mdp: mdp.on_grid(theta=[0.0, 0.5]), "theta=0.0 is outside"),
        (lambda mdp: mdp.counts([0, 1], [0], [1, 2]), "same length"),
        (lambda mdp: mdp.counts([0, 51], [0, 0], [1, 2]), r"states\[1\] is 51"),
        (lambda mdp: mdp.counts([0], ["fats"], [1]), "did you mean 'fast'"),
        (
            lambda mdp: mdp.counts([0, 4], [0, 1], [1, 9]),
            r"transition 1: state 4, .*'fast'\) -> state 9 is imposs",
        ),
        (lambda mdp: tp.solve(mdp), r"such as family.at"),
        (lambda mdp: tp.ParametricMDP(lambda: None), "def model"),
        (lambda mdp: models.queue(capacity=10**12), "10,000,000"),
        (lambda mdp: models.queue(service=(0.3, 1.5)), "negative"),
    ],
)
def test_bad_arguments_name_their_fault(queue, call, message):
    with pytest.raises(tp.TSMDPError, match=message):
        call(queue)


def test_a_count_at_a_structural_zero_is_named():
    mdp = tp.ParametricMDP(gapped_row)
    message = "state 0, action 0 -> state 1 is impossible"
    with pytest.raises(tp.TSMDPError, match=message):
        mdp.counts([0] * 11, [0] * 11, [0] * 3 + [1] + [2] * 7)
    with pytest.raises(tp.TSMDPError, match=message):
        tp.fit(mdp, row_counts(3, 1, 7))


def test_counts_take_names_and_fill_the_first_slot(queue):
    counts = queue.counts([0, 0, 50, 50], ["slow", 0, "fast", 1], [0, 0, 50, 49])
    assert (counts[0, 0].tolist(), counts[50, 1].tolist(), counts.sum()) == ([2, 0, 0], [1, 1, 0], 4)
    assert not queue.counts([], [], []).any()


@pytest.mark.slow
def test_a_grid_is_weighted_by_the_density_of_a_hierarchy():
    def model(J=None):
        top = numpyro.sample("top", dist.Beta(2, 3))
        theta = numpyro.sample("theta", dist.Uniform(0, top))
        one_row([theta, 1 - theta], J)

    members = family_of(tp.ParametricMDP(model).on_grid(top=[0.3, 0.6], theta=[0.1, 0.5])).finite
    assert list(zip(*members.values.values(), strict=True)) == [(0.3, 0.1), (0.6, 0.1), (0.6, 0.5)]
    density = stats.beta(2, 3).pdf(members.values["top"]) / members.values["top"]
    np.testing.assert_allclose(np.exp(members.log_prior), density / density.sum(), rtol=1e-12)


@pytest.mark.parametrize("order", [1, -1])
def test_an_uneven_grid_stands_for_the_prior(two_state, order):
    """With no data, the chances are uniform. A grid that crowds at one end must not pull their means there."""
    crowded = (0.05 + 0.9 * ((np.arange(30) + 0.5) / 30) ** 2)[::order]
    found = tp.fit(two_state.on_grid(up=crowded, down=[[0.2, 0.5]]), two_state.counts([], [], [])).summary()
    np.testing.assert_allclose(found.loc[["up[0]", "up[1]"], "mean"], 0.5, atol=0.005)


def test_a_few_candidates_are_weighted_by_the_density_alone(queue):
    found = tp.fit(queue.on_grid(theta=[0.1, 0.15, 0.8]), queue.counts([], [], [])).summary()
    assert found.loc["theta", "mean"] == pytest.approx(0.35)


def test_an_agent_from_when_the_spacing_was_ignored_is_migrated_and_not_loaded(queue, tmp_path, monkeypatch):
    grid, counts = np.geomspace(0.05, 0.95, 20), queue.counts([0, 1], [0, 0], [1, 1])
    with monkeypatch.context() as earlier:
        earlier.setattr("tsmdp_ppl._model.finite._LEAST_GRID", 100)
        tp.Agent(tp.TSMDP(queue.on_grid(theta=grid)), counts=counts).save(tmp_path / "agent")
    learner = tp.TSMDP(queue.on_grid(theta=grid))
    with pytest.raises(tp.TSMDPError, match="its grid.*migrate"):
        tp.Agent.load(tmp_path / "agent", learner)
    np.testing.assert_array_equal(tp.Agent.migrate(tmp_path / "agent", learner).counts, counts)


def test_a_vector_site_takes_points_or_one_grid_for_each_entry(two_state):
    members = family_of(two_state.on_grid(up=[[0.7, 0.4], [0.7, 0.8]], down=[0.2, 0.5, 0.8])).finite
    assert len({(*up, *down) for up, down in zip(*members.values.values(), strict=True)}) == 2 * 3 * 3
    with pytest.raises(tp.TSMDPError, match="enumerating 1,000,000,000,000 parameter values.*limit"):
        two_state.on_grid(up=np.linspace(0.1, 0.9, 1000), down=np.linspace(0.1, 0.9, 1000))


@pytest.mark.slow
def test_discrete_sites_are_finite_without_a_grid():
    def model(J=None):
        level = numpyro.sample("level", dist.Binomial(3, 0.25))
        with numpyro.plate("parts", 2):
            broken = numpyro.sample("broken", dist.Bernoulli(0.1 + 0.2 * level))
        one_row([broken.mean(), 1 - broken.mean()], J)

    members = family_of(tp.ParametricMDP(model)).finite
    level, broken = members.values["level"], members.values["broken"]
    mass = stats.binom(3, 0.25).pmf(level) * stats.bernoulli(0.1 + 0.2 * level[:, None]).pmf(broken).prod(
        axis=1
    )
    assert math.isclose(mass.sum(), 1)
    np.testing.assert_allclose(np.exp(members.log_prior), mass, rtol=1e-12)
    assert tp.ParametricMDP(two_coins).is_finite
    assert not tp.ParametricMDP(machine).is_finite


def random_walk():
    def step(level, _):
        return (numpyro.sample("x", dist.LogNormal(level, 1)),) * 2

    return scan(step, jnp.ones(()), None, length=3)[1]


def plates():
    with numpyro.plate("columns", 2), numpyro.plate("rows", 3):
        return numpyro.sample("x", dist.Gamma(2, 1))


def reparameterized():
    with numpyro.handlers.reparam(config={"x": LocScaleReparam(0)}):
        return numpyro.sample("x", dist.Normal(1, numpyro.sample("spread", dist.HalfCauchy(1))))


def moving_support():
    return numpyro.sample("x", dist.Uniform(0, numpyro.sample("top", dist.Exponential(1))))


def correlations():
    return numpyro.sample("x", dist.LKJCholesky(3))


def improper():
    return numpyro.sample("x", dist.ImproperUniform(dist.constraints.positive, (), (2,)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "prior", [random_walk, plates, reparameterized, moving_support, correlations, improper]
)
def test_the_samplers_density_is_numpyros_own_for_any_prior(prior):
    def model(J=None):
        chance = 0.5 + 0.4 * jnp.tanh(jnp.sum(prior()) / 20)
        one_row([chance, 1 - chance], J)

    mdp, counts = tp.ParametricMDP(model), row_counts(3, 1)
    with jax.enable_x64(True):
        free = jnp.linspace(-0.5, 0.7, family_of(mdp).program.free_size)
        by_site = {
            site.name: free[site.span].reshape(site.free_shape) for site in family_of(mdp).program.sites
        }
        expected = jax.jit(lambda: potential_energy(model, (counts,), {}, by_site))()
        found = jax.jit(lambda: potential_in_the_models_terms(mdp, counts, free))()
        assert float(found) == pytest.approx(float(expected), rel=1e-12)


def test_a_model_is_named_after_its_factory():
    def coin():
        def model(J=None):
            two_coins(J)

        return tp.ParametricMDP(model)

    assert (coin().name, tp.ParametricMDP(two_coins).name) == ("coin", "two_coins")
