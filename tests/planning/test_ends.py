"""Problems that end, under criteria that do not suit them."""

import itertools

import numpy as np
import pytest
from examples import listed_family

import tsmdp_ppl as tp


def cohort(risk):
    """Treatment halves the chance of dying."""
    return [[[1 - risk, risk], [1 - risk / 2, risk / 2]], [[0, 1], [0, 1]]]


def prior(mdp):
    return tp.fit(mdp, mdp.counts([], [], []))


@pytest.mark.slow
@pytest.mark.parametrize("cost", [0, 0.1], ids=["free", "paid for in the end too"])
def test_losses_are_refused_where_every_policy_ends(cost):
    rewards = np.array([[1], [0]]) - [0, cost]
    mdp = listed_family([cohort(0.1), cohort(0.2)], rewards, state_names=["alive", "dead"])
    posterior = prior(mdp)
    for decide in (lambda: posterior.expected_loss([0, 0]), posterior.optimal_gains, posterior.recommend):
        with pytest.raises(tp.TSMDPError, match=r"absorbing state, state 1 \('dead'\).*cannot rank"):
            decide()
    assert posterior.likeliest_policy()[0].tolist() == [1, 0]
    lives = 1 / np.array([0.1, 0.2])
    ending = prior(mdp.with_criterion(tp.Episodes(terminal=["dead"])))
    assert ending.expected_loss([0, 0]) == pytest.approx(np.mean(2 * lives * (1 - cost) - lives))


@pytest.mark.slow
def test_losses_are_refused_where_the_best_policies_end_under_nearly_every_draw():
    """Waiting for ever costs more than arriving, and the long way round costs no more than the short one."""
    paths = [np.eye(3)[[[0, 1, 2], [2, 2, 2], [2, 2, 2]]]] * 2
    rewards = np.array([[[-1] * 3, [-1] * 3, [0] * 3]] * 2)
    with pytest.raises(tp.TSMDPError, match="cannot rank"):
        prior(listed_family(paths, rewards)).losses([1, 0, 0])
    # If staying may well pay, whether to leave is a question about the long run.
    rewards[1, 0, 0] = 3
    assert prior(listed_family(paths, rewards)).expected_loss([2, 0, 0]) == pytest.approx(3 / 2)


@pytest.mark.slow
def test_each_group_with_weight_is_judged_by_itself():
    """The start is a state that lasts, and the cohort is apart from it."""
    probs = np.zeros((1, 3, 2, 3))
    probs[0, 0, :, 0], probs[0, 1:, :, 1:] = 1, cohort(0.1)
    mdp = listed_family(probs, [[2, 0], [1, 1], [0, 0]])
    posterior = tp.fit(mdp, mdp.counts([0, 1], [0, 0], [0, 1]))
    for decide in (posterior.recommend, lambda: posterior.expected_loss([0, 0, 0], weights=[0, 1, 0])):
        with pytest.raises(tp.TSMDPError, match=r"absorbing state, state 2.*cannot rank"):
            decide()
    assert posterior.expected_loss([1, 0, 0], weights=[1, 0, 0]) == 2


@pytest.mark.slow
def test_solve_earns_the_most_on_the_way_to_a_sure_end():
    rng, rows = np.random.default_rng(0), np.arange(3)
    for _ in range(20):
        probs, rewards = rng.dirichlet(np.ones(5), (5, 2)), rng.normal(size=(5, 2))
        probs[3:], rewards[3:] = np.eye(5)[3:, None], 0
        totals = {
            policy: np.linalg.solve(np.eye(3) - probs[rows, policy, :3], rewards[rows, policy]).sum()
            for policy in itertools.product(range(2), repeat=3)
        }
        assert tuple(tp.solve(tp.MDP(probs, rewards)).policy[:3]) == max(totals, key=totals.get)


@pytest.mark.slow
def test_a_policy_class_is_not_chosen_from_by_gains_that_all_tie():
    mdp = listed_family([cohort(0.1)], [[1, 1], [0, 0]], policies=[[0, 0], [1, 1]])
    for decide in (lambda: tp.solve(mdp.at(which=0)), prior(mdp).likeliest_policy):
        with pytest.raises(tp.TSMDPError, match="cannot rank"):
            decide()


@pytest.mark.slow
@pytest.mark.parametrize("prize", [[100, 100], [100, 99]], ids=["for the state", "less an action's cost"])
@pytest.mark.parametrize("elsewhere", [0, 1000, 100], ids=["above the others", "among them", "one of them"])
def test_a_reward_in_a_terminal_state_is_refused(elsewhere, prize):
    """The first action pays 1, and the second leads to a prize of 100."""
    probs, criterion = [np.eye(4)[[[1, 2], [1, 1], [2, 2], [1, 1]]]], tp.Episodes(terminal=[1, 2])
    mdp = listed_family(probs, [[1, 0], [0, 0], prize, [elsewhere, 0]], criterion=criterion)
    posterior = prior(mdp)
    for decide in (lambda: tp.solve(mdp.at(which=0)), posterior.action_probabilities, posterior.recommend):
        with pytest.raises(tp.TSMDPError, match="state 2 is never paid"):
            decide()


@pytest.mark.parametrize(
    ("rewards", "value"),
    [
        ([[1, 100], [0, 0], [0, 0]], 100),
        ([[-1, -1]] * 3, -1),
        ([[-1, -2]] * 3, -1),
        ([[-1, 99], [-1, -1], [99, 99]], 99),
        ([[1, 100], [0, 0.5], [0, 0.5]], 100),
    ],
    ids=["none", "a cost of each step", "of each action", "a prize for the next state", "a mixed formula"],
)
def test_what_a_formula_for_every_step_leaves_in_a_terminal_state_is_ignored(rewards, value):
    probs = np.eye(3)[[[1, 2], [1, 1], [2, 2]]]
    assert tp.solve(tp.MDP(probs, rewards, criterion=tp.Episodes(terminal=[1, 2]))).value == value


def test_a_prize_is_refused_where_the_other_way_pays_as_much():
    """Under the prize of 1, the second action would earn 0.5 + 1."""
    probs, rewards = np.eye(3)[[[1, 2], [1, 1], [2, 2]]], [[1, 0.5], [0, 0], [1, 1]]
    with pytest.raises(tp.TSMDPError, match="state 2 is never paid"):
        tp.solve(tp.MDP(probs, rewards, criterion=tp.Episodes(terminal=[1, 2])))


@pytest.mark.slow
def test_a_posterior_is_refused_where_a_free_loop_beats_ending():
    probs, rewards = [np.eye(2)[[[1, 0], [1, 1]]]] * 2, [[[3, 0], [0, 0]], [[-3, 0], [0, 0]]]
    with pytest.raises(tp.TSMDPError, match="draw which=1, an episode can go on for ever"):
        prior(listed_family(probs, rewards, criterion=tp.Episodes(terminal=[1]))).expected_loss([1, 0])
