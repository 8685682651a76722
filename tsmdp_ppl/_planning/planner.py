"""The paper's c^OPT(theta), as JAX functions that run under `jit` and `vmap`.

Value iteration finds a first policy. Exact evaluations then improve it until the multichain optimality
equations hold (Puterman, Markov Decision Processes, chapter 9):

    max_a P(a) g = g,   and over the actions that attain it,   max_a r(a) + P(a) h = g + h.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._base.chains import Evaluation, evaluate
from tsmdp_ppl._base.fronts import Fronts, schedule
from tsmdp_ppl._base.layout import Layout

_SWEEPS = 30
# Numbers closer than this, relative to the terms that they are sums of, are tied.
_GAIN_ROUNDING = 1e-12
_BIAS_ROUNDING = 1e-13
# A verified policy loses at most this share of its largest reward, rounding included.
_VERIFIED_LOSS = 1e-6


class Board(NamedTuple):
    """A `Layout` as arrays: all that planning needs besides the probabilities and rewards."""

    next_states: Array  # [S, A, K]
    allowed: Array  # [S, A]
    start_state: Array  # []
    policies: Array | None  # [C, S]
    fronts: Fronts


class Plan(NamedTuple):
    policy: Array  # [S]
    gains: Array  # [S]
    bias: Array  # [S]
    gaps: Array  # [S, A]: g + h - r - P h
    optimal: Array  # [S, A]: the policy's action and those tied with it
    unverified: Array  # [S]: where the optimality equations could not be shown to hold


class _Comparison(NamedTuple):
    """Every action against a policy's own."""

    improved: Array  # [S] the next policy of policy iteration
    gaps: Array  # [S, A]
    tied: Array  # [S, A]
    unsolved: Array  # [S] the evaluation fails its own equation
    unranked: Array  # [S] an action may be better, within rounding


def make_board(layout: Layout, possible: np.ndarray) -> Board:
    """The board for kernels that are zero outside `possible[S, A, K]`."""
    arrays = (layout.next_states, layout.allowed, layout.start_state, layout.policies)
    return Board(*jax.tree.map(jnp.asarray, (*arrays, schedule(layout, possible))))


def plan(board: Board, probs: Array, rewards: Array, guess: Array | None = None) -> Plan:
    """The optimal policy. Ties go to the lowest action, or to the first policy of a restricted class.

    `guess[S]`, such as the policy of a similar MDP, takes the place of value iteration.
    """
    if board.policies is not None:
        return _best_in_class(board, board.policies, probs, rewards)
    if guess is None:
        guess = _value_iteration(board, probs, rewards)
    return _policy_iteration(board, probs, rewards, guess)


def _value_iteration(board: Board, probs: Array, rewards: Array) -> Array:
    def action_values(values: Array) -> Array:
        return jnp.where(
            board.allowed, rewards + jnp.sum(probs * values[board.next_states], axis=-1), -jnp.inf
        )

    def sweep(_: Array, values: Array) -> Array:
        # Keeping part of the old values damps the oscillation of periodic chains.
        values = 0.1 * values + 0.9 * action_values(values).max(axis=1)
        return values - values[board.start_state]

    return action_values(lax.fori_loop(0, _SWEEPS, sweep, jnp.zeros(len(rewards)))).argmax(axis=1)


def _policy_iteration(board: Board, probs: Array, rewards: Array, guess: Array) -> Plan:
    states, actions = rewards.shape

    def step(carry: tuple[Array, Plan, Array, Array]) -> tuple[Array, Plan, Array, Array]:
        policy, _, ties_broken, steps = carry
        values = evaluate(board.fronts, board.next_states, probs, rewards, policy)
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


def _best_in_class(board: Board, policies: Array, probs: Array, rewards: Array) -> Plan:
    def from_start(policy: Array) -> tuple[Array, Array]:
        values = evaluate(board.fronts, board.next_states, probs, rewards, policy)
        return values.gains[board.start_state], values.gain_size[board.start_state]

    gains, sizes = lax.map(from_start, policies)
    best = gains >= gains.max() - _GAIN_ROUNDING * (sizes + sizes[gains.argmax()])
    policy = policies[best.argmax()]
    values = evaluate(board.fronts, board.next_states, probs, rewards, policy)
    found = _compare(board, probs, rewards, policy, values)
    taken = jnp.any(best[:, None, None] & (policies[..., None] == jnp.arange(rewards.shape[1])), axis=0)
    return Plan(policy, values.gains, values.bias, found.gaps, found.tied | taken, found.unsolved)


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
