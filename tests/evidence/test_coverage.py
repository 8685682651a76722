"""Over many logs whose truths are drawn from the prior, the truth's place in the posterior is uniform."""

import numpy as np
import pytest
import records
from scipy import stats
from statistics_checks import assert_mean, assert_uniform

import tsmdp_ppl as tp
from tsmdp_ppl import models

LOGS = 200
# The model, each site's prior, the simulator, and how its logs are read.
CASES = {
    "censored sales": (
        models.newsvendor,
        {"demand": stats.gamma(2, scale=2)},
        records.sales,
        {"bad_rows": "skip"},
    ),
    "event kinds": (
        lambda: tp.ParametricMDP(records.desk),
        dict.fromkeys(["service", "patience"], stats.gamma(8, scale=1 / 8)),
        records.calls,
        {},
    ),
    "missed weeks": (
        lambda: tp.ParametricMDP(records.pump),
        {"wear": stats.beta(6, 18), "mend": stats.beta(6, 4)},
        records.inspections,
        {"period": "7D", "idle": "run"},
    ),
    "early visits": (
        lambda: tp.ParametricMDP(records.illness),
        {"onset": stats.gamma(8, scale=1 / 40), "death": stats.gamma(8, scale=1 / 25)},
        records.visits,
        {"snapshots": True, "exact": ["dead"]},
    ),
}


def by_nuts(case, **changes):
    """For each site and log, the share of the draws that lie under the truth. A benchmark runs this."""
    make, priors, simulator, options = CASES[case]
    mdp, rng, found = make(), np.random.default_rng(0), []
    for seed in range(LOGS):
        truth = {site: prior.rvs(random_state=rng) for site, prior in priors.items()}
        log = tp.Log(simulator(rng, **truth), mdp, **options | changes)
        samples = tp.fit(mdp, log, draws=400, chains=1, seed=seed).samples
        found.append([(np.sum(samples[site] < truth[site]) + rng.random()) / 401 for site in truth])
    return np.transpose(found)


def on_a_grid(case, **changes):
    """The same by enumeration, with truths from the grid, and ties broken at random."""
    make, priors, simulator, options = CASES[case]
    grids = {
        site: np.linspace(*prior.interval(0.99), round(400 ** (1 / len(priors))))
        for site, prior in priors.items()
    }
    mdp, rng, found = make().on_grid(**grids), np.random.default_rng(0), []
    for seed in range(LOGS):
        chances = {site: priors[site].pdf(grid) for site, grid in grids.items()}
        truth = {site: rng.choice(grids[site], p=own / own.sum()) for site, own in chances.items()}
        samples = tp.fit(mdp, tp.Log(simulator(rng, **truth), mdp, **options | changes), seed=seed).samples
        found.append(
            [
                np.mean(samples[site] < value) + rng.random() * np.mean(samples[site] == value)
                for site, value in truth.items()
            ]
        )
    return np.transpose(found)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_intervals_cover_the_truth_as_often_as_they_say(case):
    for quantiles in on_a_grid(case):
        assert_mean(abs(quantiles - 0.5) < 0.475, 0.95, sd=np.sqrt(0.95 * 0.05))
        assert_mean(quantiles, 0.5, sd=np.sqrt(1 / 12))
        assert_uniform(quantiles)
