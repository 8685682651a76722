"""Planning for episodes of a given length, by backward induction."""

from typing import Any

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
