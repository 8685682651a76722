"""The base of learners that do not use the prior, and so must be told the rewards."""

import dataclasses
import functools
from typing import Any

import numpy as np

from tsmdp_ppl._base.checks import float_array
from tsmdp_ppl._base.errors import TSMDPError
from tsmdp_ppl._base.precision import float64
from tsmdp_ppl._learners.base import Learner
from tsmdp_ppl._model.batch import map_members
from tsmdp_ppl._model.family import ParametricMDP
from tsmdp_ppl._model.probe import PRIOR_PROBES, tables


def spanning_values(mdp: ParametricMDP) -> tuple[dict[str, np.ndarray], int]:
    """Values that stand for the whole family, and their number: its members, or draws from its prior."""
    return (mdp._finite.values, len(mdp._finite.log_prior)) if mdp.is_finite else (mdp._probed, PRIOR_PROBES)


@float64
def fixed_rewards(mdp: ParametricMDP) -> np.ndarray | None:
    """[S, A], or None if the rewards depend on the parameters."""
    rewards = np.asarray(
        map_members(mdp, "rewards", lambda at: tables(mdp._layout, at)[1], *spanning_values(mdp))
    )
    return rewards[0] if np.ptp(rewards, axis=0).max() <= 1e-12 * np.abs(rewards).max() else None


@dataclasses.dataclass(frozen=True)
class ToldRewards(Learner):
    """`rewards[S, A]` defaults to the model's, if those do not depend on the parameters."""

    rewards: Any = dataclasses.field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rewards is not None:
            table = float_array("rewards", self.rewards)
            if table.shape != self.mdp.allowed.shape or not np.isfinite(table[self.mdp.allowed]).all():
                raise TSMDPError(f"rewards must be finite, with shape [S, A] = {self.mdp.allowed.shape}")
            # As tuples, so that the learner stays immutable and its options can be recorded.
            object.__setattr__(
                self, "rewards", tuple(map(tuple, np.where(self.mdp.allowed, table, 0).tolist()))
            )
        _ = self._rewards

    @functools.cached_property
    def _rewards(self) -> np.ndarray:
        table = fixed_rewards(self.mdp) if self.rewards is None else np.array(self.rewards)
        if table is None:
            raise TSMDPError(
                f"{type(self).__name__} is told the rewards, and this model's depend on its parameters; "
                "pass rewards=truth.rewards, or give a --truth"
            )
        return table

    @property
    def _reward_range(self) -> float:
        return float(np.ptp(self._rewards[self.mdp.allowed])) or 1.0
