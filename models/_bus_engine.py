"""Rust (1987), Optimal Replacement of GMC Bus Engines. The default costs are his estimates for group 4."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpy.typing import ArrayLike

import tsmdp_ppl as tp


def bus_engine(states: int = 90, replacement: float = 10.075, upkeep: float = 2.293) -> tp.ParametricMDP:
    """When to replace a bus engine whose mileage grows by 0, 1 or 2 bins a month, with unknown chances.

    Keeping it costs 0.001 x `upkeep` x the bin. Replacing it costs `replacement`, and the month starts at 0.
    """
    if not (isinstance(states, int | np.integer) and 3 <= states <= 10**7):
        raise tp.TSMDPError(f"states must be a whole number from 3 to 10,000,000, not {states!r}")
    mileage = np.arange(states)
    after_action = np.stack([mileage, np.zeros_like(mileage)], axis=1)
    next_states = np.minimum(after_action[..., None] + np.arange(3), states - 1)
    costs = np.stack([0.001 * upkeep * mileage, np.full(states, replacement)], axis=1)

    def model(J: ArrayLike | None = None) -> None:
        increments = numpyro.sample("increments", dist.Dirichlet(jnp.ones(3)))
        numpyro.deterministic("reward", -costs)
        numpyro.sample("J", tp.Transitions(jnp.broadcast_to(increments, (states, 2, 3)), next_states), obs=J)

    name = f"bus_engine({states=}, {replacement=}, {upkeep=})"
    return tp.ParametricMDP(model, action_names=["keep", "replace"], name=name)
