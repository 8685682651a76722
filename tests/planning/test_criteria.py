"""Discounted sums and episodes: published answers, independent solvers, and episodes that need not end."""

import collections
import pickle
from fractions import Fraction

import leaks
import numpy as np
import oracles
import pytest

import tsmdp_ppl as tp
from tsmdp_ppl import models, plots


def forest(criterion, **options):
    """pymdptoolbox's example: wait or cut."""
    wait = [[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]]
    probs = np.stack([wait, [[1, 0, 0]] * 3], axis=1)
    return tp.MDP(probs, [[0, 0], [0, 1], [4, 2]], criterion=criterion, **options)


def moves(successors, rewards, **options):
    """A deterministic MDP."""
    successors = np.array(successors)[..., None]
    return tp.MDP(np.ones(successors.shape), rewards, next_states=successors, **options)


def test_the_forest():
    np.testing.assert_allclose(tp.solve(forest(tp.Discounted(0.9))).values, [26.244, 29.484, 33.484])
    solution = tp.solve(forest(tp.Episodes(length=3), start_probs=[0.5, 0.25, 0.25]))
    np.testing.assert_allclose(solution.values, [3.33, 6.93, 10.93])
    assert solution.value == pytest.approx(6.13)
    assert solution.policy.tolist() == [[0, 0, 0], [0, 0, 0], [0, 1, 0]]
    assert solution.to_frame().iloc[-2].to_dict() == {"stage": 2, "state": 1, "action": 1, "value": 1}
    assert repr(solution).startswith("value 6.13\nat the first of 3 stages")
    with pytest.raises(tp.TSMDPError, match="only for the long-run average"):
        _ = solution.gain
    assert not any(hasattr(solution, name) for name in ("gain", "gains", "bias"))
    assert pickle.loads(pickle.dumps(solution)).value == solution.value


@pytest.mark.slow
@pytest.mark.parametrize(
    ("length", "discount", "value"),
    [(20, 1, 0.1991327008), (100, 1, 0.7441902878), (None, 1, 14 / 17), (None, 0.99, 0.5420259320)],
)
def test_the_frozen_lake(lake, length, discount, value):
    mdp = lake.with_criterion(tp.Episodes(length, lake.criterion.terminal, discount))
    solution = tp.solve(mdp.at(slip=2 / 3))
    assert solution.value == pytest.approx(value, abs=1e-10)
    assert np.ma.count_masked(plots.policy(solution).images[0].get_array()) == 5


@pytest.mark.slow
def test_the_published_orders_for_perishable_stock():
    """De Moor, Gijsbrechts and Boute (2022)."""
    solution = tp.solve(models.perishable().at(demand=4))
    table = " ".join("".join(map(str, row)) for row in solution.policy.reshape(11, 11)[:9, :9])
    assert (
        table == "444444444 443333333 433322222 332211111 322111100 221100000 211000000 110000000 100000000"
    )
    assert solution.value == pytest.approx(-1510.47006, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("discount", "ends"), [(0, False), (0.9, False), (0.999, False), (0.9, True), (1, True)]
)
def test_random_mdps_match_a_linear_program(discount, ends):
    rng, terminal, outcomes = np.random.default_rng(0), (np.arange(6) == 5) & ends, collections.Counter()
    for _ in range(150):
        probs, rewards, allowed = oracles.random_mdp(rng, 6, 3)
        rewards = (rewards - 1.25 * (discount == 1)) * ~terminal[:, None]
        criterion = tp.Episodes(terminal=terminal, discount=discount) if ends else tp.Discounted(discount)
        mdp = tp.MDP(probs, rewards, allowed=allowed, criterion=criterion)
        values = oracles.discounted_values(probs, rewards, allowed, discount, terminal)
        try:
            solution = tp.solve(mdp)
        except tp.TSMDPError as error:
            assert values is None or "cannot end" in str(error)
            outcomes["refused"] += 1
            continue
        outcomes["solved"] += 1
        np.testing.assert_allclose(solution.values, values, rtol=1e-7, atol=1e-7)
        gaps = (values[:, None] - rewards - discount * probs @ values) * ~terminal[:, None]
        np.testing.assert_allclose(solution.gaps, np.where(allowed, gaps, np.inf), atol=1e-6)
        assert solution.policy.tolist() == (allowed & (gaps < 1e-6)).argmax(axis=1).tolist()
    assert outcomes["solved"] >= 50 and bool(outcomes["refused"]) == (discount == 1)


@pytest.mark.parametrize("terminal", [None, [5]])
def test_random_episodes_match_backward_induction(terminal):
    rng = np.random.default_rng(1)
    for _ in range(30):
        probs, rewards, _ = oracles.random_mdp(rng, 6, 3)
        ends = np.isin(np.arange(6), terminal or [])
        rewards = (rewards + 7) * ~ends[:, None]
        solution = tp.solve(tp.MDP(probs, rewards, criterion=tp.Episodes(7, terminal, 0.8)))
        worth = oracles.staged_values(probs, rewards, 7, ends, 0.8)
        gaps = worth.max(axis=-1, keepdims=True) - worth
        np.testing.assert_allclose(solution.to_frame()["value"], worth.max(axis=-1).ravel(), atol=1e-12)
        np.testing.assert_allclose(solution.gaps, gaps, atol=1e-12)
        np.testing.assert_array_equal(solution.policy, (gaps < 1e-12).argmax(axis=-1))


@pytest.mark.slow
@pytest.mark.parametrize("discount", [Fraction(1), Fraction(999_999, 10**6)])
def test_rare_moves_are_solved_rightly_or_refused(discount):
    verdicts = collections.Counter(leaks.episode_verdict(seed, discount) for seed in range(150))
    assert not verdicts["wrong"] and verdicts["refused"] <= 7


def test_a_gain_that_only_a_long_wait_can_win_is_found():
    """Either state may stop for 1. Passing back and forth leaks to a state that stops for 2."""
    probs = np.zeros((4, 2, 4))
    probs[:, :, 3] = 1
    probs[0, 1], probs[1, 1] = [0, 1 - 1e-15, 1e-15, 0], [1, 0, 0, 0]
    mdp = tp.MDP(probs, [[1, 0], [1, 0], [2, 2], [0, 0]], criterion=tp.Episodes(terminal=[3]))
    assert tp.solve(mdp).value == pytest.approx(2)


@pytest.mark.slow
@pytest.mark.parametrize("criterion", [tp.Discounted(0.999999), tp.Episodes(length=30)])
def test_the_units_of_the_rewards_change_no_policy(criterion):
    probs, rewards = oracles.queue_tables(0.4)
    plain = tp.solve(tp.MDP(probs, rewards, criterion=criterion))
    for scale, shift in leaks.UNITS:
        other = tp.solve(tp.MDP(probs, scale * rewards + shift, criterion=criterion))
        np.testing.assert_array_equal(other.policy, plain.policy)
    if isinstance(criterion, tp.Discounted):
        average = tp.solve(tp.MDP(probs, rewards))
        np.testing.assert_array_equal(plain.policy, average.policy)
        assert plain.value * 1e-6 == pytest.approx(average.gain, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("discount", [0.9, 0.999999])
def test_a_wide_graph_is_solved_without_the_memory_for_elimination(discount, monkeypatch):
    rng, size = np.random.default_rng(2), 1500
    successors, probs = rng.integers(size, size=(size, 2, 3)), rng.dirichlet(np.ones(3), (size, 2))
    mdp = tp.MDP(probs, rng.random((size, 2)), next_states=successors, criterion=tp.Discounted(discount))
    monkeypatch.setenv("TSMDP_MEMORY_LIMIT_GIB", "0.02")
    solution, kernel = tp.solve(mdp), oracles.dense(mdp)
    own = np.arange(size), solution.policy
    values = np.linalg.solve(np.eye(size) - discount * kernel[own], mdp.rewards[own])
    np.testing.assert_allclose(solution.values, values, rtol=1e-8)
    np.testing.assert_array_equal(solution.policy, (mdp.rewards + discount * kernel @ values).argmax(axis=1))


@pytest.mark.parametrize(
    ("successors", "rewards", "message"),
    [
        ([[2, 1], [1, 1], [2, 2]], [[0, 0], [-1, -1], [0, 0]], r"cannot end, .* from state 1 \('b'\);"),
        (
            [[2, 1], [2, 0], [2, 2]],
            [[5, 2], [5, -1], [0, 0]],
            r"for ever, .* state 0 \('a'\), state 1 \('b'\);",
        ),
        ([[2, 1], [2, 1], [2, 2]], [[1, -9], [-3, 0], [0, 0]], r"for ever, .* from state 1 \('b'\);"),
    ],
)
def test_an_episode_that_need_not_end_is_refused_by_its_states(successors, rewards, message):
    with pytest.raises(tp.TSMDPError, match=message):
        tp.solve(moves(successors, rewards, state_names=list("abc"), criterion=tp.Episodes(terminal=["c"])))


def test_a_tie_never_goes_to_a_loop():
    solution = tp.solve(
        moves([[0, 1], [0, 2], [2, 2]], [[0, 0], [0, 1], [0, 0]], criterion=tp.Episodes(terminal=[2]))
    )
    assert solution.policy[:2].tolist() == [1, 1] and solution.value == 1


def test_terminal_states_may_be_given_in_any_way(workshop):
    listed = [{"stock": 2, "mood": "calm"}, "stock=2, mood=$tired$"]
    for terminal in ([5, 4], {4, 5}, listed, workshop.states["stock"] == 2, lambda stock: stock > 1):
        assert workshop.with_criterion(tp.Episodes(terminal=terminal)).criterion == tp.Episodes(
            terminal=(4, 5)
        )
    assert forest(tp.Episodes(terminal=lambda state: state == 2)).criterion.terminal == (2,)
    ending = pickle.loads(pickle.dumps(workshop.with_criterion(tp.Episodes(3, lambda stock: stock > 1))))
    assert repr(ending.criterion) == "Episodes(length=3, terminal=[4, 5])"


MISTAKES = {
    "must be under 1": lambda: tp.Discounted(1),
    "discount must be a finite number": lambda: tp.Discounted(-0.1),
    "must be at most 1": lambda: tp.Episodes(3, discount=1.5),
    "an episode must end": tp.Episodes,
    "length must be at least 1": lambda: tp.Episodes(0),
    "criterion must be": lambda: forest(0.9),
    "holds no state": lambda: forest(tp.Episodes(terminal=[])),
    "would start in state 0": lambda: forest(tp.Episodes(terminal=[0])),
    "True and False": lambda: forest(tp.Episodes(terminal=[0, 0, 1])),
    "a mask of terminal states": lambda: forest(tp.Episodes(terminal=[False, True])),
    "GiB": lambda: forest(tp.Episodes(10**12)),
    "restricted policy class": lambda: forest(tp.Discounted(0.5), policies=[[0, 0, 0]]),
    "sum to 1": lambda: forest(None, start_probs=[1, 1, 0]),
    "only one of them": lambda: forest(None, start_state=2, start_probs=[0.5, 0.5, 0]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    with pytest.raises(tp.TSMDPError, match=message):
        MISTAKES[message]()


def test_what_is_only_for_the_average_says_so(lake, centre):
    truth = lake.at(slip=0.5)
    for call in (
        lambda: tp.analyze(lake, truth),
        lambda: tp.marginal_kl(truth, truth, np.zeros(16, dtype=int)),
        lambda: tp.UCRL2(lake, rewards="truth"),
        lambda: tp.PolicyUCB(lake, rewards="truth"),
        lambda: centre.with_criterion(tp.Discounted(0.9)),
    ):
        with pytest.raises(tp.TSMDPError, match=r"only (for|with) the long-run average"):
            call()


@pytest.mark.slow
def test_a_posteriors_draws_are_planned_as_dense_algebra_would():
    """There are enough states for iteration, and more draws than fill one block."""
    mdp, rate = models.perishable(), 0.99
    policy = np.full(121, 3)
    posterior = tp.fit(mdp, mdp.counts([], [], []), draws=203, chains=1)
    best, losses = posterior.optimal_gains()[0], posterior.losses(policy)[0]
    for draw in (0, 199, 202):
        member = mdp.at(demand=posterior.samples["demand"][0, draw])
        kernel = np.zeros((121, 11, 121))
        np.add.at(kernel, (*np.indices(member.probs.shape)[:2], member.next_states), member.probs)
        own = np.arange(121), policy
        followed = values = np.linalg.solve(np.eye(121) - rate * kernel[own], member.rewards[own])
        for _ in range(3000):
            values = (member.rewards + rate * (kernel @ values)).max(axis=1)
        assert best[draw] == pytest.approx(values[0], abs=1e-7)
        assert losses[draw] == pytest.approx(values[0] - followed[0], abs=1e-7)
