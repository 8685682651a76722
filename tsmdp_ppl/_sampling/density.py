"""The quickest way to work out a model's log density: whole, by its distinct numbers, or in the visited states."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tsmdp_ppl._evidence import terms
from tsmdp_ppl._evidence.counts import SMALL_KERNEL, CountTerm
from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._jax.distinct import Repeated, without_repeats
from tsmdp_ppl._jax.memo import memoized
from tsmdp_ppl._jax.trees import picked
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.probe import in_support
from tsmdp_ppl._model.program import Member, Point
from tsmdp_ppl._sampling.visited import restricted_log_likelihood, restriction_of, visited_states

_MOST_OUTCOMES = 2**22  # in a larger model, finding the repeats takes too much time and memory
_WORTHWHILE = 0.4  # as a share of the whole model's work

# From a point, and None or a part of the evidence, to three logs: of the prior, of the likelihood that other observed
# sites add to that prior, and of the evidence's likelihood.
Density = Callable[[Point, Any], tuple[Array, Array, Array]]


def quick_density(family: Family, evidence: History) -> Density:
    if (distinct := distinct_laws(family)) is not None:
        return _from_distinct(family, distinct, evidence)
    is_large = family.layout.next_states.size > SMALL_KERNEL
    visited = is_large and evidence.spans is None and restriction_of(family) and visited_states(evidence)

    def density(point: Point, part: Any) -> tuple[Array, Array, Array]:
        member, seen = family.program.at_point(point), evidence if part is None else part
        if visited:
            return *_priors(member), restricted_log_likelihood(family, point, seen, visited)
        return *_priors(member), terms.log_likelihood(terms.laws(family.layout, member), seen)

    return density


@memoized
def distinct_laws(family: Family) -> Callable[[Point], Any] | None:
    """Return the map from a point to `Repeated` priors, chances and other laws, or None if it would save little."""

    def parts(point: Point) -> Any:
        counted: Any
        counted, *others = terms.laws(family.layout, member := family.program.at_point(point))
        return _priors(member), counted.chances, others

    if family.program.is_small or family.program.outcomes > _MOST_OUTCOMES:
        return None
    found, share = without_repeats(parts, picked(family.prior_points, 0))
    return found if share < _WORTHWHILE else None


def _from_distinct(family: Family, distinct: Callable[[Point], Any], evidence: History) -> Density:
    """The counts of all the slots that have one chance are added up, once for each posterior."""
    example: Repeated = distinct(picked(family.prior_points, 0))[1]

    def pooled(seen: History) -> History:
        counts = jax.ops.segment_sum(seen.counts.ravel(), example.places.ravel(), len(example.numbers))
        return seen._replace(counts=counts[:, None, None], spans=None)

    all_pooled = pooled(evidence)

    def density(point: Point, part: Any) -> tuple[Array, Array, Array]:
        priors, chances, others = distinct(point)
        priors, others = jax.tree.map(Repeated.whole, (priors, others), is_leaf=lambda x: type(x) is Repeated)
        laws = [CountTerm(chances.numbers[:, None, None], None), *others]
        found = terms.log_likelihood(laws, all_pooled if part is None else pooled(part))
        if (spans := (evidence if part is None else part).spans) is not None:
            found += terms.of_spans([CountTerm(chances.whole(), None), *others], spans)
        return priors[0], priors[1], found

    return density


def _priors(member: Member) -> tuple[Array, Array]:
    supported = in_support(member) if member.bounds.size else True
    return jnp.where(supported, member.log_prior, -jnp.inf), sum(member.log_probs.values(), jnp.zeros(()))
