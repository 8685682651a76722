"""Planning by exact evaluations, which suits any MDP whose graph is narrow enough.

A policy is improved until the multichain optimality equations hold (Puterman, Markov Decision Processes,
chapter 9):

    max_a P(a) g = g,   and over the actions that attain it,   max_a r(a) + P(a) h = g + h.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from tsmdp_ppl._planning.chains import GAIN_ROUNDING, Evaluation, evaluate, input_rounding
from tsmdp_ppl._planning.graph import Optimum, PlanningGraph, duplicates
from tsmdp_ppl._planning.improvement import until_stable

# Numbers closer than this, relative to the terms that they are sums of, are tied. It is about 1e-13, but no
# power of ten, which people's probabilities would meet exactly.
_BIAS_ROUNDING = 2.0**-43
# A verified policy loses at most this share of the range of its rewards, rounding included, in an MDP whose
# probabilities differ from the given ones by at most the next share of themselves.
_VERIFIED_LOSS = 1e-6
_VERIFIED_SHIFT = 1e-9


class _Comparison(NamedTuple):
    """Every action against a policy's own."""

    improved: Array  # [S] the next policy of policy iteration
    gaps: Array  # [S, A]
    tied: Array  # [S, A]
    unsolved: Array  # [S] the evaluation fails its own equation
    unranked: Array  # [S] an action may be better, within rounding


def eliminate(graph: PlanningGraph, probs: Array, rewards: Array, guess: Array) -> Optimum:
    def assess(policy: Array, _: Optimum) -> tuple[Optimum, Array, bool]:
        values = _evaluate(graph, probs, rewards, policy)
        found = _compare(graph, probs, rewards, policy, values)
        unverified = found.unsolved | found.unranked | (found.improved != policy)
        return (
            Optimum(policy, values.gains, values.bias, found.gaps, found.tied, unverified),
            found.improved,
            True,
        )

    return until_stable(graph, guess, assess)


def best_in_class(graph: PlanningGraph, policies: Array, probs: Array, rewards: Array) -> Optimum:
    def from_start(policy: Array) -> tuple[Array, Array, Array]:
        values = _evaluate(graph, probs, rewards, policy)
        return values.level, graph.from_start(values.surplus), graph.from_start(values.surplus_size)

    levels, surpluses, sizes = lax.map(from_start, policies)
    level = levels[jnp.argmax(levels + surpluses)]
    gains, sizes = levels - level + surpluses, sizes + jnp.abs(levels - level)
    rounding = GAIN_ROUNDING * (sizes + sizes[gains.argmax()]) + input_rounding(rewards, level)
    best = gains >= gains.max() - rounding
    policy = policies[best.argmax()]
    values = _evaluate(graph, probs, rewards, policy)
    found = _compare(graph, probs, rewards, policy, values)
    taken = jnp.any(best[:, None, None] & (policies[..., None] == jnp.arange(rewards.shape[1])), axis=0)
    return Optimum(policy, values.gains, values.bias, found.gaps, found.tied | taken, found.unsolved)


def _evaluate(graph: PlanningGraph, probs: Array, rewards: Array, policy: Array) -> Evaluation:
    assert graph.ordering is not None
    return evaluate(graph.ordering, graph.next_states, probs, rewards, policy)


def _compare(
    graph: PlanningGraph, probs: Array, rewards: Array, policy: Array, values: Evaluation
) -> _Comparison:
    own = policy[:, None] == jnp.arange(rewards.shape[1])
    above_level, given_rounding = rewards - values.level, input_rounding(rewards, values.level)
    tolerated = _VERIFIED_LOSS * jnp.max(jnp.abs(above_level) * own) + 2 * given_rounding

    def expected(by_slot: Array) -> Array:
        return jnp.sum(probs * by_slot, axis=-1)

    drift, drift_rounding = expected(values.gain_change), GAIN_ROUNDING * expected(values.gain_change_size)
    duplicate = duplicates(graph, probs, policy)
    raises_gain = graph.allowed & ~own & ~duplicate & (drift > drift_rounding)
    keeps_gain = graph.allowed & (own | duplicate | (drift >= -drift_rounding))

    advantage = above_level - values.surplus[:, None] + expected(values.bias_change)
    size = jnp.abs(above_level) + values.surplus_size[:, None] + expected(values.bias_change_size)
    paid = jnp.take_along_axis(above_level, policy[:, None], axis=1)
    advantage = jnp.where(duplicate, above_level - paid, advantage)
    noise = _BIAS_ROUNDING * jnp.where(duplicate, jnp.abs(paid), size) + given_rounding
    raises_bias = keeps_gain & ~own & (advantage > noise)

    def best(among: Array, by: Array, otherwise: Array) -> Array:
        return jnp.where(among.any(axis=1), jnp.where(among, by, -jnp.inf).argmax(axis=1), otherwise)

    # A drift too small to see adds up if the chain comes back often enough. That cannot happen if every row's
    # drift is negligible beside its own terms, or if there is no other action to take, or no better gain to reach.
    doubtful = keeps_gain & (
        drift + 1e-3 * drift_rounding > _VERIFIED_SHIFT * expected(jnp.abs(values.gain_change))
    )
    moves = expected(graph.next_states != jnp.arange(len(policy))[:, None, None]) > 0
    behind = values.surplus < values.surplus.max() - tolerated
    exposed = keeps_gain & ~own & ~duplicate & moves & behind[:, None]
    slack = tolerated + _VERIFIED_SHIFT * expected(jnp.abs(values.bias_change))
    tied = own | (keeps_gain & (jnp.abs(advantage) <= noise))
    return _Comparison(
        improved=best(raises_gain, drift, best(raises_bias, advantage, policy)),
        gaps=jnp.where(tied, 0.0, -advantage),
        tied=tied,
        unsolved=jnp.any(own & ~(jnp.abs(advantage) <= noise + tolerated), axis=1),
        unranked=jnp.any(
            (keeps_gain & ~own & ~(advantage + noise <= slack)) | (exposed & doubtful.any()), axis=1
        ),
    )
