"""Limits on what a fleet uses in each step, such as the jobs that its crew can do.

If the limits had to hold only on average, each unit would follow its own best policy with a price on each measure
(Whittle, 1988). Those prices say what a later job will cost in other jobs that it displaces. So each unit is planned
with them, and this step's jobs are ranked by what they gain before their own price. This needs no indexability.
"""

from collections.abc import Mapping

import numpy as np

from tsmdp_ppl._decisions.allocation import Ranking, allocate, least_use, ranking, uses_least
from tsmdp_ppl._decisions.decisions import Decisions
from tsmdp_ppl._decisions.mean_mdp import mean_mdp
from tsmdp_ppl._decisions.units import Units
from tsmdp_ppl._planning.known import KnownMDP
from tsmdp_ppl._planning.limits import ROUNDING, KnownPricing, quantities
from tsmdp_ppl._util.checks import first
from tsmdp_ppl._util.errors import TSMDPError

_UNPRICED = 1e-6  # the weight of a whole limit that has no price, beside that of the dearest


class Crew:
    """Checked limits on these units.

    Attributes:
        use: `[S, A, M]`, what one unit uses of each limited measure.
        prices: by measure, from the mean of the posterior's MDPs.
        priced: the decisions with those prices taken off the reward.
    """

    def __init__(self, decisions: Decisions, units: Units, limits: Mapping[str, float]) -> None:
        layout, self.limits, self._bounds = decisions.family.layout, limits, np.array(list(limits.values()))
        if layout.timed:
            raise TSMDPError(
                "a limit on a fleet is for each step, and in continuous time the units take no steps together; "
                "limit each unit's long-run average with recommend(limits=), or write the model with tp.dynamics"
            )
        mean, unsure = mean_mdp(decisions, list(limits))
        self.use, self._layout = np.moveaxis(quantities(mean, limits)[1:], 0, -1), layout
        if unsure:
            raise TSMDPError(
                f"{unsure[0]!r} depends on chance or on a parameter, so no advice can keep a fleet's total under a "
                "limit in every step; limit a measure that the state and the action fix, or limit its mean with "
                "recommend(limits=)"
            )
        if (torn := ~uses_least(self.use, layout.allowed).any(axis=1) & ~layout.terminal).any():
            raise TSMDPError(
                f"in {layout.state_label(*first(torn))}, no action uses the least of every limited measure; "
                "allow one that waits, or limit their sum"
            )
        state = units.state[units.active]
        prices = np.zeros(len(limits))
        # Without a discount, episodes that end leave no average for the limits to hold on.
        if len(state) and not layout.open_ended:
            start = np.bincount(state, minlength=layout.shape[0]) / len(state)
            unit = "for the fleet in an average step"
            size = len(state) * (1 - layout.discount if layout.criterion else 1)
            prices = KnownPricing(KnownMDP("advise", mean), limits, start, unit, size).best().prices
        self.prices = dict(zip(limits, prices.tolist(), strict=True))
        self.priced = decisions.at_prices(self.prices)
        sizes = np.maximum(abs(self._bounds), abs(self.use).max(axis=(0, 1))).clip(1e-300)
        weights = prices + _UNPRICED * ((prices * sizes).max() or 1) / sizes
        self._prices, self._weights = prices, weights / weights.max()

    def ranking(self, advantages: np.ndarray, states: np.ndarray) -> Ranking:
        """Rank the jobs in `states[C]`, given each action's `advantages[C, A]` at the prices."""
        return ranking(advantages + self.use[states] @ self._prices, self.use[states], self._weights)

    def allocate(
        self, ranked: Ranking, counts: np.ndarray, when: str, spent: np.ndarray | float = 0
    ) -> np.ndarray:
        """Return `[D, C, A]`: the actions of `counts[D, C]` units, beside work under way that has `spent[M]`."""
        needed = least_use(ranked, counts)
        # Work that is under way may be beyond a limit already. Nothing is then added to it.
        room = np.maximum(self._bounds - spent, np.minimum(self._bounds, 0)) - needed
        if (short := room < -ROUNDING * abs(self._bounds)).any():
            at = short.any(axis=0).argmax()
            raise TSMDPError(
                f"the limit of {self._bounds[at]:.10g} on {list(self.limits)[at]!r} cannot be met {when}: whatever is "
                f"advised, the least that can is {(needed + spent)[:, at].max():.10g}. Raise it, or let the model "
                "allow an action that waits"
            )
        return allocate(ranked, counts, room)
