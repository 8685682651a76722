"""What a step model costs beside the same model as tables: python benchmarks/steps.py

Each measurement is a new process, and the least of a few is shown.
"""

import json
import resource
import subprocess
import sys
import time

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from wait import queue

import tsmdp_ppl as tp
from tsmdp_ppl import models

REPEATS = 2


def depot(outcomes: int):
    """100,000 states. Each step brings up to `outcomes` - 1 parcels, and takes some away."""

    def model(J=None):
        rate = numpyro.sample("rate", dist.Uniform(0.2 * outcomes, 0.3 * outcomes))

        def step(parcels, vans):
            came = numpyro.sample("came", tp.Capped(dist.Poisson(rate), outcomes - 1))
            after = jnp.clip(parcels + came - (1 + vans) * outcomes // 4, 0, 99_999)
            return {"parcels": after}, -0.1 * parcels - 3 * vans

        tp.dynamics(step, states={"parcels": 100_000}, actions={"vans": 2}, obs=J)

    return model


def timed(function):
    began = time.perf_counter()
    result = function()
    return time.perf_counter() - began, result


def learn(kind: str) -> dict[str, float]:
    began = time.perf_counter()
    mdp, site = (tp.ParametricMDP(queue), "arrival") if kind == "step" else (models.queue(), "theta")
    truth = mdp.at(**{site: 0.4})
    tp.simulate(tp.TSMDP(mdp, epochs="guarded"), truth, horizon=10, seeds=1)
    found = {"The first result, s": time.perf_counter() - began}
    grid = mdp.on_grid(**{site: np.linspace(0.05, 0.95, 91)})
    for name, family, seeds in [("NUTS", mdp, 2), ("enumeration", grid, 100)]:
        learner = tp.TSMDP(family, epochs="guarded")
        tries = [
            timed(lambda: tp.simulate(learner, truth, horizon=20_000, seeds=seeds, workers=1))  # noqa: B023
            for _ in range(5)
        ]
        found[f"An epoch by {name}, microseconds"] = min(
            1e6 * seconds / int(runs.epochs[:, -1].sum()) for seconds, runs in tries
        )
    return found


def build(outcomes: str) -> dict[str, float]:
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    building, mdp = timed(lambda: tp.ParametricMDP(depot(int(outcomes))))
    added = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    truth = mdp.at(rate=0.25 * int(outcomes))
    return {"build": building, "memory": added, "solve": min(timed(lambda: tp.solve(truth))[0] for _ in "12")}


def least(*arguments: str, repeats: int = REPEATS) -> dict[str, float]:
    command = [sys.executable, __file__, *arguments]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(repeats)]
    return {key: min(run[key] for run in runs) for key in runs[0]}


def main() -> None:
    tables, step = least("learn", "tables"), least("learn", "step")
    print("| The queue | Tables | A step | Ratio |\n|---|---|---|---|")
    for work in tables:
        print(
            f"| {work} | {tables[work]:.3g} | {step[work]:.3g} | {step[work] / tables[work]:.2f} |",
            flush=True,
        )
    print(
        "\n| Outcomes | Building, s | Added memory, MiB | A compiled solve, s | Ratio |\n|---|---|---|---|---|"
    )
    for outcomes in ("8", "16", "32"):
        building, memory, solving = least("build", outcomes, repeats=1).values()
        print(
            f"| {outcomes} | {building:.3g} | {memory:,.0f} | {solving:.3g} | {building / solving:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    print(json.dumps({"learn": learn, "build": build}[sys.argv[1]](sys.argv[2]))) if sys.argv[1:] else main()
