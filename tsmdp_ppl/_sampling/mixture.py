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
from tsmdp_ppl._sampling.chart import Pull
from tsmdp_ppl._sampling.gaussians import (
    Mode,
    Strides,
    axes,
    coloured,
    growth,
    slopes_in,
    small_mode,
    squared_distance,
    whitened,
    widened,
)
from tsmdp_ppl._sampling.modes import fit_mode, leverage
from tsmdp_ppl._sampling.target import Target
from tsmdp_ppl._sampling.variates import draw_index

NEAR, FAR = 1.5, 10  # of a `surprise`
_FEW_COORDINATES = 32
_MAX_SEARCHES = 256
_HEAVY = 5  # a mode has real mass if its energy is within this of the least


class Mixture(NamedTuple):
    modes: Mode  # [M, ...]; the first `size` are in use
    size: Array  # []
    evidence: History  # at the last refit, without any spans
    centre_potentials: Array  # [M] under that evidence
    leverage: Array  # [P, S, A] the largest among the modes that matter
    searched_at: Array  # [] the number of transitions at the last wide search; -1 before the first
    spanned: Array  # [] the weight that the spans had then
    pull: Pull  # it sets the modes' coordinates
    remembered: Any = None  # [] if the system changes, the share of that evidence that has not faded


def empty_mixture(target: Target) -> Mixture:
    """Return the mixture with no modes, in NumPy."""
    room, size = 16 if target.size <= _FEW_COORDINATES else 4, target.size
    origin = Point._make([np.zeros(size), np.zeros(target.family.bounds.shape[1], dtype=np.int64)])
    blank = small_mode(origin, target.shared)
    modes = jax.tree.map(lambda field: np.repeat(field[None], room, axis=0), blank)
    evidence = terms.as_weights(empty_history(target.family))
    tables = evidence, np.zeros(room), np.zeros((len(axes(size, target.shared)), *evidence.visits.shape))
    return Mixture._make(
        [modes, np.array(0), *tables, np.array(-1.0), np.array(0.0), target.chart.no_pull(), None]
    )


def mode_at(mixture: Mixture, index: Array) -> Mode:
    return picked(mixture.modes, index)


def is_stale(mixture: Mixture, evidence: History) -> Array:
    gained, total = _precision_gained(mixture, evidence), terms.visits(evidence).sum()
    stale = (gained.max() > 1) | (gained.sum() > 1 + np.sqrt(len(gained))) | _search_due(mixture, total)
    if mixture.remembered is None:
        return stale
    # If m of n observations are new, and need not be like the others, the posterior may have moved by about
    # m / sqrt(n) standard deviations.
    new = total - mixture.remembered * terms.visits(mixture.evidence).sum()
    return stale | (4 * new**2 > total)


def _precision_gained(mixture: Mixture, evidence: History) -> Array:
    """Return `[P]`: the share by which the evidence since the refit may have raised the precision along each axis."""
    return jnp.sum(mixture.leverage * (terms.visits(evidence) - terms.visits(mixture.evidence)), axis=(1, 2))


def review(target: Target, mixture: Mixture) -> tuple[Array, Array]:
    """Return `[M]`, each mode's estimated share of the posterior now, and the *surprise* since the last refit.

    The surprise is how many standard deviations the new evidence has moved the posterior, beyond chance. It is
    infinite if the mass has moved to another mode, or there are new spans. It depends on the data alone, since a rule
    that looked at the chain's position would bias the draws.
    """
    target, evidence, basis = target.under(mixture.pull), target.evidence, axes(target.size, target.shared)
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
        """Find a centre's potential or, last, the new evidence's slope. One copy of the model serves for both."""
        potentials, weighing = carry[0], index < weighed
        mode = mode_at(mixture, jnp.where(weighing, index, shares(potentials).argmax()))
        given = terms.with_spans(
            choose(weighing, evidence.without_spans(), new), evidence.spans, 1.0 * weighing
        )
        value, gradient = jax.value_and_grad(target.potential)(mode.centre, mode.discrete, given, weighing)
        slope = jnp.where(jnp.isfinite(value), jnp.sum(basis * slopes_in(mode, gradient), axis=1), jnp.nan)
        return jnp.where(weighing & (jnp.arange(len(potentials)) == index), value, potentials), slope

    first = jnp.zeros_like(mixture.centre_potentials), jnp.zeros(len(basis))
    potentials, slope = lax.fori_loop(0, weighed + 1, measure, first)
    estimated = shares(potentials)
    # If the new evidence is like the old, the variance of this slope is the growth of the precision.
    beyond = jnp.max(slope**2 - 16 * jnp.abs(_precision_gained(mixture, evidence)), initial=0.0)
    overtaken = ~(estimated[0] > fitted_shares(mixture)[0] / 50) | _has_new_spans(mixture, evidence)
    return estimated, jnp.where(overtaken | ~jnp.isfinite(slope).all(), jnp.inf, jnp.sqrt(beyond))


def has_news(mixture: Mixture, evidence: History) -> Array:
    """Tell whether there is anything to `review`."""
    changed = jax.tree.map(lambda now, then: (now != then).any(), evidence.without_spans(), mixture.evidence)
    return jnp.array([*jax.tree.leaves(changed), _has_new_spans(mixture, evidence)]).any() | (
        mixture.size == 0
    )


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


def refit(target: Target, mixture: Mixture, chain: Point, key: Array) -> tuple[Mixture, Array, Array]:
    """Refit the known modes, then search from the chain's position, from fresh points, and from the discrete
    neighbours of the modes found. The chain's position is a point of the model's.

    Also tells whether a mode with real mass has been missing, and gives the potential at that position.
    """
    if not target.chart.levels:
        return _refit(target, mixture, chain, key)

    def again(number: Array, last: Any) -> tuple[Mixture, Array, Array]:
        found, missed, potential = _refit(target, _recharted(target, last[0], chain), chain, key)
        return found, jnp.where(number == 0, missed, last[1]), potential

    # The chart is fitted around the heaviest mode, so it is fitted again if that may have been far off.
    first = mixture, jnp.array(False), jnp.zeros(())
    return lax.fori_loop(0, 1 + (mixture.searched_at < 0), again, first)


def heaviest(target: Target, mixture: Mixture) -> Point:
    """Return the centre of the heaviest mode, as a point of the model's."""
    return target.under(mixture.pull).to_model(Point(mixture.modes.centre[0], mixture.modes.discrete[0]))


def _recharted(target: Target, mixture: Mixture, chain: Point) -> Mixture:
    old, modes = target.under(mixture.pull), mixture.modes
    new = target.under(old.pull_at(choose(mixture.size > 0, heaviest(target, mixture), chain)))
    centres = lax.map(lambda at: new.from_model(old.to_model(at)), Point(modes.centre, modes.discrete))
    return mixture._replace(modes=modes._replace(centre=centres.free), pull=new.pull)


def _refit(target: Target, mixture: Mixture, chain: Point, key: Array) -> tuple[Mixture, Array, Array]:
    target, evidence = target.under(mixture.pull), target.evidence
    room, moves = len(mixture.centre_potentials), 2 * len(chain.discrete)
    total = terms.visits(evidence).sum()
    wide = _search_due(mixture, total)
    leap = total >= 4 * mixture.searched_at
    planned = mixture.size + jnp.where(wide, jnp.where(leap, 3 * room, room), room // 8)

    def search(carry: tuple[Array, Mode, Array, Array]) -> tuple[Array, Mode, Array, Array]:
        index, found, fresh, last_fresh = carry
        # Fresh points come in mirrored pairs, since a sign that the data cannot see is the commonest second mode.
        pair, mirrored = jnp.divmod(index - mixture.size - 1, 2)
        lost = jnp.isinf(found.energy.min()) & (index > last_fresh)
        reach = jnp.where(lost, 2.0 ** (1 + pair % 4), 1.0)
        free, discrete = target.anywhere(key, pair, (pair % 3 == 2) | (lost & (pair % 3 == 1)), reach)
        point = choose(index == mixture.size, chain, Point(jnp.where(mirrored, -free, free), discrete))
        point = target.from_model(point)
        if moves:
            exploring = (index > last_fresh) & jnp.isfinite(found.energy.min())
            point = choose(exploring, _neighbour(found, index - last_fresh - 1), point)
        start = choose(index < mixture.size, mode_at(mixture, index), small_mode(point, target.shared))
        mode, converged = fit_mode(target, start)
        found, is_new = _insert(found, mode, converged)
        is_new &= index > mixture.size
        # While fresh points still find heavy modes, there are likely to be more.
        heavy = _heavy(found)
        goes_on = (is_new & heavy).any() & ~heavy.all() & (index <= last_fresh) & (heavy.sum() > 1)
        extended = jnp.maximum(last_fresh, jnp.minimum(index + 4 * heavy.sum(), _MAX_SEARCHES))
        return index + 1, found, fresh | is_new, jnp.where(goes_on, extended, last_fresh)

    def unfinished(carry: tuple[Array, Mode, Array, Array]) -> Array:
        index, found, _, last_fresh = carry
        size = jnp.isfinite(found.energy).sum()
        neighbours = wide * jnp.minimum(moves * size, 4 * room)
        return (index <= last_fresh + neighbours) | ((size == 0) & (index < _MAX_SEARCHES))

    first = (
        jnp.array(0),
        jax.tree.map(jnp.asarray, empty_mixture(target).modes),
        jnp.zeros(room, dtype=bool),
        planned,
    )
    _, found, fresh, _ = lax.while_loop(unfinished, search, first)
    found, fresh = picked((found, fresh), jnp.argsort(found.energy))
    size, centres = jnp.isfinite(found.energy).sum(), Point(found.centre, found.discrete)
    # One copy of the model serves for the centres now, for those that fresh searches found then, and for the chain.
    points = jax.tree.map(
        lambda many, one: jnp.concatenate([many, many, one[None]]), centres, target.from_model(chain)
    )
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
    return squared_distance(mode, free) < _reach(free.shape[-1])


def _reach(size: int) -> int:
    """Return the squared distance from a mode's centre within which its draws lie."""
    return 12 + 2 * size


def _heavy(modes: Mode) -> Array:
    return modes.energy < modes.energy.min() + _HEAVY


def is_full(mixture: Mixture) -> Array:
    """Tell whether heavy modes fill the mixture, so that others are likely to be left out."""
    return _heavy(mixture.modes).all()


def is_connected(mixture: Mixture, strides: Strides) -> Array:
    """Tell whether a chain can walk between all the heavy modes. They are then pieces of one, as along a ridge."""
    modes, heavy = mixture.modes, _heavy(mixture.modes)
    top = picked(modes, 0)
    distances = jnp.sum(whitened(widened(top, strides), modes.centre[:, None] - modes.centre) ** 2, axis=-1)
    # Strides that are far longer than a mode is wide follow a ridge, and they understate how far it bends.
    reach = _reach(len(top.centre)) * jnp.clip(growth(top, strides) / 4, 1, 100)
    near = _within_reach(modes, modes.centre[:, None]) | (distances < reach)
    near = (near | near.T) & heavy
    reached = lax.fori_loop(0, len(heavy), lambda _, reached: (near & reached[:, None]).any(axis=0), near[0])
    return (reached == heavy).all()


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
    return Point(mode.centre + coloured(mode, student), mode.discrete + (up - down).astype(int))


def log_proposal(mixture: Mixture, weights: Array, point: Point) -> Any:
    """Return `[M]`: each mode's part of the density of `propose` at `point`, up to one constant."""
    size, degrees = len(point.free), _degrees(len(point.free))
    student = -(degrees + size) / 2 * jnp.log1p(squared_distance(mixture.modes, point.free) / degrees)
    strayed = jnp.abs(mixture.modes.discrete - point.discrete).sum(axis=-1) * np.log(
        _stray(len(point.discrete))
    )
    return weights + student + strayed - mixture.modes.log_volume
