"""Draws by NUTS that are judged, and mended until they pass or a bounded effort is spent."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from tsmdp_ppl._evidence.history import History
from tsmdp_ppl._inference.chains import Chains
from tsmdp_ppl._inference.mixing import Mixing, mixing, normal_scores
from tsmdp_ppl._jax.trees import picked
from tsmdp_ppl._learners.strategy import Draw
from tsmdp_ppl._model.family import Family
from tsmdp_ppl._model.probe import probe
from tsmdp_ppl._model.support import unexplained
from tsmdp_ppl._sampling.chart import chart_of
from tsmdp_ppl._sampling.health import arviz_statistics
from tsmdp_ppl._sampling.posterior import Draws
from tsmdp_ppl._util.errors import CHAIN_FAULTS, Fault, TSMDPError
from tsmdp_ppl._util.progress_bar import progress_bar

_FEWEST_JUDGED, _FEWEST_IN_A_CHAIN = 1000, 100  # fewer draws cannot show that they are right
_WORST_RHAT, _LEAST_ESS, _WANTED_ESS = 1.01, 400, 1000
_DIVERGENT_SHARE = 1 / 1000
_MOST_RESTARTS, _WIDEST_SPACING = 4, 64
_EFFORT = 5e7  # for each draw, in leapfrog steps times the outcomes that one works out
_LEAPFROG_TOLL = 3000  # what a step costs beside the model, in outcomes


class _Verdict(NamedTuple):
    diagnostics: Mixing  # [entry]
    divergences: int
    transitions: int

    @property
    def diverges(self) -> bool:
        return self.divergences > _DIVERGENT_SHARE * self.transitions

    def shortfalls(self, ess: float) -> np.ndarray:
        """Return `[entry]`: about how many times longer the chains must be. It is at most 1 if they pass."""
        bulk, tail, r_hat = self.diagnostics
        return np.nan_to_num(np.fmax(ess / np.fmin(bulk, tail), (r_hat - 1) / (_WORST_RHAT - 1)))

    def passes(self, ess: float) -> bool:
        return not self.diverges and self.shortfalls(ess).max(initial=0) <= 1


def judged_length(chains: int, draws: int) -> int:
    """Return how many draws of each chain are judged. The user's are evenly spaced among them."""
    return draws * math.ceil(max(_FEWEST_JUDGED / chains, _FEWEST_IN_A_CHAIN) / draws)


def sampled(
    family: Family,
    history: History,
    chains: int,
    draws: int,
    seed: int,
    acceptance: float,
    shown: bool | None,
) -> tuple[Draws, str | None]:
    """Return the draws, and why they are not the posterior's if they could not be mended.

    Chains that diverge, or first fall short, start again with more caution. After that, each round doubles their length
    and keeps every other draw.
    """
    runner, length = Chains(family, history, chains, seed, acceptance, shown), judged_length(chains, draws)
    affordable = chains * length * max(_EFFORT / (family.program.outcomes + _LEAPFROG_TOLL), 256)
    wanted, spacing, restarts = np.clip(chains * length / 4, _LEAST_ESS, _WANTED_ESS), 1, 0
    with progress_bar(0, shown, "sweeps", delay=2) as bar:
        kept, before = runner.advance(length, spacing, bar), None
        while True:
            _require_valid(family, history, kept)
            verdict, spent = _judged(kept, before), kept.info.health.leapfrogs[:, -1].sum()
            if kept.info.fault.any() or verdict.passes(wanted) or 2 * spent > affordable:
                break
            caution = runner.kept.tuning.caution
            if restarts < _MOST_RESTARTS and (verdict.diverges or not caution.all()):
                runner.restart(max(float(caution.max()), 1.0))
                restarts, before, earlier = restarts + 1, picked(kept.info.health, np.s_[:, -1:]), None
            elif spacing < _WIDEST_SPACING and not verdict.diverges:
                spacing, earlier = 2 * spacing, picked(kept, np.s_[:, 1::2])
            else:
                break
            more = length if earlier is None else length - length // 2
            bar.set_description("mending", refresh=False)
            kept = runner.advance(more, spacing, bar)
            if earlier is not None:
                kept = jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), earlier, kept)
    if kept.info.fault.any() or not verdict.passes(_LEAST_ESS):
        return _as_draws(kept, before, 1), _refusal(family, runner, kept, before, verdict)
    return _as_draws(kept, before, length // draws), None


def _require_valid(family: Family, history: History, kept: Draw) -> None:
    faults = kept.info.fault[~np.isin(kept.info.fault, [0, *CHAIN_FAULTS])]
    if (faults == Fault.NO_POSTERIOR).any():
        raise TSMDPError(Fault.NO_POSTERIOR.message + unexplained(family, np.asarray(history.counts)))
    if len(faults):
        # The prior's draws were checked, but the data have led somewhere else. This names the cause.
        probe(family.layout, family.program, _flat(kept.values), kept.info.fault.size)
        raise TSMDPError(Fault(faults.max()).message)


def _judged(kept: Draw, before: Any) -> _Verdict:
    """`before` holds the chains' totals at their last restart, if there was one."""
    divergences, transitions = (
        int(_each(kept, before, name).sum()) for name in ("divergences", "transitions")
    )
    return _Verdict(mixing(_entries(kept)), divergences, transitions)


def _each(kept: Draw, before: Any, name: str) -> np.ndarray:
    """Return `[chain, draw]`: how many events of a kind there were since the draw before."""
    return np.diff(getattr(kept.info.health, name), prepend=getattr(before, name, 0))


def _entries(kept: Draw) -> np.ndarray:
    shape = kept.info.fault.shape
    columns = (column.reshape(*shape, -1) for column in kept.values.values())
    return np.concatenate([np.zeros((*shape, 0)), *columns], axis=-1)


def _flat(values: dict[str, Any]) -> dict[str, np.ndarray]:
    return {
        site: column.reshape(math.prod(column.shape[:2]), *column.shape[2:])
        for site, column in values.items()
    }


def _as_draws(kept: Draw, before: Any, every: int) -> Draws:
    report = kept.info.report._replace(diverged=_each(kept, before, "divergences") > 0)
    values, report = picked((kept.values, report), np.s_[:, every - 1 :: every])
    picks = np.arange(size := report.mode.size).reshape(report.mode.shape)
    return Draws(_flat(values), np.full(size, 1 / size), picks, arviz_statistics(report))


def _refusal(family: Family, runner: Chains, kept: Draw, before: Any, verdict: _Verdict) -> str:
    names = [
        f"{site}{list(at) or ''}" for site, own in kept.values.items() for at in np.ndindex(own.shape[2:])
    ]
    if (kept.info.fault == Fault.MANY_MODES).any():
        return f"{_most_separated(family, runner)!r} has many likely values: {Fault.MANY_MODES.message}"
    if verdict.diverges:
        scores = normal_scores(_entries(kept))[_each(kept, before, "divergences") > 0].mean(axis=0)
        at = int(abs(scores).argmax())
        where = f"mostly where {names[at]!r} is {'high' if scores[at] > 0 else 'low'}"
        found = f"{verdict.divergences:,} of {verdict.transitions:,} transitions diverged, {where}"
        return f"{found}: {Fault.DIVERGENT.message}"
    bulk, tail, r_hat = picked(verdict.diagnostics, at := int(verdict.shortfalls(_LEAST_ESS).argmax()))
    found = (
        f"after {verdict.transitions:,} transitions, {names[at]!r} has an R-hat of {r_hat:.3f} and "
        f"{np.fmin(bulk, tail):,.0f} effective draws, where at most {_WORST_RHAT} and at least {_LEAST_ESS} are needed"
    )
    if kept.info.fault.any():
        return f"{found}: {Fault(kept.info.fault.max()).message}"
    return (
        f"{found}; ask for more draws, which also allows more effort, use as parameters the combinations that the data "
        "fix, remove any symmetry that makes separate modes, or put the model on a grid with on_grid"
    )


def _most_separated(family: Family, runner: Chains) -> str:
    """Return the site along which the modes lie furthest apart, for their widths."""
    modes = runner.kept.mixture.modes
    modes = picked(modes, np.isfinite(modes.energy))
    variances = np.sum(modes.scale**2, axis=-1) + np.pad(modes.widths**2, ((0, 0), (modes.scale.shape[2], 0)))
    at = chart_of(family).order[np.argmax(modes.centre.var(axis=0) / np.median(variances, axis=0))]
    return next(site.name for site in family.program.sites if not site.discrete and at < site.span.stop)
