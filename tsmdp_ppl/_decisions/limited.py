"""One policy for a posterior, whose measures stay within limits in the posterior mean.

The search is that of a known MDP, with each policy's totals averaged over the draws. Those averages are not quite
linear in a mixture of policies, so the mixture is then adjusted until its own measures meet the limits.
"""

from collections.abc import Callable, Iterator, Mapping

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
_MOST_NARROWED = 4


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
    if len(shares) > 1:
        tried += _adjusted(search, prices > 0, follow)
        for narrower in _narrowed([search.candidates[at] for at in np.flatnonzero(shares)], follow):
            search.candidates = narrower
            tried += [*narrower, *_adjusted(search, prices > 0, follow)]
    if not (within := [one for one in tried if search.excess(one.totals).max() <= ROUNDING]):
        raise TSMDPError(
            "the limits can be met by drawing lots between policies at the start, but no table of chances by state "
            "was found that meets them; loosen one, or use a discount"
        )
    return max(within, key=lambda one: one.totals[0]).policy, dict(zip(limits, prices.tolist(), strict=True))


def _adjusted(
    search: Pricing, binding: np.ndarray, follow: Callable[[np.ndarray], Candidate]
) -> Iterator[Candidate]:
    """Yield mixtures of the candidates, each corrected by how far the last one missed the `binding[M]` limits."""
    leeway = np.zeros(len(binding))
    for _ in range(_ADJUSTMENTS):
        shares = search.mixed(leeway)
        yield (mixture := follow(search.stationary(shares, search.candidates[shares.argmax()].policy)))
        excess = search.excess(mixture.totals)
        if np.count_nonzero(shares) == 1 or (excess.max() <= ROUNDING and (excess[binding] >= -_CLOSE).all()):
            return
        leeway = search.excess(shares @ search.totals) - excess - _CLOSE / 2


def _narrowed(mixed: list[Candidate], follow: Callable[[np.ndarray], Candidate]) -> Iterator[list[Candidate]]:
    """Yield these policies, made to agree in one more state, if they differ in more states than a mixture needs.

    Chance in several states can cost more over the draws than it does in any one MDP. The busiest states are tried.
    """
    policies, visits = np.array([one.policy for one in mixed]), sum(one.choices for one in mixed)
    differing = np.flatnonzero(np.ptp(policies, axis=0).any(axis=1) & np.any(visits, axis=1))
    if len(differing) < len(mixed):
        return
    for state in differing[np.argsort(-np.sum(visits, axis=1)[differing])][:_MOST_NARROWED]:
        here = np.arange(policies.shape[1])[:, None] == state
        for row in np.unique(policies[:, state], axis=0):
            found = [follow(np.where(here, row, one.policy)) for one in mixed]
            if all(np.isfinite(one.totals).all() for one in found):
                yield found
