"""Runs and agents that would give a wrong result are put right, or refused with nothing lost."""

from pathlib import Path

import numpy as np
import pytest
import stored_cases
from examples import listed_family

import tsmdp_ppl as tp

# Treatment halves the chance of dying, and a year of life pays 1.
COHORT = [[[0.8, 0.2], [0.9, 0.1]], [[0, 1], [0, 1]]]


@pytest.fixture(scope="module")
def grid():
    return stored_cases.family("grid")[0]


@pytest.fixture(scope="module")
def arms():
    """One state and two actions. The second pays 0 or 2."""
    return listed_family(np.ones((2, 1, 2, 1)), [[[1, 0]], [[1, 2]]])


def test_a_history_and_a_step_keep_their_times_when_they_are_unpacked():
    history, step = tp.History(1, 2, times=3), tp.Step(0, 1, 2, 3, duration=0.5)
    assert (tp.History(*history).times, tp.Step(*step).duration) == (3, 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [tp.TSMDP, tp.CertaintyEquivalence])
def test_the_default_epochs_are_balanced(grid, kind):
    default, named = (
        tp.simulate(kind(grid, **options), None, horizon=100, seeds=2)
        for options in ({}, {"epochs": "balanced"})
    )
    assert default.identical(named)


@pytest.mark.slow
def test_a_rival_is_told_each_truths_rewards_by_default(arms):
    """Told the rewards of a bandit, it never loses anything."""
    fixed = listed_family(np.ones((1, 1, 2, 1)), [[1, 0]])
    for mdp, truth in [(arms, None), (fixed, arms), (fixed, arms.at(which=1))]:
        runs = tp.simulate(tp.PSRL(mdp), truth, horizon=20, seeds=8)
        assert runs.optimal_gain.max() == 2 and not runs.regret.any()
    assert not tp.replay(tp.PSRL(fixed), arms.at(which=1), horizon=20).runs.regret.any()


def test_one_table_of_rewards_is_refused_for_truths_that_pay_others(arms):
    for truth in (None, {0: arms.at(which=0), 10: arms.at(which=1)}):
        with pytest.raises(tp.TSMDPError, match=r"one table of rewards.*leave out rewards="):
            tp.simulate(tp.PSRL(arms, rewards=[[1, 0]]), truth, horizon=20, seeds=8)


@pytest.mark.slow
def test_a_reward_that_is_not_the_models_is_refused(grid, arms):
    agent, own = tp.Agent(tp.TSMDP(grid)), stored_cases.family("grid")[1].rewards[1, 0]
    with pytest.raises(tp.TSMDPError, match=r'-50 was given .* no site "R".*leave the reward out'):
        agent.observe(1, 0, 0, reward=-50)
    assert not agent.counts.any()
    agent.observe(1, 0, 0, reward=own)
    agent.observe(1, 0, 0)
    assert agent.counts.sum() == 2
    with pytest.raises(tp.TSMDPError, match="depends on its parameters"):
        tp.Agent(tp.TSMDP(arms)).observe(0, 1, 0, reward=2.0)


@pytest.mark.parametrize(
    ("rewards", "criterion", "cause"),
    [
        ([[1, 1], [0, 0]], None, "absorbing state.*cannot rank"),
        ([[1, 1], [100, 100]], tp.Episodes(terminal=[1]), "never paid"),
    ],
)
def test_a_criterion_that_does_not_suit_the_ending_is_refused(rewards, criterion, cause):
    mdp = listed_family([COHORT], rewards, criterion=criterion)
    for call in (
        lambda: tp.simulate(tp.TSMDP(mdp), mdp.at(which=0), horizon=10, seeds=1),
        lambda: tp.replay(tp.TSMDP(mdp), mdp.at(which=0), horizon=10),
        lambda: tp.Agent(tp.TSMDP(mdp)),
    ):
        with pytest.raises(tp.TSMDPError, match=cause):
            call()


def test_an_agent_is_not_refused_for_one_member_that_ends():
    recovering = [COHORT[0], [[0.5, 0.5]] * 2]
    tp.Agent(tp.TSMDP(listed_family([COHORT, recovering], [[1, 1], [0, 0]])))


@pytest.mark.slow
def test_an_optimist_whose_values_do_not_settle_is_stopped():
    """Each of the two states keeps to itself, and they pay differently."""
    mdp = listed_family([np.eye(2)[[[0, 0], [1, 1]]]], [[0, 0.1], [1, 1]])
    with pytest.raises(tp.TSMDPError, match=r"did not converge.*one such group"):
        tp.simulate(tp.UCRL2(mdp), mdp.at(which=0), horizon=20, seeds=1)


def test_a_stored_policy_that_may_not_have_been_verified_is_not_played(grid, tmp_path):
    """Only a file of format version 1 or 2 can hold one."""
    with np.load(Path(__file__).parents[1] / "stored" / "agents_v2" / "tsmdp_exact.npz") as stored:
        arrays = dict(stored) | {"policy": 1 - stored["policy"], "unverified_plans": np.int64(1)}
    np.savez(tmp_path / "old.npz", **arrays)
    agent = tp.Agent.load(tmp_path / "old.npz", tp.TSMDP(grid))
    assert agent.epoch == arrays["clock.epochs"] + 1
    assert (agent.counts.sum(), agent.health["unverified_plans"]) == (40, 0)
    assert tp.solve(grid.at(**agent.draw)).optimal_actions[[0, 1], agent.policy].all()


@pytest.mark.slow
def test_a_migrated_agent_keeps_the_weight_of_each_observation(tmp_path):
    learner, _ = stored_cases.learner_and_truth("tsmdp_half_life")
    steps = [(0, 1, 0, 0.0)] * 20 + [(1, 1, 1, 1.0)] * 9 + [(1, 0, 0, 1.0)] * 2
    agent, weights = tp.Agent(learner), np.zeros((2, 2, 2))
    for age, step in zip(range(len(steps))[::-1], steps, strict=True):
        agent.observe(*step)
        weights[step[:3]] += 0.5 ** (age / learner.half_life)
    agent.save(tmp_path / "old")
    tp.Agent.migrate(tmp_path / "old", learner).save(tmp_path / "new")
    with np.load(tmp_path / "new") as stored:
        np.testing.assert_allclose(stored["memory.faded.history.counts"], weights)
        np.testing.assert_allclose(stored["memory.faded.history.rewards"][..., 0], weights.sum(axis=-1))
        np.testing.assert_array_equal(stored["history.counts"], agent.counts)
    with pytest.raises(tp.TSMDPError, match=r"half_life=15.* under half_life=50 are unknown"):
        tp.Agent.migrate(tmp_path / "old", tp.TSMDP(learner.mdp, half_life=50))
