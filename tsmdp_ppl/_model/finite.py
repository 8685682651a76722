"""Finite parameter sets: the product of the sites' grids or supports."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from tsmdp_ppl._layout.alignment import require_site_order
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._model.mdp import describe
from tsmdp_ppl._model.probe import probe
from tsmdp_ppl._model.program import Program, Site
from tsmdp_ppl._util.checks import float_array, require_memory
from tsmdp_ppl._util.errors import TSMDPError

# A site's values: whole points [M, *shape], or one list of values for each of its entries.
Axis = np.ndarray | list[np.ndarray]

# Fewer numbers than this are candidates, and cannot stand for a continuous prior.
_LEAST_GRID = 10
_EVEN = 1e-3  # Spacings that differ by a smaller share do so by rounding, as in float32.


class FiniteSet(NamedTuple):
    """The M parameter values that have prior mass."""

    values: dict[str, np.ndarray]  # [M, ...] for each site
    log_prior: np.ndarray  # [M], normalised
    possible: np.ndarray  # [S, A, K] has positive probability at some value
    assured: np.ndarray  # [S, A, K] has positive probability at every value
    uneven: bool  # whether the values stand for cells of different sizes


def site_value(site: Site, value: Any, layout: Layout) -> np.ndarray:
    """A user's value for a site, or several, in the site's dtype."""
    require_site_order(site.name, value, len(site.shape), layout.axes)
    array = float_array(f"the value of {site.name!r}", value)
    if not np.isfinite(array).all():
        raise TSMDPError(f"the value of {site.name!r} must be finite, not {array[~np.isfinite(array)][0]}")
    if site.discrete and (array % 1).any():
        raise TSMDPError(f"{site.name!r} is discrete, so it cannot be {array[array % 1 != 0][0]}")
    return array.astype(np.int64) if site.discrete else array


def outside_support(site: Site, value: np.ndarray) -> TSMDPError:
    return TSMDPError(
        f"{site.name}={value.tolist()!r:.200} is outside the support of its prior ({site.support})"
    )


def grid_axis(site: Site, grid: Any, layout: Layout) -> Axis:
    points = site_value(site, grid, layout)
    if points.ndim == 0 and not site.shape:
        points = points[None]
    if not points.size or points.ndim == 0 or points.shape[1:] not in ((), site.shape):
        wanted = f"a list of points of shape {site.shape}, or " if site.shape else ""
        raise TSMDPError(
            f"the grid of {site.name!r} must be {wanted}a list of numbers, not shape {points.shape}"
        )
    distinct, repeats = np.unique(points, axis=0, return_counts=True)
    if repeats.max() > 1:
        raise TSMDPError(f"the grid has {describe({site.name: distinct[repeats.argmax()]})} more than once")
    return points if points.shape[1:] == site.shape else [points] * math.prod(site.shape)


def as_given(axis: Axis) -> np.ndarray:
    """The grid from which `grid_axis` made `axis`."""
    return axis[0] if isinstance(axis, list) else axis


def support_axis(site: Site, bounds: np.ndarray) -> Axis:
    """Every value of a discrete site, from the `bounds[2, N]` of all discrete entries."""
    low, high = bounds[:, site.span]
    require_memory(np.sum(high - low), f"the values of {site.name!r}", 'use sampler="nuts"')
    return [np.arange(int(start), int(end) + 1) for start, end in zip(low, high, strict=True)]


def require_enumerable(layout: Layout, size: int, entries: int = 1) -> None:
    require_memory(
        min(size, 10**30) * (4.0 * math.prod(layout.shape) + entries),
        f"enumerating {min(size, 10**30):,} parameter values",
        'use a coarser grid, or the continuous model with sampler="nuts"',
    )


def enumerate_set(program: Program, layout: Layout, axes: Mapping[str, Axis], given: set[str]) -> FiniteSet:
    """Return the product of `axes`, weighted by the prior. The sites in `given` have a user's grid."""
    factors = [part for axis in axes.values() for part in (axis if isinstance(axis, list) else [axis])]
    size = math.prod(len(part) for part in factors)
    require_enumerable(layout, size, len(factors))
    picks, stride = [], size
    for part in factors:
        stride //= len(part)
        picks.append(np.arange(size) // stride % len(part))
    columns = (part[pick] for part, pick in zip(factors, picks, strict=True))
    log_volumes = np.zeros(size)
    for part, pick in zip(factors, picks, strict=True):
        log_volumes += _log_widths(part)[pick]
    values = {}
    for site in program.sites:
        axis = axes[site.name]
        column = np.stack([next(columns) for _ in axis], axis=1) if isinstance(axis, list) else next(columns)
        values[site.name] = column.reshape(size, *site.shape)

    found = probe(layout, program, values, size)
    for site in program.sites:
        if site.name in given:
            _check_all_supported(site, values[site.name], found.supported[site.name])
    if np.isposinf(found.log_prior).any():
        at = {name: column[found.log_prior.argmax()] for name, column in values.items()}
        raise TSMDPError(f"the prior's density is infinite at {describe(at)}; leave that point off the grid")
    kept = np.isfinite(found.log_prior)
    if not kept.any():
        raise TSMDPError("the prior's density is zero at every point of the grid")
    log_mass = (found.log_prior + log_volumes)[kept]
    values = {name: column[kept] for name, column in values.items()}
    return FiniteSet(
        values, log_mass - logsumexp(log_mass), found.possible, found.assured, bool(log_volumes.any())
    )


def _log_widths(points: np.ndarray) -> np.ndarray:
    """Return the log width of the cell around each number of an uneven continuous grid, and 0 for any other."""
    if points.ndim > 1 or points.dtype.kind != "f" or len(points) < _LEAST_GRID:
        return np.zeros(len(points))
    widths = np.gradient(np.sort(points))[points.argsort().argsort()]
    return np.log(widths) * (np.ptp(widths) > _EVEN * widths.max())


def _check_all_supported(site: Site, column: np.ndarray, supported: np.ndarray) -> None:
    """A support may depend on another site, so a value is refused only if no combination supports it."""
    distinct, which = np.unique(column, axis=0, return_inverse=True)
    ever = np.bincount(which.ravel(), weights=supported) > 0
    if not ever.all():
        raise outside_support(site, distinct[ever.argmin()])
