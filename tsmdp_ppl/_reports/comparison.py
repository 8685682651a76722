"""Paired comparisons of learners."""

import numpy as np
import pandas as pd

from tsmdp_ppl._base.errors import unknown
from tsmdp_ppl._reports.summary import mean_interval
from tsmdp_ppl._reports.tables import Results, as_table, at_horizon


def compare(results: Results, variable: str = "gap_regret", *, baseline: str | None = None) -> pd.DataFrame:
    """Each learner's mean at the horizon, and its difference from a baseline's, with 95% intervals.

    Learners see the same random numbers, so the difference is taken seed by seed, over the `pairs` seeds that
    both have. The baseline is the first learner unless it is named. `results` come from a sweep or from
    `simulate`: one dataset, a list of them, or a dict of them by name.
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
    own_columns = ["seeds", "mean", "mean_low", "mean_high"]
    paired_columns = ["baseline", "pairs", "difference", "difference_low", "difference_high"]
    return pd.DataFrame(rows, columns=["task", "learner", *own_columns, *paired_columns])


def _interval(values: pd.Series) -> tuple[float, float, float]:
    if values.empty:
        return np.nan, np.nan, np.nan
    mean, half_width = map(float, mean_interval(values.to_numpy(dtype=float)))
    return mean, mean - half_width, mean + half_width
