"""What a learner is."""

import abc
import dataclasses
import functools
from typing import Any, ClassVar

from jax import Array

from tsmdp_ppl._learners.epochs import Episode, EpochRule, Guarded, Return, as_rule
from tsmdp_ppl._model.data import History, Step
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._parametric import ParametricMDP, family_of
from tsmdp_ppl._util.content import shown
from tsmdp_ppl._util.errors import TSMDPError
from tsmdp_ppl._util.memo import memoized


@dataclasses.dataclass(frozen=True)
class Learner(abc.ABC):
    """An immutable description of an algorithm: pure functions over a state, which is a pytree of arrays."""

    mdp: ParametricMDP
    epochs: str | int | EpochRule | None = dataclasses.field(default="guarded", kw_only=True)
    # The rule that `epochs=None` stands for in a model without episodes, if the class has one.
    _default_epochs: ClassVar[Any] = None

    def __post_init__(self) -> None:
        episodic, rule = family_of(self.mdp, "a learner").layout.episodic, rule_of(self)
        if isinstance(rule, Episode) and not episodic:
            raise TSMDPError('epochs="episode" needs a model with criterion=tp.Episodes(...)')
        # An episode's end is the return to the start.
        if episodic and (self.epochs is None or isinstance(rule, Guarded | Return)):
            object.__setattr__(self, "epochs", "episode")

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled as its options, without what it has compiled."""
        options = {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.init}
        return functools.partial(type(self), **options), ()

    @functools.cached_property
    def _memo(self) -> dict[Any, Any]:
        """Equal built-in learners share what is compiled for them; a user's class may hide state from `==`."""
        if all(type(part).__module__.startswith("tsmdp_ppl.") for part in (self, rule_of(self))):
            return _shared_memo(family_of(self.mdp), type(self), repr(self._settings()))
        return {}

    @abc.abstractmethod
    def start(self) -> Any:
        """The state before any observation. It runs outside `jit`, before the other functions."""

    @abc.abstractmethod
    def begin_epoch(self, state: Any, history: History, key: Array) -> tuple[Any, Any]:
        """The next state, and the policy `[S]` to play in this epoch, or a plan from `mdp.plan`.

        The policy may also be `[S, A]` floats, the chance of each action. Where episodes have a length, it may have a
        first axis for the stage.
        """

    def observe(self, state: Any, step: Step) -> Any:
        """The state after one step. A learner that reads only `History` needs none."""
        return state

    def absorb(self, state: Any, batch: History) -> Any:
        """The state after a batch of outside observations. A learner that defines `observe` needs this too."""
        return state

    def _numbers_to_plan(self) -> int:
        return 0

    def _settings(self) -> dict[str, Any]:
        options = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)[1:]}
        return options | {"epochs": shown(rule_of(self))}


def rule_of(learner: Learner) -> EpochRule:
    """The rule by which the learner's epochs end."""
    return as_rule(learner._default_epochs if learner.epochs is None else learner.epochs)


def settings_of(learner: Learner) -> dict[str, Any]:
    """The options, as outputs record them."""
    return learner._settings()


def numbers_to_plan(learner: Learner) -> int:
    """About how many numbers `begin_epoch` works on, beyond the state."""
    return learner._numbers_to_plan()


@memoized
def _shared_memo(family: Family, kind: type, options: str) -> dict[Any, Any]:
    return {}


def require_learner(caller: str, learner: object) -> None:
    if not isinstance(learner, Learner):
        raise TSMDPError(f"{caller} needs a learner, such as tp.TSMDP(mdp), not a {type(learner).__name__}")
