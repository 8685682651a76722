"""What policies are worth under a posterior, from any mix of start states."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csgraph

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._jax.trees import picked
from tsmdp_ppl._layout.alignment import aligned
from tsmdp_ppl._model.family import Family, row
from tsmdp_ppl._model.mdp import describe
from tsmdp_ppl._model.practice import DRAWS, expected_visits, shares
from tsmdp_ppl._model.support import conceivable, possible
from tsmdp_ppl._planning.dead_ends import misfit
from tsmdp_ppl._planning.evaluation import weighted
from tsmdp_ppl._planning.many import SUBSAMPLE, Members, Plans, batch_planner, finite_plans
from tsmdp_ppl._planning.solve import solve_quietly
from tsmdp_ppl._sampling.posterior import Draws
from tsmdp_ppl._util.checks import float_array
from tsmdp_ppl._util.errors import TSMDPError

_NEGLIGIBLE = 1e-9  # a share of the posterior
_PLANNING_WORK, _FEWEST_DRAWS = (
    4e8,
    400,
)  # the first is in numbers held, and takes about a quarter of a minute


class Decisions:
    """N is the number of weighted parameter values in `draws`. Weights `[S]` are on start states, and sum to 1.

    An `objection` is a reason why the model's rewards cannot be planned with. Every decision is then refused.
    With `factors`, what is planned for is the sum of the reward and of some measures, each times its factor.
    """

    def __init__(
        self,
        family: Family,
        history: History,
        draws: Draws,
        *,
        enumerated: bool,
        objection: str | None,
        factors: Mapping[str, float] | None = None,
    ) -> None:
        self.family, self.history, self.draws, self._enumerated = family, history, draws, enumerated
        self._moves: Any = (
            possible(family) | (history.counts > 0) if history.spans is None else conceivable(family)
        )
        self._objection, self._factors = objection, factors
        self._lasting: set[bytes] = set()

    def among(self, length: int | None) -> "Decisions":
        """Return the decisions under so many draws of each chain. By default, that is all unless the model is large."""
        chains, most = self.draws.picks.shape
        if self._enumerated:
            return self
        if length is None:
            affordable = _PLANNING_WORK / batch_planner(self.family).numbers_held
            length = math.ceil(max(affordable, _FEWEST_DRAWS) / chains)
        if length >= most:
            return self
        return self._with(self.draws.thinned(length), self._factors)

    def priced(self, factors: Mapping[str, float]) -> "Decisions":
        return self._with(self.draws, factors)

    def at_prices(self, prices: Mapping[str, float]) -> "Decisions":
        """Return the decisions in which each of these measures costs its price."""
        factors = {"reward": 1.0} | {name: -price for name, price in prices.items()}
        return self.priced(factors) if any(prices.values()) else self

    def _with(self, draws: Draws, factors: Mapping[str, float] | None) -> "Decisions":
        return Decisions(
            self.family,
            self.history,
            draws,
            enumerated=self._enumerated,
            objection=self._objection,
            factors=factors,
        )

    @functools.cached_property
    def visits(self) -> np.ndarray:
        """[S, A]: the steps that were taken from each row. Those that went unseen are expected numbers."""
        return expected_visits(self.family, self.history, self.draws.spread(DRAWS))

    @functools.cached_property
    def members(self) -> Members:
        return Members(self.family, self.draws.values, len(self.draws.weights), self._factors)

    def members_at(self, index: np.ndarray) -> Members:
        return Members(self.family, self.draws.taken(index), len(index), self._factors)

    def subsample(self, most: int = SUBSAMPLE) -> tuple[np.ndarray, np.ndarray]:
        """Return some of the draws and their shares: the `most` heaviest if those are nearly all, or a spread."""
        weights = self.draws.weights
        heaviest = np.argsort(-weights)[:most]
        if weights[heaviest].sum() > 1 - 1e-9:
            return heaviest, weights[heaviest]
        marks = (np.arange(SUBSAMPLE) + 0.5) / SUBSAMPLE
        return np.searchsorted(np.cumsum(weights), marks), np.full(SUBSAMPLE, 1 / SUBSAMPLE)

    @functools.cached_property
    def plans(self) -> Any:
        """The `Plans` of all the draws."""
        is_stored = self._enumerated and not self._factors
        planned = functools.partial(finite_plans, self.family) if is_stored else self.members.plans
        return self._verified(self.draws.values, self.draws.weights, planned)

    def plans_at(self, index: np.ndarray, weights: np.ndarray) -> Any:
        """Return the `Plans` of some weighted draws, with their advantages."""
        return self._verified(
            self.draws.taken(index), weights, lambda: self.members_at(index).plans(advantages=True)
        )

    def mean_advantages(self) -> np.ndarray:
        """Return `[S, A]`, after any axis of stages: the posterior mean of what each action gains on the best."""
        index, shares = self.subsample()
        return weighted(self.plans_at(index, shares).advantages.T, shares).T

    def drawn_advice(self, index: np.ndarray, place: tuple[np.ndarray, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Return the best action `[N]` and the advantages `[N, A]` under N draws, each at its own stage and state."""
        distinct, which = np.unique(index, return_inverse=True)
        actions, advantages = (
            np.zeros(len(index), dtype=int),
            np.zeros((len(index), self.family.layout.shape[1])),
        )
        for start in range(0, len(distinct), SUBSAMPLE):
            some, own = distinct[start : start + SUBSAMPLE], (which >= start) & (which < start + SUBSAMPLE)
            plans, at = self.plans_at(some, np.full(len(some), 1 / len(some))), (which - start, *place)
            actions[own], advantages[own] = picked((plans.policy, plans.advantages), picked(at, own))
        return actions, advantages

    def require_no_objection(self) -> None:
        if self._objection:
            raise TSMDPError(self._objection)

    @float64
    def _verified(self, values: dict[str, Any], weights: np.ndarray, planned: Callable[[], Plans]) -> Any:
        """Return the `Plans` of some weighted draws, or raise an error where `solve` would. `planned` makes them."""
        family, layout = self.family, self.family.layout
        self.require_no_objection()
        may_end = layout.terminal.any() or layout.policies is not None
        if may_end and (fault := misfit(family.at(row(values, weights.argmax())))):
            raise TSMDPError(fault)
        _require_verified(family, values, weights, plans := planned())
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
        if layout.start_probs is None and layout.episodic:
            self._require_one_group(visits)
        if layout.start_probs is None and not layout.episodic:
            if visits.any():
                return visits / visits.sum()
            if self.groups.any():
                return np.full(len(visits), 1 / len(visits))
        return layout.start_weights

    def likeliest(self) -> tuple[np.ndarray, float]:
        policies, which = np.unique(self.plans.policy, axis=0, return_inverse=True)
        mass = np.bincount(which.ravel(), weights=self.draws.weights)
        return self.family.layout.actions.marked(policies[mass.argmax()]), min(float(mass.max()), 1.0)

    def weights(self, given: ArrayLike | None) -> np.ndarray:
        """Check a user's weights. The default is the start, unless the usual weights lie partly out of its reach."""
        layout = self.family.layout
        if given is None:
            usual = self.usual_weights
            beyond = usual[~layout.reachable(self._moves)].any()
            return self._require_lasting(usual if beyond else layout.start_weights)
        weights = float_array("weights", aligned("weights", given, [layout.states], 0))
        if weights.shape != layout.shape[:1]:
            raise TSMDPError(f"weights must have shape [S] = {layout.shape[:1]}, not {weights.shape}")
        if not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
            raise TSMDPError("weights must be finite and at least 0, and not all 0")
        return self._require_lasting(weights / weights.sum())

    @float64
    def evaluate(self, policy: np.ndarray) -> np.ndarray:
        """Return `[N, S]`: the gains or the values of a policy from `checked_policy`."""
        worth = self.members.evaluate(policy)
        if policy.dtype.kind == "f":
            return worth
        # So that an optimal policy loses exactly nothing.
        optimal = (self.plans.policy == policy).reshape(len(worth), -1).all(axis=1)
        return np.where(optimal[:, None], self.plans.values, worth)

    def best_values(self, weights: np.ndarray) -> np.ndarray:
        """Return `[N, S]`: the values of each draw's best policy. In a policy class, that depends on the `weights`."""
        layout, best = self.family.layout, self.plans.values
        for policy in () if layout.policies is None or weights is layout.start_weights else layout.policies:
            worth = self.evaluate(policy)
            best = np.where((weighted(worth, weights) > weighted(best, weights))[:, None], worth, best)
        return best

    def practice(self, policy: np.ndarray) -> np.ndarray:
        """Return `[S, A]`: the log's shares of the actions or, where it shows none, those of `policy`'s stages."""
        if policy.dtype.kind == "f":
            return shares(self.visits, policy)
        own = np.atleast_2d(policy)[..., None] == np.arange(self.visits.shape[1])
        return shares(self.visits, own.sum(axis=0))

    def losses(self, policy: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return `[N]`: what the policy gives up under each draw."""
        best = weighted(self.best_values(weights), weights)
        losses, seen = best - weighted(self.evaluate(policy), weights), self.visits.any(axis=1)
        if seen.any() and not seen.all() and self.acts_at_random(policy, seen):
            least = self.mean(best - weighted(self.evaluate(self.practice(self.likeliest()[0])), weights))
            if self.mean(losses) > 1.05 * least + 1e-9 * abs(self.mean(best)):
                layout = self.family.layout
                raise TSMDPError(
                    f"the log shows no action in {layout.states_label(~seen & ~layout.terminal)}, so log.policy "
                    f"acts at random there, and its expected loss is {self.mean(losses):.3g} where acting well would "
                    f"make it {least:.3g}. Put the real practice in those rows of the policy, or use "
                    "recommend().saving, which claims nothing for such states"
                )
        return losses

    def mean(self, values: np.ndarray) -> Any:
        """Return the posterior mean of `values[N, ...]`."""
        return weighted(values.T, self.draws.weights).T

    def acts_at_random(self, policy: np.ndarray, seen: Any) -> bool:
        """Tell whether this is `log.policy`. Its shares of any unseen steps are a little other than ours."""
        own = shares(self.visits, self.family.layout.allowed)
        slack = 0.05 * seen[:, None] * (self.history.spans is not None)
        return policy.shape == own.shape and bool(np.all(abs(policy - own) <= slack))

    def _require_lasting(self, weights: np.ndarray) -> np.ndarray:
        """Return the weights, unless from there the best policies end for good even under a hopeful draw."""
        if not self.family.layout.criterion and (key := weights.tobytes()) not in self._lasting:
            order = np.argsort(weighted(self.plans.values, weights))
            hopeful = order[np.searchsorted(np.cumsum(self.draws.weights[order]), 0.95)]
            if fault := misfit(
                self.family.at(self.draws.taken(hopeful)), self.plans.values[hopeful], weights
            ):
                raise TSMDPError(fault)
            self._lasting.add(key)
        return weights

    def _require_one_group(self, visits: np.ndarray) -> None:
        """Refuse a log with episodes that have nothing but their end in common with those from the start state."""
        layout = self.family.layout
        inner = self._moves & ~layout.terminal[:, None, None] & ~layout.terminal[layout.next_states]
        groups = csgraph.connected_components(layout.graph(inner), connection="weak")[1]
        if (apart := visits * ((groups != groups[layout.start_state]) & ~layout.terminal)).any():
            raise TSMDPError(
                f"the model's episodes all begin in {layout.state_label(layout.start_state)}, but {apart.sum():,.0f} "
                f"of the {visits.sum():,.0f} transitions are in separate groups of states, as in "
                f"{layout.state_label(apart.argmax())}; say where episodes begin, with the model's start_probs= or "
                "with weights="
            )


def _require_verified(family: Family, values: dict[str, Any], weights: np.ndarray, plans: Plans) -> None:
    def solve_at(draw: Any) -> None:
        try:
            solve_quietly(family.at(row(values, draw)))
        except TSMDPError as error:
            raise TSMDPError(f"at the posterior's draw {describe(row(values, draw))}, {error}") from None

    if (share := weights @ ~plans.verified) > _NEGLIGIBLE:
        solve_at(worst := np.argmax(weights * ~plans.verified))  # which names the cause, if it fails too
        raise TSMDPError(
            f"under {share:.2%} of the posterior, as at {describe(row(values, worst))}, the policy could not be "
            "verified as optimal, because float64 cannot rank the actions; keep the prior away from such values"
            + ", or use a lower discount"
            * (family.layout.discount < 1)
        )
    if family.layout.open_ended:
        # A free loop can beat every way of ending only where ending costs something, and a second action is tied.
        suspects = np.asarray(plans.optimal & (plans.values < 0)[..., None])
        draws = np.flatnonzero((suspects.sum(axis=-1) > 1).any(axis=-1) & (weights > _NEGLIGIBLE))
        for draw in {suspects[draw].tobytes(): draw for draw in draws}.values():
            solve_at(draw)
