"""What became of each row and each column of a log."""

from typing import NamedTuple

import numpy as np

from tsmdp_ppl._io.logs.header import word
from tsmdp_ppl._io.logs.order import Order
from tsmdp_ppl._io.logs.reading import Reading
from tsmdp_ppl._io.logs.steps import Steps


class Account(NamedTuple):
    summary: str
    rows: dict[str, int]  # below the header, by what became of them
    examples: dict[str, str]  # the first place of each kind that is no transition
    above: int  # rows above the header
    used: dict[str, str]  # each title's role
    ignored: list[str]
    unusable: dict[str, str]  # why the column of a role is not used
    concerns: list[str]

    def lines(self) -> list[str]:
        total = sum(self.rows.values())
        width, above = len(f"{total:,}"), f", and {self.above:,} above the header" * (self.above > 0)
        used = (title + f" (as {role})" * (title.lower() != role) for title, role in self.used.items())
        return [
            f"Rows: {total:,}{above}",
            *(
                f"  {count:>{width},}  {reason}"
                + f" (first at {self.examples.get(reason)})" * (reason in self.examples)
                for reason, count in self.rows.items()
            ),
            f"Columns used: {', '.join(used)}",
            f"Columns ignored: {', '.join(self.ignored) or 'none'}",
            *(f"Note: {reason}" for reason in self.unusable.values()),
        ]


def make_account(reading: Reading, order: Order, steps: Steps, times: np.ndarray | None) -> Account:
    table, left_out = (
        reading.table,
        {reason: places for reason, places in reading.left_out.items() if len(places)},
    )
    summary = f"{steps.count.sum():,} transition{'s' * int(steps.count.sum() != 1)}"
    if "id" in reading.at:
        summary += f" of {len(order.names):,} unit{'s' * (len(order.names) > 1)}"
    if times is not None:
        summary += f" in {times.sum():,.6g} units of time"
    if order.clock and order.times:
        first, last = order.rows[[order.clock.ticks.argmin(), order.clock.ticks.argmax()]]
        summary += f", from {order.times.text(first)} to {order.times.text(last)}"
    dropped = sum(
        len(left_out.get(reason, ())) for reason in left_out if reason not in ("empty", "the header again")
    )
    ignored = [
        title or f"column {at + 1}, which has no title"
        for at, title in enumerate(table.titles)
        if at not in reading.at.values() and (title or any(table.columns[at].texts))
    ]
    return Account(
        summary=summary,
        rows={"counted": len(table) - dropped} | {reason: len(places) for reason, places in left_out.items()},
        examples={reason: f"{table.word} {places[0]}" for reason, places in left_out.items()},
        above=int(table.above),
        used={
            table.titles[at]: word(role) for role, at in sorted(reading.at.items(), key=lambda item: item[1])
        },
        ignored=ignored,
        unusable=reading.unusable,
        concerns=reading.concerns,
    )
