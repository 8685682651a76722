"""The one place that imports ArviZ, and that tells its generations, 0.23 and 1, apart."""

import warnings
from typing import Any

import numpy as np
import xarray as xr


def _arviz() -> Any:
    # Late, because it is slow. Version 0.23 also announces its successor once a day.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        import arviz
    return arviz


def container(groups: dict[str, xr.Dataset]) -> Any:
    """Return an `InferenceData` for ArviZ 0.23, and a `DataTree` for ArviZ 1."""
    arviz = _arviz()
    return (
        arviz.InferenceData(**groups) if arviz.__version__.startswith("0.") else xr.DataTree.from_dict(groups)
    )


def as_tree(data: Any) -> xr.DataTree:
    """Return what `container` returned, as a `DataTree` for either generation."""
    return data if isinstance(data, xr.DataTree) else data.to_datatree()


def untied(log_likelihood: np.ndarray) -> np.ndarray:
    """Return `log_likelihood[points, draws]`, with noise of about 1e-9 on the points that have many equal values.

    ArviZ fits a tail to each point's draws, and fails if they are equal: for a certain transition, say.
    """
    ties = np.sum(np.diff(np.sort(log_likelihood, axis=1), axis=1) < 1e-12, axis=1, keepdims=True)
    tied = ties > log_likelihood.shape[1] / 4
    noise = np.random.default_rng(0).uniform(-1, 1, log_likelihood.shape[1])
    return log_likelihood + tied * noise * (1e-9 + 1e-13 * np.abs(log_likelihood))


def smoothed_log_weights(log_likelihood: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return Pareto-smoothed leave-one-out weights for `log_likelihood[points, draws]`, and each point's k."""
    arviz, log_likelihood = _arviz(), untied(log_likelihood)
    if arviz.__version__.startswith("0."):
        return arviz.psislw(-log_likelihood)
    from arviz_stats.base import array_stats

    return array_stats.psislw(log_likelihood, axis=-1)
