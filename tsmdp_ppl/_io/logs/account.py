"""What became of each row and each column of a log."""

from typing import NamedTuple

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._evidence.terms import described, span_weight
from tsmdp_ppl._io.logs.header import word
from tsmdp_ppl._io.logs.order import Order
from tsmdp_ppl._io.logs.reading import Reading


class Account(NamedTuple):
    transitions: int
    summary: str
    rows: dict[str, int]  # below the header, by what became of them
    examples: dict[str, str]  # the first place of each kind that is no transition
    above: int  # rows above the header
    used: dict[str, str]  # each role's title
    ignored: list[str]
    notes: dict[str, str]  # as in a `Reading`

    def lines(self) -> list[str]:
        total = sum(self.rows.values())
        width, above = len(f"{total:,}"), f", and {self.above:,} above the header" * (self.above > 0)
        used = (title + f" (as {role})" * (title.lower() != role) for role, title in self.used.items())
        firsts = {reason: f" (first at {place})" for reason, place in self.examples.items()}
        return [
            f"Rows: {total:,}{above}",
            *(
                f"  {count:>{width},}  {reason}{firsts.get(reason, '')}"
                for reason, count in self.rows.items()
            ),
            f"Columns used: {', '.join(used)}",
            f"Columns ignored: {', '.join(self.ignored) or 'none'}",
            *(f"Note: {note}" for note in self.notes.values()),
        ]


def make_account(reading: Reading, order: Order, seen: History) -> Account:
    table, left_out = (
        reading.table,
        {reason: places for reason, places in reading.left_out.items() if len(places)},
    )
    summary = described(
        seen, f" of {len(order.names):,} unit{'s' * (len(order.names) > 1)}" * ("id" in reading.at)
    )
    if order.clock and order.times:
        first, last = order.rows[[order.ticks.argmin(), order.ticks.argmax()]]
        summary += f", from {order.times.text(first)} to {order.times.text(last)}"
    dropped = sum(
        len(places) for reason, places in left_out.items() if reason not in ("empty", "the header again")
    )
    return Account(
        transitions=int(seen.counts.sum() + span_weight(seen)),
        summary=summary,
        rows={"counted": len(table) - dropped} | {reason: len(places) for reason, places in left_out.items()},
        examples={reason: f"{table.word} {places[0]}" for reason, places in left_out.items()},
        above=int(table.above),
        used={
            word(role): table.titles[at] for role, at in sorted(reading.at.items(), key=lambda item: item[1])
        },
        ignored=reading.unused,
        notes=reading.notes,
    )
