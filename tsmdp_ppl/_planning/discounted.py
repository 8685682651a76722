"""Policy iteration for a sum of rewards that is discounted, or that ends in a terminal state.

The result is checked against the optimality equation V = max_a r(a) + discount P(a) V, with a bound on its rounding.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from tsmdp_ppl._jax.flow import choose, when
from tsmdp_ppl._planning import sums
from tsmdp_ppl._planning.graph import Optimum, PlanningGraph, duplicates
from tsmdp_ppl._planning.improvement import Search, most_rounds, policy_iteration, until_stable
from tsmdp_ppl._planning.iteration import mean_change
from tsmdp_ppl._planning.sums import ROUNDING, VERIFIED_LOSS, Problem, Sums

_FIRST_BACKUPS = 30


def plan(graph: PlanningGraph, problem: Problem, guess: Array) -> Optimum:
    """Return the optimum under a discount. Its values are those of the rewards less the problem's level."""

    def iterate(evaluate: Callable[[Array, Array], Sums]) -> Optimum:
        def assess(policy: Array, earlier: Optimum) -> tuple[Optimum, Array, Array]:
            found = evaluate(policy, earlier.values)
            return *_compare(graph, problem, policy, found), found.solved

        return until_stable(graph, guess, assess)

    def exactly(_: Any = None) -> Optimum:
        return iterate(lambda policy, _: sums.by_elimination(graph, problem, policy))

    if not graph.wide:
        return exactly()
    found = iterate(functools.partial(sums.by_iteration, graph, problem))
    return found if graph.ordering is None else when(found.unverified.any(), exactly, found)


def first_guess(graph: PlanningGraph, problem: Problem) -> Array:
    change, paid = (
        mean_change(problem.weights, graph.next_states),
        jnp.where(graph.allowed, problem.rewards, -jnp.inf),
    )

    def backup(_: Array, values: Array) -> Array:
        return values + (paid + change(values)).max(axis=1) - problem.ending * values

    values = lax.fori_loop(0, _FIRST_BACKUPS, backup, jnp.zeros(len(paid)))
    return sums.advantages(graph, problem, values).argmax(axis=1)


def episode_values(graph: PlanningGraph, problem: Problem, policy: Array) -> Array:
    """Return `[S]`: a policy's undiscounted sums. They are minus infinity where it may go on for ever at a cost."""
    found = sums.by_elimination(graph, problem, policy)
    return jnp.where(sums.never_ending_costs(graph, problem, policy, found), -jnp.inf, found.values)


def _compare(graph: PlanningGraph, problem: Problem, policy: Array, found: Sums) -> tuple[Optimum, Array]:
    """Compare every action with the policy's own, and return the next policy too."""
    rows = jnp.arange(len(policy))
    own = policy[:, None] == jnp.arange(graph.allowed.shape[1])
    advantage = sums.advantages(graph, problem, found.values)
    moving = problem.weights * (graph.next_states != rows[:, None, None])
    size = jnp.sum(moving * (found.size[graph.next_states] + found.size[:, None, None]), axis=-1)
    noise = (
        ROUNDING * (abs(problem.rewards) + size + (problem.ending * found.size)[:, None])
        + problem.given_rounding
    )
    duplicate, paid = duplicates(graph, problem.weights, policy), problem.rewards[rows, policy][:, None]
    advantage = jnp.where(duplicate, problem.rewards - paid, advantage)
    noise = jnp.where(duplicate, ROUNDING * abs(paid) + problem.given_rounding, noise)
    tolerated = VERIFIED_LOSS * jnp.max(abs(problem.rewards) * own) + 2 * problem.given_rounding
    better, tied = ~own & (advantage > noise), own | (abs(advantage) <= noise)
    improved = jnp.where(better.any(axis=1), jnp.where(better, advantage, -jnp.inf).argmax(axis=1), policy)
    sound = jnp.where(own, abs(advantage) <= noise + tolerated, advantage + noise <= tolerated)
    unverified = ~sound.all(axis=1) | (improved != policy) | ~found.solved
    return Optimum(
        policy, found.values, found.values, jnp.where(tied, 0.0, -advantage), tied, unverified
    ), improved


def until_terminal(graph: PlanningGraph, problem: Problem, guess: Array, exits: Array) -> Optimum:
    """Return the best of the policies that are sure to end, without a discount.

    A guess is first mended until it is sure to end. Improving such a policy keeps it so, unless some loop makes a
    profit (Bertsekas and Tsitsiklis, 1991). The values are then infinite in the states that it traps.
    """

    def improve(search: Search) -> Search:
        # How often the policy has been found stable, and whether it differs from the best by tied actions only.
        policy, (phase, tied) = search.trial, search.notes
        found = sums.by_elimination(graph, problem, policy, may_not_end=True)
        stuck, begun = found.ends == 0, search.best.policy[0] >= 0
        result, improved = _compare(graph, problem, policy, found)

        def ahead(values: Array, among: Array) -> Array:
            return jnp.where(among, jnp.sum(problem.weights * values[graph.next_states], axis=-1), -1.0)

        # A rare gain is lost in rounding unless a loop keeps trying for it. So before ties go to the lowest
        # action, they go to the one that makes the episode longest, and any gain then shows in the values.
        lingering, lowest = ahead(found.steps, result.optimal).argmax(axis=1), result.optimal.argmax(axis=1)
        stable, lingers = jnp.all(improved == policy), (phase == 0) & jnp.any(lingering != policy)
        broken = jnp.where(lingers, lingering, jnp.where(phase < 2, lowest, policy))
        following = jnp.where(stable, broken, improved)
        phase = jnp.where(stable, jnp.where(lingers, 1, 2), phase)
        sound = Search(following, result, jnp.all(following == policy), (phase, stable), search.rounds)

        way_out = ahead(found.ends, graph.allowed)
        mended = jnp.where(way_out.max(axis=1) > 0, way_out.argmax(axis=1), policy)
        mended = jnp.where(search.rounds == 0, exits, mended)
        mended = jnp.where(stuck, jnp.where(begun, search.best.policy, mended), policy)
        profit = begun & ~tied
        hopeless = ~begun & (search.rounds > 0) & jnp.all(mended == policy)
        failed = choose(begun, search.best, result)._replace(unverified=stuck)
        failed = failed._replace(values=jnp.where(stuck, jnp.where(profit, jnp.inf, -jnp.inf), failed.values))
        done = profit | hopeless
        unsound = search._replace(trial=mended, best=choose(done, failed, search.best), done=done)
        return choose(stuck.any(), unsound, sound)

    return policy_iteration(
        graph, guess, improve, (jnp.array(0), jnp.array(False)), 2 * most_rounds(graph)
    ).best
