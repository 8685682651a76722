"""`simulate`: its arguments, and its warnings."""

import collections
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from tsmdp_ppl._io.runs_file import Outcome, as_dataset
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._learners.base import Learner, require_learner
from tsmdp_ppl._model.mdp import MDP
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._run.concerns import checked_learner, concerns
from tsmdp_ppl._run.environment import environments_of
from tsmdp_ppl._run.scenario import Scenario, Truth, make_scenario
from tsmdp_ppl._run.seeds import Job, Player
from tsmdp_ppl._util.checks import memory_limit, require_memory, whole_number
from tsmdp_ppl._util.errors import TSMDPError, warn

MAX_HORIZON = 10**14  # months, for the fastest learner


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the result of the seeds that had finished."""

    def __init__(self, runs: xr.Dataset, concerns: list[str]) -> None:
        super().__init__()
        self.runs, self.concerns = runs, concerns


def simulate(
    learner: Learner,
    truth: Truth,
    *,
    horizon: int,
    seeds: int | Iterable[int],
    delay: int = 0,
    workers: int | None = None,
    batch: int | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Run a learner on a true MDP, once for each seed.

    Args:
        learner: such as `TSMDP(mdp)`.
        truth: the MDP that is played. With a `ParametricMDP`, each seed draws one from its prior, and with
            `None` from the learner's. `{0: first, 5000: second}` changes from one to another after so many steps.
        horizon: the number of steps.
        seeds: a count n, meaning 0..n-1, or a list. A seed's result does not depend on the others.
        delay: the learner sees its state at once, and learns from each transition so many steps later.
        workers: threads to run seeds on. The default is one for each core.
        batch: seeds to advance together, under `vmap`. The default is 1 on the CPU, where taking turns is fastest,
            and up to 4,096 on an accelerator.
        progress: whether to show a progress bar. The default shows one in a terminal or a notebook, and
            elsewhere a line a minute while over ten minutes are left.

    Returns:
        `regret`, `suboptimal_steps`, `gap_regret` and `epochs` by `(seed, time)`, and for each seed its
        final `counts` and the sampler's health.
    """
    runs, found = simulate_quietly(
        learner, truth, horizon, seeds, delay=delay, workers=workers, batch=batch, progress=progress
    )
    for concern in found:
        warn(concern)
    return runs


@float64
def simulate_quietly(
    learner: Learner,
    truth: Truth,
    horizon: int,
    seeds: Any,
    *,
    delay: int = 0,
    workers: int | None,
    batch: int | None = None,
    progress: bool | None = False,
) -> tuple[xr.Dataset, list[str]]:
    """Do what `simulate` does, and return its warnings as a list."""
    require_learner("simulate", learner)
    family, horizon = family_of(learner.mdp), whole_number("horizon", horizon, low=1, high=MAX_HORIZON)
    times, scenario = checkpoints(horizon), make_scenario(learner, truth, horizon, delay)
    tables = 2 * family.layout.next_states.size
    if scenario.is_drawn:
        stages = (family.layout.length or 0) * family.layout.allowed.size
        tables = len(scenario.starts) * (3 * tables + 6 * stages)
    seed_list = checked_seeds(seeds, numbers_each=4 * len(times) + tables)
    workers = None if workers is None else whole_number("workers", workers, low=1)
    batch = None if batch is None else whole_number("batch", batch, low=1)
    truths = {seed: scenario.truths(seed) for seed in seed_list}
    learner = checked_learner(learner, scenario, truths)
    player = Player(learner, scenario, times, len(seed_list), batch, progress)
    first = player.compile(truths[seed_list[0]])
    jobs = [
        Job(seed, (environments_of(family, own) if number and scenario.is_drawn else first)(seed))
        for number, (seed, own) in enumerate(truths.items())
    ]

    def result() -> tuple[xr.Dataset, list[str]]:
        return reported(learner, scenario, [truths[outcome.seed] for outcome in outcomes], times, outcomes)

    outcomes: list[Outcome] = []
    try:
        player.play_all(jobs, workers, finished=outcomes)
    except KeyboardInterrupt:
        if outcomes:
            raise Interrupted(*result()) from None
        raise
    return result()


def reported(
    learner: Learner,
    scenario: Scenario,
    truths: list[tuple[MDP, ...]],
    times: np.ndarray,
    outcomes: list[Outcome],
) -> tuple[xr.Dataset, list[str]]:
    """Return the dataset of these outcomes, and its warnings."""
    runs = as_dataset(
        learner, truths, scenario.stated(family_of(learner.mdp)), scenario.starts, times, outcomes
    )
    runs.attrs |= {"delay": scenario.delay} if scenario.delay else {}
    return runs, list(concerns(learner, outcomes, int(times[-1])))


def checkpoints(horizon: int) -> np.ndarray:
    """Return a few hundred times that suit both a linear and a logarithmic axis."""
    decades = len(str(horizon))
    per_decade = min(40, 380 // decades)
    logarithmic = np.round(10 ** (np.arange(decades * per_decade) / per_decade)).astype(np.int64)
    linear = [horizon * percent // 100 for percent in range(1, 101)]
    times = np.unique(np.concatenate([logarithmic, linear, 10 ** np.arange(decades)]))
    return times[(times >= 1) & (times <= horizon)]


def checked_seeds(seeds: Any, numbers_each: int) -> list[int]:
    listed = isinstance(seeds, Iterable) and not isinstance(seeds, str) and getattr(seeds, "ndim", 1) > 0
    given = (
        (
            seeds
            if hasattr(seeds, "__len__")
            else list(itertools.islice(seeds, int(memory_limit() / numbers_each)))
        )
        if listed
        else range(whole_number("seeds", seeds))
    )
    require_memory(len(given) * numbers_each, f"the results of {len(given):,} seeds", "run fewer at a time")
    chosen = [whole_number("a seed", seed) for seed in given]
    if not chosen:
        raise TSMDPError("seeds must be a count of at least 1, or a list of seeds such as [0]")
    seed, times = collections.Counter(chosen).most_common(1)[0]
    if times > 1:
        raise TSMDPError(f"seed {seed} is listed {times} times, which would understate the standard error")
    return chosen
