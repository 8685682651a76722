"""An inventory with lost sales."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import gammainc
from numpy.typing import ArrayLike

import tsmdp_ppl as tp


def inventory(
    shelf: int = 6, price: float = 4, cost: float = 1, delivery: float = 2, holding: float = 0.3
) -> tp.ParametricMDP:
    """How much to order when demand is Poisson with an unknown mean, and a sell-out hides how large it was.

    The state is the stock, and the action is the order, which arrives at once and must fit on the shelf.
    A day earns `price` for each sale, less `cost` for each unit ordered, `delivery` for any order, and
    `holding` for each unit left over.

    The measures are `sales`, `deliveries`, `sold_out` (days that end with an empty shelf) and `mean_lost` (the sales
    that a day is expected to lose, given its stock).
    """
    if not (isinstance(shelf, int | np.integer) and 1 <= shelf <= 500):
        raise tp.TSMDPError(f"shelf must be a whole number from 1 to 500, not {shelf!r}")
    units = np.arange(shelf + 1)
    on_shelf = np.minimum(units[:, None] + units, shelf)  # [S, A]

    def earned(stock: Any, order: Any, left: Any) -> Any:
        return price * (stock - left) - cost * order - delivery * (order > 0) - holding * left

    def model(J: ArrayLike | None = None) -> None:
        demand = numpyro.sample("demand", dist.Gamma(2.0, 0.5))
        sold = units[:, None] - units  # [stock after ordering, stock left]
        some_left = jnp.where(sold >= 0, jnp.exp(dist.Poisson(demand).log_prob(np.maximum(sold, 0))), 0.0)
        sold_out = jnp.where(units > 0, gammainc(np.maximum(units, 1.0), demand), 1.0)
        probs = jnp.where(units == 0, sold_out[:, None], some_left)[on_shelf]
        left = jnp.sum(probs * units, axis=-1)
        numpyro.deterministic("reward", earned(on_shelf, units, left))
        numpyro.deterministic("mean_lost", jnp.maximum(demand - (on_shelf - left), 0))
        numpyro.sample("J", tp.Transitions(probs), obs=J)

    name = f"inventory({shelf=}, {price=}, {cost=}, {delivery=}, {holding=})"
    measures = {  # A table with three axes is by the stock, the order and the stock that is left.
        "reward": earned(on_shelf[..., None], units[:, None], units),
        "sales": on_shelf[..., None] - units,
        "sold_out": (units == 0)[None, None],
        "deliveries": np.broadcast_to(units > 0, on_shelf.shape),
        "mean_lost": "mean_lost",
    }
    return tp.ParametricMDP(model, allowed=units[:, None] + units <= shelf, name=name, measures=measures)
