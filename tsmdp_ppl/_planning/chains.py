"""Gain and bias of one policy's Markov chain, by state reduction.

States are removed one by one, and the chance of leaving a state is always a sum of the moves out of it,
never one minus the chance of staying (Grassmann, Taksar and Heyman, 1985). So nothing cancels however
slowly the chain mixes, a closed class shows as a state that cannot be left, and periodicity plays no part.

Sums of rewards run until the chain reaches an *anchor*, the most visited state of its closed class. From
any other reference state they could be astronomically large, and the bias would be lost in their rounding.
Rewards are measured from an anchor's, so that adding a constant to them all changes no comparison.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from tsmdp_ppl._jax.flow import log_or_minus_infinity
from tsmdp_ppl._planning.ordering import EliminationOrder

# Sums saturate here rather than overflow, so that a hopeless policy can still be improved on.
_HUGE = 1e290
# A state that is left with a smaller chance than this counts as never left.
_TINY = 1e-300
# Gains closer than this, relative to the terms that they are sums of, are equal.
GAIN_ROUNDING = 2.0**-40


class Evaluation(NamedTuple):
    """A policy's values. Each `*_size` is the sum of magnitudes that its rounding error is relative to."""

    gains: Array  # [S]
    level: Array  # [] the reward from which the next two are measured
    surplus: Array  # [S] the gains less the level
    surplus_size: Array  # [S]
    gain_change: Array  # [S, A, K]: gain[successor] - gain[state], and exactly zero if lost in rounding
    gain_change_size: Array  # [S, A, K]
    bias: Array  # [S], zero at the anchors
    bias_change: Array  # [S, A, K]: bias[successor] - bias[state], accurate even where the bias is huge
    bias_change_size: Array  # [S, A, K]


class _Reduction(NamedTuple):
    """What is known of each state at the step that removes it. All in step order."""

    lane: Array  # [S]
    jump: Array  # [S, W] where it leads once left
    inflow: Array  # [S, W] the chance of moving to it
    leave: Array  # [S] the chance of leaving it
    anchored: Array  # [S]


def evaluate(
    ordering: EliminationOrder, next_states: Array, probs: Array, rewards: Array, policy: Array
) -> Evaluation:
    """Solve g = P g and g + h = r + P h for `policy[S]`."""
    rows = jnp.arange(len(policy))
    own_probs, successor, reward = probs[rows, policy], next_states[rows, policy], rewards[rows, policy]
    states, moves = len(policy), _moves(ordering, probs, policy)

    log_mass, label = _stationary(_reduce(ordering, moves, jnp.zeros(states, dtype=bool)))
    reduction = _reduce(ordering, moves, _heaviest_of_each_class(log_mass, label))
    anchored = reduction.anchored[ordering.step][:, None]
    level, multichain = _level(reward, anchored[:, 0]), anchored.sum() > 1
    above_level = reward - level

    def until_anchor(terms: Array) -> Array:
        return _totals(reduction, terms[ordering.order])[ordering.step]

    def changes(terms: Array) -> tuple[Array, Array, Array]:
        """Return the totals of `terms[:, 0]` until an anchor, their changes by slot, and the sizes of those."""
        above, size = jnp.moveaxis(
            _differences(reduction, jnp.where(anchored, 0.0, terms)[ordering.order]), 1, 0
        )
        return above[ordering.step, -1], by_slot(-above, above), by_slot(size, size)

    def by_slot(outward: Array, inward: Array) -> Array:
        return jnp.append(jnp.stack([outward, inward], axis=1), 0.0)[ordering.cell]

    # Renewal-reward: a class's gain is the reward of one cycle through its anchor, over the cycle's length.
    terms = jnp.stack([reward, above_level, jnp.abs(above_level), jnp.ones(states)], axis=1)
    ahead = until_anchor(jnp.where(anchored, 0.0, terms))
    cycle = terms + jnp.sum(own_probs[..., None] * ahead[successor], axis=1)
    at_anchors = jnp.where(anchored, cycle[:, :3] / cycle[:, 3:], 0.0)
    gains, surplus, surplus_size = lax.cond(
        multichain, until_anchor, lambda x: jnp.broadcast_to(x.sum(axis=0), x.shape), at_anchors
    ).T

    def gain_changes() -> tuple[Array, Array]:
        size = (
            surplus_size[next_states]
            + surplus_size[:, None, None]
            + input_rounding(rewards, level) / GAIN_ROUNDING
        )
        change, size = _beyond_rounding(surplus[next_states] - surplus[:, None, None], size)
        # A rare move to another class may have been rounded away. It shows as a drift in the policy's own row,
        # and the total of those drifts is the part of the gain that was lost.
        drift, drift_size = (jnp.sum(own_probs * table[rows, policy], axis=1) for table in (change, size))
        lost, lost_size = _beyond_rounding(
            *changes(jnp.stack(_beyond_rounding(drift, drift_size), axis=1))[1:]
        )
        return jnp.where(change == 0, lost, change), jnp.where(change == 0, lost_size, size)

    none = jnp.zeros(probs.shape)
    gain_change, gain_change_size = lax.cond(multichain, gain_changes, lambda: (none, none))
    excess = jnp.stack([above_level - surplus, jnp.abs(above_level) + surplus_size], axis=1)
    return Evaluation(gains, level, surplus, surplus_size, gain_change, gain_change_size, *changes(excess))


def input_rounding(rewards: Array, level: Array) -> Array:
    """Return how far rewards near `level` may be from what was meant: 0 if they all have digits to spare."""
    exact = jnp.all(lax.reduce_precision(rewards, exponent_bits=11, mantissa_bits=44) == rewards)
    return jnp.where(exact, 0.0, 2.0**-50 * jnp.abs(level))


def _level(reward: Array, anchored: Array) -> Array:
    """Return the best anchor's reward, unless it dwarfs another's, whose digits would be lost beside it."""
    best = jnp.where(anchored, reward, -jnp.inf).max()
    sizes = jnp.where(anchored & (reward != 0), jnp.abs(reward), jnp.inf)
    return jnp.where(jnp.abs(best) <= 1e3 * sizes.min(), best, reward[sizes.argmin()])


def _beyond_rounding(value: Array, size: Array) -> tuple[Array, Array]:
    real = jnp.abs(value) > GAIN_ROUNDING * size
    return jnp.where(real, value, 0.0), jnp.where(real, size, 0.0)


def stationary(ordering: EliminationOrder, probs: Array, policy: Array) -> tuple[Array, Array]:
    """Return `[S]` twice: log stationary masses, up to a constant in each closed class, and the classes' labels."""
    log_mass, label = _stationary(
        _reduce(ordering, _moves(ordering, probs, policy), jnp.zeros(len(policy), dtype=bool))
    )
    return log_mass[ordering.step], label[ordering.step]


def gains_of(ordering: EliminationOrder, probs: Array, rewards: Array, policy: Array) -> Array:
    """Return `[S]`: the gains alone, for under half of the work and the compiling that `evaluate` takes.

    A closed class earns its rewards' mean under the stationary law, and any other state the mean of where it ends.
    """
    states = len(policy)
    reduction = _reduce(ordering, _moves(ordering, probs, policy), jnp.zeros(states, dtype=bool))
    mass, label = _masses(reduction)
    reward = rewards[ordering.order, policy[ordering.order]]
    earned, total = jax.ops.segment_sum(jnp.stack([mass * reward, mass], axis=1), label, states).T
    by_class = jnp.where(reduction.anchored, earned / total, jnp.inf)
    level = by_class[jnp.abs(by_class).argmin()]
    return (
        level
        + _totals(reduction, jnp.where(reduction.anchored, by_class - level, 0.0)[:, None])[ordering.step, 0]
    )


def sums_until_end(
    ordering: EliminationOrder, weights: Array, ending: Array, policy: Array, terms: Array
) -> tuple[Array, Array]:
    """Return `[S, M]`: the expected sums of `terms[S, M]` until the chain ends, and the anchors, where it never does.

    A step ends it with the chance `ending[S]`, and takes a slot with the chance `weights[S, A, K]`.
    """
    reduction = _reduce_until_end(ordering, weights, ending, policy)
    return _totals(reduction, terms[ordering.order])[ordering.step], reduction.anchored[ordering.step]


def visits(ordering: EliminationOrder, weights: Array, ending: Array, start: Array) -> tuple[Array, Array]:
    """Return `[S]` twice: the expected visits to states that are left for good, and the long-run share of the others.

    The chain has one action, with `weights` and `ending` as for `sums_until_end`, and begins by the chances `start[S]`.
    This is the transpose of `_totals`, so it subtracts nothing either.
    """
    reduction = _reduce_until_end(ordering, weights, ending, jnp.zeros(len(start), dtype=int))
    lanes = jnp.arange(len(ordering.lanes))

    def hand_on(pending: Array, inputs: tuple[_Reduction, Array]) -> tuple[Array, Array]:
        state, own = inputs
        arrived = own + pending[state.lane]
        return jnp.where(lanes == state.lane, 0.0, pending + arrived * state.jump), arrived

    def restore(front: Array, inputs: tuple[_Reduction, Array]) -> tuple[Array, Array]:
        state, arrived = inputs
        # An anchor's count is the chance of ending in its class.
        count = jnp.minimum((arrived + state.inflow @ front) / state.leave, _HUGE)
        return jnp.where(lanes == state.lane, count * ~state.anchored, front), count

    arrived = lax.scan(hand_on, jnp.zeros(len(lanes)), (reduction, start[ordering.order]))[1]
    counts = lax.scan(restore, jnp.zeros(len(lanes)), (reduction, arrived), reverse=True)[1]
    mass, label = _masses(reduction)
    lasting = jnp.where(
        mass > 0, counts[label] * mass / jax.ops.segment_sum(mass, label, len(mass))[label], 0.0
    )
    return jnp.where(mass > 0, 0.0, counts)[ordering.step], lasting[ordering.step]


def _reduce_until_end(ordering: EliminationOrder, weights: Array, ending: Array, policy: Array) -> _Reduction:
    moves = _moves(ordering, weights, policy).at[:, 0, -1].set(ending[ordering.order])
    return _reduce(ordering, moves, jnp.zeros(len(policy), dtype=bool))


def _masses(reduction: _Reduction) -> tuple[Array, Array]:
    """Return each state's stationary mass, as a share of the heaviest in its class, and its class."""
    log_mass, label = _stationary(reduction)
    heaviest = jax.ops.segment_max(log_mass, label, len(label))[label]
    return jnp.where(log_mass > -jnp.inf, jnp.exp(log_mass - heaviest), 0.0), label


def _moves(ordering: EliminationOrder, probs: Array, policy: Array) -> Array:
    """Return `[S, 2, W]`: the policy's moves out of and into the state that each step removes."""
    rows, shape = jnp.arange(len(policy)), (len(policy), 2, len(ordering.lanes))
    flat = jnp.zeros(shape).ravel().at[ordering.cell[rows, policy]].add(probs[rows, policy], mode="drop")
    return flat.reshape(shape)


def _reduce(ordering: EliminationOrder, moves: Array, anchors: Array) -> _Reduction:
    """Remove every state. The last state of a closed class without an anchor becomes its anchor."""
    width = len(ordering.lanes)

    def remove(front: Array, inputs: tuple[Any, Array, Array]) -> tuple[Array, _Reduction]:
        lane, own, anchor = inputs
        lanes = jnp.arange(width)
        here = lanes == lane
        outflow = jnp.where(here, 0.0, front[lane] + own[0])
        inflow = jnp.where(here, 0.0, lax.dynamic_index_in_dim(front, lane, 1, keepdims=False) + own[1])
        anchored = anchor | (outflow.sum() < _TINY)
        leave = jnp.where(anchored, 1.0, outflow.sum())
        jump = jnp.where(anchored, lanes == width - 1, outflow / leave)
        front = jnp.where(here[:, None] | here, 0.0, front + inflow[:, None] * jump)
        return front, _Reduction(lane, jump, inflow, leave, anchored)

    return lax.scan(remove, jnp.zeros((width, width)), (ordering.lane, moves, anchors))[1]


def _stationary(reduction: _Reduction) -> tuple[Array, Array]:
    """Return each state's log stationary mass and class. In logs, since masses can span more than float64 does."""
    states, width = reduction.jump.shape

    def restore(front: tuple[Array, Array], inputs: tuple[Array, ...]) -> tuple[Any, Any]:
        log_masses, labels = front
        index, lane, log_inflow, anchored = inputs
        flows = log_masses + log_inflow
        top = flows.max()
        log_mass = jnp.where(top > -jnp.inf, top + jnp.log(jnp.exp(flows - top).sum()), top)
        log_mass = jnp.where(anchored, 0.0, log_mass)
        label = jnp.where(anchored, index, jnp.where(flows == top, labels, 0).max())
        here = jnp.arange(width) == lane
        return (jnp.where(here, log_mass, log_masses), jnp.where(here, label, labels)), (log_mass, label)

    log_inflow = log_or_minus_infinity(reduction.inflow) - jnp.log(reduction.leave)[:, None]
    inputs = (jnp.arange(states), reduction.lane, log_inflow, reduction.anchored)
    empty = jnp.full(width, -jnp.inf), jnp.zeros(width, dtype=int)
    return lax.scan(restore, empty, inputs, reverse=True)[1]


def _heaviest_of_each_class(log_mass: Array, label: Array) -> Array:
    index = jnp.arange(len(label))
    heaviest = (log_mass > -jnp.inf) & (log_mass == jax.ops.segment_max(log_mass, label, len(label))[label])
    return index == jax.ops.segment_max(jnp.where(heaviest, index, -1), label, len(label))[label]


def _until_left(reduction: _Reduction, terms: Array) -> Array:
    """Return `[S, M]`: the expected sum of `terms[S, M]` from each state, until one that is removed later."""
    width = reduction.jump.shape[1]

    def gather(pending: Array, inputs: tuple[_Reduction, Array]) -> tuple[Array, Array]:
        state, term = inputs
        total = jnp.where(state.anchored, term, (term + pending[state.lane]) / state.leave)
        total = jnp.clip(total, -_HUGE, _HUGE)
        here = jnp.arange(width)[:, None] == state.lane
        return jnp.where(here, 0.0, pending + state.inflow[:, None] * total), total

    return lax.scan(gather, jnp.zeros((width, terms.shape[1])), (reduction, terms))[1]


def _totals(reduction: _Reduction, terms: Array) -> Array:
    """Return `[S, M]`: the expected sum of `terms[S, M]` from each state, up to and including the first anchor."""
    width = reduction.jump.shape[1]

    def restore(front: Array, inputs: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        lane, jump, first_leg = inputs
        total = first_leg + jnp.sum(jump[:, None] * front, axis=0)
        return jnp.where(jnp.arange(width)[:, None] == lane, total, front), total

    inputs = (reduction.lane, reduction.jump, _until_left(reduction, terms))
    return lax.scan(restore, jnp.zeros((width, terms.shape[1])), inputs, reverse=True)[1]


def _differences(reduction: _Reduction, terms: Array) -> Array:
    """Return `[S, 2, W]`: how far each state's total of `terms[:, 0]` is above each lane's, and that number's size.

    The differences are carried themselves, so that neighbours deep in a trap, whose totals agree in all
    their digits, can still be told apart. `terms[:, 1]` holds the magnitudes of `terms[:, 0]`.
    """
    width = reduction.jump.shape[1]

    def restore(table: Array, inputs: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        lane, jump, first_leg = inputs
        here = jnp.arange(width) == lane
        above = jnp.where(here, 0.0, first_leg[:, None] + jnp.sum(jump[:, None] * table, axis=1))
        below = above * jnp.array([[-1.0], [1.0]])
        return jnp.where(here[:, None], above[:, None, :], jnp.where(here, below[:, :, None], table)), above

    inputs = (reduction.lane, reduction.jump, _until_left(reduction, terms))
    return lax.scan(restore, jnp.zeros((2, width, width)), inputs, reverse=True)[1]
