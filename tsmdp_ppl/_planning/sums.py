"""The values of one policy, as sums of rewards that are discounted or that end in a terminal state.

A discount is a chance of ending at each step. So both kinds are one problem, which elimination solves without
subtracting probabilities, at a cost that does not depend on the discount.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.sparse.linalg import bicgstab

from tsmdp_ppl._jax.flow import maxima
from tsmdp_ppl._planning.chains import input_rounding, sums_until_end
from tsmdp_ppl._planning.graph import PlanningGraph, Tables
from tsmdp_ppl._planning.iteration import TIE, centred, mean_change

# Numbers closer than this, relative to the terms that they are sums of, are tied.
ROUNDING = 2.0**-43
# No action may beat a verified policy's by more than this share of the latter's largest reward, rounding included.
VERIFIED_LOSS = 1e-6
# For iteration, relative to the scale of an `Accuracy`.
_RESIDUAL = 1e-11
_KRYLOV_STEPS, _RESCUE_BACKUPS, _MAX_RESCUES = 1000, 1000, 12


class Problem(NamedTuple):
    weights: Array  # [S, A, K] the chance of each slot, times that of going on
    ending: Array  # [S] the chance of ending instead
    rewards: Array  # [S, A] less the level; zero in a terminal state
    level: Array  # [] zero if there are terminal states, since a constant then changes what is best
    given_rounding: Array  # [] the rounding of the rewards as they were given
    has_terminal: bool


class Sums(NamedTuple):
    values: Array  # [S]
    size: Array  # [S] the magnitude that their rounding is relative to
    solved: Array  # []
    # [S] in an undiscounted episode: the chance of ever ending, and the mean number of steps.
    ends: Any = None
    steps: Any = None


def make_problem(graph: PlanningGraph, tables: Tables, discount: Any, terminal: Array | None) -> Problem:
    probs, rewards = tables
    if terminal is None:
        above, level = centred(graph, rewards)
        ending = jnp.full(len(rewards), 1 - discount)
        return Problem(discount * probs, ending, above, level, input_rounding(rewards, level), False)
    going_on, none = discount * ~terminal, jnp.zeros(())
    return Problem(
        going_on[:, None, None] * probs, 1 - going_on, rewards * ~terminal[:, None], none, none, True
    )


def advantages(graph: PlanningGraph, problem: Problem, values: Array) -> Array:
    """Return `[S, A]`: Q - V for these `values`, from differences, so that staying in place loses no digits."""
    change = values[graph.next_states] - values[:, None, None]
    found = problem.rewards + jnp.sum(problem.weights * change, axis=-1) - (problem.ending * values)[:, None]
    return jnp.where(graph.allowed, found, -jnp.inf)


def by_elimination(
    graph: PlanningGraph, problem: Problem, policy: Array, *, may_not_end: bool = False
) -> Sums:
    assert graph.ordering is not None
    reward = problem.rewards[jnp.arange(len(policy)), policy]
    terms = [reward, abs(reward)] + [problem.ending, 1 - problem.ending] * may_not_end
    values, size, *others = sums_until_end(
        graph.ordering, problem.weights, problem.ending, policy, jnp.stack(terms, axis=1)
    )[0].T
    return Sums(values, size, jnp.array(True), *others)


def never_ending_costs(graph: PlanningGraph, problem: Problem, policy: Array, sums: Sums) -> Array:
    """Return `[S]`: whether the policy may enter a loop that it never leaves, and whose rewards are not all zero."""
    assert graph.ordering is not None
    own = jnp.arange(len(policy)), policy
    chain = graph.ordering, problem.weights, problem.ending, policy
    anchored = sums_until_end(*chain, problem.ending[:, None])[1]
    lap = abs(problem.rewards[own]) + jnp.sum(
        problem.weights[own] * sums.size[graph.next_states[own]], axis=1
    )
    return sums_until_end(*chain, 1.0 * (anchored & (lap > 0))[:, None])[0][:, 0] > 0


class Accuracy(NamedTuple):
    """How well some values fit a policy's equations. All are single numbers."""

    solved: Array
    error: Array  # the largest residual
    income: Array  # the steady reward that is worth as much as the largest value
    scale: Array  # the policy's largest reward, unless it dwarfs the other rewards or that income


def accuracy(problem: Problem, reward: Array, values: Array, residual: Array, rounded: Array) -> Accuracy:
    """Judge `values[S]` by their `residual[S]`, which was worked out from numbers as large as `rounded[S]`.

    A residual may be repeated at every step, so it must be small beside the income. That is far below the rewards
    if they come to an end and the discount is near 1.
    """
    # XLA's maximum may skip a NaN.
    residual, reward = jnp.where(jnp.isfinite(residual), abs(residual), jnp.inf), abs(reward)
    error, unexplained, largest, highest, *negatives = maxima(
        residual,
        residual - 2.0**-48 * rounded,
        reward,
        abs(values),
        -problem.ending,
        jnp.where(reward > 0, -reward, -jnp.inf),
        -abs(problem.ending * values),
    )
    least_ending, smallest, least_income = map(jnp.negative, negatives)
    income = least_ending * highest
    scale = jnp.minimum(jnp.minimum(largest, 1e3 * jnp.maximum(least_income, smallest)), 1e2 * income)
    solved = (unexplained <= _RESIDUAL * scale) & (error <= 1e2 * _RESIDUAL * income) & (error < jnp.inf)
    return Accuracy(solved, error, income, scale)


def krylov_step(
    problem: Problem, change: Callable[[Array], Array], reward: Array, values: Array, steps: Any
) -> tuple[Array, Array]:
    """Refine a policy's values by BiCGSTAB, if that shrinks their residual tenfold, and tell whether it did."""

    def spent(values: Array) -> Array:
        return problem.ending * values - change(values)

    left = reward - spent(values)
    # Values share a part that grows with 1 / (1 - discount). Its own unknown keeps the system well conditioned.
    boost = 0 if problem.has_terminal else 1 / problem.ending[0]
    found, _ = bicgstab(lambda x: spent(x + boost * x[0]), left, tol=1e-8, maxiter=steps)
    refined = values + found + boost * found[0]
    helped = jnp.isfinite(refined).all() & (abs(reward - spent(refined)).max() < abs(left).max() / 10)
    return jnp.where(helped, refined, values), helped


def by_iteration(graph: PlanningGraph, problem: Problem, policy: Array, values: Array) -> Sums:
    """Evaluate by BiCGSTAB from earlier `values`, under a discount. Where that breaks down, backups move on."""
    own = jnp.arange(len(policy)), policy
    change, reward = mean_change(problem.weights[own], graph.next_states[own]), problem.rewards[own]

    def residual(values: Array) -> Array:
        return reward + change(values) - problem.ending * values

    def judged(values: Array) -> Accuracy:
        return accuracy(problem, reward, values, residual(values), abs(values).max())

    def refine(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        values, helped = krylov_step(problem, change, reward, carry[0], _KRYLOV_STEPS)
        backups = jnp.where(helped, 0, _RESCUE_BACKUPS)
        return lax.fori_loop(0, backups, lambda _, v: v + residual(v), values), carry[1] + ~helped

    patience = _MAX_RESCUES if graph.ordering is None else 2
    first = jnp.where(jnp.any(reward != 0), values, 0.0), jnp.array(0)
    values, _ = lax.while_loop(lambda carry: ~judged(carry[0]).solved & (carry[1] < patience), refine, first)
    solved, *_, scale = judged(values)
    return Sums(values, abs(values) + TIE / ROUNDING / 2 * scale, solved)
