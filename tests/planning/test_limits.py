"""Limits on one known system, against linear programs and a textbook."""

import collections
import json
import re

import crews
import fleet_logs
import numpy as np
import oracles
import pytest

import tsmdp_ppl as tp
from tsmdp_ppl import models, plots
from tsmdp_ppl._cli.main import main


def least_in(error):
    return float(re.search(r"the least that can is (\S+)", str(error))[1])


def outcome(seed, discount, sparse):
    """Solve a random problem with one to three limits, check all that is said of it, and say how it ended."""
    rng, size = np.random.default_rng(seed), 1 + seed % 3
    probs, rewards, allowed = oracles.random_mdp(rng, 6, 3)
    if not sparse:
        probs, rewards = rng.dirichlet(np.full(6, 0.3), (6, 3)), rng.normal(size=(6, 3))
    use, start, names = 1.0 * rng.integers(0, 3, (size, 6, 3)), np.eye(6)[0], list("abc"[:size])
    at_random = oracles.occupancy(probs, allowed / allowed.sum(axis=1, keepdims=True), start, discount)
    bounds = (at_random * use).sum(axis=(1, 2)) * rng.uniform(0.6, 1.1, size)
    criterion, measures = discount and tp.Discounted(discount), dict(zip(names, use, strict=True))
    mdp = tp.MDP(probs, rewards, allowed=allowed, criterion=criterion, measures=measures)

    def program(aim, among=slice(None)):
        # HiGHS takes coefficients near 1e-9 for 0, which would change the MDP.
        solver = oracles.limited_mixture if 0 < probs[probs > 0].min() < 1e-8 else oracles.limited_program
        return solver(probs, aim, allowed, use[among], bounds[among], start, discount)

    best = program(rewards)
    try:
        found = tp.solve(mdp, limits=dict(zip(names, bounds, strict=True)))
    except tp.TSMDPError as error:
        if best.success:
            assert f"{-best.fun + 0:.7g} a step in the long run, by drawing lots" in str(error)
            return "lots"
        at = names.index(re.search(r"on '(.)' cannot", str(error))[1])
        assert least_in(error) == pytest.approx(
            program(-use[at], slice(at * ("beside" in str(error)))).fun, abs=1e-7
        )
        assert least_in(error) > bounds[at]
        return "out of reach"
    occupancy = oracles.occupancy(probs, found.policy, start, discount)
    amounts = (occupancy * use).sum(axis=(1, 2))
    assert [found.value, (occupancy * rewards).sum()] == pytest.approx([-best.fun] * 2, abs=1e-8)
    assert (amounts <= bounds + 1e-8).all() and list(found.measures.values()) == pytest.approx(
        amounts, abs=1e-9
    )
    # The prices are optimal duals: with them, the problem without limits has the same value.
    prices = np.array(list(found.prices.values()))
    assert -program(rewards - np.tensordot(prices, use, 1), slice(0)).fun + prices @ bounds == pytest.approx(
        -best.fun, abs=1e-6
    )
    return "binding" if prices.any() else "slack"


@pytest.mark.parametrize("discount", [None, 0.9])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("seeds", [range(10), pytest.param(range(10, 150), marks=pytest.mark.slow)], ids=str)
def test_random_mdps_agree_with_a_linear_program(seeds, sparse, discount):
    ends = collections.Counter(outcome(seed, discount, sparse) for seed in seeds)
    assert ends["binding"] >= len(seeds) / 3
    assert ends["lots"] <= (len(seeds) / 5 if sparse and not discount else 0)


@pytest.fixture(scope="module")
def tijms():
    """Example 6.1.1 of Tijms, A First Course in Stochastic Models. The last state is a long repair's second day."""
    probs, new = np.zeros((6, 2, 6)), np.eye(6)[0]
    probs[:4, 0, :5] = [
        [0.9, 0.1, 0, 0, 0],
        [0, 0.8, 0.1, 0.05, 0.05],
        [0, 0, 0.7, 0.1, 0.2],
        [0, 0, 0, 0.5, 0.5],
    ]
    probs[:, 1] = [new, new, new, new, np.eye(6)[5], new]
    costs, allowed = np.outer([0, 7, 7, 5, 10, 0], [0, 1]), [[1, 0], [1, 1], [1, 1], [1, 1], [0, 1], [0, 1]]
    measures = {"repair": lambda action: action}
    return tp.MDP(probs, -costs, allowed=allowed, action_names=["leave", "repair"], measures=measures)


def test_tijmss_example(tijms):
    free, found = tp.solve(tijms), tp.solve(tijms, limits={"repair": 0.08})
    assert [-free.gain, free.measures["repair"]] == pytest.approx([0.433790, 0.08676], abs=5e-6)
    assert [-found.gain, found.measures["repair"]] == pytest.approx([0.442286, 0.08], abs=5e-7)
    assert found.policy[:, 0] == pytest.approx([1, 1, 0.5747, 0, 0, 0], abs=5e-5)
    assert found.prices["repair"] == pytest.approx(
        (free.gain - found.gain) / (free.measures["repair"] - 0.08)
    )
    assert "state 2: leave with chance 0.5747 or repair with chance 0.4253" in repr(found)
    assert found.to_frame().query("state == 2")["chance"].tolist() == found.policy[2].tolist()
    assert [text.get_text() for text in plots.policy(found).get_legend().get_texts()] == ["left to chance"]
    assert not hasattr(found, "bias")


def test_at_a_corner_the_price_is_that_of_one_more_unit_and_the_least_can_be_met(tijms):
    with pytest.raises(tp.TSMDPError, match="the limit of 0.01 on 'repair' cannot be met") as caught:
        tp.solve(tijms, limits={"repair": 0.01})
    for corner in (least_in(caught.value), tp.solve(tijms).measures["repair"]):
        here, beyond = (tp.solve(tijms, limits={"repair": corner + more}) for more in (0, 1e-5))
        assert here.measures["repair"] == pytest.approx(corner)
        assert here.prices["repair"] == pytest.approx((beyond.gain - here.gain) / 1e-5, rel=1e-4)


@pytest.mark.parametrize(
    ("jobs", "cost", "price"), [(3, 829.67, 505.0), (4, 752.64, 40.62), (6, 702.64, 19.83)]
)
def test_separate_groups_share_a_limit(jobs, cost, price):
    start = np.bincount(crews.NEW, minlength=15) / 40
    found = tp.solve(
        tp.MDP(*fleet_logs.kernel(), start_probs=start, measures={"jobs": crews.JOBS}),
        limits={"jobs": jobs / 40},
    )
    assert [-40 * found.gain, found.prices["jobs"]] == pytest.approx([cost, price], abs=0.005)


@pytest.mark.parametrize("units", [1e-9, 1, 1e9])
def test_a_limit_on_a_rare_event_holds_in_any_units(units):
    probs, rewards = oracles.queue_tables(0.28)
    full = np.outer(np.arange(51) == 50, [units, units])
    mdp = tp.MDP(probs, rewards, measures={"full": full})
    limit = tp.solve(mdp).measures["full"] / 1000
    assert 0 < limit < 1e-30 * units
    found = tp.solve(mdp, limits={"full": limit})
    chain = np.einsum("sa,sat->st", found.policy, probs)[:, None]
    assert oracles.birth_death_gain(chain, full, np.zeros(51)) == pytest.approx(limit, rel=1e-6, abs=0)


@pytest.mark.slow
def test_in_continuous_time_the_limit_is_per_unit_of_time():
    truth = models.admission().at(arrival=[2, 3], service=1)
    share = truth.rates[..., None] / truth.rates.max()
    ticking, use = (
        share * oracles.dense(truth) + (1 - share) * np.eye(9)[:, None],
        truth.measures["turned_away"],
    )
    best = oracles.limited_program(ticking, truth.rewards, truth.allowed, use[None], [2.1], truth.start_probs)
    found = tp.solve(truth, limits={"turned_away": 2.1})
    assert [found.gain, found.prices["turned_away"]] == pytest.approx([-best.fun, -best.ineqlin.marginals[0]])
    assert found.measures["turned_away"] == pytest.approx(2.1)


@pytest.mark.slow
def test_in_episodes_the_limit_is_on_the_total():
    rng = np.random.default_rng(0)
    probs, (rewards, use) = (
        rng.dirichlet(np.ones(6), (6, 3)),
        rng.random((2, 6, 3)) * (np.arange(6) < 5)[:, None],
    )
    mdp = tp.MDP(probs, rewards, criterion=tp.Episodes(terminal=[5]), measures={"use": use})
    limit, live = 0.7 * tp.solve(mdp).measures["use"], np.ones((5, 3), dtype=bool)
    best = oracles.limited_program(probs[:5, :, :5], rewards, live, use[None], [limit], np.eye(5)[0], 1)
    assert tp.solve(mdp, limits={"use": limit}).value == pytest.approx(-best.fun)


def test_a_mixture_that_no_table_of_chances_gives_is_refused():
    stay_or_leave = np.stack([np.eye(2), np.eye(2)[[1, 1]]], axis=1)
    here = np.array([[1.0, 1], [0, 0]])
    with pytest.raises(
        tp.TSMDPError, match="is 0.25 a step in the long run, by drawing lots.*use a discount"
    ):
        tp.solve(tp.MDP(stay_or_leave, here, measures={"use": here}), limits={"use": 0.25})


@pytest.mark.parametrize(
    ("options", "limits", "message"),
    [
        ({"criterion": tp.Episodes(length=3)}, {"use": 1}, "do not work where episodes have a length"),
        ({"policies": [[0, 0]]}, {"use": 1}, "restricted policy class"),
        ({}, {"uses": 1}, "did you mean 'use'"),
        ({"measures": None}, {"use": 1}, "no measure to limit"),
        ({}, {"use": np.nan}, "finite number"),
        ({}, {"use": "3"}, "finite number"),
        ({}, 3, "must be a dict"),
    ],
)
def test_limits_that_do_not_work_are_refused(options, limits, message):
    mdp = tp.MDP(np.full((2, 2, 2), 0.5), np.eye(2), **{"measures": {"use": np.eye(2)}} | options)
    with pytest.raises(tp.TSMDPError, match=message):
        tp.solve(mdp, limits=limits)


def test_a_live_learner_takes_no_limits(queue):
    with pytest.raises(TypeError, match="limits"):
        tp.TSMDP(queue, limits={"use": 1})
    with pytest.raises(TypeError, match="limits"):
        tp.Agent(tp.TSMDP(queue), limits={"use": 1})


@pytest.mark.slow
def test_the_command_holds_a_service_level(capsys):
    assert main(["solve", "inventory", "--truth", "demand=3", "--limit", "sold_out=0.1", "--json"]) == 0
    found, truth = json.loads(capsys.readouterr().out), models.inventory().at(demand=3)
    use = truth.probs[None, ..., 0]
    best = oracles.limited_program(truth.probs, truth.rewards, truth.allowed, use, [0.1], truth.start_probs)
    assert [found["gain"], found["measures"]["sold_out"]] == pytest.approx([-best.fun, 0.1])
