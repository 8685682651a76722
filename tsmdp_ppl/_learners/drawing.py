"""The base of learners that choose parameters each epoch, and play the optimal policy for them."""

import dataclasses
from typing import NamedTuple

from tsmdp_ppl._learners.base import Learner
from tsmdp_ppl._learners.epochs import EpochRule
from tsmdp_ppl._model.data import Step
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._planning.members import Plan, family_graph, no_plan
from tsmdp_ppl._sampling.forgetting import Faded
from tsmdp_ppl._sampling.sampler import Sampler, SamplerState


class Drawn(NamedTuple):
    """This epoch's parameters, in the sampler's state, and the plan for them."""

    sampler: SamplerState
    plan: Plan
    faded: Faded | None = None  # the observations, if they have a half-life


@dataclasses.dataclass(frozen=True)
class DrawingLearner(Learner):
    epochs: str | int | EpochRule | None = dataclasses.field(default=None, kw_only=True)
    _default_epochs = "balanced"

    @property
    def _sampler(self) -> Sampler:
        return Sampler(self.mdp)

    def start(self) -> Drawn:
        return Drawn(self._sampler.start(), no_plan(family_of(self.mdp)))

    def observe(self, state: Drawn, step: Step) -> Drawn:
        return state._replace(sampler=self._sampler.observe(state.sampler, step))

    def _numbers_to_plan(self) -> int:
        return 0 if self.mdp.is_finite else family_graph(family_of(self.mdp), False).numbers_held
