"""The posterior as a mixture of Gaussians, one for each mode, kept up to date as the counts grow.

The mixture is refitted whenever the new counts may have doubled the precision in some direction, or have moved
the posterior, and each time fresh searches start from the prior. It proposes Metropolis jumps between the modes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._evidence import terms
from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._jax.flow import choose, log_or_minus_infinity
from tsmdp_ppl._jax.trees import picked
from tsmdp_ppl._model.data import empty_history
from tsmdp_ppl._model.program import Point
from tsmdp_ppl._sampling.modes import Mode, fit_mode, leverage, small_mode, squared_distance
from tsmdp_ppl._sampling.target import Target
from tsmdp_ppl._sampling.variates import draw_index

NEAR, FAR = 1.5, 10  # of a `surprise`
_FEW_COORDINATES = 32
_MAX_SEARCHES = 256  # while no point with any mass has been found


class Mixture(NamedTuple):
    modes: Mode  # [M, ...]; the first `size` are in use
    size: Array  # []
    evidence: History  # at the last refit, without any spans
    centre_potentials: Array  # [M] under that evidence
    leverage: Array  # [D, S, A] the largest among the modes that matter
    searched_at: Array  # [] the number of transitions at the last wide search; -1 before the first
    spanned: Array  # [] the weight that the spans had then
    remembered: Any = None  # [] if the system changes, the share of that evidence that has not faded


def empty_mixture(target: Target) -> Mixture:
    """Return the mixture with no modes, in NumPy."""
    room, size = 16 if target.size <= _FEW_COORDINATES else 4, target.size
    blank = small_mode(Point._make([np.zeros(size), np.zeros(target.family.bounds.shape[1], dtype=np.int64)]))
    modes = jax.tree.map(lambda field: np.repeat(field[None], room, axis=0), blank)
    evidence = terms.as_weights(empty_history(target.family))
    tables = evidence, np.zeros(room), np.zeros((size, *evidence.visits.shape))
    return Mixture._make([modes, np.array(0), *tables, np.array(-1.0), np.array(0.0), None])


def mode_at(mixture: Mixture, index: Array) -> Mode:
    return picked(mixture.modes, index)


def is_stale(mixture: Mixture, evidence: History) -> Array:
    growth, total = _growth(mixture, evidence), terms.visits(evidence).sum()
    stale = (growth.max() > 1) | (growth.sum() > 1 + np.sqrt(len(growth))) | _search_due(mixture, total)
    if mixture.remembered is None:
        return stale
    # If m of n observations are new, and need not be like the others, the posterior may have moved by about
    # m / sqrt(n) standard deviations.
    new = total - mixture.remembered * terms.visits(mixture.evidence).sum()
    return stale | (4 * new**2 > total)


def _growth(mixture: Mixture, evidence: History) -> Array:
    """Return `[D]`: the share by which the evidence since the refit may have raised the precision along each axis."""
    return jnp.sum(mixture.leverage * (terms.visits(evidence) - terms.visits(mixture.evidence)), axis=(1, 2))


def review(target: Target, mixture: Mixture, evidence: History) -> tuple[Array, Array]:
    """Return `[M]`, each mode's estimated share of the posterior now, and the *surprise* since the last refit.

    The surprise is how many standard deviations the new evidence has moved the posterior, beyond chance. It is
    infinite if the mass has moved to another mode, or there are new spans. It depends on the data alone, since a rule
    that looked at the chain's position would bias the draws.
    """
    kept = 1.0 if mixture.remembered is None else mixture.remembered
    new = jax.tree.map(lambda now, then: now - kept * then, evidence.without_spans(), mixture.evidence)
    # With one mode there is nothing to weigh.
    weighed = jnp.where(mixture.size > 1, mixture.size, 0)

    def shares(potentials: Array) -> Array:
        energy = mixture.modes.energy + potentials - mixture.centre_potentials
        return jax.nn.softmax(
            -jnp.minimum(energy, jnp.where(jnp.isfinite(mixture.modes.energy), 1e300, jnp.inf))
        )

    def measure(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        """Find a centre's potential or, last, the new evidence's pull. One copy of the model serves for both."""
        potentials, weighing = carry[0], index < weighed
        mode = mode_at(mixture, jnp.where(weighing, index, shares(potentials).argmax()))
        given = terms.with_spans(
            choose(weighing, evidence.without_spans(), new), evidence.spans, 1.0 * weighing
        )
        value, pull = jax.value_and_grad(target.potential)(mode.centre, mode.discrete, given, weighing)
        slope = jnp.where(jnp.isfinite(value), jnp.sum(pull[:, None] * mode.scale, axis=0), jnp.nan)
        return jnp.where(weighing & (jnp.arange(len(potentials)) == index), value, potentials), slope

    first = jnp.zeros_like(mixture.centre_potentials), jnp.zeros(target.size)
    potentials, slope = lax.fori_loop(0, weighed + 1, measure, first)
    estimated = shares(potentials)
    # If the new evidence is like the old, the variance of this slope is the growth of the precision.
    beyond = jnp.max(slope**2 - 16 * jnp.abs(_growth(mixture, evidence)), initial=0.0)
    overtaken = ~(estimated[0] > fitted_shares(mixture)[0] / 50) | _has_new_spans(mixture, evidence)
    return estimated, jnp.where(overtaken | ~jnp.isfinite(slope).all(), jnp.inf, jnp.sqrt(beyond))


def _has_new_spans(mixture: Mixture, evidence: History) -> Any:
    kept = 1.0 if mixture.remembered is None else mixture.remembered
    return evidence.spans is not None and abs(terms.span_weight(evidence) - kept * mixture.spanned) > 1e-3


def searching_anew(mixture: Mixture, surprise: Array) -> Mixture:
    """After a great surprise the old modes say little of where the mass is, so the next refit searches widely."""
    return mixture._replace(searched_at=jnp.where(surprise > FAR, -1.0, mixture.searched_at))


def aged(mixture: Mixture, kept: Any) -> Mixture:
    """Return the mixture of a changing system, once every observation has the share `kept` of its weight left."""
    before = np.ones(mixture.size.shape) if mixture.remembered is None else mixture.remembered
    return mixture._replace(remembered=kept * before, searched_at=kept * mixture.searched_at)


def _search_due(mixture: Mixture, total: Array) -> Array:
    return (mixture.searched_at < 0) | (total >= jnp.maximum(2 * mixture.searched_at, 8))


def refit(
    target: Target, mixture: Mixture, chain: Point, evidence: History, key: Array
) -> tuple[Mixture, Array, Array]:
    """Refit the known modes, then search from the chain's position, from fresh points, and from the discrete
    neighbours of the modes found.

    Also tells whether a mode with real mass has been missing, or there are more of them than there is room for,
    and gives the potential at the chain's position.
    """
    room, moves = len(mixture.centre_potentials), 2 * len(chain.discrete)
    total = terms.visits(evidence).sum()
    wide = _search_due(mixture, total)
    leap = total >= 4 * mixture.searched_at
    last_fresh = mixture.size + jnp.where(wide, jnp.where(leap, 3 * room, room), room // 8)

    def search(carry: tuple[Array, Mode, Array]) -> tuple[Array, Mode, Array]:
        index, found, fresh = carry
        # Fresh points come in mirrored pairs, since a sign that the data cannot see is the commonest second mode.
        pair, mirrored = jnp.divmod(index - mixture.size - 1, 2)
        lost = jnp.isinf(found.energy.min()) & (index > last_fresh)
        reach = jnp.where(lost, 2.0 ** (1 + pair % 4), 1.0)
        free, discrete = target.anywhere(key, pair, (pair % 3 == 2) | (lost & (pair % 3 == 1)), reach)
        point = choose(index == mixture.size, chain, Point(jnp.where(mirrored, -free, free), discrete))
        if moves:
            exploring = (index > last_fresh) & jnp.isfinite(found.energy.min())
            point = choose(exploring, _neighbour(found, index - last_fresh - 1), point)
        start = choose(index < mixture.size, mode_at(mixture, index), small_mode(point))
        mode, converged = fit_mode(target, start, evidence)
        found, is_new = _insert(found, mode, converged)
        return index + 1, found, fresh | (is_new & (index > mixture.size))

    def unfinished(carry: tuple[Array, Mode, Array]) -> Array:
        index, found, _ = carry
        size = jnp.isfinite(found.energy).sum()
        neighbours = wide * jnp.minimum(moves * size, 4 * room)
        return (index <= last_fresh + neighbours) | ((size == 0) & (index < _MAX_SEARCHES))

    first = (
        jnp.array(0),
        jax.tree.map(jnp.asarray, empty_mixture(target).modes),
        jnp.zeros(room, dtype=bool),
    )
    _, found, fresh = lax.while_loop(unfinished, search, first)
    found, fresh = picked((found, fresh), jnp.argsort(found.energy))
    size, centres = jnp.isfinite(found.energy).sum(), Point(found.centre, found.discrete)
    # One copy of the model serves for the centres now, for those that fresh searches found then, and for the chain.
    points = jax.tree.map(lambda many, one: jnp.concatenate([many, many, one[None]]), centres, chain)
    wanted = jnp.concatenate([(jnp.arange(room) < size) & (size > 1), fresh, np.ones(1, dtype=bool)])
    weight = terms.span_weight(evidence)

    def evidence_for(index: Array) -> History:
        rows = choose(old := index // room == 1, mixture.evidence, evidence.without_spans())
        return terms.with_spans(
            rows, evidence.spans, jnp.where(old, mixture.spanned / jnp.maximum(weight, 1e-300), 1)
        )

    now, then, at_chain = jnp.split(_potentials(target, points, wanted, evidence_for), [room, 2 * room])
    missed = jnp.any(fresh & jax.vmap(_was_missing, (None, 0, 0))(mixture, found, then))
    missed &= jnp.logical_not(_has_new_spans(mixture, evidence))
    missed |= jnp.any(~_within_reach(picked(found, 0), found.centre)) & (
        found.energy[-1] < found.energy[0] + 2
    )
    mixture = mixture._replace(
        modes=found,
        size=size,
        evidence=evidence.without_spans(),
        spanned=jnp.asarray(weight, float),
        centre_potentials=now,
        searched_at=jnp.where(wide, total, mixture.searched_at),
        remembered=jax.tree.map(jnp.ones_like, mixture.remembered),
    )
    largest = lax.fori_loop(
        0,
        jnp.sum(found.energy < found.energy[0] + 12),
        lambda index, largest: jnp.maximum(largest, leverage(target, mode_at(mixture, index))),
        jnp.zeros_like(mixture.leverage),
    )
    return mixture._replace(leverage=largest), missed, at_chain[0]


def _neighbour(found: Mode, number: Array) -> Point:
    """Return the centres of the modes in turn, each with one discrete entry moved up or down by 1."""
    entries = found.discrete.shape[1]
    mode, entry = jnp.divmod(number // 2, entries)
    step = jnp.where(number % 2, 1, -1) * (jnp.arange(entries) == entry)
    return Point(found.centre[mode], found.discrete[mode] + step)


def _insert(found: Mode, mode: Mode, converged: Array) -> tuple[Mode, Array]:
    """Put `mode` in the place of its twin, or else of the lightest mode, if it is heavier. Also mark any new place."""
    near = squared_distance(found, mode.centre) < 1 + len(mode.centre) / 4
    twins = jnp.isfinite(found.energy) & near & jnp.all(found.discrete == mode.discrete, axis=-1)
    place = jnp.where(twins.any(), twins.argmax(), found.energy.argmax())
    kept = (mode.energy < found.energy[place]) & (converged | (mode.energy < found.energy.min() + 3))
    found = jax.tree.map(
        lambda fields, new: fields.at[place].set(jnp.where(kept, new, fields[place])), found, mode
    )
    return found, kept & ~twins.any() & converged & (jnp.arange(len(twins)) == place)


def _within_reach(mode: Mode, free: Array) -> Array:
    return squared_distance(mode, free) < 12 + 2 * free.shape[-1]


def is_funnel(mixture: Mixture) -> bool:
    """Tell, in NumPy, whether a mode with real mass lies inside a far wider one, as in a funnel."""
    if mixture.size < 2:
        return False
    heavy = np.asarray(mixture.modes.energy) < np.min(mixture.modes.energy) + 3
    modes = jax.tree.map(lambda field: np.asarray(field)[heavy], mixture.modes)
    # [wide, narrow]
    offsets = np.einsum("wij,wnj->wni", modes.unscale, modes.centre - modes.centre[:, None])
    inside = np.sum(offsets**2, axis=-1) < 12 + 2 * offsets.shape[-1]
    inside &= np.all(modes.discrete == modes.discrete[:, None], axis=-1)
    return bool(np.any(inside & (modes.log_volume < modes.log_volume[:, None] - 2)))


def _was_missing(mixture: Mixture, mode: Mode, potential: Array) -> Array:
    """Tell whether `mode` was out of the old mixture's reach, though it had a fifth of the top mode's mass even then.

    `potential` is that of its centre, under the old evidence.
    """
    known = jnp.isfinite(mixture.modes.energy)
    reached = jnp.any(known & _within_reach(mixture.modes, mode.centre))
    energy = potential + len(mode.centre) / 2 - mode.log_volume
    return known.any() & ~reached & (energy < mixture.modes.energy.min() + np.log(5))


def _potentials(target: Target, points: Point, wanted: Array, evidence: Callable[[Array], History]) -> Array:
    """Return the potential at each of the `wanted` points, under `evidence(index)`, and 0 at the others."""

    def fill(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        left, found = carry
        here = jnp.arange(len(left)) == (index := left.argmax())
        return left & ~here, jnp.where(here, target.potential(*picked(points, index), evidence(index)), found)

    return lax.while_loop(lambda carry: carry[0].any(), fill, (wanted, jnp.zeros(len(wanted))))[1]


def fitted_shares(mixture: Mixture) -> Array:
    """Return `[M]`: the shares at the last refit."""
    return jax.nn.softmax(-mixture.modes.energy)


def log_weights(mixture: Mixture, estimated: Array) -> Array:
    """Return `[M]`: how often to propose each mode. No estimate is trusted so far as to leave a mode out."""
    return log_or_minus_infinity(0.95 * estimated + 0.05 * jnp.isfinite(mixture.modes.energy) / mixture.size)


def _degrees(point_size: int) -> int:
    """Return those of the Student t proposals, whose tails let a chain that the data left behind jump back."""
    return 4 + point_size


def _stray(discrete_size: int) -> float:
    """A proposed discrete entry lies k from its mode's with probability proportional to this to the |k|."""
    return 0.05 / max(discrete_size, 1)


def propose(mixture: Mixture, weights: Array, key: Array) -> Point:
    size, discrete_size = mixture.modes.centre.shape[1], mixture.modes.discrete.shape[1]
    mode_key, normal_key, stray_key = jax.random.split(key, 3)
    mode = mode_at(mixture, draw_index(mode_key, weights))
    normal = jax.random.normal(normal_key, (size + _degrees(size),))
    student = normal[:size] / jnp.sqrt(jnp.mean(normal[size:] ** 2))
    up, down = jnp.floor(
        jax.random.exponential(stray_key, (2, discrete_size)) / -np.log(_stray(discrete_size))
    )
    return Point(mode.centre + jnp.sum(mode.scale * student, axis=1), mode.discrete + (up - down).astype(int))


def log_proposal(mixture: Mixture, weights: Array, point: Point) -> Any:
    """Return `[M]`: each mode's part of the density of `propose` at `point`, up to one constant."""
    size, degrees = len(point.free), _degrees(len(point.free))
    student = -(degrees + size) / 2 * jnp.log1p(squared_distance(mixture.modes, point.free) / degrees)
    strayed = jnp.abs(mixture.modes.discrete - point.discrete).sum(axis=-1) * np.log(
        _stray(len(point.discrete))
    )
    return weights + student + strayed - mixture.modes.log_volume
