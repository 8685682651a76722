"""A finite family seen from one truth: its policies, decision regions and divergences."""

from typing import NamedTuple

import numpy as np

from tsmdp_ppl._model.family import Family, row
from tsmdp_ppl._model.mdp import MDP, describe
from tsmdp_ppl._planning.many import finite_plans
from tsmdp_ppl._planning.solve import Solution, lost_gain, solve_quietly
from tsmdp_ppl._run.environment import aligned_probs
from tsmdp_ppl._sampling.enumeration import log_probs
from tsmdp_ppl._theory.divergence import row_divergences, weighted
from tsmdp_ppl._theory.stationary import Stationary, stationary_laws
from tsmdp_ppl._util.errors import TSMDPError

_CHUNK = 2**18  # numbers at a time, to stay in the processor's cache


class Geometry(NamedTuple):
    """M parameters and C policies, of which the first is the truth's optimal one."""

    family: Family
    truth: MDP
    solution: Solution
    true_probs: np.ndarray  # [S, A, K] in the family's slots, and zero where a run cannot go
    policies: np.ndarray  # [C, S]
    regions: np.ndarray  # [M] the policy that each parameter picks
    stationary: Stationary
    losses: np.ndarray  # [C] of gain
    row_divergences: np.ndarray  # [M, S, A]
    divergences: np.ndarray  # [M, C]

    @property
    def policy_prior(self) -> np.ndarray:
        return np.bincount(self.regions, np.exp(self.family.finite.log_prior), minlength=len(self.policies))

    def parameter_label(self, index: int | np.integer) -> str:
        return describe(row(self.family.finite.values, index))

    def policy_label(self, index: int | np.integer) -> str:
        text = self.family.layout.policy_text(self.policies[index]).replace("\n", "; ")
        return f"policy {index} ({text if len(text) < 100 else text[:97] + '...'})"


def geometry(family: Family, truth: MDP) -> Geometry:
    true_probs, solution, plans = aligned_probs(family, truth), solve_quietly(truth), finite_plans(family)
    if not np.all(plans.verified):
        at = row(family.finite.values, np.argmin(plans.verified))
        raise TSMDPError(f"the optimal policy at {describe(at)} could not be verified; leave it off the grid")
    listed = np.concatenate(
        [
            solution.policy[None],
            plans.policy,
            *([] if family.layout.policies is None else [family.layout.policies]),
        ]
    )
    numbers: dict[bytes, int] = {}
    which = np.array([numbers.setdefault(policy.tobytes(), len(numbers)) for policy in listed])
    policies = listed[np.unique(which, return_index=True)[1]]

    found, states = stationary_laws(truth, policies), np.arange(truth.num_states)
    by_row = _row_divergences(family, true_probs)
    divergences = [
        weighted(law, by_row[:, states, policy])
        for law, policy in zip(found.log_share, policies, strict=True)
    ]
    # From the gaps, since the difference of two gains would lose a rare state's small loss to rounding.
    gaps = solution.gaps[states, policies] + lost_gain(truth, solution)
    losses, size = (np.array(list(map(weighted, found.log_share, table))) for table in (gaps, np.abs(gaps)))
    losses = np.where(losses > 1e-12 * size, losses, 0.0)
    regions = which[1 : 1 + len(plans.policy)]
    return Geometry(
        family,
        truth,
        solution,
        true_probs,
        policies,
        regions,
        found,
        losses,
        by_row,
        np.stack(divergences, axis=1),
    )


def _row_divergences(family: Family, true_probs: np.ndarray) -> np.ndarray:
    table = np.moveaxis(np.asarray(log_probs(family)), -1, 0)
    counted = (family.layout.first_slot == np.arange(true_probs.shape[2])) & true_probs.any(
        axis=-1, keepdims=True
    )
    step = max(1, _CHUNK // true_probs.size)
    chunks = (np.exp(table[at : at + step]) * counted for at in range(0, len(table), step))
    return np.concatenate([row_divergences(true_probs, chunk) for chunk in chunks])
