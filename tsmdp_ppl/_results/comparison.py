"""Paired comparisons of learners."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from tsmdp_ppl._results.settings import PREFIXES
from tsmdp_ppl._results.summary import mean_interval
from tsmdp_ppl._results.tables import (
    CURVE_LABELS,
    Results,
    as_table,
    at_horizon,
    short_titles,
    varied_options,
)
from tsmdp_ppl._util.errors import TSMDPError, unknown
from tsmdp_ppl._util.text import in_column

_COLUMNS = [
    *("task", "learner", "seeds", "mean", "mean_low", "mean_high"),
    *("baseline", "pairs", "difference", "difference_low", "difference_high"),
]
_NOT_COMPARABLE = (
    "A learner that is not comparable met other truths than the baseline, so their means do not tell which is better.\n"
    "Run both on the same truths and seeds. With truth=None, each draws from its own prior."
)


class _Comparison(pd.DataFrame):
    """A plain DataFrame, except that it prints whole: pandas would hide the middle columns."""

    def __repr__(self) -> str:
        if not set(_COLUMNS) <= set(self.columns):
            return super().__repr__()
        return comparison_text(self, self.attrs.get("label", "mean"))


def comparison_text(table: pd.DataFrame, label: str) -> str:
    def interval(row: Any, name: str) -> str:
        mean, low, high = (in_column(row[name + end], 1) for end in ("", "_low", "_high"))
        return mean if np.isnan(row[f"{name}_low"]) else f"{mean} [{low}, {high}]"

    blocks, headings = [], short_titles(table["task"].unique())
    for task, rows in table.groupby("task", sort=False):
        lines = {}
        for row in rows.to_dict("records"):
            difference = interval(row, "difference") + " (not paired)" * (not row["pairs"])
            if np.isnan(row["difference"]):
                difference = "not comparable"
            own = row["learner"] == row["baseline"]
            lines[f"  {row['learner']}"] = [row["seeds"], interval(row, "mean"), "" if own else difference]
        baseline = rows["baseline"].iloc[0]
        titles = ["seeds", f"{label} [95%]", f"less {baseline}" + ", paired" * bool(rows["pairs"].all())]
        shown = pd.DataFrame.from_dict(lines, "index", columns=titles)
        blocks += [
            headings[task],
            shown.iloc[:, : 3 if (rows["learner"] != baseline).any() else 2].to_string(),
        ]
    if (table["difference"].isna() & (table["learner"] != table["baseline"])).any():
        blocks.append(_NOT_COMPARABLE)
    return "\n".join(blocks)


def compare(results: Results, variable: str = "gap_regret", *, baseline: str | None = None) -> pd.DataFrame:
    """Return each learner's mean at the horizon, and its difference from a baseline's, with 95% intervals.

    Learners see the same random numbers, so the difference is taken seed by seed, over the `pairs` seeds that
    both played in the same true MDP. Runs on other seeds of one fixed truth get Welch's interval instead, and runs
    in different truths get no difference. The baseline is the first learner unless it is named. `results` come
    from a sweep or from `simulate`: one dataset, a list of them, or a dict of them by name.

    There is a row for each task and learner. Each option that a sweep varied has a column, and so has any other
    setting that differs, as in `truth.theta` or `learner.draws`.
    """
    final = at_horizon(as_table(results, variable))
    learners = final["learner"].unique().tolist()
    baseline = learners[0] if baseline is None else baseline
    if baseline not in learners:
        raise unknown("baseline", baseline, learners)
    if final.duplicated(["task", "learner", "seed"]).any():
        raise TSMDPError(
            "a task has a learner's seed twice; give joined tables different task or learner labels"
        )
    rows = []
    for task, part in final.assign(truth_id=final.get("truth_id", "")).groupby("task", sort=False):
        by_seed, ids = (
            part.pivot(index="seed", columns="learner", values=name).reindex(columns=learners)
            for name in (variable, "truth_id")
        )
        ids = ids.astype(object).fillna("")
        for learner in part["learner"].unique():
            own, paired = by_seed[learner].dropna(), (by_seed[learner] - by_seed[baseline]).dropna()
            # Version 1 results have no id, and were put in one task on other evidence.
            alike = (ids[learner] == ids[baseline]) | (ids[learner] == "") | (ids[baseline] == "")
            paired = paired if alike.all() else paired[:0]
            difference, base = _interval(paired), by_seed[baseline].dropna()
            truths = {*ids[learner][own.index], *ids[baseline][base.index]}
            if paired.empty and len(base) and len(truths) == 1 and "" not in truths:
                difference = _welch_interval(own, base)
            rows.append([task, learner, len(own), *_interval(own), baseline, len(paired), *difference])
    table = _Comparison(_with_settings(pd.DataFrame(rows, columns=_COLUMNS), final))
    table.attrs["label"] = CURVE_LABELS[variable]
    return table


def _with_settings(table: pd.DataFrame, final: pd.DataFrame) -> pd.DataFrame:
    """Add the columns of the results that describe each task and learner, beside the names of those."""
    keys, own = ["task", "learner"], [name for name in final if str(name).startswith(PREFIXES)]
    named = [name for name in ("model", "truth") if name in final] + varied_options(final)
    # A user's own column may differ between the seeds, and is then no setting.
    kinds = final.groupby(keys)[named + own].nunique(dropna=False).max()
    settings = final.drop_duplicates(keys)[[*keys, *kinds.index[kinds == 1]]]
    settings = settings.rename(columns={name: f"model.{name}" for name in _COLUMNS[2:]})
    of_learner = [name for name in settings if str(name).startswith("learner.")]
    order = ["task", *settings.columns.drop(keys + of_learner), "learner", *of_learner, *_COLUMNS[2:]]
    return table.merge(settings, on=keys, how="left")[order]


def _interval(values: pd.Series) -> tuple[float, float, float]:
    if values.empty:
        return np.nan, np.nan, np.nan
    mean, half_width = map(float, mean_interval(values.to_numpy(dtype=float)))
    return mean, mean - half_width, mean + half_width


def _welch_interval(values: pd.Series, others: pd.Series) -> tuple[float, float, float]:
    """Return the difference of two independent samples' means, and the ends of its 95% interval."""
    difference, sizes = float(values.mean() - others.mean()), np.array([len(values), len(others)])
    variances = np.array([values.var(), others.var()]) / sizes
    half_width = variances.sum() ** 0.5
    if half_width > 0:
        half_width *= stdtrit(variances.sum() ** 2 / np.sum(variances**2 / (sizes - 1)), 0.975)
    return difference, difference - half_width, difference + half_width
