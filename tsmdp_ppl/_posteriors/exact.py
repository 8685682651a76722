"""The posterior over a finite Theta, by enumeration in log space."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._base.draws import locate, uniform
from tsmdp_ppl._model.batch import map_members
from tsmdp_ppl._model.family import ParametricMDP
from tsmdp_ppl._model.probe import chances, tables
from tsmdp_ppl._model.program import Member
from tsmdp_ppl._model.rewards import reward_log_likelihood


def log_chances(mdp: ParametricMDP) -> Array:
    """[S, A, K, M]: the log probability of each slot's successor under each of the M parameter values."""
    if "log_chances" not in mdp._cache:

        def one(member: Member) -> Array:
            return jnp.log(chances(mdp._layout, tables(mdp._layout, member)[0]))

        table = map_members(mdp, "log_chances", one, mdp._finite.values, len(mdp._finite.log_prior))
        mdp._cache["log_chances"] = jnp.moveaxis(table, 0, -1)
    return mdp._cache["log_chances"]


def log_likelihoods(table: Array, counts: Array | np.ndarray) -> Array:
    """[M]: the log-likelihood of `counts[S, A, K]` under each value, from `log_chances`."""
    return jnp.sum(jnp.where(counts[..., None] > 0, counts[..., None] * table, 0.0), axis=(0, 1, 2))


def reward_laws(mdp: ParametricMDP) -> tuple[Array, Array | None]:
    """[M, S, A]: the mean and any standard deviation of observed rewards, under each value."""
    if "reward_laws" not in mdp._cache:
        size = len(mdp._finite.log_prior)
        mdp._cache["reward_laws"] = map_members(
            mdp, "laws", lambda at: at.reward_law, mdp._finite.values, size
        )
    return mdp._cache["reward_laws"]


def reward_log_likelihoods(mdp: ParametricMDP, rewards: Any) -> Array | float:
    """[M]: the log-likelihood of the statistics `rewards[S, A, 3]`, or 0 if there are none."""
    return 0.0 if rewards is None else reward_log_likelihood(*reward_laws(mdp), rewards).sum(axis=(1, 2))


def draw_index(key: Array, log_weights: Array) -> Array:
    """An index with probability proportional to exp(log_weights), from one uniform number."""
    return locate(uniform(key), jnp.exp(log_weights - log_weights.max()))[0]
