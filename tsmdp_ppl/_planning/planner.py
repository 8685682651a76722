"""The paper's c^OPT(theta), as JAX functions that run under `jit` and `vmap`."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from tsmdp_ppl._base.flow import when
from tsmdp_ppl._planning import elimination
from tsmdp_ppl._planning.board import Board, Plan
from tsmdp_ppl._planning.iteration import action_values, iterate, value_iteration

_FIRST_SWEEPS = 30


def plan(board: Board, probs: Array, rewards: Array, guess: Array | None = None) -> Plan:
    """The optimal policy. Ties go to the lowest action, or to the first policy of a restricted class.

    `guess[S]`, such as the policy of a similar MDP, takes the place of value iteration.
    """
    if board.policies is not None:
        return elimination.best_in_class(board, board.policies, probs, rewards)
    start = first_guess(board, probs, rewards) if guess is None else guess
    if not board.wide:
        return elimination.policy_iteration(board, probs, rewards, start)
    result = iterate(board, probs, rewards, start)
    if board.fronts is None:
        return result
    return when(
        result.unverified.any(), lambda _: elimination.policy_iteration(board, probs, rewards, start), result
    )


def first_guess(board: Board, probs: Array, rewards: Array) -> Array:
    """[S]: the greedy policy after a few sweeps of value iteration."""
    values = value_iteration(board, probs, rewards, jnp.zeros(len(rewards)), _FIRST_SWEEPS)
    return action_values(board, probs, rewards, values).argmax(axis=1)


def follow(board: Board, probs: Array, rewards: Array, policy: Array) -> Plan:
    """The plan when `policy[S]` is the only choice."""
    only = policy[:, None] == jnp.arange(rewards.shape[1])
    return plan(dataclasses.replace(board, allowed=only, policies=None), probs, rewards, policy)
