"""The base of learners that do not use the prior, and so must be told the rewards."""

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._jax.memo import memoized
from tsmdp_ppl._learners.base import Learner
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.mdp import layout_of, require_average
from tsmdp_ppl._model.paid_rewards import fixed_rewards
from tsmdp_ppl._model.support import conceivable, possible
from tsmdp_ppl._model.visibility import SlotRewards, slot_rewards
from tsmdp_ppl._parametric import family_of
from tsmdp_ppl._util.checks import float_array
from tsmdp_ppl._util.errors import TSMDPError


@dataclasses.dataclass(frozen=True)
class KnownRewards(Learner):
    """By default, or with `rewards="truth"`, each seed of a simulation is told its own truth's rewards.

    An agent has no truth. It is told the model's, and needs `rewards[S, A]` if those depend on the parameters.
    But if what the model observes tells what each step paid, the default is to be told only that, as `TSMDP` is.
    """

    rewards: Any = dataclasses.field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.rewards, str):
            if self.rewards != "truth":
                raise TSMDPError(f'rewards must be a table [S, A] or "truth", not {self.rewards!r}')
        elif self.rewards is not None:
            table = float_array("rewards", layout_of(self.mdp).in_order("rewards", self.rewards))
            if table.shape != self.mdp.allowed.shape or not np.isfinite(table[self.mdp.allowed]).all():
                raise TSMDPError(f"rewards must be finite, with shape [S, A] = {self.mdp.allowed.shape}")
            # As tuples, so that the learner stays immutable and its options can be recorded.
            object.__setattr__(
                self, "rewards", tuple(map(tuple, np.where(self.mdp.allowed, table, 0).tolist()))
            )
        _ = self._known_rewards

    @functools.cached_property
    def _known_rewards(self) -> np.ndarray | None:
        if needs_truth(self):
            return None
        if paid := told_slot_rewards(self):
            return paid.flow
        return fixed_rewards(family_of(self.mdp)) if self.rewards is None else np.array(self.rewards)

    def _told(self, state: Any, rewards: np.ndarray) -> Any:
        return state._replace(rewards=np.where(self.mdp.allowed, rewards, 0)) if needs_truth(self) else state

    def _require_plain_average(self) -> None:
        family_of(self.mdp, "a learner")
        require_average(name := type(self).__name__, self.mdp)
        if self.mdp.policies is not None:
            raise TSMDPError(f"{name} cannot keep to a restricted policy class; use PolicyUCB or PSRL")

    def _rewards(self, state: Any) -> tuple[Array, Array]:
        """Return the rewards `[S, A]` without any `_lumps`, and the range of all rewards."""
        if paid := told_slot_rewards(self):
            return jnp.asarray(paid.flow), jnp.asarray(_paid_range(family_of(self.mdp)))
        table = jnp.asarray(state.rewards if needs_truth(self) else self._known_rewards)
        span = table.max(where=self.mdp.allowed, initial=-np.inf) - table.min(
            where=self.mdp.allowed, initial=np.inf
        )
        return table, jnp.where(span > 0, span, 1.0)

    @property
    def _lumps(self) -> Any:
        """`[S, A, K]`: what a step pays besides, by its slot, or None. The learner must estimate how often that is."""
        return paid.lumps if (paid := told_slot_rewards(self)) else None

    def _successors(self, history: History) -> Any:
        """Return `[S, A, K]`: those that the model was seen to allow, and any rarer ones that have occurred."""
        known = possible(family := family_of(self.mdp))
        return known if (known == conceivable(family)).all() else known | (history.counts > 0)


def needs_truth(learner: Learner) -> bool:
    if not isinstance(learner, KnownRewards):
        return False
    return (
        fixed_rewards(family_of(learner.mdp)) is None and not told_slot_rewards(learner)
        if learner.rewards is None
        else learner.rewards == "truth"
    )


def told_slot_rewards(learner: KnownRewards) -> SlotRewards | None:
    family = family_of(learner.mdp)
    return slot_rewards(family) if learner.rewards is None and fixed_rewards(family) is None else None


@memoized
def _paid_range(family: Family) -> float:
    """In continuous time, lumps are taken at the rates of some member."""
    paid: Any = slot_rewards(family)
    rates: Any = family.example().rates if family.layout.timed else np.ones((1, 1))
    return float(np.ptp((paid.flow[..., None] + paid.lumps * rates[..., None])[conceivable(family)])) or 1.0


def holding_posterior(history: History) -> tuple[Array, Array]:
    """Return `[S, A]`: the shape and rate of a Gamma law for each row's rate of jumps, in continuous time.

    The prior is one jump after the mean wait over all rows, so that the unit of time does not matter.
    """
    total = history.times.sum()
    usual = jnp.where(total > 0, total / jnp.maximum(history.visits.sum(), 1), 1.0)
    return 1.0 + history.visits, usual + history.times
