"""Admission control for an M/M/c queue with several classes of customer, in continuous time."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpy.typing import ArrayLike

import tsmdp_ppl as tp


def admission(
    servers: int = 3, capacity: int = 8, fees: Sequence[float] = (10, 4), holding: float = 1.0
) -> tp.ParametricMDP:
    """Which classes of customer to let into a queue, when their arrival rates and the service rate are unknown.

    The action `admit` lets in that many classes, starting with the first. A customer of class i pays `fees[i]` on
    entering, and costs `holding` for each unit of time inside. Those who are turned away are seen, and lost.

    The measures are the customers who are `turned_away`, those who are `waiting` for a server, and the `busy` servers.
    """
    if not (np.ndim(fees) == 1 and len(fees) and list(fees) == sorted(fees, reverse=True)):
        raise tp.TSMDPError(
            f"fees must list a fee for each class, from the highest to the lowest, not {fees!r}"
        )
    if not all(isinstance(size, int | np.integer) and size >= 1 for size in (servers, capacity)):
        raise tp.TSMDPError(
            f"servers and capacity must be whole numbers from 1, not {servers!r} and {capacity!r}"
        )

    def model(J: ArrayLike | None = None, T: ArrayLike | None = None) -> None:
        arrival = numpyro.sample("arrival", dist.Gamma(2.0, 1.0).expand([len(fees)]).to_event(1))
        service = numpyro.sample("service", dist.Gamma(2.0, 2.0))

        def events(customers: Any, admit: Any) -> Any:
            arrivals = [
                (arrival[kind], {"customers": customers + enters}, fee * enters, {"turned_away": 1 - enters})
                for kind, fee in enumerate(fees)
                for enters in [kind < admit]
            ]
            busy = numpyro.deterministic("busy", jnp.minimum(customers, servers))
            numpyro.deterministic("waiting", customers - busy)
            departure = service * busy, {"customers": customers - 1}
            return [*arrivals, departure], -holding * customers

        tp.jumps(
            events,
            states={"customers": capacity + 1},
            actions={"admit": len(fees) + 1},
            allowed=lambda customers, admit: (customers < capacity) | (admit == 0),
            obs=J,
            times=T,
        )

    return tp.ParametricMDP(model, name=f"admission({servers=}, {capacity=}, {fees=}, {holding=})")
