"""Figures. Each function draws on matplotlib axes, new ones by default, and returns them."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tsmdp_ppl._base.errors import unknown
from tsmdp_ppl._inference.fit import Posterior
from tsmdp_ppl._reports.summary import mean_interval
from tsmdp_ppl._reports.tables import CURVE_LABELS, Results, as_table, at_horizon, varied_options
from tsmdp_ppl._theory.analysis import Analysis

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "action_probabilities",
    "against_option",
    "constants",
    "curves",
    "decision_regions",
    "divergences",
    "losses",
    "optimal_gains",
    "return_times",
]

# For the legend of a plot that leaves no corner free.
_ABOVE: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 4, "frameon": False}


def curves(
    runs: Results,
    variable: str = "gap_regret",
    *,
    log_time: bool = False,
    ax: "Axes | None" = None,
) -> "Axes":
    """The mean over seeds against time, for each learner.

    The dark band is the mean's 95% confidence interval. The light band holds the middle 80% of the seeds.

    Args:
        runs: from `simulate` (one, a list of them, or a dict of them by name), or a sweep's table or some of its rows.
        variable: one of its curves.
        log_time: use a logarithmic time axis, on which logarithmic growth is a straight line.
    """
    table, ax = as_table(runs, variable), _axes(ax)
    lines, labels = [], []
    several = table["task"].nunique() > 1
    for (task, learner), rows in table.groupby(["task", "learner"], sort=False):
        by_seed = rows.pivot(index="seed", columns="time", values=variable)
        values, time, label = by_seed.to_numpy(), by_seed.columns.to_numpy(), f"{task}: " * several + learner
        mean, half_width = mean_interval(values)
        (line,) = ax.plot(time, mean)
        if len(values) > 1:
            band: dict[str, Any] = {"color": line.get_color(), "linewidth": 0}
            ax.fill_between(time, *np.quantile(values, [0.1, 0.9], axis=0), alpha=0.12, **band)
            ax.fill_between(time, mean - half_width, mean + half_width, alpha=0.3, **band)
        lines.append(line)
        labels.append(label)
    ax.set(xlabel="step", ylabel=CURVE_LABELS[variable], xscale="log" if log_time else "linear")
    _legend(ax, lines, labels, frameon=False)
    return ax


def against_option(
    results: pd.DataFrame, option: str, variable: str = "gap_regret", *, ax: "Axes | None" = None
) -> "Axes":
    """Each learner's mean at the horizon, with its 95% interval, against an option that a sweep varied."""
    table, ax = as_table(results, variable), _axes(ax)
    if option not in varied_options(table):
        raise unknown("varied option", option, varied_options(table))
    final, handles, labels = at_horizon(table.dropna(subset=option)), [], []
    rest = ["model", "truth", *(name for name in varied_options(table) if name != option)]
    differing = [name for name in rest if final[name].nunique(dropna=False) > 1]
    for (*others, learner), rows in final.groupby([*differing, "learner"], sort=False, dropna=False):
        points = {size: mean_interval(part[variable].to_numpy()) for size, part in rows.groupby(option)}
        means, half_widths = np.transpose(list(points.values()))
        handles.append(ax.errorbar(list(points), means, half_widths, marker="o", capsize=3).lines[0])
        labels.append(
            ", ".join([*(f"{name} {value}" for name, value in zip(differing, others, strict=True)), learner])
        )
    ax.set_xlabel(option, parse_math=False)
    ax.set_ylabel(f"final {CURVE_LABELS[variable]}")
    _legend(ax, handles, labels, frameon=False)
    return ax


def action_probabilities(posterior: Posterior, *, ax: "Axes | None" = None) -> "Axes":
    """The probability that each action is optimal in each state, stacked.

    Where actions tie, the probabilities add up to more than 1, and the stack is scaled to fit.
    """
    ax, mdp, probabilities = _axes(ax), posterior.mdp, posterior.action_probabilities()
    probabilities = probabilities / probabilities.sum(axis=1, keepdims=True)
    tops, edges = probabilities.cumsum(axis=1), np.arange(mdp.num_states + 1) - 0.5
    bands = [
        ax.stairs(top, edges, baseline=top - own, fill=True)
        for top, own in zip(tops.T, probabilities.T, strict=True)
    ]
    ax.set(xlabel="state", ylabel="probability of being optimal", xlim=edges[[0, -1]], ylim=(0, 1))
    if mdp.num_states <= 12:
        ax.set_xticks(
            range(mdp.num_states), mdp.state_names or map(str, range(mdp.num_states)), parse_math=False
        )
    names = mdp.action_names or [f"action {action}" for action in range(mdp.num_actions)]
    _legend(ax, bands, list(names), **_ABOVE)
    return ax


def optimal_gains(posterior: Posterior, *, ax: "Axes | None" = None) -> "Axes":
    """The posterior of the optimal gain."""
    gains = posterior.optimal_gains()
    return _histogram(_axes(ax), gains, float(gains.mean()), "optimal gain")


def losses(posterior: Posterior, policy: ArrayLike, *, ax: "Axes | None" = None) -> "Axes":
    """The posterior of the reward per step that `policy[S]` gives up."""
    return _histogram(_axes(ax), posterior.losses(policy), posterior.expected_loss(policy), "loss of gain")


def decision_regions(analysis: Analysis, *, ax: "Axes | None" = None) -> "Axes":
    """The parameters, coloured by their optimal policy, along the first two entries that vary.

    Confusing parameters are ringed. With one varying entry, the policy's number is the other axis.
    """
    ax = _axes(ax)
    entries = [
        (f"{site}{list(at) or ''}", column[:, *at])
        for site, column in analysis.parameters.items()
        for at in np.ndindex(column.shape[1:])
        if np.ptp(column[:, *at])
    ]
    fillers = [("parameter", np.arange(len(analysis.regions))), ("optimal policy", analysis.regions)]
    (x_label, x), (y_label, y) = (entries + fillers[len(entries) :])[:2]
    _by_region(ax, analysis, x, y)
    ax.set_xlabel(x_label, parse_math=False)
    ax.set_ylabel(y_label, parse_math=False)
    return ax


def divergences(analysis: Analysis, *, ax: "Axes | None" = None) -> "Axes":
    """Each parameter's marginal divergence under the true optimal policy, and under its own.

    Those at the left edge cannot be ruled out without playing badly. Infinite divergences are left out.
    """
    ax, table = _axes(ax), analysis.divergences
    _by_region(ax, analysis, table[:, 0], table[np.arange(len(table)), analysis.regions])
    ax.set(xlabel="divergence under the optimal policy", ylabel="divergence under its own policy")
    return ax


def constants(analysis: Analysis, *, ax: "Axes | None" = None) -> "Axes":
    """The coefficients of log T, side by side. Where C is known only as an interval, that is drawn too."""
    ax, (low, high) = _axes(ax), analysis.theorem1_interval
    bounds = {
        "lower\nbound": analysis.lower_bound_steps,
        "Theorem\n1": high,
        "decoupled": analysis.decoupled_constant,
        "Theorem\n5": analysis.theorem5_bound,
    }
    bars = ax.bar(list(bounds), np.nan_to_num(list(bounds.values()), posinf=0))
    ax.bar_label(bars, [f"{value:.4g}" for value in bounds.values()])
    if not analysis.theorem1_exact:
        ax.plot([1, 1], [low, high], color="black", marker="_", markersize=20)
    ax.margins(y=0.1)
    ax.set(ylabel="suboptimal-policy steps per unit of log T", ylim=(0, None))
    return ax


def return_times(analysis: Analysis, *, ax: "Axes | None" = None) -> "Axes":
    """Each policy's mean return time to the start state, in the true MDP. Infinite ones are left out."""
    ax = _axes(ax)
    ax.plot(analysis.log10_return_times, "o")
    ax.set(xlabel="policy", ylabel="log10 of the mean return time")
    _legend(
        ax,
        [ax.axhline(np.log10(analysis.horizon), color="black", linestyle="--")],
        ["horizon"],
        frameon=False,
    )
    return ax


def _by_region(ax: "Axes", analysis: Analysis, x: np.ndarray, y: np.ndarray) -> None:
    best, ringed = analysis.regions == 0, analysis.confusing
    ax.scatter(x[~best], y[~best], c=analysis.regions[~best] % 10, cmap="tab10", vmin=0, vmax=9, s=24)
    optimal = ax.scatter(x[best], y[best], color="black", marker="*", s=50)
    rings = ax.scatter(x[ringed], y[ringed], s=90, facecolors="none", edgecolors="black", linewidths=0.6)
    _legend(ax, [optimal, rings], ["picks the optimal policy", "confusing"], **_ABOVE)


def _histogram(ax: "Axes", draws: np.ndarray, mean: float, label: str) -> "Axes":
    # Draws that differ by rounding alone would make bins of no width.
    flat = np.ptp(draws) <= 1e-12 * np.abs(draws).max()
    ax.hist(
        draws.ravel(),
        40,
        range=(mean - 0.5, mean + 0.5) if flat else None,
        weights=np.full(draws.size, 1 / draws.size),
    )
    ax.set(xlabel=label, ylabel="share of draws")
    ax.locator_params(axis="x", nbins=5)
    _legend(ax, [ax.axvline(mean, color="black", linestyle="--")], [f"mean {mean:.4g}"], frameon=False)
    return ax


def _legend(ax: "Axes", handles: list[Any], labels: list[str], **style: Any) -> None:
    # Handed over explicitly, and not parsed, so that "_first" and "$5 a step" appear as written.
    for text in ax.legend(handles, labels, **style).get_texts():
        text.set_parse_math(False)


def _axes(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]
