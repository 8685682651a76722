"""Modified policy iteration under a discount, which needs no order of the states and no exact evaluation.

Each round takes the greedy policy, and moves the values towards that policy's own by some *sweeps* over the states
(Puterman, Markov Decision Processes, section 6.5). If then no state's best action changes its value by more than d,
the values are within d / (1 - discount) of the optimal ones. So the last round verifies the plan by itself.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._jax.flow import taken, when
from tsmdp_ppl._planning import sums
from tsmdp_ppl._planning.graph import Optimum, PlanningGraph
from tsmdp_ppl._planning.iteration import FEW_SLOTS, TIE, mean_change
from tsmdp_ppl._planning.sums import ROUNDING, VERIFIED_LOSS, Problem

# The policy changes less and less, so each round has more sweeps than the last.
_FIRST_SWEEPS, _MORE_SWEEPS = 24, 3
# The early rounds cost about as much as ordering the graph. The late ones are for a graph that proves to be wide.
EARLY_ROUNDS, LATE_ROUNDS = np.array([0, 30]), np.array([30, 120])
# From this round on, BiCGSTAB is tried if the last one did not shrink the residual tenfold.
_FIRST_KRYLOV_ROUND = 6
_DAMPING = 0.95  # A full stride would let a periodic chain oscillate.


class Estimate(NamedTuple):
    """Where a search stands. It can start from the end of a search in a similar MDP."""

    relative: Any  # [S] the values, less any part that they all share
    advantages: Any  # [S, A] Q - V for those


class _Round(NamedTuple):
    estimate: Estimate
    accuracy: sums.Accuracy
    shared: Array  # [] the part of the best advantages that a constant added to the values would remove
    number: Array  # []
    pause: Array  # [] the first round that may try BiCGSTAB


def from_nothing(allowed: np.ndarray, rewards: Any = 0.0) -> Estimate:
    return Estimate(np.zeros(len(allowed)), np.where(allowed, rewards, -np.inf))


def plan(graph: PlanningGraph, problem: Problem, start: Estimate, rounds: Any) -> tuple[Optimum, Estimate]:
    """Return the optimum, as `discounted.plan` does, and the last estimate.

    It is unverified if it was not found in the rounds that are numbered from `rounds[0]` up to `rounds[1]`.
    """
    states, actions = graph.allowed.shape
    rows = jnp.arange(states, dtype="int32")
    ending = problem.ending if problem.has_terminal else problem.ending[0]
    paid = jnp.where(graph.allowed, problem.rewards, -jnp.inf)

    def one_round(last: _Round) -> _Round:
        relative, advantages = last.estimate
        greedy = rows * actions + advantages.argmax(axis=1).astype("int32")

        def own(table: Array) -> Array:
            return taken(table.reshape(-1, *table.shape[2:]), greedy)

        best, reward = own(advantages), own(problem.rewards)
        shared = jnp.zeros(()) if problem.has_terminal else best[graph.start_state]
        accuracy = sums.accuracy(problem, reward, relative + shared / ending, best - shared, abs(relative))
        # The first advantages may be another MDP's.
        accuracy = accuracy._replace(solved=accuracy.solved & (last.number > rounds[0]))

        def improve(_: Any) -> tuple[Estimate, Array]:
            weights, successors = own(problem.weights), own(graph.next_states)
            change, count = mean_change(weights, successors), _FIRST_SWEEPS + _MORE_SWEEPS * last.number
            # No sweep is spent on the chance of staying that all the states have in common.
            leaving = ending + _over_slots(weights, successors, lambda ahead: ahead != rows)
            stride = _DAMPING / leaving[leaving.argmax()]  # which XLA finds sooner than the maximum

            def leap(_: Any) -> tuple[Array, Array]:
                values, helped = sums.krylov_step(problem, change, reward - shared, relative, count)
                values = values if problem.has_terminal else values - values[graph.start_state]
                return values, jnp.where(helped, 0, 2 * last.number)

            def sweep(_: Array, values: Array) -> Array:
                return values + stride * (reward + change(values) - ending * values)

            slow = (last.number >= last.pause) & (accuracy.error > last.accuracy.error / 10)
            values, pause = when(slow, leap, (relative, last.pause))
            values = lax.fori_loop(0, count, sweep, values)
            gained = _over_slots(
                problem.weights, graph.next_states, lambda ahead: taken(values, ahead) - values[:, None]
            )
            return Estimate(values, paid + gained - (ending * values)[:, None]), pause

        estimate, pause = when(~accuracy.solved, improve, (last.estimate, last.pause))
        return _Round(estimate, accuracy, shared, last.number + 1, pause)

    none = jnp.zeros(())
    unknown = sums.Accuracy(none > 0, none, none, none)
    (relative, advantages), (solved, _, income, scale), shared, *_ = lax.while_loop(
        lambda last: ~last.accuracy.solved & (last.number < rounds[1]),
        one_round,
        _Round(start, unknown, none, rounds[0], jnp.array(_FIRST_KRYLOV_ROUND)),
    )
    values, gaps = relative + shared / ending, advantages.max(axis=1, keepdims=True) - advantages
    noise = TIE * scale + 2 * ROUNDING * abs(relative)
    tied = gaps <= noise[:, None] + problem.given_rounding
    unverified = ~(solved & (noise <= VERIFIED_LOSS * income))
    found = Optimum(tied.argmax(axis=1), values, values, jnp.where(tied, 0.0, gaps), tied, unverified)
    return found, Estimate(relative, advantages)


def _over_slots(weights: Array, successors: Array, function: Callable[[Array], Array]) -> Array:
    """Return the sum, along the last axis, of the weights times a function of their successors.

    Unlike `mean_change`, it does not first copy the tables into the order that suits many uses.
    """
    if (slots := weights.shape[-1]) > FEW_SLOTS:
        return jnp.sum(weights * jax.vmap(function, -1, -1)(successors), axis=-1)
    terms = [weights[..., slot] * function(successors[..., slot]) for slot in range(slots)]
    return sum(terms[1:], terms[0])
