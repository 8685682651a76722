"""What "optimal" means, where it is not the long-run average reward."""

import dataclasses
from typing import Any

from tsmdp_ppl._util.checks import finite_number, whole_number
from tsmdp_ppl._util.errors import TSMDPError


@dataclasses.dataclass(frozen=True, repr=False)
class Discounted:
    """Maximise the sum of the rewards, where one that comes n steps from now counts `discount` ** n times."""

    discount: float

    def __post_init__(self) -> None:
        if finite_number("discount", self.discount) >= 1:
            raise TSMDPError(
                f"discount must be under 1, not {self.discount}; for an undiscounted sum use tp.Episodes, and for "
                "the long-run average give no criterion"
            )
        object.__setattr__(self, "discount", float(self.discount))

    def __repr__(self) -> str:
        return f"Discounted({self.discount})"


@dataclasses.dataclass(frozen=True, repr=False)
class Episodes:
    """Maximise the sum of the rewards in an episode. When one ends, the next begins at the start.

    Args:
        length: an episode ends after this many steps. A policy is then `[length, S]`, with a row for each stage.
        terminal: an episode ends on entering one of these states, which pay nothing themselves. It is a list of
            states, a boolean mask `[S]`, or a function of the state's variables.
        discount: a reward n steps into an episode counts `discount` ** n times.
    """

    length: int | None = None
    terminal: Any = None
    discount: float = 1.0

    def __post_init__(self) -> None:
        if self.length is None and self.terminal is None:
            raise TSMDPError("an episode must end: give Episodes a length, terminal states, or both")
        if self.length is not None:
            object.__setattr__(self, "length", whole_number("an episode's length", self.length, low=1))
        if finite_number("discount", self.discount) > 1:
            raise TSMDPError(f"discount must be at most 1, not {self.discount}")
        object.__setattr__(self, "discount", float(self.discount))

    def __repr__(self) -> str:
        terminal = self.terminal
        if isinstance(terminal, tuple):
            terminal = f"[{', '.join(map(str, terminal[:12]))}{', ...' * (len(terminal) > 12)}]"
        shown = {
            "length": self.length,
            "terminal": terminal,
            "discount": None if self.discount == 1 else self.discount,
        }
        return (
            f"Episodes({', '.join(f'{name}={value}' for name, value in shown.items() if value is not None)})"
        )


Criterion = Discounted | Episodes | None


def criterion_text(criterion: Criterion) -> str:
    return "the long-run average" if criterion is None else repr(criterion)


def measure(criterion: Criterion) -> str:
    """Return the word for what is maximised."""
    return "gain" if criterion is None else "value"


def criterion_record(criterion: Criterion) -> dict[str, Any]:
    """Return all of a layout's criterion, for JSON. It is empty for the long-run average."""
    return {} if criterion is None else {"kind": type(criterion).__name__, **dataclasses.asdict(criterion)}


def adjusted(criterion: Criterion, discount: Any, length: Any) -> Criterion:
    """Return the criterion with another discount, another length of an episode, or both. None changes nothing."""
    if length is not None and not isinstance(criterion, Episodes):
        criterion = Episodes(length, discount=criterion.discount if criterion else 1.0)
    if isinstance(criterion, Episodes):
        given = {"discount": discount, "length": length}
        return dataclasses.replace(
            criterion, **{name: value for name, value in given.items() if value is not None}
        )
    return criterion if discount is None else Discounted(discount)
