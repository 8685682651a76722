"""Figures. Each function draws on matplotlib axes, new ones by default, and returns them."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tsmdp_ppl._decisions.recommendation import Recommendation, certainty
from tsmdp_ppl._figures import curve_plot, forecast_plot, policy_plot, replay_plot, styles
from tsmdp_ppl._inference.fit import Posterior
from tsmdp_ppl._layout.criteria import measure
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._model.mdp import layout_of
from tsmdp_ppl._planning.solve import Solution, mdp_of
from tsmdp_ppl._results.summary import mean_interval
from tsmdp_ppl._results.tables import (
    CURVE_LABELS,
    Results,
    as_table,
    at_horizon,
    short_titles,
    varied_options,
)
from tsmdp_ppl._run.replay import Replay
from tsmdp_ppl._theory.analysis import Analysis
from tsmdp_ppl._util.checks import whole_number
from tsmdp_ppl._util.errors import TSMDPError, unknown
from tsmdp_ppl._util.text import resolved

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "action_probabilities",
    "against_option",
    "constants",
    "curves",
    "decision_regions",
    "divergences",
    "draws",
    "forecast",
    "losses",
    "optimal_gains",
    "policies",
    "policy",
    "return_times",
]

_MOST_KEYED = 10  # policies that each get a colour and a marker


def curves(
    runs: Results,
    variable: str = "gap_regret",
    *,
    log_time: bool = False,
    log_scale: bool = False,
    ax: "Axes | None" = None,
) -> "Axes":
    """The mean over seeds against time, for each learner.

    The dark band is the mean's 95% confidence interval. The light band holds the middle 80% of the seeds.
    On a log scale only the dark band is drawn, and it is the interval of the mean's logarithm.

    Args:
        runs: from `simulate` (one, a list of them, or a dict of them by name), or a sweep's table or some of its rows.
        variable: one of its curves.
        log_time: use a logarithmic time axis, on which logarithmic growth is a straight line.
        log_scale: use a logarithmic axis for the variable, for learners that are orders of magnitude apart. It is
            linear around zero if a curve is ever negative, or a mean ends at zero.
    """
    table = as_table(runs, variable)
    curve_plot.draw(ax := _axes(ax), table, variable, log_time, log_scale)
    return ax


def draws(
    run: Replay, site: str | None = None, *, log_time: bool = False, ax: "Axes | None" = None
) -> "Axes":
    """Each epoch's draw against time, beside the truth: of one latent site, or of all. It shows up to ten entries."""
    _require_replay("draws", run)
    styles.legend(ax := _axes(ax), *replay_plot.draws(ax, run, site, log_time), **styles.ABOVE)
    return ax


def policies(run: Replay, *, stage: int = 0, log_time: bool = False, ax: "Axes | None" = None) -> "Axes":
    """Which policy was played when: each state's action against time, pale where it was optimal in the truth.

    A stochastic policy shows its likeliest action. Where episodes have a length, it is the policy at this `stage`.
    """
    _require_replay("policies", run)
    replay_plot.policies(ax := _axes(ax), run, stage, log_time)
    return ax


def _require_replay(caller: str, run: object) -> None:
    if not isinstance(run, Replay):
        raise TSMDPError(f"plots.{caller} needs the result of tp.replay, not a {type(run).__name__}")


def against_option(
    results: pd.DataFrame, option: str, variable: str = "gap_regret", *, ax: "Axes | None" = None
) -> "Axes":
    """Each learner's mean at the horizon, with its 95% interval, against an option that a sweep varied."""
    table, ax = as_table(results, variable), _axes(ax)
    if option not in varied_options(table):
        raise unknown("varied option", option, varied_options(table))
    final, handles, labels = at_horizon(table.dropna(subset=option)), list[Any](), []
    places = final[option].unique().tolist()
    rest = ["model", "truth", *(name for name in varied_options(table) if name != option)]
    differing = [name for name in rest if final[name].nunique(dropna=False) > 1]
    for (*others, learner), rows in final.groupby([*differing, "learner"], sort=False, dropna=False):
        points = {size: mean_interval(part[variable].to_numpy()) for size, part in rows.groupby(option)}
        means, half_widths = np.transpose(list(points.values()))
        x = list(points) if pd.api.types.is_numeric_dtype(final[option]) else list(map(places.index, points))
        handles.append(
            ax.errorbar(x, means, half_widths, capsize=3, **styles.line_style(len(handles))).lines[0]
        )
        labels.append(
            ", ".join([*(f"{name} {value}" for name, value in zip(differing, others, strict=True)), learner])
        )
    short = short_titles(labels)
    if not pd.api.types.is_numeric_dtype(final[option]):
        _text_ticks(ax, range(len(places)), places)
    ax.set_xlabel(option, parse_math=False)
    ax.set_ylabel(f"final {CURVE_LABELS[variable]}")
    styles.legend(ax, handles, [short[label] for label in labels], frameon=False, handlelength=3)
    return ax


def policy(
    result: Solution | Posterior | Recommendation, *, stage: int = 0, ax: "Axes | None" = None
) -> "Axes":
    """The action in each state: a step plot for one state variable, and a heat map for more.

    For a posterior it is the likeliest policy. There, and for a recommendation, a ring marks each action that is under
    90% sure to be optimal.
    Where episodes have a length, it is the policy at this `stage`. Terminal states are left blank. Under limits, a
    cross marks each state in which the action is left to chance, and the likeliest one is shown.
    """
    if isinstance(result, Solution):
        layout = layout_of(mdp_of(result))
        return policy_plot.draw(_axes(ax), layout, _at_stage(layout, result.policy, stage), None)
    if isinstance(result, Recommendation):
        layout, sureness, _ = certainty(result)
        return policy_plot.draw(
            _axes(ax), layout, *(_at_stage(layout, part, stage) for part in (result.policy, sureness))
        )
    if not isinstance(result, Posterior):
        raise TSMDPError(
            f"plots.policy needs the result of solve, fit or recommend, not a {type(result).__name__}"
        )
    layout = layout_of(result.mdp)
    likeliest = _at_stage(layout, result.likeliest_policy()[0], stage)
    sureness = _at_stage(layout, result.action_probabilities(), stage)[np.arange(len(likeliest)), likeliest]
    return policy_plot.draw(_axes(ax), layout, likeliest, sureness)


def forecast(
    forecasts: Any, variable: str = "reward", *, cumulative: bool = False, ax: "Axes | None" = None
) -> "Axes":
    """The mean of each forecast in each step, inside a band that holds 95% of its draws.

    Args:
        forecasts: from `Posterior.forecast`: one, a list of them, or a dict of them by name.
        variable: `"reward"`, a measure, or `"cost"`, which is minus the reward.
        cumulative: whether to show the total so far.
    """
    named = forecast_plot.by_name(forecasts)
    styles.legend(
        ax := _axes(ax), forecast_plot.draw(ax, named, variable, cumulative), list(named), frameon=False
    )
    return ax


def _at_stage(layout: Layout, table: np.ndarray, stage: int) -> np.ndarray:
    return table[whole_number("stage", stage, high=layout.length - 1)] if layout.length else table


def action_probabilities(posterior: Posterior, *, ax: "Axes | None" = None) -> "Axes":
    """The probability that each action is optimal in each state, at an episode's first stage, stacked.

    Where actions tie, the probabilities add up to more than 1, and the stack is scaled to fit.
    """
    ax, mdp, probabilities = _axes(ax), posterior.mdp, posterior.action_probabilities()
    probabilities = _at_stage(layout_of(mdp), probabilities, 0)
    probabilities = probabilities / probabilities.sum(axis=1, keepdims=True)
    # Colours repeat after ten, so among more actions than that only those with a visible chance get one.
    shown = np.flatnonzero((probabilities.max(axis=0) > 1e-3) | (mdp.num_actions <= 10))
    probabilities = probabilities[:, shown]
    tops, edges = probabilities.cumsum(axis=1), np.arange(mdp.num_states + 1) - 0.5
    bands = [
        ax.stairs(top, edges, baseline=top - own, fill=True)
        for top, own in zip(tops.T, probabilities.T, strict=True)
    ]
    ax.set(xlabel="state", ylabel="probability of being optimal", xlim=edges[[0, -1]], ylim=(0, 1))
    if mdp.state_names or mdp.num_states <= 12:
        ticks = range(0, mdp.num_states, -(-mdp.num_states // 12))
        _text_ticks(ax, ticks, [mdp.state_names[state] if mdp.state_names else state for state in ticks])
    names = mdp.action_names or [f"action {action}" for action in range(mdp.num_actions)]
    styles.legend(ax, bands, [names[action] for action in shown], **styles.ABOVE)
    return ax


def optimal_gains(
    posterior: Posterior, *, weights: ArrayLike | None = None, ax: "Axes | None" = None
) -> "Axes":
    """The posterior of the optimal gain, or of the optimal value under another criterion."""
    gains = posterior.optimal_gains(weights)
    return _histogram(_axes(ax), gains, float(gains.mean()), f"optimal {measure(posterior.mdp.criterion)}")


def losses(
    posterior: Posterior, policy: ArrayLike, *, weights: ArrayLike | None = None, ax: "Axes | None" = None
) -> "Axes":
    """The posterior of the gain, or the value, that a policy gives up."""
    if not np.isfinite(mean := posterior.expected_loss(policy, weights)):
        raise TSMDPError(
            "the loss is infinite, because the policy may keep an episode going for ever at a cost"
        )
    return _histogram(
        _axes(ax), posterior.losses(policy, weights), mean, f"loss of {measure(posterior.mdp.criterion)}"
    )


def decision_regions(analysis: Analysis, *, ax: "Axes | None" = None) -> "Axes":
    """The parameters, coloured by their optimal policy, along the first two entries that vary.

    The key numbers them as `analysis.policies` does. Confusing parameters are ringed. With one varying entry,
    the policy's number is the other axis.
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
    ax.locator_params(axis="y", integer=len(entries) < 2)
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
    if not analysis.assumptions["grain_of_truth"].holds:
        ax.set_title("The theorem does not apply")
    ax.margins(y=0.1)
    ax.set(ylabel="suboptimal-policy steps per unit of log T", ylim=(0, None))
    return ax


def return_times(analysis: Analysis, *, ax: "Axes | None" = None) -> "Axes":
    """Each policy's mean return time to the start state, in the true MDP. Infinite ones are left out."""
    ax = _axes(ax)
    ax.plot(analysis.log10_return_times, "o")
    ax.set(xlabel="policy", ylabel="log10 of the mean return time")
    styles.legend(
        ax,
        [ax.axhline(np.log10(analysis.horizon), color="black", linestyle="--")],
        ["horizon"],
        frameon=False,
    )
    return ax


def _by_region(ax: "Axes", analysis: Analysis, x: np.ndarray, y: np.ndarray) -> None:
    best, ringed, others = analysis.regions == 0, analysis.confusing, np.setdiff1d(analysis.regions, 0)
    key = {"policy 0 (optimal)": ax.scatter(x[best], y[best], color="black", marker="*", s=50, zorder=2)}
    if len(others) > _MOST_KEYED:
        points = ax.scatter(x[~best], y[~best], c=analysis.regions[~best], s=24)
        ax.figure.colorbar(points, ax=ax, label="policy", ticks=others[:: len(others) // 5])
    else:
        for number, policy in enumerate(others):
            own = analysis.regions == policy
            key[f"policy {policy}"] = ax.scatter(x[own], y[own], marker=styles.marker(number), s=24)
    key["confusing"] = ax.scatter(
        x[ringed], y[ringed], s=90, facecolors="none", edgecolors="black", linewidths=0.6
    )
    styles.legend(ax, list(key.values()), list(key), **styles.ABOVE, handletextpad=0.1, columnspacing=0.8)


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
    styles.legend(
        ax,
        [ax.axvline(mean, color="black", linestyle="--")],
        [f"mean {resolved(mean, 0 if flat else draws.std())}"],
        frameon=False,
    )
    return ax


def _text_ticks(ax: "Axes", ticks: range, labels: list[Any]) -> None:
    texts = list(map(str, labels))
    slanted: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(
        ticks, texts, parse_math=False, **(slanted if len(texts) * max(map(len, texts)) > 36 else {})
    )


def _axes(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]
