"""`fit`, and the posterior that it returns."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tsmdp_ppl._base.checks import chance, read_only, require_memory, whole_number
from tsmdp_ppl._base.errors import TSMDPError, warn
from tsmdp_ppl._base.precision import float64, to_numpy
from tsmdp_ppl._inference import arviz_bridge, export, loo, sampling
from tsmdp_ppl._inference.check import ModelCheck, check_fit
from tsmdp_ppl._inference.predictive import observed_log_chances, row_probs
from tsmdp_ppl._learners.family_planning import finite_plans, plan_all, policy_gains
from tsmdp_ppl._model.family import ParametricMDP, require_family
from tsmdp_ppl._posteriors.choice import resolve_sampler
from tsmdp_ppl._posteriors.target import ACCEPTANCE


@float64
def fit(
    mdp: ParametricMDP,
    J: ArrayLike,
    *,
    rewards: ArrayLike | None = None,
    draws: int = 1000,
    chains: int = 4,
    seed: int = 0,
    sampler: str = "auto",
    target_accept_prob: float = ACCEPTANCE,
) -> "Posterior":
    """The posterior given the counts `J`, from `read_log`, `mdp.counts` or one seed of `simulate`.

    Args:
        rewards: the statistics R, if the model learns from rewards.
        draws: for each chain, after warm-up.
        sampler, target_accept_prob: as for `TSMDP`. A finite family's draws are independent, and its
            summaries are exact.
    """
    require_family("fit", mdp)
    method, counts = resolve_sampler(mdp, sampler), mdp._checked_counts(J)
    draws, chains = whole_number("draws", draws, low=1), whole_number("chains", chains, low=1)
    seed, acceptance = whole_number("seed", seed), chance("target_accept_prob", target_accept_prob)
    entries = sum(np.prod(shape) for shape in mdp.sites.values())
    require_memory(4.0 * draws * chains * (entries + 8), f"{draws * chains:,} draws", "take fewer")
    statistics = mdp._checked_rewards(rewards)
    task = mdp, counts, statistics, chains, draws, seed
    drawn = sampling.enumerated(*task) if method == "exact" else sampling.sampled(*task, acceptance)
    return Posterior(mdp, counts, statistics, drawn, method, seed)


class Posterior:
    """What the counts say about the parameters, and about what to do. `fit` makes one.

    Attributes:
        samples: `[chain, draw, ...]` for each site.
        mdp, counts: what was fitted.
        sampler: `"exact"` or `"nuts"`.
    """

    def __init__(
        self,
        mdp: ParametricMDP,
        counts: np.ndarray,
        rewards: Any,
        draws: sampling.Draws,
        sampler: str,
        seed: int,
    ) -> None:
        self.mdp, self.counts, self.sampler = mdp, read_only(counts), sampler
        self.samples = draws.taken(draws.picks)
        self._rewards, self._draws, self._seed = rewards, draws, seed

    def summary(self) -> pd.DataFrame:
        """Each parameter's mean, standard deviation and central 95% interval; for NUTS, ESS and R-hat too."""
        rows, weights = {}, self._draws.weights
        for site in self.mdp.sites:
            column = self._draws.values[site]
            r_hat, ess = sampling.convergence(self.samples[site])
            for at in np.ndindex(column.shape[1:]):
                entry = column[:, *at]
                mean = weights @ entry
                low, high = np.quantile(entry, [0.025, 0.975], weights=weights, method="inverted_cdf")
                row = {"mean": mean, "sd": np.sqrt(weights @ (entry - mean) ** 2), "2.5%": low, "97.5%": high}
                mixing = {"ess": ess[at], "r_hat": r_hat[at]} if self.sampler == "nuts" else {}
                rows[f"{site}{list(at) or ''}"] = row | mixing
        return pd.DataFrame.from_dict(rows, orient="index")

    def action_probabilities(self) -> np.ndarray:
        """[S, A]: the probability that each action is optimal. Tied actions all count, so a row can exceed 1."""
        return np.minimum(np.einsum("n,nsa->sa", self._draws.weights, self._plans.optimal), 1)

    def optimal_gains(self) -> np.ndarray:
        """[chain, draw]: the optimal gain from the start state, under each draw."""
        return self._plans.gain[self._draws.picks]

    def likeliest_policy(self) -> tuple[np.ndarray, float]:
        """The policy `[S]` that is most probably the optimal one, and that probability."""
        policies, which = np.unique(self._plans.policy, axis=0, return_inverse=True)
        mass = np.bincount(which.ravel(), weights=self._draws.weights)
        return policies[mass.argmax()], min(float(mass.max()), 1.0)

    def losses(self, policy: ArrayLike) -> np.ndarray:
        """[chain, draw]: the optimal gain less the gain of `policy[S]`, from the start state, under each draw."""
        return self._losses(policy)[self._draws.picks]

    def expected_loss(self, policy: ArrayLike) -> float:
        """The posterior mean of `losses`: the reward per step that `policy[S]` is expected to give up."""
        return float(self._draws.weights @ self._losses(policy))

    @float64
    def check(self, *, level: float = 0.05) -> ModelCheck:
        """A posterior predictive test of the model, overall and for each state and action."""
        index = self._draws.picks.ravel()
        if not 2 / (1 + len(index)) < level < 1:
            raise TSMDPError(
                f"level must be under 1 and, with {len(index)} draws, over {2 / (1 + len(index)):.2g}"
            )
        index = index[:: max(1, len(index) // max(1000, int(20 / level)))]
        probs = row_probs(self.mdp, self._draws.taken(index), len(index), self.counts.any(axis=-1))
        return check_fit(self.mdp._layout, self.counts, probs, level, np.random.default_rng([self._seed, 2]))

    @float64
    def loo(self) -> loo.Loo:
        """Cross-validation that leaves out one transition at a time."""
        if not self.counts.any():
            raise TSMDPError("loo needs at least one transition to leave out")
        observed = observed_log_chances(self.mdp, self._draws.values, len(self._draws.weights), self.counts)
        if self.sampler == "exact":
            return loo.from_members(*observed, sampling.log_prior_given_rewards(self.mdp, self._rewards))
        return loo.from_draws(*observed)

    @float64
    def to_arviz(
        self, *, dims: Mapping[str, Sequence[str]] | None = None, coords: Mapping[str, Any] | None = None
    ) -> Any:
        """An `InferenceData` under ArviZ 0.23, and a `DataTree` under ArviZ 1.

        Args:
            dims: names for a site's axes, as in `{"up": ["action"]}`.
            coords: labels along such axes. Those of `"state"` and `"action"` are known.
        """
        size = self._draws.picks.size
        require_memory(
            2.0 * size * self.counts.size, f"the replicated counts of {size:,} draws", "take fewer"
        )
        return arviz_bridge.container(
            export.groups(self.mdp, self.counts, self._draws, self._seed, dims or {}, coords or {})
        )

    def __repr__(self) -> str:
        chains, draws = self._draws.picks.shape
        how = "exact" if self.sampler == "exact" else f"NUTS, {chains} chains of {draws:,} draws"
        formats = {"ess": "{:,.0f}".format, "r_hat": "{:.3f}".format}
        table = self.summary().to_string(float_format="{:.4g}".format, formatters=formats, max_rows=60)
        return f"Posterior of {self.mdp.name}\n{self.counts.sum():,} transitions; {how}\n{table}"

    @functools.cached_property
    @float64
    def _plans(self) -> Any:
        weights = self._draws.weights
        exactly = self.sampler == "exact"
        plans = to_numpy(
            finite_plans(self.mdp) if exactly else plan_all(self.mdp, self._draws.values, len(weights))
        )
        if (share := weights @ plans.unverified) > 1e-9:
            warn(
                f"under {share:.2%} of the posterior, the chain mixes too slowly and the policy "
                "could not be verified as optimal; keep the prior away from such values"
            )
        return plans

    @float64
    def _losses(self, policy: ArrayLike) -> np.ndarray:
        checked = self.mdp._layout.checked_policies("policy", policy, ndim=1)
        gains = policy_gains(self.mdp, checked, self._draws.values, len(self._draws.weights))
        return np.where(np.all(self._plans.policy == checked, axis=1), 0.0, self._plans.gain - gains)
