"""The evidence in a `Log`, or in a user's tables. `fit` and `Agent` take either."""

from collections.abc import Mapping
from typing import Any

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._io.logs.header import option
from tsmdp_ppl._io.logs.reader import Log, details, require_read_for
from tsmdp_ppl._model.data import checked_history
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.paid_rewards import contradiction, reward_range
from tsmdp_ppl._model.visibility import require_learnable
from tsmdp_ppl._util.errors import TSMDPError


def history_of(family: Family, given: Any, rewards: Any, times: Any) -> History:
    """Return the checked history of a `Log`, a `History` or counts, with any statistics that were given beside them."""
    require_learnable(family)
    if isinstance(given, History):
        if rewards is not None or times is not None:
            raise TSMDPError("a History holds its own rewards and times, so leave out rewards= and times=")
        spans = given.spans and given.spans._replace(
            records=given.spans.records._replace(since=0 * given.spans.records.since)
        )
        return checked_history(family, given.counts, given.rewards, given.times, spans)
    if isinstance(given, Log):
        require_read_for(given, family.layout)
        if times is not None:
            raise TSMDPError("a Log holds its own times, so leave out times=")
        if family.program.reward_law and rewards is None and (rewards := given.rewards) is None:
            raise TSMDPError(
                "this model learns from rewards, so the log needs a column 'reward' or 'cost'; name one with "
                f"{option('cost', 'NAME')}, or give rewards="
            )
        seen = details(given).history
        return checked_history(family, seen.counts, rewards, seen.times, seen.spans)
    return checked_history(family, given, rewards, times)


def objection(family: Family, log: Any, values: Mapping[str, Any], size: int) -> str | None:
    """Return the message for a refusal, if this is a `Log` whose rewards are not the model's at any of the values."""
    if not isinstance(log, Log) or log.rewards is None or family.program.reward_law or not log.rewards.any():
        return None
    if not (found := contradiction(family.layout, details(log).history, *reward_range(family, values, size))):
        return None
    roles = [role for role in details(log).account.used if role in ("reward", "cost")]
    learning = "" if family.layout.timed else ', or let it learn them with a site "R"'
    return (
        f"the log's rewards are not the model's: {found}. No decision is made until you say which count. "
        f"If the log's do, correct the model{learning}. "
        f"If the model's do, read the log with {' and '.join(option(role, None) for role in roles)}"
    )
