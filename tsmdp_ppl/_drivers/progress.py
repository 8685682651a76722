"""A learner's progress through its epochs. Both drivers advance it with these functions alone."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from tsmdp_ppl._base.errors import Fault, TSMDPError
from tsmdp_ppl._base.mdp import describe
from tsmdp_ppl._base.precision import as_key, seed_words, to_numpy
from tsmdp_ppl._learners.base import History, Learner, Step
from tsmdp_ppl._learners.epochs import Epoch

# A seed's independent random streams.
LEARNER_STREAM, ENVIRONMENT_STREAM, TRUTH_STREAM = range(3)


class Clock(NamedTuple):
    time: Array
    epochs: Array  # begun
    length: Array  # of this epoch, so far
    previous_length: Array
    longest_length: Array  # among the earlier epochs
    cut: Array  # epochs that ended away from the start state
    ended: Array  # a new epoch must begin before the next step


class Progress(NamedTuple):
    memory: Any  # the learner's own state
    policy: Array  # [S]
    history: History
    visits_before: Array  # [S, A] when this epoch began
    clock: Clock
    key: Any  # [2] raw words; with the epoch's number, they give the epoch's key


def start(learner: Learner, seed: int) -> Progress:
    if "start" not in learner._cache:
        shape = learner.mdp._layout.shape
        counts, visits, policy = (jnp.zeros(shape[:axes], dtype=int) for axes in (3, 2, 1))
        clock = Clock._make([0] * (len(Clock._fields) - 1) + [True])
        blank = Progress(learner.start(), policy, History(counts, visits), visits, clock, None)
        # Through NumPy, so that no leaf is weakly typed and every later state has these same types.
        learner._cache["start"] = to_numpy(blank)
    return learner._cache["start"]._replace(key=seed_words(seed, LEARNER_STREAM))


def numbered_key(words: Array, number: Array) -> Array:
    """A stream's key for any 64-bit `number`; `fold_in` alone would drop the high bits."""
    return jax.random.fold_in(as_key(words ^ (number >> 32).astype(jnp.uint32)), number)


def begin_epoch(learner: Learner, progress: Progress) -> Progress:
    clock = progress.clock
    memory, policy = learner.begin_epoch(
        progress.memory, progress.history, numbered_key(progress.key, clock.epochs)
    )
    clock = clock._replace(
        epochs=clock.epochs + 1,
        length=jnp.zeros_like(clock.length),
        previous_length=jnp.where(clock.length > 0, clock.length, clock.previous_length),
        longest_length=jnp.maximum(clock.longest_length, clock.length),
        ended=jnp.array(False),
    )
    return progress._replace(memory=memory, policy=policy, visits_before=progress.history.visits, clock=clock)


def observe(learner: Learner, progress: Progress, step: Step) -> Progress:
    row, clock, start_state = (step.state, step.action), progress.clock, learner.mdp.start_state
    visits = progress.history.visits[row] + 1
    history = History(
        counts=_set(progress.history.counts, (*row, step.slot), progress.history.counts[*row, step.slot] + 1),
        visits=_set(progress.history.visits, row, visits),
    )
    epoch = Epoch(
        time=clock.time + 1,
        length=clock.length + 1,
        previous_length=clock.previous_length,
        longest_length=clock.longest_length,
        state=step.next_state,
        start_state=jnp.array(start_state),
        visits=history.visits[row],
        visits_before=progress.visits_before[row],
    )
    ended = jnp.asarray(learner._rule.ends(epoch), dtype=bool)
    cut = clock.cut + (ended & (step.next_state != start_state))
    clock = clock._replace(time=epoch.time, length=epoch.length, cut=cut, ended=ended)
    return progress._replace(memory=learner.observe(progress.memory, step), history=history, clock=clock)


def absorb(learner: Learner, progress: Progress, counts: Array) -> Progress:
    """Add a batch of counts from outside the run. It ends the epoch."""
    history = History(progress.history.counts + counts, progress.history.visits + counts.sum(axis=-1))
    clock = progress.clock._replace(ended=jnp.array(True))
    return progress._replace(memory=learner.absorb(progress.memory, counts), history=history, clock=clock)


def _set(table: Array, index: tuple[Array, ...], value: Array) -> Array:
    # Not `.at[].set`: a scatter would keep XLA from compiling the loop around it as one kernel.
    return lax.dynamic_update_slice(
        table, value.reshape((1,) * table.ndim), index, allow_negative_indices=False
    )


def raise_on_fault(learner: Learner, progress: Progress, where: str = "") -> None:
    fault = Fault(int(learner._fault(progress.memory)))
    if fault:
        drawn = f" (drawn: {describe(learner._draw(progress.memory))})" if fault is Fault.BAD_DRAW else ""
        raise TSMDPError(f"{where}epoch {progress.clock.epochs}: {fault.message}{drawn}")
