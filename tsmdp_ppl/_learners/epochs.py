"""When an epoch ends: the paper's stopping times t_k."""

import abc
import dataclasses
from typing import Any, NamedTuple

from jax import Array

from tsmdp_ppl._util.checks import whole_number
from tsmdp_ppl._util.errors import unknown


class Epoch(NamedTuple):
    """What a rule may know just after a step. Every field is a scalar."""

    time: Array  # steps taken in all
    length: Array  # steps taken in this epoch
    previous_length: Array  # 0 in the first epoch
    longest_length: Array  # among the earlier epochs
    state: Array  # where the step led
    start_state: Array
    visits: Array  # to the state and action of the step that was just learnt from, that one included
    visits_before: Array  # the same, when this epoch began
    # These are None in a model without episodes.
    stage: Any = None  # steps taken in this episode, which is 0 if one has just ended
    episodes: Any = None  # those that have ended
    episode_length: Any = None  # the limit, if there is one


class EpochRule(abc.ABC):
    """Subclass it as a frozen dataclass. Its `repr` names it in outputs."""

    @abc.abstractmethod
    def ends(self, epoch: Epoch) -> Array:
        """Tell whether the epoch ends after this step.

        `simulate` traces it and `Agent` calls it on ints, so use arithmetic, comparisons, `&` and `|`.
        """


@dataclasses.dataclass(frozen=True, repr=False)
class Return(EpochRule):
    """On the next visit to the start state: Algorithm 1, exactly."""

    def ends(self, epoch: Epoch) -> Array:
        return epoch.state == epoch.start_state

    def __repr__(self) -> str:
        return "return"


@dataclasses.dataclass(frozen=True, repr=False)
class Guarded(EpochRule):
    """On that visit, or after max(20, 2 x the longest earlier epoch) steps."""

    def ends(self, epoch: Epoch) -> Array:
        too_long = (epoch.length >= 20) & (epoch.length >= 2 * epoch.longest_length)
        return (epoch.state == epoch.start_state) | too_long

    def __repr__(self) -> str:
        return "guarded"


@dataclasses.dataclass(frozen=True, repr=False)
class Tsde(EpochRule):
    """Once it outlasts the previous epoch, or a count has more than doubled (Ouyang et al., 2017)."""

    def ends(self, epoch: Epoch) -> Array:
        return (epoch.length > epoch.previous_length) | (epoch.visits > 2 * epoch.visits_before)

    def __repr__(self) -> str:
        return "tsde"


@dataclasses.dataclass(frozen=True, repr=False)
class Balanced(EpochRule):
    """Once a count has more than doubled, or after sqrt(t) steps."""

    def ends(self, epoch: Epoch) -> Array:
        return (epoch.visits > 2 * epoch.visits_before) | (1.0 * epoch.length * epoch.length >= epoch.time)

    def __repr__(self) -> str:
        return "balanced"


@dataclasses.dataclass(frozen=True, repr=False)
class Visits(EpochRule):
    """Once the visits to some state and action have doubled (Jaksch et al., 2010)."""

    def ends(self, epoch: Epoch) -> Array:
        return (epoch.visits >= 2 * epoch.visits_before) & (epoch.visits > 0)

    def __repr__(self) -> str:
        return "visits"


@dataclasses.dataclass(frozen=True, repr=False)
class Doubling(EpochRule):
    """At t = 1, 2, 4, 8, ..."""

    def ends(self, epoch: Epoch) -> Array:
        return (epoch.time & (epoch.time - 1)) == 0

    def __repr__(self) -> str:
        return "doubling"


@dataclasses.dataclass(frozen=True, repr=False)
class Episode(EpochRule):
    """With each episode. One that has no limit also gets a new draw after max(200, 3 sqrt(t)) steps."""

    def ends(self, epoch: Epoch) -> Array:
        if epoch.episode_length is not None:
            return epoch.stage == 0
        return (epoch.stage == 0) | (
            (epoch.length >= 200) & (1.0 * epoch.length * epoch.length >= 9 * epoch.time)
        )

    def __repr__(self) -> str:
        return "episode"


@dataclasses.dataclass(frozen=True, repr=False)
class Fixed(EpochRule):
    steps: int

    def ends(self, epoch: Epoch) -> Array:
        return epoch.length >= self.steps

    def __repr__(self) -> str:
        return str(self.steps)


NAMED_RULES = {
    repr(rule): rule for rule in (Balanced(), Guarded(), Return(), Tsde(), Visits(), Doubling(), Episode())
}


def lengthens(rule: EpochRule) -> bool:
    """Tell whether the rule's epochs are known to grow with time, so that a run has few of them."""
    return isinstance(rule, Balanced | Tsde | Visits | Doubling)


def as_rule(epochs: str | int | EpochRule) -> EpochRule:
    if isinstance(epochs, EpochRule):
        return epochs
    if not isinstance(epochs, str) or epochs.isdecimal():
        return Fixed(whole_number("epochs", int(epochs) if isinstance(epochs, str) else epochs, low=1))
    if epochs not in NAMED_RULES:
        raise unknown("epoch rule", epochs, [*NAMED_RULES, "or a number of steps"])
    return NAMED_RULES[epochs]
