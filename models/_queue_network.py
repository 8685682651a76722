"""The example in the introduction of Gopalan and Mannor (2015)."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpy.typing import ArrayLike

import tsmdp_ppl as tp


def queue_network(
    capacity: int = 4, service: Sequence[float] = (0.9, 0.7), holding: float = 0.05, revenue: float = 5
) -> tp.ParametricMDP:
    """Queues that share one server, where a long queue puts customers off by an unknown amount.

    There is a queue for each entry of `service`, and the action is the one to serve. The state numbers their
    lengths as `numpy.ravel_multi_index` does. At most one thing happens in a step. A customer joins queue i with
    probability arrival[i] x exp(-balking x length[i] / capacity) / (2 x queues), and is lost if it is full.
    The chosen queue, if not empty, loses one with probability service[i] / 2, which earns `revenue`. Each
    waiting customer costs `holding`. The reward that is paid is the mean of all that, given the state and the action.
    """
    queues = np.size(service)
    if not (
        isinstance(capacity, int | np.integer)
        and capacity >= 1
        and 2 <= (int(capacity) + 1) ** queues <= 10**6
    ):
        raise tp.TSMDPError(
            "capacity must be at least 1, and (capacity + 1) ** len(service) from 2 to 1,000,000"
        )
    lengths = np.indices((capacity + 1,) * queues).reshape(queues, -1).T  # [S, queues]
    state, strides = np.arange(len(lengths))[:, None], (capacity + 1) ** np.arange(queues)[::-1]
    served = np.asarray(service) / 2 * (lengths > 0)  # [S, A]
    # The slots: an arrival at each queue, a departure, and nothing.
    next_states = np.empty((len(lengths), queues, queues + 2), dtype=int)
    next_states[..., :queues] = (state + strides * (lengths < capacity))[:, None]
    next_states[..., -2], next_states[..., -1] = state - strides * (lengths > 0), state

    def model(J: ArrayLike | None = None) -> None:
        arrival = numpyro.sample("arrival", dist.Uniform(0.05, 0.95).expand([queues]).to_event(1))
        balking = numpyro.sample("balking", dist.Uniform(0, 2))
        joins = arrival * jnp.exp(-balking * lengths / capacity) / (2 * queues)
        events = jnp.concatenate([jnp.repeat(joins[:, None], queues, axis=1), served[..., None]], axis=-1)
        probs = jnp.concatenate([events, 1 - events.sum(axis=-1, keepdims=True)], axis=-1)
        numpyro.deterministic("reward", revenue * served - holding * lengths.sum(axis=1, keepdims=True))
        numpyro.sample("J", tp.Transitions(probs, next_states), obs=J)

    return tp.ParametricMDP(model, name=f"queue_network({capacity=}, {service=}, {holding=}, {revenue=})")
