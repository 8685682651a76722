"""What the benchmarks of speed share: timing, the rows of their table, and the check that answers agree."""

import resource
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import tsmdp_ppl as tp

FUSED_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000"
GRID = np.linspace(0.05, 0.95, 91)
TURNS = 5  # The two sides take turns, since the speed of a shared core drifts. The best of each counts.


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The least time of a few, since the cores are shared, and the result."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - began)
    return min(times), result


def show(work: str, first: float, ours: float, theirs: float, unit: str, beside: str) -> None:
    """Print a row. `first` is the seconds of a call that compiles, and `ours` and `theirs` are rates."""
    numbers = [f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}" for rate in (ours, theirs, ours / theirs)]
    print(
        f"| {work} | {first:.1f} s | {numbers[0]} {unit} | {numbers[1]}, {beside} | {numbers[2]} |",
        flush=True,
    )


def require(agreed: Any, what: str) -> None:
    if not agreed:
        raise SystemExit(f"the answers disagree: {what}")


def run(learner: tp.Learner, truth: tp.MDP, horizon: int, seeds: int) -> tuple[float, float, Any]:
    """The seconds for compiling, the seconds for running, and the runs."""
    compiling, _ = timed(lambda: tp.simulate(learner, truth, horizon=1, seeds=1))
    return compiling, *timed(lambda: tp.simulate(learner, truth, horizon=horizon, seeds=seeds), repeats=3)


def peak_memory() -> float:
    """Return the most GiB that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
