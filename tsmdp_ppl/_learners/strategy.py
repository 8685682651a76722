"""A learner as the programs of Algorithm 1 see it: something that draws, and something that plans for the draw."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from jax import Array

from tsmdp_ppl._evidence.history import History, Step
from tsmdp_ppl._jax.memo import Owner
from tsmdp_ppl._planning.graph import Plan
from tsmdp_ppl._sampling.base import Info


class Draw(NamedTuple):
    """What is reported of an epoch's draw."""

    values: dict[str, Array]  # by site, if the learner is known to play its draw
    info: Info


class Drawer(Protocol):
    """It is a pytree, and its `memory` is the learner's state."""

    @property
    def observes(self) -> bool:
        """Whether `observe` does anything."""

    def draw(self, memory: Any, evidence: History, key: Array) -> tuple[Any, Any, Draw]:
        """Return the next memory, what the planner is to be given, and the report."""

    def observe(self, memory: Any, step: Step) -> Any: ...


class Strategy(NamedTuple):
    drawer: Drawer
    planner: Any  # a `Planner`, a `Lookup` or `AsChosen`
    first_plan: Plan  # it shows the form of the policies; `verified` is None if the learner shows no plans
    numbers_held: int = 0  # about how many a draw and its plan work on, beyond the memory
    # These take the learner's state. The first tells it a truth's rewards, and the others read it.
    told: Any = None
    samplers: Any = None
    values: Any = None


class Methods(Owner):
    """The drawer of a learner whose own methods are traced."""

    def __init__(self, draw: Callable[..., Any], observe: Callable[..., Any], observes: bool) -> None:
        self.draw, self.observe, self.observes = draw, observe, observes


class AsChosen(NamedTuple):
    """Stands in for a `Planner`, where the learner's draw is already a plan."""

    def replan(self, chosen: Plan, last: Plan) -> tuple[Plan, None]:
        return chosen, None
