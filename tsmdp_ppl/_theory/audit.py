"""The paper's assumptions, checked for one family and truth."""

import dataclasses

import numpy as np

from tsmdp_ppl._sampling.enumeration import log_probs
from tsmdp_ppl._theory.geometry import Geometry
from tsmdp_ppl._util.checks import first


@dataclasses.dataclass(frozen=True)
class Finding:
    holds: bool
    detail: str


def audit(geometry: Geometry, horizon: int) -> dict[str, Finding]:
    return {
        "recurrence": _recurrence(geometry),
        "practical_recurrence": _practical_recurrence(geometry, horizon),
        "bounded_ratios": _bounded_ratios(geometry),
        "unique_optimum": _unique_optimum(geometry),
        "grain_of_truth": _grain_of_truth(geometry),
    }


def slow_mass(geometry: Geometry, horizon: int) -> np.ndarray:
    """Return `[S]`: the prior mass on policies whose mean return time to each state is over the horizon."""
    return geometry.policy_prior @ (geometry.stationary.log_return_time > np.log(horizon))


def better_start_state(geometry: Geometry, horizon: int) -> int | None:
    """Return the state with the least slow mass, if that is less than the start state's. Ties go to the quickest."""
    mass, drawn = slow_mass(geometry, horizon), geometry.policy_prior > 0
    best = int(np.lexsort((geometry.stationary.log_return_time[drawn].max(axis=0), mass.round(12)))[0])
    return best if mass[best] < mass[geometry.truth.start_state] - 1e-12 else None


def steps_text(log_steps: float) -> str:
    """Write a duration that may be beyond float64."""
    if not np.isfinite(log_steps) or log_steps < 600:
        return f"{np.exp(log_steps):,.4g}"
    return f"10^{log_steps / np.log(10):.0f}"


def _percent(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.01 else f"{share:.1%}"


def _slowest(geometry: Geometry) -> tuple[np.integer, float]:
    times = np.where(
        geometry.policy_prior > 0,
        geometry.stationary.log_return_time[:, geometry.truth.start_state],
        -1,
    )
    return times.argmax(), times.max()


def _recurrence(geometry: Geometry) -> Finding:
    policy, log_time = _slowest(geometry)
    if np.isfinite(log_time):
        return Finding(True, "The start state recurs under every policy that can be drawn.")
    drawn_at = geometry.parameter_label(np.argmax(geometry.regions == policy))
    return Finding(
        False, f"The start state is transient under {geometry.policy_label(policy)}, drawn at {drawn_at}."
    )


def _practical_recurrence(geometry: Geometry, horizon: int) -> Finding:
    mass, (policy, log_time) = slow_mass(geometry, horizon), _slowest(geometry)
    worst = f"The longest mean return time is {steps_text(log_time)} steps, under {geometry.policy_label(policy)}."
    if not mass[geometry.truth.start_state]:
        return Finding(True, f"No policy's mean return time exceeds {horizon:,} steps. {worst}")
    better = better_start_state(geometry, horizon)
    advice = "No other start state does noticeably better."
    if better is not None and _percent(mass[better]) != _percent(mass[geometry.truth.start_state]):
        advice = f"Starting from {geometry.family.layout.state_label(better)} would make that {_percent(mass[better])}."
    return Finding(
        False,
        f"{_percent(mass[geometry.truth.start_state])} of the prior picks a policy whose mean return time exceeds "
        f'{horizon:,} steps, so runs can stall under epochs="return"; "balanced" prevents that. {advice} {worst}',
    )


def _bounded_ratios(geometry: Geometry) -> Finding:
    occurs = geometry.true_probs > 0
    ratios = np.abs(
        np.log(geometry.true_probs[occurs])[:, None] - np.asarray(log_probs(geometry.family))[occurs]
    )
    if np.isfinite(ratios.max()):
        return Finding(True, f"No log-likelihood ratio exceeds {ratios.max():.4g}.")
    cell, parameter = first(np.isinf(ratios))
    state, action, slot = np.argwhere(occurs)[cell]
    transition = geometry.family.layout.slot_label(state, action, slot)
    return Finding(
        False, f"{geometry.parameter_label(parameter)} rules out {transition}, which the truth makes."
    )


def _unique_optimum(geometry: Geometry) -> Finding:
    rivals = 1 + np.flatnonzero(geometry.losses[1:] == 0)
    counted = "Such ties count as optimal here."
    if len(rivals):
        return Finding(
            False, f"The optimal gain is also earned by {geometry.policy_label(rivals[0])}. {counted}"
        )
    tied = geometry.solution.optimal_actions.copy()
    tied[np.arange(len(tied)), geometry.solution.policy] = False
    if geometry.family.layout.policies is None and tied.any():
        return Finding(
            False,
            f"The optimal action is tied with {geometry.family.layout.row_label(*first(tied))}. {counted}",
        )
    return Finding(True, f"Only {geometry.policy_label(0)} earns the optimal gain, among these policies.")


def _grain_of_truth(geometry: Geometry) -> Finding:
    distance = geometry.row_divergences.max(axis=(1, 2))
    # A member with the truth's kernel is not the truth if its rewards lead it to a worse policy.
    true = (distance == 0) & (geometry.losses[geometry.regions] == 0)
    if true.any():
        mass = np.exp(geometry.family.finite.log_prior[true]).sum()
        return Finding(
            True, f"The truth has prior probability {mass:.3g}, at {geometry.parameter_label(true.argmax())}."
        )
    return Finding(
        False,
        f"The truth is not in the family, so the bounds need not hold. The nearest member is "
        f"{geometry.parameter_label(distance.argmin())}, whose rows are up to {distance.min():.3g} nats from it.",
    )
