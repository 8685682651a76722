"""Learners' curves against time."""

from typing import Any

import numpy as np
import pandas as pd

from tsmdp_ppl._figures import styles
from tsmdp_ppl._results.summary import mean_interval
from tsmdp_ppl._results.tables import CURVE_LABELS, short_titles

_LEAST_SHOWN = 1e-7  # on a log scale, as a share of the axis's top
_MARKER_GAP = 0.2  # as a share of the axes' diagonal


def draw(ax: Any, table: pd.DataFrame, variable: str, log_time: bool, log_scale: bool) -> None:
    tasks, curves = short_titles(table["task"].unique()), {}
    for (task, learner), rows in table.groupby(["task", "learner"], sort=False):
        label = f"{tasks[task]}: " * (len(tasks) > 1) + learner
        curves[label] = rows.pivot(index="seed", columns="time", values=variable)
    positive = all((own.to_numpy() >= 0).all() and own.to_numpy()[:, -1].any() for own in curves.values())
    logarithmic, lines = (log_scale or ax.get_yscale() == "log") and positive, []
    for number, by_seed in enumerate(curves.values(), len(ax.lines)):
        values, time = by_seed.to_numpy(), by_seed.columns.to_numpy()
        mean, half_width = mean_interval(values)
        low, high = mean - half_width, mean + half_width
        if logarithmic:
            # The interval of the mean's logarithm, by the delta method, cannot reach zero as the plain one does.
            mean = np.where(mean > 0, mean, np.nan)
            low, high = mean * np.exp(-half_width / mean), mean * np.exp(half_width / mean)
        spacing = _MARKER_GAP * (1 + number % 5) / 6, _MARKER_GAP
        lines += ax.plot(
            time, mean, markevery=spacing if len(time) > 8 else None, **styles.line_style(number)
        )
        if len(values) > 1:
            band: dict[str, Any] = {"color": lines[-1].get_color(), "linewidth": 0}
            # A tenth of the seeds often lose nothing, and a log scale has no place for that.
            if not logarithmic:
                ax.fill_between(time, *np.quantile(values, [0.1, 0.9], axis=0), alpha=0.12, **band)
            ax.fill_between(time, low, high, alpha=0.3, **band)
    ax.set(
        xlabel="jump" if "elapsed" in table and table["elapsed"].notna().all() else "step",
        ylabel=CURVE_LABELS[variable],
        xscale="log" if log_time else "linear",
    )
    if logarithmic:
        ax.set_yscale("log")
        bottom, top = ax.get_ylim()
        ax.set_ylim(bottom=max(bottom, _LEAST_SHOWN * top), auto=None)
    elif log_scale or ax.get_yscale() == "log":
        ax.set_yscale("symlog")
    styles.legend(ax, lines, list(curves), frameon=False, handlelength=3)
