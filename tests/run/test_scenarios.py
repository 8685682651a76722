"""Truths from another prior, truths that change, delays, and the balanced epoch rule."""

import dataclasses

import examples
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import xarray as xr
from examples import Stubborn
from scipy import stats
from statistics_checks import assert_mean, assert_uniform

import tsmdp_ppl as tp

GRID = (np.arange(50) + 0.5) / 50


def machine(a, b):
    def model(J=None):
        wear = numpyro.sample("wear", dist.Beta(a, b))
        run, repair = jnp.array([[1 - wear, wear], [0.0, 1.0]]), jnp.array([[1.0, 0.0], [1.0, 0.0]])
        numpyro.deterministic("reward", jnp.array([[1.0, -1.0], [0.2, -1.0]]))
        numpyro.sample("J", tp.Transitions(jnp.stack([run, repair], axis=1)), obs=J)

    return tp.ParametricMDP(model, name=f"Beta({a}, {b})")


@pytest.fixture(scope="module")
def flat():
    return machine(1, 1).on_grid(wear=GRID)


@pytest.mark.slow
def test_priors_are_compared_on_the_same_truths_from_a_third(flat):
    world, wrong = machine(2, 8), machine(60, 2).on_grid(wear=GRID)
    runs = {
        mdp.name: tp.simulate(tp.TSMDP(mdp, epochs="balanced"), world, horizon=300, seeds=60)
        for mdp in (flat, wrong)
    }
    assert_uniform(stats.beta.cdf(runs[flat.name].true_wear, 2, 8))
    assert runs[flat.name].attrs["truth"] == "prior of Beta(2, 8)"
    worse = tp.compare(runs).iloc[1]
    assert worse["pairs"] == 60 and worse["difference_low"] > 0
    own = [
        tp.simulate(tp.TSMDP(flat, epochs="balanced"), truth, horizon=50, seeds=3) for truth in (flat, None)
    ]
    xr.testing.assert_identical(*own)


@pytest.mark.parametrize("batch", [1, 3])
def test_regret_is_against_the_current_truth(batch):
    """Action 0 is the best in the first member, where it pays 1, and loses 2 a step in the second."""
    mdp = examples.listed_family(np.ones((2, 1, 2, 1)), [[[1.0, 0.0]], [[3.0, 5.0]]])
    truth = {0: mdp.at(which=0), 1500: mdp.at(which=1), 1501: mdp.at(which=0), 2048: mdp.at(which=1)}
    runs = tp.simulate(Stubborn(mdp, epochs=10**6), truth, horizon=3000, seeds=4, batch=batch)
    wrong = (runs.time > 1500) + np.maximum(runs.time - 2048, 0)
    for name, each in {
        "regret": 2,
        "gap_regret": 2,
        "suboptimal_steps": 1,
        "suboptimal_policy_steps": 1,
    }.items():
        np.testing.assert_allclose(runs[name], np.tile(each * wrong, (4, 1)))
    assert runs.phase_optimal_gain[0].values.tolist() == [1, 5, 1, 5]
    assert runs.true_which.sel(phase=2048).values.tolist() == [1] * 4
    np.testing.assert_allclose(runs.optimal_gain, 1 + 4 * 953 / 3000)


def test_a_run_is_the_same_until_the_change_and_follows_the_new_truth_after_it(flat):
    learner, first, second = tp.TSMDP(flat, epochs="balanced"), flat.at(wear=0.1), flat.at(wear=0.5)
    steady, changed, early = (
        tp.simulate(learner, truth, horizon=horizon, seeds=40)
        for truth, horizon in [
            (first, 2000),
            ({1000: second, 0: first}, 2000),
            ({0: first, 1000: second}, 1000),
        ]
    )
    xr.testing.assert_equal(changed.regret.sel(time=slice(1000)), steady.regret.sel(time=slice(1000)))
    since = (changed.counts - early.counts).values[:, 0, 0]
    assert_mean(since[:, 1] - 0.5 * since.sum(axis=1), 0)
    assert "not comparable" in str(tp.compare({"steady": steady, "changed": changed}))


@pytest.mark.slow
def test_a_later_truth_holds_in_states_that_only_an_earlier_one_reaches():
    away, back = [[[0, 1, 0]], [[0.5, 0.5, 0]], [[1, 0, 0]]], [[[0.5, 0, 0.5]], [[0, 0, 1]], [[1, 0, 0]]]
    mdp = examples.listed_family([away, back], 0.0)
    run = tp.replay(Stubborn(mdp), {0: mdp.at(which=0), 1: mdp.at(which=1)}, horizon=3)
    assert run.steps["next_state"].tolist() == [1, 2, 0]


@pytest.mark.slow
def test_each_phase_draws_a_truth_of_its_own_and_a_rival_is_told_its_rewards():
    mdp = examples.listed_family(np.ones((2, 1, 2, 1)), [[[1.0, 0.0]], [[0.0, 1.0]]])
    runs = tp.simulate(tp.PSRL(mdp, rewards="truth", epochs=1), {0: mdp, 10: None}, horizon=20, seeds=100)
    assert_mean(runs.true_which[:, 0] == runs.true_which[:, 1], 0.5)
    assert not runs.regret.any()


@dataclasses.dataclass(frozen=True)
class Counter(tp.Learner):
    """Takes action 1 once it has heard of five steps, both one by one and in its history."""

    def start(self):
        return np.array(0)

    def observe(self, state, step):
        return state + 1

    def begin_epoch(self, state, history, key):
        return state, jnp.full(2, 1 * ((state >= 5) & (state == history.visits.sum())))


@pytest.mark.parametrize("delay", [0, 1, 13, 10**15])
def test_a_learner_hears_of_each_step_after_the_delay(flat, delay):
    truth = flat.at(wear=0.5)
    run = tp.replay(Counter(flat, epochs=1), truth, horizon=40, delay=delay)
    np.testing.assert_array_equal(run.steps["action"], np.arange(40) >= 5 + delay)
    known = run.steps[: max(40 - delay, 0)]
    np.testing.assert_array_equal(
        run.runs.counts[0], flat.counts(known.state, known.action, known.next_state)
    )


@pytest.mark.slow
def test_an_epoch_ends_on_the_present_state_whatever_the_delay(flat):
    run = tp.replay(tp.PSRL(flat, epochs="return"), flat.at(wear=0.2), horizon=150, delay=9)
    np.testing.assert_array_equal(run.epochs.start, np.flatnonzero(run.steps["state"] == 0))


@pytest.mark.slow
def test_delays_are_paired_and_named(flat):
    runs = [
        tp.simulate(tp.TSMDP(flat, epochs="balanced"), flat.at(wear=0.1), horizon=500, seeds=30, delay=delay)
        for delay in (0, 300)
    ]
    late = tp.compare(runs).iloc[1]
    assert late["learner"] == "TSMDP (balanced, delay 300)" and late["difference_low"] > 0


def test_a_balanced_epoch_ends_when_a_count_has_more_than_doubled_or_after_the_root_of_the_time(flat):
    run = tp.replay(tp.TSMDP(flat, epochs="balanced"), flat.at(wear=0.3), horizon=3000)
    visits, before, starts = np.zeros((2, 2)), np.zeros((2, 2)), [0]
    for time, row in enumerate(zip(run.steps["state"], run.steps["action"], strict=True), 1):
        visits[row] += 1
        if time < 3000 and (visits[row] > 2 * before[row] or time - starts[-1] >= time**0.5):
            before = visits.copy()
            starts.append(time)
    assert run.epochs.start.values.tolist() == starts


def test_bad_scenarios_are_named(flat, queue):
    one = flat.at(wear=0.3)
    for truth, delay, message in [
        ({5: one}, 0, "time 0"),
        ({0: one, 2.5: one}, 0, "the time of a change"),
        ({"wear": 0.3}, 0, r"mdp\.at"),
        ({0: one, 5: 0.4}, 0, "not a float"),
        ({0: one, 5: queue}, 0, "the truth has 51 states"),
        (one, -1, "delay"),
        (one, 10**12, "a delay of"),
    ]:
        with pytest.raises(tp.TSMDPError, match=message):
            tp.simulate(tp.TSMDP(flat), truth, horizon=10**13, seeds=1, delay=delay)
    with pytest.raises(tp.TSMDPError, match="takes no delay"):
        tp.simulate(tp.PolicyUCB(flat), one, horizon=10, seeds=1, delay=1)
