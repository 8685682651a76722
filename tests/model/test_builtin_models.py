"""A row of each model worked out by hand, and TSMDP learning it by NUTS."""

import numpy as np
import oracles
import pytest

import tsmdp_ppl as tp
from tsmdp_ppl import models


def assert_learns(mdp, truth, horizon=4000):
    """The last half of a run costs under a fiftieth of what actions chosen at random would."""
    runs = tp.simulate(tp.TSMDP(mdp), truth, horizon=horizon, seeds=4)
    late = (runs.gap_regret.sel(time=horizon) - runs.gap_regret.sel(time=horizon // 2)).mean() / (horizon / 2)
    chosen = truth.allowed / truth.allowed.sum(axis=1, keepdims=True)
    probs, rewards = (
        np.einsum("sa,sat->st", chosen, oracles.dense(truth)),
        (chosen * truth.rewards).sum(axis=1),
    )
    aimless = oracles.policy_gains(probs[:, None], rewards[:, None], np.zeros(len(probs), dtype=int))[0]
    assert late < (runs.optimal_gain[0] - aimless) / 50
    return runs


@pytest.mark.slow
def test_riverswim():
    mdp = models.riverswim(25, prize=0.99)
    truth = mdp.at(move=[0.05, 0.55, 0.4])
    kernel = oracles.dense(truth)
    np.testing.assert_allclose(
        [kernel[0, 1, :2], kernel[24, 1, 23:], kernel[3, 0, 2:4]], [[0.6, 0.4], [0.05, 0.95], [1, 0]]
    )
    assert (truth.rewards[0, 0], truth.rewards[24, 1], np.count_nonzero(truth.rewards)) == (0.005, 0.99, 2)
    assert assert_learns(mdp, truth, horizon=50_000).gap_regret.sel(time=50_000).mean() < 50


@pytest.mark.slow
def test_inventory():
    mdp = models.inventory()
    truth, none = mdp.at(demand=1.5), np.exp(-1.5)
    # One in stock and one ordered: two are left with no demand, and one with a demand of 1.
    np.testing.assert_allclose(truth.probs[1, 1], [1 - 2.5 * none, 1.5 * none, none, 0, 0, 0, 0])
    assert truth.rewards[1, 1] == pytest.approx(4 * (2 - 3.5 * none) - 1 - 2 - 0.3 * 3.5 * none)
    assert mdp.allowed[4].tolist() == [True] * 3 + [False] * 4
    assert_learns(mdp, truth)


@pytest.mark.slow
def test_queue_network():
    mdp = models.queue_network()
    truth = mdp.at(arrival=[0.8, 0.4], balking=1.0)
    # Lengths (2, 4) are state 14. The second queue is full, and is the one served.
    joins, expected = 0.8 * np.exp(-0.5) / 4, np.zeros(25)
    expected[[19, 13, 14]] = joins, 0.35, 1 - joins - 0.35
    np.testing.assert_allclose(oracles.dense(truth)[14, 1], expected)
    assert truth.rewards[14, 1] == pytest.approx(5 * 0.35 - 0.05 * 6)
    assert_learns(mdp, truth)


@pytest.mark.slow
def test_tabular():
    mdp = models.tabular([[0, 0], [0, 0], [1, 1]])
    rows = np.tile([[0.7, 0.2, 0.1], [0.2, 0.2, 0.6]], (3, 1, 1))
    np.testing.assert_allclose(mdp.at(rows=rows).probs, rows)
    assert_learns(mdp, mdp.at(rows=rows))


def test_a_family_prints_its_shape_priors_and_sampler(queue, grid_queue):
    assert str(grid_queue).splitlines()[1:] == [
        "  51 states, 2 actions (slow, fast), 3 slots a row; starts in state 0",
        "  theta ~ Uniform, from 0.05 to 0.95",
        "  on a grid of 91 points: sampled exactly",
    ]
    assert str(queue).endswith("sampled by NUTS")
