"""Draw the manual's figures: python docs/figures.py gallery, or python docs/figures.py results SWEEP_FOLDER."""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import tsmdp_ppl as tp
from tsmdp_ppl import models, plots

HERE = Path(__file__).parent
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


def results(folder: str) -> None:
    """The figure and the table of experiments/built_ins.toml."""
    table = tp.load_sweep(folder)
    table["learner"] = table["learner"].replace(
        {"TSMDP (episode)": "TSMDP (guarded)", "PSRL (episode)": "PSRL (tsde)"}
    )
    final = tp.compare(table).assign(model=lambda rows: rows["task"].str.partition(",")[0])
    learners = list(final["learner"].unique())
    figure = Figure(figsize=(12, 10), dpi=90, layout="constrained")
    for place, (model, rows) in enumerate(final.groupby("model", sort=False), 1):
        ax, heights = figure.add_subplot(4, 3, place), rows["learner"].map(learners.index)
        ends = np.maximum(rows[["mean_low", "mean_high"]].to_numpy().T, rows["mean"].min() / 3)
        ax.hlines(heights, *ends, color="grey")
        ax.scatter(rows["mean"], heights, c=np.where(heights < 3, "C0", "C1"), zorder=3)
        ax.set(title=model, xscale="log", ylim=(len(learners) - 0.5, -0.5))
        ax.tick_params(which="minor", labelbottom=False)
        ax.set_yticks(range(len(learners)), learners if place % 3 == 1 else [""] * len(learners))
    figure.supxlabel("mean gap regret after 10,000 steps, with its 95% interval")
    figure.savefig(HERE / "results.png")
    for model, rows in final.groupby("model", sort=False):
        cells = {
            row.learner: f"{row.mean:,.{0 if row.mean >= 100 else 1 if row.mean >= 1 else 2}f}"
            for row in rows.itertuples()
        }
        print(f"| `{model}` | {' | '.join(cells.get(learner, '') for learner in learners)} |")


if __name__ == "__main__":
    {"gallery": gallery, "results": results}[sys.argv[1]](*sys.argv[2:])
