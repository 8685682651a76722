"""The methods that only large or irregular models reach."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracles
import pytest
from scipy import sparse, special, stats
from scipy.sparse.linalg import spsolve
from statistics_checks import assert_mean

import tsmdp_ppl as tp
from tsmdp_ppl import models
from tsmdp_ppl._evidence.counts import SMALL_KERNEL, CountTerm
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._jax.trees import to_numpy
from tsmdp_ppl._model.mdp import layout_of
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._planning.criteria import Average
from tsmdp_ppl._planning.graph import Tables, no_plan
from tsmdp_ppl._planning.planner import planner_for
from tsmdp_ppl._sampling.enumeration import Running, Tallied, enumeration


def sparse_values(mdp, policy):
    """A unichain policy's gain, and its Bellman gaps, by a direct sparse solve."""
    rows, (states, _, slots) = np.arange(len(policy)), mdp.probs.shape
    edges = np.repeat(rows, slots), mdp.next_states[rows, policy].ravel()
    kernel = sparse.csc_array((mdp.probs[rows, policy].ravel(), edges), shape=(states, states))
    system = sparse.hstack([np.ones((states, 1)), (sparse.eye_array(states) - kernel)[:, 1:]], format="csc")
    gain, *bias = spsolve(system, mdp.rewards[rows, policy])
    bias = np.r_[0, bias]
    return gain, gain + bias[:, None] - mdp.rewards - np.sum(mdp.probs * bias[mdp.next_states], axis=-1)


@pytest.fixture(scope="module")
def network():
    return models.queue_network(5, (0.8, 0.8, 0.6, 0.9))


@pytest.mark.slow
@pytest.mark.parametrize(("arrival", "balking"), [(0.3, 1.0), (0.95, 0.0)])
@float64
def test_a_wide_graph_is_solved_by_iteration_alone_with_its_ties(network, arrival, balking, monkeypatch):
    mdp = network.at(arrival=[arrival] * 4, balking=balking)
    monkeypatch.setenv("TSMDP_MEMORY_LIMIT_GIB", "0.01")
    assert planner_for(layout_of(mdp), mdp.probs > 0).graph.ordering is None
    solution = tp.solve(mdp)
    gain, gaps = sparse_values(mdp, solution.policy)
    assert gaps.min() > -1e-8
    assert solution.gain == pytest.approx(gain, abs=1e-10)
    np.testing.assert_allclose(solution.gaps, gaps, atol=1e-8)
    # The first two queues are alike, so serving either is as good whenever they are equally long.
    optimal = solution.optimal_actions.reshape(6, 6, 36, 4)[np.arange(6), np.arange(6)]
    assert optimal[..., 0].any()
    np.testing.assert_array_equal(optimal[..., 0], optimal[..., 1])
    np.testing.assert_array_equal(solution.policy, solution.optimal_actions.argmax(axis=1))


@float64
def test_iteration_is_right_or_says_so_on_periodic_and_multichain_mdps():
    rng, verified, replan = np.random.default_rng(0), [], jax.jit(Average.replan)
    for _ in range(60):
        probs, rewards, allowed = oracles.random_mdp(rng, 8, 2)
        mdp, best = tp.MDP(probs, rewards, allowed=allowed), oracles.optimal_gains(probs, rewards, allowed)
        graph = dataclasses.replace(
            planner_for(layout_of(mdp), mdp.probs > 0).graph, ordering=None, wide=True
        )
        _, result = to_numpy(
            replan(Average(graph, True), Tables(mdp.probs, mdp.rewards), no_plan(layout_of(mdp)))
        )
        verified.append(not result.unverified.any())
        assert verified[-1] == (np.ptp(best) < 1e-9)
        if verified[-1]:
            np.testing.assert_allclose(result.values, best, atol=1e-8)
            np.testing.assert_allclose(oracles.policy_gains(probs, rewards, result.policy), best, atol=1e-8)
    assert 0 < sum(verified) < 60


@pytest.mark.slow
@float64
def test_a_wide_multichain_mdp_falls_back_on_elimination_or_is_refused(monkeypatch):
    """Two closed halves, in each of which a step leads to three states at random."""
    rng, upper = np.random.default_rng(0), np.arange(1000) >= 500
    successors = rng.integers(0, 500, (1000, 1, 3)) + 500 * upper[:, None, None]
    mdp = tp.MDP(np.full((1000, 1, 3), 1 / 3), 1.0 + upper[:, None], next_states=successors)
    assert planner_for(layout_of(mdp), mdp.probs > 0).graph.wide
    np.testing.assert_allclose(tp.solve(mdp).gains, 1.0 + upper)
    monkeypatch.setenv("TSMDP_MEMORY_LIMIT_GIB", "0.005")
    with pytest.raises(
        tp.TSMDPError, match="the gain differs between states, and the exact method does not fit"
    ):
        tp.solve(mdp)


@pytest.mark.slow
@pytest.mark.parametrize("bonus", [1.0, 1e-6])
def test_a_thin_multichain_mdp_falls_back_on_elimination(bonus):
    """Two closed copies of two queues. The head start gives up on the large bonus, and overlooks the small one."""
    half = models.queue_network(74).at(arrival=(0.5, 0.6), balking=1)
    mdp = tp.MDP(
        np.r_[half.probs, half.probs],
        np.r_[half.rewards, half.rewards + bonus],
        next_states=np.r_[half.next_states, half.next_states + half.num_states],
    )
    assert planner_for(layout_of(mdp), mdp.probs > 0).thin
    solution = tp.solve(mdp)
    for policy, gains, extra in zip(
        *np.reshape([solution.policy, solution.gains], (2, 2, -1)), (0, bonus), strict=True
    ):
        gain, gaps = sparse_values(half, policy.astype(int))
        assert gaps.min() > -1e-7
        np.testing.assert_allclose(gains, gain + extra, rtol=0, atol=1e-9)


@pytest.mark.slow
def test_a_huge_penalty_that_is_never_paid_does_not_blur_a_wide_graphs_actions():
    rng = np.random.default_rng(0)
    successors, rewards = rng.integers(1, 1000, (1000, 2, 3)), rng.random((1000, 2))
    mild, harsh = (
        tp.MDP(np.full((1000, 2, 3), 1 / 3), np.r_[[[penalty] * 2], rewards[1:]], next_states=successors)
        for penalty in (0, -1e8)
    )
    gain, gaps = sparse_values(mild, tp.solve(harsh).policy)
    assert gaps[1:].min() > -1e-6
    assert tp.solve(harsh).gain == pytest.approx(gain, abs=1e-8)


@pytest.mark.slow
def test_a_hundred_thousand_states_need_no_square_table():
    """Far from the end of the queue, its length changes nothing."""
    solution = tp.solve(models.queue(99_999).at(theta=0.4))
    probs, rewards = oracles.queue_tables(0.4, 200)
    assert solution.gain == pytest.approx(
        oracles.birth_death_gain(probs, rewards, np.arange(201) >= 5), abs=1e-9
    )


@pytest.mark.parametrize("share", [0, 0.01, 1])
@float64
def test_the_likelihood_on_visited_rows_is_the_whole_likelihood(network, share):
    rng, mdp = np.random.default_rng(0), network.at(arrival=[0.5] * 4, balking=1)
    chances = layout_of(mdp).merged(mdp.probs)
    counts = rng.integers(0, 5, chances.shape) * (chances > 0) * (rng.random((*chances.shape[:2], 1)) < share)
    history = tp.History(jnp.asarray(counts * 1.0), counts.sum(axis=-1))
    assert mdp.probs.size > SMALL_KERNEL
    value, slopes = jax.jit(
        jax.value_and_grad(
            lambda probs: CountTerm(probs, layout_of(mdp).shared_slots).log_likelihood(history)
        )
    )(mdp.probs)
    assert value == pytest.approx(special.xlogy(counts, chances).sum(), rel=1e-12)
    by_outcome = counts / np.where(counts > 0, chances, 1)
    np.testing.assert_allclose(slopes, np.take_along_axis(by_outcome, layout_of(mdp).first_slot, axis=-1))


@pytest.mark.slow
def test_nuts_learns_on_a_wide_graph_and_plays_an_optimal_policy_for_its_draw(network):
    truth = network.at(arrival=[0.3, 0.8, 0.5, 0.6], balking=0.5)
    counts = np.zeros(truth.probs.shape, dtype=int)
    rows = np.arange(0, truth.num_states, 43)
    counts[rows, 0] = np.random.default_rng(0).multinomial(10**6, truth.probs[rows, 0])
    agent = tp.Agent(tp.TSMDP(network), counts=counts)
    agent.act(0)
    for site, value in truth.parameters.items():
        np.testing.assert_allclose(agent.draw[site], value, atol=0.01)
    assert sparse_values(network.at(**agent.draw), agent.policy)[1].min() > -1e-8


@pytest.mark.slow
@pytest.mark.parametrize(("states", "kind"), [(3, Tallied), (30, Running)])
def test_both_ways_of_keeping_weights_draw_by_bayes_rule(states, kind):
    """Every state has its own chance of a step forward, which member 0 rules out in the last state."""
    table = np.random.default_rng(0).uniform(0.3, 0.7, (3, states))
    table[0, -1] = 0
    successors = (np.arange(states)[:, None, None] + [0, 1]) % states

    def model(J=None):
        forward = jnp.asarray(table)[numpyro.sample("which", dist.Categorical(jnp.array([0.5, 0.3, 0.2])))]
        numpyro.deterministic("reward", jnp.zeros((states, 1)))
        numpyro.sample("J", tp.Transitions(jnp.stack([1 - forward, forward], -1)[:, None], successors), obs=J)

    mdp = tp.ParametricMDP(model)
    assert isinstance(enumeration(family_of(mdp)).weights, kind)
    learner, path, drawn = tp.TSMDP(mdp, epochs=1), [0, 0, 1, 1, 1, 2], []
    for seed in range(1000):
        agent = tp.Agent(learner, seed=seed, counts=mdp.counts([0, 0], [0, 0], [1, 1]))
        for state, following in itertools.pairwise(path):
            agent.observe(state, 0, following)
        agent.act(2)
        drawn.append(agent.draw["which"])
    likelihood = stats.binom(4, table[:, 0]).pmf(3) * stats.binom(3, table[:, 1]).pmf(1)
    posterior = likelihood * [0.5, 0.3, 0.2]
    for which in range(3):
        assert_mean(np.equal(drawn, which), posterior[which] / posterior.sum())
    agent.observe(states - 1, 0, 0)
    for _ in range(30):
        agent.observe(0, 0, 0)
        agent.act(0)
        assert agent.draw["which"] != 0


@pytest.mark.slow
def test_a_large_constant_in_a_wide_graphs_rewards_changes_no_action():
    rng = np.random.default_rng(0)
    successors, rewards = rng.integers(0, 1000, (1000, 2, 3)), rng.integers(0, 1024, (1000, 2)) / 1024
    plain, shifted = (
        tp.MDP(np.full((1000, 2, 3), 1 / 3), rewards + shift, next_states=successors) for shift in (0, 1e9)
    )
    assert sparse_values(plain, tp.solve(shifted).policy)[1].min() > -1e-8


@float64
def test_rows_that_are_equal_up_to_rounding_are_tallied_as_one_kind():
    sizes, successors = np.linspace(1, 7, 500)[:, None, None], (np.arange(500)[:, None, None] + [0, 1]) % 500

    def model(J=None):
        forward = numpyro.sample("forward", dist.Uniform(0, 1))
        rates = sizes * jnp.stack([1 - forward, forward])
        numpyro.deterministic("reward", jnp.zeros((500, 1)))
        numpyro.sample("J", tp.Transitions(rates / rates.sum(-1, keepdims=True), successors), obs=J)

    tallied = enumeration(family_of(tp.ParametricMDP(model).on_grid(forward=np.linspace(0.1, 0.9, 50))))
    assert len(tallied.weights.laws) == 2
