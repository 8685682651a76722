"""`Sampler` and `mdp.plan`, from which a user builds a variant of Algorithm 1."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from examples import gapped_row, listed_family, machine, row_counts, two_coins
from scipy import stats
from statistics_checks import assert_mean, assert_uniform

import tsmdp_ppl as tp


@dataclasses.dataclass(frozen=True)
class BestOf(tp.Learner):
    """The example in the manual of 0.2.0."""

    draws: int = 5

    def start(self):
        return tp.Sampler(self.mdp).start()

    def begin_epoch(self, state, history, key):
        def draw_and_plan(state, key):
            state, values = tp.Sampler(self.mdp).draw(state, history, key)
            return state, self.mdp.plan(values)

        state, plans = jax.lax.scan(draw_and_plan, state, jax.random.split(key, self.draws))
        return state, jax.tree.map(lambda column: column[plans.gain.argmax()], plans)


class Twin(tp.Learner):
    def start(self):
        return tp.Sampler(self.mdp).start()

    def begin_epoch(self, state, history, key):
        state, values = tp.Sampler(self.mdp).draw(state, history, key)
        return state, self.mdp.plan(values)


def history_of(counts):
    return tp.History(counts, counts.sum(axis=-1))


@pytest.fixture(scope="module")
def gapped():
    return tp.ParametricMDP(gapped_row)


@pytest.fixture(scope="module")
def wearing():
    return tp.ParametricMDP(machine)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["grid_queue", "queue"])
def test_a_users_own_tsmdp_gives_the_librarys_runs(name, request, monkeypatch):
    """`Sampler.draw` hashes its key, which may be any. An epoch's key needs no hashing, and `TSMDP` does none."""
    monkeypatch.setattr("tsmdp_ppl._sampling.sampler.hashed", lambda key: key)
    mdp = request.getfixturevalue(name)
    ours, theirs = (
        tp.simulate(learner, mdp.at(theta=0.4), horizon=500, seeds=3)
        for learner in (tp.TSMDP(mdp), Twin(mdp, epochs="balanced"))
    )
    assert ours.epochs[:, -1].min() > 5
    xr.testing.assert_allclose(ours, theirs)


@pytest.mark.slow
def test_the_best_of_five_draws_is_as_optimistic_as_the_least_of_five_uniform_numbers(wearing):
    """Repairing is optimal below a wear of 2/3, and has the higher gain, so it is played unless all five are above."""
    runs = tp.simulate(
        BestOf(wearing.on_grid(wear=[0.3, 0.8, 0.9])), wearing.at(wear=0.3), horizon=1, seeds=1500
    )
    assert_mean(runs.suboptimal_policy_steps[:, -1], (2 / 3) ** 5)


@pytest.mark.slow
def test_a_variant_reports_its_chains_health_and_can_be_saved(wearing, tmp_path):
    learner = BestOf(wearing)
    runs = tp.simulate(learner, wearing.at(wear=0.3), horizon=200, seeds=2)
    repeated = runs.nuts_transitions - 5 * 2 * runs.epochs[:, -1]
    assert ((repeated >= 0) & (repeated <= 2 * runs.repairs)).all()
    assert not runs.unverified_plans.any()
    agent = tp.Agent(learner)
    agent.observe(0, 0, 0)
    agent.save(tmp_path / "agent")
    assert tp.Agent.load(tmp_path / "agent", learner).health == agent.health


@pytest.mark.slow
def test_a_variant_is_stopped_by_data_that_nothing_explains():
    mdp = listed_family([[[[1, 0]], [[1, 0]]], [[[0, 1]], [[0, 1]]]], 0)
    truth = tp.MDP(np.full((2, 1, 2), 0.5), np.zeros((2, 1)))
    with pytest.raises(tp.TSMDPError, match="no parameter value was found"):
        tp.simulate(BestOf(mdp), truth, horizon=200, seeds=1)


@jax.enable_x64(True)
def test_a_failed_draw_is_hidden_in_the_state_too(gapped):
    sampler = tp.Sampler(gapped.on_grid(theta=[0.0]))
    state, values = jax.jit(sampler.draw)(sampler.start(), history_of(row_counts(1, 0, 0)), jax.random.key(0))
    assert np.isnan(
        [values["theta"], sampler.values(state)["theta"], jax.jit(sampler.values)(state)["theta"]]
    ).all()
    assert sampler.values(sampler.start())["theta"] == 0


def test_draws_outside_jit_follow_the_posterior(gapped):
    sampler, history, draws = tp.Sampler(gapped), history_of(row_counts(3, 0, 7)), []
    state = sampler.start()
    for number in range(1500):
        state, values = sampler.draw(state, history, jax.random.key(number))
        draws.append(values["theta"])
    assert draws[0].dtype == np.float64
    assert_uniform(stats.beta(4, 8).cdf(draws[::3]))


@pytest.mark.slow
@pytest.mark.parametrize("make_key", [jax.random.key, jax.random.PRNGKey])
@jax.enable_x64(True)
def test_exact_draws_follow_the_posterior_for_plain_keys_in_a_users_jit(make_key):
    sampler, history = tp.Sampler(tp.ParametricMDP(two_coins)), history_of(row_counts(2, 1))
    draw = jax.jit(jax.vmap(lambda number: sampler.draw(sampler.start(), history, make_key(number))[1]))
    assert_mean(draw(jnp.arange(4000))["high"], 0.8**2 * 0.2 / (0.8**2 * 0.2 + 0.2**2 * 0.8))


@pytest.mark.slow
@jax.enable_x64(True)
def test_a_chain_follows_the_posterior_in_a_users_jit(gapped):
    sampler, history = tp.Sampler(gapped), history_of(row_counts(30_000, 0, 70_000))

    def draw(state, key):
        return sampler.draw(state, history, key)

    draws = jax.jit(lambda state, keys: jax.lax.scan(draw, state, keys)[1])
    theta = draws(sampler.start(), jax.random.split(jax.random.key(0), 3000))["theta"]
    assert_uniform(stats.beta(30_001, 70_001).cdf(np.array(theta[::3], dtype=float)))


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("guess", [None, [1, 0], [7, -1]])
@jax.enable_x64(True)
def test_a_plan_has_the_closed_forms_policy_and_gain(wearing, wrap, guess):
    plan = wrap(lambda wear: wearing.plan({"wear": wear}, guess=guess))
    assert (plan(0.25).policy.tolist(), plan(0.25).gain) == ([0, 1], pytest.approx(0.75 / 1.25))
    assert (plan(0.75).policy.tolist(), plan(0.75).gain) == ([0, 0], pytest.approx(0.2))


@pytest.mark.slow
def test_a_changed_draw_from_a_grid_is_planned_for_its_new_value(wearing):
    mdp = wearing.on_grid(wear=[0.25])

    def gain(key):
        sampler = tp.Sampler(mdp)
        _, values = sampler.draw(sampler.start(), history_of(np.zeros((2, 2, 2), dtype=int)), key)
        return mdp.plan(values).gain, mdp.plan({"wear": values["wear"] * 2}).gain

    with jax.checking_leaks(), jax.enable_x64(True):
        assert jax.jit(gain)(jax.random.key(0)) == pytest.approx((0.6, 1 / 3))


def test_bad_arguments_are_named(wearing):
    sampler, key = tp.Sampler(wearing), jax.random.key(0)
    counts = np.zeros((2, 2, 2), dtype=int)
    for call, message in [
        (lambda: tp.Sampler(machine), "ParametricMDP"),
        (lambda: tp.Sampler(wearing, sampler="exact"), "finite family"),
        (lambda: sampler.draw(sampler.start(), counts, key), "tp.History"),
        (lambda: sampler.draw(sampler.start(), history_of(counts), 0), "jax.random.key"),
        (lambda: sampler.draw(sampler.start(), history_of(counts[:1]), key), "shape"),
        (
            lambda: jax.jit(lambda key: sampler.draw(sampler.start(), history_of(counts[:1]), key))(key),
            "shapes",
        ),
        (
            lambda: jax.jit(lambda key: sampler.draw(sampler.start(), history_of(counts), key))(key),
            "enable_x64",
        ),
        (lambda: jax.jit(wearing.plan)({"wear": 0.3}), "enable_x64"),
        (lambda: wearing.plan(0.3), "dict"),
        (lambda: wearing.plan({"waer": 0.3}), "wear"),
        (lambda: wearing.plan({"wear": 0.3}, guess=[0]), "guess"),
    ]:
        with pytest.raises(tp.TSMDPError, match=message):
            call()
