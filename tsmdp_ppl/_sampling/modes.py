"""Fit a Gaussian to one mode of the posterior. It sets NUTS's metric there, and is never itself a draw.

The fit minimises the variational free energy, E[potential] - log det(scale), estimated at the centre and at
two fixed points for each of its `axes`. Unlike the curvature at a maximum, that stays meaningful at a boundary
and at a kink, and it needs first derivatives only.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.fft import dct

from tsmdp_ppl._jax.flow import choose
from tsmdp_ppl._model.program import Point
from tsmdp_ppl._sampling.gaussians import Mode, axes, coloured, slopes_in
from tsmdp_ppl._sampling.target import Target

_REACH = np.sqrt(2.0)  # in standard deviations; it leaves half of the weight for the centre
_PART_WAY = 0.382  # far from any simple fraction, so that evenly spaced modes do not hide their ridges
_FLATTEST = 1 / 16  # so that a scale grows at most fourfold in one step
_FURTHEST, _STEEPEST = 16, 1000  # a step in standard deviations, and a curvature
_MAX_STEPS = 120


class _Slopes(NamedTuple):
    """The curvature is the identity when the scale fits."""

    energy: Array  # []
    gradient: Array  # [D], in standard deviations
    curvature: Array  # [D, G] its columns for the shared coordinates
    diagonal: Array  # [L] its entries for the others


def fit_mode(target: Target, start: Mode) -> tuple[Mode, Array]:
    """Run damped natural-gradient descent from `start`, and tell whether it converged."""
    size, shared = target.size, target.shared

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        best, slopes, trial, rate, _, steps = carry
        found = _measure(target, trial)
        better = found.energy < slopes.energy
        best, slopes = choose(better, (trial, found), (best, slopes))
        rate = jnp.where(better, jnp.minimum(3 * rate, 1.0), rate / 4)
        trial, to_gain, steepest = _newton(best, slopes, rate)
        # While the points are unusable, draw them in towards the centre.
        # They are also unusable where they lie so far up a steep wall that their curvature misleads every step.
        misled = ~better & (steepest > _STEEPEST)
        slopes = slopes._replace(energy=jnp.where(misled, jnp.inf, slopes.energy))
        rate = jnp.where(misled, 1.0, rate)
        blind = ~jnp.isfinite(slopes.energy)
        narrower = best._replace(
            scale=best.scale / 10, widths=best.widths / 10, log_volume=best.log_volume - size * np.log(10)
        )
        best = choose(blind, narrower, best)
        return best, slopes, choose(blind, best, trial), rate, jnp.where(blind, jnp.inf, to_gain), steps + 1

    def unfinished(carry: tuple[Any, ...]) -> Array:
        _, _, _, rate, to_gain, steps = carry
        return (to_gain > 0.01 * np.sqrt(size)) & (rate > 1e-7) & (steps < _MAX_STEPS)

    unknown = _Slopes(jnp.array(jnp.inf), jnp.zeros(size), jnp.eye(size, shared), jnp.ones(size - shared))
    first = (start, unknown, start, jnp.array(1.0), jnp.array(jnp.inf), jnp.array(0))
    best, slopes, _, _, to_gain, _ = lax.while_loop(unfinished, step, first)
    # The same covariance from a triangular factor, whose axes follow the model's own coordinates.
    scale = jnp.linalg.qr(best.scale.T, mode="r").T
    scale = scale * jnp.sign(jnp.diag(scale))
    unscale = jax.scipy.linalg.solve_triangular(scale[:shared], jnp.eye(shared), lower=True)
    return best._replace(scale=scale, unscale=unscale, energy=slopes.energy), to_gain < 0.5 * np.sqrt(size)


def _newton(mode: Mode, slopes: _Slopes, rate: Array) -> tuple[Mode, Array, Array]:
    """Return the mode after this share of Newton's step, what a whole step would gain, and the greatest curvature."""
    shared = len(mode.unscale)
    top, across = jnp.split(slopes.curvature, [shared])
    own_precision = jnp.maximum(jnp.abs(slopes.diagonal), _FLATTEST)
    # The other coordinates follow the shared ones, whose curvature is then a Schur complement.
    following = across / own_precision[:, None]
    curvatures, turned = jnp.linalg.eigh(top - across.T @ following)
    along = jnp.concatenate(
        [
            turned.T @ (slopes.gradient[:shared] - slopes.gradient[shared:] @ following),
            slopes.gradient[shared:],
        ]
    )
    curvatures = jnp.concatenate([curvatures, slopes.diagonal])
    precision = jnp.maximum(jnp.abs(curvatures), _FLATTEST)
    newton, stretch = along / precision, precision ** (-rate / 2)
    # Where the slope is not seen to flatten, the curvature does not say how far to go.
    move = jnp.where(curvatures < 0.25, jnp.clip(newton, -_FURTHEST, _FURTHEST), newton)
    first = turned @ move[:shared]
    leaning = mode.scale - rate * jnp.concatenate([0 * top, mode.widths[:, None] * following])
    trial = mode._replace(
        centre=mode.centre
        - rate * coloured(mode, jnp.concatenate([first, move[shared:] - following @ first])),
        scale=leaning @ (turned * stretch[:shared]) @ turned.T,
        widths=mode.widths * stretch[shared:],
        log_volume=mode.log_volume + jnp.log(stretch).sum(),
    )
    convex = jnp.maximum(curvatures, _FLATTEST)
    to_gain = along @ newton + jnp.sum(across * following) + jnp.sum(convex - 1 - jnp.log(convex))
    return trial, to_gain / 2, abs(curvatures).max()


def _measure(target: Target, mode: Mode) -> _Slopes:
    basis, shared = axes(target.size, target.shared), target.shared
    size = len(basis)
    # Orthogonal directions that each move along every axis by about one standard deviation.
    directions = np.sqrt(size) * dct(np.eye(size), norm="ortho", axis=0)
    outer = _REACH * np.concatenate([directions, -directions])
    weights = np.append(0.5, np.full(2 * size, 1 / (4 * size)))
    potentials, gradients = lax.map(
        lambda free: jax.value_and_grad(target.potential)(free, mode.discrete),
        mode.centre + np.concatenate([np.zeros((1, size)), outer, _PART_WAY * outer]) @ coloured(mode, basis),
    )
    potentials, part_way = jnp.split(potentials, [len(weights)])
    gradients = slopes_in(mode, gradients[: len(weights)])
    curvature = (gradients[1 : size + 1] - gradients[size + 1 :]).T @ directions / (2 * _REACH * size)
    # Points that fall in separate modes would pass for one wide, heavy mode, but for the ridge between them.
    one_basin = jnp.all(part_way < jnp.maximum(potentials[0], potentials[1:]) + 0.5)
    usable = one_basin & jnp.isfinite(gradients).all()
    energy = jnp.where(usable, weights @ potentials - mode.log_volume, jnp.inf)
    return _Slopes(
        energy, weights @ gradients, curvature[:, :shared], (curvature * basis.T)[shared:].sum(axis=1)
    )


def leverage(target: Target, mode: Mode) -> Array:
    """Return `[P, S, A]`: the share by which one more visit to (s, a) raises the precision along each axis."""

    def along(axis: Array) -> Array:
        # A Hellinger distance: the Fisher information, averaged over the mode's width.
        ends = jnp.stack([mode.centre + axis, mode.centre - axis])
        laws = lax.map(lambda free: target.laws(Point(free, mode.discrete)), ends)
        return jnp.asarray(
            sum(jnp.nansum(jnp.diff(law.coordinates(), axis=0)[0] ** 2, axis=-1) for law in laws)
        )

    return lax.map(along, coloured(mode, axes(target.size, target.shared)))
