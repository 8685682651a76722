"""The library's error and warning, and the fault codes that stand for errors in compiled code."""

import difflib
import enum
import inspect
import os
import warnings
from collections.abc import Iterable
from typing import Any

from tsmdp_ppl._util.text import first_few

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class TSMDPError(ValueError):
    """Bad input, or a result that the library could not verify. The message names the cause.

    Attributes:
        posterior: if `fit` could not make its draws right, those draws, to study in ArviZ. Otherwise it is None.
    """

    posterior: Any = None


class TSMDPWarning(UserWarning):
    """A result is right, but incomplete. The message names the remedy."""


class Fault(enum.IntEnum):
    """Why compiled code stopped. The driver raises it as a `TSMDPError`."""

    NONE = 0
    NO_POSTERIOR = 1
    BAD_DRAW = 2
    BAD_POLICY = 3
    TOO_MANY_JUMPS = 4
    STUCK = 5
    DIVERGENT = 6
    MANY_MODES = 7

    @property
    def message(self) -> str:
        return _FAULT_MESSAGES[self]


CHAIN_FAULTS = Fault.STUCK, Fault.DIVERGENT, Fault.MANY_MODES  # its draws cannot be made right
_GRID = "or put the model on a grid with on_grid"
_FAULT_MESSAGES = {
    Fault.STUCK: (
        "NUTS cannot cross the posterior, which is too thin a ridge; use as parameters the combinations that the data "
        f"fix, such as a sum and a share of it, narrow the prior, {_GRID}"
    ),
    Fault.DIVERGENT: (
        "NUTS diverges even with short steps, because the posterior narrows to a point; give any spread that can be "
        f"near 0 a prior that keeps it away, such as a LogNormal, {_GRID}"
    ),
    Fault.MANY_MODES: (
        "the posterior has separate modes that NUTS cannot keep track of; remove the symmetry that makes them (order "
        f"interchangeable sites, fix a sign, keep an angle to one period), narrow the prior, {_GRID}"
    ),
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
    return TSMDPError(f"unknown {kind} {name!r}; {hint}known: {first_few(names, 12) or 'none'}")
