"""What a manager asks first: what the units will cost under the old practice and the new, and the work it takes."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from tsmdp_ppl._decisions.advice import settled_ranking
from tsmdp_ppl._decisions.allocation import Ranking
from tsmdp_ppl._decisions.crew import Crew
from tsmdp_ppl._decisions.decisions import Decisions
from tsmdp_ppl._decisions.forecast import Way, forecast
from tsmdp_ppl._decisions.recommendation import Recommendation, interval
from tsmdp_ppl._decisions.units import logged_units, units_of
from tsmdp_ppl._io.logs.clock import as_period
from tsmdp_ppl._io.logs.reader import Log
from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._planning.evaluation import weighted
from tsmdp_ppl._planning.solve import policy_frame
from tsmdp_ppl._util.errors import TSMDPError
from tsmdp_ppl._util.text import first_few

DRAWS = 2000
_MOST_JUMPS = 1e8  # so that a forecast which nobody asked for takes no more than a few seconds
_WORDS = {
    "1h": "hour",
    "1D": "day",
    "7D": "week",
    "1 month": "month",
    "1 quarter": "quarter",
    "1 year": "year",
}
PRACTICE, RECOMMENDED, WITHIN, UNLIMITED = (
    "Logged practice",
    "Recommended policy",
    "Advice within the limits",
    "Best with no limit",
)


@dataclasses.dataclass(frozen=True)
class Outlook:
    """Forecasts of the log's units. Each draw has the same parameters in all of them, and other luck."""

    units: int
    absent: list[str]  # the ids of those that are left out
    steps: int
    step: str  # what one is called
    is_cost: bool
    limits: Mapping[str, float]
    forecasts: dict[str, xr.Dataset]
    long_run: dict[
        str, np.ndarray
    ]  # [chain, draw] the units' reward in a step, if the criterion is the average
    jobs: pd.DataFrame | None  # under limits, each state's job and its priority

    @property
    def advised(self) -> str:
        return WITHIN if self.limits else RECOMMENDED

    @property
    def horizon(self) -> str:
        plural = "units of time" if self.step == "unit of time" else f"{self.step}s"
        return f"the next {self.steps:,} {plural}" if self.steps > 1 else f"the next {self.step}"

    @property
    def limits_text(self) -> str:
        return "at most " + _joined([f"{limit:,.10g} {name}" for name, limit in self.limits.items()])

    def figures(self) -> dict[str, dict[str, np.ndarray]]:
        """Return the draws of each figure, by its name and then by the forecast's."""
        sign, word = (-1, "Cost") if self.is_cost else (1, "Reward")
        rewards = {name: one["reward"].to_numpy() for name, one in self.forecasts.items()}
        found = {
            f"{word} in the next {self.step}": {name: sign * own[:, 0] for name, own in rewards.items()},
            f"{word} over {self.horizon}": {name: sign * own.sum(axis=1) for name, own in rewards.items()},
            f"{'Saving' if self.is_cost else 'Extra reward'} over {self.horizon}": self._savings(),
            f"{word} per {self.step} in the long run": {
                name: sign * own for name, own in self.long_run.items()
            },
        }
        for measure in self.measures:
            amounts = {name: one[measure].to_numpy() for name, one in self.forecasts.items()}
            found[f"{measure} per {self.step}"] = {name: own.mean(axis=1) for name, own in amounts.items()}
            found[f"{measure} in the peak {self.step}"] = {
                name: own.max(axis=1) for name, own in amounts.items()
            }
        return {figure: draws for figure, draws in found.items() if draws}

    def table(self) -> pd.DataFrame:
        """Return each figure's mean and 95% interval, as text."""
        rows = {
            figure: {name: _text(own) for name, own in draws.items()}
            for figure, draws in self.figures().items()
        }
        return pd.DataFrame(list(rows.values()), list(rows), list(self.forecasts)).fillna("")

    def sentences(self) -> list[str]:
        sign, verb = (-1, "cost") if self.is_cost else (1, "earn")
        fleet = f"the {self.units:,} units" if self.units > 1 else "the one unit"
        paid = {name: sign * one["reward"].to_numpy() for name, one in self.forecasts.items()}
        way = (
            f"With {self.limits_text} in each {self.step}, the advice"
            if self.limits
            else "The recommended policy"
        )
        found, total = [], _text(paid[self.advised].sum(axis=1), "95% interval ")
        if PRACTICE in paid:
            saving = self._savings()[self.advised]
            more = (saving.mean() < 0) == self.is_cost
            found += [
                f"Under the practice in the log, {fleet} will {verb} {_text(paid[PRACTICE][:, 0], '95% interval ')} in "
                f"the next {self.step}, and {_text(paid[PRACTICE].sum(axis=1))} over {self.horizon}.",
                f"{way} will {verb} {_text(paid[self.advised].sum(axis=1))} over that time, which is "
                f"{_text(saving if saving.mean() >= 0 else -saving)} {'more' if more else 'less'}.",
            ]
        else:
            found.append(f"{way} will {verb} {total} for {fleet} over {self.horizon}.")
        if self.measures:
            found.append(f"Its average {self.step} has {self._work(self.advised)}.")
            if PRACTICE in paid:
                found.append(f"That of the practice has {self._work(PRACTICE)}.")
        if self.absent:
            ids = first_few(self.absent, 10)
            found.append(
                f"This leaves out {len(self.absent):,} whose rows stopped long before the log's end ({ids})."
            )
        return found

    def record(self) -> dict[str, Any]:
        """Return the totals over the steps, for JSON."""

        def summary(draws: np.ndarray) -> dict[str, float]:
            return dict(zip(("mean", "2.5%", "97.5%"), (draws.mean(), *interval(draws)), strict=True))

        keys = {PRACTICE: "practice", RECOMMENDED: "advice", WITHIN: "advice", UNLIMITED: "no_limit"}
        totals = {
            keys[name]: {quantity: summary(table.to_numpy().sum(axis=1)) for quantity, table in one.items()}
            for name, one in self.forecasts.items()
        }
        jobs = None if self.jobs is None else self.jobs.to_dict("records")
        return {
            "units": self.units,
            "absent": self.absent,
            "steps": self.steps,
            "limits": self.limits,
            **totals,
            "jobs": jobs,
        }

    @property
    def measures(self) -> list[str]:
        """Those that are limited come first."""
        names = [str(name) for name in self.forecasts[self.advised] if name != "reward"]
        return sorted(names, key=lambda name: name not in self.limits)

    def _savings(self) -> dict[str, np.ndarray]:
        totals = {name: one["reward"].to_numpy().sum(axis=1) for name, one in self.forecasts.items()}
        practice = totals.pop(PRACTICE, None)
        return {} if practice is None else {name: own - practice for name, own in totals.items()}

    def _work(self, name: str) -> str:
        means = {
            measure: float(self.forecasts[name][measure].mean(skipna=False)) for measure in self.measures
        }
        return _joined([f"{_rounded(mean, abs(mean))} {measure}" for measure, mean in means.items()])


@float64
def outlook(
    decisions: Decisions,
    log: Log,
    advice: Recommendation,
    limits: Mapping[str, float],
    *,
    steps: int,
    seed: int,
    period: str | None,
) -> Outlook:
    """Forecast the log's units, or raise an error that says why that cannot be done."""
    layout = decisions.family.layout
    units = units_of(layout, "the log", log, None)
    if not units.active.any():
        raise TSMDPError("the episode of every unit in the log has ended")
    units, jobs = units.among(units.active), None
    ways: dict[str, Way] = {} if advice.practice is None else {PRACTICE: advice.practice}
    if limits:
        crew = Crew(decisions, units, limits)
        ways[WITHIN] = crew, (ranked := settled_ranking(decisions, crew))
        jobs = _jobs(decisions, ranked)
    ways[UNLIMITED if limits else RECOMMENDED] = np.asarray(advice.policy)
    options: dict[str, Any] = {"steps": steps, "draws": DRAWS, "by_state": False, "most_jumps": _MOST_JUMPS}
    forecasts = {name: forecast(decisions, way, units, seed=seed, **options) for name, way in ways.items()}
    counts = np.bincount(units.state, minlength=layout.shape[0])
    long_run = {
        name: weighted(decisions.evaluate(way), counts)[decisions.draws.picks]
        for name, way in ways.items()
        if isinstance(way, np.ndarray) and not layout.criterion
    }
    step = step_word(period, layout.timed)
    absent = list(logged_units(log).query("absent").index)
    return Outlook(len(units.ids), absent, steps, step, is_cost(advice), limits, forecasts, long_run, jobs)


def is_cost(advice: Recommendation) -> bool:
    """Tell whether even the recommended policy only spends, so that figures are better given as costs."""
    return bool(advice.groups["weight"] @ advice.groups.iloc[:, 1] < 0)


def step_word(period: str | None, timed: bool) -> str:
    """Return what one step is called, or one unit of time."""
    words = {as_period(text)[:2]: word for text, word in _WORDS.items()}
    return words.get(as_period(period or 1)[:2], "unit of time" if timed else "step")


def _jobs(decisions: Decisions, ranked: Ranking) -> pd.DataFrame:
    """Return a row for each state, in the order of priority: its action if there is room, and that if there is none."""
    layout = decisions.family.layout
    action = np.where(ranked.priority > 0, ranked.best_job, ranked.least)
    names = layout.actions.frame().astype(str).agg(", ".join, axis=1).to_numpy()
    tried = np.round(decisions.visits[np.arange(len(action)), action]).astype(int)
    table = policy_frame(
        layout, action, {"otherwise": names[ranked.least], "priority": ranked.priority, "tried": tried}
    )
    order = np.argsort(-ranked.priority, kind="stable")
    return table.iloc[order[~layout.terminal[order]], : table.shape[1] - layout.terminal.any()]


def _joined(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def _text(draws: np.ndarray, label: str = "") -> str:
    low, high = interval(draws)
    if not np.isfinite(draws).all():
        return "not finite"
    if high - low <= 1e-9 * abs(high) and np.isclose(draws.mean(), high, 1e-3, 0):
        return _rounded(high, abs(high) / 10)
    mean, low, high = (_rounded(x, (high - low) or abs(draws.mean())) for x in (draws.mean(), low, high))
    return f"{mean} ({label}{low} to {high})"


def _rounded(value: float, spread: float) -> str:
    """Return it with the digits that show two of the `spread`'s."""
    if not 0 < spread < math.inf:
        return f"{value + 0:g}"
    decimals = 1 - math.floor(math.log10(spread))
    text = f"{round(value, decimals) + 0:,.{max(decimals, 0)}f}"
    return text.rstrip("0").rstrip(".") if "." in text and value == round(value) else text
