"""The rewards that a model pays, and whether observed ones contradict them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jax import Array

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._jax.memo import memoized
from tsmdp_ppl._layout.layout import Layout
from tsmdp_ppl._model.batch import map_members
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.probe import PRIOR_PROBES, tables
from tsmdp_ppl._model.program import Member

_FEWEST = 10  # rewards, for their mean to be tested
_STANDARD_ERRORS, _SHARE_OF_RANGE = 5, 0.02


def spanning_values(family: Family) -> tuple[dict[str, np.ndarray], int]:
    """Return values that stand for the whole family, and their number: its members, or draws from its prior."""
    if family.is_finite:
        return family.finite.values, len(family.finite.log_prior)
    return family.prior_values, PRIOR_PROBES


def reward_range(family: Family, values: Mapping[str, Any], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `[S, A]` twice: the lowest and the highest expected reward of each row, over `size` values."""
    rewards = map_members(family, _rewards, values, size)
    return rewards.min(axis=0), rewards.max(axis=0)


def _rewards(layout: Layout, member: Member) -> Array:
    return tables(layout, member)[1]


@memoized
def fixed_rewards(family: Family) -> np.ndarray | None:
    """Return the rewards `[S, A]`, or None if they depend on the parameters."""
    if not family.varies(lambda member: member.rewards).any():
        return family.example().rewards
    low, high = reward_range(family, *spanning_values(family))
    rounding = 1e-12 * (high.max() - low.min()) + 1e-15 * max(high.max(), -low.min())
    return low if (high - low).max() <= rounding else None


def contradiction(layout: Layout, seen: History, low: Any, high: Any, unseen: float = 0) -> str | None:
    """Say where the rewards in `seen` are clearly outside the model's, which lie from `low[S, A]` to `high[S, A]`.

    Each row is tested, and so is each action over all states, since a large model has few visits to any one row.
    A difference of up to `unseen` in a total is put down to a rare prize that has not come yet.
    """
    count, total, squares = np.moveaxis(np.asarray(seen.rewards), -1, 0)
    if seen.times is not None:
        # The model's rewards are for each unit of time, and the observed ones are for each stay.
        stay = seen.times / np.maximum(np.maximum(count, seen.visits), 1)
        low, high = low * stay, high * stay
    mean = total / np.maximum(count, 1)
    scatter = np.maximum(squares - total * mean, 0)
    # A row that has not yet seen its rare cost shows no scatter of its own.
    usual_variance = scatter.sum() / max(1, (count[count > 0] - 1).sum())
    expected = np.where(count > 0, np.clip(mean, low, high), 0.0)
    if seen.times is not None:
        # A stay's length is exponential, so what the model pays for it has a standard deviation of its mean.
        scatter = scatter + np.maximum(count - 1, 0) * expected**2
    slight = _SHARE_OF_RANGE * (high[layout.allowed].max() - low[layout.allowed].min())
    excess = total - count * expected

    def clear(count: np.ndarray, total: np.ndarray, excess: np.ndarray, scatter: np.ndarray) -> np.ndarray:
        """Return the size of each `excess`, or 0 where chance could explain it."""
        error = np.sqrt(count * np.maximum(scatter / np.maximum(count - 1, 1), usual_variance))
        allowance = _STANDARD_ERRORS * error + slight * count + unseen + 1e-9 * abs(total)
        return abs(excess) * ((count >= _FEWEST) & (abs(excess) > allowance))

    sums = count.sum(axis=0), total.sum(axis=0), excess.sum(axis=0)
    between = count * (mean - expected - sums[2] / np.maximum(sums[0], 1)) ** 2
    if (by_row := clear(count, total, excess, scatter)).any():
        state, action = map(int, np.unravel_index(by_row.argmax(), by_row.shape))
        where = f"in {layout.row_label(state, action)}"
        logged, modelled = mean[state, action], expected[state, action]
    elif (by_action := clear(*sums, (scatter + between).sum(axis=0))).any():
        action = int(by_action.argmax())
        logged, modelled = (
            np.average(table[:, action], weights=count[:, action]) for table in (mean, expected)
        )
        where = f"under {layout.action_label(action)}"
    else:
        return None
    return f"{where} they average {logged:.4g}, where it has {modelled + 0:.4g}"
