"""Forecasts, against simulators that follow each unit by itself, and against closed forms."""

import crews
import fleet_logs
import forecasts
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from forecasts import prior
from scipy import stats
from statistics_checks import assert_mean, assert_uniform

import tsmdp_ppl as tp
from tsmdp_ppl import models, plots


def assert_same_law(ours, theirs):
    assert stats.ks_2samp(np.round(ours, 6), np.round(theirs, 6)).pvalue > 1e-4


@pytest.fixture(scope="module")
def known(fleet):
    return prior(crews.known(fleet))


@pytest.mark.slow
def test_intervals_hold_both_the_doubt_about_the_parameters_and_the_luck(fleet):
    happened, expected = forecasts.trials(forecasts.on_a_grid(fleet), 400, 200)
    for quantiles in forecasts.ranks(happened, expected, np.random.default_rng(0)).T:
        assert_uniform(quantiles)


def test_a_stochastic_policy_has_the_law_of_a_simulator(known):
    rng, chances = (
        np.random.default_rng(0),
        np.tile([[1, 0, 0], [0.7, 0.3, 0], [0.7, 0.2, 0.1], [1, 0, 0], [0.5, 0, 0.5]], (3, 1)),
    )
    found = known.forecast(chances, start=forecasts.START, steps=8, draws=3000)

    def rule(states):
        return (chances.cumsum(axis=1)[states] > rng.random((*states.shape, 1))).argmax(axis=-1)

    expected = crews.weeks(rule, np.tile(forecasts.START, (3000, 1)), 8, rng)
    for ours, theirs in zip(
        [-found.reward, found.jobs, found.downtime, found.failures], expected, strict=True
    ):
        assert_same_law(ours.sum("step"), theirs.sum(axis=-1))
        assert_same_law(ours.sel(step=1), theirs[:, 0])
    assert (found.units.groupby("site").sum() == 10).all()
    failed = found.units.where(found.grade == 4, 0).sum("state")
    np.testing.assert_array_equal(failed[:, :-1], found.downtime[:, 1:])


def test_the_units_may_be_given_in_any_form_and_a_million_cost_nothing_more(known):
    def after(start):
        return known.forecast(forecasts.POLICY, start=start, steps=2, draws=50)

    frame = pd.DataFrame({"site": ["west", "north"], "grade": [4, 1], "id": ["a", "b"], "action": None})
    for start in (
        frame,
        pd.Series([1, 14], ["b", "a"]),
        tp.Log(frame, known.mdp),
        tp.Log(frame, known.mdp).current,
    ):
        assert after(start).identical(after([14, 1]))
    assert after(None).reward.sel(step=1).max() == 0 and (after(None).units.sum("state") == 1).all()
    assert_mean(after(np.full(10**6, 13)).failures.sel(step=1), 0.4e6)


@pytest.mark.slow
def test_an_inventorys_reward_and_sales_have_the_luck_of_its_demand():
    orders, rng, stock = np.array([6, 5, 0, 0, 0, 0, 0]), np.random.default_rng(0), np.full(4000, 2)
    found = prior(models.inventory().on_grid(demand=[3])).forecast(orders, start=[2], steps=3, draws=4000)
    for step in range(3):
        order = orders[stock]
        sales = np.minimum(stock + order, rng.poisson(3, 4000))
        stock = stock + order - sales
        assert_same_law(found.reward[:, step], 4 * sales - order - 2 * (order > 0) - 0.3 * stock)
        assert_same_law(found.sales[:, step], sales)
        assert_mean(found.sold_out[:, step] - (stock == 0), 0)


@pytest.mark.slow
def test_in_continuous_time_events_are_counted_and_flows_add_up():
    posterior = prior(models.admission(servers=1, capacity=1).on_grid(arrival=[[2, 3]], service=[1]))
    rng, expected = np.random.default_rng(0), np.zeros((3, 3000))
    for draw in np.repeat(range(3000), 2):
        time, busy, admit = 0, 0, rng.choice([0, 2])
        while time < 1.5:
            wait, event = (
                rng.exponential(1 / (5 + busy)),
                rng.choice(3, p=np.array([2, 3, busy]) / (5 + busy)),
            )
            expected[:, draw] += busy * min(wait, 1.5 - time) * np.array([-1, 1, 0])
            if (time := time + wait) < 1.5:
                expected[:, draw] += [[10, 4, 0][event] * (event < admit), 0, admit <= event < 2]
                busy += int(event < admit) - int(event == 2)
                admit = 0 if busy else rng.choice([0, 2])
    chances = [[0.5, 0, 0.5], [1, 0, 0]]
    found = posterior.forecast(chances, start=[0, 0], steps=3, period=0.5, draws=3000)
    assert found.time.values.tolist() == [0.5, 1, 1.5]
    for name, theirs in zip(["reward", "busy", "turned_away"], expected, strict=True):
        assert_same_law(found[name].sum("step"), theirs)
    with pytest.raises(tp.TSMDPError, match="would follow about .* jumps"):
        posterior.forecast(chances, period=1e9)
    with pytest.raises(tp.TSMDPError, match="take no steps together"):
        posterior.advise([0], limits={"busy": 1})


@pytest.mark.slow
def test_a_unit_stops_when_its_episode_ends(lake):
    family = lake.with_criterion(tp.Episodes(length=6, terminal=lake.criterion.terminal)).on_grid(slip=[0.5])
    posterior, best = prior(family), tp.solve(family.at(slip=0.5))
    found = posterior.forecast(start=[14, 10, 5], stage=[4, 0, 1], steps=9, draws=4000)
    values = best.to_frame()["value"].to_numpy().reshape(6, -1)
    assert_mean(found.reward.sum("step"), values[4, 14] + values[0, 10])
    assert (found.units.sum("state") == 3).all() and (found.units[:, 5] == found.units[:, 8]).all()
    with pytest.raises(tp.TSMDPError, match="give stage="):
        posterior.forecast(start=[14])


@pytest.mark.slow
@pytest.mark.parametrize("law", ["normal", "bernoulli"])
def test_rewards_that_are_learnt_bring_their_own_scatter(law):
    def model(J=None, R=None):
        mean = jnp.full((1, 1), 0.2 + 0.6 * numpyro.sample("high", dist.Bernoulli(0.5)))
        numpyro.deterministic("reward", mean)
        numpyro.sample("J", tp.Transitions(jnp.ones((1, 1, 1))), obs=J)
        numpyro.sample(
            "R", tp.Rewards(dist.Normal(mean, 2) if law == "normal" else dist.Bernoulli(mean)), obs=R
        )

    posterior = tp.fit(tp.ParametricMDP(model), np.zeros((1, 1, 1), dtype=int), rewards=np.zeros((1, 1, 3)))
    found, rng = posterior.forecast([0], start=[0] * 5, steps=2, draws=4000), np.random.default_rng(0)
    means = rng.choice([0.2, 0.8], 4000)
    assert_same_law(
        found.reward.sum("step"),
        rng.normal(10 * means, 2 * 10**0.5) if law == "normal" else rng.binomial(10, means),
    )


def test_the_logged_policy_is_not_forecast_where_it_would_act_at_random(known):
    young = fleet_logs.history(weeks=3)
    posterior = tp.fit(known.mdp, log := tp.Log(young, known.mdp))
    with pytest.raises(tp.TSMDPError, match="acts at random there.*recommend...practice"):
        posterior.forecast(log.policy, start=log.current)
    assert posterior.forecast(posterior.recommend().practice, start=log.current).sizes["step"] == 13


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": pd.Series([0, 0, 1], name="state").value_counts()}, "not a number for each state"),
        ({"start": []}, "holds no unit"),
        ({"start": [15]}, "not a whole number from 0 to 14"),
        ({"start": [[0, 1]]}, "one state for each unit"),
        ({"start": [0], "limits": {"jobs": 1}}, "takes no policy"),
        ({"start": [0], "stage": 1}, "whose episodes have a length"),
        ({"period": 7}, "continuous time"),
        ({"steps": 0}, "at least 1"),
        ({"steps": 10**12}, "would need about"),
    ],
)
def test_a_bad_forecast_is_refused(known, options, message):
    with pytest.raises(tp.TSMDPError, match=message):
        known.forecast(forecasts.POLICY, **options)


def test_the_figure_shows_each_forecasts_mean_and_band(known):
    found = {
        name: known.forecast(policy, start=forecasts.START, draws=200)
        for name, policy in [("_old $1", [0] * 15), ("new", forecasts.POLICY)]
    }
    ax, costs = plots.forecast(found, "cost", cumulative=True), -found["new"].reward.cumsum("step")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list(found)
    assert ax.lines[1].get_ydata() == pytest.approx(costs.mean("draw").values)
    assert ax.collections[1].get_paths()[0].vertices[:, 1].max() == np.sort(costs[:, -1])[194]
    assert ax.lines[0].get_linestyle() != ax.lines[1].get_linestyle() and ax.get_ylabel() == "cost so far"
    with pytest.raises(tp.TSMDPError, match="did you mean 'jobs'"):
        plots.forecast(found["new"], "job")
