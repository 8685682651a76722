"""The Gaussian that stands for a mode, in a form whose cost grows linearly with the number of coordinates.

The first G coordinates are *shared*, and have a full covariance. Each of the other L depends on those, and has a noise
of its own, as the groups of a hierarchy do. In a small model all coordinates are shared.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._model.program import Point

_BUNDLES = 4


class Mode(NamedTuple):
    """A Gaussian in the D = G + L continuous coordinates, at one setting of the discrete sites."""

    centre: Array  # [D]
    discrete: Array  # [N]
    scale: Array  # [D, G] the effect of the shared noises; lower triangular once fitted
    unscale: Array  # [G, G] the inverse of its top
    widths: Array  # [L] the sizes of the other noises
    log_volume: Array  # [] the log of the determinant of `coloured`
    energy: Array  # [] about minus the log of the mode's mass; infinite for no mode


class Strides(NamedTuple):
    """Half the mean square of NUTS's moves, which is the posterior's covariance if each move crosses it."""

    shared: Array  # [G, G]
    own: Array  # [L] beyond what follows from the shared coordinates


def small_mode(point: Point, shared: int) -> Mode:
    """Return the start of a search, which is narrow enough to stay in the basin of `point`."""
    size = len(point.free)
    scales = np.eye(size, shared) / 10, np.eye(shared) * 10, np.full(size - shared, 0.1)
    return Mode._make([*point, *scales, np.array(size * np.log(0.1)), np.array(np.inf)])


def coloured(mode: Mode, noise: Array | np.ndarray) -> Array:
    """Return the offsets `[..., D]` from the centre that these standard normal noises make."""
    shared = len(mode.unscale)
    offset = jnp.sum(mode.scale * noise[..., None, :shared], axis=-1)
    if not len(mode.widths):
        return offset
    return offset + jnp.concatenate([0 * noise[..., :shared], mode.widths * noise[..., shared:]], axis=-1)


def whitened(mode: Mode, offset: Array) -> Array:
    """Undo `coloured`. Either argument may have leading axes."""
    shared = mode.unscale.shape[-1]
    top = jnp.sum(mode.unscale * offset[..., None, :shared], axis=-1)
    if not mode.widths.shape[-1]:
        return top
    rest = offset[..., shared:] - jnp.sum(mode.scale[..., shared:, :] * top[..., None, :], axis=-1)
    return jnp.concatenate([top, rest / mode.widths], axis=-1)


def slopes_in(mode: Mode, gradient: Array) -> Array:
    """Return a gradient `[..., D]` with respect to the noises."""
    top = jnp.sum(gradient[..., None] * mode.scale, axis=-2)
    return jnp.concatenate([top, gradient[..., len(mode.unscale) :] * mode.widths], axis=-1)


def squared_distance(mode: Mode, free: Array) -> Array:
    """Measure from the centre, in standard deviations. Either argument may have leading axes."""
    return jnp.sum(whitened(mode, free - mode.centre) ** 2, axis=-1)


def axes(size: int, shared: int) -> np.ndarray:
    """Return `[P, D]`: the noises along which a posterior is probed.

    Each shared coordinate has an axis. The others are dealt into a few bundles, with random signs, and each bundle is
    one axis. That loses nothing if they are independent given the shared ones.
    """
    bundles = min(_BUNDLES, size - shared)
    dealt = np.arange(size - shared) % _BUNDLES == np.arange(bundles)[:, None]
    signs = np.random.default_rng(0).choice([-1.0, 1.0], size - shared)
    return np.concatenate([np.eye(shared, size), np.pad(dealt * signs, ((0, 0), (shared, 0)))])


def stride_of(mode: Mode, move: Array) -> Strides:
    shared = len(mode.unscale)
    own = whitened(mode, move)[shared:] * mode.widths
    return Strides(move[:shared, None] * move[:shared] / 2, own**2 / 2)


def growth(mode: Mode, strides: Strides) -> Array:
    """Return the most by which the strides exceed the mode's variance along an axis. It is large on a ridge."""
    shared = jnp.sum(mode.unscale @ strides.shared * mode.unscale, axis=1)
    return jnp.concatenate([shared, strides.own / mode.widths**2]).max()


def widened(mode: Mode, strides: Strides) -> Mode:
    """Return the mode with the strides added to its covariance. Its volume and energy are left as they were."""
    identity = np.eye(len(mode.unscale))
    # A ridge turns towards its ends, where a metric that follows its middle closely would hold the chain back.
    added = strides.shared * (1 + identity * jnp.clip(growth(mode, strides) / 8 - 0.5, 0, 1))
    factor = jnp.linalg.cholesky(identity + mode.unscale @ added @ mode.unscale.T)
    return mode._replace(
        scale=mode.scale @ factor,
        unscale=jax.scipy.linalg.solve_triangular(factor, mode.unscale, lower=True),
        widths=jnp.sqrt(mode.widths**2 + strides.own),
    )
