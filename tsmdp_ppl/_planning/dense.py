"""Policy iteration for the average reward of a dense kernel, by Gauss-Jordan elimination.

It is several times as quick as `elimination.py`, but it subtracts probabilities, and fails unless the last state is
recurrent. So nothing is trusted but the check of the result, which is that of `iteration.py`.
"""

import jax.numpy as jnp
from jax import Array, lax

from tsmdp_ppl._planning.chains import input_rounding
from tsmdp_ppl._planning.graph import Optimum, PlanningGraph
from tsmdp_ppl._planning.improvement import Search, policy_iteration
from tsmdp_ppl._planning.iteration import TIE, centred, scale_of, ties

_FIRST_BACKUPS, _MOST_ROUNDS = 30, 30
_PRODUCT_ROUNDING = 2.0**-44  # of a row times the bias, relative to the latter's largest entry


def plan(graph: PlanningGraph, probs: Array, given: Array) -> Optimum:
    """Plan `probs[S, A, S]` and the rewards `given[S, A]` from nothing."""
    rows, (rewards, level) = jnp.arange(len(probs)), centred(graph, given)
    paid, given_rounding = jnp.where(graph.allowed, rewards, -jnp.inf), input_rounding(given, level)

    def pivot(at: Array, table: Array) -> Array:
        row = table[at] / table[at, at]
        return jnp.where(rows[:, None] == at, row, table - lax.dynamic_slice_in_dim(table, at, 1, 1) * row)

    def improve(search: Search) -> Search:
        policy, own = search.trial, (rows, search.trial)
        # The last state's entry of the bias stands for the gain, which makes the system regular.
        system = jnp.eye(len(rows)) - probs[own] + (rows == len(rows) - 1)
        bias = lax.fori_loop(0, len(rows), pivot, jnp.hstack([system, rewards[own][:, None]]))[:, -1]
        worth, gain = paid + probs @ bias - probs.sum(axis=-1) * bias[:, None], bias[-1]
        tied, error = ties(worth, rewards, policy, given_rounding), abs(worth[own] - gain)
        solved = error + _PRODUCT_ROUNDING * abs(bias).max() <= TIE * scale_of(rewards[own], gain)
        gains, gaps = jnp.full(len(rows), level + gain), jnp.where(tied, 0.0, gain - worth)
        return search._replace(
            trial=jnp.where(tied[own], policy, worth.argmax(axis=1)),
            best=Optimum(tied.argmax(axis=1), gains, bias, gaps, tied, ~(solved & tied[own])),
            done=tied[own].all() | ~solved.all(),
        )

    def backup(_: Array, values: Array) -> Array:
        return (paid + probs @ values).max(axis=1)

    values = lax.fori_loop(0, _FIRST_BACKUPS, backup, jnp.zeros(len(rows)))
    return policy_iteration(graph, (paid + probs @ values).argmax(axis=1), improve, None, _MOST_ROUNDS).best
