"""Warnings from runs and agents."""

import numpy as np
import pytest
from examples import machine

import tsmdp_ppl as tp


@pytest.fixture(scope="module")
def wearing():
    return tp.ParametricMDP(machine).on_grid(wear=np.linspace(0.005, 0.995, 100))


def test_epochs_that_the_guard_lets_run_at_great_cost_name_a_better_rule(wearing):
    options = {"horizon": 10_000, "seeds": 100}
    with pytest.warns(tp.TSMDPWarning, match='gap regret came late in epochs.*epochs="balanced"'):
        guarded = tp.simulate(tp.TSMDP(wearing), wearing.at(wear=0.5), **options)
    better = tp.simulate(tp.TSMDP(wearing, epochs="balanced"), wearing.at(wear=0.5), **options)
    assert better.gap_regret[:, -1].mean() < guarded.gap_regret[:, -1].mean() / 10
    # Where never repairing is right, the long epochs cost nothing.
    assert tp.simulate(tp.TSMDP(wearing), wearing.at(wear=0.95), **options).longest_epoch.min() > 2000


def test_an_agent_notices_a_long_epoch_under_a_policy_that_it_then_drops(wearing):
    agent = tp.Agent(tp.TSMDP(wearing), counts=wearing.counts([0] * 30, [0] * 30, [1] * 20 + [0] * 10))
    with pytest.warns(tp.TSMDPWarning, match='guard let an epoch run.*epochs="balanced"'):
        for _ in range(20_000):
            agent.observe(1, 0, 1)


def test_a_reward_that_the_model_cannot_learn_from_brings_one_warning(wearing):
    agent = tp.Agent(tp.TSMDP(wearing))
    agent.observe(0, 0, 0, reward=1.0)
    with pytest.warns(tp.TSMDPWarning, match='ignored: the model has no site "R"'):
        agent.observe(0, 0, 0, reward=-50)
    agent.observe(0, 0, 0, reward=-50)
    assert agent.counts.sum() == 3
