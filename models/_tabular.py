"""The canonical parameterization of Gopalan and Mannor (2015), section 2."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpy.typing import ArrayLike

import tsmdp_ppl as tp


def tabular(rewards: ArrayLike) -> tp.ParametricMDP:
    """No structure: the site `rows[S, A, S]` has a flat Dirichlet row for each state and action.

    NUTS samples all S x A x (S - 1) dimensions. `PSRL` draws from the same posterior exactly, and far faster.
    """
    table = np.array(rewards, dtype=float)
    if table.ndim != 2 or len(table) < 2 or not table.size:
        raise tp.TSMDPError(f"rewards must have shape [S, A] with at least 2 states, not {table.shape}")

    def model(J: ArrayLike | None = None) -> None:
        rows = numpyro.sample("rows", dist.Dirichlet(jnp.ones(len(table))).expand(table.shape).to_event(2))
        numpyro.deterministic("reward", table)
        numpyro.sample("J", tp.Transitions(rows), obs=J)

    return tp.ParametricMDP(model, name=f"tabular(rewards={table.tolist()})")
