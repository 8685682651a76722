"""The quick methods whose results are checked, and which hand over to elimination when the check fails."""

import dataclasses

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracles
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

import tsmdp_ppl as tp
from tsmdp_ppl import models
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._jax.trees import to_numpy
from tsmdp_ppl._model.mdp import layout_of
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._planning import dense, planner
from tsmdp_ppl._planning.criteria import DenseAverage, DiscountedSum
from tsmdp_ppl._planning.graph import Tables
from tsmdp_ppl._planning.many import Members, batch_planner
from tsmdp_ppl._planning.sweeps import from_nothing

SIZE = 1500  # states, which makes a random graph wide


def assert_optimal(mdp, solution, tolerance=1e-9):
    """A direct solve must give the policy's values, and show no better action."""
    rate, (states, actions, slots) = mdp.criterion.discount, mdp.probs.shape
    live = ~layout_of(mdp).terminal[:, None]
    edges = np.arange(states * actions).repeat(slots), mdp.next_states.ravel()
    kernel = sparse.csr_array(
        ((rate * mdp.probs * live[..., None]).ravel(), edges), (states * actions, states)
    )
    own, rewards = np.arange(states) * actions + solution.policy, mdp.rewards * live
    values = spsolve((sparse.eye_array(states) - kernel[own]).tocsc(), rewards.ravel()[own])
    gaps = np.where(
        mdp.allowed, values[:, None] - rewards - (kernel @ values).reshape(states, actions), np.inf
    )
    slack = tolerance * abs(values).max()
    np.testing.assert_allclose(solution.values, values, rtol=0, atol=slack)
    np.testing.assert_allclose(solution.gaps, gaps, rtol=0, atol=slack)
    assert gaps.min() > -slack


@pytest.fixture
def unordered(monkeypatch):
    monkeypatch.setattr(planner, "schedule", lambda *_: pytest.fail("the graph was ordered"))


def random_graph(slots=3):
    rng = np.random.default_rng(0)
    return (
        rng.integers(SIZE, size=(SIZE, 2, slots)),
        rng.dirichlet(np.ones(slots), (SIZE, 2)),
        rng.random((SIZE, 2)),
    )


@pytest.mark.parametrize("arrival", [0.15, 0.95])
def test_a_wide_graph_is_solved_with_its_ties_and_is_never_ordered(arrival, unordered):
    """Heavy traffic mixes so slowly that BiCGSTAB joins in."""
    network = models.queue_network(5, (0.8, 0.8, 0.6, 0.9)).with_criterion(tp.Discounted(0.999))
    solution = tp.solve(mdp := network.at(arrival=[arrival] * 4, balking=0))
    assert_optimal(mdp, solution)
    optimal = solution.optimal_actions.reshape(6, 6, 36, 4)[np.arange(6), np.arange(6)]
    assert optimal[..., 0].any()
    np.testing.assert_array_equal(optimal[..., 0], optimal[..., 1])
    np.testing.assert_array_equal(solution.policy, solution.optimal_actions.argmax(axis=1))


@pytest.mark.slow
@pytest.mark.parametrize("slots", [3, 14])
@pytest.mark.parametrize("criterion", [tp.Discounted(0.99), tp.Episodes(terminal=[7, 8], discount=0.99)])
def test_masks_and_terminal_states(slots, criterion, unordered):
    successors, probs, rewards = random_graph(slots)
    allowed, rewards[7:9] = np.arange(2 * SIZE).reshape(SIZE, 2) % 5 > 0, 0
    mdp = tp.MDP(probs, rewards, next_states=successors, allowed=allowed, criterion=criterion)
    assert_optimal(mdp, tp.solve(mdp))


@pytest.mark.slow
@pytest.mark.parametrize("discount", [0.999, 1 - 1e-7, 1 - 1e-10])
def test_rewards_that_come_to_an_end_are_summed_rightly_however_near_1_the_discount_is(discount):
    """A step ends them with the chance 0.1. The first action idles, which costs only the discount."""
    successors, probs, rewards = random_graph()
    successors[:, 0], rewards[:, 0] = np.arange(SIZE)[:, None], 0
    successors[:, 1, 0], probs[:, 1] = SIZE - 1, [0.1, 0.5, 0.4]
    successors[-1], rewards[-1] = SIZE - 1, 0
    mdp = tp.MDP(probs, rewards, next_states=successors, criterion=tp.Discounted(discount))
    solution = tp.solve(mdp)
    assert solution.policy[:-1].all()
    assert_optimal(mdp, solution, 1e-8)


@pytest.mark.slow
def test_a_huge_penalty_that_is_never_paid_blurs_no_action():
    successors, probs, rewards = random_graph()
    successors = np.minimum(successors, SIZE - 2)
    mild, harsh = (
        tp.solve(
            tp.MDP(
                probs,
                np.r_[rewards[:-1], [[cost] * 2]],
                next_states=successors,
                criterion=tp.Discounted(0.99),
            )
        )
        for cost in (0, -1e12)
    )
    np.testing.assert_array_equal(harsh.policy[:-1], mild.policy[:-1])
    np.testing.assert_allclose(harsh.values[:-1], mild.values[:-1], rtol=1e-10)


def shuffled_cycle():
    """Return the successors `[S, 2, 1]` of a long ring whose states are numbered at random."""
    order, successors = np.random.default_rng(0).permutation(SIZE), np.empty((SIZE, 2, 1), dtype=int)
    successors[order, :, 0] = np.stack([np.roll(order, 1), np.roll(order, 2)], axis=1)
    return successors


@pytest.mark.slow
@float64
def test_a_narrow_graph_that_looks_wide_and_stalls_is_eliminated():
    rewards = np.random.default_rng(1).random((SIZE, 2))
    mdp = tp.MDP(
        np.ones((SIZE, 2, 1)), rewards, next_states=shuffled_cycle(), criterion=tp.Discounted(0.99999)
    )
    sweeper = planner.sweeper_for(layout_of(mdp)).planner
    assert jax.jit(DiscountedSum.sweep)(sweeper, Tables(mdp.probs, mdp.rewards), from_nothing(mdp.allowed))[
        0
    ].unverified.any()
    assert_optimal(mdp, tp.solve(mdp))


def test_a_long_queue_and_a_machine_that_is_reset_do_not_look_wide():
    for mdp in (models.queue(4999).at(theta=0.4), tp.MDP(*oracles.bus_tables([0.4, 0.5, 0.1], 600))):
        layout = dataclasses.replace(layout_of(mdp), criterion=tp.Discounted(0.99))
        assert planner.sweeper_for(layout) is None


@float64
def test_sweeps_are_right_from_any_start_on_periodic_and_multichain_mdps():
    rng, sweep, ends = np.random.default_rng(0), jax.jit(DiscountedSum.sweep), np.zeros(8, bool)
    estimate = from_nothing(np.ones((8, 2), bool))
    for _ in range(60):
        probs, rewards, _ = oracles.random_mdp(rng, 8, 2)
        mdp = tp.MDP(probs, rewards, criterion=tp.Discounted(0.95))
        own = planner.planner_for(layout_of(mdp), probs > 0)
        found, estimate = to_numpy(sweep(own, Tables(probs, rewards), estimate))
        assert not found.unverified.any()
        best = oracles.discounted_values(probs, rewards, mdp.allowed, 0.95, ends)
        np.testing.assert_allclose(found.values, best, rtol=0, atol=1e-8)
        np.testing.assert_array_equal(found.optimal, rewards + 0.95 * probs @ best > best[:, None] - 1e-7)
    rewards[3, 1] = np.nan
    assert sweep(own, Tables(probs, rewards), estimate)[0].unverified.any()


@pytest.mark.slow
@pytest.mark.parametrize("factors", [None, {"reward": 2.0}])
@float64
def test_draws_are_swept_in_any_order_and_come_back_in_their_own(factors, monkeypatch):
    stock, demands = models.perishable(), np.random.default_rng(0).uniform(1, 8, 203)
    monkeypatch.setattr(Members, "_by_planner", lambda *_: pytest.fail("the sweeps stalled"))
    plans = Members(family_of(stock), {"demand": demands}, 203, factors).plans(gaps=True, advantages=True)
    for draw in (0, 1, demands.argmin(), demands.argmax(), 202):
        member, factor = stock.at(demand=demands[draw]), 2 if factors else 1
        best = oracles.discounted_values(
            oracles.dense(member), member.rewards, member.allowed, 0.99, np.zeros(121, bool)
        )
        gaps = best[:, None] - member.rewards - 0.99 * oracles.dense(member) @ best
        assert plans.gain[draw] == pytest.approx(factor * best[0], rel=1e-9)
        np.testing.assert_array_equal(plans.policy[draw], gaps.argmin(axis=1))
        np.testing.assert_allclose(
            [plans.gaps[draw], -plans.advantages[draw]], [factor * gaps] * 2, atol=1e-6
        )


@pytest.mark.slow
@float64
def test_draws_that_stall_are_planned_exactly():
    """The second slot, which leads anywhere and makes the graph wide, is almost never taken."""
    successors = random_graph(2)[0][:400] % 400
    successors[..., 0] = (np.arange(400)[:, None] + [1, 2]) % 400
    rewards = np.random.default_rng(1).random((400, 2))

    def model(J=None):
        leak = numpyro.sample("leak", dist.Uniform(1e-7, 1e-6))
        numpyro.deterministic("reward", rewards)
        probs = jax.numpy.broadcast_to(jax.numpy.array([1 - leak, leak]), successors.shape)
        numpyro.sample("J", tp.Transitions(probs, successors), obs=J)

    ring = tp.ParametricMDP(model, criterion=tp.Discounted(0.99999))
    members = Members(family_of(ring), {"leak": np.array([5e-7, 2e-7])}, 2)
    assert batch_planner(family_of(ring)).graph.wide
    assert members._swept(False, False) is None
    plans = members.plans(gaps=True)
    assert plans.verified.all()
    assert_optimal(ring.at(leak=2e-7), jax.tree.map(lambda table: table[1], plans))


@float64
def test_the_dense_method_is_right_or_hands_over():
    """A third of the kernels may be periodic or multichain. In the others every move has some chance."""
    rng, quick, whole, handed = np.random.default_rng(0), jax.jit(dense.plan), jax.jit(DenseAverage.plan), []
    for trial in range(90):
        probs, rewards, allowed = oracles.random_mdp(rng, 8, 2)
        probs += [0, 1e-3, 1e-2][trial % 3] * rng.random(probs.shape)
        mdp = tp.MDP(probs / probs.sum(axis=-1, keepdims=True), rewards, allowed=allowed)
        graph, tables = planner.planner_for(layout_of(mdp), probs > 0).graph, Tables(mdp.probs, mdp.rewards)
        handed.append(bool(quick(graph, *tables).unverified.any()))
        found = to_numpy(whole(DenseAverage(graph, True), tables, allowed.argmax(axis=1)))
        best = oracles.optimal_gains(mdp.probs, rewards, allowed)
        assert not found.unverified.any()
        np.testing.assert_allclose(found.values, best, rtol=0, atol=1e-7)
        np.testing.assert_allclose(oracles.policy_gains(mdp.probs, rewards, found.policy), best, atol=1e-7)
    assert any(handed[::3])
    assert not any(handed[1::3] + handed[2::3])


@pytest.mark.slow
def test_psrl_on_a_dense_model_plays_as_it_would_with_the_exact_planner(monkeypatch):
    truth = models.riverswim(10).at(move=[0.05, 0.55, 0.4])

    def counts():
        learner = tp.PSRL(models.tabular(truth.rewards), epochs="visits")
        return tp.simulate(learner, truth, horizon=3000, seeds=3).counts.values

    quick = counts()
    monkeypatch.setattr("tsmdp_ppl._learners.psrl._FEW_STATES", 10)
    np.testing.assert_array_equal(quick, counts())
