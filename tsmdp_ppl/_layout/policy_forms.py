"""The two forms of a policy: an action for each state, as integers, or the chance of each action, as floats."""

from typing import Any

import numpy as np
from jax import Array


def is_stochastic(policy: Any) -> bool:
    return policy.dtype.kind == "f"


def chances_of(policy: Any, actions: int) -> Any:
    """Return `[..., S, A]`: the chance of each action, under a policy of either form."""
    return policy if is_stochastic(policy) else policy[..., None] == np.arange(actions)


def is_playable(policy: Array, allowed: np.ndarray) -> Array:
    chances = chances_of(policy, allowed.shape[1])
    if not is_stochastic(policy):
        return (chances & allowed).any(axis=-1).all()
    return ((chances == 0) | (allowed & (chances > 0))).all() & (abs(chances.sum(axis=-1) - 1) < 1e-6).all()
