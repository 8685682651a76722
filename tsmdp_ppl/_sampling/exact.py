"""The posterior over a finite Theta, by enumeration in log space."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._model.batch import map_members
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.probe import successor_probs, tables
from tsmdp_ppl._model.program import Member
from tsmdp_ppl._model.statistics import row_log_likelihood
from tsmdp_ppl._sampling.draws import locate, uniform
from tsmdp_ppl._util.memo import memoized


@memoized
def log_probs(family: Family) -> Array:
    """[S, A, K, M]: the log probability of each slot's successor under each of the M parameter values."""
    return jnp.moveaxis(
        map_members(family, _log_probs, family.finite.values, len(family.finite.log_prior)), 0, -1
    )


def _log_probs(family: Family, member: Member) -> Array:
    return jnp.log(successor_probs(family.layout, tables(family.layout, member)[0]))


def log_likelihoods(table: Array, counts: Array | np.ndarray) -> Array:
    """[M]: the log-likelihood of `counts[S, A, K]` under each value, from `log_probs`."""
    return jnp.sum(jnp.where(counts[..., None] > 0, counts[..., None] * table, 0.0), axis=(0, 1, 2))


@memoized
def row_laws(family: Family) -> Any:
    """[M, S, A]: each value's `row_law`."""
    return map_members(family, _row_law, family.finite.values, len(family.finite.log_prior))


def _row_law(family: Family, member: Member) -> Any:
    return member.row_law


def row_log_likelihoods(family: Family, statistics: Any) -> Array | float:
    """[M]: the log-likelihood of `row_statistics`, or 0 if there are none."""
    return 0.0 if statistics is None else row_log_likelihood(row_laws(family), statistics).sum(axis=(1, 2))


def draw_index(key: Array, log_weights: Array) -> Array:
    """An index with probability proportional to exp(log_weights), from one uniform number."""
    return locate(uniform(key), jnp.exp(log_weights - log_weights.max()))[0]
