"""`Log` and `read_log`."""

import functools
import os
import zoneinfo
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._io.logs import selection, tally
from tsmdp_ppl._io.logs.account import Account, make_account
from tsmdp_ppl._io.logs.clock import as_period
from tsmdp_ppl._io.logs.header import Header
from tsmdp_ppl._io.logs.order import put_in_order
from tsmdp_ppl._io.logs.reading import Options, Reading
from tsmdp_ppl._io.logs.sources import file_table, frame_table
from tsmdp_ppl._io.logs.steps import steps_of
from tsmdp_ppl._layout.indices import Index
from tsmdp_ppl._layout.labels import Labels
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._model.data import shown_counts
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.practice import likeliest_visits, shares
from tsmdp_ppl._parametric import ParametricMDP, family_of
from tsmdp_ppl._util.errors import TSMDPError, unknown


class Details(NamedTuple):
    account: Account  # what became of a log's rows and columns
    units: pd.DataFrame  # from `tally.units`
    family: Family  # for which it was read
    history: History  # its spans have no routes


class Log:
    """What a log says: a CSV, TSV, Excel or Parquet file, or a DataFrame. Printing it accounts for every row.

    With a `next_state` column, each row is one transition, or `count` of them. Without one, the rows of each `id` are
    put in the order of their `time`, and each leads to the next. A step model's log may have a column for each
    variable instead, and `next_<variable>` for a transition's end.

    Args:
        columns: the log's title for `"state"`, `"action"`, `"next_state"`, `"count"`, `"id"`, `"time"`, `"reward"`,
            `"cost"`, `"duration"`, `"exact"`, a variable or an observed value, where it is not that word. None says
            that the log has no such column.
        period: the length of one step, such as `"7D"`, or a number if the times are numbers. In continuous time it is
            the unit of the model's rates.
        idle: the action that is taken whenever the log shows none: in an empty cell, and between rows.
        gaps: `"hold"` says that a row's action lasts until the next row. `"skip"` ends the trajectory at a longer
            step or an empty cell. By default those are errors, unless `idle` is given or there is only one action.
        snapshots: in continuous time, whether each row only says what the state was then.
        exact: with snapshots, the states that have a row at the very time at which they are entered. An empty list
            says that there are none.
        timezone: the zone of times that name none, such as `"Europe/Paris"`.
        bad_rows: `"skip"` sets aside the cells that cannot be read, and the steps that the model rules out.
        dayfirst: whether 01/02/2024 is in February, if no date in the log shows it.
        sheet: the spreadsheet's, if several hold a log.
        labels: `"names"` or `"indices"`, for a model whose names are themselves numbers.
        encoding: the text's, if it is not detected rightly.

    Attributes:
        counts: J, `[S, A, K]`. Longer steps, snapshots and partly seen steps are not among these.
        rewards: R, `[S, A, 3]`, if the log has rewards or costs. A cost is a negative reward.
        times: T, `[S, A]`, for a model in continuous time.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | pd.DataFrame,
        mdp: ParametricMDP,
        *,
        columns: Mapping[str, str | None] | None = None,
        period: Any = None,
        gaps: str = "error",
        idle: Any = None,
        snapshots: bool = False,
        exact: Any = None,
        timezone: str | None = None,
        bad_rows: str = "error",
        dayfirst: bool | None = None,
        sheet: str | None = None,
        labels: str | None = None,
        encoding: str | None = None,
    ) -> None:
        family = family_of(mdp, "a log")
        layout, header = family.layout, Header(columns or {}, family, labels, snapshots)
        choices = {
            "gaps": ("error", "hold", "skip"),
            "bad_rows": ("error", "skip"),
            "dayfirst": (None, True, False),
        }
        for (name, known), value in zip(choices.items(), (gaps, bad_rows, dayfirst), strict=True):
            if value not in known:
                raise unknown(f"value of {name}", value, map(str, known))
        said = exact is not None
        exact = exact if isinstance(exact, list | tuple | set) else [exact] * said
        if snapshots not in (False, layout.timed) or (exact and not snapshots):
            raise TSMDPError("exact= needs snapshots=True, which needs a model in continuous time")
        if not isinstance(source, str | os.PathLike | pd.DataFrame):
            raise TSMDPError(f"the log must be a file's path or a DataFrame, not a {type(source).__name__}")
        idle = -(mdp.num_actions > 1) if idle is None else _indices("idle", [idle], layout.actions, header)[0]
        exact = np.isin(range(mdp.num_states), _indices("exact", exact, layout.states, header))
        period, zone = None if period is None else as_period(period), timezone and _zone(timezone)
        options = Options(period, gaps, idle, bool(snapshots), exact, zone, dayfirst, bad_rows == "skip")
        in_memory = isinstance(source, pd.DataFrame)
        try:
            table = frame_table(source) if in_memory else file_table(source, header, encoding, sheet)
            order = put_in_order(reading := Reading(family, header, table, options))
            counts, spans, steps = tally.counts(reading, order, steps_of(reading, order))
            selection.require_written_zeros(reading, order, steps.records)
            if not said:
                selection.require_undated_ends(reading, steps.records)
            self.rewards, self.times = tally.rewards(reading, order, steps), tally.times(reading, steps)
            units = tally.units(reading, order, steps)
        except TSMDPError as error:
            raise TSMDPError(f"{'the DataFrame' if in_memory else os.fspath(source)}: {error}") from None
        seen = History._make([counts, counts.sum(axis=-1), self.rewards, self.times, spans])
        self.counts = shown_counts(counts, spans)
        self._details = Details(make_account(reading, order, seen), units, family, seen)

    @functools.cached_property
    def policy(self) -> np.ndarray:
        """`[S, A]`: the share of each action among a state's steps, or equal shares where there are none.

        The steps between rows are put in the states in which the model expects them to have been.
        """
        _, _, family, seen = self._details
        return shares(likeliest_visits(family, seen), family.layout.allowed)

    @property
    def current(self) -> pd.Series:
        """The index of each unit's last known state, as a Series by id."""
        units = placed_units(self)
        return self._details.family.layout.states.marked(units.loc[units["state"] >= 0, "state"])

    def __repr__(self) -> str:
        account = self._details.account
        return "\n".join([f"Log of {account.summary}", *account.lines()])


def _indices(option: str, items: Any, labels: Labels, header: Header) -> list[int]:
    """Return the states or actions that an option names. Text that is no name is read as a cell would be."""
    parts = header.parts[labels.kind]
    parse, names = header.parsers[parts[0] if len(parts) == 1 else labels.kind], labels.names or ()
    try:
        items = [
            Index(parse(item)) if isinstance(item, str) and item not in names else item for item in items
        ]
    except TSMDPError as error:
        raise TSMDPError(f"{option}: {error}") from None
    return [index for item in items for index in labels.indices(option, item).ravel().tolist()]


def _zone(name: Any) -> zoneinfo.ZoneInfo:
    try:
        return zoneinfo.ZoneInfo(str(name))
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise unknown("timezone", name, sorted(zoneinfo.available_timezones())) from None


def placed_units(log: Log) -> pd.DataFrame:
    """Return the table of units, unless their rows could not be told apart or put in order."""
    account, units, *_ = details(log)
    if reason := account.notes.get("id") or account.notes.get("time"):
        raise TSMDPError(f"a unit's last state is in doubt: {reason}")
    return units


def details(log: Log) -> Details:
    return log._details


def require_read_for(log: Log, layout: Layout) -> None:
    """Counts are kept by index and slot, which mean something else in a model that is laid out otherwise."""
    own, seen = details(log).family.layout, np.nonzero(details(log).history.counts)
    names = (own.state_names, layout.state_names), (own.action_names, layout.action_names)
    same = (
        own.shape == layout.shape
        and own.observed == layout.observed
        and (own.terminal == layout.terminal).all()
    )
    same = same and all(map(np.array_equal, own.outcome(*seen), layout.outcome(*seen)))
    if not same or any(one and other and one != other for one, other in names):
        raise TSMDPError(
            "the log was read for a model that is laid out otherwise; read it again with this model"
        )


def read_log(path: str | os.PathLike[str] | pd.DataFrame, mdp: ParametricMDP, **options: Any) -> np.ndarray:
    """The counts J of a `Log` with these options. It is an error if they are not all of its transitions."""
    if details(log := Log(path, mdp, **options)).history.spans is not None:
        raise TSMDPError(f"counts cannot hold all of the {details(log).account.summary}; use tp.Log")
    return log.counts
