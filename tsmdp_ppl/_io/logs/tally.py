"""Adding up a log's steps."""

import functools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tsmdp_ppl._io.logs.amounts import amounts
from tsmdp_ppl._io.logs.order import Order
from tsmdp_ppl._io.logs.reading import Reading
from tsmdp_ppl._io.logs.steps import Steps
from tsmdp_ppl._model.support import possible_slots, why_impossible
from tsmdp_ppl._util.errors import TSMDPError

# For a state that is repeated in continuous time, by whether each row is a transition.
_NO_JUMP = {
    False: ". Each row must follow a jump, unless it is its unit's last or changes the action. If the state was only "
    "inspected now and then, jumps may have been missed, so model it in discrete time",
    True: ". If no jump ended that stay, leave its next state empty, so that its time still counts",
}


def counts(reading: Reading, order: Order, steps: Steps) -> np.ndarray:
    """J. A table may list impossible transitions with a count of zero."""
    family, shape = reading.family, reading.family.layout.shape
    moves = np.array(steps[:3])
    masked = (moves[:2] >= 0).all(axis=0) & ~family.layout.allowed[steps.state, steps.action]
    if not reading.of_transitions and (masked := masked & ~family.layout.terminal[steps.state]).any():
        raise reading.table.error(
            order.rows[masked.argmax()], why_impossible(family, *moves[:, masked.argmax()])
        )
    counted, sizes = np.flatnonzero(steps.count), (*shape[:2], shape[0])
    which, distinct = pd.factorize(np.ravel_multi_index(tuple(moves[:, counted]), sizes))
    state, action, successor = np.unravel_index(distinct, sizes)
    slot = possible_slots(family, state, action, successor)
    if (slot < 0).any():
        at = counted[np.argmax(slot[which] < 0)]
        row, later = order.rows[at], order.rows[at + (not reading.of_transitions)]
        since = f", coming from {reading.table.place(row)}" * bool(later != row)
        hint = reading.unnamed_id(order.rows, at)
        if family.layout.timed and steps.state[at] == steps.next_state[at]:
            hint += _NO_JUMP[reading.of_transitions]
        raise reading.table.error(later, why_impossible(family, *moves[:, at]) + since + hint)
    if np.bincount(which, steps.count[counted]).max(initial=0) > 2**53:
        raise TSMDPError("a transition's counts add up to more than 2^53")
    table = np.zeros(shape, dtype=np.int64)
    table[state, action, slot] = np.bincount(which, steps.count[counted])
    # A fleet's first day has states and no actions yet, and can be advised from the prior.
    # In continuous time, that nothing happened for a while is worth knowing.
    waited = steps.duration is not None and np.nansum(steps.duration) > 0
    if not (table.any() or waited) and "count" not in reading.at and (steps.action >= 0).any():
        rows = ", ".join(
            f"{reason}: {len(places):,}" for reason, places in reading.left_out.items() if len(places)
        )
        cause = (
            f"its rows are {rows}"
            if order.continued.any()
            else "no trajectory has two rows; is the id a row number?"
        )
        raise TSMDPError(f"the log holds no transition: {cause}")
    return table


def times(reading: Reading, steps: Steps) -> np.ndarray | None:
    """T. The time in a unit's last state counts, though no jump has ended it."""
    return None if steps.duration is None else _sums(reading, steps, steps.duration)[..., 1]


def rewards(reading: Reading, order: Order, steps: Steps) -> np.ndarray | None:
    """R, from every row that has a state, an action, and a reward or a cost."""
    present = [role for role in ("reward", "cost") if role in reading.at]
    for role in set(present) - set(
        roles := [role for role in present if role in reading.header.named] or present
    ):
        del reading.at[role]
    try:
        return _sums(reading, steps, _paid(reading, order, steps, roles)) if roles else None
    except TSMDPError as error:
        if roles[0] in reading.header.named:
            raise
        reasons = [reading.give_up(role, error) for role in roles]
        reading.concerns += reasons[:1] * bool(reading.family.program.reward_law)
        return None


def _paid(reading: Reading, order: Order, steps: Steps, roles: Sequence[str]) -> np.ndarray:
    table, total = reading.table, np.zeros(len(order.rows))
    if "count" in reading.at:
        raise TSMDPError(
            f"beside a count, a {roles[0]} could be each step's or the total; give each step its own row"
        )
    if len(roles) > 1 and roles[0] not in reading.header.named:
        raise TSMDPError("there is both a reward and a cost; name one, or name both to take their difference")
    for role in roles:
        column = table.columns[reading.at[role]]
        found = table.convert(column, role, functools.partial(amounts, decimal_point=table.decimal_point))
        total += column.spread(found, np.nan)[order.rows] * (-1 if role == "cost" else 1)
        # An empty cell may mean zero, and leaving those out would bias the mean.
        if (blank := np.isnan(total) & (steps.count > 0)).any() and not reading.skip:
            raise reading.missing(order.rows[blank].min(), role)
    if blank.any() and reading.family.program.reward_law and not (total == 0).any():
        reading.concerns.append(
            f"{blank.sum():,} transitions have no {role}, as on {table.place(order.rows[blank].min())}, and none has "
            f"a {role} of 0. An empty cell is taken as unknown; if it means 0, write that"
        )
    return total


def _sums(reading: Reading, steps: Steps, values: np.ndarray) -> np.ndarray:
    """[S, A, 3]: the count, sum and sum of squares of the `values` that are known."""
    shape = reading.family.layout.shape[:2]
    known = (steps.state >= 0) & (steps.action >= 0) & ~np.isnan(values)
    known &= reading.family.layout.allowed[steps.state, steps.action]
    rows = np.ravel_multi_index((steps.state[known], steps.action[known]), shape)
    sums = [np.bincount(rows, values[known] ** power, shape[0] * shape[1]) for power in range(3)]
    return np.stack(sums, axis=-1).reshape(*shape, 3)


def units(reading: Reading, order: Order, steps: Steps) -> pd.DataFrame:
    """For each unit: its last known `state`, any `stage` and `time`, and the `obstacle` to advising it, if any."""
    layout, last, places = reading.family.layout, np.flatnonzero(~order.continued), np.arange(len(order.rows))
    arrived = reading.of_transitions & (steps.next_state >= 0)
    latest = np.where(arrived, steps.next_state, steps.state)
    known = np.maximum.accumulate(np.where(latest >= 0, places, 0))[last]
    state = np.where(order.unit[known] == order.unit[last], latest[known], -1)
    table = pd.DataFrame(
        {"state": state}, index=pd.Index(order.names, name="id", dtype=object)[order.unit[last]]
    )
    ended = layout.terminal[latest] & (latest >= 0)
    if layout.length:
        begins = np.maximum.accumulate(np.where(np.append(True, (~order.continued | ended)[:-1]), places, 0))
        elapsed = np.cumsum(steps.length) - steps.length
        stage = np.round(elapsed - elapsed[begins]).astype(int) + arrived
        if stage.max() > layout.length and not reading.of_transitions:
            reading.concerns.append(
                f"{reading.table.place(order.rows[np.argmax(stage > layout.length)])} comes more than "
                f"{layout.length:,} steps into its trajectory, so a reset may be counted as a transition; give each "
                "episode its own id"
            )
        table["stage"], ended = stage[last], ended | (stage >= layout.length)
    if order.times:
        table["time"] = order.times.texts[order.times.codes[order.rows[last]]]
    obstacles = {
        "its last state is missing": latest < 0,
        "its episode has ended": ended,
        "its last action awaits the next state": ~arrived
        & (steps.action >= 0)
        & bool(reading.roles("action")),
    }
    return table.assign(obstacle=np.select([rows[last] for rows in obstacles.values()], list(obstacles), ""))
