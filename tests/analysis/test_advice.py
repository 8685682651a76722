"""Limits on a posterior's advice: for one system in the mean, and for a fleet in every step."""

import itertools

import crews
import fleet_logs
import forecasts
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracles
import pandas as pd
import pytest
from forecasts import prior
from hypothesis import given, settings
from hypothesis import strategies as st
from statistics_checks import assert_mean

import tsmdp_ppl as tp
from tsmdp_ppl._decisions.allocation import allocate, least_use, ranking


def indices(advice):
    return advice["action"].map(fleet_logs.ACTIONS.index).to_numpy()


@pytest.fixture(scope="module")
def known(fleet):
    return prior(crews.known(fleet))


@pytest.fixture(scope="module")
def unsure(fleet):
    return prior(forecasts.on_a_grid(fleet))


def listed(probs, rewards, **options):
    def model(J=None):
        member = numpyro.sample("member", dist.Categorical(jnp.full(len(probs), 1 / len(probs))))
        numpyro.deterministic("reward", jnp.asarray(rewards)[member])
        numpyro.sample("J", tp.Transitions(jnp.asarray(probs)[member]), obs=J)

    return prior(tp.ParametricMDP(model, **options))


@pytest.mark.parametrize("discount", [None, pytest.param(0.9, marks=pytest.mark.slow)])
def test_a_recommendation_meets_its_limit_in_the_mean_and_beats_a_grid_of_policies(discount):
    rng, use, start = np.random.default_rng(0), np.tile([0.0, 1], (3, 1)), np.eye(3)[0]
    probs, rewards = rng.dirichlet(np.ones(3), (4, 3, 2)), rng.normal(size=(4, 3, 2)) + 2 * use
    posterior = listed(probs, rewards, measures={"use": use}, criterion=discount and tp.Discounted(discount))

    def totals(chances):
        occupancies = np.array([oracles.occupancy(own, chances, start, discount) for own in probs])
        return (occupancies * rewards).sum() / 4, (occupancies * use).sum() / 4

    limit = 0.4 / (1 - (discount or 0))
    advice, further = (posterior.recommend(limits={"use": limit * more}) for more in (1, 1.01))
    value, used = totals(advice.policy)
    tried = [
        totals(np.transpose([1 - np.array(own), own]))
        for own in itertools.product(np.arange(11) / 10, repeat=3)
    ]
    assert limit * (1 - 1e-5) <= used <= limit and value >= max(
        worth for worth, amount in tried if amount <= limit
    )
    assert advice.prices["use"] == pytest.approx(
        (totals(further.policy)[0] - value) / (0.01 * limit), rel=0.1
    )
    assert advice.expected_loss == pytest.approx(posterior.expected_loss(advice.policy))
    assert_mean(advice.measures["use"].ravel(), used)
    assert "The limits hold in the posterior mean" in repr(advice) and advice.table[
        "chance"
    ].sum() == pytest.approx(3)
    slack = posterior.recommend(limits={"use": 100})
    assert slack.prices == {"use": 0} and (slack.policy.argmax(axis=1) == posterior.recommend().policy).all()
    with pytest.raises(tp.TSMDPError, match="the least that can is 0 .* in the posterior mean"):
        posterior.recommend(limits={"use": -1})


@pytest.mark.slow
def test_with_known_parameters_a_recommendation_is_the_linear_programs(known):
    advice = known.recommend(np.bincount(crews.NEW, minlength=15), limits={"jobs": 0.1})
    cost = -40 * advice.groups["weight"] @ advice.groups["gain"]
    assert [cost, advice.prices["jobs"]] == pytest.approx(crews.bound(crews.NEW, 4))


@pytest.mark.parametrize("jobs", [3, 4, 6])
def test_the_priorities_are_those_of_the_priced_ranking(known, jobs):
    job, priority = crews.priced_ranking(crews.bound(crews.NEW, jobs)[1])
    states = crews.NEW + np.arange(40) % 5
    advice = known.advise(states, limits={"jobs": jobs})
    assert advice["priority"].to_numpy() == pytest.approx(priority[states], abs=1e-5)
    assert np.sort(priority[states][indices(advice) > 0]) == pytest.approx(np.sort(priority[states])[-jobs:])
    assert (indices(advice) == job[states])[indices(advice) > 0].all()


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [3, 4, 6])
def test_the_fleet_costs_what_a_simulation_of_the_priced_ranking_does(known, jobs):
    least, price = crews.bound(crews.NEW, jobs)
    rule = crews.serving(*crews.priced_ranking(price), jobs)
    theirs = crews.weeks(rule, np.tile(crews.NEW, (200, 1)), 600, np.random.default_rng(0))[0, :, 100:].mean(
        axis=1
    )
    found = known.forecast(start=crews.NEW, limits={"jobs": jobs}, steps=600, draws=200, by_state=False)
    ours = -found.reward[:, 100:].mean("step")
    assert_mean(ours, theirs.mean(), theirs.std() / 200**0.5)
    assert found.jobs.max() == jobs and ours.mean() > least


@pytest.mark.slow
@pytest.mark.parametrize("sites", [[0, 1, 2], [2, 2, 2], [0, 1, 2, 2]], ids=str)
def test_a_few_machines_and_one_job_cost_little_more_than_their_exact_optimum(known, sites):
    best, ours = crews.small_fleet(
        sites, 1, lambda at: indices(known.advise(at, limits={"jobs": 1}, explore=False))
    )
    assert best - 1e-6 <= ours <= 1.03 * best


def test_exploring_keeps_to_the_limit_and_says_where_it_departs(unsure):
    states = pd.Series(np.arange(45) % 15, [f"M{number}" for number in range(45)])
    usual, departures = unsure.advise(states, limits={"jobs": 12}, explore=False), 0
    for seed in range(5):
        advice = unsure.advise(states, limits={"jobs": 12}, seed=seed)
        assert np.count_nonzero(indices(advice)) == 12 and not usual["exploratory"].any()
        assert advice["exploratory"].equals(advice["action"] != usual["action"])
        assert advice["priority"][indices(advice) > 0].min() >= advice["priority"][indices(advice) == 0].max()
        departures += advice["exploratory"].sum()
    assert departures
    pd.testing.assert_frame_equal(unsure.advise(states[::-1], limits={"jobs": 12}, seed=4), advice[::-1])
    assert not indices(unsure.advise(states, limits={"jobs": 0})).any()
    assert np.count_nonzero(indices(unsure.advise(states, limits={"jobs": 2.9}))) == 2


def test_a_limit_with_room_to_spare_changes_nothing(unsure):
    states = np.arange(45) % 15
    assert (indices(unsure.advise(states, explore=False)) == unsure.recommend().policy[states]).all()
    for explore in (False, True):
        free, roomy = (
            unsure.advise(states, limits=limits, explore=explore) for limits in (None, {"jobs": 45})
        )
        assert free["action"].equals(roomy["action"])


def test_without_limits_a_priority_is_the_lead_over_the_next_best_action(known):
    gaps = tp.solve(tp.MDP(*fleet_logs.kernel())).gaps
    assert known.advise(np.arange(15))["priority"].to_numpy() == pytest.approx(np.sort(gaps, axis=1)[:, 1])


def test_work_that_the_log_shows_in_this_step_counts_against_the_limit(known):
    def jobs(*done):
        waiting = [(f"W{unit}", "2025-03-17", "west", 4, None) for unit in range(4)]
        busy = [(f"B{unit}", date, "north", 4, "replace") for unit, date in enumerate(done)]
        frame = pd.DataFrame(waiting + busy, columns=["id", "date", "site", "grade", "action"])
        earlier = frame.assign(date=pd.to_datetime(frame["date"]) - pd.Timedelta(days=7), action="run")
        log = tp.Log(pd.concat([earlier.astype({"date": str}), frame]), known.mdp, period="7D")
        advice = known.advise(log, limits={"jobs": 3})
        assert sorted(advice.index) == ["W0", "W1", "W2", "W3"]
        return np.count_nonzero(indices(advice))

    assert [jobs(), jobs("2025-03-10"), jobs("2025-03-17", "2025-03-12"), jobs(*["2025-03-17"] * 4)] == [
        3,
        3,
        1,
        0,
    ]


def test_a_unit_whose_rows_stopped_long_ago_gets_no_job_and_is_not_forecast(known):
    def log(times):
        weeks = {"scrapped": (4, range(7)), "late": (0, range(8)), "a": (0, range(10)), "b": (4, range(10))}
        rows = [(unit, times(week), "west", grade) for unit, (grade, own) in weeks.items() for week in own]
        frame = pd.DataFrame(rows, columns=["id", "time", "site", "grade"]).assign(action=None)
        return tp.Log(frame, known.mdp, idle="run")

    dated = log(lambda week: pd.Timestamp("2025-01-06") + pd.Timedelta(weeks=week))
    advice = known.advise(dated, limits={"jobs": 1})
    assert advice["action"].to_dict() == {"a": "run", "b": "replace", "late": "run"}
    assert (known.forecast(start=dated, steps=1).downtime == 1).all() and len(dated.current) == 4
    for ages in (int, "{} days".format):
        assert len(known.advise(log(ages))) == 4


def test_a_limit_that_no_advice_can_promise_is_refused(known):
    with pytest.raises(tp.TSMDPError, match="'failures' depends on chance or on a parameter"):
        known.advise([0], limits={"failures": 1})
    with pytest.raises(
        tp.TSMDPError, match="cannot be met in this step: whatever is advised, the least that can is 3"
    ):
        known.advise([4, 4, 9, 0], limits={"downtime": 2})
    with pytest.raises(tp.TSMDPError, match=r"cannot be met in step \d+ of some of the forecast's draws"):
        known.forecast(start=[10] * 40, limits={"downtime": 5, "jobs": 4}, steps=30)


@pytest.mark.slow
def test_a_job_is_not_put_off_if_the_unit_would_be_lost_for_good():
    """Waiting pays 1 now, and then 0 for ever. The bias alone would favour it."""
    probs, rewards = np.zeros((1, 2, 2, 2)), np.array([[[1, 0.1], [0, 0]]])
    probs[0, 0, 1, 0] = probs[0, 0, 0, 1] = probs[0, 1, :, 1] = 1
    posterior = listed(probs, rewards, measures={"jobs": lambda action: action})
    assert posterior.advise([0, 0, 1], limits={"jobs": 2})["action"].tolist() == [1, 1, 0]


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.integers(1, 3), st.booleans())
def test_an_allocation_fits_and_is_optimal_if_the_jobs_are_of_one_size(seed, resources, alike):
    rng, units = np.random.default_rng(seed), np.arange(4)
    use = np.ones((4, 3, 1)) if alike else rng.integers(0, 4, (4, 3, resources)) / 10
    use[:, 0], worth = 0, np.where(rng.random((4, 3)) < [1, 0.8, 0.8], rng.normal(size=(4, 3)), -np.inf)
    room, counts = rng.integers(0, 5, use.shape[2]) / (1 if alike else 10), np.ones((1, 4), dtype=int)
    ranked = ranking(worth, use, rng.random(use.shape[2]))
    taken = allocate(ranked, counts, room - least_use(ranked, counts))[0]
    chosen, plans = taken.argmax(axis=1), map(list, itertools.product(range(3), repeat=4))
    best = max(
        worth[units, plan].sum() for plan in plans if (use[units, plan].sum(axis=0) <= room + 1e-12).all()
    )
    assert (taken.sum(axis=1) == 1).all() and (use[units, chosen].sum(axis=0) <= room + 1e-12).all()
    assert worth[:, 0].sum() <= worth[units, chosen].sum() <= best
    assert not alike or worth[units, chosen].sum() == pytest.approx(best)
    assert (allocate(ranked, counts, room[None] + 100)[0].argmax(axis=1) == worth.argmax(axis=1)).all()
