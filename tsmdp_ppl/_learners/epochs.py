"""When an epoch ends: the paper's stopping times t_k."""

import abc
import dataclasses
from typing import NamedTuple

from jax import Array

from tsmdp_ppl._base.errors import unknown


class Epoch(NamedTuple):
    """What a rule may know just after a step. Every field is a scalar."""

    time: Array  # steps taken in all
    length: Array  # steps taken in this epoch
    previous_length: Array  # 0 in the first epoch
    longest_length: Array  # among the earlier epochs
    state: Array  # where the step led
    start_state: Array
    visits: Array  # to the step's state and action, this one included
    visits_before: Array  # the same, when this epoch began


class EpochRule(abc.ABC):
    """Subclass it as a frozen dataclass. Its `repr` names it in outputs."""

    @abc.abstractmethod
    def ends(self, epoch: Epoch) -> Array:
        """Whether the epoch ends after this step.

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


NAMED_RULES = {repr(rule): rule for rule in (Guarded(), Return())}


def as_rule(epochs: str | EpochRule) -> EpochRule:
    if isinstance(epochs, EpochRule):
        return epochs
    if not isinstance(epochs, str) or epochs not in NAMED_RULES:
        raise unknown("epoch rule", epochs, NAMED_RULES)
    return NAMED_RULES[epochs]
