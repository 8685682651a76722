"""`mdp.tables`, `mdp.evaluate` and a plan's gaps give under `jit` what they give on plain numbers."""

import examples
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import oracles
import pytest
import stored_cases

import tsmdp_ppl as tp
from tsmdp_ppl import models

pytestmark = pytest.mark.filterwarnings("error")
SHELF = {"demand": 1.4}
CASES = {
    "shared slots": lambda: (models.riverswim(), {"move": [0.1, 0.5, 0.4]}),
    "masks and measures": lambda: (models.inventory(), {"demand": 2.5}),
    "grid": lambda: (models.inventory().on_grid(demand=[1.0, 2.5, 6.0]), {"demand": 2.5}),
    "off its grid": lambda: (models.inventory().on_grid(demand=[1.0, 6.0]), {"demand": 2.5}),
    "discount": lambda: (stored_cases.family("discounted")[0], SHELF),
    "stages": lambda: (stored_cases.family("episodic")[0], SHELF),
    "continuous time": lambda: (models.admission(), {"arrival": [2.0, 3.0], "service": 1.0}),
    "until death": lambda: (models.screening(), {"advance": [0.1, 0.3, 0.5], "effect": 0.6, "other": 0.02}),
    "observed": lambda: (models.newsvendor(5), {"demand": 2.0}),
    "wide": lambda: (models.queue_network(7, [0.9, 0.7, 0.8]), {"arrival": [0.2, 0.3, 0.25], "balking": 1.0}),
}


def assert_alike(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for one, other in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-8, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
@jax.enable_x64(True)
def test_the_traced_blocks_agree_with_solve_and_evaluate(case):
    """Those two are checked against linear algebra and linear programs elsewhere."""
    (mdp, values), rng = CASES[case](), np.random.default_rng(0)
    member, values = mdp.at(**values), {site: np.array(value) for site, value in values.items()}
    chances = rng.random(mdp.allowed.shape) * mdp.allowed
    solution, chances = tp.solve(member), chances / chances.sum(axis=1, keepdims=True)
    tables, plan = jax.jit(lambda values: (mdp.tables(values), mdp.plan(values)))(values)
    assert_alike(tuple(tables), (member.probs, member.rewards, member.rates, None, member.measures))
    assert_alike(tables, mdp.tables(values))
    assert_alike((plan.gaps, mdp.plan(values).gaps), (solution.gaps, solution.gaps))
    evaluate = jax.jit(mdp.evaluate)
    for policy in map(np.array, (solution.policy, chances.argmax(axis=1), chances)):
        expected = tp.evaluate(member, policy)
        assert_alike(evaluate(values, policy), expected)
        assert_alike(mdp.evaluate(values, policy), expected)


@pytest.fixture(scope="module")
def wearing():
    return tp.ParametricMDP(examples.machine)


@jax.enable_x64(True)
def test_a_repaired_machine_has_the_closed_forms_occupancy_under_vmap(wearing):
    wear = np.array([0.1, 0.25, 0.9])
    found = jax.jit(jax.vmap(lambda wear: wearing.evaluate({"wear": wear}, [0, 1])))(wear)
    np.testing.assert_allclose(found.value, (1 - wear) / (1 + wear))
    np.testing.assert_allclose(found.occupancy[:, 1], np.c_[0 * wear, wear / (1 + wear)])
    assert "Evaluation" in repr(found)


@pytest.mark.slow
@jax.enable_x64(True)
def test_the_long_run_leaves_a_discount_out():
    mdp = stored_cases.family("discounted")[0]
    policy, member = np.array(mdp.plan({"demand": 3.0}).policy), mdp.at(**SHELF)
    chain = oracles.dense(member)[np.arange(4), policy]
    shares = np.linalg.matrix_power(chain, 4096)[0]
    for wrap in (jax.jit, lambda function: function):
        found = wrap(lambda policy: mdp.evaluate(SHELF, policy, long_run=True))(policy)
        np.testing.assert_allclose(found.occupancy.sum(axis=1), shares, atol=1e-12)
        assert found.value == pytest.approx(shares @ member.rewards[np.arange(4), policy])
    with pytest.raises(tp.TSMDPError, match="has episodes"):
        stored_cases.family("episodic")[0].evaluate(SHELF, policy, long_run=True)


@pytest.mark.slow
@pytest.mark.parametrize(("pay", "value"), [(-1.0, -np.inf), (1.0, np.inf), (0.0, 0.0)])
@jax.enable_x64(True)
def test_an_episode_that_never_ends_has_the_sign_of_its_rewards(pay, value):
    def model(J=None):
        numpyro.deterministic("reward", jnp.array([[pay, -1.0], [0, 0]]))
        numpyro.sample("J", tp.Transitions(jnp.array([[[1.0, 0], [0, 1]], [[0, 1], [0, 1]]])), obs=J)

    mdp = tp.ParametricMDP(model, criterion=tp.Episodes(terminal=[1]))
    found = jax.jit(lambda policy: mdp.evaluate({}, policy))(np.array([0, 0]))
    assert (found.value, found.values[0]) == (value, value)


@pytest.mark.slow
@jax.enable_x64(True)
def test_what_would_be_an_error_is_nan_under_jit(wearing):
    evaluate = jax.jit(lambda wear, policy: wearing.evaluate({"wear": wear}, policy))
    for wear, policy in [(1.5, [0, 1]), (0.5, [0, 2]), (0.5, [-1, 0]), (0.5, [[0.5, 0.6], [1, 0]])]:
        assert all(np.isnan(leaf).all() for leaf in jax.tree.leaves(evaluate(wear, np.array(policy))))
        with pytest.raises(tp.TSMDPError):
            wearing.evaluate({"wear": wear}, policy)
    assert np.isnan(jax.jit(wearing.tables)({"wear": 1.5}).probs).all()


def test_bad_arguments_are_named(wearing):
    with pytest.raises(tp.TSMDPError, match="tables needs 64-bit"):
        jax.jit(wearing.tables)({"wear": 0.3})
    with jax.enable_x64(True):
        for call, message in [
            (lambda: wearing.tables(0.3), "tables needs a dict"),
            (lambda: wearing.evaluate({"waer": 0.3}, [0, 1]), "wear"),
            (lambda: jax.jit(wearing.evaluate)({"wear": 0.3}, np.zeros(3, int)), r"shape \(2,\)"),
            (lambda: jax.jit(wearing.evaluate)({"wear": 0.3}, np.zeros(2)), "must be integers"),
        ]:
            with pytest.raises(tp.TSMDPError, match=message):
                call()
