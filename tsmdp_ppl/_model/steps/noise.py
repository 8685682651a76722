"""The `sample` sites inside a step, set to one outcome at a time."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist

from tsmdp_ppl._jax.numpyro_parts import Messenger
from tsmdp_ppl._model.steps import multinomial
from tsmdp_ppl._model.steps.laws import positive
from tsmdp_ppl._model.steps.masses import family, read, unwrapped
from tsmdp_ppl._model.steps.multinomial import MULTINOMIALS
from tsmdp_ppl._util.errors import TSMDPError


@dataclasses.dataclass(frozen=True)
class Noise:
    """One site, at one outcome."""

    name: str
    law: Any
    mass: Callable[[Array, int], Array]  # of a value, given a number above every offset
    value: Array
    widest: Any  # the greatest offset of each entry
    exists: Array  # [] false if the outcome asks for an offset beyond that

    def chance(self, size: int) -> Array:
        """Return the chance of the value. Nonsense gives zero, which then shows in the row's total."""
        return positive(self.mass(self.value, size)).prod()


class Outcome(Messenger):
    """Gives each site the value that lies `offsets` above its least, and hides it from the model's handlers.

    A site never gets a value beyond its greatest, so the rest of the step sees only values that can occur.
    The offset of a Multinomial's first entry numbers all its values, and its other offsets are 0.

    Args:
        offsets: an array for each of the first sites. Any later site gets its least value.
    """

    def __init__(self, offsets: Sequence[Array]) -> None:
        super().__init__()
        self._offsets = offsets
        self.sites: list[Noise] = []
        self.values: dict[str, Any] = {}  # of those, and of the deterministic sites
        self.derived: dict[str, Any] = {}  # of the deterministic sites alone

    def process_message(self, site: dict[str, Any]) -> None:
        site["stop"] = True
        if site["type"] in ("param", "prng_key", "control_flow", "mutable"):
            raise TSMDPError(f"a step may use numpyro.sample and numpyro.plate, but no {site['type']}")
        if site["type"] == "deterministic":
            self.values[site["name"]] = self.derived[site["name"]] = site["value"]
        if site["type"] != "sample":
            return
        name, law, shape = site["name"], _checked_law(site), site["fn"].shape(site["kwargs"]["sample_shape"])
        given = len(self.sites) < len(self._offsets)
        offset = self._offsets[len(self.sites)] if given else jnp.zeros(shape, int)
        mass, site["value"], widest = _vector(law, offset) if law.event_shape else _count(name, law, offset)
        self.sites.append(Noise(name, law, mass, site["value"], widest, jnp.all(offset <= widest)))
        self.values[name] = site["value"]


def arguments(law: Any) -> list[Any]:
    """Return the numbers that a law was given. NumPyro keeps a Multinomial's trials out of its leaves."""
    inner = unwrapped(law)
    return jax.tree.leaves(law) + ([inner.total_count] if isinstance(inner, MULTINOMIALS) else [])


def has_beta_function(law: Any) -> bool:
    """Tell whether NumPyro would work out the chances of the law, or of a part of it, with the beta function."""

    def is_one(part: Any) -> bool:
        return isinstance(part, dist.GammaPoisson | dist.BetaBinomial | dist.BetaNegativeBinomial)

    return any(map(is_one, jax.tree.leaves(law, is_leaf=is_one)))


def _count(name: str, law: Any, offset: Array) -> tuple[Any, Array, Any]:
    form = read(law)
    low, high = form.bounds()
    if high is None:
        raise TSMDPError(
            f"the noise {name!r} is a {type(law).__name__}, which has no greatest value; use tp.Capped(law, n), "
            "which is min(X, n)"
        )
    return form.mass, (low + jnp.clip(offset, 0, jnp.maximum(high - low, 0))).astype(int), high - low


def _vector(law: Any, offset: Array) -> tuple[Any, Array, Any]:
    trials, (kinds,) = law.total_count, law.event_shape
    widest = jnp.where(np.arange(kinds) == 0, multinomial.count_ways(trials, kinds)[..., None] - 1, 0)
    return functools.partial(multinomial.mass, law), multinomial.way(offset[..., 0], trials, kinds), widest


def _checked_law(site: dict[str, Any]) -> Any:
    name, law = site["name"], unwrapped(site["fn"])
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
    if law.event_shape and not family(law, MULTINOMIALS):
        raise TSMDPError(
            f"the noise {name!r} is a {kind} of vectors; build it from several sites, such as a Categorical "
            "and then a Multinomial"
        )
    return law
