"""Runs and sweeps as one kind of table, and paired comparisons of learners."""

import numpy as np
import pandas as pd
import xarray as xr

from tsmdp_ppl._base.errors import TSMDPError, unknown
from tsmdp_ppl._reports.summary import CURVE_LABELS, by_learner, mean_interval, tidy

FIXED_COLUMNS = (
    "task",
    "model",
    "truth",
    "learner",
    "epoch_rule",
    "seed",
    "time",
    *CURVE_LABELS,
    "final_epochs_cut",
)


def as_table(results: xr.Dataset | pd.DataFrame, variable: str) -> pd.DataFrame:
    """A sweep's table as it is, or `simulate`'s dataset as one."""
    if variable not in CURVE_LABELS:
        raise unknown("variable", variable, CURVE_LABELS)
    if isinstance(results, xr.Dataset) and "tsmdp_runs_format" in results.attrs:
        labels = {
            "task": results.attrs["model"],
            "model": results.attrs["model"],
            "truth": results.attrs["truth"],
        }
        return pd.concat(
            [tidy(run).assign(learner=label, **labels) for label, run in by_learner(results).items()]
        )
    if not (
        isinstance(results, pd.DataFrame) and {"task", "learner", "seed", "time", variable} <= set(results)
    ):
        raise TSMDPError("the results must come from simulate, sweep or load_sweep")
    if results.empty:
        raise TSMDPError("there are no results")
    return results


def varied_options(table: pd.DataFrame) -> list[str]:
    return [name for name in table if name not in FIXED_COLUMNS]


def at_horizon(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["time"].to_numpy() == table.groupby("task")["time"].transform("max").to_numpy()]


def compare(
    results: xr.Dataset | pd.DataFrame, variable: str = "gap_regret", *, baseline: str | None = None
) -> pd.DataFrame:
    """Each learner's mean at the horizon, and its difference from a baseline's, with 95% intervals.

    Learners see the same random numbers, so the difference is taken seed by seed, over the `pairs` seeds that
    both have. The baseline is the first learner unless it is named.
    """
    final = at_horizon(as_table(results, variable))
    learners = final["learner"].unique().tolist()
    baseline = learners[0] if baseline is None else baseline
    if baseline not in learners:
        raise unknown("baseline", baseline, learners)
    rows = []
    for task, part in final.groupby("task", sort=False):
        by_seed = part.pivot(index="seed", columns="learner", values=variable).reindex(columns=learners)
        for learner in part["learner"].unique():
            own, paired = by_seed[learner].dropna(), (by_seed[learner] - by_seed[baseline]).dropna()
            rows.append([task, learner, len(own), *_interval(own), baseline, len(paired), *_interval(paired)])
    names = [
        "seeds",
        "mean",
        "mean_low",
        "mean_high",
        "baseline",
        "pairs",
        "difference",
        "difference_low",
        "difference_high",
    ]
    return pd.DataFrame(rows, columns=["task", "learner", *names])


def _interval(values: pd.Series) -> tuple[float, float, float]:
    if values.empty:
        return np.nan, np.nan, np.nan
    mean, half_width = map(float, mean_interval(values.to_numpy(dtype=float)))
    return mean, mean - half_width, mean + half_width
