"""Noise that shares a number of trials among K kinds. Each way to share them is one outcome."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist

from tsmdp_ppl._model.steps.series import NEVER, log, log_factorial, log_multisets

MULTINOMIALS = (dist.MultinomialProbs, dist.MultinomialLogits, dist.DirichletMultinomial)


def count_ways(trials: Any, kinds: int) -> Array:
    """Return the number of ways to share the trials, as a float. A negative number of trials has none."""
    steps = np.arange(1.0, kinds)
    return (trials >= 0) * jnp.round(jnp.prod((jnp.asarray(trials)[..., None] + steps) / steps, axis=-1))


def way(number: Array, trials: Any, kinds: int) -> Array:
    """Return `[..., K]`: the way with this number, or the first way if there are too few.

    The ways are in the order of the trials that the last kind does not get, and so on down the kinds. So all but
    the last entry follow from the number alone, and are worked out once for all rows.
    """
    rest, totals = number * 1.0, []
    for among in range(kinds - 1, 0, -1):
        # Find the greatest total with at most `rest` ways before it. It is within `among` of this root.
        root = jnp.floor(math.exp(math.lgamma(among + 1) / among) * rest ** (1 / among))
        tried = root[..., None] + 1 - np.arange(among + 3)
        fits = (tried >= 0) & (count_ways(tried - 1, among + 1) <= rest[..., None])
        totals.append(jnp.where(fits, tried, 0.0).max(axis=-1))
        rest -= count_ways(totals[-1] - 1, among + 1)
    exists = number < count_ways(trials, kinds)
    running: list[Any] = [0, *(exists * total for total in totals[::-1]), jnp.where(trials > 0, trials, 0)]
    return jnp.diff(jnp.stack(jnp.broadcast_arrays(*running), axis=-1), axis=-1).astype(int)


def mass(law: Any, value: Array, size: int) -> Array:
    """Return the chance of each way `[..., K]`, where there are at most `size` ways."""
    trials = law.total_count
    sound = trials % 1 == 0
    if isinstance(law, dist.DirichletMultinomial):
        weights = jnp.asarray(law.concentration)
        sound &= ((weights >= 0) & (weights < np.inf)).all(axis=-1) & (weights > 0).any(axis=-1)
        weights = jnp.where(sound[..., None], weights, 1.0)
        logs = log_multisets(weights, value).sum(axis=-1) - log_multisets(weights.sum(axis=-1), trials)
    else:
        each = value * _log_chances(law) - log_factorial(value, size)
        logs = log_factorial(trials, size) + each.sum(axis=-1)
    return jnp.exp(jnp.where(sound | (trials == 0), logs, NEVER))


def _log_chances(law: Any) -> Array:
    if isinstance(law, dist.MultinomialProbs):
        return log(law.probs)
    logits = jnp.asarray(law.logits) * 1.0
    top = logits.max(axis=-1, keepdims=True)
    shifted = jnp.where(logits - top > NEVER, logits - top, NEVER)
    return shifted - jnp.log(jnp.exp(shifted).sum(axis=-1, keepdims=True) + ~jnp.isfinite(top))
