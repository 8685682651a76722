"""The rivals, the epoch rules, and a user's own."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from examples import Stubborn, drive, listed_family, machine
from scipy import stats
from scipy.optimize import linprog
from statistics_checks import assert_mean

import tsmdp_ppl as tp
from tsmdp_ppl._learners.ucrl2 import optimistic_means

TRUTH = {"up": [0.7, 0.4], "down": [0.2, 0.5]}


@pytest.fixture(scope="module")
def grid(two_state):
    return two_state.on_grid(up=[0.4, 0.7], down=[0.2, 0.5])


@pytest.fixture(scope="module")
def loop_of_one():
    return listed_family(np.ones((1, 1, 1, 1)), [[0]])


@pytest.mark.parametrize(
    ("rule", "ends"),
    [
        (7, range(7, 100, 7)),
        ("doubling", 2 ** np.arange(7)),
        ("visits", 2 ** np.arange(7)),
        ("tsde", np.cumsum(np.arange(1, 14))),
    ],
)
def test_epochs_end_when_the_rule_says_in_both_drivers(loop_of_one, rule, ends):
    learner = Stubborn(loop_of_one, epochs=rule)
    runs = tp.simulate(learner, loop_of_one.at(which=0), horizon=100, seeds=1)
    np.testing.assert_array_equal(runs.epochs[0], 1 + np.searchsorted(ends, runs.time))
    agent = tp.Agent(learner)
    for time in range(1, 101):
        assert agent.epoch == 1 + np.searchsorted(ends, time)
        agent.observe(0, 0, 0)


def test_tsde_also_ends_when_a_count_more_than_doubles(grid):
    agent = tp.Agent(Stubborn(grid, epochs="tsde"), counts=grid.counts([1], [1], [1]))
    for _ in range(1 + 2 + 3 + 4):
        agent.observe(0, 0, 0)
    agent.observe(1, 1, 1)
    assert agent.epoch == 5
    agent.observe(1, 1, 1)
    assert agent.epoch == 6


@dataclasses.dataclass(frozen=True)
class OnEntering(tp.EpochRule):
    state: int

    def ends(self, epoch):
        return epoch.state == self.state


def test_a_users_learner_and_rule_run_and_are_recorded(grid):
    runs = tp.simulate(
        Stubborn(grid, 1, epochs=OnEntering(1)), grid.at(**TRUTH), horizon=500, seeds=1
    ).squeeze()
    assert runs.suboptimal_steps[-1] == 500
    assert runs.epochs_cut == runs.counts.sel(next_state=1).sum()
    assert (runs.attrs["learner"], runs.attrs["epoch_rule"]) == ("Stubborn", "OnEntering(state=1)")


def test_a_policy_with_a_masked_or_unknown_action_stops_the_run():
    mdp = tp.ParametricMDP(machine, allowed=[[1, 0], [1, 1]])
    with pytest.raises(tp.TSMDPError, match="seed 0, epoch 1: the learner's policy takes an action"):
        tp.simulate(Stubborn(mdp, 1), mdp.at(wear=0.1), horizon=10, seeds=1)
    with pytest.raises(tp.TSMDPError, match="does not exist"):
        tp.Agent(Stubborn(mdp, -1))


def test_learners_share_the_environments_random_numbers(grid):
    only = grid.on_grid(up=[TRUTH["up"]], down=[TRUTH["down"]])
    first, second = (
        tp.simulate(learner, only.at(**TRUTH), horizon=500, seeds=3)
        for learner in (tp.TSMDP(only), Stubborn(only, epochs=3))
    )
    np.testing.assert_array_equal(first.regret, second.regret)


@pytest.mark.slow
@pytest.mark.parametrize("slots", [4, 70])
def test_the_optimistic_row_is_the_linear_programs(slots):
    rng = np.random.default_rng(0)
    possible = (rng.random((40, slots)) < 0.7) | (np.arange(slots) == 2)
    estimate = rng.random((40, slots)) * possible
    estimate /= estimate.sum(axis=1, keepdims=True)
    values, movable = rng.normal(size=(40, slots)).round(1), rng.uniform(0, 0.7, 40)
    with jax.enable_x64(True):
        found = np.array(optimistic_means(*map(jnp.asarray, (estimate, movable, values, possible))))
    for row in range(40):
        # The variables are the mass added to each successor, and the mass taken from it.
        bounds = [(0, float(here)) for here in possible[row]] + [(0, mass) for mass in estimate[row]]
        best = linprog(
            np.r_[-values[row], values[row]],
            [[1] * 2 * slots],
            [2 * movable[row]],
            [[1] * slots + [-1] * slots],
            [0],
            bounds,
        )
        assert found[row] == pytest.approx(estimate[row] @ values[row] - best.fun)


@pytest.mark.parametrize("scale", [1.0, 0.3])
def test_ucrl2_drops_an_action_when_the_published_radius_says(grid, scale):
    """Action 0 reaches the paying state 70% of the time, after 1e8 tries; action 1, 40% of the time."""

    def prefers_action_1(tries):
        counts = np.array([[[3e7, 7e7], [0.6 * tries, 0.4 * tries]], [[2e7, 8e7], [5e7, 5e7]]]).round()
        return tp.Agent(tp.UCRL2(grid, scale=scale), counts=counts).act(0) == 1

    edge = scale**2 * 14 * 2 * np.log(2 * 2 * 3e8 / 0.05) / (2 * 0.3) ** 2
    assert prefers_action_1(5 * round(0.9 * edge / 5))
    assert not prefers_action_1(5 * round(1.1 * edge / 5))


@pytest.mark.slow
def test_psrl_picks_an_action_as_often_as_its_dirichlet_rows_favour_it(grid):
    counts, mesh = np.array([[[2, 5], [3, 4]], [[0, 0], [0, 0]]]), np.linspace(0.0005, 0.9995, 1000)
    chosen = [
        tp.Agent(tp.PSRL(grid, concentration=0.5), seed=seed, counts=counts).act(0) for seed in range(1500)
    ]
    assert_mean(chosen, np.mean(stats.beta(4.5, 3.5).pdf(mesh) * stats.beta(5.5, 2.5).cdf(mesh)))


def test_certainty_equivalence_plays_the_estimate(queue, grid_queue):
    counts = queue.counts([0] * 4000, [0] * 4000, [0] * 2400 + [1] * 1600)
    for mdp in (grid_queue, queue):
        agent = tp.Agent(tp.CertaintyEquivalence(mdp), counts=counts)
        # Within a quarter of the posterior's standard deviation, where a draw would seldom be.
        assert agent.draw["theta"] == pytest.approx(0.4, abs=0.002)
        assert agent.policy.argmax() == 5
        agent.add_counts(queue.counts([0] * 2000, [0] * 2000, [1] * 2000))
        assert agent.draw["theta"] == pytest.approx(0.6, abs=0.002)


@pytest.mark.slow
def test_policy_ucb_is_ucb1_on_a_bandit():
    rewards = np.array([0.2, 1.0, 0.7])
    mdp = listed_family(np.ones((1, 1, 3, 1)), [rewards], policies=[[0], [1], [2]])
    pulls = np.ones(3)
    for _ in range(997):
        pulls[np.argmax(rewards + 0.8 * np.sqrt(2 * np.log(pulls.sum()) / pulls))] += 1
    runs = tp.simulate(tp.PolicyUCB(mdp), mdp.at(which=0), horizon=1000, seeds=1)
    np.testing.assert_array_equal(runs.counts.squeeze(), pulls)


@pytest.mark.parametrize("kind", [tp.UCRL2, tp.PSRL, tp.PolicyUCB, tp.CertaintyEquivalence])
def test_every_rival_learns_and_survives_a_restart(grid, kind, tmp_path):
    truth = grid.at(**TRUTH)
    steps = tp.simulate(kind(grid), truth, horizon=100_000, seeds=5).suboptimal_steps.median("seed")
    assert steps.sel(time=100_000) - steps.sel(time=50_000) < 0.05 * 50_000
    agent, noise = tp.Agent(kind(grid)), np.random.default_rng(0).random(300)
    _, state = drive(agent, truth, noise[:100])
    agent.save(tmp_path / "agent")
    assert drive(tp.Agent.load(tmp_path / "agent", kind(grid)), truth, noise, state) == drive(
        agent, truth, noise, state
    )


def test_rewards_that_depend_on_the_parameters_must_be_told():
    mdp = listed_family(np.ones((2, 1, 2, 1)), [[[1, 0]], [[1, 2]]])
    with pytest.raises(tp.TSMDPError, match="give the learner rewards="):
        tp.Agent(tp.UCRL2(mdp))
    assert tp.Agent(tp.UCRL2(mdp, rewards=mdp.at(which=1).rewards)).act(0) == 1
    assert tp.Agent(tp.UCRL2(mdp, rewards=mdp.at(which=0).rewards)).act(0) == 0


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (tp.UCRL2, {"delta": 2}, "delta must be under 1"),
        (tp.UCRL2, {"scale": -1}, "scale must be"),
        (tp.PSRL, {"concentration": 0}, "above 0"),
        (tp.PolicyUCB, {"rewards": [1, 2]}, "shape"),
        (tp.TSMDP, {"epochs": 0}, "epochs must be at least 1"),
    ],
)
def test_bad_options_are_refused(grid, kind, options, message):
    with pytest.raises(tp.TSMDPError, match=message):
        kind(grid, **options)


def test_runs_are_compared_as_a_list_or_by_name(grid):
    truth = grid.at(**TRUTH)
    first, second, longer = (
        tp.simulate(learner, truth, horizon=horizon, seeds=5)
        for learner, horizon in [(tp.TSMDP(grid), 100), (tp.UCRL2(grid), 100), (tp.UCRL2(grid), 200)]
    )
    table = tp.compare([first, second])
    assert table["learner"].tolist() == ["TSMDP (balanced)", "UCRL2 (visits)"]
    assert table["difference"][1] == pytest.approx((second.gap_regret - first.gap_regret)[:, -1].mean())
    named = tp.compare({"a": second, "b": longer.sel(time=slice(100))})
    assert (named["learner"].tolist(), named["difference"].tolist()) == (["a", "b"], [0, 0])
    for results, message in [
        ([first, first], "name them"),
        ([first, longer], "different times"),
        ([], "must come"),
    ]:
        with pytest.raises(tp.TSMDPError, match=message):
            tp.compare(results)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [tp.PSRL, tp.UCRL2, tp.PolicyUCB])
def test_each_seed_can_be_told_its_own_truths_rewards(kind):
    mdp = listed_family(np.ones((2, 1, 2, 1)), [[[1, 0]], [[1, 2]]])
    runs = tp.simulate(kind(mdp, rewards="truth"), None, horizon=200, seeds=8, batch=4)
    assert set(runs.true_which.values) == {0, 1}
    told = kind(mdp, rewards=mdp.at(which=1).rewards)
    seeds = runs.seed[runs.true_which == 1].values
    np.testing.assert_array_equal(
        runs.regret.sel(seed=seeds), tp.simulate(told, mdp.at(which=1), horizon=200, seeds=seeds).regret
    )
    assert runs.regret.max() <= (20 if kind is tp.PolicyUCB else 0)
    for learner in (kind(mdp), kind(mdp, rewards="truth")):
        with pytest.raises(tp.TSMDPError, match="an Agent has no truth"):
            tp.Agent(learner)


@dataclasses.dataclass(frozen=True)
class Tempered(tp.TSMDP):
    def begin_epoch(self, state, history, key):
        return super().begin_epoch(state, history._replace(counts=history.counts / 100), key)


@pytest.mark.slow
@pytest.mark.parametrize("states", [2, 30])
def test_a_subclass_that_passes_other_counts_draws_from_their_posterior(states):
    """Few kinds of row are tallied, and many are kept as running weights."""
    rows = np.random.default_rng(0).dirichlet(np.ones(states), (2, states, 1))
    mdp, counts = listed_family(rows, 0), np.zeros((states, 1, states), dtype=int)
    counts[0, 0, 1] = 100
    learner = Tempered(mdp)
    drawn = [tp.Agent(learner, seed=seed, counts=counts).draw["which"] for seed in range(400)]
    chance = rows[1, 0, 0, 1] / rows[:, 0, 0, 1].sum()
    assert_mean(drawn, chance, sd=np.sqrt(chance * (1 - chance)))
