"""Planning for episodes of a given length, by backward induction."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from tsmdp_ppl._planning.graph import Optimum, PlanningGraph
from tsmdp_ppl._planning.sums import ROUNDING, Problem


def backward_induction(
    graph: PlanningGraph, problem: Problem, discount: Array, length: int, only: Array | None = None
) -> Optimum:
    """Return the best policy for each stage, or the values of the policy `only[length, S]`."""
    states, actions = problem.rewards.shape

    def back(later: tuple[Array, Array], taken: Array | None) -> tuple[Any, Any]:
        worth, size = (
            now + jnp.sum(problem.weights * then[graph.next_states], axis=-1)
            for now, then in zip((problem.rewards, abs(problem.rewards)), later, strict=True)
        )
        worth = jnp.where(
            graph.allowed if taken is None else taken[:, None] == jnp.arange(actions), worth, -jnp.inf
        )
        values = worth.max(axis=1)
        gaps = values[:, None] - worth
        own_size = jnp.where(gaps == 0, size, 0.0).max(axis=1)
        tied = gaps <= ROUNDING * (size + own_size[:, None]) + problem.given_rounding
        return (values, own_size), (tied.argmax(axis=1), values, jnp.where(tied, 0.0, gaps), tied)

    nothing = jnp.zeros(states), jnp.zeros(states)
    policy, values, gaps, tied = lax.scan(back, nothing, only, length, reverse=True)[1]
    values += problem.level * jnp.cumsum(discount ** jnp.arange(len(values)))[::-1, None]
    return Optimum(policy, values[0], values, gaps, tied, ~jnp.isfinite(values[0]))


def staged_visits(graph: PlanningGraph, problem: Problem, length: int, policy: Array, start: Array) -> Array:
    """Return `[S, A]`: the discounted visits in an episode, under `policy[length, S]` or the chances `[S, A]`."""
    staged = policy.dtype.kind != "f"

    def forward(carry: tuple[Array, Array], taken: Any) -> tuple[Any, None]:
        mass, visits = carry
        rows = mass[:, None] * (taken[:, None] == jnp.arange(visits.shape[1]) if staged else policy)
        moved = (rows[..., None] * problem.weights).ravel()
        return (jax.ops.segment_sum(moved, graph.next_states.ravel(), len(mass)), visits + rows), None

    return lax.scan(forward, (start, jnp.zeros(problem.rewards.shape)), policy if staged else None, length)[
        0
    ][1]
