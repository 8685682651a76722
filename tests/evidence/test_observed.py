"""Sales, kinds of event and rewards that say more than the next state does."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import records
import xarray as xr
from numpyro.infer import MCMC, NUTS
from scipy import special, stats
from statistics_checks import assert_chain_mean, assert_mean

import tsmdp_ppl as tp
from tsmdp_ppl import gym, models
from tsmdp_ppl._cli.main import main

DEMANDS = np.arange(1, 61) / 4


def bakery(J=None, R=None, pays=False, **options):
    demand = numpyro.sample("demand", dist.Gamma(2, 0.5))

    def step(bake):
        wanted = numpyro.sample("wanted", tp.Capped(dist.Poisson(demand), 8))
        sales = numpyro.deterministic("sales", jnp.minimum(wanted, bake))
        return {}, 0.3 * sales - 0.1 * bake

    rewards = tp.dynamics(step, states={}, actions={"bake": 9}, obs=J, **options)
    if pays:
        numpyro.sample("R", tp.Rewards(dist.Normal(rewards, 1.0)), obs=R)


def family(**options):
    return tp.ParametricMDP(functools.partial(bakery, **options))


@pytest.fixture(scope="module")
def vendor():
    return models.newsvendor().on_grid(demand=DEMANDS)


@pytest.fixture(scope="module")
def days():
    return records.sales(np.random.default_rng(0), 6.0)


def censored(orders, sales):
    """The log posterior on the grid, but for a constant."""
    law = stats.poisson(DEMANDS[:, None])
    return (
        np.log(DEMANDS)
        - DEMANDS / 2
        + np.where(sales < orders, law.logpmf(sales), law.logsf(orders - 1)).sum(axis=1)
    )


def profits(demands):
    """[demand, order]"""
    sold = np.cumsum(stats.poisson(np.reshape(demands, (-1, 1))).sf(np.arange(-1, 20)), axis=1) - 1
    return 3 * sold - np.arange(21)


def mean_of(posterior, site="demand"):
    return posterior.summary().loc[site, "mean"]


def test_censored_sales_give_the_posterior_and_the_order_of_the_closed_form(vendor, days):
    known = days.dropna()
    weights = special.softmax(censored(known["order"].to_numpy(), known["sales"].to_numpy()))
    posterior = tp.fit(vendor, log := tp.Log(days, vendor))
    assert mean_of(posterior) == pytest.approx(weights @ DEMANDS, rel=1e-10)
    assert posterior.recommend().policy == np.argmax(weights @ profits(DEMANDS))
    assert f"120 transitions ({len(days) - len(known)} partly seen)" in str(log)
    check = posterior.check()
    assert check.passed and not check.unlearnt
    counts = vendor.counts(0, known["order"], 0, observed={"sales": known["sales"]})
    assert mean_of(tp.fit(vendor, counts)) == pytest.approx(weights @ DEMANDS, rel=1e-10)
    assert (counts * vendor.observed["sales"]).sum() == known["sales"].sum()


@pytest.mark.slow
def test_the_model_runs_in_numpyros_mcmc_and_ours_agrees(vendor, days):
    mdp, known = models.newsvendor(), days.dropna()
    counts = tp.read_log(known, mdp)
    with jax.enable_x64(True):
        (mcmc := MCMC(NUTS(mdp.model), num_warmup=300, num_samples=2000, progress_bar=False)).run(
            jax.random.key(0), counts
        )
    for draws in (
        mcmc.get_samples()["demand"],
        tp.fit(mdp, counts, chains=1, draws=2000).samples["demand"][0],
    ):
        assert_chain_mean(draws, mean_of(tp.fit(vendor, counts)))


@pytest.mark.slow
@pytest.mark.parametrize(("sampler", "seeds"), [("exact", 2000), ("nuts", 320)])
def test_the_regret_is_that_of_an_independent_thompson_sampler(vendor, sampler, seeds):
    """Beside NUTS, its grid is fine enough to stand for all demands."""
    demands = DEMANDS if sampler == "exact" else np.arange(0.025, 30, 0.05)
    rng, best, horizon, runs = np.random.default_rng(0), profits(demands).argmax(axis=1), 200, 2000
    law, gaps = stats.poisson(demands), profits(6.0).max() - profits(6.0)[0]
    exactly, at_least = law.logpmf(np.arange(21)[:, None]), law.logsf(np.arange(21)[:, None] - 1)
    logs, regret = np.tile(np.log(demands) - demands / 2, (runs, 1)), np.zeros(runs)
    for _ in range(horizon):
        order = best[(special.softmax(logs, axis=1).cumsum(axis=1) < rng.random((runs, 1))).sum(axis=1)]
        sold = np.minimum(rng.poisson(6.0, runs), order)
        logs += np.where((sold < order)[:, None], exactly[sold], at_least[order])
        regret += gaps[order]
    mdp, error = vendor if sampler == "exact" else models.newsvendor(), regret.std() / np.sqrt(runs)
    ours = tp.simulate(tp.TSMDP(mdp, epochs=1), mdp.at(demand=6.0), horizon=horizon, seeds=seeds)
    ours = ours.gap_regret.sel(time=horizon).to_numpy()
    print(
        f"{ours.mean():.2f} +- {ours.std() / np.sqrt(seeds):.2f} against {regret.mean():.2f} +- {error:.2f}"
    )
    assert_mean(ours, regret.mean(), error)


@pytest.mark.parametrize(
    "rival",
    [
        tp.PSRL,
        *(
            pytest.param(one, marks=pytest.mark.slow)
            for one in (tp.UCRL2, tp.KLUCRL, tp.UCRL3, tp.IMEDRL, tp.PolicyUCB)
        ),
    ],
)
def test_a_rival_is_told_what_sales_pay_and_must_learn_how_many_there_are(vendor, rival):
    """Told the truth's mean rewards, it would have no regret at all."""
    gaps = profits(6.0).max() - profits(6.0)[0]
    learner = (
        rival(vendor, scale=0.2) if rival in (tp.UCRL2, tp.KLUCRL, tp.UCRL3, tp.PolicyUCB) else rival(vendor)
    )
    regret = tp.simulate(learner, vendor.at(demand=6.0), horizon=4000, seeds=4).gap_regret.mean("seed")
    assert (
        regret.sel(time=2000) > 50
        and (regret.sel(time=4000) - regret.sel(time=2000)) / 2000 < gaps.mean() / 2
    )
    assert tp.Agent(learner).policy.shape == (1,)


def test_a_replay_an_agent_a_stored_run_and_an_environment_all_keep_the_sales(vendor, tmp_path):
    learner, truth = tp.TSMDP(vendor), vendor.at(demand=6.0)
    run, agent = tp.replay(learner, truth, horizon=60), tp.Agent(learner)
    for step in run.steps.itertuples():
        assert agent.act({}) == step.order
        agent.observe({}, step.order, {}, 3 * step.sales - step.order, observed={"sales": step.sales})
    run.runs.to_netcdf(tmp_path / "runs.nc")
    stored = xr.load_dataset(tmp_path / "runs.nc").counts.sel(seed=0)
    assert (stored * stored["observed_sales"]).sum() == run.steps["sales"].sum()
    for counts in (agent.counts, tp.read_log(run.steps, vendor), tp.fit(vendor, stored).counts):
        np.testing.assert_array_equal(counts, run.counts())
    with pytest.raises(tp.TSMDPError, match="'observed_sales'"):
        tp.fit(vendor, stored.isel(slot=slice(None, None, -1)))
    gym.run_agent(agent, gym.MDPEnv(truth), steps=10, seed=0)
    assert agent.counts.sum() == 70


def test_an_agent_refuses_what_cannot_be_and_takes_a_missing_value_if_it_is_said_to_be_missing(vendor):
    agent = tp.Agent(tp.TSMDP(vendor))
    for options, message in [
        ({}, "give observed={'sales'"),
        ({"observed": {"sale": 1}}, "did you mean 'sales'"),
        ({"observed": {"sales": 5}}, r"\(order=4\) -> sales=5 is impossible"),
        ({"observed": {"sales": 2}, "reward": 3}, "the model's own is 2"),
    ]:
        with pytest.raises(tp.TSMDPError, match=message):
            agent.observe(0, 4, 0, **options)
    agent.observe(0, 4, 0, observed={"sales": None})
    assert "1 transitions" in repr(agent) and agent.history.visits[0, 4] == 1 and not agent.counts.any()
    with pytest.raises(tp.TSMDPError, match="the truth does not"):
        tp.simulate(agent.learner, tp.MDP(np.ones((1, 21, 1)), np.zeros((1, 21))), horizon=5, seeds=1)


def test_a_noise_that_nothing_reveals_is_refused_until_that_is_said_to_be_meant():
    mdp, frame = family().on_grid(demand=DEMANDS), pd.DataFrame({"day": range(3), "bake": 4})
    assert tp.solve(mdp.at(demand=4.0)).policy == [5]
    for learn in (
        lambda: tp.fit(mdp, tp.Log(frame, mdp)),
        lambda: tp.Agent(tp.TSMDP(mdp)),
        lambda: tp.simulate(tp.PSRL(mdp), None, horizon=5, seeds=1),
    ):
        with pytest.raises(tp.TSMDPError, match=r"noise 'wanted'.*observed=\['wanted'\]"):
            learn()
    with pytest.raises(tp.TSMDPError, match=r"column 'Sales'.*observed=\['sales'\]"):
        tp.Log(frame.assign(Sales=2), mdp)
    assert tp.Log(frame.assign(Sales=2), mdp, columns={"sales": None}).counts.sum() == 3
    meant = family(observed=[]).on_grid(demand=DEMANDS)
    check = tp.fit(meant, tp.Log(frame, meant)).check()
    assert not check.passed and np.isnan(check.p_value) and check.unlearnt == ("demand",)
    assert "No misfit" not in str(check) and "taught nothing about demand" in str(check)


def two_counters(J=None, **options):
    """The weather sets the sales at one counter, the other is apart, and the spoilage has no parameter."""
    wet, busy = numpyro.sample("wet", dist.Beta(2, 2)), numpyro.sample("busy", dist.Beta(2, 2))

    def step(action):
        rain = numpyro.sample("rain", dist.Bernoulli(wet))
        first = numpyro.sample("first", dist.Bernoulli(jnp.where(rain, 0.2, 0.9)))
        second, spoilt = (
            numpyro.sample("second", dist.Bernoulli(busy)),
            numpyro.sample("spoilt", dist.Bernoulli(0.1)),
        )
        return {}, first + action * (second - 0.5) - spoilt

    tp.dynamics(step, states={}, actions={"action": 2}, obs=J, **options)


@pytest.mark.slow
def test_each_noise_is_judged_by_itself_and_a_row_counts_for_the_values_that_it_has():
    def on_grid(**options):
        return tp.ParametricMDP(functools.partial(two_counters, **options)).on_grid(
            wet=[0.3, 0.7], busy=[0.2, 0.8]
        )

    frame = pd.DataFrame({"action": 1, "first": [1, 1, None], "second": [None, 1, 1]})
    with pytest.raises(tp.TSMDPError, match=r"noise 'second'.*hidden=\['second'\]"):
        tp.Agent(tp.TSMDP(on_grid(observed=["first"])))
    mdp = on_grid(observed=["first"], hidden=["second"])
    assert tp.fit(mdp, tp.Log(frame[["action", "first"]], mdp)).check().unlearnt == ("busy",)
    mdp = on_grid(observed=["first", "second"])
    posterior = tp.fit(mdp, tp.Log(frame, mdp))
    assert mean_of(posterior, "busy") == pytest.approx((0.2**3 + 0.8**3) / (0.2**2 + 0.8**2))
    assert mean_of(posterior, "wet") == pytest.approx((0.3 * 0.69**2 + 0.7 * 0.41**2) / (0.69**2 + 0.41**2))


@pytest.mark.slow
def test_an_observed_reward_is_read_from_a_column_of_rewards_or_of_costs(days):
    known = days.dropna().query("order <= 8").rename(columns={"order": "bake"})
    expected = special.softmax(censored(known["bake"].to_numpy(), known["sales"].to_numpy())) @ DEMANDS
    mdp, paid = (
        family(observed=["reward"]).on_grid(demand=DEMANDS),
        0.3 * known["sales"] - 0.1 * known["bake"],
    )
    for column in ({"reward": paid}, {"cost": (-paid).map("${:.2f}".format)}):
        assert mean_of(tp.fit(mdp, tp.Log(known[["bake"]].assign(**column), mdp))) == pytest.approx(expected)
    run = tp.replay(tp.TSMDP(mdp), mdp.at(demand=4.0), horizon=30)
    np.testing.assert_array_equal(tp.read_log(run.steps, mdp), run.counts())
    (agent := tp.Agent(run.learner)).observe(0, 3, 0, 0.3)
    assert (agent.counts * mdp.observed["reward"]).sum() == pytest.approx(0.3)


@pytest.mark.slow
def test_a_reward_site_may_reveal_a_noise_but_may_not_count_it_twice():
    def shelf(J=None, R=None):
        chance = numpyro.sample("chance", dist.Beta(2, 2))

        def step(stock):
            sold = numpyro.sample("sold", dist.Bernoulli(chance))
            return {"stock": (stock - sold) % 3}, 1.0 * sold

        numpyro.sample(
            "R", tp.Rewards(dist.Bernoulli(tp.dynamics(step, states={"stock": 3}, actions={}, obs=J))), obs=R
        )

    for mdp in (tp.ParametricMDP(shelf), family(pays=True, observed=["sales"])):
        with pytest.raises(tp.TSMDPError, match="count twice.*observed="):
            tp.Agent(tp.TSMDP(mdp))
    assert tp.Agent(tp.TSMDP(family(pays=True).on_grid(demand=[2.0, 4.0]))).epoch == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("observed", "message"),
    [
        (["sale"], "did you mean 'sales'"),
        (["pair"], "one number"),
        (["margin"], "depends on a parameter"),
        (["bake"], "rename"),
    ],
)
def test_what_cannot_be_observed_is_refused(observed, message):
    def model(J=None):
        chance = numpyro.sample("chance", dist.Beta(2, 2))

        def step(bake):
            sales = numpyro.sample("sales", dist.Bernoulli(chance))
            for name, value in {
                "pair": jnp.stack([sales, bake]),
                "margin": chance * sales,
                "bake": bake,
            }.items():
                numpyro.deterministic(name, value)
            return {}, 0.0

        tp.dynamics(step, states={}, actions={"bake": 2}, observed=observed, obs=J)

    with pytest.raises(tp.TSMDPError, match=message):
        tp.ParametricMDP(model)


def test_kinds_of_event_give_each_rate_its_conjugate_posterior_and_an_unnamed_one_counts_for_both():
    points = np.arange(1, 61) / 25
    mdp = tp.ParametricMDP(records.desk).on_grid(service=points, patience=points)
    frame = records.calls(np.random.default_rng(0), 1.2, 0.6)
    stays, waiting, kinds = np.diff(frame["time"]), frame["waiting"].to_numpy()[:-1], frame["event"][:-1]
    posterior = tp.fit(mdp, tp.Log(frame, mdp))
    exposure = {"service": stays @ (waiting > 0), "abandonment": stays @ np.maximum(waiting - 1, 0)}
    for site, kind in {"service": "service", "patience": "abandonment"}.items():
        assert mean_of(posterior, site) == pytest.approx(
            (8 + (kinds == kind).sum()) / (8 + exposure[kind]), rel=1e-6
        )

    service, patience = np.meshgrid(points, points, indexing="ij")
    logs = (
        7 * np.log(service * patience)
        - (8 + exposure["service"]) * service
        - (8 + exposure["abandonment"]) * patience
    )
    logs += sum(np.log(service + patience * (level - 1)) for level in waiting[kinds != "arrival"])
    unnamed = tp.fit(mdp, tp.Log(frame.assign(event=None), mdp))
    assert mean_of(unnamed, "service") == pytest.approx(np.sum(special.softmax(logs) * service), rel=1e-9)
    assert posterior.check().passed and unnamed.check().passed


@pytest.mark.slow
def test_a_saved_agent_migrates_to_a_model_that_observes_more_or_less(tmp_path):
    grid, frame = (
        {"service": [0.8, 1.2], "patience": [0.4, 0.8]},
        records.calls(np.random.default_rng(0), 1.2, 0.6, 40),
    )
    blind, seeing = (
        tp.ParametricMDP(functools.partial(records.desk, observed=own)).on_grid(**grid)
        for own in ([], ["event"])
    )
    frame = frame.assign(id=1)
    expected = tp.fit(blind, tp.Log(frame, blind)).summary()
    for old, new in ((blind, seeing), (seeing, blind)):
        tp.Agent(tp.TSMDP(old), counts=tp.Log(frame, old)).save(tmp_path / "agent")
        with pytest.raises(tp.TSMDPError, match="differs in its observed values"):
            tp.Agent.load(tmp_path / "agent", tp.TSMDP(new))
        pd.testing.assert_frame_equal(
            tp.fit(new, tp.Agent.migrate(tmp_path / "agent", tp.TSMDP(new)).history).summary(), expected
        )


@pytest.mark.slow
@pytest.mark.parametrize("rival", [tp.PSRL, tp.UCRL2, tp.IMEDRL, tp.PolicyUCB])
def test_a_rival_in_continuous_time_learns_what_the_events_pay(rival):
    def lanes(J=None, T=None):
        wins = numpyro.sample("wins", dist.Gamma(2.0, 1.0).expand([2]).to_event(1))
        events = lambda lane: ({"win": (wins[lane], {}, 1.0), "loss": (1.0, {}, -1.0)}, 0.0)  # noqa: E731
        tp.jumps(events, states={}, actions={"lane": 2}, observed=["event"], obs=J, times=T)

    mdp = tp.ParametricMDP(lanes)
    regret = tp.simulate(rival(mdp), mdp.at(wins=[1.0, 3.0]), horizon=4000, seeds=8).suboptimal_steps.sel(
        time=4000
    )
    assert 0 < regret.mean() < 600


@pytest.mark.slow
def test_the_marginal_kl_counts_what_is_observed(vendor):
    ours, theirs = (
        np.append(stats.poisson(mean).pmf(range(4)), stats.poisson(mean).sf(3)) for mean in (6.0, 3.0)
    )
    assert tp.marginal_kl(vendor.at(demand=6.0), vendor.at(demand=3.0), [4]) == pytest.approx(
        stats.entropy(ours, theirs)
    )


@pytest.mark.slow
def test_the_command_fits_sales_and_advises_an_order(days, tmp_path, capsys):
    days.to_csv(path := tmp_path / "sales.csv", index=False)
    flags, known = ["newsvendor", str(path), "--grid", "demand=0.25:15:60"], days.dropna()
    best = np.argmax(special.softmax(censored(*known[["order", "sales"]].to_numpy().T)) @ profits(DEMANDS))
    assert main(["fit", *flags, "--out", str(tmp_path / "fit")]) == 0
    assert f"always: order={best}" in capsys.readouterr().out
    assert main(["advise", *flags, "--no-explore"]) == 0
    assert capsys.readouterr().out == f"day,order\n119,{best}\n"
