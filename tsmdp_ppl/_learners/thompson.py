"""`TSMDP`: the paper's learner, whose epochs `_algorithm.py` runs."""

import dataclasses
from typing import Any

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._jax.trees import to_numpy
from tsmdp_ppl._learners.drawing import DrawingLearner, Drawn, PosteriorDrawer
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._sampling import forgetting
from tsmdp_ppl._sampling.nuts import ACCEPTANCE, aged
from tsmdp_ppl._sampling.sampler import resolve_sampler, sampler_for
from tsmdp_ppl._util.checks import chance, finite_number, whole_number


@dataclasses.dataclass(frozen=True)
class TSMDP(DrawingLearner):
    """Each epoch, draw parameters from the posterior and play the policy that is optimal for them.

    Args:
        mdp: the family and its prior.
        epochs: when an epoch ends: a rule's name, a number of steps, or an `EpochRule`. The default is
            `"balanced"`, or `"episode"` in a model with episodes. The paper's rule is `"return"`.
        sampler: `"exact"` enumerates a finite family, `"nuts"` samples any, and `"auto"` prefers the first.
        sweeps: NUTS transitions in each epoch. More make successive draws less alike.
        target_accept_prob: what NUTS's steps are adapted towards, as in NumPyro. A chain that diverges raises it
            by itself.
        half_life: for a system that changes. An observation's weight halves with every so many steps.
    """

    _: dataclasses.KW_ONLY
    sampler: str = "auto"
    sweeps: int = 2
    target_accept_prob: float = ACCEPTANCE
    half_life: float | None = None

    def start(self) -> Drawn:
        state = super().start()
        return (
            state
            if self.half_life is None
            else Drawn(aged(state.sampler, 1.0), forgetting.start(family_of(self.mdp)))
        )

    def absorb(self, state: Drawn, batch: History) -> Drawn:
        if state.faded is None:
            return state
        return state._replace(faded=forgetting.add_batch(state.faded, batch, self.half_life))

    def __post_init__(self) -> None:
        super().__post_init__()
        resolve_sampler(family_of(self.mdp), self.sampler)
        object.__setattr__(self, "sweeps", whole_number("sweeps", self.sweeps, low=1))
        object.__setattr__(self, "target_accept_prob", chance("target_accept_prob", self.target_accept_prob))
        if self.half_life is not None:
            object.__setattr__(self, "half_life", finite_number("half_life", self.half_life, positive=True))

    @property
    def _drawer(self) -> PosteriorDrawer:
        sampler = sampler_for(family_of(self.mdp), self.sampler, self.sweeps, self.target_accept_prob)
        return PosteriorDrawer(sampler, to_numpy(self.half_life))

    def _settings(self) -> dict[str, Any]:
        settings = super()._settings() | {"sampler": resolve_sampler(family_of(self.mdp), self.sampler)}
        unused: tuple[str, ...] = () if settings["sampler"] == "nuts" else ("sweeps", "target_accept_prob")
        if self.half_life is None:
            unused += ("half_life",)
        return {key: value for key, value in settings.items() if key not in unused}
