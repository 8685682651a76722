"""One sweep of the chain. Each of its three moves leaves the exact posterior invariant."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import logsumexp
from numpyro.infer.hmc import hmc
from numpyro.infer.util import ParamInfo

from tsmdp_ppl._model.program import Point
from tsmdp_ppl._sampling.draws import uniform
from tsmdp_ppl._sampling.exact import draw_index
from tsmdp_ppl._sampling.mixture import Mixture, log_proposal, mode_at, propose
from tsmdp_ppl._sampling.target import Target
from tsmdp_ppl._util.flow import choose

MAX_TREE_DEPTH = 10


class Report(NamedTuple):
    """What the NUTS transition of one sweep did."""

    acceptance: Array
    diverged: Array
    leapfrogs: Array
    energy: Array
    potential: Array
    mode: Array  # the mode that it ran in


def sweep(
    target: Target,
    mixture: Mixture,
    weights: Array,
    counts: Array,
    point: Point,
    step_size: Array,
    key: Array,
) -> tuple[Point, Report]:
    """A jump between modes, an update of each discrete entry, then a NUTS transition."""
    jump_key, discrete_key, nuts_key = jax.random.split(key, 3)
    point, potential = _jump(target, mixture, weights, counts, point, jump_key)
    if len(point.discrete):
        point = _update_discrete(target, counts, point, potential, discrete_key)
    return _nuts(target, mixture, weights, counts, point, step_size, nuts_key)


def _accepts(key: Array, log_ratio: Array) -> Array:
    return uniform(key) < jnp.exp(log_ratio)


def _jump(
    target: Target, mixture: Mixture, weights: Array, counts: Array, point: Point, key: Array
) -> tuple[Point, Array]:
    """Metropolis-Hastings, with the mixture as an independent proposal."""
    proposal_key, accept_key = jax.random.split(key)
    proposal = propose(mixture, weights, proposal_key)
    both = jax.tree.map(lambda *pair: jnp.stack(pair), point, proposal)
    potentials, densities = lax.map(
        lambda at: (
            target.potential(at.free, at.discrete, counts),
            logsumexp(log_proposal(mixture, weights, at)),
        ),
        both,
    )
    log_importance = -potentials - densities
    jumped = _accepts(accept_key, log_importance[1] - log_importance[0])
    return choose(jumped, (proposal, potentials[1]), (point, potentials[0]))


def _update_discrete(target: Target, counts: Array, point: Point, potential: Array, key: Array) -> Point:
    """Metropolis on each entry in turn, by a step of random size or a uniform draw from a finite range."""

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
        proposed = target.potential(point.free, proposal, counts)
        return choose(_accepts(accept_key, potential - proposed), (proposal, proposed), carry), None

    size = len(point.discrete)
    inputs = (jnp.arange(size), jnp.asarray(target.bounds.T), jax.random.split(key, size))
    return Point(point.free, lax.scan(update, (point.discrete, potential), inputs)[0][0])


def _nuts(
    target: Target,
    mixture: Mixture,
    weights: Array,
    counts: Array,
    point: Point,
    step_size: Array,
    key: Array,
) -> tuple[Point, Report]:
    """NumPyro's NUTS transition, in the coordinates in which the nearby mode is a standard normal."""
    mode_key, nuts_key, accept_key = jax.random.split(key, 3)
    before = jax.nn.log_softmax(log_proposal(mixture, weights, point))
    index = draw_index(mode_key, before)
    scale = mode_at(mixture, index).scale

    def moved(by: Array) -> Point:
        return Point(point.free + jnp.sum(scale * by, axis=1), point.discrete)

    def potential(by: Array) -> Array:
        return target.potential(*moved(by), counts)

    # A new state each time: one kept from other counts would hold their energy and gradient.
    start, transition = hmc(potential, algo="NUTS")
    origin = jnp.zeros(target.size)
    state = start(
        ParamInfo(origin, *jax.value_and_grad(potential)(origin)),
        num_warmup=0,
        step_size=step_size,
        adapt_step_size=False,
        adapt_mass_matrix=False,
        trajectory_length=None,
        max_tree_depth=MAX_TREE_DEPTH,
        rng_key=nuts_key,
    )
    end = transition(state)
    # The metric was chosen by position, so the reverse move must be as likely to choose it.
    after = jax.nn.log_softmax(log_proposal(mixture, weights, moved(end.z)))
    kept = _accepts(accept_key, after[index] - before[index])
    point, reached = choose(kept, (moved(end.z), end.potential_energy), (point, state.potential_energy))
    return point, Report(end.accept_prob, end.diverging, end.num_steps, end.energy, reached, index)
