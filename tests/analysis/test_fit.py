import warnings

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracles
import pytest
from examples import gapped_row, machine, one_row, rollout, row_counts, two_coins
from matplotlib import pyplot
from scipy import stats
from statistics_checks import assert_chain_mean, assert_mean, assert_uniform

import tsmdp_ppl as tp
from tsmdp_ppl import models, plots

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)
    import arviz as az

OLD_ARVIZ = az.__version__.startswith("0.")
RUST_COUNTS = (1682, 2555, 55)  # mileage increments of bus group 4, from Rust (1987)


@pytest.fixture(scope="module")
def row():
    return tp.ParametricMDP(gapped_row)


@pytest.fixture(scope="module")
def rust(bus):
    counts = bus.counts([], [], [])
    counts[0, 0] = RUST_COUNTS
    return tp.fit(bus, counts)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_the_bus_model_matches_its_definition(bus):
    probs, rewards = oracles.bus_tables([0.3, 0.6, 0.1])
    np.testing.assert_allclose(oracles.dense(bus.at(increments=[0.3, 0.6, 0.1])), probs, atol=1e-15)
    np.testing.assert_allclose(bus.at(increments=[0.3, 0.6, 0.1]).rewards, rewards, atol=1e-15)


@pytest.mark.slow
def test_rusts_counts_give_his_estimates_and_threshold(rust):
    exact, summary = stats.dirichlet(np.add(RUST_COUNTS, 1)), rust.summary()[:2]
    # His are maximum-likelihood figures, which the flat prior moves by up to 3e-4 and 1e-4.
    error = 0.0075 / np.sqrt(summary["ess"].min())
    np.testing.assert_allclose(summary["mean"], [0.3919, 0.5953], rtol=0, atol=3e-4 + 4 * error)
    np.testing.assert_allclose(summary["sd"], 0.0075, rtol=0, atol=1e-4 + 4 * error)
    for draws, mean, variance in zip(
        rust.samples["increments"].reshape(-1, 3).T, exact.mean(), exact.var(), strict=True
    ):
        assert_chain_mean(draws, mean)
        assert_chain_mean((draws - mean) ** 2, variance)
    assert rust.likeliest_policy()[0].argmax() == 74
    assert np.diff(rust.action_probabilities()[:, 1], prepend=0).argmax() == 74
    assert (rust.summary()["r_hat"] < 1.01).all()


def test_decisions_match_their_closed_forms():
    """Repairing a worn machine gains (1 - wear) / (1 + wear), and never repairing 0.2: equal at wear = 2/3."""
    mdp = tp.ParametricMDP(machine, action_names=["run", "repair"])
    wear = np.linspace(0.005, 0.995, 100)
    counts = mdp.counts([0] * 10, ["run"] * 10, [1] * 6 + [0] * 4)
    weights, repaired = stats.beta(7, 5).pdf(wear), (1 - wear) / (1 + wear)
    weights /= weights.sum()
    exact = tp.fit(mdp.on_grid(wear=wear), counts)
    chance = weights[wear < 2 / 3].sum()
    np.testing.assert_allclose(exact.action_probabilities(), [[1, 0], [1 - chance, chance]], atol=1e-12)
    assert exact.likeliest_policy()[1] == pytest.approx(chance)
    assert exact.expected_loss(["run", "run"]) == pytest.approx(weights @ np.maximum(repaired - 0.2, 0))
    assert exact.summary().loc["wear", "mean"] == pytest.approx(weights @ wear)
    drawn = exact.samples["wear"]
    assert_mean(drawn.ravel(), weights @ wear)
    np.testing.assert_allclose(exact.optimal_gains(), np.maximum((1 - drawn) / (1 + drawn), 0.2))
    np.testing.assert_allclose(
        exact.losses([0, 1]), np.maximum(0.2 - (1 - drawn) / (1 + drawn), 0), atol=1e-12
    )


def test_two_coins_are_enumerated_and_can_be_sampled_too():
    mdp = tp.ParametricMDP(two_coins)
    assert tp.fit(mdp, row_counts(3, 1)).summary().loc["high", "mean"] == pytest.approx(16 / 17)
    assert_chain_mean(tp.fit(mdp, row_counts(3, 1), sampler="nuts").samples["high"].ravel(), 16 / 17)


@pytest.mark.slow
def test_no_counts_give_the_prior_and_still_export(row):
    posterior = tp.fit(row, row_counts(0, 0, 0))
    assert_chain_mean(posterior.samples["theta"].ravel() ** 2, 1 / 3)
    assert not posterior.to_arviz().posterior_predictive["J"].any()
    assert not (check := posterior.check()).passed and "could not be tested" in str(check)


@pytest.mark.slow
def test_a_higher_target_shortens_the_steps(row):
    usual, careful = (
        tp.fit(row, row_counts(3, 0, 7), **options).to_arviz()
        for options in ({}, {"target_accept_prob": 0.99})
    )
    assert (
        careful.sample_stats["acceptance_rate"].mean() > 0.95 > usual.sample_stats["acceptance_rate"].mean()
    )
    assert_chain_mean(careful.posterior["theta"].values.ravel(), 4 / 12)


@pytest.mark.slow
def test_a_fit_repeats_with_its_seed(row):
    first, again, other = (
        tp.fit(row, row_counts(3, 0, 7), draws=300, chains=2, seed=seed) for seed in (1, 1, 2)
    )
    assert first.samples["theta"].shape == (2, 300)
    assert np.array_equal(first.samples["theta"], again.samples["theta"])
    assert not np.isin(first.samples["theta"], other.samples["theta"]).any()
    assert not np.isin(*first.samples["theta"]).any()


def test_the_counts_of_a_simulated_seed_can_be_fitted(grid_queue):
    runs = tp.simulate(tp.TSMDP(grid_queue), grid_queue.at(theta=0.4), horizon=200_000, seeds=1)
    posterior = tp.fit(grid_queue, runs.counts.sel(seed=0))
    assert posterior.summary().loc["theta", "mean"] == pytest.approx(0.4, abs=1e-6)
    assert posterior.check().passed


def test_arviz_gets_named_groups_that_its_tools_accept(rust, tmp_path):
    data = rust.to_arviz(dims={"increments": ["bins"]}, coords={"bins": ["none", "one", "two"]})
    assert list(data.posterior.data_vars) == ["increments"]
    assert list(az.summary(data).index) == ["increments[none]", "increments[one]", "increments[two]"]
    assert data.observed_data["J"].sel(state=0, action="keep").values.tolist() == list(RUST_COUNTS)
    replicated = data.posterior_predictive["J"].sel(state=0, action="keep").values
    assert (replicated.sum(axis=-1) == sum(RUST_COUNTS)).all()
    assert_chain_mean(replicated[..., 2].ravel(), sum(RUST_COUNTS) * 56 / (sum(RUST_COUNTS) + 3))
    assert_mean(data.prior["increments"].values[0, :, 0], 1 / 3)
    assert not data.sample_stats["diverging"].any()
    total = np.log(rust.samples["increments"]) @ RUST_COUNTS
    np.testing.assert_allclose(data.log_likelihood["J"].sum("fold"), total, rtol=1e-12)
    az.plot_trace(data)
    az.plot_energy(data)
    data.to_netcdf(str(tmp_path / "posterior.nc"), engine="h5netcdf")
    assert (
        az.from_netcdf(tmp_path / "posterior.nc").posterior["increments"].equals(data.posterior["increments"])
    )


def elpd(result):
    return result.elpd_loo if OLD_ARVIZ else result.elpd


@pytest.mark.parametrize("scale", [10, 1000, 10**9])
def test_loo_leaves_out_one_transition_whatever_the_length_of_the_log(row, scale):
    counts = np.array([3, 7]) * scale
    left_out = np.log(counts / (counts.sum() + 1))  # Laplace's rule of succession, less one
    expected = counts @ left_out
    error = np.sqrt(counts @ (left_out - expected / counts.sum()) ** 2)
    posterior = tp.fit(row, row_counts(counts[0], 0, counts[1]))
    ours, data = posterior.loo(), posterior.to_arviz()
    # The Monte Carlo error of elpd is about 2 / sqrt(ESS), under 0.05 here.
    assert (ours.elpd, ours.p) == (pytest.approx(expected, abs=0.2, rel=0), pytest.approx(1, abs=0.2))
    assert ours.se == pytest.approx(error, rel=0.03)
    assert data.log_likelihood.sizes["fold"] <= 500
    theirs = az.loo(data)
    assert elpd(theirs) == pytest.approx(expected, abs=0.2, rel=0)
    assert theirs.se == pytest.approx(error, rel=4 / np.sqrt(2 * 500))


@pytest.mark.slow
def test_loo_fits_again_without_a_transition_that_sways_the_posterior():
    def model(J=None):
        theta = numpyro.sample("theta", dist.Beta(0.1, 1))
        one_row([theta, 1 - theta], J)

    # The true Pareto k is 0.91. From 4,000 draws, even exact ones, its estimate is under 0.7 about one time in eight.
    posterior = tp.fit(tp.ParametricMDP(model), row_counts(1, 30), draws=10_000)
    with pytest.raises(tp.TSMDPError, match=r"loo\(refits=1\)"):
        posterior.loo(refits=0)
    # The Monte Carlo error is about 0.06, and importance sampling alone is too high by about 1.
    assert posterior.loo().elpd == pytest.approx(np.log(0.1 / 31.1) + 30 * np.log(30 / 31.1), abs=0.2)
    assert posterior.loo().pareto_k <= 0.7


@pytest.mark.slow
def test_loo_fits_again_in_continuous_time():
    """The rates have Gamma priors with one scale, so the first event's share is Beta(0.1, 1), whatever the times."""

    def model(J=None, T=None):
        rates = numpyro.sample("rates", dist.Gamma(jnp.array([0.1, 1]), 1).to_event(1))

        def events(place, action):
            return [(rates[0], {"place": (place + 1) % 3}), (rates[1], {"place": (place + 2) % 3})], 0.0

        tp.jumps(events, states={"place": 3}, actions={"action": 1}, obs=J, times=T)

    mdp = tp.ParametricMDP(model)
    counts = mdp.counts([0] + [1] * 30, [0] * 31, [1] + [0] * 30)
    posterior = tp.fit(mdp, counts, times=[[1.0], [9.0], [0.0]], draws=10_000)
    with pytest.raises(tp.TSMDPError, match=r"loo\(refits=1\)"):
        posterior.loo(refits=0)
    assert posterior.loo().elpd == pytest.approx(np.log(0.1 / 31.1) + 30 * np.log(30 / 31.1), abs=0.2)


def test_loo_is_exact_for_a_finite_family_that_one_transition_decides():
    def model(J=None):
        theta = jnp.array([0.0, 0.5, 0.9])[numpyro.sample("which", dist.Categorical(jnp.ones(3) / 3))]
        one_row([theta, 1 - theta], J)

    theta = np.array([0.0, 0.5, 0.9])
    evidence = lambda heads, tails: np.sum(theta**heads * (1 - theta) ** tails)  # noqa: E731
    expected = np.log(evidence(1, 4) / evidence(0, 4)) + 4 * np.log(evidence(1, 4) / evidence(1, 3))
    assert tp.fit(tp.ParametricMDP(model), row_counts(1, 4)).loo().elpd == pytest.approx(expected)


@pytest.mark.slow
def test_arviz_ranks_the_true_model_first_and_takes_certain_transitions(queue, grid_queue):
    log = rollout(queue.at(theta=0.4), [0] * 5 + [1] * 46, 20_000, np.random.default_rng(0))
    wrong = models.queue(service=(0.4, 0.8)).on_grid(theta=np.linspace(0.3, 0.5, 201))
    right = queue.on_grid(theta=np.linspace(0.3, 0.5, 201))
    fits = {"wrong": tp.fit(wrong, wrong.counts(*log)), "right": tp.fit(right, right.counts(*log))}
    table = az.compare({name: fit.to_arviz() for name, fit in fits.items()})
    assert list(table.index) == ["right", "wrong"]
    # ArviZ 1 rounds the table to the precision that its standard errors warrant.
    assert abs(table["elpd_diff"].iloc[1]) == pytest.approx(
        fits["right"].loo().elpd - fits["wrong"].loo().elpd, abs=10
    )

    mdp = tp.ParametricMDP(machine).on_grid(wear=np.linspace(0.01, 0.99, 2000))
    short = tp.fit(mdp, mdp.counts(*rollout(mdp.at(wear=0.3), [0, 1], 100, np.random.default_rng(0))))
    assert elpd(az.loo(short.to_arviz())) == pytest.approx(short.loo().elpd, abs=0.2)


def test_the_decision_plots_show_the_posteriors_numbers(rust):
    _, replace = plots.action_probabilities(rust).patches
    np.testing.assert_allclose(
        replace.get_data().values - replace.get_data().baseline, rust.action_probabilities()[:, 1], atol=1e-12
    )
    assert plots.optimal_gains(rust).lines[0].get_xdata()[0] == rust.optimal_gains().mean()
    policy = np.arange(90) >= 50
    assert sum(bar.get_height() for bar in plots.losses(rust, policy).patches) == pytest.approx(1)
    assert "increments[1]" in repr(rust)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda mdp: tp.fit(mdp, row_counts(3, 1, 7)), "state 0, action 0 -> state 1 is impossible"),
        (lambda mdp: tp.fit(mdp, row_counts(3, 7)), r"shape of the kernel, \(3, 1, 3\)"),
        (lambda mdp: tp.fit(mdp, row_counts(3, 0, -1)), "-> state 2 is -1"),
        (lambda mdp: tp.fit(mdp, row_counts(3, 0, 1) / 2), "is 1.5, not a whole number"),
        (lambda mdp: tp.fit(mdp, row_counts(3, 0, 1), chains=0), "chains must be at least 1"),
        (lambda mdp: tp.fit(mdp.on_grid(theta=[0, 1]), row_counts(3, 0, 1)), "no parameter value"),
        (lambda mdp: tp.fit(mdp, row_counts(3, 0, 1)).expected_loss([0]), r"shape \[3\]"),
        (lambda mdp: tp.fit(mdp, row_counts(3, 0, 1)).check(level=1e-9), "with 4000 draws"),
        (lambda mdp: tp.fit(mdp, "log.csv"), "tp.read_log"),
        (lambda mdp: tp.TSMDP(mdp, target_accept_prob=1), "target_accept_prob must be under 1"),
        (lambda mdp: tp.fit(mdp.model, None), "wrap the model"),
    ],
)
def test_bad_input_names_its_fault(row, call, message):
    with pytest.raises(tp.TSMDPError, match=message):
        call(row)


@pytest.mark.slow
def test_arviz_can_test_the_calibration_and_the_priors_influence(row):
    posterior = tp.fit(row, row_counts(120, 0, 280))
    data, options = posterior.to_arviz(by="fold"), {"y": "J"} if OLD_ARVIZ else {}
    pit = az.loo_pit(data, **options)
    assert_uniform(np.asarray(pit if OLD_ARVIZ else pit["J"]))
    narrow = tp.fit(row.on_grid(theta=np.linspace(0.8, 0.9, 500)), row_counts(120, 0, 280)).to_arviz(
        by="fold"
    )
    pit = az.loo_pit(narrow, **options)
    assert np.median(pit if OLD_ARVIZ else pit["J"]) > 0.8

    mdp = tp.ParametricMDP(lambda J=None: one_row([p := numpyro.sample("p", dist.Beta(30, 30)), 1 - p], J))
    data = tp.fit(mdp.on_grid(p=np.linspace(0.001, 0.999, 999)), row_counts(1, 39)).to_arviz()
    np.testing.assert_allclose(data.log_prior["p"], stats.beta(30, 30).logpdf(data.posterior["p"]), rtol=1e-9)
    if not OLD_ARVIZ:
        assert "prior-data conflict" in az.psense_summary(data).loc["p", "diagnosis"]


def test_loo_says_how_many_draws_it_needs(row):
    few, enough = (tp.fit(row, row_counts(3, 0, 7), draws=draws, chains=1) for draws in (20, 25))
    assert enough.loo().elpd == pytest.approx(3 * np.log(3 / 11) + 7 * np.log(7 / 11), abs=2)
    with pytest.raises(tp.TSMDPError, match="at least 25 draws, and this fit has 20"):
        few.loo()
