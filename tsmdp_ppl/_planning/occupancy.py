"""How often a chain is in each state, from a given start, by products with its kernel alone.

This is for graphs too wide to eliminate. `chains.visits` does the same exactly.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.sparse.linalg import bicgstab

_RESIDUAL, _KRYLOV_STEPS, _MOST_ROUNDS = 1e-12, 1000, 6


def discounted_visits(weights: Array, successors: Array, start: Array) -> tuple[Array, Array]:
    """Return `[S]`, the visits until the chain ends, and whether they were found. `weights[S, K]` are chances."""
    return _solved(lambda visits: visits - _pushed(weights, successors, visits), start)


def long_run_shares(probs: Array, successors: Array) -> tuple[Array, Array]:
    """Return `[S]`, a stationary law, and whether one was found. It is the limit only if there is one closed class."""
    even = jnp.full(len(probs), 1 / len(probs))
    return _solved(lambda shares: shares - _pushed(probs, successors, shares) + even * shares.sum(), even)


def _pushed(weights: Array, successors: Array, mass: Array) -> Array:
    return jax.ops.segment_sum((mass[:, None] * weights).ravel(), successors.ravel(), len(mass))


def _solved(operator: Callable[[Array], Array], target: Array) -> tuple[Array, Array]:
    def is_solved(found: Array) -> Array:
        return abs(target - operator(found)).sum() <= _RESIDUAL + 2.0**-48 * abs(found).sum()

    def refine(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        found, rounds = carry
        left = target - operator(found)
        size = abs(left).sum()
        return found + size * bicgstab(operator, left / size, tol=1e-8, maxiter=_KRYLOV_STEPS)[0], rounds + 1

    # BiCGSTAB breaks down on a residual that is nearly all zero, so the first guess is spread over the states.
    first = jnp.linspace(0.5, 1.5, len(target)) / len(target), jnp.array(0)
    found, _ = lax.while_loop(lambda carry: ~is_solved(carry[0]) & (carry[1] < _MOST_ROUNDS), refine, first)
    return jnp.maximum(found, 0.0), is_solved(found)
