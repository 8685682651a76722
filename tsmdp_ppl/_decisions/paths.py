"""Simulating a fleet under a block of D parameter values, one path for each.

In discrete time the units in one state are alike, so only their number is followed, and a step costs no more for a
million units than for a hundred. In continuous time each unit is followed from jump to jump.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._model.amounts import Amounts


class Block(NamedTuple):
    """The model at D values of its parameters. Tables broadcast to `[D, S, A]`, or to `[D, S, A, O]` by outcome."""

    amounts: Amounts
    successors: np.ndarray  # [S, A, O]
    reward_law: Any  # the mean and any sd of an observed reward, if the model has a law for it


# Each quantity's total `[D]` in a step, and then the number `[D, S]` of units in each state.
Steps = Iterator[tuple[dict[str, np.ndarray], np.ndarray]]
# From the step's number and `counts[D, S]`, the number `[D, S, A]` of units that take each action.
Rule = Callable[[int, np.ndarray], np.ndarray]


def in_steps(layout: Layout, block: Block, counts: np.ndarray, rule: Rule, steps: int, rng: Any) -> Steps:
    """Advance fleets that have `counts[D, S]`. A unit in a terminal state stays there, and pays nothing."""
    (size, states), chances = counts.shape, block.amounts.chances
    chances = chances / np.maximum(chances.sum(axis=-1, keepdims=True), 1e-300)
    flows, lumps = _whole(block.amounts)
    if block.reward_law is not None:
        flows.pop("reward", None), lumps.pop("reward", None)
    for step in range(steps):
        taken = rule(step, counts * ~layout.terminal)
        many = taken[rows := np.nonzero(taken)]
        times = rng.multinomial(many, chances[rows])
        group, outcome = np.nonzero(times)
        slots, times = (*(index[group] for index in rows), outcome), times[group, outcome]
        totals = {name: np.zeros(size) for name in block.amounts.names}
        for name, table in flows.items():
            totals[name] += np.bincount(rows[0], many * table[rows], size)
        for name, table in lumps.items():
            totals[name] += np.bincount(slots[0], times * table[slots], size)
        if block.reward_law is not None:
            mean, sd = block.reward_law
            paid = (
                rng.binomial(many, mean[rows])
                if sd is None
                else rng.normal(many * mean[rows], many**0.5 * sd[rows])
            )
            totals["reward"] += np.bincount(rows[0], paid, size)
        arrived = np.bincount(slots[0] * states + block.successors[slots[1:]], times, size * states)
        counts = arrived.reshape(size, states).astype(int) + counts * layout.terminal
        yield totals, counts


def in_time(
    layout: Layout, block: Block, counts: np.ndarray, policy: np.ndarray, steps: int, period: float, rng: Any
) -> Steps:
    """Do the same for a jump process, in which an action is drawn from the chances `policy[S, A]` at each jump."""
    (size, states), (flows, lumps) = counts.shape, _whole(block.amounts)
    rates, choices = block.amounts.chances.cumsum(axis=-1), policy.cumsum(axis=-1)
    draw, state = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), states)
    action = _pick(choices[state], rng)
    for _ in range(steps):
        totals = {name: np.zeros(size) for name in block.amounts.names}
        going = np.flatnonzero(~layout.terminal[state])
        left = np.full(len(going), period)
        while len(going):
            rows = draw[going], state[going], action[going]
            wait = rng.standard_exponential(len(going)) / rates[*rows, -1]
            for name, table in flows.items():
                totals[name] += np.bincount(rows[0], np.minimum(wait, left) * table[rows], size)
            jumps = wait < left
            going, left, jumped = going[jumps], (left - wait)[jumps], [index[jumps] for index in rows]
            slots = *jumped, _pick(rates[*jumped], rng)
            for name, table in lumps.items():
                totals[name] += np.bincount(slots[0], table[slots], size)
            state[going] = reached = block.successors[slots[1:]]
            action[going] = _pick(choices[reached], rng)
            going, left = going[~layout.terminal[reached]], left[~layout.terminal[reached]]
        yield totals, np.bincount(draw * states + state, minlength=counts.size).reshape(counts.shape)


def _whole(amounts: Amounts) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    shape = amounts.chances.shape
    return (
        {name: np.broadcast_to(table, shape[:-1]) for name, table in amounts.flows.items()},
        {name: np.broadcast_to(table, shape) for name, table in amounts.lumps.items()},
    )


def _pick(cumulative: np.ndarray, rng: Any) -> np.ndarray:
    """Draw an index for each row of cumulative weights."""
    return (cumulative > rng.random((len(cumulative), 1)) * cumulative[:, -1:]).argmax(axis=1)
