"""Planning by products with the kernel alone, for graphs too wide to eliminate.

For any h, the optimal gain from every state is at most the largest entry of max_a r(a) + P(a) h - h, and a
policy's gain is at least the smallest entry of its own r + P h - h (Odoni, 1969). So an h that levels those
entries proves the policy optimal, however h was found. None exists if the optimal gain differs between states.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.sparse.linalg import bicgstab

from tsmdp_ppl._planning.board import Board, Plan

# Both relative to `_scale`.
_RESIDUAL = 1e-11
_TIE = 1e-9
_KRYLOV_STEPS = 1000
_RESCUE_SWEEPS = 1000
_MAX_RESCUES = 12
_MAX_ROUNDS = 200


def action_values(board: Board, probs: Array, rewards: Array, values: Array) -> Array:
    """[S, A]: r + P h - h, for `values` h."""
    change = values[board.next_states] - values[:, None, None]
    return jnp.where(board.allowed, rewards + jnp.sum(probs * change, axis=-1), -jnp.inf)


def value_iteration(board: Board, probs: Array, rewards: Array, values: Array, sweeps: int | Array) -> Array:
    def sweep(_: Array, values: Array) -> Array:
        # A partial step damps the oscillation of periodic chains.
        values = values + 0.9 * action_values(board, probs, rewards, values).max(axis=1)
        return values - values[board.start_state]

    return lax.fori_loop(0, sweeps, sweep, values)


def iterate(board: Board, probs: Array, rewards: Array, guess: Array) -> Plan:
    """Policy iteration from `guess[S]`. Where an evaluation fails, value iteration moves on instead."""
    rows = jnp.arange(len(guess))

    def improve(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        policy, values, _, rescues, rounds = carry
        values, solved = _evaluate(board, probs, rewards, policy, values)
        values = value_iteration(board, probs, rewards, values, jnp.where(solved, 0, _RESCUE_SWEEPS))
        worth = action_values(board, probs, rewards, values)
        kept = _tied(worth, rewards, policy)[rows, policy]
        return (
            jnp.where(kept, policy, worth.argmax(axis=1)),
            values,
            solved & kept.all(),
            rescues + ~solved,
            rounds + 1,
        )

    first = (guess, jnp.zeros(len(guess)), jnp.array(False), jnp.array(0), jnp.array(0))
    policy, values, settled, _, _ = lax.while_loop(
        lambda carry: ~carry[2] & (carry[3] < _patience(board)) & (carry[4] < _MAX_ROUNDS), improve, first
    )
    worth = action_values(board, probs, rewards, values)
    tied, gain = _tied(worth, rewards, policy), worth[rows, policy].mean()
    gaps = jnp.where(tied, 0.0, gain - worth)
    return Plan(
        tied.argmax(axis=1), jnp.full(len(rows), gain), values, gaps, tied, jnp.full(len(rows), ~settled)
    )


def _patience(board: Board) -> int:
    """How many rescues to try: about as many as cost the same as the elimination that would follow."""
    if board.fronts is None:
        return _MAX_RESCUES
    affordable = len(board.fronts.lanes) ** 2 // (board.next_states.shape[2] * _RESCUE_SWEEPS)
    return max(1, min(affordable, _MAX_RESCUES))


def _tied(worth: Array, rewards: Array, policy: Array) -> Array:
    own = jnp.arange(len(policy)), policy
    return worth >= worth.max(axis=1, keepdims=True) - _TIE * _scale(rewards[own], worth[own].mean())


def _scale(reward: Array, gain: Array) -> Array:
    """A policy's largest reward, unless that dwarfs its gain and its other rewards, as a rare penalty can."""
    sizes = jnp.abs(reward)
    smallest = jnp.where(sizes > 0, sizes, jnp.inf).min()
    return jnp.minimum(sizes.max(), 1e3 * jnp.maximum(jnp.abs(gain), smallest))


def _evaluate(
    board: Board, probs: Array, rewards: Array, policy: Array, values: Array
) -> tuple[Array, Array]:
    """The policy's bias and True, or else the best values at hand and False."""
    rows = jnp.arange(len(policy))
    chance, successor, reward = probs[rows, policy], board.next_states[rows, policy], rewards[rows, policy]

    def drift(values: Array) -> Array:
        return jnp.sum(chance * (values[successor] - values[:, None]), axis=1)

    def unevenness(values: Array) -> Array:
        return jnp.ptp(reward + drift(values))

    def level(values: Array) -> Array:
        return unevenness(values) <= _RESIDUAL * _scale(reward, jnp.mean(reward + drift(values)))

    def refine(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        values, before, _ = carry
        # The start state's entry of the correction stands for the gain, which makes the system regular.
        left = reward + drift(values)
        correction, _ = bicgstab(
            lambda x: x[board.start_state] - drift(x), left - left.mean(), tol=1e-8, maxiter=_KRYLOV_STEPS
        )
        refined = values + correction - correction[board.start_state]
        after = unevenness(refined)
        # A breakdown leaves NaNs, which XLA's maximum of a long vector can skip.
        helped = jnp.isfinite(refined).all() & (after < before / 10)
        return jnp.where(helped, refined, values), jnp.where(helped, after, before), helped

    first = (values, unevenness(values), jnp.array(True))
    values, _, _ = lax.while_loop(lambda carry: carry[2] & ~level(carry[0]), refine, first)
    return values, level(values)
