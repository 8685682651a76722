"""One sweep of the chain. Each of its three moves leaves the exact posterior invariant."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import logsumexp

from tsmdp_ppl._jax.flow import choose, when
from tsmdp_ppl._jax.keys import uniform
from tsmdp_ppl._jax.numpyro_parts import nuts_transition
from tsmdp_ppl._jax.trees import picked
from tsmdp_ppl._model.program import Point
from tsmdp_ppl._sampling.base import Report
from tsmdp_ppl._sampling.gaussians import Strides, coloured, slopes_in, stride_of, widened
from tsmdp_ppl._sampling.mixture import Mixture, log_proposal, mode_at, propose
from tsmdp_ppl._sampling.target import Target
from tsmdp_ppl._sampling.variates import draw_index

MAX_TREE_DEPTH = 13


class Move(NamedTuple):
    """How far a NUTS transition went."""

    stride: Strides
    reach: Array  # [] along the axis where it went furthest, in the metric's standard deviations


def sweep(
    target: Target,
    mixture: Mixture,
    weights: Array,
    point: Point,
    step_size: Array,
    strides: Strides,
    key: Array,
) -> tuple[Point, Report, Move]:
    """Jump between modes, update each discrete entry, and then make a NUTS transition."""
    jump_key, discrete_key, nuts_key = jax.random.split(key, 3)
    known: Any
    point, known = _jump(target, mixture, weights, point, jump_key)
    if len(point.discrete):
        point, known = _update_discrete(target, point, known[0], discrete_key), None
    return _nuts(target, mixture, weights, point, known, step_size, strides, nuts_key)


def _accepts(key: Array, log_ratio: Array) -> Array:
    return uniform(key) < jnp.exp(log_ratio)


def _jump(
    target: Target, mixture: Mixture, weights: Array, point: Point, key: Array
) -> tuple[Point, tuple[Array, Array]]:
    """Run Metropolis-Hastings with the mixture as an independent proposal. Also give the potential and its gradient."""
    proposal_key, accept_key = jax.random.split(key)
    proposal = propose(mixture, weights, proposal_key)
    both = jax.tree.map(lambda *pair: jnp.stack(pair), point, proposal)
    known, densities = lax.map(
        lambda at: (
            jax.value_and_grad(target.potential)(at.free, at.discrete),
            logsumexp(log_proposal(mixture, weights, at)),
        ),
        both,
    )
    log_importance = -known[0] - densities
    jumped = _accepts(accept_key, log_importance[1] - log_importance[0])
    return choose(jumped, (proposal, picked(known, 1)), (point, picked(known, 0)))


def _update_discrete(target: Target, point: Point, potential: Array, key: Array) -> Point:
    """Run Metropolis on each entry in turn, by a step of random size or a uniform draw from a finite range."""

    def update(carry: tuple[Array, Array], inputs: tuple[Array, ...]) -> tuple[tuple[Array, Array], None]:
        discrete, potential = carry
        index, (low, high), key = inputs
        proposal_key, accept_key = jax.random.split(key)
        kind, place, side, reach = jax.random.uniform(proposal_key, (4,))
        # Steps of 1 half of the time, and up to 64.
        step = jnp.where(side < 0.5, -1, 1) * jnp.floor(jnp.minimum(1 / (1 - reach), 64))
        anywhere = jnp.isfinite(high - low) & ((kind < 0.5) | (high - low < 4))
        value = jnp.where(anywhere, low + jnp.floor(place * (high - low + 1)), discrete[index] + step)
        proposal = jnp.where(jnp.arange(len(discrete)) == index, value.astype(int), discrete)
        proposed = target.potential(point.free, proposal)
        return choose(_accepts(accept_key, potential - proposed), (proposal, proposed), carry), None

    size = len(point.discrete)
    inputs = (jnp.arange(size), jnp.asarray(target.family.bounds.T), jax.random.split(key, size))
    return Point(point.free, lax.scan(update, (point.discrete, potential), inputs)[0][0])


def _nuts(
    target: Target,
    mixture: Mixture,
    weights: Array,
    point: Point,
    known: tuple[Array, Array] | None,
    step_size: Array,
    strides: Strides,
    key: Array,
) -> tuple[Point, Report, Move]:
    """Make a NUTS transition, in the coordinates in which the nearby mode is a standard normal.

    If there are any `strides`, the heaviest mode serves everywhere instead, and they widen it. `known` is the potential
    at `point` and its gradient, if those are at hand.
    """
    mode_key, nuts_key, accept_key = jax.random.split(key, 3)
    before = jax.nn.log_softmax(log_proposal(mixture, weights, point))
    index, is_wide = draw_index(mode_key, before), strides.shared.any() | strides.own.any()
    metric = when(is_wide, lambda _: widened(picked(mixture.modes, 0), strides), mode_at(mixture, index))

    def moved(by: Array) -> Point:
        return Point(point.free + coloured(metric, by), point.discrete)

    def potential(by: Array) -> Array:
        return target.potential(*moved(by))

    origin = jnp.zeros(target.size)
    start = (
        jax.value_and_grad(potential)(origin) if known is None else (known[0], slopes_in(metric, known[1]))
    )
    end = nuts_transition(potential, (origin, start[0], start[1]), step_size, MAX_TREE_DEPTH, nuts_key)
    # If the metric was chosen by position, the reverse move must be as likely to choose it.
    after = jax.nn.log_softmax(log_proposal(mixture, weights, moved(end.position)))
    kept = is_wide | _accepts(accept_key, after[index] - before[index])
    point, reached = choose(kept, (moved(end.position), end.potential), (point, start[0]))
    report = Report(end.acceptance, end.diverged, end.leapfrogs, end.energy, reached, index, step_size)
    return point, report, Move(stride_of(metric, coloured(metric, end.position)), abs(end.position).max())
