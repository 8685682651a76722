"""The paper's c^OPT(theta), as JAX functions that run under `jit` and `vmap`."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from tsmdp_ppl._planning import discounted, elimination
from tsmdp_ppl._planning.graph import Optimum, PlanningGraph
from tsmdp_ppl._planning.iteration import action_values, iterate, value_iteration
from tsmdp_ppl._planning.stages import backward_induction
from tsmdp_ppl._util.flow import when

_FIRST_BACKUPS = 30


def plan(
    graph: PlanningGraph, probs: Array, rewards: Array, guess: Array | None = None, bias: Array | None = None
) -> Optimum:
    """The optimal policy. Ties go to the lowest action, or to the first policy of a restricted class.

    `guess[S]`, such as the policy of a similar MDP, takes the place of value iteration. A wide graph's
    planner for the average also starts from any `bias[S]`.
    """
    if graph.length:
        return backward_induction(graph, probs, rewards)
    if graph.policies is not None:
        return elimination.best_in_class(graph, graph.policies, probs, rewards)
    start = first_guess(graph, probs, rewards) if guess is None else guess
    if graph.future is not None:
        return discounted.plan(graph, probs, rewards, start)
    if not graph.wide:
        return elimination.policy_iteration(graph, probs, rewards, start)
    result = iterate(graph, probs, rewards, start, bias)
    if graph.ordering is None:
        return result
    return when(
        result.unverified.any(), lambda _: elimination.policy_iteration(graph, probs, rewards, start), result
    )


def first_guess(graph: PlanningGraph, probs: Array, rewards: Array) -> Array:
    """[S]: the greedy policy after a few backups of value iteration."""
    if graph.future is not None:
        return discounted.first_guess(graph, probs, rewards)
    rewards = rewards - jnp.where(graph.allowed, rewards, -jnp.inf).max()
    values = value_iteration(graph, probs, rewards, jnp.zeros(len(rewards)), _FIRST_BACKUPS)
    return action_values(graph, probs, rewards, values).argmax(axis=1)


def follow(graph: PlanningGraph, probs: Array, rewards: Array, policy: Array) -> tuple[Array, Array]:
    """[S]: the gains or the values of a policy; and whether they could not be verified."""
    if graph.length:
        found = backward_induction(graph, probs, rewards, policy)
    elif graph.future is not None and graph.future.exits is not None:
        return discounted.episode_values(graph, probs, rewards, policy), jnp.array(False)
    else:
        only = policy[:, None] == jnp.arange(rewards.shape[1])
        found = plan(dataclasses.replace(graph, allowed=only, policies=None), probs, rewards, policy)
    return found.gains, found.unverified.any()
