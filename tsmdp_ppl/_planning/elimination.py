"""Planning by exact evaluations, which suits any MDP whose graph is narrow enough.

A policy is improved until the multichain optimality equations hold (Puterman, Markov Decision Processes,
chapter 9):

    max_a P(a) g = g,   and over the actions that attain it,   max_a r(a) + P(a) h = g + h.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from tsmdp_ppl._base.chains import Evaluation, evaluate
from tsmdp_ppl._planning.board import Board, Plan

# Numbers closer than this, relative to the terms that they are sums of, are tied.
_GAIN_ROUNDING = 1e-12
_BIAS_ROUNDING = 1e-13
# A verified policy loses at most this share of its largest reward, rounding included.
_VERIFIED_LOSS = 1e-6


class _Comparison(NamedTuple):
    """Every action against a policy's own."""

    improved: Array  # [S] the next policy of policy iteration
    gaps: Array  # [S, A]
    tied: Array  # [S, A]
    unsolved: Array  # [S] the evaluation fails its own equation
    unranked: Array  # [S] an action may be better, within rounding


def policy_iteration(board: Board, probs: Array, rewards: Array, guess: Array) -> Plan:
    states, actions = rewards.shape

    def step(carry: tuple[Array, Plan, Array, Array]) -> tuple[Array, Plan, Array, Array]:
        policy, _, ties_broken, steps = carry
        values = _evaluate(board, probs, rewards, policy)
        found = _compare(board, probs, rewards, policy, values)
        stable = jnp.all(found.improved == policy)
        # Ties are broken once, at the end, and the result is evaluated and checked like any other policy.
        following = jnp.where(stable & ~ties_broken, found.tied.argmax(axis=1), found.improved)
        unverified = found.unsolved | found.unranked | (found.improved != policy)
        result = Plan(policy, values.gains, values.bias, found.gaps, found.tied, unverified)
        return following, result, ties_broken | stable, steps + 1

    def unfinished(carry: tuple[Array, Plan, Array, Array]) -> Array:
        policy, result, _, steps = carry
        # Improvement can spread along a chain at one state a step.
        return jnp.any(policy != result.policy) & (steps < 200 + 2 * states)

    vector, table = jnp.zeros(states), jnp.zeros((states, actions))
    nothing = Plan(jnp.full(states, -1), vector, vector, table, table > 0, vector > 0)
    return lax.while_loop(unfinished, step, (guess, nothing, jnp.array(False), jnp.array(0)))[1]


def best_in_class(board: Board, policies: Array, probs: Array, rewards: Array) -> Plan:
    def from_start(policy: Array) -> tuple[Array, Array]:
        values = _evaluate(board, probs, rewards, policy)
        return values.gains[board.start_state], values.gain_size[board.start_state]

    gains, sizes = lax.map(from_start, policies)
    best = gains >= gains.max() - _GAIN_ROUNDING * (sizes + sizes[gains.argmax()])
    policy = policies[best.argmax()]
    values = _evaluate(board, probs, rewards, policy)
    found = _compare(board, probs, rewards, policy, values)
    taken = jnp.any(best[:, None, None] & (policies[..., None] == jnp.arange(rewards.shape[1])), axis=0)
    return Plan(policy, values.gains, values.bias, found.gaps, found.tied | taken, found.unsolved)


def _evaluate(board: Board, probs: Array, rewards: Array, policy: Array) -> Evaluation:
    assert board.fronts is not None
    return evaluate(board.fronts, board.next_states, probs, rewards, policy)


def _compare(board: Board, probs: Array, rewards: Array, policy: Array, values: Evaluation) -> _Comparison:
    own = policy[:, None] == jnp.arange(rewards.shape[1])
    gains, gain_size = values.gains[:, None], values.gain_size[:, None]

    def expected(by_slot: Array) -> Array:
        return jnp.sum(probs * by_slot, axis=-1)

    # Equal gains are made exactly equal first, so that a rare move to a better class is not lost in rounding.
    change = values.gains[board.next_states] - gains[..., None]
    rounding = _GAIN_ROUNDING * (values.gain_size[board.next_states] + gain_size[..., None])
    differs = jnp.abs(change) > rounding
    drift, drift_rounding = expected(change * differs), expected(rounding * differs)
    raises_gain = board.allowed & ~own & (drift > drift_rounding)
    keeps_gain = board.allowed & (own | (drift >= -drift_rounding))

    advantage = rewards - gains + expected(values.bias_change)
    noise = _BIAS_ROUNDING * (jnp.abs(rewards) + gain_size + expected(values.bias_change_size))
    raises_bias = keeps_gain & ~own & (advantage > noise)

    def best(among: Array, by: Array, otherwise: Array) -> Array:
        return jnp.where(among.any(axis=1), jnp.where(among, by, -jnp.inf).argmax(axis=1), otherwise)

    tolerated = _VERIFIED_LOSS * jnp.max(jnp.abs(rewards) * own)
    tied = own | (keeps_gain & (jnp.abs(advantage) <= noise))
    return _Comparison(
        improved=best(raises_gain, drift, best(raises_bias, advantage, policy)),
        gaps=jnp.where(tied, 0.0, -advantage),
        tied=tied,
        unsolved=jnp.any(own & ~(jnp.abs(advantage) <= noise + tolerated), axis=1),
        unranked=jnp.any(keeps_gain & ~own & ~(advantage + noise <= tolerated), axis=1),
    )
