"""What the sites in a model's trace are, and whether the library can use them."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist
from numpyro.distributions import constraints

from tsmdp_ppl._base.errors import TSMDPError
from tsmdp_ppl._model.rewards import Rewards
from tsmdp_ppl._model.transitions import Transitions

Trace = dict[str, dict[str, Any]]


def checked_shape(trace: Trace) -> tuple[int, ...]:
    if "J" not in trace or trace["J"]["type"] != "sample":
        raise TSMDPError('the model has no site "J": add numpyro.sample("J", tp.Transitions(probs), obs=J)')
    kernel = trace["J"]["fn"]
    if not isinstance(kernel, Transitions) or trace["J"]["scale"] is not None:
        raise TSMDPError('the site "J" must be a plain tp.Transitions, outside any plate, mask or scale')
    if "reward" not in trace or trace["reward"]["type"] != "deterministic":
        raise TSMDPError('the model has no site "reward": add numpyro.deterministic("reward", rewards)')
    shape = jnp.asarray(trace["reward"]["value"]).shape
    if shape != kernel.probs.shape[:2]:
        raise TSMDPError(f'the site "reward" must have shape [S, A] = {kernel.probs.shape[:2]}, not {shape}')
    return kernel.probs.shape


def is_data(site: dict[str, Any]) -> bool:
    return site["name"] == "J" or isinstance(site["fn"], Rewards)


def checked_reward_law(trace: Trace) -> str | None:
    found = [name for name, site in trace.items() if isinstance(site.get("fn"), Rewards)]
    if not found:
        return None
    if found != ["R"] or trace["R"]["fn"].event_shape[:2] != trace["J"]["fn"].event_shape[:2]:
        raise TSMDPError('tp.Rewards belongs in one site "R", with the [S, A] of the kernel')
    return "normal" if isinstance(trace["R"]["fn"].law, dist.Normal) else "bernoulli"


def _innermost(prior: Any) -> Any:
    while isinstance(prior, dist.Independent | dist.ExpandedDistribution | dist.MaskedDistribution):
        prior = prior.base_dist
    return prior


def checked_support(name: str, prior: Any) -> Any:
    inner = _innermost(prior)
    if isinstance(inner, dist.Delta):
        raise TSMDPError(f"the site {name!r} is a Delta; use numpyro.deterministic for a known value")
    if prior.support.is_discrete and inner.event_shape:
        raise TSMDPError(
            f"the site {name!r} is a {type(inner).__name__}, whose entries cannot change one at a time; "
            "build it from scalar discrete sites"
        )
    return prior.support


def support_text(prior: Any) -> str:
    inner = _innermost(prior)
    ends = [getattr(inner.support, end, None) for end in ("lower_bound", "upper_bound")]
    known = all(isinstance(end, int | float | np.number) for end in ends)
    return type(inner).__name__ + (f", from {ends[0]:g} to {ends[1]:g}" if known else "")


def support_range(prior: Any, shape: tuple[int, ...]) -> Array:
    support = _innermost(prior).support
    ends = (getattr(support, "lower_bound", -jnp.inf), getattr(support, "upper_bound", jnp.inf))
    if isinstance(support, type(constraints.boolean)):
        ends = (0, 1)
    return jnp.stack([jnp.broadcast_to(jnp.asarray(end, dtype=float), shape).ravel() for end in ends])
