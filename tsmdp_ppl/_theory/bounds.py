"""The constants that Theorem 1's is compared with.

Each takes the `divergences[M, C]` of the confusing parameters under the suboptimal policies, and some take
`owners[M]`, the policy that each parameter picks.
"""

import numpy as np
from scipy.optimize import linprog

from tsmdp_ppl._util.errors import TSMDPError


def decoupled(divergences: np.ndarray, owners: np.ndarray) -> float:
    """Return the constant if no policy told anything about another: the sum over policies of 1 / min D_c."""
    least = np.full(divergences.shape[1], np.inf)
    np.minimum.at(least, owners, divergences[np.arange(len(owners)), owners])
    with np.errstate(divide="ignore"):
        return float(np.sum(1 / least))


def theorem5(divergences: np.ndarray, owners: np.ndarray) -> tuple[float, float, int]:
    """Return the least of 2 (|C| - L) / Delta-tilde, with its Delta and L. |C| counts the optimal policy too."""
    if not len(owners):
        return 0.0, np.inf, divergences.shape[1]
    # For each L, the largest Delta that L coordinates of every parameter reach.
    deltas = np.sort(divergences, axis=1)[:, ::-1].min(axis=0)
    least_own = divergences[np.arange(len(owners)), owners].min()
    with np.errstate(divide="ignore"):
        bounds = 2 * (len(deltas) - np.arange(len(deltas))) / np.minimum(deltas, least_own)
    best = int(bounds.argmin())
    return float(bounds[best]), float(deltas[best]), best + 1


def lower_bound(divergences: np.ndarray, costs: np.ndarray) -> float:
    """Minimise costs . x subject to x . D(theta) >= 1 (Agrawal, Teneketzis and Anantharam, 1989)."""
    with np.errstate(over="ignore"):
        yields = divergences / costs
    # An infinite divergence is met by playing that policy a vanishing amount.
    yields = yields[np.isfinite(yields).all(axis=1)]
    if not len(yields):
        return 0.0
    best = yields.max(axis=1)
    if not best.all():
        return np.inf
    # HiGHS drops coefficients under 1e-9, so each row is scaled to a largest of 1, and so is the right side.
    tolerances = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    result = linprog(
        np.ones(len(costs)), A_ub=-yields / best[:, None], b_ub=-best.min() / best, options=tolerances
    )
    if not result.success:
        raise TSMDPError(f"the lower bound's linear program was not solved: {result.message}")
    return float(result.fun / best.min())
