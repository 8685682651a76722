"""KL-UCRL, UCRL3 and IMED-RL: their inner problems against general solvers, and their learning."""

import jax
import numpy as np
import pytest
from scipy import optimize, special

import tsmdp_ppl as tp
from tsmdp_ppl import models
from tsmdp_ppl._learners.imed import divergence_to_gain
from tsmdp_ppl._learners.klucrl import means_within
from tsmdp_ppl._learners.ucrl3 import intervals, near_best_means

RIVALS = [tp.KLUCRL, tp.UCRL3, tp.IMEDRL]


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def rows():
    """40 rows of five slots: the shares of their counts, their values, and their possible slots."""
    rng = np.random.default_rng(0)
    possible = (rng.random((40, 1, 5)) < 0.8) | (np.arange(5) < 2)
    counts = (
        rng.integers(1, 9, possible.shape)
        * possible
        * ((rng.random(possible.shape) < 0.6) | (np.arange(5) < 1))
    )
    return counts / counts.sum(axis=-1, keepdims=True), 10 * rng.normal(size=possible.shape), possible


def least(objective, constraint, start):
    """Over the laws with `constraint` >= 0."""
    constraints = [{"type": "eq", "fun": lambda q: q.sum() - 1}, {"type": "ineq", "fun": constraint}]
    options = {"ftol": 1e-12, "maxiter": 1000}
    bounds = [(1e-12, 1)] * len(start)
    return optimize.minimize(objective, start, bounds=bounds, constraints=constraints, options=options).fun


@pytest.mark.slow
def test_the_best_mean_in_a_kl_ball(rows):
    radius = np.geomspace(1e-4, 2, 40)[:, None]
    found = np.asarray(means_within(rows[0], radius, *rows[1:]))[:, 0]
    for mean, limit, p, values, possible in zip(
        found, radius[:, 0], *(part[:, 0] for part in rows), strict=True
    ):
        p, values = p[possible], values[possible]
        best = -least(
            lambda q, v=values: -q @ v / 10,
            lambda q, p=p, r=limit: r - special.rel_entr(p, q).sum(),
            p + 1e-6,
        )
        assert mean == pytest.approx(10 * best, abs=1e-4)


def test_the_least_divergence_that_gains_so_much(rows):
    gain = np.geomspace(0.01, 12, 40)[:, None]
    found = np.asarray(divergence_to_gain(*rows, gain))[:, 0]
    assert 3 < np.isinf(found).sum() < 20
    for divergence, more, p, values, possible in zip(
        found, gain[:, 0], *(part[:, 0] for part in rows), strict=True
    ):
        p, values = p[possible], values[possible]
        wanted, expected = p @ values + more, np.inf
        if wanted < values.max():
            expected = least(
                lambda q, p=p: special.rel_entr(p, q).sum(), lambda q, v=values, w=wanted: q @ v - w, p + 1e-3
            )
        assert divergence == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("chance", [1e-9, 1e-3, 0.5, 1 - 1e-6])
@pytest.mark.parametrize("share", [1e-6, 0.5, 1 - 1e-6])
def test_the_least_divergence_of_two_outcomes_is_that_of_two_coins(chance, share):
    """The gain is that share of the most that could be gained."""
    probs, gain = np.array([[[1 - chance, chance]]]), share * (1 - chance)
    found = divergence_to_gain(probs, np.array([[[0.0, 1.0]]]), probs > 0, np.array([[gain]]))
    expected = special.rel_entr(probs.ravel(), [1 - chance - gain, chance + gain]).sum()
    assert found.item() == pytest.approx(expected, rel=1e-3, abs=1e-14)


def test_ucrl3s_intervals_end_where_the_tighter_of_its_two_bounds_does():
    def allowed(q, p, n, delta):
        level = 1.12 * np.log(np.log(1.12 * n) * np.log(1.12**2 * n) / np.log(1.12) ** 2 / delta)
        beta = np.sqrt(2 * (1 + 1 / n) * np.log(2 * np.sqrt(n + 1) / delta) / n)
        g = np.where((q > p) & (q >= 0.5), q * (1 - q), (0.5 - q) / np.log(1 / q - 1))
        return np.abs(p - q) <= np.minimum(
            np.sqrt(2 * q * (1 - q) * level / n) + level / (3 * n), np.sqrt(g) * beta
        )

    grid = (np.arange(100_000) + 0.5) / 100_000
    for p, n in [(0.0, 1), (1.0, 1), (0.0, 500), (0.3, 10), (0.5, 200), (0.8, 5000), (1.0, 5000)]:
        inside = grid[allowed(grid, p, n, 1e-4)]
        np.testing.assert_allclose(intervals(np.array(p), np.array(n), 1e-4, 1.0), inside[[0, -1]], atol=2e-5)


@pytest.mark.slow
def test_ucrl3s_support_grows_as_in_the_paper_and_its_mean_solves_the_linear_programme(rows):
    estimate, values, possible = rows
    low, high = 0.7 * estimate, np.where(estimate > 0, 1.1 * estimate, 0.05) * possible
    slack = np.geomspace(0.01, 10, 40)[:, None]
    found, added = np.asarray(near_best_means(values, estimate > 0, low, high, slack, possible)[0])[:, 0], 0
    for at, mean in enumerate(found):
        worst = values[at, 0][possible[at, 0]].min()
        worth, support = (values[at, 0] - worst) * possible[at, 0], estimate[at, 0] > 0

        def best(chosen, at=at, worth=worth):
            bounds = np.transpose([low[at, 0] * chosen, high[at, 0] * chosen])
            return -optimize.linprog(-worth, np.ones((1, 5)), [1], bounds=bounds).fun

        support[worth.argmax()] = True
        while best(~support) > min(slack[at, 0], best(support)):
            support[np.where(support, -1, worth).argmax()], added = True, added + 1
        assert mean == pytest.approx(worst + best(support))
    assert added > 3


@pytest.mark.slow
@pytest.mark.parametrize("kind", RIVALS)
def test_a_rival_learns_rows_of_which_it_knows_nothing_whatever_the_unit_of_reward(kind):
    river = models.riverswim(4).at(move=[0.05, 0.55, 0.4])
    runs = []
    for table in (river.rewards, 64 * river.rewards + 1024):
        truth = tp.MDP(river.probs, table, next_states=river.next_states)
        runs.append(tp.simulate(kind(models.tabular(table)), truth, horizon=20_000, seeds=4).suboptimal_steps)
    early, late = runs[0].sel(time=10_000).mean(), runs[0].sel(time=20_000).mean()
    assert 0 < early < 4000 and late - early < early / 2
    np.testing.assert_array_equal(*runs)


@pytest.mark.parametrize("kind", RIVALS)
def test_a_rival_runs_in_continuous_time_and_as_a_saved_agent(kind, centre, tmp_path):
    learner, truth = kind(centre), centre.at(calls=2.0, talk=1.5)
    run = tp.replay(learner, truth, horizon=300)
    agent = tp.Agent(learner)
    for step in run.steps.itertuples():
        assert agent.act(step.waiting) == step.staff - 1
        agent.observe(step.waiting, {"staff": step.staff}, step.next_waiting, duration=step.duration)
        if step.time == 100:
            agent.save(tmp_path / "agent")
            agent = tp.Agent.load(tmp_path / "agent", learner)


@pytest.mark.parametrize("kind", RIVALS)
def test_a_rival_is_for_the_long_run_average(kind, lake):
    with pytest.raises(tp.TSMDPError, match=f"{kind.__name__}.*average"):
        kind(lake)
