"""Continuous time, against conjugate posteriors, Erlang's formulas and a linear program."""

import json
import math

import examples
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from numpyro.infer import MCMC, NUTS, Predictive
from numpyro.infer.util import log_density
from scipy import optimize, special, stats
from statistics_checks import assert_chain_mean, assert_mean, assert_uniform

import tsmdp_ppl as tp
from tsmdp_ppl import gym, models
from tsmdp_ppl._cli.main import main

WAITING, STAFF = np.arange(7)[:, None], np.array([1, 2, 3])
BUSY = np.minimum(WAITING, STAFF)
GRID = {"calls": [1.0, 2.0, 3.0, 4.5], "talk": [0.5, 1.0, 2.0]}


def path(jumps, seed=0, calls=2.0, talk=1.0):
    """The centre under random staffing, from a simulator of its own: a row for each jump."""
    rng, waiting, rows = np.random.default_rng(seed), 0, []
    for _ in range(jumps):
        staff = rng.integers(1, 4)
        up, down = calls * (waiting < 6), talk * min(waiting, staff)
        after = waiting + (1 if rng.random() < up / (up + down) else -1)
        rows.append((waiting, staff, after, rng.exponential(1 / (up + down))))
        waiting = after
    return pd.DataFrame(rows, columns=["waiting", "staff", "next_waiting", "duration"])


def conjugate(log):
    ups = (log["next_waiting"] > log["waiting"]).sum()
    open_time, busy_time = (
        log["duration"] @ (log["waiting"] < 6),
        log["duration"] @ log[["waiting", "staff"]].min(axis=1),
    )
    return {
        "calls": stats.gamma(2 + ups, scale=1 / (1 + open_time)),
        "talk": stats.gamma(3 + len(log) - ups, scale=1 / (2 + busy_time)),
    }


@pytest.fixture(scope="module")
def finite(centre):
    return centre.on_grid(**GRID)


@pytest.mark.slow
@pytest.mark.parametrize("jumps", [5, 3000])
def test_fit_gives_the_conjugate_gammas(centre, jumps):
    posterior = tp.fit(centre, tp.Log(path(jumps), centre), draws=2000, chains=2)
    for site, law in conjugate(path(jumps)).items():
        assert_uniform(law.cdf(posterior.samples[site][:, ::4]))
    assert posterior.check().passed
    assert posterior.to_arviz().constant_data["T"].sum() == pytest.approx(path(jumps)["duration"].sum())


@pytest.mark.slow
def test_numpyro_has_the_stated_likelihood_and_the_same_posterior(centre):
    log = tp.Log(path(40), centre)
    with jax.enable_x64(True):
        found = log_density(examples.centre, (log.counts, log.times), {}, {"calls": 1.5, "talk": 0.7})[0]
    rates = np.where(centre.next_states > WAITING[..., None], 1.5, 0.7 * BUSY[..., None])
    expected = special.xlogy(log.counts, rates).sum() - np.sum(log.times * (1.5 * (WAITING < 6) + 0.7 * BUSY))
    assert found == pytest.approx(
        expected + stats.gamma(2).logpdf(1.5) + stats.gamma(3, scale=0.5).logpdf(0.7)
    )
    mcmc = MCMC(NUTS(examples.centre), num_warmup=300, num_samples=4000, progress_bar=False)
    mcmc.run(jax.random.key(0), log.counts, log.times)
    for site, law in conjugate(path(40)).items():
        assert_chain_mean(mcmc.get_samples()[site], law.mean())
    drawn = Predictive(examples.centre, num_samples=2000)(jax.random.key(0))
    assert_uniform(stats.expon.cdf(np.array(drawn["T"][:, 0, 0] * drawn["calls"], dtype=float)))


def exact_weights(log):
    laws = conjugate(log)
    weights = np.outer(*(laws[site].pdf(GRID[site]) for site in GRID))
    return weights / weights.sum()


def test_a_grid_and_an_agent_on_it_follow_bayes_rule(finite, tmp_path):
    log, learner, drawn = path(6), tp.TSMDP(finite, epochs=6), []
    mean = exact_weights(log).sum(axis=1) @ GRID["calls"]
    assert tp.fit(finite, tp.Log(log, finite)).summary().loc["calls", "mean"] == pytest.approx(mean)
    for seed in range(600):
        agent = tp.Agent(learner, seed=seed)
        for row in log.itertuples():
            agent.observe(row.waiting, {"staff": row.staff}, row.next_waiting, duration=row.duration)
        drawn.append(agent.draw["calls"])
    assert_mean(drawn, mean)
    agent.save(tmp_path / "agent")
    np.testing.assert_allclose(tp.Agent.load(tmp_path / "agent", learner).times, tp.Log(log, finite).times)


def test_time_without_a_jump_is_evidence(finite):
    times = np.zeros((7, 3))
    times[0, 0], nothing = 30.0, np.zeros(finite.next_states.shape)
    assert tp.fit(finite, nothing, times=times).summary().loc["calls", "mean"] == pytest.approx(1)
    assert all(
        tp.Agent(tp.TSMDP(finite), seed=seed, counts=nothing, times=times).draw["calls"] == 1
        for seed in range(20)
    )


def test_the_check_sees_waits_that_the_jumps_alone_do_not_show(finite):
    log = path(2000)
    log.loc[(log["waiting"] == 3) & (log["staff"] == 2), "duration"] *= 3
    check = tp.fit(finite, tp.Log(log, finite)).check()
    assert not check.passed and "In state (waiting=3), action (staff=2), there were" in check.findings[0]


def best_gain(truth):
    """A linear program over the shares of time in each row."""
    flows = np.zeros((*truth.allowed.shape, truth.num_states))
    np.add.at(
        flows, (*np.indices(truth.probs.shape)[:2], truth.next_states), truth.probs * truth.rates[..., None]
    )
    flows -= truth.rates[..., None] * np.eye(truth.num_states)[:, None]
    balance = np.vstack([flows[truth.allowed].T, np.ones(truth.allowed.sum())])
    return -optimize.linprog(-truth.rewards[truth.allowed], A_eq=balance, b_eq=np.eye(len(balance))[-1]).fun


@pytest.mark.parametrize("unit", [1, 1e-4, 3600])
def test_solve_matches_a_linear_program_and_the_optimality_equations(centre, unit):
    truth = centre.at(calls=2 * unit, talk=1.5 * unit)
    np.testing.assert_allclose(truth.rates, unit * (2 * (WAITING < 6) + 1.5 * BUSY))
    solution = tp.solve(truth)
    assert (
        solution.gain == pytest.approx(best_gain(centre.at(calls=2, talk=1.5)))
        and len(set(solution.policy)) == 3
    )
    drift = truth.rates * (
        np.sum(truth.probs * solution.bias[truth.next_states], axis=-1) - solution.bias[:, None]
    )
    np.testing.assert_allclose(solution.gaps, solution.gain - truth.rewards - drift, atol=1e-10)


@pytest.mark.slow
def test_admission_gives_erlangs_formulas():
    load, servers = 2.5 / 1.25, 3
    terms = [load**busy / math.factorial(busy) for busy in range(servers + 1)]
    blocked = terms[-1] / sum(terms)
    loss = models.admission(servers, capacity=servers, fees=[7], holding=0).at(arrival=[2.5], service=1.25)
    assert tp.solve(loss).gain == pytest.approx(7 * 2.5 * (1 - blocked))

    delayed = blocked / (1 - load / servers * (1 - blocked))
    inside = load + delayed * load / (servers - load)
    delay = models.admission(servers, capacity=90, fees=[100], holding=1).at(arrival=[2.5], service=1.25)
    assert 250 - tp.solve(delay).gain == pytest.approx(inside, rel=1e-9)


def test_a_runs_clock_and_regret_are_those_of_its_times(finite):
    truth = finite.at(calls=2.0, talk=1.0)
    runs = tp.simulate(tp.TSMDP(finite), truth, horizon=300, seeds=400).isel(time=-1)
    spent, visits = runs.times.values, runs.counts.sum("slot").values
    np.testing.assert_allclose(runs.elapsed, spent.sum(axis=(1, 2)))
    earned = np.sum(spent * truth.rewards, axis=(1, 2))
    np.testing.assert_allclose(runs.regret, runs.elapsed * best_gain(truth) - earned, atol=1e-6)
    assert_mean(np.sum(spent * truth.rates - visits, axis=(1, 2)), 0)
    assert_mean(np.sum(spent * truth.rates - visits, axis=(1, 2)) ** 2, 300)
    # The two regrets differ, in the mean, by the bias of the last state.
    ends = np.zeros((400, 7))
    np.add.at(ends, (np.arange(400)[:, None, None, None], finite.next_states), runs.counts.values)
    last = ends - visits.sum(axis=2) + np.eye(7)[0]
    assert_mean(runs.regret - runs.gap_regret - last @ tp.solve(truth).bias, 0)


@pytest.mark.slow
def test_an_agents_nuts_draws_follow_the_conjugate_gammas(centre):
    learner, rng, ranks = tp.TSMDP(centre, epochs=10), np.random.default_rng(0), []
    for seed in range(200):
        log = path(30, seed, rng.gamma(2), rng.gamma(3) / 2)
        agent = tp.Agent(learner, seed=seed)
        for row in log.itertuples():
            agent.observe(row.waiting, {"staff": row.staff}, row.next_waiting, duration=row.duration)
        ranks.append([law.cdf(agent.draw[site]) for site, law in conjugate(log).items()])
    assert_uniform(ranks)


def race(J=None, T=None):
    """Both actions lead to the same places and pay the same, so only the waits can tell them apart."""
    speeds = numpyro.sample("speeds", dist.Uniform(0.2, 5).expand([2]).to_event(1))

    def events(working, crew):
        return [(jnp.where(working, 1.0, speeds[crew]), {"working": 1 - working})], working

    tp.jumps(events, states={"working": 2}, actions={"crew": 2}, obs=J, times=T)


@pytest.fixture(scope="module")
def crews():
    return tp.ParametricMDP(race).on_grid(speeds=[0.3, 1, 4])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (tp.TSMDP, {}),
        (tp.CertaintyEquivalence, {}),
        (tp.PSRL, {}),
        (tp.UCRL2, {"scale": 0.2}),
        (tp.PolicyUCB, {}),
    ],
)
def test_every_learner_learns_from_the_waits(crews, kind, options):
    for speeds in ([0.3, 4], [4, 0.3]):
        runs = tp.simulate(kind(crews, **options), crews.at(speeds=speeds), horizon=4000, seeds=10)
        # Choosing at random would take 1,000 such steps.
        assert runs.suboptimal_steps[:, -1].mean() < 150


@pytest.mark.slow
def test_a_batch_and_a_sweep_give_the_single_runs(finite, tmp_path):
    truth = finite.at(calls=2.0, talk=1.0)
    alone, batched = (
        tp.simulate(tp.TSMDP(finite), truth, horizon=200, seeds=4, batch=size) for size in (1, 2)
    )
    xr.testing.assert_allclose(alone, batched)
    task = {"model": finite, "truths": [{"calls": 2.0, "talk": 1.0}]}
    table = tp.sweep({"horizon": 200, "seeds": 4, "tasks": [task], "learners": [{"name": "tsmdp"}]}, tmp_path)
    np.testing.assert_allclose(table.query("time == 200")["elapsed"], alone.elapsed[:, -1])
    faster = tp.simulate(tp.TSMDP(finite), finite.at(calls=4.0, talk=2.0), horizon=200, seeds=4)
    assert faster.truth_id[0] != alone.truth_id[0]


@pytest.mark.slow
def test_tsmdp_learns_admission_from_the_command_line(tmp_path, capsys):
    line = "run admission --truth arrival=1.5,2.5 --truth service=1 --horizon 20000 --seeds 4 --json --out"
    assert main([*line.split(), str(tmp_path)]) == 0
    best = best_gain(models.admission().at(arrival=[1.5, 2.5], service=1))
    assert json.loads(capsys.readouterr().out)["optimal_gain"] == pytest.approx(best)
    runs = xr.load_dataset(tmp_path / "runs.nc")
    lost, elapsed = (
        runs[name].sel(time=[10_000, 20_000]).diff("time").sum() for name in ("gap_regret", "elapsed")
    )
    assert lost < 0.001 * best * elapsed
    assert runs.action.values.tolist() == ["admit=0", "admit=1", "admit=2"]


def test_a_log_gives_its_times_by_durations_or_by_a_clock(finite, tmp_path, capsys):
    rows = path(50)
    expected = rows.pivot_table("duration", "waiting", "staff", "sum").reindex(range(7)).fillna(0)
    walk = pd.concat(
        [rows, pd.DataFrame({"waiting": rows["next_waiting"].iloc[-1:]})], ignore_index=True
    ).drop(columns="next_waiting")
    clock = walk.assign(Time=100 + walk["duration"].cumsum().shift(fill_value=0)).drop(columns="duration")
    clock.to_csv(tmp_path / "log.csv", sep=";", decimal=",", index=False)
    for source in (rows, walk, clock, tmp_path / "log.csv"):
        log = tp.Log(source, finite)
        np.testing.assert_allclose(log.times, expected, atol=1e-10)
        np.testing.assert_array_equal(
            log.counts, finite.counts(rows["waiting"], rows["staff"], rows["next_waiting"])
        )
    (tmp_path / "m.py").write_text(
        "import examples, tsmdp_ppl\nm = tsmdp_ppl.ParametricMDP(examples.centre)\n"
    )
    grid = ["--grid", "calls=1,2,3,4.5", "--grid", "talk=0.5,1,2"]
    assert main(["fit", f"{tmp_path / 'm.py'}:m", str(tmp_path / "log.csv"), *grid, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["parameters"]["calls"]["mean"]
    assert found == pytest.approx(exact_weights(rows).sum(axis=1) @ GRID["calls"])


def test_what_cannot_be_right_is_refused(finite, grid_queue):
    log, truth, rows = tp.Log(path(5), finite), finite.at(calls=2.0, talk=1.0), path(5)
    walk = rows.drop(columns=["next_waiting", "duration"])
    for call, message in [
        (lambda: tp.fit(finite, log.counts), "give times= too"),
        (lambda: tp.fit(finite, log.counts, times=-log.times), r"time spent in state \(waiting=0\)"),
        (lambda: tp.fit(finite, log.counts, times=0 * log.times), "times are all 0"),
        (lambda: tp.fit(grid_queue, grid_queue.counts(0, 0, 0), times=np.ones((51, 2))), "discrete time"),
        (lambda: tp.Agent(tp.TSMDP(finite)).observe(0, 0, 1), "duration="),
        (lambda: tp.Agent(tp.TSMDP(grid_queue)).observe(0, 0, 1, duration=1), "discrete time"),
        (lambda: tp.Log(walk.assign(step=range(5)), finite), "needs a column 'duration'"),
        (lambda: tp.Log(walk.assign(time="2024-03-01"), finite), "plain number, in the unit of time"),
        (lambda: tp.Log(rows.assign(duration="1,250"), finite), "thousands or decimals"),
        (lambda: tp.Log(rows.assign(count=2), finite), "each jump's or the total"),
        (lambda: tp.analyze(finite, truth), "for discrete time"),
        (lambda: gym.MDPEnv(truth), "for discrete time"),
        (
            lambda: tp.simulate(
                tp.TSMDP(finite),
                tp.MDP(truth.probs, truth.rewards, next_states=truth.next_states),
                horizon=1,
                seeds=1,
            ),
            "only the model is in continuous time",
        ),
    ]:
        with pytest.raises(tp.TSMDPError, match=message):
            call()


@pytest.mark.slow
@pytest.mark.parametrize("wait", [np.timedelta64(3 * 10**9, "ns"), pd.Timedelta(3, "h")])
def test_a_duration_with_a_unit_is_refused(centre, wait):
    with pytest.raises(tp.TSMDPError, match="divide it by the model's unit of time"):
        tp.Agent(tp.PSRL(centre)).observe(0, 0, 1, duration=wait)
