"""A learner's policy, as a run takes it up and acts on it."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from tsmdp_ppl._jax.keys import numbered_key, uniform
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._layout.policy_forms import is_stochastic
from tsmdp_ppl._sampling.variates import locate
from tsmdp_ppl._util.errors import TSMDPError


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


def drawn_action(chances: Array, words: Array, time: Array) -> Array:
    """Return one of `chances[A]`. The number that picks it depends only on the learner's stream and the time."""
    # Epochs use the stream's numbers from 0 up, and steps use those from -1 down.
    return locate(uniform(numbered_key(words, ~time)), chances)[0]
