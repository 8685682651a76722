"""The posterior's modes, each with its patch, kept up to date as the counts grow.

The atlas is refitted whenever the new counts may have doubled the precision in some direction, and each
time fresh searches start from the prior. As a mixture, it proposes Metropolis jumps between the modes.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._base.flow import choose, log_or_minus_infinity
from tsmdp_ppl._model.program import Point
from tsmdp_ppl._posteriors.exact import draw_index
from tsmdp_ppl._posteriors.patches import Patch, fit_patch, leverage, small_patch, squared_distance
from tsmdp_ppl._posteriors.target import Target

_FEW_COORDINATES = 32
_MAX_SEARCHES = 256  # while no point with any mass has been found


class Atlas(NamedTuple):
    patches: Patch  # [M, ...]; the first `size` are in use
    size: Array  # []
    counts: Array  # [S, A, K] at the last refit
    centre_potentials: Array  # [M] under those counts
    leverage: Array  # [D, S, A] the largest among the modes that matter
    searched_at: Array  # [] the number of transitions at the last wide search; -1 before the first


def empty_atlas(target: Target) -> Atlas:
    room = 16 if target.size <= _FEW_COORDINATES else 4
    blank = small_patch(Point(jnp.zeros(target.size), jnp.zeros(target.bounds.shape[1], dtype=int)))
    return Atlas(
        patches=jax.tree.map(lambda field: jnp.broadcast_to(field, (room, *field.shape)), blank),
        size=jnp.array(0),
        counts=jnp.zeros(target.shape),
        centre_potentials=jnp.zeros(room),
        leverage=jnp.zeros((target.size, *target.shape[:2])),
        searched_at=jnp.array(-1.0),
    )


def patch_at(atlas: Atlas, index: Array) -> Patch:
    return jax.tree.map(lambda field: field[index], atlas.patches)


def is_stale(target: Target, atlas: Atlas, counts: Array) -> Array:
    growth = jnp.sum(atlas.leverage * (target.visits(counts) - target.visits(atlas.counts)), axis=(1, 2))
    return (
        (growth.max() > 1)
        | (growth.sum() > 1 + np.sqrt(len(growth)))
        | _search_due(atlas, target.visits(counts).sum())
    )


def _search_due(atlas: Atlas, total: Array) -> Array:
    return (atlas.searched_at < 0) | (total >= jnp.maximum(2 * atlas.searched_at, 8))


def refit(target: Target, atlas: Atlas, chain: Point, counts: Array, key: Array) -> tuple[Atlas, Array]:
    """Refit the known modes, then search from the chain's position, from fresh points, and from the discrete
    neighbours of the modes found.

    Also tells whether a mode with real mass has been missing, or there are more of them than there is room for.
    """
    room, moves = len(atlas.centre_potentials), 2 * len(chain.discrete)
    total = target.visits(counts).sum()
    wide = _search_due(atlas, total)
    leap = total >= 4 * atlas.searched_at
    last_fresh = atlas.size + jnp.where(wide, jnp.where(leap, 3 * room, room), room // 8)

    def search(carry: tuple[Array, Patch, Array]) -> tuple[Array, Patch, Array]:
        index, found, missed = carry
        # Fresh points come in mirrored pairs, since a sign that the data cannot see is the commonest second mode.
        pair, mirrored = jnp.divmod(index - atlas.size - 1, 2)
        free, discrete = target.anywhere(jax.random.fold_in(key, pair), central=pair % 3 == 2)
        point = choose(index == atlas.size, chain, Point(jnp.where(mirrored, -free, free), discrete))
        if moves:
            exploring = (index > last_fresh) & jnp.isfinite(found.energy.min())
            point = choose(exploring, _neighbour(found, index - last_fresh - 1), point)
        start = choose(index < atlas.size, patch_at(atlas, index), small_patch(point))
        patch, converged = fit_patch(target, start, counts)
        found, is_new = _insert(found, patch, converged)
        missed |= (index > atlas.size) & is_new & _was_missing(target, atlas, patch)
        return index + 1, found, missed

    def unfinished(carry: tuple[Array, Patch, Array]) -> Array:
        index, found, _ = carry
        size = jnp.isfinite(found.energy).sum()
        neighbours = wide * jnp.minimum(moves * size, 4 * room)
        return (index <= last_fresh + neighbours) | ((size == 0) & (index < _MAX_SEARCHES))

    first = (jnp.array(0), empty_atlas(target).patches, jnp.array(False))
    _, found, missed = lax.while_loop(unfinished, search, first)
    found = jax.tree.map(lambda field: field[jnp.argsort(found.energy)], found)
    heaviest = jax.tree.map(lambda field: field[0], found)
    scattered = jnp.any(~_within_reach(heaviest, found.centre))
    missed |= scattered & (found.energy[-1] < found.energy[0] + 2)
    atlas = atlas._replace(
        patches=found,
        size=jnp.isfinite(found.energy).sum(),
        counts=counts,
        searched_at=jnp.where(wide, total, atlas.searched_at),
    )
    largest = lax.fori_loop(
        0,
        jnp.sum(found.energy < found.energy[0] + 12),
        lambda index, largest: jnp.maximum(largest, leverage(target, patch_at(atlas, index))),
        jnp.zeros_like(atlas.leverage),
    )
    return atlas._replace(
        centre_potentials=_centre_potentials(target, atlas, counts), leverage=largest
    ), missed


def _neighbour(found: Patch, number: Array) -> Point:
    """The centres of the patches in turn, each with one discrete entry moved up or down by 1."""
    entries = found.discrete.shape[1]
    patch, entry = jnp.divmod(number // 2, entries)
    step = jnp.where(number % 2, 1, -1) * (jnp.arange(entries) == entry)
    return Point(found.centre[patch], found.discrete[patch] + step)


def _insert(found: Patch, patch: Patch, converged: Array) -> tuple[Patch, Array]:
    """Put `patch` in the place of its twin, or else of the lightest patch, if it is heavier."""
    near = squared_distance(found, patch.centre) < 1 + len(patch.centre) / 4
    twins = jnp.isfinite(found.energy) & near & jnp.all(found.discrete == patch.discrete, axis=-1)
    place = jnp.where(twins.any(), twins.argmax(), found.energy.argmax())
    kept = (patch.energy < found.energy[place]) & (converged | (patch.energy < found.energy.min() + 3))
    found = jax.tree.map(
        lambda fields, new: fields.at[place].set(jnp.where(kept, new, fields[place])), found, patch
    )
    return found, kept & ~twins.any() & converged


def _within_reach(patch: Patch, free: Array) -> Array:
    return squared_distance(patch, free) < 12 + 2 * free.shape[-1]


def _was_missing(target: Target, atlas: Atlas, patch: Patch) -> Array:
    """Was `patch` out of the old atlas's reach, though it had a fifth of the top mode's mass even then?"""
    known = jnp.isfinite(atlas.patches.energy)
    reached = jnp.any(known & _within_reach(atlas.patches, patch.centre))
    energy = target.potential(patch.centre, patch.discrete, atlas.counts) + target.size / 2 - patch.log_volume
    return known.any() & ~reached & (energy < atlas.patches.energy.min() + np.log(5))


def _centre_potentials(target: Target, atlas: Atlas, counts: Array) -> Array:
    def fill(index: Array, potentials: Array) -> Array:
        value = target.potential(atlas.patches.centre[index], atlas.patches.discrete[index], counts)
        return jnp.where(jnp.arange(len(potentials)) == index, value, potentials)

    # With one mode there is nothing to weigh.
    return lax.fori_loop(
        0, jnp.where(atlas.size > 1, atlas.size, 0), fill, jnp.zeros_like(atlas.centre_potentials)
    )


def shares(target: Target, atlas: Atlas, counts: Array) -> Array:
    """[M]: each mode's estimated share of the posterior, corrected for the counts since the last refit."""
    energy = atlas.patches.energy + _centre_potentials(target, atlas, counts) - atlas.centre_potentials
    return jax.nn.softmax(-jnp.minimum(energy, jnp.where(jnp.isfinite(atlas.patches.energy), 1e300, jnp.inf)))


def log_weights(atlas: Atlas, estimated: Array) -> Array:
    """[M]: how often to propose each mode. No estimate is trusted so far as to leave a mode out."""
    return log_or_minus_infinity(0.95 * estimated + 0.05 * jnp.isfinite(atlas.patches.energy) / atlas.size)


def _degrees(point_size: int) -> int:
    """Of the Student t proposals, whose tails let a chain that the data have left behind jump back."""
    return 4 + point_size


def _stray(discrete_size: int) -> float:
    """A proposed discrete entry lies k from its patch's with probability proportional to this to the |k|."""
    return 0.05 / max(discrete_size, 1)


def propose(atlas: Atlas, weights: Array, key: Array) -> Point:
    size, discrete_size = atlas.patches.centre.shape[1], atlas.patches.discrete.shape[1]
    patch_key, normal_key, stray_key = jax.random.split(key, 3)
    patch = patch_at(atlas, draw_index(patch_key, weights))
    normal = jax.random.normal(normal_key, (size + _degrees(size),))
    student = normal[:size] / jnp.sqrt(jnp.mean(normal[size:] ** 2))
    up, down = jnp.floor(
        jax.random.exponential(stray_key, (2, discrete_size)) / -np.log(_stray(discrete_size))
    )
    return Point(
        patch.centre + jnp.sum(patch.scale * student, axis=1), patch.discrete + (up - down).astype(int)
    )


def log_proposal(atlas: Atlas, weights: Array, point: Point) -> Any:
    """[M]: each patch's part of the density of `propose` at `point`, up to one constant."""
    size, degrees = len(point.free), _degrees(len(point.free))
    student = -(degrees + size) / 2 * jnp.log1p(squared_distance(atlas.patches, point.free) / degrees)
    strayed = jnp.abs(atlas.patches.discrete - point.discrete).sum(axis=-1) * np.log(
        _stray(len(point.discrete))
    )
    return weights + student + strayed - atlas.patches.log_volume
