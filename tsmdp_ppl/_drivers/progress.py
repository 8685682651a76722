"""A learner's progress through its epochs. Both drivers advance it with these functions alone."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._base.errors import Fault, TSMDPError
from tsmdp_ppl._base.mdp import describe
from tsmdp_ppl._base.precision import as_key, seed_words, to_numpy
from tsmdp_ppl._learners.base import History, Learner, Step
from tsmdp_ppl._learners.epochs import Epoch
from tsmdp_ppl._model.rewards import statistics_of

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
        rewards = jnp.zeros((*shape[:2], 3)) if learner.mdp._program.reward_law else None
        clock = Clock._make([0] * (len(Clock._fields) - 1) + [True])
        blank = Progress(learner.start(), policy, History(counts, visits, rewards), visits, clock, None)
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
    if jnp.shape(policy) != progress.policy.shape or not jnp.issubdtype(jnp.result_type(policy), jnp.integer):
        raise TSMDPError(
            f"begin_epoch must return a policy of {len(progress.policy)} integers, not {policy!r:.60}"
        )
    policy = jnp.asarray(policy, dtype=int)
    clock = clock._replace(
        epochs=clock.epochs + 1,
        length=jnp.zeros_like(clock.length),
        previous_length=jnp.where(clock.length > 0, clock.length, clock.previous_length),
        longest_length=jnp.maximum(clock.longest_length, clock.length),
        ended=jnp.array(False),
    )
    return progress._replace(memory=memory, policy=policy, visits_before=progress.history.visits, clock=clock)


def observe(learner: Learner, progress: Progress, step: Step) -> Progress:
    row, (counts, visits, rewards) = (step.state, step.action), progress.history
    if rewards is not None and step.reward is not None:
        rewards = _added(rewards, row, statistics_of(step.reward))
    history = History(_added(counts, (*row, step.slot), 1), _added(visits, row, 1), rewards)
    clock = tick(learner, progress.clock, step.next_state, history.visits[row], progress.visits_before[row])
    clock = clock._replace(ended=jnp.asarray(clock.ended, dtype=bool))
    return progress._replace(memory=learner.observe(progress.memory, step), history=history, clock=clock)


def tick(learner: Learner, clock: Clock, next_state: Any, visits: Any, visits_before: Any) -> Clock:
    """The clock after a step. It works on plain ints too, so an agent can tell when an epoch ends without JAX."""
    time, epochs, length, previous, longest, cut, _ = clock
    start_state: Any = learner.mdp.start_state
    epoch = Epoch(time + 1, length + 1, previous, longest, next_state, start_state, visits, visits_before)
    ended = learner._rule.ends(epoch)
    return Clock(
        time + 1, epochs, length + 1, previous, longest, cut + (ended & (next_state != start_state)), ended
    )


def absorb(learner: Learner, progress: Progress, batch: History) -> Progress:
    """Add observations from outside the run. It ends the epoch."""
    history = jax.tree.map(jnp.add, progress.history, batch)
    clock = progress.clock._replace(ended=jnp.array(True))
    return progress._replace(memory=learner.absorb(progress.memory, batch), history=history, clock=clock)


def _added(table: Array, index: tuple[Array, ...], amount: Any) -> Array:
    # Not `.at[].add`: a scatter would keep XLA from compiling the loop around it as one kernel.
    value = (table[index] + amount)[(None,) * len(index)]
    index += (jnp.zeros_like(index[0]),) * (table.ndim - len(index))
    return lax.dynamic_update_slice(table, value, index, allow_negative_indices=False)


def fault_code(learner: Learner, progress: Progress) -> Any:
    """A `Fault`, from JAX arrays or from NumPy ones."""
    chosen = progress.policy[:, None] == np.arange(learner.mdp.num_actions)
    bad_policy = (progress.clock.epochs > 0) & ~(chosen & learner.mdp.allowed).any(axis=1).all()
    own = learner._fault(progress.memory)
    return own + ((own == 0) & bad_policy) * Fault.BAD_POLICY.value


def raise_on_fault(learner: Learner, progress: Progress, where: str = "") -> None:
    progress = jax.tree.map(np.asarray, progress)
    fault = Fault(int(fault_code(learner, progress)))
    if fault:
        drawn = f" (drawn: {describe(learner._draw(progress.memory))})" if fault is Fault.BAD_DRAW else ""
        raise TSMDPError(f"{where}epoch {progress.clock.epochs}: {fault.message}{drawn}")
