"""Statistics over the seeds of a run."""

import json
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import stdtrit

from tsmdp_ppl._results.tables import CURVE_LABELS

_HEALTH_MEANS = ("mean_acceptance", "mean_leapfrogs")
_HEALTH_TOTALS = (
    "divergences",
    "deepest_trees",
    "funnels",
    "repairs",
    "stuck_draws",
    "disagreements",
    "unverified_plans",
)


def mean_interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean over the first axis, and half the width of its 95% Student t interval."""
    error = _standard_error(values) if len(values) > 1 else np.full(values.shape[1:], np.nan)
    return values.mean(axis=0), stdtrit(max(len(values) - 1, 1), 0.975) * error


def _standard_error(values: np.ndarray) -> np.ndarray:
    """scipy.stats has this, but importing it would add a second to every command."""
    return values.std(axis=0, ddof=1) / np.sqrt(len(values))


def summarize(run: xr.Dataset) -> dict[str, Any]:
    """Return one learner's results at the horizon, as plain values."""
    final, results = run.isel(time=-1), {}
    for name in filter(final.__contains__, CURVE_LABELS):
        values = final[name].to_numpy()
        # A run that has stalled shows as few epochs.
        worst = int(values.argmin() if name in ("epochs", "episodes") else values.argmax())
        results[name] = {
            "mean": float(values.mean()),
            "standard_error": float(_standard_error(values)) if len(values) > 1 else None,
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
