"""`fit`, and the posterior that it returns."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from tsmdp_ppl._decisions import advice, forecast, recommendation
from tsmdp_ppl._decisions.crew import Crew
from tsmdp_ppl._decisions.decisions import Decisions
from tsmdp_ppl._decisions.recommendation import Recommendation
from tsmdp_ppl._decisions.units import units_of
from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._evidence.terms import described
from tsmdp_ppl._inference import export, loo
from tsmdp_ppl._inference.check import ModelCheck, check_fit
from tsmdp_ppl._inference.mending import judged_length, sampled
from tsmdp_ppl._inference.mixing import mixing
from tsmdp_ppl._inference.predictive import derived_values, observed_log_probs
from tsmdp_ppl._inference.unlearnt import unlearnt
from tsmdp_ppl._io.logs.evidence import history_of, objection
from tsmdp_ppl._io.logs.reader import Log
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._jax.trees import picked
from tsmdp_ppl._model.data import shown_counts
from tsmdp_ppl._model.measures import checked_limits
from tsmdp_ppl._parametric import ParametricMDP, family_of
from tsmdp_ppl._planning.evaluation import checked_policy, weighted
from tsmdp_ppl._results import arviz_bridge
from tsmdp_ppl._sampling.nuts import ACCEPTANCE
from tsmdp_ppl._sampling.posterior import Draws, enumerated, log_prior_given_rows
from tsmdp_ppl._sampling.sampler import resolve_sampler
from tsmdp_ppl._util.checks import chance, finite_number, read_only, require_memory, whole_number
from tsmdp_ppl._util.errors import TSMDPError, unknown
from tsmdp_ppl._util.text import resolved

_SPANNING = 100  # draws that stand for the posterior where rewards depend on the parameters


@float64
def fit(
    mdp: ParametricMDP,
    J: ArrayLike | Log | History,
    *,
    rewards: ArrayLike | None = None,
    times: ArrayLike | None = None,
    draws: int = 1000,
    chains: int = 4,
    seed: int = 0,
    sampler: str = "auto",
    target_accept_prob: float = ACCEPTANCE,
    progress: bool | None = None,
) -> "Posterior":
    """Return the posterior given a `Log`, an agent's `history`, or counts `J` such as those of `mdp.counts`.

    NUTS's draws are judged, and mended if they fall short. If that fails, the error names the parameter, and its
    `posterior` holds the draws.

    Args:
        rewards: the statistics R, if the model learns from rewards. A `Log` brings its own.
        times: T, the time spent in each state and action, if the model is in continuous time.
        draws: for each chain, after warm-up.
        sampler, target_accept_prob: as for `TSMDP`. A finite family's draws are independent, and its
            summaries are exact.
        progress: whether to show a progress bar, as for `simulate`.
    """
    family = family_of(mdp, "fit")
    method, history = resolve_sampler(family, sampler), history_of(family, J, rewards, times)
    draws, chains = whole_number("draws", draws, low=1), whole_number("chains", chains, low=1)
    seed, acceptance = whole_number("seed", seed), chance("target_accept_prob", target_accept_prob)
    entries = sum(np.prod(shape) for shape in mdp.sites.values())
    held = chains * (draws if method == "exact" else judged_length(chains, draws))
    require_memory(4.0 * held * (entries + 8), f"{held:,} draws", "take fewer")
    task = family, history, chains, draws, seed
    drawn, doubt = (enumerated(*task), None) if method == "exact" else sampled(*task, acceptance, progress)
    if doubt:
        doubt = f"the draws could not be made to follow the posterior. {doubt[0].upper()}{doubt[1:]}"
        error = TSMDPError(f"{doubt}. In Python, this error's posterior.to_arviz() shows the draws")
        error.posterior = Posterior(mdp, history, drawn, method, seed, acceptance, doubt, doubt)
        raise error
    spanning = drawn.spread(_SPANNING)
    return Posterior(mdp, history, drawn, method, seed, acceptance, objection(family, J, spanning, _SPANNING))


class Posterior:
    """What the counts say about the parameters, and about what to do. `fit` makes one.

    Attributes:
        samples: `[chain, draw, ...]` for each latent site, and then for each of the user's deterministic ones.
        mdp, counts: what was fitted.
        sampler: `"exact"` or `"nuts"`.
    """

    def __init__(
        self,
        mdp: ParametricMDP,
        history: History,
        draws: Draws,
        sampler: str,
        seed: int,
        acceptance: float,
        objection: str | None,
        refusal: str | None = None,
    ) -> None:
        self.mdp, self.counts, self.sampler = (
            mdp,
            read_only(shown_counts(history.counts, history.spans)),
            sampler,
        )
        self._family, self._history, self._draws, self._seed = family_of(mdp), history, draws, seed
        self._sites = draws.values | derived_values(
            self._family, draws.values, len(draws.weights), draws.picks.size
        )
        self._acceptance, self._refusal = acceptance, refusal
        self._decisions = Decisions(
            self._family, history, draws, enumerated=sampler == "exact", objection=objection
        )
        self.samples = {site: column[draws.picks] for site, column in self._sites.items()}

    def summary(self) -> pd.DataFrame:
        """Tabulate each parameter's mean, standard deviation and central 95% interval, and NUTS's ESS and R-hat."""
        rows, weights = {}, self._draws.weights
        for site in dict.fromkeys([*self.mdp.sites, *self._sites]):
            column = self._sites[site] * 1
            diagnostics = mixing(self.samples[site])._asdict() if self.sampler == "nuts" else {}
            for at in np.ndindex(column.shape[1:]):
                entry = column[:, *at]
                mean = weights @ entry
                low, high = np.quantile(entry, [0.025, 0.975], weights=weights, method="inverted_cdf")
                row = {"mean": mean, "sd": np.sqrt(weights @ (entry - mean) ** 2), "2.5%": low, "97.5%": high}
                rows[f"{site}{list(at) or ''}"] = row | picked(diagnostics, at)
        return pd.DataFrame.from_dict(rows, orient="index")

    def action_probabilities(self) -> np.ndarray:
        """Return `[S, A]`: the probability that each action is optimal. Ties all count, so a row can exceed 1.

        Where episodes have a length, this and every policy have a first axis for the stage.
        """
        return self._decisions.probabilities.copy()

    def optimal_gains(self, weights: ArrayLike | None = None) -> np.ndarray:
        """Return `[chain, draw]`: the optimal gain under each draw, or the optimal value by the criterion.

        It is averaged over the states in proportion to `weights[S]`. By default it is measured from the start, but
        where that would leave out states that `recommend` gives weight to, it has the same weights.
        """
        shares = self._decisions.weights(weights)
        return weighted(self._decisions.best_values(shares), shares)[self._draws.picks]

    def likeliest_policy(self) -> tuple[np.ndarray, float]:
        """Return the policy `[S]` that is most probably the optimal one, and that probability."""
        return self._decisions.likeliest()

    def losses(self, policy: ArrayLike, weights: ArrayLike | None = None) -> np.ndarray:
        """Return `[chain, draw]`: what a policy gives up of `optimal_gains`. A stochastic one is chances `[S, A]`."""
        return self._losses(policy, weights)[self._draws.picks]

    def expected_loss(self, policy: ArrayLike, weights: ArrayLike | None = None) -> float:
        """Return the posterior mean of `losses`."""
        return float(self._decisions.mean(self._losses(policy, weights)))

    def recommend(
        self,
        weights: ArrayLike | None = None,
        *,
        draws: int | None = None,
        limits: Mapping[str, float] | None = None,
    ) -> Recommendation:
        """Return one policy of low `expected_loss`, which is never worse than the likeliest one.

        The `weights[S]` default to the start, if the model has `start_probs` or episodes, and else to the visits.
        It plans for so many evenly spaced `draws` of each chain. The default is all, but in a large model it is as few
        as 400 in total. With `limits`, as for `solve`, the posterior mean of each of those measures is at most so much.
        """
        length = None if draws is None else whole_number("draws", draws, low=1)
        return recommendation.recommend(self._decisions, weights, length, self._limits(limits))

    def advise(
        self,
        states: Any,
        *,
        limits: Mapping[str, float] | None = None,
        explore: bool = True,
        seed: int = 0,
        stage: ArrayLike | None = None,
    ) -> pd.DataFrame:
        """Return a row for each unit that awaits a decision: its state, its next action, and two more columns.

        `priority` is what the action gains on the next best. Under limits, it is what the unit's best job gains for
        each unit of the measure, whether it gets that job or not. `exploratory` marks the actions that
        `explore=False` would not give.

        Args:
            states: a state for each unit, as in `log.current`, or a `Log`. A log's units that have already been
                given an action in this step are not advised, and their actions count against the limits.
            limits: by measure, the most that all the units together may use in this step. It is never exceeded.
            explore: whether each unit is planned for a posterior draw of its own, which is Thompson sampling.
            stage: where episodes have a length, the steps that each unit has taken, unless `states` is a log.
        """
        units = units_of(self._family.layout, "states", states, stage)
        return advice.advise(
            self._decisions, units, self._limits(limits), bool(explore), whole_number("seed", seed)
        )

    @float64
    def forecast(
        self,
        policy: ArrayLike | None = None,
        *,
        steps: int = 13,
        start: Any = None,
        limits: Mapping[str, float] | None = None,
        draws: int = 1000,
        seed: int = 0,
        stage: ArrayLike | None = None,
        period: float | None = None,
        by_state: bool = True,
    ) -> xr.Dataset:
        """Simulate the next `steps` of some units. Each of the `draws` has its own parameters, and its own luck.

        The result has `reward` and each measure by `(draw, step)`, summed over the units and not discounted, and
        `units` by `(draw, step, state)`, which is how many are in each state after the step. A unit stops when its
        episode ends.

        Args:
            policy: an action for each state, or the chances `[S, A]`. The default is what `advise` would say in each
                step with `explore=False`, under any `limits`.
            start, stage: where the units are now, as for `advise`. The default is one unit at the model's start.
            period: in continuous time, the length of a step in the model's unit of time. The default is 1.
            by_state: whether to include `units`, which is large in a model with many states.
        """
        layout, bounds = self._family.layout, self._limits(limits)
        steps, draws = whole_number("steps", steps, low=1), whole_number("draws", draws, low=1)
        if period is not None and not layout.timed:
            raise TSMDPError(
                "period is for a model in continuous time; this model's steps have their own length"
            )
        period, seed = (
            finite_number("period", 1 if period is None else period, positive=True),
            whole_number("seed", seed),
        )
        if bounds and (policy is not None or start is None):
            raise TSMDPError(
                "a forecast under limits is of the advice for a fleet, so it needs start= and takes no policy; for "
                "one system, forecast recommend(limits=...).policy"
            )
        if start is None and stage is not None:
            raise TSMDPError("stage= needs start=")
        units = None if start is None else units_of(layout, "start", start, stage)
        way: forecast.Way
        if units and bounds:
            way = (
                (crew := Crew(self._decisions, units, bounds)),
                advice.settled_ranking(self._decisions, crew),
            )
        else:
            way = np.asarray(checked_policy(layout, self.recommend().policy if policy is None else policy))
        return forecast.forecast(
            self._decisions,
            way,
            units,
            steps=steps,
            draws=draws,
            seed=seed,
            period=period,
            by_state=bool(by_state),
        )

    @float64
    def check(self, *, level: float = 0.05) -> ModelCheck:
        """Test the model against all the evidence, and find the parameters that matter and were not learnt."""
        self._require_accepted()
        index = self._draws.picks.ravel()
        if not 2 / (1 + len(index)) < level < 1:
            raise TSMDPError(
                f"level must be under 1 and, with {len(index)} draws, over {2 / (1 + len(index)):.2g}"
            )
        index = index[:: max(1, len(index) // max(1000, int(20 / level)))]
        values, rng = self._draws.taken(index), np.random.default_rng([self._seed, 2])
        missed = unlearnt(self._family, self._history, self._draws)
        return check_fit(self._family, self._history, values, len(index), level, rng, missed)

    @float64
    def loo(self, *, refits: int = 20) -> loo.Loo:
        """Cross-validate the model, leaving out one transition at a time.

        Where one sways the posterior too much for importance sampling, the model is fitted again without it.
        It is an error if more than `refits` distinct transitions need that.
        """
        refits = whole_number("refits", refits)
        self._require_accepted()
        if not self.counts.any() and self._history.spans is None:
            raise TSMDPError("loo needs at least one transition to leave out")
        observed = observed_log_probs(
            self._family, self._draws.values, len(self._draws.weights), self._history
        )
        if self.sampler == "exact":
            return loo.from_members(*observed, log_prior_given_rows(self._family, self._history))
        if len(self._draws.weights) < loo.MIN_DRAWS:
            raise TSMDPError(
                f"loo needs at least {loo.MIN_DRAWS} draws, and this fit has {len(self._draws.weights)}; fit with more"
            )
        refit = functools.partial(
            loo.by_refitting, self._family, self._history, self._draws, self._seed, self._acceptance
        )
        return loo.from_draws(*observed, refit, refits)

    @float64
    def to_arviz(
        self,
        *,
        dims: Mapping[str, Sequence[str]] | None = None,
        coords: Mapping[str, Any] | None = None,
        by: str = "row",
    ) -> Any:
        """Return an `InferenceData` under ArviZ 0.23, and a `DataTree` under ArviZ 1.

        Args:
            dims: names for a site's axes, as in `{"up": ["action"]}`.
            coords: labels along such axes. Those of `"state"` and `"action"` are known.
            by: how the observed and replicated `J` are laid out. `"row"` gives the counts. `"fold"` gives the
                sum of the next states in each fold of `log_likelihood`, which is what `loo_pit` needs.
        """
        if by not in ("row", "fold"):
            raise unknown("value of by", by, ("row", "fold"))
        size = self._draws.picks.size
        require_memory(
            2.0 * size * self.counts.size, f"the replicated counts of {size:,} draws", "take fewer"
        )
        return arviz_bridge.container(
            export.groups(
                self._family,
                self._history,
                self._draws,
                self.samples,
                self._seed,
                dims or {},
                coords or {},
                by,
            )
        )

    def __repr__(self) -> str:
        chains, draws = self._draws.picks.shape
        how = "exact" if self.sampler == "exact" else f"NUTS, {chains} chains of {draws:,} draws"
        formats = {"ess": "{:,.0f}".format, "ess_tail": "{:,.0f}".format, "r_hat": "{:.3f}".format}
        summary = named_summary(self)
        for name in {"mean", "2.5%", "97.5%"} & set(summary):
            summary[name] = list(map(resolved, summary[name], summary["sd"]))
        table = summary.to_string(float_format="{:.4g}".format, formatters=formats, max_rows=60)
        title = "Refused draws, which do not follow the posterior" if self._refusal else "Posterior"
        return f"{title} of {self.mdp.name}\n{described(self._history)}; {how}\n{table}"

    def _limits(self, limits: Any) -> dict[str, float]:
        return checked_limits(self._family.layout, limits, self._family.measures)

    def _require_accepted(self) -> None:
        if self._refusal:
            raise TSMDPError(self._refusal)

    def _losses(self, policy: ArrayLike, weights: ArrayLike | None) -> np.ndarray:
        checked = checked_policy(self._family.layout, policy)
        return self._decisions.losses(checked, self._decisions.weights(weights))


def named_summary(posterior: Posterior) -> pd.DataFrame:
    """Return the summary for people to read, with `wear[north]` for `wear[0]` where the model gives `dims`."""
    names = {
        f"{site}{list(at)}": f"{site}[{', '.join(str(axis[place]) for axis, place in zip(axes, at, strict=True))}]"
        for site, axes in family_of(posterior.mdp).dims.items()
        for at in np.ndindex(*map(len, axes))
    }
    return posterior.summary().rename(index=names)


def decisions_of(posterior: Posterior) -> Decisions:
    return posterior._decisions
