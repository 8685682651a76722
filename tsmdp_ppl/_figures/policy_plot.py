"""A policy as a picture, in the model's own words."""

import math
from typing import Any

import numpy as np

from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._layout.variables import Variable, Variables

_SURE = 0.9
_MOST_TICKS = 12


def draw(ax: Any, layout: Layout, policy: np.ndarray, sureness: np.ndarray | None) -> Any:
    """`sureness[S]` is the probability that each of the policy's actions is optimal. Floats are chances `[S, A]`."""
    states, actions = variables_of(layout)
    mixed = np.count_nonzero(policy, axis=1) > 1 if policy.ndim > 1 else np.zeros(len(policy), dtype=bool)
    policy = policy.argmax(axis=1) if policy.ndim > 1 else policy
    if len(states.members) == 1:
        x, y = np.arange(len(policy)), policy
        ax.stairs(
            np.where(layout.terminal, np.nan, policy),
            np.arange(len(policy) + 1) - 0.5,
            baseline=None,
            linewidth=2,
        )
        ax.set_ylim(-0.5, actions.size - 0.5)
        name_axis(ax.xaxis, states)
        name_axis(ax.yaxis, actions)
    else:
        x, y = _heat_map(ax, states, actions, policy, layout.terminal)
    marks, style = {}, {"facecolors": "white", "edgecolors": "black", "zorder": 3}
    if sureness is not None and (doubtful := sureness < _SURE).any():
        size = min(36, 3e4 / (max(x.max(), y.max()) + 1) ** 2)
        marks[f"under {_SURE:.0%} sure to be optimal"] = ax.scatter(x[doubtful], y[doubtful], size, **style)
    if mixed.any():
        marks["left to chance"] = ax.scatter(x[mixed], y[mixed], 60, marker="X", **style)
    if marks:
        ax.legend(marks.values(), marks, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax


def _heat_map(
    ax: Any, states: Variables, actions: Variables, policy: np.ndarray, blank: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The first variable runs across, and the combinations of the others run up. It gives each state's place."""
    from matplotlib import colormaps

    across, up = Variables(states.members[:1]), Variables(states.members[1:])
    used = np.unique(policy[~blank])
    colours = np.where(blank, np.nan, used.searchsorted(policy))
    image = ax.imshow(
        colours.reshape(across.size, up.size).T,
        colormaps["viridis"].resampled(len(used)),
        vmin=-0.5,
        vmax=len(used) - 0.5,
        origin="lower",
        aspect="auto",
        interpolation="nearest",
    )
    name_axis(ax.xaxis, across)
    name_axis(ax.yaxis, up)
    name_axis(ax.figure.colorbar(image, ax=ax).ax.yaxis, actions, used)
    return np.divmod(np.arange(states.size), up.size)


def variables_of(layout: Layout) -> tuple[Variables, Variables]:
    """Return those of the states and of the actions. A model that has none gets one for each."""
    return (
        layout.state_variables or _lone("state", layout.state_names, layout.shape[0]),
        layout.action_variables or _lone("action", layout.action_names, layout.shape[1]),
    )


def _lone(name: str, names: tuple[str, ...] | None, size: int) -> Variables:
    return Variables((Variable(name, names or range(size)),))


def name_axis(axis: Any, variables: Variables, shown: Any = None) -> None:
    """Label an axis whose whole numbers stand for the combinations in `shown`, or for all."""
    shown = range(variables.size) if shown is None else shown
    ticks = range(0, len(shown), math.ceil(len(shown) / _MOST_TICKS))
    texts = [
        ", ".join(v.text(at) for v, at in zip(variables.members, variables.places(shown[tick]), strict=True))
        for tick in ticks
    ]
    crowded = axis.axis_name == "x" and len(texts) * max(map(len, texts)) > 48
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axis.set_ticks(ticks, texts, parse_math=False, **slant)
    axis.set_label_text(", ".join(variables.names), parse_math=False)
