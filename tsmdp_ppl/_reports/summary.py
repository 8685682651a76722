"""Statistics over the seeds of a run."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

CURVE_LABELS = {
    "gap_regret": "gap regret",
    "regret": "regret",
    "suboptimal_steps": "suboptimal steps",
    "suboptimal_policy_steps": "steps under a suboptimal policy",
    "epochs": "epochs",
}
_OF_A_LEARNER = ("learner", "epoch_rule", "learner_options")
_HEALTH_MEANS = ("mean_acceptance", "mean_leapfrogs")
_HEALTH_TOTALS = (
    "divergences",
    "deepest_trees",
    "repairs",
    "stuck_draws",
    "disagreements",
    "unverified_plans",
)


def by_learner(runs: xr.Dataset) -> dict[str, xr.Dataset]:
    """Each learner's runs, under a label that names its epoch rule."""
    parts = [runs]
    if "learner" in runs.coords:
        runs = runs if "learner" in runs.dims else runs.expand_dims("learner")
        parts = [_restored(runs.isel(learner=index)) for index in range(runs.sizes["learner"])]
    return {f"{part.attrs['learner']} ({part.attrs['epoch_rule']})": part for part in parts}


def combined(parts: list[xr.Dataset]) -> xr.Dataset:
    """Several learners' runs on one task, along a dimension `learner`. What a learner does not report is NaN."""
    if len(parts) == 1:
        return parts[0]
    runs = xr.concat(
        parts, "learner", data_vars="all", coords="minimal", compat="override", combine_attrs="override"
    )
    runs.attrs = {
        name: value for name, value in runs.attrs.items() if name not in (*_OF_A_LEARNER, "sampler")
    }
    return runs.assign_coords(
        {name: ("learner", [part.attrs[name] for part in parts]) for name in _OF_A_LEARNER}
    )


def _restored(part: xr.Dataset) -> xr.Dataset:
    absent = [name for name, variable in part.items() if variable.isnull().all()]
    return part.drop_vars([*absent, *_OF_A_LEARNER]).assign_attrs(
        {name: part[name].item() for name in _OF_A_LEARNER}
    )


def standard_error(values: np.ndarray) -> np.ndarray:
    """Of the mean over the first axis; NaN for one seed."""
    if len(values) < 2:
        return np.full(values.shape[1:], np.nan)
    return values.std(axis=0, ddof=1) / np.sqrt(len(values))


def mean_interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean over the first axis, and half the width of its 95% Student t interval."""
    return values.mean(axis=0), stats.t.ppf(0.975, max(len(values) - 1, 1)) * standard_error(values)


def summarize(run: xr.Dataset) -> dict[str, Any]:
    """One learner's results at the horizon, as plain values."""
    final, results = run.isel(time=-1), {}
    for name in CURVE_LABELS:
        values = final[name].to_numpy()
        # A run that has stalled shows as few epochs.
        worst = int(values.argmin() if name == "epochs" else values.argmax())
        results[name] = {
            "mean": float(values.mean()),
            "standard_error": float(standard_error(values)) if len(values) > 1 else None,
            "median": float(np.median(values)),
            "worst": values[worst].item(),
            "worst_seed": int(run["seed"][worst]),
        }
    health = {name: float(run[name].mean()) for name in _HEALTH_MEANS if name in run}
    return {
        "learner": run.attrs["learner"],
        **json.loads(run.attrs["learner_options"]),
        "results": results,
        "epochs_cut": int(run["epochs_cut"].sum()),
        "health": health | {name: int(run[name].sum()) for name in _HEALTH_TOTALS if name in run},
    }


def write_csv(table: pd.DataFrame, path: Any) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(cell: Any) -> Any:
        return (
            f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
        )

    texts = {
        name: table[name].map(as_text) for name in table if not pd.api.types.is_numeric_dtype(table[name])
    }
    table.assign(**texts).rename(columns=as_text).to_csv(path, index=False)


def tidy(runs: xr.Dataset) -> pd.DataFrame:
    """One row for each learner, seed and checkpoint."""
    frames = []
    for run in by_learner(runs).values():
        frame = run[list(CURVE_LABELS)].to_dataframe(["seed", "time"]).reset_index()
        frame.insert(0, "epoch_rule", run.attrs["epoch_rule"])
        frame.insert(0, "learner", run.attrs["learner"])
        frames.append(frame.assign(epochs_cut=frame["seed"].map(run["epochs_cut"].to_series())))
    return pd.concat(frames, ignore_index=True).rename(columns={"epochs_cut": "final_epochs_cut"})
