"""Algorithm 1 of Gopalan and Mannor (2015): draw, plan, play until the epoch ends, and update.

`TSMDP.begin_epoch` is steps 1 and 2. `play_epoch` is the whole pass, for that learner or any other.
"""

import dataclasses
from typing import Any, Protocol

from jax import Array, lax

from tsmdp_ppl._learners.base import Learner
from tsmdp_ppl._learners.drawing import DrawingLearner, Drawn
from tsmdp_ppl._learners.state import AgentState, Clock, begin_epoch, update
from tsmdp_ppl._model.data import History, Step
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._sampling import forgetting
from tsmdp_ppl._sampling.sampler import Sampler, aged, resolve_sampler
from tsmdp_ppl._sampling.target import ACCEPTANCE
from tsmdp_ppl._util.checks import finite_number
from tsmdp_ppl._util.flow import when


class System(Protocol):
    """What is controlled. Its `position` is a pytree with the current `state`, and whatever else it keeps."""

    def begin(self, position: Any, agent: AgentState) -> Any: ...

    def step(self, position: Any, action: Array, clock: Clock) -> tuple[Any, Step]: ...


def play_epoch(learner: Learner, system: System, agent: AgentState, position: Any, stop: Array) -> Any:
    """One epoch, or as much of it as comes before time `stop`. It gives the new `agent` and `position`."""

    def begin(agent: AgentState, position: Any) -> Any:
        agent = begin_epoch(learner, agent)  # 1. Draw theta_k.  2. Plan C_k.
        return agent, system.begin(position, agent)

    def play(agent: AgentState, position: Any) -> Any:
        action = agent.action(position.state)  # 3(a). Play C_k(S_t).
        position, step = system.step(position, action, agent.clock)  # 3(b). Observe S_t+1.
        return update(learner, agent, step), position  # 3(c). Update the posterior.  3(d). Advance t.

    def goes_on(agent: AgentState, position: Any) -> Array:
        return ~agent.clock.ended & (agent.clock.time < stop)  # 3. Repeat until t = t_k.

    begun = when(agent.clock.ended, lambda both: begin(*both), (agent, position))
    return lax.while_loop(lambda both: goes_on(*both), lambda both: play(*both), begun)


@dataclasses.dataclass(frozen=True)
class TSMDP(DrawingLearner):
    """Each epoch, draw parameters from the posterior and play the policy that is optimal for them.

    Args:
        mdp: the family and its prior.
        epochs: when an epoch ends: a rule's name, a number of steps, or an `EpochRule`. The default is
            `"balanced"`, or `"episode"` in a model with episodes. The paper's rule is `"return"`.
        sampler: `"exact"` enumerates a finite family, `"nuts"` samples any, and `"auto"` prefers the first.
        sweeps: NUTS transitions in each epoch. More make successive draws less alike.
        target_accept_prob: NUTS's, as in NumPyro. Raising it to 0.95 or 0.99 shortens the steps, and cures
            most divergences.
        half_life: for a system that changes. An observation's weight halves with every so many steps.
    """

    _: dataclasses.KW_ONLY
    sampler: str = "auto"
    sweeps: int = 2
    target_accept_prob: float = ACCEPTANCE
    half_life: float | None = None

    def begin_epoch(self, state: Drawn, history: History, key: Array) -> tuple[Drawn, Array]:
        state, history = self._remembered(state, history)
        sampler, values = self._sampler.draw(state.sampler, history, key)  # 1. Draw theta_k.
        plan = self.mdp.plan(values, guess=state.plan.policy)  # 2. Set C_k to its optimal policy.
        return state._replace(sampler=sampler, plan=plan), plan.policy

    def start(self) -> Drawn:
        state = super().start()
        if self.half_life is None:
            return state
        return Drawn(aged(state.sampler, 1.0), state.plan, forgetting.start(family_of(self.mdp)))

    def observe(self, state: Drawn, step: Step) -> Drawn:
        if self.half_life is None or state.faded is None:
            return super().observe(state, step)
        return state._replace(faded=forgetting.add_step(state.faded, step, self.half_life))

    def absorb(self, state: Drawn, batch: History) -> Drawn:
        if self.half_life is None or state.faded is None:
            return state
        return state._replace(faded=forgetting.add_batch(state.faded, batch, self.half_life))

    def _remembered(self, state: Drawn, history: History) -> tuple[Drawn, History]:
        if self.half_life is None or state.faded is None:
            return state, history
        faded, kept = forgetting.read(state.faded, self.half_life)
        return state._replace(sampler=aged(state.sampler, kept), faded=faded), faded.history

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self._sampler  # which checks the options
        object.__setattr__(self, "sweeps", int(self.sweeps))
        object.__setattr__(self, "target_accept_prob", float(self.target_accept_prob))
        if self.half_life is not None:
            object.__setattr__(self, "half_life", finite_number("half_life", self.half_life, positive=True))

    @property
    def _sampler(self) -> Sampler:
        return Sampler(
            self.mdp, sampler=self.sampler, sweeps=self.sweeps, target_accept_prob=self.target_accept_prob
        )

    def _settings(self) -> dict[str, Any]:
        settings = super()._settings() | {"sampler": resolve_sampler(family_of(self.mdp), self.sampler)}
        unused: tuple[str, ...] = () if settings["sampler"] == "nuts" else ("sweeps", "target_accept_prob")
        unused += ("half_life",) * (self.half_life is None)
        return {key: value for key, value in settings.items() if key not in unused}
