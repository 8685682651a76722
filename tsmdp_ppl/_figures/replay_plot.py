"""A replay as pictures: its draws, and its policies, against time."""

from typing import Any

import numpy as np

from tsmdp_ppl._figures.policy_plot import name_axis, variables_of
from tsmdp_ppl._layout.policy_forms import is_stochastic
from tsmdp_ppl._model.mdp import layout_of
from tsmdp_ppl._planning.solve import solve_quietly
from tsmdp_ppl._run.replay import Replay, draws_of
from tsmdp_ppl._util.checks import whole_number
from tsmdp_ppl._util.errors import TSMDPError, unknown

_MOST_ENTRIES = 10  # as many as there are colours
_COLUMNS, _ROWS = 1500, 600  # about a figure's pixels


def draws(ax: Any, run: Replay, site: str | None, log_time: bool) -> tuple[list[Any], list[str]]:
    """It gives the legend's handles and labels."""
    drawn = draws_of(run)
    if not drawn:
        raise TSMDPError(f"{type(run.learner).__name__} shows no draws; plots.policies draws what it played")
    if site is not None and site not in drawn:
        raise unknown("latent site", site, drawn)
    entries = [
        (name, at) for name in drawn if site in (None, name) for at in np.ndindex(drawn[name].shape[1:])
    ]
    if len(entries) > _MOST_ENTRIES:
        ax.set_title(f"The first {_MOST_ENTRIES} of {len(entries):,} entries", loc="left", fontsize="small")
    starts, edges = run.epochs["start"].to_numpy() + 1, np.array([*run.truths, len(run.steps)]) + 1
    handles, labels = [], []
    for number, (name, at) in enumerate(entries[:_MOST_ENTRIES]):
        style = {"color": f"C{number}", "markersize": 4 if len(starts) < 1000 else 2, "markeredgewidth": 0}
        handles += ax.plot(starts, drawn[name][:, *at], "o", alpha=0.7, rasterized=True, **style)
        labels.append(f"{name}{list(at) or ''}")
        values = [(truth.parameters or {}).get(name) for truth in run.truths.values()]
        true = [np.nan if one is None or one.shape != drawn[name].shape[1:] else one[at] for one in values]
        if not np.isnan(np.array(true)).all():
            line = ax.stairs(true, edges, baseline=None, color="black", linestyle="--", zorder=3)
    if ax.patches:
        handles, labels = [*handles, line], [*labels, "truth"]
    _time_axis(ax, run, log_time)
    ax.set_ylabel("draw")
    return handles, labels


def policies(ax: Any, run: Replay, stage: int, log_time: bool) -> None:
    from matplotlib import cm, colormaps, colors

    layout, horizon = layout_of(run.learner.mdp), len(run.steps)
    at = (whole_number("stage", stage, high=layout.length - 1),) if layout.length else ()
    edges = np.unique(
        (np.geomspace if log_time else np.linspace)(1, horizon + 1, _COLUMNS + 1).round().astype(int)
    )
    rows = np.unique(np.linspace(0, layout.shape[0], _ROWS + 1).round().astype(int))
    times, states = edges[:-1] - 1, rows[:-1]
    epochs = run.epochs["start"].to_numpy().searchsorted(times, side="right") - 1
    played = run.epochs["policy"].to_numpy()[:, *at][epochs[:, None], states]
    played = played.argmax(axis=-1) if is_stochastic(played) else played
    optimal = np.stack([solve_quietly(truth).optimal_actions[*at][states] for truth in run.truths.values()])
    phases = np.searchsorted(list(run.truths), times, side="right") - 1
    right = optimal[phases[:, None], np.arange(len(states)), played]

    used = np.unique(played)
    palette = colors.ListedColormap(colormaps["tab10"](range(10))[: len(used)])
    shades = palette if len(used) <= 10 else colormaps["turbo"].resampled(len(used))
    image = shades(used.searchsorted(played))
    image[..., :3] = np.where(right[..., None], 0.75 + 0.25 * image[..., :3], image[..., :3])
    image[:, layout.terminal[states]] = 1
    ax.pcolormesh(edges, rows - 0.5, image.transpose(1, 0, 2), rasterized=True)
    for time in list(run.truths)[1:20]:
        ax.axvline(time + 1, color="black", linestyle="--", linewidth=1)
    state_variables, action_variables = variables_of(layout)
    name_axis(ax.yaxis, state_variables)
    key = cm.ScalarMappable(colors.Normalize(-0.5, len(used) - 0.5), shades)
    name_axis(ax.figure.colorbar(key, ax=ax).ax.yaxis, action_variables, used)
    ax.set_title("Pale where the action is optimal in the truth", loc="left", fontsize="small")
    _time_axis(ax, run, log_time)


def _time_axis(ax: Any, run: Replay, log_time: bool) -> None:
    ax.set(xlabel="jump" if "elapsed" in run.runs else "step", xscale="log" if log_time else "linear")
