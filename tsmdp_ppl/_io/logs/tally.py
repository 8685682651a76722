"""Adding up a log's steps."""

import functools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tsmdp_ppl._evidence.records import Spans, distinct
from tsmdp_ppl._io.logs.amounts import amounts
from tsmdp_ppl._io.logs.order import Order
from tsmdp_ppl._io.logs.reading import UNLESS_ZERO, Reading
from tsmdp_ppl._io.logs.steps import Steps
from tsmdp_ppl._jax.trees import picked
from tsmdp_ppl._model.tally import IMPOSSIBLE, added_up, slots_of, why_not
from tsmdp_ppl._util.errors import TSMDPError

_NO_JUMP = "If the rows are inspections, between which jumps went unseen, give snapshots=True (--snapshots)"
_NO_END = ". If no jump ended a stay, leave its next state empty, so that its time still counts"

_YEARS = 1e8  # in seconds


def counts(reading: Reading, order: Order, steps: Steps) -> tuple[np.ndarray, Spans | None, Steps]:
    """Return J, any spans, and the steps less those that were set aside. A count of zero may be of anything."""
    family, layout, rows = reading.family, reading.family.layout, steps.records
    (state, action), times = rows[:2], rows.times
    masked = (state >= 0) & (action >= 0) & ~layout.allowed[state, action] & ~layout.terminal[state]
    checked = np.flatnonzero((times > 0) | (masked & (not reading.of_transitions)))
    records, which = distinct(picked(rows, checked))
    if records.times.max(initial=0) > 2**53:
        raise TSMDPError("a transition's counts add up to more than 2^53")
    slots, bad = slots_of(family, records, reading.options.exact), np.zeros(len(order.rows), dtype=bool)
    bad[checked] = slots[which] == IMPOSSIBLE
    for kind, own in pd.Series(np.flatnonzero(bad)).groupby(which[bad[checked]]):
        is_reached = layout.allowed[records.state[kind], records.action[kind]]
        reading.reject(order.rows[steps.reached[own] if is_reached else own], why_not(family, records, kind))
    if bad.any() and layout.timed and not reading.options.snapshots:
        reading.remedies[_NO_JUMP + _NO_END * reading.of_transitions] = None
    if bad.any() and layout.observed and not reading.of_transitions:
        reading.remedies["What a step showed belongs in the row of the state that it left"] = None
    if reading.faults:
        raise reading.table.error(reading.faults, *reading.remedies)
    kept = np.ones(len(bad), dtype=bool)
    for reason, left in ({"set aside as impossible": bad} | steps.faults).items():
        reading.left_out[reason], kept = reading.table.places[np.sort(order.rows[kept & left])], kept & ~left
    # A fleet's first day has states and no actions yet, and can be advised from the prior.
    # In continuous time, that nothing happened for a while is worth knowing.
    waited = steps.duration is not None and np.nansum(steps.duration) > 0
    if not (kept.any() or waited) and (action >= 0).any():
        kinds = ", ".join(f"{reason}: {len(own):,}" for reason, own in reading.left_out.items() if len(own))
        lone = "no trajectory has two rows; is the id a row number?"
        raise TSMDPError(
            f"the log holds no transition: {f'its rows are {kinds}' if order.continued.any() else lone}"
        )
    duration = None if steps.duration is None else np.where(bad, np.nan, steps.duration)
    steps = steps._replace(records=rows._replace(times=times * ~bad), duration=duration)
    return *added_up(family, records, slots, reading.options.exact), steps


def times(reading: Reading, steps: Steps) -> np.ndarray | None:
    """T. The time in a unit's last state counts, though no jump has ended it. That between snapshots does not."""
    layout = reading.family.layout
    if steps.duration is None:
        return np.zeros(layout.shape[:2]) if layout.timed else None
    return _sums(reading, steps, steps.duration)[..., 1] * ~layout.terminal[:, None]


def rewards(reading: Reading, order: Order, steps: Steps) -> np.ndarray | None:
    """R, from every row that has a state, an action, and a reward or a cost."""
    present = [role for role in ("reward", "cost") if role in reading.at]
    roles = [role for role in present if role in reading.header.named] or present
    for role in set(present) - set(roles):
        del reading.at[role]
    if not roles or "observed:reward" in reading.header.parsers:
        return None
    try:
        return _sums(reading, steps, _paid(reading, order, steps, roles))
    except TSMDPError as error:
        if roles[0] in reading.header.named or reading.family.program.reward_law:
            raise
        for role in roles:
            reading.give_up(role, error)
        return None


def _paid(reading: Reading, order: Order, steps: Steps, roles: Sequence[str]) -> np.ndarray:
    table, total = reading.table, np.zeros(len(order.rows))
    if "count" in reading.at:
        raise TSMDPError(
            f"beside a count, a {roles[0]} could be each step's or the total; give each its own row"
        )
    if reading.options.snapshots:
        raise TSMDPError(f"between snapshots, it is not known in which states a {roles[0]} arose")
    if len(roles) > 1 and roles[0] not in reading.header.named:
        raise TSMDPError("there is both a reward and a cost; name one, or name both to take their difference")
    for role in roles:
        column = table.columns[reading.at[role]]
        found = table.convert(column, role, functools.partial(amounts, decimal_point=table.decimal_point))
        total += column.spread(found, np.nan)[order.rows] * (-1 if role == "cost" else 1)
        # An empty cell may mean zero, and leaving those out would bias the mean.
        is_unknown = reading.options.gaps == "skip" and (
            (total == 0).any() or not reading.family.program.reward_law
        )
        if not (is_unknown or reading.options.skips_bad_rows):
            table.refuse(
                order.rows[np.isnan(total) & (steps.records.times > 0)], f"the {role} is missing", UNLESS_ZERO
            )
    return total


def _sums(reading: Reading, steps: Steps, values: np.ndarray) -> np.ndarray:
    """[S, A, 3]: the count, sum and sum of squares of the `values` that are known."""
    shape, (state, action) = reading.family.layout.shape[:2], steps.records[:2]
    known = (state >= 0) & (action >= 0) & ~np.isnan(values)
    known &= reading.family.layout.allowed[state, action]
    rows = np.ravel_multi_index((state[known], action[known]), shape)
    sums = [np.bincount(rows, values[known] ** power, shape[0] * shape[1]) for power in range(3)]
    return np.stack(sums, axis=-1).reshape(*shape, 3)


def units(reading: Reading, order: Order, steps: Steps) -> pd.DataFrame:
    """For each unit: its last known `state`, any `stage` and `time`, and the `obstacle` to advising it, if any.

    `under_way` is an action of this step that still awaits its next state, or else -1. This step reaches back for less
    than a period from the log's last time. A unit is `absent` if its rows stopped long before that.
    """
    layout, last, places = reading.family.layout, np.flatnonzero(~order.continued), np.arange(len(order.rows))
    state, action, next_state = steps.records[:3]
    arrived = reading.of_transitions & (next_state >= 0)
    latest = np.where(arrived, next_state, state)
    known = np.maximum.accumulate(np.where(latest >= 0, places, 0))[last]
    current = np.where(order.unit[known] == order.unit[last], latest[known], -1).clip(-1)
    table = pd.DataFrame({"state": current}, pd.Index(order.names, name="id", dtype=object)[order.unit[last]])
    ended = layout.terminal[latest] & (latest >= 0)
    if layout.length:
        begins = np.maximum.accumulate(np.where(np.append(True, (~order.continued | ended)[:-1]), places, 0))
        elapsed = np.cumsum(steps.length) - steps.length
        stage = np.round(elapsed - elapsed[begins]).astype(int) + arrived
        fault = (
            f"it comes more than {layout.length:,} steps into its trajectory; give each episode its own id"
        )
        reading.table.refuse(order.rows[(stage > layout.length) & (not reading.of_transitions)], fault)
        table["stage"], ended = stage[last], ended | (stage >= layout.length)
    if order.times:
        table["time"] = order.times.texts[order.times.codes[order.rows[last]]]
    obstacles = {
        "its last state is missing": latest < 0,
        "its episode has ended": ended,
        "its rows stopped long before the log's end": (absent := _long_ago(reading, order) & ~ended),
        "its last action awaits the next state": ~arrived & (action >= 0) & bool(reading.roles("action")),
    }
    recent = np.ones(len(places), dtype=bool)
    if order.clock and not layout.timed:
        age = order.ticks.max() - order.ticks
        recent = age < reading.options.period.ticks(order.clock) if reading.options.period else age == 0
    pending = ~arrived & (action >= 0) & (state >= 0) & ~ended & recent & bool(reading.roles("action"))
    return table.assign(
        obstacle=np.select([rows[last] for rows in obstacles.values()], list(obstacles), ""),
        under_way=np.where(pending, action, -1)[last],
        absent=absent[last],
    )


def _long_ago(reading: Reading, order: Order) -> np.ndarray:
    """Mark the rows that are older than twice the longest interval in the log, if its times are dates.

    Other times may be each unit's own age. Dates are told from lengths of time by being years after their zero.
    """
    clock, period = order.clock, reading.options.period
    if not (clock and clock.second and clock.ticks.min() > _YEARS * clock.second):
        return np.zeros(len(order.rows), dtype=bool)
    longest = np.diff(clock.ticks)[order.continued[:-1]].max(initial=0)
    longest = max(longest, period.ticks(clock) if period else 0)
    return clock.ticks.max() - clock.ticks > 2.0 * (longest or np.inf)
