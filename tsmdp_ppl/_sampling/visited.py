"""The log-likelihood of a large kernel, worked out only where there are counts.

Where the model treats its states alike, only the visited ones are computed at all. Otherwise it computes the whole
kernel, and the blocks of rows that have no counts are skipped.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.layout import Layout
from tsmdp_ppl._model.program import Point
from tsmdp_ppl._model.restriction import Restriction
from tsmdp_ppl._model.statistics import row_log_likelihood
from tsmdp_ppl._model.transitions import log_likelihood, pooled
from tsmdp_ppl._util.memo import memoized

_SLOTS_IN_A_BLOCK = 128
_BLOCKS_IN_A_PASS = 32
_SLOTS_IN_A_PASS, _MOST_STATES_IN_A_PASS = 2048, 256


class Visited(NamedTuple):
    states: Array  # those that have data, and then the number of states, to the end
    number: Array  # []


@memoized
def restriction_of(family: Family) -> Restriction | None:
    """From a point to the kernel and any `row_law` of some states. None if that would save little."""

    def tables(point: Point) -> Any:
        member = family.program.at_point(point)
        return member.probs, jax.tree.map(
            lambda table: jnp.broadcast_to(table, member.rewards.shape), member.row_law
        )

    found = Restriction(tables, Point(*(column[0] for column in family.prior_points)))
    try:
        return found if 16 * found.largest_whole() <= family.layout.next_states.size else None
    except RecursionError:  # a model of thousands of operations in a row
        return None


def visited_states(counts: Array) -> Visited:
    seen = jnp.any(counts != 0, axis=(1, 2))
    return Visited(
        jnp.nonzero(seen, size=len(seen) + _MOST_STATES_IN_A_PASS, fill_value=len(seen))[0], seen.sum()
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def restricted_log_likelihood(family: Family, point: Point, counts: Array, visited: Visited) -> Array:
    """Of the sampler's `counts`, for a family that has a restriction. It can be differentiated in `point.free` only."""
    return _in_passes(family, lambda function: function, jnp.zeros(()), point, counts, visited)


@restricted_log_likelihood.defjvp
def _restricted_derivative(family: Family, primals: Any, tangents: Any) -> Any:
    zero = jnp.zeros(()), jnp.zeros_like(primals[0].free)
    value, slopes = _in_passes(family, jax.value_and_grad, zero, *primals)
    return value, slopes @ tangents[0].free


def _in_passes(
    family: Family, transform: Any, zero: Any, point: Point, counts: Array, visited: Visited
) -> Any:
    layout, restriction = family.layout, restriction_of(family)
    assert restriction is not None
    (_, actions, slots), shared = layout.shape, layout.shared_slots
    size = min(_MOST_STATES_IN_A_PASS, max(4, _SLOTS_IN_A_PASS // (actions * slots)))

    def add(number: Array, totals: Any) -> Any:
        states = lax.dynamic_slice_in_dim(visited.states, number * size, size)
        # The last pass is filled up with a state that has data, so that its numbers are sound, and with no counts.
        tallies = counts.at[states].get(mode="fill", fill_value=0)
        states = jnp.where(states < len(counts), states, states[0])

        def of_pass(free: Array) -> Array:
            probs, law = restriction(Point(free, point.discrete), states)
            leaders = None if shared is None else jnp.asarray(shared.astype(np.int32))[states]
            value = log_likelihood(pooled(probs, leaders), tallies[..., :slots])
            return value if law is None else value + row_log_likelihood(law, tallies[..., slots:]).sum()

        return jax.tree.map(jnp.add, totals, transform(of_pass)(point.free))

    return lax.fori_loop(0, -(-visited.number // size), add, zero)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def visited_log_likelihood(layout: Layout, probs: Array, counts: Array) -> Array:
    """What `Transitions.log_prob` gives. It can be differentiated in `probs` only."""
    return _value_and_slopes(layout, probs, counts)[0]


@visited_log_likelihood.defjvp
def _derivative(layout: Layout, primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> Any:
    # JAX cannot run a loop of unknown length backwards, so the loop gathers the gradient as it goes.
    value, slopes = _value_and_slopes(layout, *primals)
    return value, jnp.sum(slopes * tangents[0])


def _value_and_slopes(layout: Layout, probs: Array, counts: Array) -> tuple[Array, Array]:
    states, actions, slots = layout.shape
    rows, height = states * actions, max(1, _SLOTS_IN_A_BLOCK // slots)
    blocks = -(-rows // height)
    probs, counts = probs.reshape(rows, slots), counts.reshape(rows, slots)
    shared = layout.shared_slots
    first_slot = None if shared is None else jnp.asarray(shared.reshape(rows, slots).astype(np.int32))
    seen = jnp.pad(counts > 0, ((0, -rows % height), (0, 0))).reshape(blocks, -1).any(axis=1)
    (visited,) = jnp.nonzero(seen, size=blocks + _BLOCKS_IN_A_PASS, fill_value=blocks)

    def add(number: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
        taken = lax.dynamic_slice_in_dim(visited, number * _BLOCKS_IN_A_PASS, _BLOCKS_IN_A_PASS)
        at = taken[:, None] * height + jnp.arange(height)
        # Rows past the end have no counts, so their clamped probabilities play no part.
        tallies = counts.at[at].get(mode="fill", fill_value=0)
        leaders = None if first_slot is None else first_slot[at]
        value, slopes = jax.value_and_grad(lambda part: log_likelihood(pooled(part, leaders), tallies))(
            probs[at]
        )
        return totals[0] + value, totals[1].at[at].set(slopes, mode="drop")

    passes = -(-seen.sum() // _BLOCKS_IN_A_PASS)
    value, slopes = lax.fori_loop(0, passes, add, (jnp.zeros(()), jnp.zeros_like(probs)))
    return value, slopes.reshape(layout.shape)
