"""The posterior density in the sampler's coordinates."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tsmdp_ppl._evidence import terms
from tsmdp_ppl._evidence.counts import SMALL_KERNEL
from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._evidence.spans import strain
from tsmdp_ppl._evidence.term import Term
from tsmdp_ppl._jax.keys import uniform
from tsmdp_ppl._jax.trees import pytree
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.probe import PRIOR_PROBES, in_support, is_valid
from tsmdp_ppl._model.program import Member, Point
from tsmdp_ppl._planning.graph import Tables
from tsmdp_ppl._planning.members import member_tables, used_slots
from tsmdp_ppl._sampling.base import BaseSampler
from tsmdp_ppl._sampling.visited import Visited, restricted_log_likelihood, restriction_of, visited_states
from tsmdp_ppl._util.errors import Fault


class Target:
    """A model with no continuous site gets one standard normal coordinate, so that NUTS has one to move."""

    def __init__(self, family: Family, visited: Visited | None = None) -> None:
        self.family, self._program, self._visited = family, family.program, visited
        self.size = max(self._program.free_size, 1)

    def given(self, evidence: History) -> "Target":
        """Return the same density, quicker to work out, for this evidence or for any that it includes."""
        is_small = self.family.layout.next_states.size <= SMALL_KERNEL
        if is_small or evidence.spans is not None or restriction_of(self.family) is None:
            return self
        return Target(self.family, visited_states(evidence))

    def member(self, point: Point) -> Member:
        return self._program.at_point(self._unpadded(point))

    def laws(self, point: Point) -> list[Term]:
        return terms.laws(self.family.layout, self.member(point))

    def potential(self, free: Array, discrete: Array, evidence: History, with_prior: Any = True) -> Array:
        """Return minus the log posterior density, up to a constant. It is infinite where there is no mass."""
        member = self.member(point := Point(free, discrete))
        if self._visited is None:
            log_likelihood = terms.log_likelihood(terms.laws(self.family.layout, member), evidence)
        else:
            log_likelihood = restricted_log_likelihood(
                self.family, self._unpadded(point), evidence, self._visited
            )
        padding = 0.5 * jnp.sum(free[self._program.free_size :] ** 2)
        value = jnp.where(with_prior, padding - member.log_prior, 0.0) - log_likelihood
        supported = in_support(member) if len(discrete) else True
        return jnp.where(jnp.isfinite(value) & supported, value, jnp.inf)

    def _unpadded(self, point: Point) -> Point:
        return Point(point.free[: self._program.free_size], point.discrete)

    def anywhere(self, key: Array, number: Array, central: Array, reach: Array) -> Point:
        """Return the `number`th draw from the prior or, since a vague prior's can all be absurd, near the origin.

        A `reach` over 1 looks further out, for data that only the prior's tails can explain.
        """
        first = (uniform(key) * PRIOR_PROBES).astype(int)
        free, discrete = (
            jnp.asarray(column)[(first + number) % PRIOR_PROBES] for column in self.family.prior_points
        )
        free = jnp.pad(free, (0, self.size - len(free)))
        offsets = jax.random.uniform(
            jax.random.fold_in(key, number), (len(free) + len(discrete),), minval=-2, maxval=2
        )
        near_origin, strays = offsets[: len(free)] * reach, offsets[len(free) :] * (reach - 1) * central
        discrete = jnp.clip(discrete + jnp.round(strays), *self.family.bounds).astype(int)
        return Point(jnp.where(central | ~jnp.isfinite(free), near_origin, free), discrete)


@pytree
class PointSampler(BaseSampler):
    """A sampler whose draws are points in the coordinates of a `Target`."""

    family: Family

    def values(self, drawn: Point) -> dict[str, Array]:
        return Target(self.family).member(drawn).values

    def tables(self, drawn: Point) -> Tables:
        return member_tables(
            self.family.layout, Target(self.family).member(drawn), used_slots(self.family, False)
        )

    def _fault(self, drawn: Point, has_mass: Array, evidence: History) -> Array:
        member = Target(self.family).member(drawn)
        # The density is cut off where the strain is 1, so a posterior that comes near that has lost its tail.
        fault = (strain(member.rates, evidence.spans) > 0.5) * Fault.TOO_MANY_JUMPS.value
        fault = jnp.where(is_valid(self.family.layout, member), fault, Fault.BAD_DRAW.value)
        return jnp.where(has_mass, fault, Fault.NO_POSTERIOR.value)
