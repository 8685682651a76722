"""The posterior density in the sampler's coordinates."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._model.data import History
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.probe import PRIOR_PROBES, in_support, successor_probs
from tsmdp_ppl._model.program import Member, Point
from tsmdp_ppl._model.statistics import row_log_likelihood, row_statistics
from tsmdp_ppl._model.transitions import log_likelihood
from tsmdp_ppl._sampling.draws import uniform
from tsmdp_ppl._sampling.visited import (
    Visited,
    restricted_log_likelihood,
    restriction_of,
    visited_log_likelihood,
    visited_states,
)

ACCEPTANCE = 0.87
_SMALL_KERNEL = 20_000


class Target:
    """A model with no continuous site gets one standard normal coordinate, so that NUTS has one to move.

    The sampler's `counts` are J, followed along the last axis by any `row_statistics`.
    """

    def __init__(
        self, family: Family, acceptance: float = ACCEPTANCE, visited: Visited | None = None
    ) -> None:
        # What the step size is adapted towards. In an array, so that every value shares one compiled program.
        self.acceptance = np.array([acceptance])
        self._family, self._program, self._layout, self._visited = (
            family,
            family.program,
            family.layout,
            visited,
        )
        self.size = max(self._program.free_size, 1)
        states, actions, self._slots = self._layout.shape
        self.shape = (states, actions, self._slots + 3 * self._program.has_row_law)
        self.bounds, self._prior_points = family.bounds, family.prior_points

    def given(self, counts: Array) -> "Target":
        """The same density, and quicker to work out, for these counts or for any that they include."""
        if self._layout.next_states.size <= _SMALL_KERNEL or restriction_of(self._family) is None:
            return self
        return Target(self._family, self.acceptance[0], visited_states(counts))

    def member(self, point: Point) -> Member:
        return self._program.at_point(Point(point.free[: self._program.free_size], point.discrete))

    def data(self, history: History) -> Array:
        counts, statistics = history.counts, row_statistics(history)
        return counts * 1.0 if statistics is None else jnp.concatenate([counts, statistics], axis=-1)

    def visits(self, counts: Array) -> Array:
        """[S, A]: how often each row has been observed."""
        transitions = counts[..., : self._slots].sum(axis=-1)
        return (
            jnp.maximum(transitions, counts[..., self._slots]) if self._program.has_row_law else transitions
        )

    def potential(self, free: Array, discrete: Array, counts: Array) -> Array:
        """Minus the log posterior density, up to a constant; infinite where there is no mass."""
        member = self.member(Point(free, discrete))
        padding = 0.5 * jnp.sum(free[self._program.free_size :] ** 2)
        value = padding - member.log_prior - self._of_member(member, Point(free, discrete), counts)
        supported = in_support(member) if len(discrete) else True
        return jnp.where(jnp.isfinite(value) & supported, value, jnp.inf)

    def log_likelihood(self, free: Array, discrete: Array, counts: Array) -> Array:
        point = Point(free, discrete)
        return self._of_member(self.member(point), point, counts)

    def _of_member(self, member: Member, point: Point, counts: Array) -> Array:
        if self._visited is not None:
            point = point._replace(free=point.free[: self._program.free_size])
            return restricted_log_likelihood(self._family, point, counts, self._visited)
        value = self._of_transitions(member.probs, counts[..., : self._slots])
        if member.row_law is None:
            return value
        return value + row_log_likelihood(member.row_law, counts[..., self._slots :]).sum()

    def _of_transitions(self, probs: Array, counts: Array) -> Array:
        if probs.size > _SMALL_KERNEL:
            return visited_log_likelihood(self._layout, probs, counts)
        return log_likelihood(successor_probs(self._layout, probs), counts)

    def anywhere(self, key: Array, number: Array, central: Array, reach: Array) -> Point:
        """The `number`th of some draws from the prior or, since a vague prior's can all be absurd, near the origin.

        A `reach` over 1 looks further out, for data that only the prior's tails can explain.
        """
        first = (uniform(key) * PRIOR_PROBES).astype(int)
        free, discrete = (
            jnp.asarray(column)[(first + number) % PRIOR_PROBES] for column in self._prior_points
        )
        free = jnp.pad(free, (0, self.size - len(free)))
        offsets = jax.random.uniform(
            jax.random.fold_in(key, number), (len(free) + len(discrete),), minval=-2, maxval=2
        )
        near_origin, strays = offsets[: len(free)] * reach, offsets[len(free) :] * (reach - 1) * central
        discrete = jnp.clip(discrete + jnp.round(strays), *self.bounds).astype(int)
        return Point(jnp.where(central | ~jnp.isfinite(free), near_origin, free), discrete)
