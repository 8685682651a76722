"""Statistics over the seeds of a run."""

import json
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import stdtrit

from tsmdp_ppl._reports.tables import CURVE_LABELS

_HEALTH_MEANS = ("mean_acceptance", "mean_leapfrogs")
_HEALTH_TOTALS = (
    "divergences",
    "deepest_trees",
    "repairs",
    "stuck_draws",
    "disagreements",
    "unverified_plans",
)


def standard_error(values: np.ndarray) -> np.ndarray:
    """Of the mean over the first axis; NaN for one seed."""
    if len(values) < 2:
        return np.full(values.shape[1:], np.nan)
    return values.std(axis=0, ddof=1) / np.sqrt(len(values))


def mean_interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean over the first axis, and half the width of its 95% Student t interval."""
    return values.mean(axis=0), stdtrit(max(len(values) - 1, 1), 0.975) * standard_error(values)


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
