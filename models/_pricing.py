"""Pricing a stock that is replenished at random, under an unknown demand curve."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpy.typing import ArrayLike

import tsmdp_ppl as tp


def pricing(
    shelf: int = 10, prices: Sequence[float] = (2, 3, 4, 6), delivery: int = 3, holding: float = 0.05
) -> tp.ParametricMDP:
    """What to charge for a stock, when demand is Poisson with a mean of market x exp(-price / worth).

    A day's sales are the demand, or the whole stock if that is less. Each unit left over costs `holding`. Then, on
    one day in three, `delivery` units arrive, and any that do not fit on the shelf are lost.
    """
    if not all(isinstance(size, int | np.integer) and size >= 1 for size in (shelf, delivery)):
        raise tp.TSMDPError(
            f"shelf and delivery must be whole numbers from 1, not {shelf!r} and {delivery!r}"
        )

    def model(J: ArrayLike | None = None) -> None:
        market = numpyro.sample("market", dist.LogNormal(1.5, 0.5))
        worth = numpyro.sample("worth", dist.LogNormal(1.0, 0.5))

        def step(stock: Any, price: Any) -> Any:
            sold = numpyro.sample("sold", tp.Capped(dist.Poisson(market * jnp.exp(-price / worth)), stock))
            delivered = numpyro.sample("delivered", dist.Bernoulli(1 / 3))
            left = stock - sold
            return {"stock": jnp.minimum(left + delivery * delivered, shelf)}, price * sold - holding * left

        tp.dynamics(step, states={"stock": shelf + 1}, actions={"price": prices}, obs=J)

    name = f"pricing({shelf=}, {prices=}, {delivery=}, {holding=})"
    return tp.ParametricMDP(model, start_state={"stock": min(delivery, shelf)}, name=name)
