"""The `sample` sites inside a step, set to one outcome at a time."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array
from numpyro import distributions as dist
from numpyro.primitives import Messenger

from tsmdp_ppl._model.steps.masses import bounds, mass
from tsmdp_ppl._util.errors import TSMDPError


@dataclasses.dataclass(frozen=True)
class Noise:
    """One site, at one outcome."""

    name: str
    law: Any
    value: Array
    widest: Any  # how far its greatest value is above its least
    exists: Array  # [] false if the outcome asks for a value beyond the greatest

    def chance(self, size: int) -> Array:
        """Zero in the place of nonsense, which then shows in the row's total, if the row can come to it."""
        each = mass(self.law, self.value, size)
        return jnp.where(each > 0, each, 0.0).prod()


class Outcome(Messenger):
    """Gives each site the value that lies `offsets` above its least, and hides it from the model's handlers.

    Args:
        offsets: an array for each of the first sites. Any later site gets its least value.
    """

    def __init__(self, offsets: Sequence[Array]) -> None:
        super().__init__()
        self._offsets = offsets
        self.sites: list[Noise] = []

    def process_message(self, site: dict[str, Any]) -> None:
        site["stop"] = True
        if site["type"] in ("param", "prng_key", "control_flow", "mutable"):
            raise TSMDPError(f"a step may use numpyro.sample and numpyro.plate, but no {site['type']}")
        if site["type"] != "sample":
            return
        law = _checked_law(site)
        (low, high), shape = bounds(law), site["fn"].shape(site["kwargs"]["sample_shape"])
        given = len(self.sites) < len(self._offsets)
        offset = self._offsets[len(self.sites)] if given else jnp.zeros(shape, int)
        # Never beyond the greatest, so that the rest of the step sees only values that can occur.
        site["value"] = (low + jnp.clip(offset, 0, jnp.maximum(high - low, 0))).astype(int)
        self.sites.append(Noise(site["name"], law, site["value"], high - low, jnp.all(offset <= high - low)))


def _checked_law(site: dict[str, Any]) -> Any:
    name, law = site["name"], site["fn"]
    while isinstance(law, dist.Independent | dist.ExpandedDistribution):
        law = law.base_dist
    if site["is_observed"] or site["scale"] is not None or isinstance(law, dist.MaskedDistribution):
        raise TSMDPError(
            f"the noise {name!r} is observed, scaled or masked; a step's sites must be plain draws"
        )
    kind = type(law).__name__
    if not law.support.is_discrete:
        raise TSMDPError(
            f"the noise {name!r} is a {kind}, which is continuous. If it is an unknown parameter, sample it in the "
            "model, outside the step. Otherwise use a Categorical over some of its values"
        )
    if law.event_shape:
        raise TSMDPError(
            f"the noise {name!r} is a {kind}; build it from Binomials, each of the trials that are left"
        )
    if bounds(law)[1] is None:
        raise TSMDPError(
            f"the noise {name!r} is a {kind}, which has no greatest value; use tp.Capped(law, n), which is min(X, n)"
        )
    return law
