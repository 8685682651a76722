"""Algorithm 1 of Gopalan and Mannor (2015): draw, plan, and play until the epoch ends.

This is its only text. On plain arrays, `repeat` and `when` are Python's own loop and test, around three compiled
programs that each advance a block of runs. Under `jit` they are JAX's, and the whole becomes one program.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from tsmdp_ppl._jax.blocks import unpack
from tsmdp_ppl._jax.flow import repeat, when


class Run(NamedTuple):
    """All that one run carries, or a block of runs."""

    memory: Any  # the learner's state
    evidence: Any  # a `History`
    key: Any  # [2] the raw key of the next draw
    plan: Any  # this epoch's
    drawn: Any  # what is reported of its draw
    fault: Any  # [] 0, or why the run has stopped
    clock: Any
    position: Any  # whatever the system that is controlled keeps


class Programs(NamedTuple):
    """The first two act only on the runs that are `due` for a new epoch."""

    draw: Callable[..., Any]  # (due, memory, evidence, key) -> memory, tables, drawn, fault
    plan: Callable[..., Any]  # (due, tables, last plan) -> plan
    play: Any  # (run, stop) -> run, by `play_epoch`


def run_until(programs: Programs, run: Run, stop: Any) -> Run:
    def epoch(run: Run) -> Run:
        due = unpack(run.clock).ended & is_going(run, stop)
        run = when(due.any(), functools.partial(begin_epoch, programs, due), run)
        return programs.play(run, stop)  # 3. Repeat until t = t_k.

    return repeat(lambda run: is_going(run, stop).any() & ~run.fault.any(), epoch, run)


def begin_epoch(programs: Programs, due: Any, run: Run) -> Run:
    memory, tables, drawn, fault = programs.draw(due, run.memory, run.evidence, run.key)  # 1. Draw theta_k.
    plan = programs.plan(due, tables, run.plan)  # 2. Set C_k to its optimal policy.
    return run._replace(memory=memory, plan=plan, drawn=drawn, fault=fault)


def play_epoch(system: Any, run: Run, stop: Any) -> Run:
    def play(run: Run) -> Run:
        action = system.action(run)  # 3(a). Play C_k(S_t).
        run, step = system.step(run, action)  # 3(b). Observe S_t+1.
        return system.update(run, step)  # 3(c). Add it to the evidence.  3(d). Advance t.

    return repeat(lambda run: ~run.clock.ended & is_going(run, stop), play, run)


def is_going(run: Run, stop: Any) -> Any:
    return unpack(run.clock).time < stop
