"""Ordering a stock that keeps for two days (De Moor, Gijsbrechts and Boute, 2022)."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpy.typing import ArrayLike

import tsmdp_ppl as tp


def perishable(
    orders: int = 10,
    cost: float = 3,
    shortage: float = 5,
    expiry: float = 7,
    holding: float = 1,
    discount: float = 0.99,
) -> tp.ParametricMDP:
    """How much to order of a stock that keeps for two days, when the mean demand is unknown.

    A day's demand is a Gamma of shape 4, rounded, and the old stock is sold first. What is left of that expires, the
    fresh stock becomes old, and the order arrives as the next day's fresh stock. The costs are for each unit that is
    ordered, lacking, expired or held overnight. The published table has a mean `demand` of 4.
    """
    if not (isinstance(orders, int | np.integer) and orders >= 1):
        raise tp.TSMDPError(f"orders must be a whole number from 1, not {orders!r}")

    def model(J: ArrayLike | None = None) -> None:
        demand = numpyro.sample("demand", dist.Uniform(0.1 * orders, 0.8 * orders))
        # The chance that 1, 2, 3, ... units or more are wanted. Beyond these it is under 1e-17.
        x = 4 * (np.arange(10 * orders + 1) + 0.5) / demand
        at_least = jnp.exp(-x) * (1 + x + x**2 / 2 + x**3 / 6)
        # No more than two orders can be in stock, so any further demand only adds to the shortage.
        chances = -jnp.diff(at_least[: 2 * orders], prepend=1.0, append=0.0)
        beyond = at_least[2 * orders :].sum()

        def step(fresh: Any, old: Any, order: Any) -> Any:
            wanted = numpyro.sample("wanted", dist.Categorical(chances))
            expired, kept = jnp.maximum(old - wanted, 0), jnp.clip(fresh + old - wanted, 0, fresh)
            lacking = jnp.maximum(wanted - fresh - old, 0) + beyond
            return {"fresh": order, "old": kept}, -(
                cost * order + shortage * lacking + expiry * expired + holding * kept
            )

        tp.dynamics(
            step, states={"fresh": orders + 1, "old": orders + 1}, actions={"order": orders + 1}, obs=J
        )

    name = f"perishable({orders=}, {cost=}, {shortage=}, {expiry=}, {holding=}, {discount=})"
    return tp.ParametricMDP(model, criterion=tp.Discounted(discount), name=name)
