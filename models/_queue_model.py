"""The queue of Gopalan and Mannor (2015), Appendix E."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpy.typing import ArrayLike

import tsmdp_ppl as tp


def queue(
    capacity: int = 50,
    service: Sequence[float] = (0.3, 0.8),
    holding: float = 0.05,
    cost: Sequence[float] = (0, 4),
    revenue: float = 10,
) -> tp.ParametricMDP:
    """A queue with a slow and a fast server, and an unknown arrival rate theta.

    A waiting customer is served with probability `service[action]`, which earns `revenue`. Then one arrives
    with probability theta. Each step costs `cost[action]`, and `holding` for each customer.
    The reward that is paid is the mean of all that, given the state and the action.
    """
    if not (isinstance(capacity, int | np.integer) and 1 <= capacity <= 10**7):
        raise tp.TSMDPError(f"capacity must be a whole number from 1 to 10,000,000, not {capacity!r}")
    if np.shape(service) != (2,) or np.shape(cost) != (2,):
        raise tp.TSMDPError("service and cost must each be two numbers, for slow and for fast")
    length = np.arange(capacity + 1)[:, None]
    served = np.asarray(service) * (length > 0)
    rewards = revenue * served - np.asarray(cost) - holding * length
    next_states = np.clip(length[..., None] + [[-1, 0, 1]] * 2, 0, capacity)

    def model(J: ArrayLike | None = None) -> None:
        theta = numpyro.sample("theta", dist.Uniform(0.05, 0.95))
        shorter, longer = served * (1 - theta), (1 - served) * theta
        same = served * theta + (1 - served) * (1 - theta)
        numpyro.deterministic("reward", rewards)
        numpyro.sample("J", tp.Transitions(jnp.stack([shorter, same, longer], axis=-1), next_states), obs=J)

    name = f"queue({capacity=}, {service=}, {holding=}, {cost=}, {revenue=})"
    return tp.ParametricMDP(model, action_names=["slow", "fast"], name=name)
