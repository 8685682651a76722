"""The sites that a step model emits."""

from typing import Any

import jax.numpy as jnp
import numpyro
from jax import Array

from tsmdp_ppl._evidence.transitions import MergedTransitions
from tsmdp_ppl._model.steps.rows import Slots


def emit(
    slots: Slots, probs: Array, rewards: Array, sound: Any, obs: Any, *, beta_noise: bool = False
) -> Array:
    """The sites "reward" and "J", and the value of the latter.

    A traced model cannot raise an error. So a row that is not `sound` gets a reward of NaN, which costs the sampler
    nothing, and whoever finds that runs the model again on plain numbers, to be told the cause.
    """
    numpyro.deterministic("reward", jnp.where(slots.rows.allowed, jnp.where(sound, rewards, jnp.nan), 0.0))
    kernel = MergedTransitions(probs, slots.next_states)
    return numpyro.sample("J", kernel, obs=obs, infer={"slots": slots, "beta_noise": beta_noise})


def slots_of(site: dict[str, Any]) -> Slots | None:
    """Return the slots of a site "J", if a step model emitted it."""
    return site["infer"].get("slots")
