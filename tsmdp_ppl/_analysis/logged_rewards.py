"""Whether a log's rewards contradict those of a model that does not learn from them."""

import numpy as np

from tsmdp_ppl._analysis.predictive import reward_range
from tsmdp_ppl._analysis.sampling import Draws
from tsmdp_ppl._io.logs.header import option
from tsmdp_ppl._io.logs.reader import Log, details
from tsmdp_ppl._model.family import Family

_DRAWS = 100  # they span the rewards that depend on the parameters
_FEWEST = 10  # rewards, for their mean to be tested
_STANDARD_ERRORS, _SHARE_OF_RANGE = 5, 0.02


def contradiction(family: Family, log: Log, draws: Draws) -> str | None:
    """The message for a refusal, if the logged rewards are clearly not the model's under any of the draws.

    Each row is tested, and so is each action over all states, since a large model has few visits to any one row.
    """
    layout = family.layout
    if log.rewards is None or family.program.reward_law or not log.rewards[..., 0].any():
        return None
    count, total, squares = np.moveaxis(log.rewards, -1, 0)
    picks = draws.picks.ravel()[np.linspace(0, draws.picks.size - 1, _DRAWS).astype(int)]
    low, high = reward_range(family, draws.taken(picks), _DRAWS)
    if log.times is not None:
        # The model's rewards are for each unit of time, and the log's are for each stay.
        stay = log.times / np.maximum(np.maximum(count, log.counts.sum(axis=-1)), 1)
        low, high = low * stay, high * stay
    mean = total / np.maximum(count, 1)
    scatter = np.maximum(squares - total * mean, 0)
    # A row that has not yet seen its rare cost shows no scatter of its own.
    usual_variance = scatter.sum() / max(1, (count[count > 0] - 1).sum())
    expected = np.where(count > 0, np.clip(mean, low, high), 0.0)
    if log.times is not None:
        # A stay's length is exponential, so what the model pays for it has a standard deviation of its mean.
        scatter = scatter + np.maximum(count - 1, 0) * expected**2
    slight = _SHARE_OF_RANGE * (high[layout.allowed].max() - low[layout.allowed].min())
    excess = total - count * expected

    def clear(count: np.ndarray, total: np.ndarray, excess: np.ndarray, scatter: np.ndarray) -> np.ndarray:
        """[...]: the size of each `excess`, or 0 where chance could explain it."""
        error = np.sqrt(count * np.maximum(scatter / np.maximum(count - 1, 1), usual_variance))
        allowance = _STANDARD_ERRORS * error + slight * count + 1e-9 * abs(total)
        return abs(excess) * ((count >= _FEWEST) & (abs(excess) > allowance))

    sums = count.sum(axis=0), total.sum(axis=0), excess.sum(axis=0)
    between = count * (mean - expected - sums[2] / np.maximum(sums[0], 1)) ** 2
    if (by_row := clear(count, total, excess, scatter)).any():
        state, action = map(int, np.unravel_index(by_row.argmax(), by_row.shape))
        where, logged, modelled = (
            f"in {layout.row_label(state, action)}",
            mean[state, action],
            expected[state, action],
        )
    elif (by_action := clear(*sums, (scatter + between).sum(axis=0))).any():
        action = int(by_action.argmax())
        logged, modelled = (
            np.average(table[:, action], weights=count[:, action]) for table in (mean, expected)
        )
        where = f"under {layout.action_label(action)}"
    else:
        return None
    roles = [role for role in details(log).account.used.values() if role in ("reward", "cost")]
    learning = "" if layout.timed else ', or let it learn them with a site "R"'
    return (
        f"the log's rewards are not the model's: {where} they average {logged:.4g}, where it has {modelled + 0:.4g}. "
        f"No decision is made until you say which count. If the log's do, correct the model{learning}. "
        f"If the model's do, read the log with {' and '.join(option(role, None) for role in roles)}"
    )
