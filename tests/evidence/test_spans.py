"""Longer steps and snapshots, against matrix powers and SciPy's expm."""

import functools
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracles
import pandas as pd
import pytest
import records
from scipy import linalg, special
from statistics_checks import assert_chain_mean

import tsmdp_ppl as tp
from tsmdp_ppl import models
from tsmdp_ppl._evidence import routes, spans
from tsmdp_ppl._io.logs.evidence import history_of
from tsmdp_ppl._jax.compiler import Compiled
from tsmdp_ppl._parametric import family_of

WEEKLY = {"period": "7D", "idle": "run"}
GRID = {"wear": [0.1, 0.2, 0.25, 0.3], "mend": [0.4, 0.7]}
VALUE_AND_SLOPES = Compiled(jax.value_and_grad(spans.log_likelihood, argnums=(0, 1)))
VALUE = Compiled(spans.log_likelihood)


@pytest.fixture(scope="module")
def pump():
    return tp.ParametricMDP(records.pump).on_grid(**GRID)


@pytest.fixture(scope="module")
def weeks():
    return records.inspections(np.random.default_rng(0), 0.22, 0.6, units=6)


@pytest.fixture(scope="module")
def illness():
    return tp.ParametricMDP(records.illness).on_grid(onset=np.arange(10, 31) / 100, death=[0.2, 0.3, 0.4])


@pytest.fixture(params=["squaring", "stepping"])
def method(request, monkeypatch):
    if request.param == "stepping":
        monkeypatch.setattr(routes, "_DENSE_STATES", 0)
    return request.param


def spans_of(mdp, frame, **options):
    return history_of(family_of(mdp), tp.Log(frame, mdp, **options), None, None).spans


def generator(truth, action):
    flows = oracles.dense(truth)[:, action] * truth.rates[:, action, None]
    return flows - np.diag(truth.rates[:, action])


def by_powers(kernel, frame, hold=False):
    """The log likelihood of each of a pump's intervals."""
    found, frame = (
        [],
        frame.assign(action=frame["action"].map({"service": 1, "replace": 2}).fillna(0).astype(int)),
    )
    for _, unit in frame.groupby("unit"):
        for now, then in zip(unit.itertuples(), unit[1:].itertuples(), strict=False):
            rest = np.linalg.matrix_power(
                kernel[:, now.action * hold], round((then.date - now.date).days / 7) - 1
            )
            found.append((kernel[now.grade, now.action] @ rest)[then.grade])
    return np.log(found)


def exact_posterior(pump, frame, **options):
    """Each member's log likelihoods, its weight, and its wear."""
    wear, mend = (column.ravel() for column in np.meshgrid(*GRID.values(), indexing="ij"))
    each = np.array(
        [
            by_powers(oracles.dense(pump.at(wear=w, mend=m)), frame, **options)
            for w, m in zip(wear, mend, strict=True)
        ]
    )
    prior = (
        special.xlogy(5, wear)
        + special.xlogy(17, 1 - wear)
        + special.xlogy(5, mend)
        + special.xlogy(3, 1 - mend)
    )
    return each, special.softmax(prior + each.sum(axis=1)), wear


def test_missed_weeks_have_the_posterior_and_the_loo_of_matrix_powers(pump, weeks):
    each, weights, wear = exact_posterior(pump, weeks)
    log = tp.Log(weeks, pump, **WEEKLY)
    posterior = tp.fit(pump, log)
    assert posterior.summary().loc["wear", "mean"] == pytest.approx(weights @ wear, rel=1e-10)
    assert posterior.loo().elpd == pytest.approx(-np.log(weights @ np.exp(-each)).sum(), rel=1e-10)
    assert f"{len(weeks) - 6}  counted" in str(log) and "over several steps" in str(posterior)
    assert posterior.check().passed
    for use in (lambda: tp.fit(pump, log.counts + log.counts), lambda: tp.read_log(weeks, pump, **WEEKLY)):
        with pytest.raises(tp.TSMDPError, match="Log"):
            use()
    with pytest.raises(tp.TSMDPError, match="whole single steps only"):
        tp.Agent(tp.PSRL(pump), counts=log)


@pytest.mark.parametrize("gaps", ["error", "hold"])
@pytest.mark.parametrize("longest", [pytest.param(3, marks=pytest.mark.slow), 700])
def test_long_steps_have_the_chances_of_matrix_powers(pump, method, gaps, longest):
    rng, truth = np.random.default_rng(1), pump.at(wear=0.01, mend=0.6)
    action, length = rng.choice([None, "service"], 40), rng.integers(3, longest + 1, 40)
    start = rng.integers(0, 3, 40)
    dates = pd.Timestamp("2000-01-03") + pd.to_timedelta(np.ravel([0 * length, 7 * length], "F"), "D")
    frame = pd.DataFrame(
        {"unit": np.arange(80) // 2, "date": dates, "grade": np.ravel([start, start + 1], "F")}
    )
    frame["action"] = np.ravel([action, [None] * 40], "F")
    found = VALUE(truth.probs, None, spans_of(pump, frame, gaps=gaps, **WEEKLY))
    assert found == pytest.approx(by_powers(oracles.dense(truth), frame, gaps == "hold").sum(), rel=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["queue", "two_state", "inventory", "frozen_lake"])
def test_long_steps_in_tables_with_shared_slots_masks_or_terminal_states(name):
    mdp, rng = getattr(models, name)(), np.random.default_rng(0)
    values = {"queue": {"theta": 0.4}, "inventory": {"demand": 2.0}, "frozen_lake": {"slip": 0.5}}
    values = values.get(name, {"up": [0.7, 0.4], "down": [0.5, 0.2]})
    kernel, ends = oracles.dense(mdp.at(**values)), list(getattr(mdp.criterion, "terminal", None) or ())
    kernel[ends] = np.eye(mdp.num_states)[ends, None]
    chances = kernel[1, 1] @ np.linalg.matrix_power(kernel[:, 1], 4)
    reached = rng.choice(mdp.num_states, 30, p=chances / chances.sum())
    rows = {"id": np.arange(60) // 2, "time": [0, 5] * 30, "state": np.ravel([[1] * 30, reached], "F")}
    frame, grid = (
        pd.DataFrame(rows | {"action": [1, None] * 30}),
        {site: [own] for site, own in values.items()},
    )
    log = tp.Log(frame, mdp, period=1, gaps="hold", labels="indices")
    assert tp.fit(mdp.on_grid(**grid), log).loo().elpd == pytest.approx(np.log(chances[reached]).sum())


def stiff(J=None, T=None):
    """A fast flicker between two states, a slow decline, and a repair whose rate depends on the crew."""
    rates = numpyro.sample("rates", dist.LogNormal(0.0, 2.0).expand([4]).to_event(1))

    def events(state, crew):
        return [
            (rates[0] * (state < 2), {"state": 1 - state}),
            (rates[1] * (state == 1), {"state": 2}),
            (rates[2] * (state == 2), {"state": 3}),
            (rates[3] * (state > 1) * crew, {"state": 0}),
        ], -1.0 * state

    tp.jumps(events, states={"state": 4}, actions={"crew": [1, 2]}, obs=J, times=T)


@pytest.mark.parametrize(
    "method", ["squaring", pytest.param("stepping", marks=pytest.mark.slow)], indirect=True
)
def test_snapshots_have_the_chances_and_the_slopes_of_expm_with_rates_that_differ_a_thousandfold(method):
    mdp, rng = tp.ParametricMDP(stiff), np.random.default_rng(0)
    ends = {
        "state": rng.integers(0, 4, 60),
        "next_state": rng.integers(0, 4, 60),
        "crew": rng.integers(1, 3, 60),
    }
    frame, rates = (
        pd.DataFrame(ends | {"duration": 10 ** rng.uniform(-4, 1, 60)}),
        np.array([200, 0.2, 0.7, 0.1]),
    )

    def by_expm(rates):
        truth = mdp.at(rates=rates)
        rows = frame.itertuples()
        return sum(
            np.log(linalg.expm(generator(truth, r.crew - 1) * r.duration)[r.state, r.next_state])
            for r in rows
        )

    truth, changed = (
        mdp.at(rates=rates),
        [mdp.at(rates=rates * (1 + sign * 1e-5 * np.arange(1, 5))) for sign in (1, -1)],
    )
    value, slopes = VALUE_AND_SLOPES(truth.probs, truth.rates, spans_of(mdp, frame, snapshots=True))
    assert value == pytest.approx(by_expm(rates), rel=1e-10)
    moves = changed[0].probs - changed[1].probs, changed[0].rates - changed[1].rates
    along = sum(np.sum(np.asarray(slope) * move) for slope, move in zip(slopes, moves, strict=True))
    assert along == pytest.approx(
        np.subtract(*(by_expm(one.parameters["rates"]) for one in changed)), rel=1e-5
    )


@pytest.mark.slow
def test_an_exact_state_is_entered_at_its_row_and_never_unseen(method):
    mdp = tp.ParametricMDP(stiff)
    frame = pd.DataFrame(
        {"time": [0, 2, 2.5, 3, 7], "state": [0, 3, 3, 1, 2], "crew": 1, "exact": [0, 0, 0, 0, 1]}
    )
    truth = mdp.at(rates=[3, 0.2, 0.7, 0.1])
    whole = generator(truth, 0)
    unseen = whole * ((np.arange(4) != 3) | np.eye(4, dtype=bool))
    flows, after = whole * ~np.eye(4, dtype=bool), lambda time: linalg.expm(unseen * time)
    chances = (after(2) @ flows)[0, 3], after(0.5)[3, 3], after(0.5)[3, 1], (after(4) @ flows)[1, 2]
    found = VALUE(truth.probs, truth.rates, spans_of(mdp, frame, snapshots=True, exact=[3]))
    assert found == pytest.approx(np.log(chances).sum(), rel=1e-12)


def line(J=None, T=None, size=20_000, timed=True):
    up = numpyro.sample("up", dist.Beta(2.0, 2.0))

    def events(level):
        return [
            (up * (level < size - 1), {"level": level + 1}),
            (0.5 * (level > 0), {"level": level - 1}),
        ], 0.0

    def step(level):
        return {
            "level": jnp.clip(level + 2 * numpyro.sample("rise", dist.Bernoulli(up)) - 1, 0, size - 1)
        }, 0.0

    if timed:
        tp.jumps(events, states={"level": size}, actions={}, obs=J, times=T)
    else:
        tp.dynamics(step, states={"level": size}, actions={}, obs=J)


@pytest.mark.slow
@pytest.mark.parametrize("timed", [False, True])
def test_a_large_sparse_model_makes_no_square_array(timed):
    mdp, rng = tp.ParametricMDP(functools.partial(line, timed=timed)), np.random.default_rng(0)
    start, length = rng.integers(100, 19_900, 20 if timed else 1000), 6
    end = start + 2 * rng.integers(-3, 4, len(start))
    rows = {
        "id": np.arange(len(start)).repeat(2),
        "time": [0, length] * len(start),
        "level": np.ravel([start, end], "F"),
    }
    tracemalloc.start()
    seen = spans_of(mdp, pd.DataFrame(rows), **{"snapshots": True} if timed else {"period": 1})
    peak, truth = tracemalloc.get_traced_memory()[1], mdp.at(up=0.4)
    tracemalloc.stop()
    with jax.enable_x64(True):
        program = (
            jax.jit(jax.value_and_grad(spans.log_likelihood)).lower(truth.probs, truth.rates, seen).compile()
        )
        found = float(program(truth.probs, truth.rates, seen)[0])
    # A square array would take 3,200 MB.
    assert max(peak, program.memory_analysis().temp_size_in_bytes) < 400e6
    if timed:  # The difference of two Poisson counts.
        chances = (
            np.exp(-0.9 * length)
            * 0.8 ** ((end - start) / 2)
            * special.iv(abs(end - start), 2 * length * 0.2**0.5)
        )
    else:
        rises = (end - start + length) // 2
        chances = special.comb(length, rises) * 0.4**rises * 0.6 ** (length - rises)
    assert found == pytest.approx(np.log(chances).sum(), rel=1e-10)


@pytest.mark.slow
def test_rates_too_high_to_follow_are_refused():
    mdp = tp.ParametricMDP(functools.partial(line, size=200)).on_grid(up=[0.4, 0.5])
    log = tp.Log(pd.DataFrame({"time": [0, 1e6], "level": [3, 5]}), mdp, snapshots=True)
    for learn in (lambda: tp.fit(mdp, log), lambda: tp.Agent(tp.TSMDP(mdp), counts=log)):
        with pytest.raises(tp.TSMDPError, match="too many jumps"):
            learn()


def test_the_practice_includes_the_weeks_that_have_no_row(pump):
    """Every row but the last is a service, and three weeks of running follow each."""
    frame = pd.DataFrame({"time": 4 * np.arange(21), "grade": 0, "action": ["service"] * 20 + [None]})
    log = tp.Log(frame, pump, period=1, idle="run")
    np.testing.assert_allclose(log.policy[0], [0.75, 0.25, 0])
    assert tp.fit(pump, log).recommend().table["tried"][0] == 60


def test_a_state_in_which_nothing_can_happen_ends_the_episode(illness):
    assert illness.criterion == tp.Episodes(terminal=(2,))
    np.testing.assert_allclose(tp.solve(illness.at(onset=0.2, death=0.4)).values, [7.5, 2.5, 0])


def test_the_check_finds_early_visits_that_are_not_marked(illness):
    frame = records.visits(np.random.default_rng(0), 0.2, 0.3, patients=150)
    regular = records.visits(np.random.default_rng(0), 0.2, 0.3, patients=150, early=0)
    for options in ({"exact": ["dead"]}, {}):
        alive = (lambda rows: rows) if options else (lambda rows: rows[rows["stage"] != "dead"])
        check = tp.fit(
            illness, tp.Log(alive(frame).drop(columns="exact"), illness, snapshots=True, **options)
        ).check()
        assert not check.passed and "From state (stage=well)" in check.findings[0]
    assert tp.fit(illness, tp.Log(regular, illness, snapshots=True, exact=["dead"])).check().passed


@pytest.mark.slow
def test_the_check_of_snapshots_raises_few_false_alarms_and_finds_a_wrong_death_rate(illness):
    def check(rng, **truth):
        frame = records.visits(rng, **truth, patients=60, early=0)
        return tp.fit(illness, tp.Log(frame, illness, snapshots=True, exact=["dead"]), draws=50).check()

    rng = np.random.default_rng(0)
    assert sum(not check(rng, onset=0.2, death=0.3).passed for _ in range(40)) <= 2
    assert any("ended at an exact time" in finding for finding in check(rng, onset=0.2, death=2.0).findings)


@pytest.mark.slow
def test_nuts_takes_spans_in_fit_and_in_an_agent_that_gets_them_late(weeks, tmp_path):
    mdp = tp.ParametricMDP(records.pump)
    log, points = tp.Log(weeks, mdp, **WEEKLY), np.linspace(0.005, 0.995, 100)
    exact = tp.fit(mdp.on_grid(wear=points, mend=points[::2]), log)
    mean, sd = exact.summary().loc["wear", ["mean", "sd"]]
    posterior = tp.fit(mdp, log, chains=1, draws=2000)
    assert_chain_mean(posterior.samples["wear"][0], mean)
    assert posterior.loo().elpd == pytest.approx(exact.loo().elpd, abs=0.3)
    data = posterior.to_arviz()
    assert int(data.observed_data["J"].sum() + data.observed_data["span_times"].sum()) == len(weeks) - 6
    assert data.log_likelihood["J"].shape == (1, 2000, len(weeks) - 6)
    with pytest.raises(tp.TSMDPError, match="leave out the longer steps"):
        tp.fit(mdp, data.observed_data["J"])

    draws = []
    for seed in range(60):
        (agent := tp.Agent(tp.TSMDP(mdp), seed=seed)).add_counts(log)
        draws.append(agent.draw["wear"])
    assert abs(np.mean(draws) - mean) < 4 * sd / np.sqrt(60) and 0.6 < np.std(draws) / sd < 1.4
    agent.save(tmp_path / "agent")
    loaded = tp.Agent.load(tmp_path / "agent", agent.learner)
    for own in (agent, loaded):
        own.add_counts(log)
    assert loaded.draw == agent.draw and f"{2 * (len(weeks) - 6)} transitions" in repr(loaded)


@pytest.mark.slow
def test_a_saved_agent_keeps_its_spans_and_takes_them_to_a_reordered_model(pump, weeks, tmp_path):
    log = tp.Log(weeks, pump, **WEEKLY)
    tp.Agent(tp.TSMDP(pump), counts=log).save(tmp_path / "agent")
    expected = tp.fit(pump, log).summary()
    pd.testing.assert_frame_equal(
        tp.fit(pump, tp.Agent.load(tmp_path / "agent", tp.TSMDP(pump)).history).summary(), expected
    )

    def reordered(J=None):
        wear, mend = numpyro.sample("wear", dist.Beta(6.0, 18.0)), numpyro.sample("mend", dist.Beta(6.0, 4.0))

        def step(grade, action):
            mended = numpyro.sample("mended", dist.Bernoulli(mend)) * (action == 1)
            after = jnp.where(action == 0, 0, jnp.maximum(grade - mended, 0))
            return {
                "grade": jnp.minimum(after + numpyro.sample("worn", dist.Bernoulli(wear)), 3)
            }, -1.0 * grade

        tp.dynamics(
            step, states={"grade": [3, 2, 1, 0]}, actions={"action": ["replace", "service", "run"]}, obs=J
        )

    other = tp.ParametricMDP(reordered).on_grid(**GRID)
    pd.testing.assert_frame_equal(
        tp.fit(other, tp.Agent.migrate(tmp_path / "agent", tp.TSMDP(other)).history).summary(), expected
    )


@pytest.mark.slow
def test_spans_fade_under_a_half_life(pump, tmp_path):
    """Wear at every chance in the old log, and then none in the agent's own steps."""
    rows = {"id": np.arange(400) // 2, "time": [0, 2] * 200, "grade": [0, 2] * 200, "action": None}
    log, draws = tp.Log(pd.DataFrame(rows), pump, period=1, idle="run"), {}
    for half_life in (None, 10):
        agent = tp.Agent(tp.TSMDP(pump, half_life=half_life, epochs=20), counts=log)
        assert agent.draw["wear"] == 0.3
        for _ in range(200):
            agent.observe(0, "run", 0)
        agent.save(tmp_path / "agent")
        draws[half_life] = [
            tp.Agent.migrate(tmp_path / "agent", agent.learner, seed=seed).draw["wear"] for seed in range(20)
        ]
        agent.add_counts(log)
        assert agent.draw["wear"] == 0.3
    assert min(draws[None]) == 0.3 and np.mean(draws[10]) < 0.22


@pytest.mark.slow
def test_screening_is_solved_learnt_and_run():
    mdp, values = models.screening(), {"advance": [0.1, 0.3, 0.5], "effect": 0.6, "other": 0.02}
    truth, best = mdp.at(**values), np.zeros(4)
    for stage in (2, 1, 0):
        rates = values["advance"][stage] * np.array([1, 0.6])
        best[stage] = np.max(
            ([1, 0.9, 0.6][stage] - np.array([0, 0.1]) + rates * best[stage + 1]) / (rates + 0.02)
        )
    np.testing.assert_allclose(tp.solve(truth).values, best)
    grid = mdp.on_grid(advance=[values["advance"]], effect=[0.4, 0.6, 1.0, 1.4], other=[0.02])
    for learner in (tp.TSMDP(grid), tp.PSRL(grid)):
        runs = tp.simulate(learner, truth, horizon=4000, seeds=20)
        gaps, regret = (runs[name].sel(time=4000) for name in ("gap_regret", "regret"))
        assert gaps.mean() < 0.05 * best[0] * runs.episodes.sel(time=4000).mean()
        assert abs((regret - gaps).mean()) < 4 * (regret - gaps).std() / np.sqrt(19)
