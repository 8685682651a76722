"""What is known of some stretches of a process, as a table.

A record that fixes the slot of one step becomes a count in J. Any other is a *span*: a step whose outcome is partly
unknown, several steps of which only the ends were seen, or the time between two snapshots.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from tsmdp_ppl._jax.trees import picked
from tsmdp_ppl._layout.layout import Layout


class Records(NamedTuple):
    """Each field has an entry for each of N records."""

    state: Any
    action: Any
    next_state: Any  # where it ended, or -1 if that is not known
    seen: Any  # [N, V] the levels of what its first step showed, or -1 for each that is not known
    later: (
        Any  # the action after the first step, or between the snapshots. It is -1 for a single step or jump
    )
    length: Any  # of one that has such an action, in steps or in units of time
    exact: Any  # whether a snapshot's next state was entered at its very time
    since: Any  # the steps that an agent with a half-life had observed when it was told of this
    times: Any  # how often it happened


class Spans(NamedTuple):
    """The records that no count can hold."""

    records: Records  # with routes, they are filled up with some that happened 0 times
    watched: Any  # [S] the states that no snapshot's unseen path can enter, since each entry has a row
    routes: Any = None  # the `Routes` along which their chances are worked out

    @property
    def listed(self) -> Records:
        """The records without their filling, in NumPy."""
        return picked(self.records, np.asarray(self.records.times) > 0)

    def weighted(self, factor: Any) -> "Spans":
        return self._replace(records=self.records._replace(times=self.records.times * factor))


def make_records(state: Any, action: Any, next_state: Any, seen: np.ndarray, **others: Any) -> Records:
    """Return them with a column for each field. By default each is a single step that happened once."""
    usual = {"later": -1, "length": 0.0, "exact": False, "since": 0.0, "times": 1}
    columns = {"state": state, "action": action, "next_state": next_state} | usual | others
    typed = {name: np.asarray(column, type(usual.get(name, 0))) for name, column in columns.items()}
    return Records(seen=seen, **{name: np.broadcast_to(column, len(seen)) for name, column in typed.items()})


def joined(*parts: Records) -> Records:
    return jax.tree.map(lambda *columns: np.concatenate(columns), *parts)


def kinds(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a row of each distinct kind, in the columns' ascending order, and each row's place among those."""
    which, varying = np.zeros(len(columns[0]), dtype=int), [c for c in columns if (c != c[:1]).any()]
    for column in varying:
        codes, values = pd.factorize(column)
        which = pd.factorize(which * len(values) + codes)[0]
    leaders = np.zeros(which.max(initial=-1) + 1, dtype=int)
    leaders[which] = np.arange(len(which))
    order = np.lexsort([leaders, *(column[leaders] for column in reversed(varying))])
    return leaders[order], np.argsort(order)[which]


def distinct(records: Records) -> tuple[Records, np.ndarray]:
    """Count equal records together. Also return the place of each among the distinct ones."""
    leaders, which = kinds(*records[:3], *records.seen.T, *records[4:-1])
    times = np.zeros(len(leaders), dtype=float)
    np.add.at(times, which, records.times)
    return picked(records, leaders)._replace(times=times.clip(max=2.0**62).astype(np.int64)), which


def record_label(layout: Layout, records: Records, at: int) -> str:
    state, action, next_state, seen, later, length, *_ = picked(records, at)
    lasted = f" after {length:,.6g} {'units of time' if layout.timed else 'steps'}" * bool(later >= 0)
    return layout.transition_label(state, action, next_state, seen) + lasted
