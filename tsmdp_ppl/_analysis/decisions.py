"""What policies are worth under a posterior, from any mix of start states."""

import functools
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import csgraph

from tsmdp_ppl._analysis.sampling import Draws
from tsmdp_ppl._io.logs.reader import shares
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.layout import Layout, row_fault
from tsmdp_ppl._model.support import possible
from tsmdp_ppl._planning.dead_ends import misfit
from tsmdp_ppl._planning.members import finite_plans, plan_all, policy_gains
from tsmdp_ppl._planning.solve import solve_quietly
from tsmdp_ppl._util.checks import first, float_array
from tsmdp_ppl._util.errors import TSMDPError, warn
from tsmdp_ppl._util.precision import float64, to_numpy


class Decisions:
    """N is the number of weighted parameter values in `draws`. Weights `[S]` are on start states, and sum to 1."""

    def __init__(self, family: Family, counts: np.ndarray, draws: Draws, *, enumerated: bool) -> None:
        self.family, self.visits, self.draws = family, counts.sum(axis=-1), draws
        self._moves, self._enumerated = possible(family) | (counts > 0), enumerated

    @functools.cached_property
    @float64
    def plans(self) -> Any:
        family, weights = self.family, self.draws.weights
        plans = to_numpy(
            finite_plans(family) if self._enumerated else plan_all(family, self.draws.values, len(weights))
        )
        require_verified(family, self.draws.values, weights, np.asarray(plans.verified))
        return plans

    @functools.cached_property
    def probabilities(self) -> np.ndarray:
        """[S, A], after any axis of stages: the probability that each action is optimal."""
        return np.minimum(np.einsum("n,n...->...", self.draws.weights, self.plans.optimal), 1)

    @functools.cached_property
    def groups(self) -> np.ndarray:
        """[S]: each state's group. No transition leads from one group to another."""
        layout = self.family.layout
        return csgraph.connected_components(
            layout.graph(self._moves & ~layout.terminal[:, None, None]), connection="weak"
        )[1]

    @property
    def usual_weights(self) -> np.ndarray:
        """Where the process starts, if the model says more than one state or has episodes; else the log's visits."""
        layout, visits = self.family.layout, self.visits.sum(axis=1)
        if layout.start_probs is None and not layout.episodic:
            if visits.any():
                return visits / visits.sum()
            if self.groups.any():
                return np.full(len(visits), 1 / len(visits))
        return layout.start_weights

    def likeliest(self) -> tuple[np.ndarray, float]:
        policies, which = np.unique(self.plans.policy, axis=0, return_inverse=True)
        mass = np.bincount(which.ravel(), weights=self.draws.weights)
        return policies[mass.argmax()], min(float(mass.max()), 1.0)

    def weights(self, given: ArrayLike | None) -> np.ndarray:
        """A user's, checked, or the start's. It warns if the gains from there may not be what the user wants."""
        layout = self.family.layout
        for concern in (self._ending, given is None and self._apart):
            if concern:
                warn(concern)
        if given is None:
            return layout.start_weights
        weights = float_array("weights", layout.states.in_order("weights", given, 0))
        if weights.shape != layout.shape[:1]:
            raise TSMDPError(f"weights must have shape [S] = {layout.shape[:1]}, not {weights.shape}")
        if not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
            raise TSMDPError("weights must be finite and at least 0, and not all 0")
        return weights / weights.sum()

    @float64
    def gains(self, policy: np.ndarray) -> np.ndarray:
        """[N, S], of a policy from `checked_policy`."""
        gains = policy_gains(self.family, policy, self.draws.values, len(self.draws.weights))
        if policy.dtype.kind == "f":
            return gains
        # So that an optimal policy loses exactly nothing.
        optimal = (self.plans.policy == policy).reshape(len(gains), -1).all(axis=1)
        return np.where(optimal[:, None], self.plans.gains, gains)

    def best_gains(self, weights: np.ndarray) -> np.ndarray:
        """[N, S]: those of each draw's best policy. In a policy class, which is best depends on the `weights`."""
        layout, best = self.family.layout, self.plans.gains
        for policy in () if layout.policies is None or weights is layout.start_weights else layout.policies:
            gains = self.gains(policy)
            best = np.where((weighted(gains, weights) > weighted(best, weights))[:, None], gains, best)
        return best

    def practice(self, policy: np.ndarray) -> np.ndarray:
        """[S, A]: the log's shares of the actions, and where it shows none, those of a `policy` over its stages."""
        own = np.atleast_2d(policy)[..., None] == np.arange(self.visits.shape[1])
        return shares(self.visits, own.sum(axis=0))

    def losses(self, policy: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """[N]"""
        best = weighted(self.best_gains(weights), weights)
        losses, seen = best - weighted(self.gains(policy), weights), self.visits.any(axis=1)
        if (
            seen.any()
            and not seen.all()
            and np.array_equal(policy, shares(self.visits, self.family.layout.allowed))
        ):
            least = self.mean(best - weighted(self.gains(self.practice(self.likeliest()[0])), weights))
            if self.mean(losses) > 1.25 * least + 1e-9 * abs(self.mean(best)):
                warn(
                    f"the log shows no action in {self.family.layout.states_label(~seen)}, where log.policy acts at "
                    f"random. If it acted well there, its expected loss would be {least:.3g} and not "
                    f"{self.mean(losses):.3g}; recommend().saving claims nothing for such states"
                )
        return losses

    def mean(self, values: np.ndarray) -> Any:
        """Over the posterior, of `values[N, ...]`."""
        return weighted(values.T, self.draws.weights).T

    @functools.cached_property
    def _ending(self) -> str | None:
        heaviest = self.draws.weights.argmax()
        return misfit(self.family.at(self.draws.taken(heaviest)), self.plans.gain[heaviest])

    @functools.cached_property
    def _apart(self) -> str | None:
        layout = self.family.layout
        if not (beyond := self.visits.sum(axis=1) * ~layout.reachable(self._moves)).any():
            return None
        return (
            f"{beyond.sum():,} of the {self.visits.sum():,} transitions begin out of the start state's reach, as in "
            f"{layout.state_label(beyond.argmax())}. Gains and losses are measured from "
            f"{layout.state_label(layout.start_state)} alone, so they say nothing of those states; give weights= for "
            "the start states, or use recommend(), which reports each separate group"
        )


def weighted(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The sum along the last axis. What has no weight counts for nothing, even if it is infinite."""
    return values[..., weights > 0] @ weights[weights > 0]


def require_verified(
    family: Family, values: dict[str, Any], weights: np.ndarray, verified: np.ndarray
) -> None:
    if (share := weights @ ~verified) > 1e-9:
        if family.layout.open_ended:
            worst = np.argmax(weights * ~verified)
            solve_quietly(
                family.at({site: column[worst] for site, column in values.items()})
            )  # names the cause
        warn(
            f"under {share:.2%} of the posterior, the chain mixes too slowly and the policy "
            "could not be verified as optimal; keep the prior away from such values"
        )


def checked_policy(layout: Layout, policy: Any) -> np.ndarray:
    """A user's policy: the indices of its actions or, if it is stochastic, their chances `[S, A]` as floats."""
    if isinstance(policy, pd.DataFrame) and not layout.actions.are_columns_of(policy):
        policy = np.asarray(
            policy if policy.shape == layout.policy_shape else layout.in_order("policy", policy, 0)
        )
    table = np.asarray(policy) if isinstance(policy, list | tuple) and np.ndim(policy[:1]) == 2 else policy
    # A policy by stage can have the same shape, but it holds whole numbers.
    kinds = "f" if layout.policy_shape == layout.allowed.shape else "biuf"
    if (
        getattr(table, "shape", ()) != layout.allowed.shape
        or getattr(table, "dtype", np.dtype("O")).kind not in kinds
    ):
        return layout.checked_policies("policy", policy, ndim=1)
    chances = float_array("policy", table)
    if fault := row_fault(chances, True):
        raise TSMDPError(f"the policy's chances in {layout.state_label(*fault[0])} {fault[1]}")
    if (masked := (chances > 0) & ~layout.allowed).any():
        raise TSMDPError(f"policy takes an action that is not allowed: {layout.row_label(*first(masked))}")
    chances = np.maximum(chances, 0)
    return chances / chances.sum(axis=1, keepdims=True)
