"""Measure forecasts and advice under a limit on the built-in fleet, beside the simulators and solvers of the tests."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tsmdp_ppl as tp
from tsmdp_ppl import models

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import crews
import fleet_logs
import forecasts

FLEET, RUNS, WEEKS, SETTLING, TRIALS = models.fleet(), 500, 2000, 200, 2000


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def speed() -> None:
    posterior = tp.fit(FLEET, tp.Log(fleet_logs.history(), FLEET))
    start, rng = np.arange(1000) % 15, np.random.default_rng(0)
    by_hand = seconds(lambda: crews.weeks(forecasts.POLICY.take, np.tile(start, (1000, 1)), 52, rng))
    print(f"1,000 units, 52 steps and 1,000 draws. Unit by unit in NumPy: {by_hand:.2f} s")
    ways: dict[str, Any] = {
        "A policy": {"policy": forecasts.POLICY},
        "A stochastic policy": {"policy": np.tile([0.7, 0.2, 0.1], (15, 1))},
        "The advice under a limit": {"limits": {"jobs": 100}},
    }
    for name, way in ways.items():
        first, again = (
            seconds(lambda way=way: posterior.forecast(start=start, steps=52, **way)) for _ in "12"
        )
        print(f"  {name}: {first:.2f} s at first, then {again:.2f} s, or {again / by_hand:.2f} times that")


def coverage() -> None:
    happened, expected = forecasts.trials(forecasts.on_a_grid(FLEET), TRIALS, 400)
    ranks = forecasts.ranks(happened, expected, np.random.default_rng(0))
    for level in (0.5, 0.95):
        inside, error = (abs(ranks - 0.5) < level / 2).mean(axis=0), (level * (1 - level) / TRIALS) ** 0.5
        shares = ", ".join(
            f"{name} {share:.3f}" for name, share in zip(forecasts.QUANTITIES, inside, strict=True)
        )
        print(f"Inside the {level:.0%} interval: {shares} (standard error {error:.3f})")


def mean_text(costs: np.ndarray) -> str:
    runs = costs[:, SETTLING:].mean(axis=1)
    return f"{runs.mean():.1f} +- {runs.std() / len(runs) ** 0.5:.1f}"


def costs() -> None:
    known = forecasts.prior(crews.known(FLEET))
    fleets, grade = np.tile(crews.NEW, (RUNS, 1)), np.arange(15) % 5
    job, gain = crews.priced_ranking(0.0)
    for jobs in (3, 4, 6):
        least, price = crews.bound(crews.NEW, jobs)
        ours = known.forecast(start=crews.NEW, limits={"jobs": jobs}, steps=WEEKS, draws=RUNS, by_state=False)
        rankings = {"priced": crews.priced_ranking(price), "worst first": (job, grade * (gain > 0))}
        others = {
            name: mean_text(
                crews.weeks(crews.serving(*own, jobs), fleets, WEEKS, np.random.default_rng(0))[0]
            )
            for name, own in rankings.items()
        }
        print(
            f"40 machines, {jobs} jobs: bound {least:.1f}, advise {mean_text(-ours.reward.values)}, {others}"
        )

    def advised(states: np.ndarray) -> Any:
        advice = known.advise(states, limits={"jobs": 1}, explore=False)
        return advice["action"].map(fleet_logs.ACTIONS.index)

    for sites in ([0, 1, 2], [2, 2, 2], [0, 1, 2, 2], [2, 2, 2, 2]):
        best, found = crews.small_fleet(sites, 1, advised)
        print(f"Sites {sites}, 1 job: optimum {best:.3f}, advise {found:.3f}, {found / best - 1:.2%} more")


if __name__ == "__main__":
    speed()
    coverage()
    costs()
