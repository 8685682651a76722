"""What `InformationDirected` costs beside `TSMDP`, and how alike its successive draws are under NUTS.

Run: python benchmarks/directed.py [time] [draws]
"""

import os
import sys
import time
import tomllib
from pathlib import Path

import numpy as np
from scipy import stats

import tsmdp_ppl as tp
from tsmdp_ppl import models

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import posteriors

ROOT = Path(__file__).parents[1]
SEEDS, HORIZON = 8, 10_000


def seconds(learner: tp.Learner, truth: tp.MDP | None, seeds: int, horizon: int = HORIZON) -> float:
    began = time.perf_counter()
    tp.simulate(learner, truth, horizon=horizon, seeds=seeds, workers=1, progress=False)
    return time.perf_counter() - began


def compare(name: str, build, truth: dict | None = None, seeds: int = SEEDS, horizon: int = HORIZON) -> None:
    """Each learner has a model of its own, so that it shares nothing that was compiled for the other."""
    first, again = [], []
    for kind in (tp.TSMDP, tp.InformationDirected):
        learner = kind(mdp := build())
        run = learner, truth and mdp.at(**truth), seeds, horizon
        first.append(seconds(*run))
        again.append(seconds(*run))
    print(
        f"| {name} | {again[0] / seeds:.3f} s | {again[1] / again[0]:.1f} | {first[1] / first[0]:.1f} |",
        flush=True,
    )


def built(task: dict) -> tp.ParametricMDP:
    mdp = getattr(models, task["model"])(**task.get("options", {}))
    ranges = {site: text.split(":") for site, text in task.get("grid", {}).items()}
    grid = {site: np.linspace(float(low), float(high), int(n)) for site, (low, high, n) in ranges.items()}
    return mdp.on_grid(**grid) if grid else mdp


def times() -> None:
    print("| Model | TSMDP, a seed | Ratio | With compiling |")
    for task in tomllib.loads((ROOT / "experiments" / "exploring.toml").read_text())["tasks"]:
        compare(task["model"], lambda task=task: built(task))
    compare("queue of 2,000", lambda: models.queue(2000), {"theta": 0.6}, 1)
    compare(
        "queue_network of 256",
        lambda: models.queue_network(15),
        {"arrival": [0.5, 0.6], "balking": 0.1},
        1,
        2000,
    )


def draws() -> None:
    print("| Posterior | Correlation at 2 sweeps | At the default |")
    for name in ("ridge", "funnel", "mirror", "boundary", "pricing", "admission"):
        case = getattr(posteriors, name)()
        ranks = posteriors.stacked_ranks(case, 2), posteriors.stacked_ranks(case)
        cells = (
            f"{own.mean():.2f} ± {stats.sem(own):.2f}"
            for own in map(posteriors.successive_correlations, ranks)
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    for part in sys.argv[1:] or ["time", "draws"]:
        {"time": times, "draws": draws}[part]()
