"""The newsvendor, who sees what was sold and never what was wanted."""

from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpy.typing import ArrayLike

import tsmdp_ppl as tp


def newsvendor(most: int = 20, price: float = 3, cost: float = 1) -> tp.ParametricMDP:
    """How much to order for one day, when demand is Poisson with an unknown mean and nothing keeps.

    The order is from 0 to `most`, and each unit costs `cost`. Each sale earns `price`. There is only one state, so all
    that is learnt comes from the observed `sales`, and a day that sells out shows only that demand reached the order.
    """

    def model(J: ArrayLike | None = None) -> None:
        demand = numpyro.sample("demand", dist.Gamma(2.0, 10 / most))

        def step(order: Any) -> Any:
            wanted = numpyro.sample("wanted", tp.Capped(dist.Poisson(demand), most))
            sales = numpyro.deterministic("sales", jnp.minimum(wanted, order))
            return {}, price * sales - cost * order

        tp.dynamics(step, states={}, actions={"order": most + 1}, observed=["sales"], obs=J)

    if not (isinstance(most, int) and most >= 1):
        raise tp.TSMDPError(f"most must be a whole number of at least 1, not {most!r}")
    return tp.ParametricMDP(model, name=f"newsvendor({most=}, {price=}, {cost=})")
