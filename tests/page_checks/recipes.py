"""The results of docs/recipes.md, against quadrature and closed forms. `check` is given the page's variables."""

import numpy as np
from scipy import special, stats

RATES = np.linspace(0.005, 15, 3000)


def assert_posterior(posterior, site, points, logs):
    """The mean is within four Monte Carlo errors. Return the exact weights."""
    weights, found = special.softmax(logs), posterior.summary().loc[site]
    assert abs(found["mean"] - np.sum(weights * points)) < 4 * found["sd"] / np.sqrt(found["ess"]), site
    return weights


def of_sales(rows):
    sales, law = rows[["sales"]].to_numpy(), stats.poisson(RATES)
    logs = np.where(sales < rows[["bake"]].to_numpy(), law.logpmf(sales), law.logsf(sales - 1))
    return logs.sum(axis=0) + stats.gamma(2, scale=2).logpdf(RATES)


def check(*, days, censored, service, weeks, seasonal, shifts, loaded, **page):
    weights = assert_posterior(censored, "demand", RATES, of_sales(days))
    sold_out = stats.poisson.sf(np.arange(21)[:, None] - 1, RATES) @ weights
    assert censored.recommend().policy[0] == np.sum(3 * sold_out[1:] > 1)
    assert np.flatnonzero(service.policy[0]).tolist() == [np.sum(sold_out > 0.05) + at for at in (-1, 0)]

    for weekend, rows in weeks.groupby(weeks["weekday"] // 5):
        assert_posterior(seasonal, f"demand[{weekend}]", RATES, of_sales(rows))

    base, slope = np.meshgrid(np.linspace(-5, -1, 300), np.linspace(0, 2, 300))
    logs = stats.norm(-2, 2).logpdf(base) + stats.norm.logpdf(slope)
    for load, worn in shifts.groupby("load")["next_worn"]:
        logs += stats.binom.logpmf(worn.sum(), len(worn), special.expit(base + slope * load))
    weights = assert_posterior(loaded, "slope", slope, logs)
    greased = [5 * np.sum(weights * special.expit(base + slope * load)) < 2 for load in (1, 2, 3, 4)]
    assert loaded.recommend().policy[1::2].tolist() == greased

    before, after = page["grades"][:, :-1].reshape(-1, 1), page["grades"][:, 1:].reshape(-1, 1)
    law = stats.poisson(page["waits"][:, 1:].reshape(-1, 1) / 365 * RATES)
    logs = np.where(after < 3, law.logpmf(after - before), law.logsf(2 - before)).sum(axis=0)
    assert_posterior(page["inspected"], "wear", RATES, logs + stats.gamma(2).logpdf(RATES))

    # The bins must leave the mean within a tenth of a standard deviation of that from the exact measurements.
    logs = stats.gamma(4, scale=RATES / 4).logpdf(np.diff(page["millimetres"]).reshape(-1, 1)).sum(axis=0)
    exact = special.softmax(logs + stats.gamma(2, scale=0.5).logpdf(RATES)) @ RATES
    found = page["binned"].summary().loc["loss"]
    assert abs(found["mean"] - exact) < found["sd"] * (0.1 + 4 / np.sqrt(found["ess"]))

    ours, theirs = page["bandit"].gap_regret.values[:, -1], thompson(np.array([0.5, 0.3, 0.6]), 1000, 1000)
    assert abs(ours.mean() - theirs.mean()) < 4 * theirs.std() * np.sqrt(1 / len(ours) + 1 / len(theirs))


def thompson(means, horizon, seeds):
    """Each seed's regret under Beta posteriors."""
    rng, tallies = np.random.default_rng(0), np.ones((2, seeds, len(means)))
    for _ in range(horizon):
        arm = rng.beta(*tallies).argmax(axis=1)
        tallies[1 * (rng.random(seeds) > means[arm]), np.arange(seeds), arm] += 1
    return (tallies.sum(axis=0) - 2) @ (means.max() - means)
