import collections
import itertools

import jax
import leaks
import numpy as np
import oracles
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st

import tsmdp_ppl as tp
from tsmdp_ppl import models
from tsmdp_ppl._model.mdp import layout_of
from tsmdp_ppl._planning.graph import Tables, no_plan
from tsmdp_ppl._planning.planner import planner_for, starting_afresh
from tsmdp_ppl._planning.solve import solve_quietly


@pytest.mark.parametrize("about", reference.TABLES)
def test_reference_tables(about):
    case = reference.TABLES[about]
    solution = tp.solve(tp.MDP(case["probs"], case["rewards"], allowed=case.get("allowed")))
    np.testing.assert_allclose(solution.gains, case["gains"], rtol=0, atol=1e-9)
    earned = oracles.policy_gains(np.array(case["probs"]), np.array(case["rewards"]), solution.policy)
    np.testing.assert_allclose(earned, case["gains"], rtol=0, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(("theta", "capacity", "threshold", "gain"), reference.QUEUES)
def test_reference_queues(queue, theta, capacity, threshold, gain):
    solution = tp.solve((queue if capacity == 50 else models.queue(capacity)).at(theta=theta))
    assert solution.policy.argmax() == threshold
    assert solution.gain == pytest.approx(gain, abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(("increments", "threshold", "gain"), reference.BUSES)
def test_reference_buses(increments, threshold, gain):
    solution = tp.solve(tp.MDP(*oracles.bus_tables(np.array(increments) / sum(increments))))
    assert solution.policy.argmax() == threshold
    assert solution.gain == pytest.approx(gain, abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("theta", [0.3, 0.79, 0.8, 0.95])
def test_a_thousand_state_queue_beats_every_threshold_policy(theta):
    probs, rewards = oracles.queue_tables(theta, 999)
    solution = tp.solve(tp.MDP(probs, rewards))
    thresholds = [oracles.birth_death_gain(probs, rewards, np.arange(1000) >= k) for k in range(1001)]
    assert solution.gain == pytest.approx(oracles.birth_death_gain(probs, rewards, solution.policy), abs=1e-9)
    assert solution.gain >= max(thresholds) - 1e-9


@pytest.mark.slow
@settings(max_examples=300)
@given(seed=st.integers(0, 2**32), states=st.sampled_from([3, 8]))
def test_random_mdps_match_the_multichain_linear_program(seed, states):
    probs, rewards, allowed = oracles.random_mdp(np.random.default_rng(seed), states, 3)
    solution = tp.solve(tp.MDP(probs, rewards, allowed=allowed))
    best, rows = oracles.optimal_gains(probs, rewards, allowed), np.arange(states)
    np.testing.assert_allclose(solution.gains, best, atol=1e-8)
    np.testing.assert_allclose(oracles.policy_gains(probs, rewards, solution.policy), best, atol=1e-8)
    assert allowed[rows, solution.policy].all()
    gaps = (best + solution.bias)[:, None] - rewards - probs @ solution.bias
    np.testing.assert_allclose(solution.gaps[allowed], gaps[allowed], atol=1e-8)
    np.testing.assert_allclose(gaps[rows, solution.policy], 0, atol=1e-8)


@pytest.mark.slow
def test_a_batch_under_vmap_matches_the_linear_program():
    """Sparse graphs on 40 states, so that the ordering are narrow and their lanes are reused."""
    rng = np.random.default_rng(0)
    next_states = (np.arange(40)[:, None, None] + rng.integers(-3, 4, (40, 2, 3))) % 40
    next_states = rng.permutation(40)[next_states]
    probs = rng.integers(0, 3, (25, 40, 2, 3)) * 1.0
    probs[..., 0] += probs.sum(axis=-1) == 0
    probs /= probs.sum(axis=-1, keepdims=True)
    rewards = rng.normal(size=(25, 40, 2))
    mdps = [tp.MDP(*tables, next_states=next_states) for tables in zip(probs, rewards, strict=True)]
    with jax.enable_x64(True):
        planner = starting_afresh(planner_for(layout := layout_of(mdps[0]), np.ones((40, 2, 3), dtype=bool)))
        _, plans = jax.jit(jax.vmap(planner.replan, in_axes=(0, None)))(
            Tables(probs, rewards), no_plan(layout)
        )
    assert len(planner.graph.ordering.lanes) < 30
    assert not np.any(plans.unverified)
    for mdp, gains in zip(mdps, np.array(plans.values), strict=True):
        best = oracles.optimal_gains(oracles.dense(mdp), mdp.rewards, mdp.allowed)
        np.testing.assert_allclose(gains, best, atol=1e-7)


@pytest.mark.slow
def test_ties_go_to_the_lowest_action_from_any_guess():
    case = reference.TABLES["duplicate actions: ties go to the lowest index"]
    mdp = tp.MDP(case["probs"], case["rewards"])
    assert tp.solve(mdp).policy.tolist() == [0, 0]
    assert tp.solve(mdp).optimal_actions.all()
    with jax.enable_x64(True):
        planner = planner_for(layout_of(mdp), mdp.probs > 0)
        assert jax.jit(planner.plan)(Tables(mdp.probs, mdp.rewards), np.array([1, 1])).policy.tolist() == [
            0,
            0,
        ]


@pytest.mark.parametrize("chance", [1e-6, 1e-15, 1e-100])
@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
def test_a_rare_move_to_a_better_class_is_taken_at_any_scale(chance, scale):
    probs = [[[1, 0], [1 - chance, chance]], [[0, 1], [0, 1]]]
    solution = tp.solve(tp.MDP(probs, scale * np.array([[1, 0], [1.001, 1.001]])))
    assert solution.policy[0] == 1
    assert solution.gain == pytest.approx(1.001 * scale, rel=1e-12)


def test_a_huge_penalty_elsewhere_does_not_blur_close_gains():
    stay = np.eye(3)
    probs = np.stack([stay, stay[[1, 1, 2]]], axis=1)
    solution = tp.solve(tp.MDP(probs, [[1, 0], [1.0001, 1.0001], [-1e12, -1e12]]))
    assert solution.gains.tolist() == [1.0001, 1.0001, -1e12]


def walk(up, down, rewards):
    successors = np.clip(np.arange(len(up))[:, None, None] + [[-1, 0, 1]] * 2, 0, len(up) - 1)
    return tp.MDP(np.stack([down, 1 - up - down, up], axis=-1), rewards, next_states=successors)


@pytest.mark.slow
def test_a_gambler_pays_for_the_better_odds():
    up, down, rewards = (
        np.tile([0.7, 0.2], (200, 1)),
        np.tile([0.2, 0.7], (200, 1)),
        np.tile([-9.0, 0], (200, 1)),
    )
    up[[0, -1]] = down[[0, -1]] = 0
    rewards[0], rewards[-1] = 0, 1
    wins = (1 - (2 / 7) ** np.arange(200)) / (1 - (2 / 7) ** 199)
    np.testing.assert_allclose(tp.solve(walk(up, down, rewards)).gains, wins, atol=1e-9)


def epidemic(size, spread):
    ill = np.linspace(0, 1, size)[:, None]
    return walk(ill * (1 - ill) * spread, 0.2 * ill + np.zeros(2), -ill - np.array([0, 0.3]))


@pytest.mark.slow
def test_actions_are_ranked_inside_a_trap_that_lasts_1e39_steps():
    mdp = epidemic(200, np.array([0.9, 0.6]))
    # From the top down, the least cost of falling one level; only its own action affects each level.
    cost, policy = 0.0, np.zeros(200, dtype=int)
    for state in range(199, 0, -1):
        costs = (mdp.probs[state, :, 2] * cost - mdp.rewards[state]) / mdp.probs[state, :, 0]
        cost, policy[state] = costs.min(), costs.argmin()
    solution = tp.solve(mdp)
    assert solution.policy.tolist() == policy.tolist()
    assert solution.bias[1] == pytest.approx(-cost, rel=1e-9)


def test_a_bias_beyond_float64_is_an_error_and_not_a_guess():
    with pytest.raises(tp.TSMDPError, match="could not be verified as optimal in state"):
        tp.solve(
            walk(
                np.full((200, 2), 0.9) * (np.arange(200) > 0)[:, None],
                np.full((200, 2), 1e-3),
                -np.ones((200, 2)) * (np.arange(200) > 0)[:, None],
            )
        )


def test_a_restricted_class_gives_its_best_member():
    rng = np.random.default_rng(1)
    every = np.array(list(itertools.product(range(2), repeat=4)))
    for _ in range(30):
        probs, rewards, _ = oracles.random_mdp(rng, 4, 2)
        policies = rng.permutation(every)[:5]
        gains = np.array([oracles.policy_gains(probs, rewards, policy)[2] for policy in policies])
        # Some of these end in an absorbing state, where `solve` refuses to choose from a class.
        solution = solve_quietly(tp.MDP(probs, rewards, policies=policies, start_state=2))
        assert solution.gain == pytest.approx(gains.max(), abs=1e-9)
        assert solution.policy.tolist() == policies[np.argmax(gains > gains.max() - 1e-9)].tolist()


def test_a_solution_prints_its_policy_in_runs(queue):
    assert (
        repr(tp.solve(queue.at(theta=0.4))) == "gain 2.938977128\nstates 0 to 4: slow\nstates 5 to 50: fast"
    )


@pytest.mark.parametrize(
    ("leak", "shift"), [(1e-12, 0), (1e-9, 1e3), (1e-3, 1e9), (1e-15, -1e9), (1e-200, 0)]
)
def test_a_rare_exit_is_worth_trying_for_again_and_again(leak, shift):
    probs = [[[1, 0, 0], [0, leak, 1 - leak]], [[0, 1, 0]] * 2, [[1, 0, 0], [0, 0, 1]]]
    solution = tp.solve(tp.MDP(probs, np.array([[0, 0], [2, 2], [1, 1]]) + shift))
    assert (solution.policy.tolist(), solution.gain) == ([1, 0, 0], pytest.approx(2 + shift, abs=1e-6))


@pytest.mark.slow
def test_leaky_mdps_are_solved_exactly_or_refused_in_any_units():
    """benchmarks/exactness.py runs thousands."""
    verdicts = collections.Counter(leaks.verdict(seed) for seed in range(400) if seed % 3 < 2)
    assert set(verdicts) <= {"right", "refused"}
    assert verdicts["refused"] < 0.03 * verdicts.total()


@pytest.mark.slow
def test_a_constant_that_rounds_the_rewards_keeps_the_ties_and_the_best_of_a_class():
    rng = np.random.default_rng(2)
    for number in range(120):
        probs, rewards, _ = oracles.random_mdp(rng, 4, 2)
        policies = rng.integers(2, size=(5, 4)) if number % 2 else None
        plain, shifted = (
            solve_quietly(tp.MDP(probs, table, policies=policies))
            for table in (rewards, 0.001 * rewards + 1e7)
        )
        assert shifted.policy.tolist() == plain.policy.tolist()


@pytest.mark.slow
def test_ties_between_ways_to_the_same_chance_of_winning_are_no_cause_to_refuse():
    """The slippery 4 x 4 frozen lake, whose goal pays for ever."""
    probs, steps = np.zeros((16, 4, 16)), [(0, -1), (1, 0), (0, 1), (-1, 0)]
    for state, action, slip in itertools.product(range(16), range(4), (-1, 0, 1)):
        row, column = np.clip(np.add(divmod(state, 4), steps[(action + slip) % 4]), 0, 3)
        probs[state, action, state if state in (5, 7, 11, 12, 15) else 4 * row + column] += 1 / 3
    rewards = np.tile(np.arange(16)[:, None] == 15, 4)
    assert tp.solve(tp.MDP(probs, rewards)).gain == pytest.approx(14 / 17, abs=1e-12)
