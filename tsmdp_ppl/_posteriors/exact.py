"""The posterior over a finite Theta, by enumeration in log space."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tsmdp_ppl._model.family import ParametricMDP
from tsmdp_ppl._model.probe import tables
from tsmdp_ppl._model.program import Values
from tsmdp_ppl._model.transitions import pooled


def log_chances(mdp: ParametricMDP) -> Array:
    """[S, A, K, M]: the log probability of each slot's successor under each of the M parameter values."""
    if "log_chances" not in mdp._cache:
        layout, size = mdp._layout, len(mdp._finite.log_prior)

        def one(_: None, values: Values) -> tuple[None, Array]:
            probs, _rewards = tables(layout, mdp._program.at_values(values))
            return None, jnp.log(pooled(probs, None if layout.dense else layout.first_slot))

        every = jax.jit(lambda values: jnp.moveaxis(lax.scan(one, None, values, length=size)[1], 0, -1))
        mdp._cache["log_chances"] = every(mdp._finite.values)
    return mdp._cache["log_chances"]


def log_likelihoods(table: Array, counts: Array | np.ndarray) -> Array:
    """[M]: the log-likelihood of `counts[S, A, K]` under each value, from `log_chances`."""
    return jnp.sum(jnp.where(counts[..., None] > 0, counts[..., None] * table, 0.0), axis=(0, 1, 2))


def draw_index(key: Array, log_weights: Array) -> Array:
    """An index with probability proportional to exp(log_weights), from one uniform number."""
    cumulative = jnp.cumsum(jnp.exp(log_weights - log_weights.max()))
    return jnp.argmax(cumulative > jax.random.uniform(key) * cumulative[-1])
