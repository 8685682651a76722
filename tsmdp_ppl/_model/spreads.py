"""Where a site's prior is centred and how wide it is, in the unconstrained coordinates that NUTS moves in."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from numpyro import distributions as dist
from numpyro.distributions.transforms import biject_to

from tsmdp_ppl._jax.trees import is_traced
from tsmdp_ppl._model.steps.masses import unwrapped

_LOCATION_SCALE = (
    dist.Normal | dist.LogNormal | dist.StudentT | dist.Cauchy | dist.Laplace | dist.Logistic | dist.Gumbel
)


def spread_of(law: Any, shape: tuple[int, ...]) -> tuple[Array, Array] | None:
    """Return the centre and the width of each coordinate, or None if the law is fixed or is of another kind.

    They only guide the sampler, so they may be rough.
    """
    law = unwrapped(law)
    if not is_traced(law):
        return None
    if isinstance(law, _LOCATION_SCALE):
        centre, width = law.loc, law.scale
    elif isinstance(law, dist.MultivariateNormal):
        centre, width = law.loc, jnp.sqrt(law.variance)
    elif shapes := _gamma_shapes(law):
        # This is near the variance of the log of a Gamma variable, whatever its shape.
        variance = sum(1 / own + 0.5 / own**2 for own in shapes)
        centre, width = biject_to(law.support).inv(law.mean), jnp.sqrt(variance)
    else:
        return None
    return jnp.broadcast_to(centre * 1.0, shape).ravel(), jnp.broadcast_to(width * 1.0, shape).ravel()


def _gamma_shapes(law: Any) -> list[Array]:
    """Return the shapes of the Gamma variables whose logs make up a coordinate."""
    if isinstance(law, dist.Gamma):
        return [law.concentration]
    if isinstance(law, dist.Beta):
        return [law.concentration1, law.concentration0]
    if isinstance(law, dist.Dirichlet):
        later = jnp.cumsum(law.concentration[..., :0:-1], axis=-1)[..., ::-1]
        return [law.concentration[..., :-1], later]
    return []
