"""One policy for a posterior, whose measures stay within limits in the posterior mean.

The search is that of a known MDP, with each policy's totals averaged over the draws. Those averages are not quite
linear in a mixture of policies, so the mixture is then adjusted until its own measures meet the limits.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from tsmdp_ppl._decisions.decisions import Decisions
from tsmdp_ppl._decisions.mean_mdp import mean_mdp
from tsmdp_ppl._decisions.policy_search import best_policy
from tsmdp_ppl._planning.evaluation import unit_of
from tsmdp_ppl._planning.known import KnownMDP, as_chances
from tsmdp_ppl._planning.limits import ROUNDING, Candidate, Pricing, quantities
from tsmdp_ppl._planning.many import SUBSAMPLE
from tsmdp_ppl._util.errors import TSMDPError

_ADJUSTMENTS, _CLOSE = 20, 1e-6  # the second is a share of a limit


def best_within(
    decisions: Decisions, weights: np.ndarray, free: np.ndarray, limits: Mapping[str, float]
) -> tuple[np.ndarray, dict[str, float]]:
    """Return the policy's chances `[S, A]` and the prices. `free` is the best policy without the limits."""
    layout, names = decisions.family.layout, ["reward", *limits]
    known = KnownMDP("recommend", mean_mdp(decisions, list(limits))[0])
    tables, few = quantities(known.mdp, limits), decisions.among(-(-SUBSAMPLE // len(decisions.draws.picks)))

    def follow(policy: np.ndarray) -> Candidate:
        chances = as_chances(layout, policy)
        totals, choices, passing = decisions.members.totals(chances, weights, names, decisions.draws.weights)
        return Candidate(decisions.mean(totals), chances, choices, passing)

    def respond(factors: np.ndarray) -> Iterator[Candidate]:
        """Try the plan for the mean of the draws' MDPs, which is quick to find, before the whole search."""
        if np.isfinite(
            (quick := follow(known.optimum(np.tensordot(factors, tables, 1)).policy)).totals
        ).all():
            yield quick
        yield follow(best_policy(few.priced(dict(zip(names, factors, strict=True))), weights))

    search = Pricing(limits, follow(free), respond, f"{unit_of(layout)}, in the posterior mean")
    shares, prices = search.best()
    tried = list(search.candidates)
    for _ in range(_ADJUSTMENTS if len(shares) > 1 else 0):
        tried.append(follow(search.stationary(shares, search.candidates[shares.argmax()].policy)))
        excess = search.excess(tried[-1].totals)
        if excess.max() <= ROUNDING and (excess[prices > 0] >= -_CLOSE).all():
            break
        shares = search.mixed(search.excess(shares @ search.totals) - excess - _CLOSE / 2)
    if not (within := [one for one in tried if search.excess(one.totals).max() <= ROUNDING]):
        raise TSMDPError(
            "the limits can be met by drawing lots between policies at the start, but no table of chances by state "
            "was found that meets them; loosen one, or use a discount"
        )
    return max(within, key=lambda one: one.totals[0]).policy, dict(zip(limits, prices.tolist(), strict=True))
