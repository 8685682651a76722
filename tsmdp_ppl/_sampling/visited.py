"""The log likelihood of a large model that treats its states alike, worked out in the visited states alone."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from tsmdp_ppl._evidence import terms
from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._jax.memo import memoized
from tsmdp_ppl._jax.restriction import Restriction
from tsmdp_ppl._jax.trees import picked
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.program import Point

_SLOTS_IN_A_PASS, _MOST_STATES_IN_A_PASS = 2048, 256


class Visited(NamedTuple):
    states: Array  # those that have data, and then the number of states, to the end
    number: Array  # []


@memoized
def restriction_of(family: Family) -> Restriction | None:
    """Return the map from a point to the terms' laws in some states, or None if that would save little."""

    def laws(point: Point) -> Any:
        return terms.laws(family.layout, family.program.at_point(point))

    found = Restriction(laws, picked(family.prior_points, 0))
    try:
        return found if 16 * found.largest_whole() <= family.layout.next_states.size else None
    except RecursionError:  # a model of thousands of operations in a row
        return None


def visited_states(evidence: History) -> Visited:
    seen: Any = (
        sum(jnp.any(table.reshape(len(table), -1) != 0, axis=1) for table in jax.tree.leaves(evidence)) > 0
    )
    return Visited(
        jnp.nonzero(seen, size=len(seen) + _MOST_STATES_IN_A_PASS, fill_value=len(seen))[0], seen.sum()
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def restricted_log_likelihood(family: Family, point: Point, evidence: History, visited: Visited) -> Array:
    """Return it for a family that has a restriction. It can be differentiated in `point.free` only."""
    return _in_passes(family, lambda function: function, jnp.zeros(()), point, evidence, visited)


@restricted_log_likelihood.defjvp
def _restricted_derivative(family: Family, primals: Any, tangents: Any) -> Any:
    zero = jnp.zeros(()), jnp.zeros_like(primals[0].free)
    value, slopes = _in_passes(family, jax.value_and_grad, zero, *primals)
    return value, slopes @ tangents[0].free


def _in_passes(
    family: Family, transform: Any, zero: Any, point: Point, evidence: History, visited: Visited
) -> Any:
    layout, restriction = family.layout, restriction_of(family)
    assert restriction is not None
    count, actions, slots = layout.shape
    size = min(_MOST_STATES_IN_A_PASS, max(4, _SLOTS_IN_A_PASS // (actions * slots)))

    def add(number: Array, totals: Any) -> Any:
        states = lax.dynamic_slice_in_dim(visited.states, number * size, size)
        # The last pass is filled up with a state that has data, so that its numbers are sound, and with no counts.
        seen = jax.tree.map(lambda table: table.at[states].get(mode="fill", fill_value=0), evidence)
        states = jnp.where(states < count, states, states[0])

        def of_pass(free: Array) -> Array:
            return terms.log_likelihood(restriction(Point(free, point.discrete), states), seen)

        return jax.tree.map(jnp.add, totals, transform(of_pass)(point.free))

    return lax.fori_loop(0, -(-visited.number // size), add, zero)
