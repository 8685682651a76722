"""`simulate`: its arguments, and its warnings."""

import collections
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import xarray as xr

from tsmdp_ppl._base.checks import require_memory, whole_number
from tsmdp_ppl._base.errors import TSMDPError, warn
from tsmdp_ppl._base.mdp import MDP
from tsmdp_ppl._base.precision import float64
from tsmdp_ppl._drivers.progress import TRUTH_STREAM
from tsmdp_ppl._drivers.results import Outcome, as_dataset
from tsmdp_ppl._drivers.seeds import play_seeds
from tsmdp_ppl._drivers.world import make_world
from tsmdp_ppl._learners.base import Learner, require_learner
from tsmdp_ppl._learners.epochs import Return

_MAX_HORIZON = 2**53


def simulate(
    learner: Learner,
    truth: MDP | None,
    *,
    horizon: int,
    seeds: int | Iterable[int],
    workers: int | None = None,
    batch: int | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Run a learner on a true MDP, once for each seed.

    Args:
        learner: such as `TSMDP(mdp)`.
        truth: the MDP that is played. `None` draws one from the prior for each seed.
        horizon: the number of steps.
        seeds: a count n, meaning 0..n-1, or a list. A seed's result does not depend on the others.
        workers: threads to run seeds on. The default is one for each core.
        batch: seeds to advance together, under `vmap`. The default is 1 on the CPU, where that is fastest,
            and up to 4,096 on an accelerator.
        progress: whether to show a progress bar. The default shows one in a terminal or a notebook.

    Returns:
        `regret`, `suboptimal_steps`, `gap_regret` and `epochs` by `(seed, time)`, and for each seed its
        final `counts` and the sampler's health.
    """
    runs, concerns = simulate_quietly(
        learner, truth, horizon, seeds, workers=workers, batch=batch, progress=progress
    )
    for concern in concerns:
        warn(concern)
    return runs


@float64
def simulate_quietly(
    learner: Learner,
    truth: MDP | None,
    horizon: int,
    seeds: Any,
    *,
    workers: int | None,
    batch: int | None = None,
    progress: bool | None = False,
) -> tuple[xr.Dataset, list[str]]:
    """`simulate`, with its warnings as a list."""
    require_learner("simulate", learner)
    mdp, times = learner.mdp, checkpoints(whole_number("horizon", horizon, low=1, high=_MAX_HORIZON))
    seed_list = checked_seeds(seeds, numbers_each=4 * len(times) + mdp.next_states.size * (2 if truth else 6))
    workers = None if workers is None else whole_number("workers", workers, low=1)
    batch = None if batch is None else whole_number("batch", batch, low=1)
    if truth is None:
        truths = [mdp._from_prior(seed, TRUTH_STREAM) for seed in seed_list]
        worlds = [make_world(mdp, drawn) for drawn in truths]
    else:
        truths, worlds = [truth] * len(seed_list), [make_world(mdp, truth)] * len(seed_list)

    jobs = list(zip(seed_list, worlds, strict=True))
    outcomes = play_seeds(learner, jobs, times, workers=workers, batch=batch, progress=progress)
    runs = as_dataset(learner, truths, truth is None, seed_list, times, outcomes)
    return runs, list(_concerns(learner, seed_list, outcomes, int(times[-1])))


def checkpoints(horizon: int) -> np.ndarray:
    """A few hundred times that suit both a linear and a logarithmic axis."""
    decades = len(str(horizon))
    per_decade = min(40, 380 // decades)
    logarithmic = np.round(10 ** (np.arange(decades * per_decade) / per_decade)).astype(np.int64)
    linear = [horizon * percent // 100 for percent in range(1, 101)]
    times = np.unique(np.concatenate([logarithmic, linear, 10 ** np.arange(decades)]))
    return times[(times >= 1) & (times <= horizon)]


def checked_seeds(seeds: Any, numbers_each: int) -> list[int]:
    listed = isinstance(seeds, Iterable) and not isinstance(seeds, str) and getattr(seeds, "ndim", 1) > 0
    given = (
        (seeds if hasattr(seeds, "__len__") else list(seeds))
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


def _concerns(learner: Learner, seeds: list[int], outcomes: list[Outcome], horizon: int) -> Iterator[str]:
    affected: dict[str, list[int]] = collections.defaultdict(list)
    for seed, outcome in zip(seeds, outcomes, strict=True):
        concerns = learner._concerns(outcome.numbers, int(outcome.records[-1, -1]))
        if isinstance(learner._rule, Return) and outcome.numbers["longest_epoch"] >= max(200, horizon / 4):
            concerns.append(
                "the run stalled: one epoch took over a quarter of the horizon without returning to "
                'the start state, and its policy was never revised; use epochs="guarded", or a start state '
                "that every policy returns to"
            )
        for concern in concerns:
            affected[concern].append(seed)
    for concern, where in affected.items():
        listed = ", ".join(map(str, where[:8])) + ", ..." * (len(where) > 8)
        yield f"in {len(where)} of {len(seeds)} seeds ({listed}), {concern}"
    # Trouble that is too rare to stand out in one short run still biases the mean of many.
    pooled = {name: sum(outcome.numbers[name] for outcome in outcomes) for name in outcomes[0].numbers}
    for concern in learner._concerns(pooled, sum(int(outcome.records[-1, -1]) for outcome in outcomes)):
        if concern not in affected:
            yield f"over all seeds together, {concern}"
