"""Play many seeds to the horizon: in chunks, on threads, and in batches under `vmap`."""

import concurrent.futures
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from tsmdp_ppl._io.runs_file import Outcome
from tsmdp_ppl._learners.base import Learner, numbers_to_plan
from tsmdp_ppl._learners.diagnostics import fault_error, health_of
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._run import loop
from tsmdp_ppl._run.environment import Environment, blank_environment
from tsmdp_ppl._run.recorder import BLOCK
from tsmdp_ppl._run.scenario import Scenario
from tsmdp_ppl._util import flow
from tsmdp_ppl._util.checks import require_memory
from tsmdp_ppl._util.machine import cores
from tsmdp_ppl._util.precision import float64
from tsmdp_ppl._util.progress_bar import progress_bar

# Ctrl-C and the progress bar are served between chunks.
_CHUNK_SECONDS = 0.2
_FIRST_CHUNK = 16
_WORKING_COPIES = 4
# In a batch, every run waits for the longest stretch.
_STRETCH_IN_A_BATCH = 16


class Job(NamedTuple):
    seed: int
    environments: list[Environment]  # by phase


class Player:
    """Compiles the loop for this many seeds, of which `batch` at a time go through one call."""

    def __init__(
        self,
        learner: Learner,
        scenario: Scenario,
        times: np.ndarray,
        seeds: int,
        batch: int | None,
        shown: bool | None,
    ) -> None:
        blank, self._delay = blank_environment(family_of(learner.mdp)), min(scenario.delay, int(times[-1]))
        self._changes, self._ends = scenario.changes, [*scenario.starts[1:], int(times[-1])]
        require_memory(50 * self._delay, f"a delay of {self._delay:,} steps", "use a shorter one")
        example = loop.start(learner, 0, blank, self._delay, self._changes), blank
        held = _WORKING_COPIES * sum(map(np.size, jax.tree.leaves(example))) + numbers_to_plan(learner)
        self._size = size = min(seeds, batch or flow.batch_size(held))
        if size > 1:
            require_memory(size * held, f"a batch of {size:,} seeds", "use a smaller batch")
        checkpoints = np.pad(times, (0, loop.MAX_CHECKPOINTS - len(times)), mode="edge")
        chunk = loop.Chunk(checkpoints, np.int64(0), np.int64(_STRETCH_IN_A_BATCH if size > 1 else BLOCK))
        self._advance, self._chunk = loop.compiled(learner, size > 1), jax.device_put(chunk)
        self._advance.prepare(*_stacked([example] * size), chunk, shown=shown)
        self._learner, self._times, self._shown = learner, times, shown
        self._interrupted, self._lock = threading.Event(), threading.Lock()
        # Stretches in the first chunk of a seed: what the seeds before it could do in the time of one chunk.
        self._opening = _FIRST_CHUNK

    def play_all(self, jobs: Sequence[Job], workers: int | None, finished: list[Outcome]) -> None:
        """Add an outcome to `finished` for each seed, or after Ctrl-C for those that got to the end."""
        # An accelerator runs one batch at a time, however many threads feed it.
        threads, size = workers or (cores() if flow.on_cpu() else 1), self._size
        with (
            progress_bar(len(jobs) * int(self._times[-1]), self._shown) as bar,
            concurrent.futures.ThreadPoolExecutor(threads) as pool,
        ):
            futures: list[concurrent.futures.Future[list[Outcome]]] = []
            try:
                futures += (
                    pool.submit(self._play, jobs[at : at + size], bar) for at in range(0, len(jobs), size)
                )
                for future in futures:
                    _wait_for(future)
            finally:
                self._interrupted.set()
                pool.shutdown(cancel_futures=True)
                for future in futures:
                    if not future.cancelled() and future.exception() is None:
                        finished += future.result()

    @float64
    def watch(self, job: Job, see: Callable[[loop.Run], None]) -> Outcome:
        """Play one seed a stretch at a time, so that `see` is shown every epoch."""
        with progress_bar(int(self._times[-1]), self._shown) as bar:
            return self._play([job], bar, see)[0]

    @float64
    def _play(
        self, jobs: Sequence[Job], bar: tqdm, see: Callable[[loop.Run], None] | None = None
    ) -> list[Outcome]:
        # A short last batch is filled up with copies, which saves compiling another size.
        filled = [*jobs, *[jobs[-1]] * (self._size - len(jobs))]
        runs = [
            loop.start(self._learner, job.seed, job.environments[0], self._delay, self._changes)
            for job in filled
        ]
        done, stretches, opening = 0, 1 if see else self._opening, True
        for phase, end in enumerate(self._ends):
            current = [job.environments[phase] for job in filled]
            run, environment = _stacked(
                [(loop.entered(self._learner, *pair), pair[1]) for pair in zip(runs, current, strict=True)]
            )
            while done < len(jobs) * end:
                began, before = time.perf_counter(), done
                chunk = self._chunk._replace(stretches=np.int64(stretches), stop=np.int64(end))
                run = self._advance(run, environment, chunk)
                done = sum(np.asarray(run.agent.clock.time).ravel()[: len(jobs)].tolist())
                self._require_going(run, filled)
                with self._lock:
                    bar.update(done - before)
                if see:
                    see(run)
                    continue
                growth = min(8, _CHUNK_SECONDS / (time.perf_counter() - began))
                # A chunk that a change of truth cut short says nothing of how long a whole one takes.
                if growth < 1 or done < len(jobs) * end or end == self._ends[-1]:
                    stretches = max(1, int(stretches * growth))
                if opening:
                    self._opening, opening = min(stretches, 2**20), False
            runs = self._unstacked(run)
        return [self._outcome(run, job) for run, job in zip(runs, jobs, strict=False)]

    def _require_going(self, run: loop.Run, jobs: Sequence[Job]) -> None:
        if (faults := np.asarray(run.position.fault)).any():
            at = int(np.argmax(faults != 0))
            agent = self._unstacked(run)[at].agent
            raise fault_error(self._learner, agent, faults.ravel()[at], f"seed {jobs[at].seed}, ")
        if self._interrupted.is_set():
            raise concurrent.futures.CancelledError

    def _unstacked(self, run: loop.Run) -> list[loop.Run]:
        leaves, structure = jax.tree.flatten(run)
        arrays = [np.asarray(leaf) for leaf in leaves]
        rows = zip(*arrays, strict=True) if self._size > 1 else [arrays]
        return [jax.tree.unflatten(structure, row) for row in rows]

    def _outcome(self, run: loop.Run, job: Job) -> Outcome:
        clock = run.agent.clock
        return Outcome(
            seed=job.seed,
            gains=np.array([environment.gain for environment in job.environments]),
            records=np.array(run.records[: len(self._times)]),
            history=run.agent.history,
            numbers={
                "epochs_cut": int(clock.cut),
                "longest_epoch": int(max(clock.longest_length, clock.length)),
                **health_of(run.agent),
            },
        )


def _stacked(started: list[tuple[loop.Run, Environment]]) -> tuple[loop.Run, Environment]:
    if len(started) == 1:
        return started[0][0], jax.device_put(started[0][1])
    return jax.device_put(jax.tree.map(lambda *leaves: np.stack(leaves), *started))


def _wait_for(future: concurrent.futures.Future[list[Outcome]]) -> list[Outcome]:
    # Only a real signal wakes a wait without a timeout, and an interrupt from a notebook may not be one.
    while not future.done():
        concurrent.futures.wait([future], timeout=_CHUNK_SECONDS)
    return future.result()
