import itertools

import numpy as np
import numpyro
import oracles
import pytest
import reference
from examples import listed_family, two_state_family
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import tsmdp_ppl as tp
from tsmdp_ppl import models, plots
from tsmdp_ppl._theory import bounds
from tsmdp_ppl._theory.elimination import theorem1_interval


def analyzed(mdp, **options):
    return tp.analyze(mdp, mdp.at(which=0), **options)


def bernoulli_kl(p, q):
    return special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q)


@pytest.mark.slow
@pytest.mark.parametrize("about", reference.FAMILIES)
def test_reference_families(about):
    case = reference.FAMILIES[about]
    mdp = two_state_family(case["parameters"])
    result = analyzed(mdp)
    assert result.policies[result.regions].tolist() == case["optimal_policies"]
    assert np.flatnonzero(result.confusing).tolist() == case["confusing_parameters"]
    assert sorted(result.policies[1:].tolist()) == case["suboptimal_policies"]
    for parameter, row in zip(case["confusing_parameters"], case["marginal_kl"], strict=True):
        for policy, expected in zip(case["suboptimal_policies"], row, strict=True):
            column = result.policies.tolist().index(policy)
            assert result.divergences[parameter, column] == pytest.approx(expected, abs=1e-9)
            assert tp.marginal_kl(mdp.at(which=0), mdp.at(which=parameter), policy) == pytest.approx(
                expected, abs=1e-9
            )
    for name in ("theorem1_constant", "lower_bound_steps", "lower_bound_regret"):
        assert getattr(result, name) == pytest.approx(case[name], abs=1e-6)
    assert result.theorem1_exact
    assert all(finding.holds for finding in result.assumptions.values())


def bandit(means):
    """Rows of arm means, as a family in which an arm leads to the paying state with its mean."""
    means = np.array(means)
    rows = np.stack([1 - means, means], axis=-1)
    policies = [[arm, arm] for arm in range(means.shape[1])]
    return listed_family(np.stack([rows, rows], axis=1), [[0], [1]], policies=policies)


@pytest.mark.slow
def test_decoupled_arms_give_the_sum_of_inverse_divergences():
    true = np.array([0.6, *np.linspace(0.1, 0.5, 14)])
    result = analyzed(
        bandit([true, *(np.where(np.arange(15) == arm, 0.7, true) for arm in range(1, 15))]), a4=0.5
    )
    plays = 1 / bernoulli_kl(true[1:], 0.7)
    assert result.theorem1_exact
    assert result.theorem1_constant == pytest.approx(1.5 * plays.sum()) == result.decoupled_constant
    assert result.lower_bound_steps == pytest.approx(plays.sum())
    assert result.lower_bound_regret == pytest.approx(plays @ (0.6 - true[1:]))
    assert (result.theorem5_bound, result.theorem5_shared) == (pytest.approx(1.5 * 2 * 14 * plays.max()), 1)


def test_fully_coupled_arms_give_one_inverse_divergence():
    """0.2 and 0.8 are equally far from 0.5, so every suboptimal arm tells as much against every rival."""
    rivals = [[0.6, *np.where(np.arange(14) == arm, 0.8, 0.2)] for arm in range(14)]
    result = analyzed(bandit([[0.6] + [0.5] * 14, *rivals]))
    divergence = bernoulli_kl(0.5, 0.8)
    assert result.theorem1_constant == pytest.approx(1 / divergence) == result.lower_bound_steps
    assert result.decoupled_constant == pytest.approx(14 / divergence)
    assert (result.theorem5_bound, result.theorem5_shared) == (pytest.approx(2 / divergence), 14)


def random_divergences(rng, policies, parameters):
    owners = rng.integers(policies, size=parameters)
    table = rng.exponential(size=(parameters, policies)) ** 2 * (rng.random((parameters, policies)) < 0.7)
    table[np.arange(parameters), owners] += 0.05
    return table, owners


@pytest.mark.slow
@settings(max_examples=80)
@given(seed=st.integers(0, 2**32), policies=st.integers(1, 4), parameters=st.integers(1, 6))
def test_the_search_solves_problem_3_as_printed_and_lies_between_the_bounds(seed, policies, parameters):
    table, owners = random_divergences(np.random.default_rng(seed), policies, parameters)
    expected = oracles.problem_3(table, owners)
    assert theorem1_interval(table, owners, 600) == pytest.approx((expected, expected), rel=1e-6)
    low, high = theorem1_interval(table, owners, 0)
    assert low * (1 - 1e-6) <= expected <= high * (1 + 1e-6)
    assert bounds.lower_bound(table, np.ones(policies)) <= expected * (1 + 1e-6)
    assert expected <= min(bounds.theorem5(table, owners)[0], bounds.decoupled(table, owners)) * (1 + 1e-6)


@pytest.mark.slow
@settings(max_examples=25)
@given(seed=st.integers(0, 2**32))
def test_whole_families_keep_the_order_of_the_bounds(two_state, seed):
    rng = np.random.default_rng(seed)
    up, down = rng.uniform(0.05, 0.95, (2, 3))
    family = two_state.on_grid(up=up, down=down)
    result = tp.analyze(family, family.at(up=up[:2], down=down[:2]), epsilon_prime=rng.choice([0, 0.01]))
    assert result.lower_bound_steps <= result.theorem1_constant * (1 + 1e-9)
    assert result.theorem1_constant <= result.theorem5_bound


def test_the_search_prunes_no_best_order():
    table, owners = random_divergences(np.random.default_rng(0), 7, 40)
    totals = []
    for order in itertools.permutations(range(7)):
        plays = np.zeros(7)
        for policy in order:
            rows = table[owners == policy]
            plays[policy] = max(0, np.max((1 - rows @ plays) / rows[:, policy]))
        totals.append(plays.sum())
    assert theorem1_interval(table, owners, 600) == pytest.approx((max(totals), max(totals)))


@pytest.mark.slow
def test_a_search_that_runs_out_of_time_gives_an_interval_and_no_point():
    means = np.random.default_rng(0).uniform(0.3, 0.7, (60, 12))
    means[:, 0], means[0, 1:] = 0.55, 0.5
    result = analyzed(bandit(means), time_limit=0)
    with pytest.raises(tp.TSMDPError, match="only narrowed to"):
        _ = result.theorem1_constant
    assert not result.theorem1_exact
    assert result.theorem1_interval[0] < result.theorem1_interval[1]
    assert "a proven interval" in repr(result)
    assert len(plots.constants(result).lines) == 1


@pytest.mark.slow
def test_an_infinite_divergence_costs_nothing_and_fails_assumption_2():
    result = analyzed(bandit([[0.6, 0.5, 0.5], [0.6, 1.0, 0.5], [0.6, 0.0, 0.8]]))
    assert result.theorem1_constant == pytest.approx(1 / bernoulli_kl(0.5, 0.8))
    assert result.lower_bound_steps == 0
    assert "which=1 rules out state 0, action 1 -> state 0" in result.assumptions["bounded_ratios"].detail


@pytest.mark.slow
def test_a_parameter_that_changes_only_rewards_is_never_eliminated():
    result = analyzed(listed_family(np.ones((2, 1, 2, 1)), [[[1, 0]], [[1, 2]]]))
    assert result.theorem1_constant == result.theorem5_bound == result.lower_bound_regret == np.inf
    assert "never refutes it" in repr(result)


@pytest.mark.slow
def test_a_tie_counts_as_optimal_and_fails_assumption_3():
    result = analyzed(bandit([[0.5, 0.5], [0.5, 0.8]]))
    assert result.theorem1_constant == 0
    assert "also earned by policy 1" in result.assumptions["unique_optimum"].detail


def test_a_truth_rounded_to_float32_is_still_recognised():
    mdp = two_state_family(np.float32(reference.FAMILIES["coupled unknowns"]["parameters"]))
    result = tp.analyze(mdp, models.two_state().at(up=[0.7, 0.4], down=[0.2, 0.5]))
    assert result.theorem1_constant == pytest.approx(8.476276, abs=1e-5)


def queue_log_masses(policy, theta=0.4):
    served = np.where(policy, 0.8, 0.3) * (np.arange(len(policy)) > 0)
    return special.log_softmax(
        np.r_[0, np.cumsum(np.log((1 - served[:-1]) * theta / (served[1:] * (1 - theta))))]
    )


@pytest.mark.slow
def test_the_audit_predicts_the_queues_stall(grid_queue):
    truth = grid_queue.at(theta=0.4)
    result = tp.analyze(grid_queue, truth)
    log_masses = np.array([queue_log_masses(policy) for policy in result.policies])
    np.testing.assert_allclose(result.stationary_laws, np.exp(log_masses), rtol=1e-10)
    slow = (-log_masses > np.log(10_000))[result.regions].mean(axis=0)
    assert result.slow_prior_mass == pytest.approx(slow[0])
    assert 0.1 < slow[0] < reference.STALLED_SHARE, "the first draw alone; later ones add to it"
    assert slow[result.better_start_state] == slow.min() < slow[0]
    assert result.assumptions["recurrence"].holds
    assert 'can stall under epochs="return"' in result.assumptions["practical_recurrence"].detail
    assert result.theorem1_constant == 0
    assert tp.analyze(grid_queue, truth, epsilon_prime=0.01).theorem1_constant > 0
    assert (
        "nearest member is theta=0.4,"
        in tp.analyze(grid_queue, grid_queue.at(theta=0.403)).assumptions["grain_of_truth"].detail
    )


@pytest.mark.slow
def test_return_times_stay_accurate_beyond_the_range_of_float64():
    mdp = models.queue(600).on_grid(theta=[0.05, 0.95])
    result = tp.analyze(mdp, mdp.at(theta=0.95))
    expected = [-queue_log_masses(policy, 0.95)[0] / np.log(10) for policy in result.policies]
    assert min(expected) > 400
    np.testing.assert_allclose(result.log10_return_times, expected, rtol=1e-12)


@pytest.mark.slow
def test_a_transient_start_weighs_the_classes_and_fails_assumption_1():
    def kernel(stay):
        return [[[0, 0.25, 0.75, 0]], [[0, 1, 0, 0]], [[0, 0, stay, 1 - stay]], [[0, 0, 1, 0]]]

    mdp = listed_family([kernel(0.5), kernel(0.9)], np.zeros((4, 1)))
    result = analyzed(mdp)
    np.testing.assert_allclose(result.stationary_laws, [[0, 0.25, 0.5, 0.25]])
    assert result.divergences[1, 0] == pytest.approx(0.5 * bernoulli_kl(0.5, 0.9))
    assert "transient under policy 0" in result.assumptions["recurrence"].detail
    assert result.diameter == np.inf


def test_the_diameter_and_bias_span_of_two_states():
    result = analyzed(two_state_family([[0.7, 0.4, 0.2, 0.5]]))
    assert (result.diameter, result.bias_span) == pytest.approx((1 / 0.5, 1 / 0.9))


def test_marginal_kl_compares_sparse_with_dense(queue):
    policy, (ours, _), (theirs, rewards) = (
        np.arange(51) >= 5,
        oracles.queue_tables(0.4),
        oracles.queue_tables(0.6),
    )
    rows = special.rel_entr(ours, theirs).sum(axis=-1)[np.arange(51), policy * 1]
    expected = np.exp(queue_log_masses(policy)) @ rows
    assert tp.marginal_kl(queue.at(theta=0.4), tp.MDP(theirs, rewards), policy) == pytest.approx(expected)
    assert tp.marginal_kl(tp.MDP(ours, rewards), queue.at(theta=0.6), policy) == pytest.approx(expected)
    assert tp.marginal_kl(queue.at(theta=0.4), tp.MDP(ours, rewards), policy) == 0
    assert tp.marginal_kl(queue.at(theta=0.4), tp.MDP(*oracles.queue_tables(0.0)), policy) == np.inf
    with pytest.raises(tp.TSMDPError, match="differ in their states"):
        tp.marginal_kl(queue.at(theta=0.4), tp.MDP(*oracles.queue_tables(0.4, 3)), policy)


def test_the_headline_says_when_the_theorem_does_not_apply(queue):
    grid = queue.on_grid(theta=[0.1, 0.15, 0.7])
    outside = str(tp.analyze(grid, queue.at(theta=0.4)))
    assert outside.startswith("Theorem 1 does not apply")
    assert "is bounded" not in outside
    assert "does not apply" not in str(tp.analyze(grid, queue.at(theta=0.7)))


def test_a_tiny_slow_share_of_the_prior_is_not_printed_as_none(queue):
    def sure(J=None):
        with numpyro.handlers.trace() as trace:
            queue.model(J)
        numpyro.factor("sure", -300 * (trace["theta"]["value"] - 0.4) ** 2)

    grid = tp.ParametricMDP(sure).on_grid(theta=[0.1, 0.4])
    detail = tp.analyze(grid, grid.at(theta=0.4)).assumptions["practical_recurrence"].detail
    assert detail.startswith(f"{100 * np.exp(-27):.2g}% of the prior")
