"""Thompson sampling for MDPs."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from tsmdp_ppl._base.checks import chance, whole_number
from tsmdp_ppl._learners.methods import Enumeration, Nuts
from tsmdp_ppl._learners.parametric import ParametricLearner
from tsmdp_ppl._posteriors.choice import resolve_sampler
from tsmdp_ppl._posteriors.health import concerns, summary
from tsmdp_ppl._posteriors.target import ACCEPTANCE


@dataclasses.dataclass(frozen=True)
class TSMDP(ParametricLearner):
    """Each epoch, draw parameters from the posterior and play the policy that is optimal for them.

    Args:
        mdp: the family and its prior.
        epochs: when an epoch ends: a rule's name, a number of steps, or an `EpochRule`.
        sampler: `"exact"` enumerates a finite family, `"nuts"` samples any, and `"auto"` prefers the first.
        sweeps: NUTS transitions in each epoch. More make successive draws less alike.
        target_accept_prob: NUTS's, as in NumPyro. Raising it to 0.95 or 0.99 shortens the steps, and cures
            most divergences.
    """

    _: dataclasses.KW_ONLY
    sampler: str = "auto"
    sweeps: int = 2
    target_accept_prob: float = ACCEPTANCE

    def __post_init__(self) -> None:
        super().__post_init__()
        resolve_sampler(self.mdp, self.sampler)
        object.__setattr__(self, "sweeps", whole_number("sweeps", self.sweeps, low=1))
        object.__setattr__(self, "target_accept_prob", chance("target_accept_prob", self.target_accept_prob))

    @functools.cached_property
    def _method(self) -> Enumeration | Nuts:
        exactly = resolve_sampler(self.mdp, self.sampler) == "exact"
        return Enumeration(self.mdp) if exactly else Nuts(self.mdp, self.sweeps, self.target_accept_prob)

    def _health(self, state: Any) -> dict[str, Any]:
        return (summary(state.posterior) if isinstance(self._method, Nuts) else {}) | super()._health(state)

    def _concerns(self, health: Mapping[str, Any], epochs: int) -> list[str]:
        sampling = concerns(health, epochs) if isinstance(self._method, Nuts) else []
        return sampling + super()._concerns(health, epochs)

    def _settings(self) -> dict[str, Any]:
        settings = super()._settings() | {"sampler": resolve_sampler(self.mdp, self.sampler)}
        unused = () if settings["sampler"] == "nuts" else ("sweeps", "target_accept_prob")
        return {key: value for key, value in settings.items() if key not in unused}
