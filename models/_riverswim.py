"""RiverSwim, with one unknown current."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpy.typing import ArrayLike

import tsmdp_ppl as tp


def riverswim(states: int = 6, prize: float = 1.0) -> tp.ParametricMDP:
    """Drift left to a small reward, or swim right against the current to the prize.

    Left is certain. Right goes down, stays or goes up with the chances `move`, usually (0.05, 0.55, 0.4).
    """
    if not (isinstance(states, int | np.integer) and 2 <= states <= 10**7):
        raise tp.TSMDPError(f"states must be a whole number from 2 to 10,000,000, not {states!r}")
    next_states = np.clip(np.arange(states)[:, None, None] + [[-1, 0, 1]] * 2, 0, states - 1)
    rewards = np.zeros((states, 2))
    rewards[0, 0], rewards[-1, 1] = 0.005, prize

    def model(J: ArrayLike | None = None) -> None:
        move = numpyro.sample("move", dist.Dirichlet(jnp.ones(3)))
        probs = jnp.broadcast_to(jnp.stack([jnp.array([1.0, 0.0, 0.0]), move]), (states, 2, 3))
        numpyro.deterministic("reward", rewards)
        numpyro.sample("J", tp.Transitions(probs, next_states), obs=J)

    return tp.ParametricMDP(model, action_names=["left", "right"], name=f"riverswim({states=}, {prize=})")
