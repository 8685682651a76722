"""What a learner is."""

import abc
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from tsmdp_ppl._base.errors import Fault, TSMDPError
from tsmdp_ppl._learners.epochs import EpochRule, as_rule
from tsmdp_ppl._model.family import ParametricMDP, require_family


class History(NamedTuple):
    """All that has been observed."""

    counts: Array  # [S, A, K], the paper's J
    visits: Array  # [S, A]
    rewards: Array | None = None  # [S, A, 3] count, sum and sum of squares, if the model learns from them


class Step(NamedTuple):
    """One transition. Every field is a scalar."""

    state: Array
    action: Array
    slot: Array  # where `counts[state, action]` records it
    next_state: Array
    reward: Array | None = None  # if the model learns from rewards


@dataclasses.dataclass(frozen=True)
class Learner(abc.ABC):
    """An immutable description of an algorithm: pure functions over a state, which is a pytree of arrays."""

    mdp: ParametricMDP
    epochs: str | int | EpochRule = dataclasses.field(default="guarded", kw_only=True)

    def __post_init__(self) -> None:
        require_family("a learner", self.mdp)
        as_rule(self.epochs)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled as its options, without what it has compiled."""
        options = {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.init}
        return functools.partial(type(self), **options), ()

    @functools.cached_property
    def _rule(self) -> EpochRule:
        return as_rule(self.epochs)

    @functools.cached_property
    def _cache(self) -> dict[Any, Any]:
        """Compiled functions. Equal built-in learners share them; a user's class may hide state from `==`."""
        if all(type(part).__module__.startswith("tsmdp_ppl.") for part in (self, self._rule)):
            return self.mdp._cache.setdefault((type(self), repr(self._settings())), {})
        return {}

    @abc.abstractmethod
    def start(self) -> Any:
        """The state before any observation. It runs outside `jit`, before the other functions."""

    @abc.abstractmethod
    def begin_epoch(self, state: Any, history: History, key: Array) -> tuple[Any, Array]:
        """The next state, and the policy `[S]` to play in this epoch."""

    def observe(self, state: Any, step: Step) -> Any:
        """The state after one step. A learner that reads only `History` needs none."""
        return state

    def absorb(self, state: Any, batch: History) -> Any:
        """The state after a batch of outside observations. A learner that defines `observe` needs this too."""
        return state

    def _numbers_to_plan(self) -> int:
        """About how many numbers `begin_epoch` works on, beyond the state. Call it after `start`."""
        return 0

    def _fault(self, state: Any) -> Any:
        return Fault.NONE.value

    def _draw(self, state: Any) -> dict[str, np.ndarray]:
        """This epoch's parameters by site."""
        return {}

    def _health(self, state: Any) -> dict[str, Any]:
        """One run's diagnostics, as plain numbers."""
        return {}

    def _concerns(self, health: Mapping[str, Any], epochs: int) -> list[str]:
        """What in `_health` deserves a warning."""
        return []

    def _settings(self) -> dict[str, Any]:
        """The options, as outputs record them."""
        options = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)[1:]}
        return options | {"epochs": repr(self._rule)}


class PlanningLearner(Learner):
    """A learner whose state counts its `unverified_plans`."""

    _UNVERIFIED = (
        "some policies could not be verified as optimal for their draw, whose chain mixes too slowly "
        "(see unverified_plans); keep the prior away from such values"
    )

    def _health(self, state: Any) -> dict[str, Any]:
        return {"unverified_plans": int(state.unverified_plans)}

    def _concerns(self, health: Mapping[str, Any], epochs: int) -> list[str]:
        return [self._UNVERIFIED] if health["unverified_plans"] else []


def require_learner(caller: str, learner: object) -> None:
    if not isinstance(learner, Learner):
        raise TSMDPError(f"{caller} needs a learner, such as tp.TSMDP(mdp), not a {type(learner).__name__}")
