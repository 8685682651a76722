"""Play many seeds to the horizon: in chunks, on threads, and in batches under `vmap`."""

import concurrent.futures
import os
import sys
import threading
import time
from collections.abc import Sequence

import jax
import numpy as np
from tqdm import tqdm

from tsmdp_ppl._base import flow
from tsmdp_ppl._base.checks import require_memory
from tsmdp_ppl._base.precision import float64
from tsmdp_ppl._drivers import loop
from tsmdp_ppl._drivers.progress import raise_on_fault
from tsmdp_ppl._drivers.results import Outcome
from tsmdp_ppl._drivers.world import World
from tsmdp_ppl._learners.base import Learner

# Ctrl-C and the progress bar are served between chunks.
_CHUNK_SECONDS = 0.2
_FIRST_CHUNK = 16
_WORKING_COPIES = 4


def play_seeds(
    learner: Learner,
    jobs: Sequence[tuple[int, World]],
    times: np.ndarray,
    *,
    workers: int | None,
    batch: int | None,
    progress: bool | None,
) -> list[Outcome]:
    """One outcome for each seed and its world. `batch` of them at a time go through one compiled call."""
    first = loop.start(learner, 0), jobs[0][1]
    held = _WORKING_COPIES * sum(map(np.size, jax.tree.leaves(first))) + learner._numbers_to_plan()
    size = min(len(jobs), batch or flow.batch_size(held))
    if size > 1:
        require_memory(size * held, f"a batch of {size:,} seeds", "use a smaller batch")
    # An accelerator runs one batch at a time, however many threads feed it.
    threads = workers or (cores() if flow.on_cpu() else 1)
    with (
        progress_bar(len(jobs) * int(times[-1]), progress) as bar,
        concurrent.futures.ThreadPoolExecutor(threads) as pool,
    ):
        player = _Player(learner, loop.compiled(learner, *_stacked([first] * size)), size, times, bar)
        try:
            futures = [pool.submit(player.play, jobs[at : at + size]) for at in range(0, len(jobs), size)]
            return [outcome for future in futures for outcome in _wait_for(future)]
        finally:
            player.interrupted.set()
            pool.shutdown(cancel_futures=True)


class _Player:
    def __init__(
        self, learner: Learner, advance: loop.Advance, size: int, times: np.ndarray, bar: tqdm
    ) -> None:
        self.interrupted = threading.Event()
        self._learner, self._advance, self._size, self._times, self._bar = learner, advance, size, times, bar
        self._checkpoints = jax.device_put(np.pad(times, (0, loop.MAX_CHECKPOINTS - len(times)), mode="edge"))
        self._lock = threading.Lock()
        # Stretches in the first chunk of a seed: what the seeds before it could do in the time of one chunk.
        self._opening = _FIRST_CHUNK

    @float64
    def play(self, jobs: Sequence[tuple[int, World]]) -> list[Outcome]:
        started = [(loop.start(self._learner, seed), world) for seed, world in jobs]
        # A short last batch is filled up with copies, which saves compiling another size.
        run, world = _stacked(started + started[-1:] * (self._size - len(jobs)))
        done, stretches, opening = 0, self._opening, True
        while done < len(jobs) * int(self._times[-1]):
            began, before = time.perf_counter(), done
            run = self._advance(run, world, self._checkpoints, np.int64(stretches))
            done = sum(np.asarray(run.progress.clock.time).ravel()[: len(jobs)].tolist())
            if (faults := np.asarray(run.fault)).any():
                at = int(np.argmax(faults != 0))
                raise_on_fault(self._learner, self._unstacked(run)[at].progress, f"seed {jobs[at][0]}, ")
            with self._lock:
                self._bar.update(done - before)
            if self.interrupted.is_set():
                raise concurrent.futures.CancelledError
            stretches = max(1, int(stretches * min(8, _CHUNK_SECONDS / (time.perf_counter() - began))))
            if opening:
                self._opening, opening = min(stretches, 2**20), False
        runs = self._unstacked(run)
        return [self._outcome(runs[at], world) for at, (_, world) in enumerate(jobs)]

    def _unstacked(self, run: loop.Run) -> list[loop.Run]:
        leaves, structure = jax.tree.flatten(run)
        arrays = [np.asarray(leaf) for leaf in leaves]
        rows = zip(*arrays, strict=True) if self._size > 1 else [arrays]
        return [jax.tree.unflatten(structure, row) for row in rows]

    def _outcome(self, run: loop.Run, world: World) -> Outcome:
        clock = run.progress.clock
        return Outcome(
            records=np.array(run.records[: len(self._times)]),
            counts=np.asarray(run.progress.history.counts),
            rewards=run.progress.history.rewards,
            numbers={
                "optimal_gain": float(world.gain),
                "epochs_cut": int(clock.cut),
                "longest_epoch": int(max(clock.longest_length, clock.length)),
                **self._learner._health(run.progress.memory),
            },
        )


def _stacked(started: list[tuple[loop.Run, World]]) -> tuple[loop.Run, World]:
    if len(started) == 1:
        return started[0]
    return jax.device_put(jax.tree.map(lambda *leaves: np.stack(leaves), *started))


def _wait_for(future: concurrent.futures.Future[list[Outcome]]) -> list[Outcome]:
    # Only a real signal wakes a wait without a timeout, and an interrupt from a notebook may not be one.
    while not future.done():
        concurrent.futures.wait([future], timeout=_CHUNK_SECONDS)
    return future.result()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def progress_bar(total: int, shown: bool | None) -> tqdm:
    if shown is None:
        shown = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(total=total, unit=" steps", unit_scale=True, leave=False, disable=not shown)
