"""Make the manual's figures and tables: python docs/figures.py gallery, or exploring FOLDER, or rivals FOLDER."""

import itertools
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

import tsmdp_ppl as tp
from tsmdp_ppl import models, plots

HERE, RNG = Path(__file__).parent, np.random.default_rng(0)
TUNED_ON = ("queue", "two_state", "bus_engine", "pricing", "fleet", "newsvendor")
TRUTHS = {
    "queue": {"theta": 0.4},
    "two_state": {"up": [0.7, 0.4], "down": [0.5, 0.2]},
    "bus_engine": {"increments": [0.39, 0.6, 0.01]},
    "riverswim": {"move": [0.05, 0.55, 0.4]},
    "queue_network": {"arrival": [0.5, 0.6], "balking": 1},
    "inventory": {"demand": 2.5},
    "pricing": {"market": 5, "worth": 3},
    "admission": {"arrival": [2, 3], "service": 1},
    "perishable": {"demand": 4},
    "frozen_lake": {"slip": 0.67},
    "fleet": {"usual": -1.5, "spread": 0.6, "log_odds": [-3, -1.4, 0.5], "mend": 0.7},
    "newsvendor": {"demand": 6},
    "screening": {"advance": [0.1, 0.3, 0.5], "effect": 0.6, "other": 0.02},
}


def gallery() -> None:
    figure = Figure(figsize=(15, 16), dpi=80, layout="constrained")
    for place, (name, values) in enumerate(TRUTHS.items(), 1):
        ax = plots.policy(tp.solve(getattr(models, name)().at(**values)), ax=figure.add_subplot(5, 3, place))
        stated = ", ".join(f"{site}={value}" for site, value in values.items())
        ax.set_title(f"{name}\n{stated}", fontsize="small")
    figure.savefig(HERE / "gallery.png")


def shown(number: float) -> str:
    return f"{number:,.{0 if number >= 100 else 1 if number >= 1 else 2}f}"


def ratios(finals: pd.DataFrame, learner: str) -> np.ndarray:
    """Return a learner's mean regret over TSMDP's, and then the same for 10,000 resamples of the seeds."""
    size = len(finals)
    seeds = np.vstack([np.arange(size), RNG.integers(size, size=(10_000, size))])
    return finals[learner].to_numpy()[seeds].mean(axis=1) / finals["TSMDP"].to_numpy()[seeds].mean(axis=1)


def with_interval(found: np.ndarray) -> str:
    return "{:.2f} [{:.2f}, {:.2f}]".format(found[0], *np.quantile(found[1:], [0.025, 0.975]))


def exploring(folder: str) -> None:
    """The figure and the table of experiments/exploring.toml."""
    table, others = tp.load_sweep(folder), {"InformationDirected": "o", "CertaintyEquivalence": "s"}
    found: dict[str, dict[str, np.ndarray]] = {}
    for model, rows in table[table["time"] == table["time"].max()].groupby("model", sort=False):
        finals = rows.pivot(index="seed", columns="learner", values="gap_regret")
        found[model] = {learner: ratios(finals, learner) for learner in others}
        cells = [shown(finals[learner].mean()) for learner in ("TSMDP", *others)]
        cells.append(with_interval(found[model]["InformationDirected"]))
        print(f"| `{model}` | {'Yes' if model in TUNED_ON else 'No'} | {' | '.join(cells)} |")
    halves = {"all": set(found), "tuned on": set(TUNED_ON), "held out": set(found) - set(TUNED_ON)}
    for (name, part), learner in itertools.product(halves.items(), others):
        print(f"{learner}, {name}: {with_interval(stats.gmean([found[model][learner] for model in part]))}")
    ax = Figure(figsize=(7, 5), dpi=110, layout="constrained").subplots()
    for number, (learner, marker) in enumerate(others.items()):
        own, heights = (
            np.array([row[learner] for row in found.values()]),
            np.arange(len(found)) + 0.3 * number - 0.15,
        )
        (points,) = ax.plot(own[:, 0], heights, marker, label=learner)
        ax.hlines(heights, *np.quantile(own[:, 1:], [0.025, 0.975], axis=1), color=points.get_color())
    ax.axvline(1, color="grey", linewidth=0.8)
    ax.set(
        xscale="log",
        xlabel="mean gap regret over TSMDP's, with its 95% interval",
        ylim=(len(found) - 0.5, -0.5),
    )
    ax.xaxis.set_major_formatter("{x:g}")
    ax.set_yticks(range(len(found)), found)
    ax.legend(loc="upper right", frameon=False)
    ax.figure.savefig(HERE / "results.png")


def rivals(folder: str) -> None:
    """The table of experiments/built_ins.toml."""
    names = {"TSMDP (episode)": "TSMDP (guarded)", "PSRL (episode)": "PSRL (tsde)"}
    table = tp.compare(tp.load_sweep(folder).replace({"learner": names}))
    means = table.pivot_table("mean", "model", "learner", sort=False)
    for model, row in means.map(shown, na_action="ignore").fillna("").iterrows():
        print(f"| `{model}` | {' | '.join(row)} |")


if __name__ == "__main__":
    {"gallery": gallery, "exploring": exploring, "rivals": rivals}[sys.argv[1]](*sys.argv[2:])
