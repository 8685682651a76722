"""`Log` and `read_log`."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tsmdp_ppl._io.logs import tally
from tsmdp_ppl._io.logs.account import Account, make_account
from tsmdp_ppl._io.logs.clock import as_period
from tsmdp_ppl._io.logs.header import Header
from tsmdp_ppl._io.logs.order import put_in_order
from tsmdp_ppl._io.logs.reading import Reading
from tsmdp_ppl._io.logs.sources import file_table, frame_table
from tsmdp_ppl._io.logs.steps import steps_of
from tsmdp_ppl._io.logs.unused import doubts
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._parametric import ParametricMDP, family_of
from tsmdp_ppl._util.errors import TSMDPError, unknown, warn


class Details(NamedTuple):
    account: Account  # what became of a log's rows and columns
    units: pd.DataFrame  # from `tally.units`
    layout: Layout  # for which it was read


class Log:
    """What a log says: a CSV, TSV, Excel or Parquet file, or a DataFrame. Printing it accounts for every row.

    With a `next_state` column, each row is one transition, or `count` of them. Without one, the rows of each `id` are
    put in the order of their `time`, and each leads to the next. A step model's log may have a column for each
    variable instead, and `next_<variable>` for a transition's end.

    Args:
        columns: the log's title for `"state"`, `"action"`, `"next_state"`, `"count"`, `"id"`, `"time"`, `"reward"`,
            `"cost"`, `"duration"` or a variable, where it is not that word. None says that the log has no such column.
        period: the length of one step, such as `"7D"`, or a number if the times are numbers. In continuous time it is
            the unit of the model's rates.
        gaps: what a step of another length, or a missing cell, brings: an `"error"`, or with `"skip"` the end of the
            trajectory.
        dayfirst: whether 01/02/2024 is in February, if no date in the log shows it.
        sheet: the spreadsheet's, if several hold a log.
        labels: `"names"` or `"indices"`, for a model whose names are themselves numbers.
        encoding: the text's, if it is not detected rightly.

    Attributes:
        counts: J, `[S, A, K]`.
        rewards: R, `[S, A, 3]`, if the log has rewards or costs. A cost is a negative reward.
        times: T, `[S, A]`, for a model in continuous time.
        policy: `[S, A]`, the share of each action among a state's transitions. Where there are none, the allowed
            actions have equal shares.
        current: the index of each unit's last known state, as a Series by id.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | pd.DataFrame,
        mdp: ParametricMDP,
        *,
        columns: Mapping[str, str | None] | None = None,
        period: Any = None,
        gaps: str = "error",
        dayfirst: bool | None = None,
        sheet: str | None = None,
        labels: str | None = None,
        encoding: str | None = None,
    ) -> None:
        family = family_of(mdp, "a log")
        layout = family.layout
        header = Header(columns or {}, layout, labels)
        if gaps not in ("error", "skip"):
            raise unknown("value of gaps", gaps, ("error", "skip"))
        if dayfirst not in (None, True, False):
            raise TSMDPError(f"dayfirst must be True, False or None, not {dayfirst!r}")
        if not isinstance(source, str | os.PathLike | pd.DataFrame):
            raise TSMDPError(
                f"the log must be a file's path or a pandas DataFrame, not a {type(source).__name__}"
            )
        period, in_memory = None if period is None else as_period(period), isinstance(source, pd.DataFrame)
        name = "the DataFrame" if in_memory else os.fspath(source)
        try:
            table = frame_table(source) if in_memory else file_table(source, header, encoding, sheet)
            reading = Reading(family, header, table, period, gaps == "skip", dayfirst)
            order = put_in_order(reading)
            steps = steps_of(reading, order)
            self.counts, self.times = tally.counts(reading, order, steps), tally.times(reading, steps)
            self.rewards = tally.rewards(reading, order, steps)
        except TSMDPError as error:
            raise TSMDPError(f"{name}: {error}") from None
        units = tally.units(reading, order, steps)
        reading.concerns += doubts(reading, order, steps)
        self._details = Details(make_account(reading, order, steps, self.times), units, layout)
        self.policy = shares(self.counts.sum(axis=-1), layout.allowed)
        self.current = layout.states.marked(units.loc[units["state"] >= 0, "state"])
        for concern in reading.concerns:
            warn(f"{name}: {concern}")

    def __repr__(self) -> str:
        account = self._details.account
        return "\n".join([f"Log of {account.summary}", *account.lines()])


def shares(visits: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """[S, A]: each action's share of a state's visits or, if it has none, of its row of `otherwise`."""
    taken = np.where(visits.any(axis=1, keepdims=True), visits, otherwise)
    return taken / taken.sum(axis=1, keepdims=True)


def details(log: Log) -> Details:
    return log._details


def require_read_for(log: Log, layout: Layout) -> None:
    """Counts are kept by index and slot, which mean something else in a model that is laid out otherwise."""
    own, seen = details(log).layout, log.counts > 0
    names = (own.state_names, layout.state_names), (own.action_names, layout.action_names)
    if (
        own.shape != layout.shape
        or any(one and other and one != other for one, other in names)
        or (own.next_states[seen] != layout.next_states[seen]).any()
        or (own.terminal != layout.terminal).any()
    ):
        raise TSMDPError(
            "the log was read for a model with other states, actions, successors or terminal states; read it again "
            "with this model"
        )


def read_log(
    path: str | os.PathLike[str] | pd.DataFrame,
    mdp: ParametricMDP,
    *,
    columns: Mapping[str, str | None] | None = None,
    period: Any = None,
    gaps: str = "error",
    dayfirst: bool | None = None,
    sheet: str | None = None,
    labels: str | None = None,
    encoding: str | None = None,
) -> np.ndarray:
    """The counts J of a `Log`."""
    times = {"period": period, "gaps": gaps, "dayfirst": dayfirst}
    return Log(path, mdp, columns=columns, sheet=sheet, labels=labels, encoding=encoding, **times).counts
