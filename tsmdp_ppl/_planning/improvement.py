"""Policy iteration: the one loop that evaluates a policy and improves it, whatever the criterion and the method."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from tsmdp_ppl._planning.graph import Optimum, PlanningGraph


class Search(NamedTuple):
    trial: Array  # [S] the next policy to evaluate
    best: Optimum  # what the last evaluation found; its policy is -1 before the first
    done: Array  # []
    notes: Any  # whatever else the method carries from round to round
    rounds: Array  # []


def most_rounds(graph: PlanningGraph) -> int:
    # Improvement can spread along a chain at one state a round.
    return 200 + 2 * len(graph.allowed)


def policy_iteration(
    graph: PlanningGraph, guess: Array, improve: Callable[[Search], Search], notes: Any, rounds: int
) -> Search:
    """Call `improve` until the search is done, at most `rounds` times."""
    vector, table = jnp.zeros(len(guess)), jnp.zeros(graph.allowed.shape)
    blank = Optimum(jnp.full(len(guess), -1), vector, vector, table, table > 0, vector == 0)
    return lax.while_loop(
        lambda search: ~search.done & (search.rounds < rounds),
        lambda search: improve(search)._replace(rounds=search.rounds + 1),
        Search(guess, blank, jnp.array(False), notes, jnp.array(0)),
    )


def until_stable(graph: PlanningGraph, guess: Array, assess: Callable[[Array, Optimum], Any]) -> Optimum:
    """Improve a policy until it no longer changes.

    From a policy and the last result, `assess` gives its own result, the next policy, and whether it was evaluated.
    """

    def improve(search: Search) -> Search:
        result, improved, evaluated = assess(search.trial, search.best)
        stable, ties_broken = jnp.all(improved == search.trial), search.notes
        # Ties are broken once, at the end, and the result is evaluated and checked like any other policy.
        following = jnp.where(stable & ~ties_broken, result.optimal.argmax(axis=1), improved)
        done = jnp.all(following == search.trial) | jnp.logical_not(evaluated)
        return Search(following, result, done, ties_broken | stable, search.rounds)

    return policy_iteration(graph, guess, improve, jnp.array(False), most_rounds(graph)).best
