"""The posterior density in the sampler's coordinates."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._evidence import terms
from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._evidence.spans import strain
from tsmdp_ppl._evidence.term import Term
from tsmdp_ppl._jax.keys import uniform
from tsmdp_ppl._jax.trees import pytree
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.probe import PRIOR_PROBES, is_valid
from tsmdp_ppl._model.program import Member, Point
from tsmdp_ppl._planning.graph import Tables
from tsmdp_ppl._planning.members import member_tables, used_slots
from tsmdp_ppl._sampling.base import BaseSampler
from tsmdp_ppl._sampling.chart import Chart, Pull, chart_of
from tsmdp_ppl._sampling.density import quick_density
from tsmdp_ppl._sampling.gaussians import axes
from tsmdp_ppl._util.errors import Fault


@dataclasses.dataclass(frozen=True)
class Target:
    """Its points are in the coordinates of the family's `Chart`, unless they are said to be the model's.

    A model with no continuous site gets one standard normal coordinate, so that NUTS has one to move.
    """

    family: Family
    evidence: Any = None
    pull: Any = None
    quick: Any = None  # from `quick_density`, for that evidence

    @property
    def chart(self) -> Chart:
        return chart_of(self.family)

    @property
    def size(self) -> int:
        return len(self.chart.order)

    @property
    def shared(self) -> int:
        return self.chart.shared

    def given(self, evidence: History) -> "Target":
        return dataclasses.replace(self, evidence=evidence, quick=quick_density(self.family, evidence))

    def under(self, pull: Pull) -> "Target":
        return dataclasses.replace(self, pull=pull)

    def to_model(self, point: Point) -> Point:
        return self.chart.to_model(self.pull, point)[0]

    def from_model(self, point: Point) -> Point:
        return self.chart.from_model(self.pull, point)

    def member(self, point: Point) -> Member:
        """Return the model at a point of its own."""
        return self.family.program.at_point(self._unpadded(point))

    def laws(self, point: Point) -> list[Term]:
        return terms.laws(self.family.layout, self.member(self.to_model(point)))

    def potential(self, free: Array, discrete: Array, part: Any = None, with_prior: Any = True) -> Array:
        """Return minus the log posterior density, up to a constant. It is infinite where there is no mass.

        The evidence may be replaced by a `part` of it.
        """
        point, log_jacobian = self.chart.to_model(self.pull, Point(free, discrete))
        log_prior, _, log_likelihood = self.quick(self._unpadded(point), part)
        padding = 0.5 * jnp.sum(free[self.family.program.free_size :] ** 2)
        value = jnp.where(with_prior, padding - log_prior - log_jacobian, 0.0) - log_likelihood
        return jnp.where(jnp.isfinite(value), value, jnp.inf)

    def pull_at(self, point: Point) -> Pull:
        """Fit a Gaussian to each hierarchical coordinate's likelihood, around a point of the model's."""
        signs, sds = axes(self.size, 0), self.chart.sds(self.pull, point)

        def log_likelihood(free: Array) -> Array:
            _, of_other_sites, of_evidence = self.quick(Point(free, point.discrete), None)
            return of_other_sites + of_evidence

        probes = point.free + np.concatenate([signs, -signs]) * sds
        ahead, behind = jnp.split(lax.map(jax.grad(log_likelihood), probes), 2)
        precision = jnp.sum(signs * (behind - ahead), axis=0) / (2 * sds)
        slope = jnp.sum(abs(signs) * (ahead + behind), axis=0) / 2
        # A likelihood that is nearly straight says little of where its top is.
        offset = jnp.clip(slope / precision, *jnp.array([[-3], [3]]) / jnp.sqrt(precision))
        known = (sds > 0) & (precision > 0) & jnp.isfinite(precision * offset)
        return Pull(jnp.where(known, precision, 0.0), jnp.where(known, point.free + offset, 0.0))

    def _unpadded(self, point: Point) -> Point:
        return Point(point.free[: self.family.program.free_size], point.discrete)

    def anywhere(self, key: Array, number: Array, central: Array, reach: Array) -> Point:
        """Return the `number`th draw from the prior or, since a vague prior's can all be absurd, near the origin.

        The point is the model's. A `reach` over 1 looks further out, for data that only the prior's tails can explain.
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
    """A sampler whose draws are points in the model's coordinates."""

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
