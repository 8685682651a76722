"""The posterior as a mixture of Gaussians, one for each mode, kept up to date as the counts grow.

The mixture is refitted whenever the new counts may have doubled the precision in some direction, or have moved
the posterior, and each time fresh searches start from the prior. It proposes Metropolis jumps between the modes.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._model.program import Point
from tsmdp_ppl._sampling.exact import draw_index
from tsmdp_ppl._sampling.modes import Mode, fit_mode, leverage, small_mode, squared_distance
from tsmdp_ppl._sampling.target import Target
from tsmdp_ppl._util.flow import choose, log_or_minus_infinity

NEAR, FAR = 1.5, 10  # of a `surprise`
_FEW_COORDINATES = 32
_MAX_SEARCHES = 256  # while no point with any mass has been found


class Mixture(NamedTuple):
    modes: Mode  # [M, ...]; the first `size` are in use
    size: Array  # []
    counts: Array  # [S, A, K] at the last refit
    centre_potentials: Array  # [M] under those counts
    leverage: Array  # [D, S, A] the largest among the modes that matter
    searched_at: Array  # [] the number of transitions at the last wide search; -1 before the first
    remembered: Any = (
        None  # [] if the system changes, the share of the last refit's counts that has not faded
    )


def empty_mixture(target: Target) -> Mixture:
    """In NumPy."""
    room, size = 16 if target.size <= _FEW_COORDINATES else 4, target.size
    blank = small_mode(Point._make([np.zeros(size), np.zeros(target.bounds.shape[1], dtype=np.int64)]))
    modes = jax.tree.map(lambda field: np.repeat(field[None], room, axis=0), blank)
    tables = np.zeros(target.shape), np.zeros(room), np.zeros((size, *target.shape[:2]))
    return Mixture._make([modes, np.array(0), *tables, np.array(-1.0), None])


def mode_at(mixture: Mixture, index: Array) -> Mode:
    return jax.tree.map(lambda field: field[index], mixture.modes)


def is_stale(target: Target, mixture: Mixture, counts: Array) -> Array:
    growth, total = _growth(target, mixture, counts), target.visits(counts).sum()
    stale = (growth.max() > 1) | (growth.sum() > 1 + np.sqrt(len(growth))) | _search_due(mixture, total)
    if mixture.remembered is None:
        return stale
    # If m of n observations are new, and need not be like the others, the posterior may have moved by about
    # m / sqrt(n) standard deviations.
    new = total - mixture.remembered * target.visits(mixture.counts).sum()
    return stale | (4 * new**2 > total)


def _growth(target: Target, mixture: Mixture, counts: Array) -> Array:
    """[D]: the share by which the counts since the last refit may have raised the precision along each axis."""
    return jnp.sum(mixture.leverage * (target.visits(counts) - target.visits(mixture.counts)), axis=(1, 2))


def surprise(target: Target, mixture: Mixture, counts: Array, estimated: Array) -> Array:
    """How many standard deviations the counts since the last refit have moved the posterior, beyond chance.

    It is infinite if they have moved the mass to another mode; `estimated` are the modes' `shares`. It depends on the
    data alone. A rule that looked at the chain's position would bias the draws.
    """
    mode = mode_at(mixture, estimated.argmax())
    new = counts - mixture.counts * (1.0 if mixture.remembered is None else mixture.remembered)
    pull = jax.grad(target.log_likelihood)(mode.centre, mode.discrete, new)
    # If the new counts are like the old, the variance of this slope is the growth of the precision.
    slope = jnp.sum(pull[:, None] * mode.scale, axis=0)
    beyond = jnp.max(slope**2 - 16 * jnp.abs(_growth(target, mixture, counts)), initial=0.0)
    overtaken = ~(estimated[0] > fitted_shares(mixture)[0] / 50)
    return jnp.where(overtaken | ~jnp.isfinite(slope).all(), jnp.inf, jnp.sqrt(beyond))


def searching_anew(mixture: Mixture, surprise: Array) -> Mixture:
    """After a great surprise the old modes say little of where the mass is, so the next refit searches widely."""
    return mixture._replace(searched_at=jnp.where(surprise > FAR, -1.0, mixture.searched_at))


def aged(mixture: Mixture, kept: Any) -> Mixture:
    """For a system that changes, once every observation has only the share `kept` of its weight left."""
    before = np.ones(mixture.size.shape) if mixture.remembered is None else mixture.remembered
    return mixture._replace(remembered=kept * before, searched_at=kept * mixture.searched_at)


def _search_due(mixture: Mixture, total: Array) -> Array:
    return (mixture.searched_at < 0) | (total >= jnp.maximum(2 * mixture.searched_at, 8))


def refit(target: Target, mixture: Mixture, chain: Point, counts: Array, key: Array) -> tuple[Mixture, Array]:
    """Refit the known modes, then search from the chain's position, from fresh points, and from the discrete
    neighbours of the modes found.

    Also tells whether a mode with real mass has been missing, or there are more of them than there is room for.
    """
    room, moves = len(mixture.centre_potentials), 2 * len(chain.discrete)
    total = target.visits(counts).sum()
    wide = _search_due(mixture, total)
    leap = total >= 4 * mixture.searched_at
    last_fresh = mixture.size + jnp.where(wide, jnp.where(leap, 3 * room, room), room // 8)

    def search(carry: tuple[Array, Mode, Array]) -> tuple[Array, Mode, Array]:
        index, found, missed = carry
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
        mode, converged = fit_mode(target, start, counts)
        found, is_new = _insert(found, mode, converged)
        missed |= (index > mixture.size) & is_new & _was_missing(target, mixture, mode)
        return index + 1, found, missed

    def unfinished(carry: tuple[Array, Mode, Array]) -> Array:
        index, found, _ = carry
        size = jnp.isfinite(found.energy).sum()
        neighbours = wide * jnp.minimum(moves * size, 4 * room)
        return (index <= last_fresh + neighbours) | ((size == 0) & (index < _MAX_SEARCHES))

    first = (jnp.array(0), jax.tree.map(jnp.asarray, empty_mixture(target).modes), jnp.array(False))
    _, found, missed = lax.while_loop(unfinished, search, first)
    found = jax.tree.map(lambda field: field[jnp.argsort(found.energy)], found)
    heaviest = jax.tree.map(lambda field: field[0], found)
    scattered = jnp.any(~_within_reach(heaviest, found.centre))
    missed |= scattered & (found.energy[-1] < found.energy[0] + 2)
    mixture = mixture._replace(
        modes=found,
        size=jnp.isfinite(found.energy).sum(),
        counts=counts,
        searched_at=jnp.where(wide, total, mixture.searched_at),
        remembered=jax.tree.map(jnp.ones_like, mixture.remembered),
    )
    largest = lax.fori_loop(
        0,
        jnp.sum(found.energy < found.energy[0] + 12),
        lambda index, largest: jnp.maximum(largest, leverage(target, mode_at(mixture, index))),
        jnp.zeros_like(mixture.leverage),
    )
    return mixture._replace(
        centre_potentials=_centre_potentials(target, mixture, counts), leverage=largest
    ), missed


def _neighbour(found: Mode, number: Array) -> Point:
    """The centres of the modes in turn, each with one discrete entry moved up or down by 1."""
    entries = found.discrete.shape[1]
    mode, entry = jnp.divmod(number // 2, entries)
    step = jnp.where(number % 2, 1, -1) * (jnp.arange(entries) == entry)
    return Point(found.centre[mode], found.discrete[mode] + step)


def _insert(found: Mode, mode: Mode, converged: Array) -> tuple[Mode, Array]:
    """Put `mode` in the place of its twin, or else of the lightest mode, if it is heavier."""
    near = squared_distance(found, mode.centre) < 1 + len(mode.centre) / 4
    twins = jnp.isfinite(found.energy) & near & jnp.all(found.discrete == mode.discrete, axis=-1)
    place = jnp.where(twins.any(), twins.argmax(), found.energy.argmax())
    kept = (mode.energy < found.energy[place]) & (converged | (mode.energy < found.energy.min() + 3))
    found = jax.tree.map(
        lambda fields, new: fields.at[place].set(jnp.where(kept, new, fields[place])), found, mode
    )
    return found, kept & ~twins.any() & converged


def _within_reach(mode: Mode, free: Array) -> Array:
    return squared_distance(mode, free) < 12 + 2 * free.shape[-1]


def is_funnel(mixture: Mixture) -> bool:
    """Whether a mode with real mass lies inside a far wider one: no one Gaussian fits a funnel. In NumPy."""
    if mixture.size < 2:
        return False
    heavy = np.asarray(mixture.modes.energy) < np.min(mixture.modes.energy) + 3
    modes = jax.tree.map(lambda field: np.asarray(field)[heavy], mixture.modes)
    # [wide, narrow]
    offsets = np.einsum("wij,wnj->wni", modes.unscale, modes.centre - modes.centre[:, None])
    inside = np.sum(offsets**2, axis=-1) < 12 + 2 * offsets.shape[-1]
    inside &= np.all(modes.discrete == modes.discrete[:, None], axis=-1)
    return bool(np.any(inside & (modes.log_volume < modes.log_volume[:, None] - 2)))


def _was_missing(target: Target, mixture: Mixture, mode: Mode) -> Array:
    """Was `mode` out of the old mixture's reach, though it had a fifth of the top mode's mass even then?"""
    known = jnp.isfinite(mixture.modes.energy)
    reached = jnp.any(known & _within_reach(mixture.modes, mode.centre))
    energy = target.potential(mode.centre, mode.discrete, mixture.counts) + target.size / 2 - mode.log_volume
    return known.any() & ~reached & (energy < mixture.modes.energy.min() + np.log(5))


def _centre_potentials(target: Target, mixture: Mixture, counts: Array) -> Array:
    def fill(index: Array, potentials: Array) -> Array:
        value = target.potential(mixture.modes.centre[index], mixture.modes.discrete[index], counts)
        return jnp.where(jnp.arange(len(potentials)) == index, value, potentials)

    # With one mode there is nothing to weigh.
    return lax.fori_loop(
        0, jnp.where(mixture.size > 1, mixture.size, 0), fill, jnp.zeros_like(mixture.centre_potentials)
    )


def shares(target: Target, mixture: Mixture, counts: Array) -> Array:
    """[M]: each mode's estimated share of the posterior, corrected for the counts since the last refit."""
    energy = mixture.modes.energy + _centre_potentials(target, mixture, counts) - mixture.centre_potentials
    return jax.nn.softmax(-jnp.minimum(energy, jnp.where(jnp.isfinite(mixture.modes.energy), 1e300, jnp.inf)))


def fitted_shares(mixture: Mixture) -> Array:
    """[M]: the shares at the last refit."""
    return jax.nn.softmax(-mixture.modes.energy)


def log_weights(mixture: Mixture, estimated: Array) -> Array:
    """[M]: how often to propose each mode. No estimate is trusted so far as to leave a mode out."""
    return log_or_minus_infinity(0.95 * estimated + 0.05 * jnp.isfinite(mixture.modes.energy) / mixture.size)


def _degrees(point_size: int) -> int:
    """Of the Student t proposals, whose tails let a chain that the data have left behind jump back."""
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
    """[M]: each mode's part of the density of `propose` at `point`, up to one constant."""
    size, degrees = len(point.free), _degrees(len(point.free))
    student = -(degrees + size) / 2 * jnp.log1p(squared_distance(mixture.modes, point.free) / degrees)
    strayed = jnp.abs(mixture.modes.discrete - point.discrete).sum(axis=-1) * np.log(
        _stray(len(point.discrete))
    )
    return weights + student + strayed - mixture.modes.log_volume
