"""Play many seeds to the horizon: in blocks, and on threads."""

import concurrent.futures
import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from tsmdp_ppl._algorithm import Programs, Run, run_until
from tsmdp_ppl._io.runs_file import Outcome
from tsmdp_ppl._jax import flow
from tsmdp_ppl._jax.blocks import Lanes, block_of, unpack
from tsmdp_ppl._jax.keys import numbered_words
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._jax.trees import Static, picked, to_numpy
from tsmdp_ppl._learners.base import Learner, first_state, rule_of, strategy_of
from tsmdp_ppl._learners.clock import first_clock
from tsmdp_ppl._learners.diagnostics import fault_error, health_of
from tsmdp_ppl._learners.known_rewards import needs_truth
from tsmdp_ppl._model.data import empty_history
from tsmdp_ppl._model.mdp import MDP, layout_of
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._run import programs
from tsmdp_ppl._run.environment import Environment, blank_environment, environments_of
from tsmdp_ppl._run.scenario import Scenario
from tsmdp_ppl._run.simulator import MAX_CHECKPOINTS, NOISE_STEPS, Course, first_position
from tsmdp_ppl._util.checks import require_memory
from tsmdp_ppl._util.errors import Fault, TSMDPError
from tsmdp_ppl._util.machine import cores
from tsmdp_ppl._util.progress_bar import progress_bar
from tsmdp_ppl._util.threads import on_threads
from tsmdp_ppl._util.users_code import is_library

# Ctrl-C and the progress bar are served between calls.
_CALL_SECONDS = 0.2
_FIRST_STEPS = 16
_WORKING_COPIES = 4
# The most steps in one call of `play`. Under `vmap`, every run of the whole program waits for the longest call.
_STEPS_APART, _STEPS_TOGETHER = 2**17, 16
_WINDOW = 128  # steps whose noise a call of `play` makes at once
_NEVER = 2**62  # the time of the runs that only fill a block up


class Job(NamedTuple):
    seed: int
    environments: list[Environment]  # by phase


class Player:
    """Holds the programs for one learner and one scenario.

    Args:
        batch: how many seeds go through a call under `vmap`. None leaves that to the device.
        watcher: is shown a run before and after each call of `play`. The run then keeps a trail of its steps.
    """

    def __init__(
        self,
        learner: Learner,
        scenario: Scenario,
        times: np.ndarray,
        seeds: int,
        batch: int | None,
        shown: bool | None,
        watcher: Callable[[Run, Run], None] | None = None,
    ) -> None:
        family, self._learner, self._strategy = family_of(learner.mdp), learner, strategy_of(learner)
        self._times, self._shown, self._watcher = times, shown, watcher
        self._delay, self._ends = min(scenario.delay, int(times[-1])), [*scenario.starts[1:], int(times[-1])]
        require_memory(50 * self._delay, f"a delay of {self._delay:,} steps", "use a shorter one")
        self._memory, self._blank = (
            first_state(learner, scenario.changes),
            Job(0, [blank_environment(family)]),
        )
        common = Run._make(
            [self._memory, empty_history(family), None, self._strategy.first_plan, None, 0, None, None]
        )
        example = (
            common,
            self._blank,
            first_position(family.layout, 0, self._blank.environments[0], self._delay, False),
        )
        held = _WORKING_COPIES * sum(map(np.size, jax.tree.leaves(example))) + self._strategy.numbers_held
        self._is_whole = watcher is None and programs.is_compiled_whole(learner)
        if (size := min(seeds, batch or flow.batch_size(held))) > 1:
            require_memory(size * held, f"a batch of {size:,} seeds", "use a smaller batch")
            self._lanes = Lanes(size, together=True)
        else:
            self._lanes = Lanes() if self._is_whole else programs.lanes_for(family.layout, self._memory)
        self._common = Run._make(block_of([field], self._lanes.width) for field in common)
        longest = _STEPS_TOGETHER if self._is_whole and size > 1 else NOISE_STEPS if watcher else _STEPS_APART
        drawer, rule = self._strategy.drawer, rule_of(learner)
        # A user's rule may hide state from `==`, so its program is its own.
        named = Static((0 if is_library(type(rule).__module__) else id(rule), rule))
        checkpoints = np.pad(times, (0, MAX_CHECKPOINTS - len(times)), mode="edge")
        arrays, window = (
            jax.device_put((checkpoints, np.int64(longest))),
            Static(NOISE_STEPS if self._is_whole else _WINDOW),
        )
        self._course = Course(
            drawer if drawer.observes else None, family.layout, named, arrays[0], arrays[1], window
        )
        self._interrupted, self._lock = threading.Event(), threading.Lock()
        self._opening = (
            _FIRST_STEPS  # the steps in a block's first call: what the last block did in `_CALL_SECONDS`
        )

    def compile(self, truths: Sequence[MDP]) -> Callable[[int], list[Environment]]:
        """Compile the programs, and return `environments_of` the truths, which compiles the planner to solve them."""
        run, environment = self._entered(self._first_runs([self._blank]), [self._blank], 0)
        rest, stop, others = (self._course, self._lanes, environment), np.int64(0), []
        with concurrent.futures.ThreadPoolExecutor(1) as helper:

            def meanwhile() -> None:
                others.append(helper.submit(float64(environments_of), family_of(self._learner.mdp), truths))
                if not self._is_whole:
                    others.append(
                        helper.submit(float64(programs.play.prepare), *rest, self._for_play(run), stop)
                    )

            options: Any = {"shown": self._shown, "meanwhile": meanwhile}
            if self._is_whole:
                self._whole = programs.whole.prepare(*self._strategy[:2], *rest, run, stop, **options)
            else:
                self._separate = programs.Separate(self._strategy, self._lanes, run, **options)
                self._play: Any = others[1].result()
        return others[0].result()

    def play_all(self, jobs: Sequence[Job], workers: int | None, finished: list[Outcome]) -> None:
        """Add an outcome to `finished` for each seed, or after Ctrl-C for those that got to the end."""
        # An accelerator runs one batch at a time, however many threads feed it.
        threads, size = workers or (cores() if flow.on_cpu() else 1), self._lanes.width
        if not self._lanes.together:
            # Every thread gets as many blocks, which are as full as that allows.
            size = math.ceil(len(jobs) / (threads * math.ceil(len(jobs) / (threads * size))))
        blocks = [jobs[at : at + size] for at in range(0, len(jobs), size)]
        with progress_bar(len(jobs) * int(self._times[-1]), self._shown) as bar:
            on_threads(
                lambda block: self._run(block, bar), blocks, threads, self._interrupted, finished.extend
            )

    @float64
    def _run(self, jobs: Sequence[Job], bar: tqdm) -> list[Outcome]:
        run, done = self._first_runs(jobs), 0

        def reported(run: Run) -> Run:
            nonlocal done
            before, done = done, int(unpack(run.clock).time[: len(jobs)].sum())
            with self._lock:
                bar.update(done - before)
            if self._interrupted.is_set():
                raise concurrent.futures.CancelledError
            return run._replace(fault=np.asarray(run.fault))

        for phase, end in enumerate(self._ends):
            run, environment = self._entered(run, jobs, phase)
            advance = self._as_whole if self._is_whole else self._in_parts
            run = advance(run, environment, np.int64(end), reported)
            if run.fault.any():
                at = int(np.argmax(run.fault != 0))
                where = f"seed {jobs[at].seed}, epoch {unpack(run.clock).epochs[at]}"
                raise fault_error(self._learner, picked(unpack(run.memory), at), run.fault[at], where)
        last = Run._make(map(unpack, run._replace(plan=None, drawn=None, key=None)))
        return [self._outcome(picked(last, at), job) for at, job in enumerate(jobs)]

    def _in_parts(self, run: Run, environment: Any, end: Any, reported: Callable[[Run], Run]) -> Run:
        environment, stop = jax.device_put((environment, end))

        def play(run: Run, _: Any) -> Run:
            after = self._play(self._course, self._lanes, environment, self._for_play(run), stop)
            after = after._replace(memory=run.memory if after.memory is None else after.memory, plan=run.plan)
            if self._watcher:
                self._watcher(run, after)
            return reported(after)

        return run_until(Programs(self._separate.draw, self._separate.plan, play), run, end)

    def _as_whole(self, run: Run, environment: Any, end: Any, reported: Callable[[Run], Run]) -> Run:
        steps = self._opening
        while (now := unpack(run.clock).time.min()) < end and not run.fault.any():
            began, stop = time.perf_counter(), min(end, now + steps)
            run = reported(
                self._whole(*self._strategy[:2], self._course, self._lanes, environment, run, stop)
            )
            growth = min(8, _CALL_SECONDS / (time.perf_counter() - began))
            # A call that reached the end says nothing of how long a full one takes.
            steps = max(1, int((stop - now) * growth), steps * (stop == end and growth >= 1))
            if not now:
                self._opening = min(steps, 2**24)
        return run

    def _for_play(self, run: Run) -> Run:
        """Leave out what `play` does not read, so that all learners share its program."""
        return run._replace(memory=None if self._course.observer is None else run.memory, drawn=None)

    def _first_runs(self, jobs: Sequence[Job]) -> Run:
        layout, width, trail = layout_of(self._learner.mdp), self._lanes.width, bool(self._watcher)
        positions = [
            first_position(layout, job.seed, job.environments[0], self._delay, trail) for job in jobs
        ]
        keys = numbered_words(
            np.array([position.learner_words for position in positions]).T, np.zeros(len(jobs), int)
        )
        clock = first_clock(layout)
        clocks = [clock] * len(jobs) + [clock._replace(time=_NEVER)] * (len(jobs) < width)  # type: ignore[arg-type]
        key, clock, position = (block_of(list(part), width) for part in (keys, clocks, positions))
        return self._common._replace(key=key, clock=clock, position=position)

    def _entered(self, run: Run, jobs: Sequence[Job], phase: int) -> tuple[Run, Any]:
        """Return the run and its block of environments, once the truths of this phase hold."""
        current, width = [job.environments[phase] for job in jobs], self._lanes.width
        if needs_truth(self._learner):
            states = (picked(unpack(run.memory), at) for at in range(len(jobs)))
            memories = [
                self._strategy.told(s, own.rewards[..., 0]) for s, own in zip(states, current, strict=True)
            ]
            run = run._replace(memory=block_of(memories, width))
        return run, block_of(current, width)

    def _outcome(self, run: Run, job: Job) -> Outcome:
        clock, health = run.clock, health_of(self._learner, run.memory)
        if health.get("disagreements"):
            raise TSMDPError(f"seed {job.seed}: its earlier draws lacked a mode; {Fault.MANY_MODES.message}")
        return Outcome(
            seed=job.seed,
            gains=np.array([environment.gain for environment in job.environments]),
            records=np.array(run.position.records[: len(self._times)]),
            history=to_numpy(run.evidence),
            numbers={
                "epochs_cut": int(clock.cut),
                "longest_epoch": int(max(clock.longest_length, clock.length)),
                **health,
            },
        )
