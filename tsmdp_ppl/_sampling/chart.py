"""The coordinates in which the sampler sees a model.

In a hierarchy, the width of a site's prior is itself unknown, so the posterior narrows like a funnel. Dividing the site
by that width, which is the non-centred form, removes the funnel if the data are few, and makes a ridge if they are
many. So each coordinate is measured from its mean given the earlier sites, in its standard deviations, under a Gaussian
guess at its likelihood (after Kleppe, 2019). That is the non-centred form with no data, and the centred one with many.
The density is corrected by the Jacobian, so a poor guess costs only speed.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._jax.jaxprs import as_function, pruned, sources, trace
from tsmdp_ppl._jax.memo import memoized
from tsmdp_ppl._jax.trees import picked
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.program import Point

_MOST_SHARED = 64


class Pull(NamedTuple):
    """The Gaussian guess at each coordinate's likelihood. Both arrays are empty in a model with no hierarchy."""

    precision: Array  # [D]
    mean: Array  # [D]


class Chart(NamedTuple):
    """The sampler's first `shared` coordinates are those of the smallest sites. Its metric is dense in them alone."""

    levels: list[tuple[slice, Callable[[Point], Any]]]  # each hierarchical site's span, and its `spread_of`
    order: np.ndarray  # [D] the model's coordinate that each of the sampler's stands for
    shared: int

    def no_pull(self) -> Pull:
        return Pull._make(np.zeros((2, len(self.order) * bool(self.levels))))

    def to_model(self, pull: Pull, point: Point) -> tuple[Point, Array]:
        """Return a point of the sampler's in the model's coordinates, and the log of that map's Jacobian."""
        free, log_jacobian = _permuted(point.free, np.argsort(self.order)), jnp.zeros(())
        for span, spread in self.levels:
            mean, sd = _conditional(spread(Point(free, point.discrete)), picked(pull, span))
            free = jnp.concatenate([free[: span.start], mean + sd * free[span], free[span.stop :]])
            log_jacobian += jnp.log(sd).sum()
        return Point(free, point.discrete), log_jacobian

    def from_model(self, pull: Pull, point: Point) -> Point:
        free = point.free
        for span, spread in self.levels:
            mean, sd = _conditional(spread(point), picked(pull, span))
            free = jnp.concatenate([free[: span.start], (free[span] - mean) / sd, free[span.stop :]])
        return Point(_permuted(free, self.order), point.discrete)

    def sds(self, pull: Pull, point: Point) -> Array:
        """Return `[D]`: the unit of each hierarchical coordinate at a point of the model's, and 0 for the others."""
        found = jnp.zeros(len(self.order))
        for span, spread in self.levels:
            found = found.at[span].set(_conditional(spread(point), picked(pull, span))[1])
        return found


def _conditional(spread: tuple[Array, Array], pull: Pull) -> tuple[Array, Array]:
    centre, width = spread
    odds = pull.precision * width**2
    return centre + (pull.mean - centre) * odds / (1 + odds), width / jnp.sqrt(1 + odds)


def _permuted(free: Array, order: np.ndarray) -> Array:
    """Whole sites move, so slices will do, whose gradient is quicker than a gather's."""
    runs = np.split(order, np.flatnonzero(np.diff(order) != 1) + 1)
    return free if len(runs) == 1 else jnp.concatenate([free[run[0] : run[-1] + 1] for run in runs])


@memoized
def chart_of(family: Family) -> Chart:
    program, size = family.program, max(family.program.free_size, 1)
    sites = {site.name: site for site in program.sites if not site.discrete}
    shared = np.full(size, not sites)
    for site in sorted(sites.values(), key=lambda site: math.prod(site.free_shape)):
        shared[site.span] = shared.sum() + math.prod(site.free_shape) <= _MOST_SHARED

    def level(name: str) -> tuple[slice, Callable[[Point], Any]]:
        traced = trace(lambda point: program.at_point(point).spreads[name], picked(family.prior_points, 0))
        return sites[name].span, as_function(*pruned(*traced))

    levels, earlier = [], set[str]()
    for name, (of_centre, of_width) in _parents(family).items():
        # A site that depends on itself, as in a scan, cannot be moved in one piece.
        if of_width & sites.keys() and (of_centre | of_width) & sites.keys() <= earlier:
            levels.append(level(name))
        earlier.add(name)
    return Chart(levels, np.argsort(~shared, kind="stable"), int(shared.sum()))


def _parents(family: Family) -> dict[str, Any]:
    """For each site in the model's order, return the sites on which its prior's centre and width may depend."""
    program, values = family.program, picked(family.prior_values, 0)
    found = {}
    if program.has_spreads:
        closed, shapes = trace(lambda values: program.at_values(values).spreads, values)
        parents = sources(closed, sorted(values))
        found = jax.tree.unflatten(jax.tree.structure(shapes), parents)
    return {site.name: found.get(site.name, (set(), set())) for site in program.sites}
