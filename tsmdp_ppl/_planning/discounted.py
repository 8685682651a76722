"""Policy iteration for a sum of rewards that is discounted, or that ends in a terminal state.

The result is checked against the optimality equation V = max_a r(a) + discount P(a) V, with a bound on its rounding.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from tsmdp_ppl._planning import sums
from tsmdp_ppl._planning.graph import Optimum, PlanningGraph, duplicates
from tsmdp_ppl._planning.iteration import mean_change
from tsmdp_ppl._planning.sums import ROUNDING, Problem, Sums
from tsmdp_ppl._util.flow import choose, when

# No action may beat a verified policy's by more than this share of the latter's largest reward, rounding included.
_VERIFIED_LOSS = 1e-6
_FIRST_BACKUPS = 30


def plan(graph: PlanningGraph, probs: Array, rewards: Array, guess: Array) -> Optimum:
    assert graph.future is not None
    problem = sums.make_problem(graph, probs, rewards)
    if graph.future.exits is not None:
        return _until_terminal(graph, problem, guess, graph.future.exits)

    def exactly(_: Any = None) -> Optimum:
        return _iterate(graph, problem, guess, lambda policy, _: sums.by_elimination(graph, problem, policy))

    if graph.wide:
        found = _iterate(graph, problem, guess, lambda *given: sums.by_iteration(graph, problem, *given))
        found = found if graph.ordering is None else when(found.unverified.any(), exactly, found)
    else:
        found = exactly()
    values = found.gains + problem.level / (1 - graph.future.discount)
    return found._replace(gains=values, bias=values)


def first_guess(graph: PlanningGraph, probs: Array, rewards: Array) -> Array:
    problem = sums.make_problem(graph, probs, rewards)

    change, paid = (
        mean_change(problem.weights, graph.next_states),
        jnp.where(graph.allowed, problem.rewards, -jnp.inf),
    )

    def backup(_: Array, values: Array) -> Array:
        return values + (paid + change(values)).max(axis=1) - problem.ending * values

    values = lax.fori_loop(0, _FIRST_BACKUPS, backup, jnp.zeros(len(rewards)))
    return sums.advantages(graph, problem, values).argmax(axis=1)


def episode_values(graph: PlanningGraph, probs: Array, rewards: Array, policy: Array) -> Array:
    """[S]: a policy's undiscounted sums. They are minus infinity where it may go on for ever at a cost."""
    problem = sums.make_problem(graph, probs, rewards)
    found = sums.by_elimination(graph, problem, policy)
    return jnp.where(sums.never_ending_costs(graph, problem, policy, found), -jnp.inf, found.values)


def _compare(graph: PlanningGraph, problem: Problem, policy: Array, found: Sums) -> tuple[Optimum, Array]:
    """Every action against the policy's own, and the next policy of policy iteration."""
    rows = jnp.arange(len(policy))
    own = policy[:, None] == jnp.arange(graph.allowed.shape[1])
    advantage = sums.advantages(graph, problem, found.values)
    moving = problem.weights * (graph.next_states != rows[:, None, None])
    size = jnp.sum(moving * (found.size[graph.next_states] + found.size[:, None, None]), axis=-1)
    noise = ROUNDING * (abs(problem.rewards) + size + (problem.ending * found.size)[:, None]) + problem.blur
    duplicate, paid = duplicates(graph, problem.weights, policy), problem.rewards[rows, policy][:, None]
    advantage = jnp.where(duplicate, problem.rewards - paid, advantage)
    noise = jnp.where(duplicate, ROUNDING * abs(paid) + problem.blur, noise)
    tolerated = _VERIFIED_LOSS * jnp.max(abs(problem.rewards) * own) + 2 * problem.blur
    better, tied = ~own & (advantage > noise), own | (abs(advantage) <= noise)
    improved = jnp.where(better.any(axis=1), jnp.where(better, advantage, -jnp.inf).argmax(axis=1), policy)
    sound = jnp.where(own, abs(advantage) <= noise + tolerated, advantage + noise <= tolerated)
    unverified = ~sound.all(axis=1) | (improved != policy) | ~found.solved
    return Optimum(
        policy, found.values, found.values, jnp.where(tied, 0.0, -advantage), tied, unverified
    ), improved


def _blank(graph: PlanningGraph) -> Optimum:
    vector, table = jnp.zeros(len(graph.allowed)), jnp.zeros(graph.allowed.shape)
    return Optimum(jnp.full(len(vector), -1), vector, vector, table, table > 0, vector == 0)


def _most_rounds(graph: PlanningGraph) -> int:
    # Improvement can spread along a chain at one state a round.
    return 200 + 2 * len(graph.allowed)


def _iterate(
    graph: PlanningGraph, problem: Problem, guess: Array, evaluate: Callable[[Array, Array], Sums]
) -> Optimum:
    def step(carry: tuple[Array, Optimum, Array, Array]) -> tuple[Array, Optimum, Array, Array]:
        policy, earlier, ties_broken, rounds = carry
        found = evaluate(policy, earlier.gains)
        result, improved = _compare(graph, problem, policy, found)
        stable = jnp.all(improved == policy)
        following = jnp.where(stable & ~ties_broken, result.optimal.argmax(axis=1), improved)
        return jnp.where(found.solved, following, policy), result, ties_broken | stable, rounds + 1

    def unfinished(carry: tuple[Array, Optimum, Array, Array]) -> Array:
        return jnp.any(carry[0] != carry[1].policy) & (carry[3] < _most_rounds(graph))

    return lax.while_loop(unfinished, step, (guess, _blank(graph), jnp.array(False), jnp.array(0)))[1]


class _Search(NamedTuple):
    trial: Array  # [S] the next policy to evaluate
    best: Optimum  # the last one that was sure to end
    phase: Array  # [] how many times the policy has been found stable
    tied: Array  # [] whether the trial differs from that one by tied actions only
    done: Array
    rounds: Array


def _until_terminal(graph: PlanningGraph, problem: Problem, guess: Array, exits: Array) -> Optimum:
    """The best of the policies that are sure to end, without a discount.

    A guess is first mended until it is sure to end. Improving such a policy keeps it so, unless some loop makes a
    profit (Bertsekas and Tsitsiklis, 1991). The values are then infinite in the states that it traps.
    """

    def step(search: _Search) -> _Search:
        policy, found = search.trial, sums.by_elimination(graph, problem, search.trial)
        stuck, begun = found.ends == 0, search.best.policy[0] >= 0
        result, improved = _compare(graph, problem, policy, found)

        def ahead(values: Array, among: Array) -> Array:
            return jnp.where(among, jnp.sum(problem.weights * values[graph.next_states], axis=-1), -1.0)

        # A rare gain is lost in rounding unless a loop keeps trying for it. So before ties go to the lowest
        # action, they go to the one that makes the episode longest, and any gain then shows in the values.
        lingering, lowest = ahead(found.steps, result.optimal).argmax(axis=1), result.optimal.argmax(axis=1)
        stable, lingers = jnp.all(improved == policy), (search.phase == 0) & jnp.any(lingering != policy)
        broken = jnp.where(lingers, lingering, jnp.where(search.phase < 2, lowest, policy))
        following = jnp.where(stable, broken, improved)
        phase = jnp.where(stable, jnp.where(lingers, 1, 2), search.phase)
        sound = _Search(following, result, phase, stable, jnp.all(following == policy), search.rounds + 1)

        way_out = ahead(found.ends, graph.allowed)
        mended = jnp.where(way_out.max(axis=1) > 0, way_out.argmax(axis=1), policy)
        mended = jnp.where(search.rounds == 0, exits, mended)
        mended = jnp.where(stuck, jnp.where(begun, search.best.policy, mended), policy)
        profit = begun & ~search.tied
        hopeless = ~begun & (search.rounds > 0) & jnp.all(mended == policy)
        failed = choose(begun, search.best, result)._replace(unverified=stuck)
        failed = failed._replace(gains=jnp.where(stuck, jnp.where(profit, jnp.inf, -jnp.inf), failed.gains))
        done = profit | hopeless
        unsound = search._replace(
            trial=mended, best=choose(done, failed, search.best), done=done, rounds=sound.rounds
        )
        return choose(stuck.any(), unsound, sound)

    no, zero = jnp.array(False), jnp.array(0)
    first = _Search(guess, _blank(graph), zero, no, no, zero)
    return lax.while_loop(
        lambda search: ~search.done & (search.rounds < 2 * _most_rounds(graph)), step, first
    ).best
