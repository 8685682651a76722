"""`analyze`."""

import dataclasses
import textwrap

import numpy as np

from tsmdp_ppl._jax.precision import float64
from tsmdp_ppl._model.mdp import MDP, require_papers_setting
from tsmdp_ppl._parametric import ParametricMDP, family_of
from tsmdp_ppl._planning.solve import UndefinedError
from tsmdp_ppl._theory import bounds
from tsmdp_ppl._theory.audit import Finding, audit, better_start_state, slow_mass, steps_text
from tsmdp_ppl._theory.elimination import theorem1_interval
from tsmdp_ppl._theory.geometry import geometry
from tsmdp_ppl._theory.stationary import diameter
from tsmdp_ppl._util.checks import finite_number, whole_number
from tsmdp_ppl._util.errors import TSMDPError

_ASSUMPTIONS = {
    "recurrence": "Assumption 1, recurrence",
    "practical_recurrence": "Recurrence in practice",
    "bounded_ratios": "Assumption 2, bounded log-likelihood ratios",
    "unique_optimum": "Assumption 3, a unique optimal policy",
    "grain_of_truth": "Assumption 6, the truth has prior mass",
}
_NEEDED = ("grain_of_truth", "recurrence")
_LISTED = 12


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """How hard a finite family is to learn at one truth. docs/theory.md defines each field.

    Arrays are over the family's M parameters and C policies. Policy 0 is the truth's optimal one. The constants
    multiply log T.
    """

    theorem1_interval: tuple[float, float]
    theorem1_exact: bool
    theorem5_bound: float
    theorem5_delta: float
    theorem5_shared: int
    decoupled_constant: float
    lower_bound_steps: float
    lower_bound_regret: float

    parameters: dict[str, np.ndarray]  # [M, ...]
    prior: np.ndarray  # [M]
    regions: np.ndarray  # [M]
    confusing: np.ndarray  # [M]
    divergences: np.ndarray  # [M, C]
    policies: np.ndarray  # [C, S]
    losses: np.ndarray  # [C]
    stationary_laws: np.ndarray  # [C, S]
    log10_return_times: np.ndarray  # [C]

    assumptions: dict[str, Finding]
    slow_prior_mass: float
    better_start_state: int | None
    optimal_gain: float
    diameter: float | None
    bias_span: float

    epsilon_prime: float
    a4: float
    horizon: int

    @property
    def theorem1_constant(self) -> float:
        """Theorem 1's C. It exists only if the search for it was finished, as `theorem1_exact` says."""
        low, high = self.theorem1_interval
        if not self.theorem1_exact:
            raise UndefinedError(
                f"Theorem 1's constant was only narrowed to [{low:.6g}, {high:.6g}]; use theorem1_interval, whose "
                "upper end is a valid bound too, or raise time_limit"
            )
        return high

    def __repr__(self) -> str:
        low, high = self.theorem1_interval
        constant = (
            f"{high:.6g}"
            if self.theorem1_exact
            else f"between {low:.6g} and {high:.6g} (a proven interval; raise time_limit to narrow it)"
        )
        best = (
            f" (Delta = {self.theorem5_delta:.4g}, L = {self.theorem5_shared})"
            if self.confusing.any()
            else ""
        )
        diameter = "not computed" if self.diameter is None else f"{self.diameter:,.4g}"
        failed = [_ASSUMPTIONS[name] for name in _NEEDED if not self.assumptions[name].holds]
        headline = (
            f"Theorem 1 does not apply, and regret may grow linearly, since this fails: {'; '.join(failed)}. "
            "The constants below are not bounds."
        )
        lines = [
            *[textwrap.fill(headline, 100) + "\n"] * bool(failed),
            f"{len(self.prior):,} parameters and {len(self.policies):,} policies; {self.confusing.sum():,} "
            f"parameters are confusing at epsilon' = {self.epsilon_prime:g}",
            f"optimal gain {self.optimal_gain:.6g}, diameter {diameter}, bias span {self.bias_span:,.4g}",
            f"\nSteps under a suboptimal policy, per unit of log T (a4 = {self.a4:g})",
            f"  lower bound     {self.lower_bound_steps:.6g} (in regret, {self.lower_bound_regret:.6g})",
            f"  Theorem 1's C   {constant}",
            f"  decoupled       {self.decoupled_constant:.6g}",
            f"  Theorem 5       {self.theorem5_bound:.6g}{best}",
        ]
        if not (self.confusing.any() or failed):
            lines.append(
                "  The optimal policy itself rules out every rival, so the number of such steps is bounded."
            )
        if self.epsilon_prime > 0:
            lines.append(
                "  With epsilon' > 0, the lower bound ignores what the optimal policy reveals, and may overstate."
            )
        if np.isinf(high):
            lines.append(
                "  Some parameter looks just like the truth under its own policy, which never refutes it."
            )
        lines += ["", *self._policy_table(), ""]
        for name, finding in self.assumptions.items():
            text = f"{_ASSUMPTIONS[name]}: {'holds' if finding.holds else 'FAILS'}. {finding.detail}"
            lines.append(textwrap.fill(text, 100, subsequent_indent="  "))
        return "\n".join(lines)

    def _policy_table(self) -> list[str]:
        size = len(self.policies)
        mass, confusing = (np.bincount(self.regions, column, size) for column in (self.prior, self.confusing))
        shown = np.lexsort((-mass, confusing == 0, np.arange(size) > 0))[:_LISTED]
        lines = ["policy  prior mass  confusing  loss of gain  return time"]
        for c in shown:
            time = steps_text(self.log10_return_times[c] * np.log(10))
            lines.append(f"{c:6}{mass[c]:12.3g}{confusing[c]:11.0f}{self.losses[c]:14.4g}{time:>13}")
        return lines + [f"... and {size - _LISTED:,} more"] * (size > _LISTED)


@float64
def analyze(
    mdp: ParametricMDP,
    truth: MDP,
    *,
    epsilon_prime: float = 0.0,
    a4: float = 0.0,
    horizon: int = 10_000,
    time_limit: float = 10.0,
) -> Analysis:
    """Work out the constants of the paper's bound, suboptimal steps <= B + C log T, and audit its assumptions.

    Args:
        mdp: a finite family. Put a continuous one `on_grid`.
        epsilon_prime: a parameter that picks a suboptimal policy is *confusing* (in S'_c) if its marginal
            divergence under the optimal policy is at most this.
        a4: Assumption 5's exponent: 0 for a finite family, and up to half the dimension for a continuous one.
        horizon: the longest return time that is acceptable in practice.
        time_limit: seconds to search for C, after which it is reported as an interval.
    """
    family = family_of(mdp, "analyze")
    require_papers_setting("analyze", mdp)
    if not mdp.is_finite:
        raise TSMDPError(f"analyze needs a finite family; put {family.infinite_sites[0]!r} on a grid")
    if family.program.reward_law:
        raise TSMDPError('the paper\'s theory is for known rewards, and this model has a site "R"')
    epsilon_prime, a4 = finite_number("epsilon_prime", epsilon_prime), finite_number("a4", a4)
    time_limit = finite_number("time_limit", time_limit)
    horizon = whole_number("horizon", horizon, low=1)

    found, scale = geometry(family, truth), 1 + a4
    suboptimal = found.losses > 0
    confusing = suboptimal[found.regions] & (found.divergences[:, 0] <= epsilon_prime)
    table = found.divergences[confusing][:, suboptimal]
    owners = (np.cumsum(suboptimal) - 1)[found.regions[confusing]]
    low, high = theorem1_interval(table, owners, time_limit)
    bound, delta, shared = bounds.theorem5(table, owners)
    # What a policy tied for optimal reveals is free to the best algorithm, though TSMDP may never play it.
    costly = table[found.divergences[confusing][:, ~suboptimal].max(axis=1, initial=0) <= epsilon_prime]
    return Analysis(
        theorem1_interval=(scale * low, scale * high),
        theorem1_exact=bool(low == high),
        theorem5_bound=scale * bound,
        theorem5_delta=delta,
        theorem5_shared=shared,
        decoupled_constant=scale * bounds.decoupled(table, owners),
        lower_bound_steps=bounds.lower_bound(costly, np.ones(suboptimal.sum())),
        lower_bound_regret=bounds.lower_bound(costly, found.losses[suboptimal]),
        parameters={site: column.copy() for site, column in family.finite.values.items()},
        prior=np.exp(family.finite.log_prior),
        regions=found.regions,
        confusing=confusing,
        divergences=found.divergences,
        policies=family_of(mdp).layout.actions.marked(found.policies),
        losses=found.losses,
        stationary_laws=np.exp(found.stationary.log_share),
        log10_return_times=found.stationary.log_return_time[:, mdp.start_state] / np.log(10),
        assumptions=audit(found, horizon),
        slow_prior_mass=float(slow_mass(found, horizon)[mdp.start_state]),
        better_start_state=family_of(mdp).layout.states.marked(better_start_state(found, horizon)),
        optimal_gain=found.solution.gain,
        diameter=diameter(truth),
        bias_span=float(np.ptp(found.solution.bias)),
        epsilon_prime=epsilon_prime,
        a4=a4,
        horizon=horizon,
    )
