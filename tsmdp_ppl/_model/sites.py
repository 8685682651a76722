"""What the sites in a model's trace are, and whether the library can use them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist
from numpyro.distributions import constraints

from tsmdp_ppl._evidence.holding import HoldingTimes
from tsmdp_ppl._evidence.rewards import Rewards
from tsmdp_ppl._evidence.transitions import Transitions
from tsmdp_ppl._jax.numpyro_parts import Messenger, mask_of
from tsmdp_ppl._util.errors import TSMDPError

Trace = dict[str, dict[str, Any]]
_WRAPPERS = (dist.Independent, dist.ExpandedDistribution, dist.MaskedDistribution)


class WithoutData(Messenger):
    """Gives the sites "J", "R" and "T" the type "data", so that NumPyro's densities are the prior's alone."""

    def process_message(self, site: dict[str, Any]) -> None:
        if site["type"] == "sample" and (
            site["name"] == "J" or isinstance(_innermost(site["fn"]), Rewards | HoldingTimes)
        ):
            site["type"] = "data"
            if site["value"] is None:
                site["value"] = jnp.zeros(site["fn"].shape(), dtype=int)


def checked_shape(trace: Trace) -> tuple[int, ...]:
    if "J" not in trace or trace["J"]["type"] != "data":
        raise TSMDPError(
            'the model has no site "J": call tp.dynamics(step, ..., obs=J), '
            'or add numpyro.sample("J", tp.Transitions(probs), obs=J)'
        )
    kernel = trace["J"]["fn"]
    if not isinstance(kernel, Transitions) or trace["J"]["scale"] is not None:
        raise TSMDPError('the site "J" must be a plain tp.Transitions, outside any plate, mask or scale')
    if "reward" not in trace or trace["reward"]["type"] != "deterministic":
        raise TSMDPError('the model has no site "reward": add numpyro.deterministic("reward", rewards)')
    shape = jnp.asarray(trace["reward"]["value"]).shape
    if shape != kernel.probs.shape[:2]:
        raise TSMDPError(f'the site "reward" must have shape [S, A] = {kernel.probs.shape[:2]}, not {shape}')
    return kernel.probs.shape


def is_timed(trace: Trace) -> bool:
    return isinstance(trace.get("T", {}).get("fn"), HoldingTimes)


def checked_reward_law(trace: Trace) -> str | None:
    expected = ("J", "T") if is_timed(trace) else ("J",)
    found = [name for name, site in trace.items() if site["type"] == "data" and name not in expected]
    if not found:
        return None
    if is_timed(trace):
        raise TSMDPError("tp.Rewards observes a reward for each step, so it cannot be used with tp.jumps")
    if found != ["R"] or trace["R"]["fn"].event_shape[:2] != trace["J"]["fn"].event_shape[:2]:
        raise TSMDPError('tp.Rewards belongs in one site "R", with the [S, A] of the kernel')
    if not isinstance(trace["R"]["fn"], Rewards) or trace["R"]["scale"] is not None:
        raise TSMDPError('the site "R" must be a plain tp.Rewards, outside any plate, mask or scale')
    return "normal" if isinstance(trace["R"]["fn"].law, dist.Normal) else "bernoulli"


def draws_follow_density(site: dict[str, Any]) -> bool:
    """Whether drawing from the site's distribution gives what it adds to the model's density."""

    def is_masked(part: Any) -> bool:
        return isinstance(part, dist.MaskedDistribution)

    unscaled = site["scale"] is None or (isinstance(site["scale"], int | float) and site["scale"] == 1)
    return (
        unscaled
        and not site["is_observed"]
        and not any(map(is_masked, jax.tree.leaves(site["fn"], is_masked)))
    )


def has_mass(site: dict[str, Any]) -> Any:
    """False if the site's value needs an outcome whose chance is exactly 0; True itself if it never can."""
    law, counted = site["fn"], jnp.array(True)
    while isinstance(law, _WRAPPERS):
        if isinstance(law, dist.MaskedDistribution):
            mask = jnp.asarray(mask_of(law))
            counted &= mask.reshape(mask.shape + (1,) * law.event_dim)
        law = law.base_dist
    if not isinstance(law, dist.BernoulliProbs | dist.BinomialProbs):
        return True
    failures = getattr(law, "total_count", 1) - site["value"]
    impossible = ((law.probs == 0) & (site["value"] > 0)) | ((law.probs == 1) & (failures > 0))
    return ~jnp.any(impossible & counted)


def _innermost(prior: Any) -> Any:
    while isinstance(prior, _WRAPPERS):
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
