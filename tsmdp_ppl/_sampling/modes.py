"""Fit a Gaussian to one mode of the posterior. It sets NUTS's metric there, and is never itself a draw.

The fit minimises the variational free energy, E[potential] - log det(scale), estimated at the centre and at
2D fixed points around it. Unlike the curvature at a maximum, that stays meaningful at a boundary, at a kink
and in the funnel of a hierarchical prior, and it needs first derivatives only.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.fft import dct

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._jax.flow import choose
from tsmdp_ppl._model.program import Point
from tsmdp_ppl._sampling.target import Target

_REACH = np.sqrt(2.0)  # in standard deviations; it leaves half of the weight for the centre
_PART_WAY = 0.382  # far from any simple fraction, so that evenly spaced modes do not hide their ridges
_FLATTEST = 1 / 16  # so that a scale grows at most fourfold in one step
_FURTHEST, _STEEPEST = 16, 1000  # a step in standard deviations, and a curvature
_MAX_STEPS = 120


class Mode(NamedTuple):
    """free = centre + scale @ standard normal, at one setting of the discrete sites."""

    centre: Array  # [D]
    discrete: Array  # [N]
    scale: Array  # [D, D], lower triangular once fitted
    unscale: Array  # [D, D], its inverse
    log_volume: Array  # [] log det(scale)
    energy: Array  # [] about minus the log of the mode's mass; infinite for no mode


class _Slopes(NamedTuple):
    energy: Array  # []
    gradient: Array  # [D], in standard deviations
    curvature: Array  # [D, D], the identity when the scale fits


def small_mode(point: Point) -> Mode:
    """Return the start of a search, which is narrow enough to stay in the basin of `point`."""
    identity, log_volume = np.eye(len(point.free)), np.array(len(point.free) * np.log(0.1))
    return Mode._make([*point, identity / 10, identity * 10, log_volume, np.array(np.inf)])


def squared_distance(mode: Mode, free: Array) -> Array:
    """Measure from the centre, in standard deviations. `mode` may have a leading batch axis."""
    return jnp.sum(jnp.sum(mode.unscale * (free - mode.centre)[..., None, :], axis=-1) ** 2, axis=-1)


def fit_mode(target: Target, start: Mode, evidence: History) -> tuple[Mode, Array]:
    """Run damped natural-gradient descent from `start`, and tell whether it converged."""
    size = target.size

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        best, slopes, trial, rate, _, steps = carry
        found = _measure(target, trial, evidence)
        better = found.energy < slopes.energy
        best, slopes = choose(better, (trial, found), (best, slopes))
        rate = jnp.where(better, jnp.minimum(3 * rate, 1.0), rate / 4)

        curvatures, axes = jnp.linalg.eigh(slopes.curvature)
        along = axes.T @ slopes.gradient
        precision = jnp.maximum(jnp.abs(curvatures), _FLATTEST)
        newton = along / precision
        # Where the slope is not seen to flatten, the curvature does not say how far to go.
        move = jnp.where(curvatures < 0.25, jnp.clip(newton, -_FURTHEST, _FURTHEST), newton)
        trial = best._replace(
            centre=best.centre - rate * best.scale @ (axes @ move),
            scale=best.scale @ (axes * precision ** (-rate / 2)) @ axes.T,
            log_volume=best.log_volume - rate / 2 * jnp.log(precision).sum(),
        )
        convex = jnp.maximum(curvatures, _FLATTEST)
        to_gain = (along @ newton + jnp.sum(convex - 1 - jnp.log(convex))) / 2
        # While the points are unusable, draw them in towards the centre.
        # They are also unusable where they lie so far up a steep wall that their curvature misleads every step.
        misled = ~better & (abs(curvatures).max() > _STEEPEST)
        slopes = slopes._replace(energy=jnp.where(misled, jnp.inf, slopes.energy))
        rate = jnp.where(misled, 1.0, rate)
        blind = ~jnp.isfinite(slopes.energy)
        best = choose(
            blind, best._replace(scale=best.scale / 10, log_volume=best.log_volume - size * np.log(10)), best
        )
        return best, slopes, choose(blind, best, trial), rate, jnp.where(blind, jnp.inf, to_gain), steps + 1

    def unfinished(carry: tuple[Any, ...]) -> Array:
        _, _, _, rate, to_gain, steps = carry
        return (to_gain > 0.01 * np.sqrt(size)) & (rate > 1e-7) & (steps < _MAX_STEPS)

    unknown = _Slopes(jnp.array(jnp.inf), jnp.zeros(size), jnp.eye(size))
    first = (start, unknown, start, jnp.array(1.0), jnp.array(jnp.inf), jnp.array(0))
    best, slopes, _, _, to_gain, _ = lax.while_loop(unfinished, step, first)
    # The same covariance from a triangular factor, whose axes follow the model's own coordinates.
    scale = jnp.linalg.qr(best.scale.T, mode="r").T
    scale = scale * jnp.sign(jnp.diag(scale))
    unscale = jax.scipy.linalg.solve_triangular(scale, jnp.eye(size), lower=True)
    return best._replace(scale=scale, unscale=unscale, energy=slopes.energy), to_gain < 0.5 * np.sqrt(size)


def _measure(target: Target, mode: Mode, evidence: History) -> _Slopes:
    size = target.size
    # Orthogonal directions that each move every coordinate by about one standard deviation.
    directions = np.sqrt(size) * dct(np.eye(size), norm="ortho", axis=0)
    outer = _REACH * np.concatenate([directions, -directions])
    weights = np.append(0.5, np.full(2 * size, 1 / (4 * size)))
    potentials, gradients = lax.map(
        lambda free: jax.value_and_grad(target.potential)(free, mode.discrete, evidence),
        mode.centre + np.concatenate([np.zeros((1, size)), outer, _PART_WAY * outer]) @ mode.scale.T,
    )
    potentials, part_way = jnp.split(potentials, [len(weights)])
    gradients = gradients[: len(weights)] @ mode.scale
    curvature = (gradients[1 : size + 1] - gradients[size + 1 :]).T @ directions / (2 * _REACH * size)
    # Points that fall in separate modes would pass for one wide, heavy mode, but for the ridge between them.
    one_basin = jnp.all(part_way < jnp.maximum(potentials[0], potentials[1:]) + 0.5)
    usable = one_basin & jnp.isfinite(gradients).all()
    energy = jnp.where(usable, weights @ potentials - mode.log_volume, jnp.inf)
    return _Slopes(energy, weights @ gradients, (curvature + curvature.T) / 2)


def leverage(target: Target, mode: Mode) -> Array:
    """Return `[D, S, A]`: the share by which one more visit to (s, a) raises the precision along each axis."""

    def along(axis: Array) -> Array:
        # A Hellinger distance: the Fisher information, averaged over the mode's width.
        ends = jnp.stack([mode.centre + axis, mode.centre - axis])
        laws = lax.map(lambda free: target.laws(Point(free, mode.discrete)), ends)
        return jnp.asarray(
            sum(jnp.nansum(jnp.diff(law.coordinates(), axis=0)[0] ** 2, axis=-1) for law in laws)
        )

    return lax.map(along, mode.scale.T)
