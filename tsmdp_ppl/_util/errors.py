"""The library's error and warning, and the fault codes that stand for errors in compiled code."""

import difflib
import enum
import inspect
import os
import warnings
from collections.abc import Iterable

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class TSMDPError(ValueError):
    """Bad input, or a result that the library could not verify. The message names the cause."""


class TSMDPWarning(UserWarning):
    """A result was returned, and there is a reason to doubt it. The message names the remedy."""


class Fault(enum.IntEnum):
    """Why compiled code stopped. The driver raises it as a `TSMDPError`."""

    NONE = 0
    NO_POSTERIOR = 1
    BAD_DRAW = 2
    BAD_POLICY = 3
    TOO_MANY_JUMPS = 4

    @property
    def message(self) -> str:
        return _FAULT_MESSAGES[self]


_FAULT_MESSAGES = {
    Fault.NO_POSTERIOR: (
        "no parameter value was found under which all the observed transitions and rewards are possible "
        "and the log density has a finite gradient; widen the prior or the grid"
    ),
    Fault.BAD_POLICY: (
        "the learner's policy takes an action that does not exist or is not allowed, or has chances that are "
        "negative or do not add up to 1"
    ),
    Fault.TOO_MANY_JUMPS: (
        "the rates are so high that too many jumps would have to be followed between two snapshots; keep the prior "
        "away from such rates, check the unit of time, or use a model with fewer states"
    ),
    Fault.BAD_DRAW: (
        "the model is not a valid MDP at the drawn parameters; restrict the prior to values at which it is"
    ),
}


def warn(message: str) -> None:
    """Issue a `TSMDPWarning` that points at the user's line."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_back and frame.f_code.co_filename.startswith((_PACKAGE, warnings.__file__)):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, TSMDPWarning, stacklevel=level)


def unknown(kind: str, name: object, known: Iterable[str]) -> TSMDPError:
    """The error for a name that is not among `known`, suggesting the nearest one."""
    names = list(known)
    likeness = {
        other: difflib.SequenceMatcher(None, other, str(name)).ratio()
        for other in difflib.get_close_matches(str(name), names)
    }
    closest = sorted(other for other in likeness if likeness[other] == max(likeness.values()))
    hint = f"did you mean {' or '.join(map(repr, closest))}? " if closest else ""
    listed = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
    return TSMDPError(f"unknown {kind} {name!r}; {hint}known: {listed or 'none'}")
