"""The evidence in a `Log`, or in a user's tables. `fit` and `Agent` take either."""

from collections.abc import Mapping
from typing import Any

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._io.logs.header import option
from tsmdp_ppl._io.logs.reader import Log, details, require_read_for
from tsmdp_ppl._model.data import checked_history
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.paid_rewards import contradiction, reward_range
from tsmdp_ppl._util.errors import TSMDPError


def history_of(family: Family, given: Any, rewards: Any, times: Any) -> History:
    """Return the checked history of a `Log` or of counts, with any statistics that were given beside them."""
    if isinstance(given, Log):
        require_read_for(given, family.layout)
        if times is not None:
            raise TSMDPError("a Log holds its own times, so leave out times=")
        if family.program.reward_law and rewards is None and (rewards := given.rewards) is None:
            raise TSMDPError(
                "this model learns from rewards, so the log needs a column 'reward' or 'cost'; name one with "
                f"{option('cost', 'NAME')}, or give rewards="
            )
        times, given = given.times, given.counts
    return checked_history(family, given, rewards, times)


def objection(family: Family, log: Any, values: Mapping[str, Any], size: int) -> str | None:
    """Return the message for a refusal, if this is a `Log` whose rewards are not the model's at any of the values."""
    if not isinstance(log, Log) or log.rewards is None or family.program.reward_law or not log.rewards.any():
        return None
    seen = History._make([log.counts, log.counts.sum(axis=-1), log.rewards, log.times])
    if not (found := contradiction(family.layout, seen, *reward_range(family, values, size))):
        return None
    roles = [role for role in details(log).account.used.values() if role in ("reward", "cost")]
    learning = "" if family.layout.timed else ', or let it learn them with a site "R"'
    return (
        f"the log's rewards are not the model's: {found}. No decision is made until you say which count. "
        f"If the log's do, correct the model{learning}. "
        f"If the model's do, read the log with {' and '.join(option(role, None) for role in roles)}"
    )
