"""The base of learners that choose parameters each epoch, and play the optimal policy for them."""

import abc
import dataclasses
from typing import Any, NamedTuple

import jax
from jax import Array

from tsmdp_ppl._evidence.history import History, Step
from tsmdp_ppl._jax.keys import hashed
from tsmdp_ppl._jax.memo import memoized
from tsmdp_ppl._jax.trees import pytree
from tsmdp_ppl._learners.base import Learner
from tsmdp_ppl._learners.epochs import EpochRule
from tsmdp_ppl._learners.strategy import Draw, Strategy
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._planning.criteria import Planner
from tsmdp_ppl._planning.graph import Plan, no_plan
from tsmdp_ppl._planning.many import lookup
from tsmdp_ppl._planning.members import family_planner
from tsmdp_ppl._planning.planner import starting_afresh
from tsmdp_ppl._sampling import forgetting
from tsmdp_ppl._sampling.base import BaseSampler, SamplerState
from tsmdp_ppl._sampling.enumeration import Enumeration
from tsmdp_ppl._sampling.forgetting import Faded
from tsmdp_ppl._sampling.nuts import aged


class Drawn(NamedTuple):
    """The state of such a learner."""

    sampler: SamplerState
    faded: Faded | None = None  # the observations, if they have a half-life


@pytree
class PosteriorDrawer:
    """Step 1 of Algorithm 1, by any sampler."""

    sampler: BaseSampler
    half_life: Any  # or None

    def start(self) -> Drawn:
        return Drawn(self.sampler.start())

    def draw(self, memory: Drawn, evidence: History, key: Array) -> tuple[Drawn, Any, Draw]:
        state, faded = memory
        if faded is not None:
            faded, kept = forgetting.read(faded, self.half_life)
            state, evidence = aged(state, kept), forgetting.weights(faded, evidence.spans, self.half_life)
        state = self.sampler.advance(state, evidence, key)
        return (
            Drawn(state, faded),
            self.sampler.tables(state.last),
            Draw(self.sampler.values(state.last), state.info),
        )

    @property
    def observes(self) -> bool:
        return self.half_life is not None or self.sampler.observes

    def observe(self, memory: Drawn, step: Step) -> Drawn:
        if memory.faded is not None:
            return memory._replace(faded=forgetting.add_step(memory.faded, step, self.half_life))
        return Drawn(memory.sampler._replace(kept=self.sampler.observe(memory.sampler.kept, step)))


@dataclasses.dataclass(frozen=True)
class DrawingLearner(Learner):
    epochs: str | int | EpochRule | None = dataclasses.field(default=None, kw_only=True)
    _default_epochs = "balanced"

    @property
    @abc.abstractmethod
    def _drawer(self) -> PosteriorDrawer: ...

    def start(self) -> Drawn:
        return self._drawer.start()

    def begin_epoch(self, state: Drawn, history: History, key: Array) -> tuple[Drawn, Plan]:
        drawer, planner, first_plan, *_ = self._strategy()
        state, tables, _ = drawer.draw(state, history, hashed(key))
        return state, (starting_afresh(planner) if isinstance(planner, Planner) else planner).replan(
            tables, first_plan
        )[0]

    def observe(self, state: Drawn, step: Step) -> Drawn:
        return self._drawer.observe(state, step)

    @memoized
    def _strategy(self) -> Strategy:
        family, drawer = family_of(self.mdp), jax.device_put(self._drawer)
        if isinstance(drawer.sampler, Enumeration):
            return Strategy(drawer, lookup(family), no_plan(family.layout))
        planner = family_planner(family, False)
        return Strategy(drawer, planner, no_plan(family.layout), planner.numbers_held)

    def _samplers(self, state: Any) -> list[SamplerState]:
        return [state.sampler] if isinstance(state, Drawn) else super()._samplers(state)

    def played_draw(self, state: Any) -> dict[str, Any]:
        return self._drawer.sampler.values(state.sampler.last) if isinstance(state, Drawn) else {}
