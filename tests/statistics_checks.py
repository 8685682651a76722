"""Tolerances from the Monte Carlo error. Each check fails by chance less than once in 5,000 seeds."""

import numpy as np
from scipy import stats


def assert_mean(values, mean, reference_error=0.0, sd=None):
    """Independent `values` have this mean, which is itself known to within `reference_error`."""
    values = np.asarray(values, dtype=float)
    error = np.hypot((sd or values.std(ddof=1)) / np.sqrt(len(values)), reference_error)
    assert abs(values.mean() - mean) <= 4 * error, f"{values.mean():.6g} is not {mean:.6g} +- {error:.2g}"


def assert_chain_mean(values, mean, batches=40):
    """The same for a Markov chain, from the means of consecutive batches."""
    means = np.array([batch.mean() for batch in np.array_split(np.asarray(values, dtype=float), batches)])
    error = means.std(ddof=1) / np.sqrt(batches)
    assert abs(means.mean() - mean) <= 4.2 * error, f"{means.mean():.6g} is not {mean:.6g} +- {error:.2g}"


def assert_uniform(quantiles):
    """Independent `quantiles` are uniform: in distribution, and in spread, to which that test is blunt."""
    quantiles = np.ravel(quantiles)
    assert stats.kstest(quantiles, "uniform").pvalue > 1e-4
    assert_mean((quantiles - 0.5) ** 2, 1 / 12, sd=np.sqrt(1 / 180))
