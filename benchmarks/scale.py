"""How time and memory grow with tenfold sizes: python benchmarks/scale.py [PART ...]

Each size runs in a new process. Time is that of a second call, so it leaves out compiling. Memory is the most that the
second call adds to the process. Linux only.
"""

import ctypes
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tsmdp_ppl as tp
from tsmdp_ppl import models

SERVICE = (0.9, 0.7, 0.8, 0.6, 0.75)
ARRIVAL = (0.5, 0.6, 0.4, 0.7, 0.5)


def network(states: int) -> tuple[tp.ParametricMDP, tp.MDP]:
    """A queue with ten lengths for each factor of ten."""
    queues = round(np.log10(states))
    mdp = models.queue_network(9, SERVICE[:queues])
    return mdp, mdp.at(arrival=ARRIVAL[:queues], balking=1)


def solve_queue(states: int) -> Callable[[], Any]:
    truth = models.queue(states - 1).at(theta=0.4)
    return lambda: tp.solve(truth)


def solve_network(states: int) -> Callable[[], Any]:
    _, truth = network(states)
    return lambda: tp.solve(truth)


def nuts_queue(states: int) -> Callable[[], Any]:
    mdp = models.queue(states - 1)
    return lambda: tp.simulate(tp.TSMDP(mdp, epochs="guarded"), mdp.at(theta=0.4), horizon=300, seeds=1)


def grid_points(points: int) -> Callable[[], Any]:
    mdp = models.queue().on_grid(theta=np.linspace(0.05, 0.95, points))
    return lambda: tp.simulate(
        tp.TSMDP(mdp, epochs="guarded"), mdp.at(theta=0.4), horizon=100_000, seeds=10, workers=1
    )


def seeds(count: int) -> Callable[[], Any]:
    mdp = models.queue().on_grid(theta=np.linspace(0.05, 0.95, 91))
    return lambda: tp.simulate(
        tp.TSMDP(mdp, epochs="guarded"), mdp.at(theta=0.4), horizon=10_000, seeds=count, workers=1
    )


STATES = (1_000, 10_000, 100_000)
PARTS = {
    "solve_queue": (solve_queue, STATES),
    "solve_network": (solve_network, STATES),
    "nuts_queue": (nuts_queue, STATES),
    "grid_points": (grid_points, (100, 1_000, 10_000)),
    "seeds": (seeds, (40, 400, 4_000)),
}


def mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(part: str, size: int) -> None:
    work = PARTS[part][0](size)
    work()
    ctypes.CDLL(None).malloc_trim(0)  # so that the second call cannot hide in memory that the first one freed
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's peak
    before, began = mib("VmRSS"), time.perf_counter()
    work()
    print(f"{size:,}: {time.perf_counter() - began:.3g} s, {mib('VmHWM') - before:.1f} MiB", end="")


def learn_network(horizon: int = 3000) -> None:
    """10,000 states and five parameters, from the prior to a posterior."""
    (mdp, truth), began = network(10_000), time.perf_counter()
    runs = tp.simulate(tp.TSMDP(mdp, epochs="guarded"), truth, horizon=horizon, seeds=1).squeeze("seed")
    print(f"{horizon:,} steps in {time.perf_counter() - began:.0f} s, at a peak of {mib('VmHWM'):,.0f} MiB")
    print(runs[["epochs", "gap_regret"]].sel(time=[horizon // 10, horizon // 2, horizon]).to_pandas())
    print(f"unverified plans: {runs.unverified_plans.item()}; truth: {truth}")
    print(tp.fit(mdp, runs.counts, draws=250, chains=2))


def main(parts: list[str]) -> None:
    for part in parts:
        if part == "learn_network":
            learn_network()
            continue
        commands = [[sys.executable, __file__, "--measure", part, str(size)] for size in PARTS[part][1]]
        print(
            f"| {part} |", *(f"{subprocess.check_output(line, text=True)} |" for line in commands), flush=True
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(sys.argv[2], int(sys.argv[3]))
    else:
        main(sys.argv[1:] or [*PARTS, "learn_network"])
