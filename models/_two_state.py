"""The two-state MDP of Gopalan and Mannor (2015), section 4.2."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpy.typing import ArrayLike

import tsmdp_ppl as tp


def two_state(margin: float = 0.05) -> tp.ParametricMDP:
    """Two states and two actions, with every probability unknown. Only state 1 pays.

    `up[a]` is p(0, a, 1) and `down[a]` is p(1, a, 0). Each is uniform on [margin, 1 - margin].
    """
    if not 0 <= margin < 0.5:
        raise tp.TSMDPError(f"margin must be at least 0 and under 0.5, not {margin!r}")

    def model(J: ArrayLike | None = None) -> None:
        up = numpyro.sample("up", dist.Uniform(margin, 1 - margin).expand([2]).to_event(1))
        down = numpyro.sample("down", dist.Uniform(margin, 1 - margin).expand([2]).to_event(1))
        probs = jnp.stack([jnp.stack([1 - up, up], axis=-1), jnp.stack([down, 1 - down], axis=-1)])
        numpyro.deterministic("reward", jnp.array([[0.0, 0.0], [1.0, 1.0]]))
        numpyro.sample("J", tp.Transitions(probs), obs=J)

    return tp.ParametricMDP(model, name=f"two_state({margin=})")
