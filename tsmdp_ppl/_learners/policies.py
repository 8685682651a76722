"""The two forms of a policy: an action for each state, as integers, or the chance of each action, as floats."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._jax.keys import numbered_key, uniform
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._sampling.variates import locate
from tsmdp_ppl._util.errors import TSMDPError


def is_stochastic(policy: Any) -> bool:
    return policy.dtype.kind == "f"


def conformed(layout: Layout, policy: Any) -> Array:
    """Return what a learner returned, with an axis for any stages."""
    (states, actions, _), shape = layout.shape, layout.policy_shape
    try:
        table = jnp.asarray(policy)
    except (TypeError, ValueError):
        table = jnp.zeros(())
    if table.dtype.kind in "iu" and table.shape in (shape, (states,)):
        return jnp.broadcast_to(table.astype(int), shape)
    if is_stochastic(table) and table.shape in ((*shape, actions), (states, actions)):
        return jnp.broadcast_to(table.astype(float), (*shape, actions))
    raise TSMDPError(
        f"begin_epoch must return a policy of {states} integers, or of probabilities with shape "
        f"{(states, actions)}, not {policy!r:.60}"
    )


def chances_of(policy: Any, actions: int) -> Any:
    """Return `[..., S, A]`: the chance of each action, under a policy of either form."""
    return policy if is_stochastic(policy) else policy[..., None] == np.arange(actions)


def is_playable(policy: Array, allowed: np.ndarray) -> Array:
    chances = chances_of(policy, allowed.shape[1])
    if not is_stochastic(policy):
        return (chances & allowed).any(axis=-1).all()
    return ((chances == 0) | (allowed & (chances > 0))).all() & (abs(chances.sum(axis=-1) - 1) < 1e-6).all()


def drawn_action(chances: Array, words: Array, time: Array) -> Array:
    """Return one of `chances[A]`. The number that picks it depends only on the learner's stream and the time."""
    # Epochs use the stream's numbers from 0 up, and steps use those from -1 down.
    return locate(uniform(numbered_key(words, ~time)), chances)[0]
