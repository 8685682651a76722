"""What a row shows besides where it leads: its rewards or, in continuous time, how long it lasts.

Both are a law for each row, and statistics `[S, A, 3]` that begin with a count and a sum. So the samplers need only
one way to learn from either.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from tsmdp_ppl._model.holding import Exponential, holding_log_likelihood
from tsmdp_ppl._model.rewards import reward_log_likelihood, statistics_of


def row_log_likelihood(law: Any, statistics: Array) -> Array:
    """Of each row. `law` is a member's `row_law`."""
    if isinstance(law, Exponential):
        return holding_log_likelihood(law.rates, statistics[..., 0], statistics[..., 1])
    return reward_log_likelihood(law[0], law[1], statistics)


def row_statistics(history: Any) -> Any:
    """Those of a `History`, or None if its model learns from transitions alone."""
    if history.times is None:
        return history.rewards
    return jnp.stack([history.visits, history.times, jnp.zeros_like(history.times)], axis=-1)


def step_statistics(step: Any) -> Any:
    """[3]: what a `Step` adds to them, or None."""
    if step.duration is not None:
        return statistics_of(step.duration) * jnp.array([1, 1, 0])
    return None if step.reward is None else statistics_of(step.reward)


def hellinger_coordinates(law: Any) -> list[Array]:
    """For a pair of laws: numbers whose squared differences add up to about a squared Hellinger distance."""
    if isinstance(law, Exponential):
        return [jnp.log(law.rates) / 2]
    mean, sd = law
    return [mean**0.5, (1 - mean) ** 0.5] if sd is None else [mean / sd.sum(0), jnp.log(sd) / 2**0.5]
