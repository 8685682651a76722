"""Logarithms and sums from which the chances of counts are made, with finite gradients at their edges."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln
from scipy import special

# It stands for the logarithm of 0. Unlike -inf, it gives 0 when a count of 0 or a gradient multiplies it.
NEVER = -1e20
# Stirling's series has every digit once its argument has been raised by this much.
_SHIFT = 10
_STIRLING: tuple[Any, ...] = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)
_DIRECT_TERMS = 32
_GREGORY = (1 / 2, -1 / 12, 1 / 24, -19 / 720, 3 / 160, -863 / 60480, 275 / 24192, -33953 / 3628800)


def log(value: Any) -> Array:
    """Return the logarithm, or `NEVER` for anything that is not above 0."""
    above = value > 0
    return jnp.where(above, jnp.log(jnp.where(above, value, 1.0)), NEVER)


def log_factorial(count: Any, size: int) -> Array:
    """Look up counts under `size` in a table, because XLA would work out a log gamma for every gradient."""
    return jnp.asarray(special.gammaln(np.arange(size) + 1.0))[jnp.clip(count, 0, size - 1).astype(int)]


def log_multisets(kinds: Any, count: Any) -> Array:
    """Return the log of Gamma(kinds + count) / (Gamma(kinds) count!), for real arguments of at least 0.

    JAX's `betaln` is off by 1e-6 in some versions, and a plain difference of log gammas loses the digits of a
    large argument. So the two largest terms are taken together, by Stirling's series.
    """
    inner = (kinds > 0) & (count > 0)
    one, other = jnp.where(inner, kinds, 1.0), jnp.where(inner, count + 1.0, 1.0)
    large, small = jnp.where(one > other, one, other), jnp.where(one > other, other, one)
    step, far = small - 1, large + _SHIFT

    def correction(x: Array) -> Array:
        square = (1 / x) ** 2
        return functools.reduce(lambda found, coefficient: found * square + coefficient, _STIRLING[::-1]) / x

    ratio = (far - 0.5) * jnp.log1p(step / far) + step * (jnp.log(far + step) - 1)
    ratio += correction(far + step) - correction(far)
    ratio -= jnp.log(math.prod(1 + step / (large + shift) for shift in range(_SHIFT)))
    return jnp.where(inner, ratio - gammaln(small), jnp.where(count > 0, NEVER, 0.0))


def sum_from(start: Any, term: Callable[[Array], Array], rank: int) -> Array:
    """Return term(start) + term(start + 1) + ... to about ten digits, however slowly the terms fall.

    Args:
        term: a smooth function of a real number, which falls from `start` onwards.
        rank: the number of axes of the arguments that `term` closes over.
    """
    shape = (-1, *[1] * max(rank, jnp.ndim(start)))
    return (_WEIGHTS.reshape(shape) * term(start + _NODES.reshape(shape))).sum(axis=0)


def _summation_rule() -> tuple[np.ndarray, np.ndarray]:
    """Take the first terms one by one, and the rest as an integral with Gregory's correction at its end.

    The integral is by the trapezoid rule in u, where x = exp(u - exp(-u)).
    """
    weights = np.concatenate([np.ones(_DIRECT_TERMS), np.zeros(len(_GREGORY))])
    for order, coefficient in enumerate(_GREGORY):
        weights[_DIRECT_TERMS:] += coefficient * np.diff(np.eye(len(_GREGORY)), order, axis=0)[0]
    spacing = 1 / 3
    u = np.arange(-10, 100) * spacing
    x = np.exp(u - np.exp(-u))
    nodes = np.concatenate([np.arange(len(weights)), _DIRECT_TERMS + x])
    return nodes, np.concatenate([weights, spacing * x * (1 + np.exp(-u))])


_NODES, _WEIGHTS = _summation_rule()
