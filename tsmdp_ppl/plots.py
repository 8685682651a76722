"""Figures. Each function draws on matplotlib axes, new ones by default, and returns them."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from tsmdp_ppl._base.errors import unknown
from tsmdp_ppl._reports.summary import CURVE_LABELS, by_learner, mean_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["curves"]


def curves(
    runs: xr.Dataset, variable: str = "gap_regret", *, log_time: bool = False, ax: "Axes | None" = None
) -> "Axes":
    """The mean over seeds against time, for each learner.

    The dark band is the mean's 95% confidence interval. The light band holds the middle 80% of the seeds.

    Args:
        runs: from `simulate`.
        variable: `"gap_regret"`, `"regret"`, `"suboptimal_steps"` or `"epochs"`.
        log_time: use a logarithmic time axis, on which logarithmic growth is a straight line.
    """
    if variable not in CURVE_LABELS:
        raise unknown("variable", variable, CURVE_LABELS)
    ax = _axes(ax)
    lines, labels = [], []
    for label, run in by_learner(runs).items():
        values, time = run[variable].transpose("seed", "time").to_numpy(), run["time"].to_numpy()
        mean, half_width = mean_interval(values)
        (line,) = ax.plot(time, mean)
        if len(values) > 1:
            band: dict[str, Any] = {"color": line.get_color(), "linewidth": 0}
            ax.fill_between(time, *np.quantile(values, [0.1, 0.9], axis=0), alpha=0.12, **band)
            ax.fill_between(time, mean - half_width, mean + half_width, alpha=0.3, **band)
        lines.append(line)
        labels.append(label)
    ax.set(xlabel="step", ylabel=CURVE_LABELS[variable], xscale="log" if log_time else "linear")
    # Handed over explicitly, and not parsed, so that "_first" and "$5 a step" appear as written.
    for text in ax.legend(lines, labels, frameon=False).get_texts():
        text.set_parse_math(False)
    return ax


def _axes(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]
