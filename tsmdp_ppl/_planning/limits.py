"""The best policy whose measures stay within limits, by pricing the measures.

A policy's value and measures are linear in its occupancy, so the best occupancy within the limits is a mixture of those
of a few deterministic policies (Altman, Constrained Markov Decision Processes, 1999). A small linear program mixes the
policies found so far, and its duals put a price on each measure. The planner finds the best policy at those prices.
When that is no better than the mixture, the mixture is optimal. This is Dantzig and Wolfe's column generation.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linprog

from tsmdp_ppl._model.mdp import MDP, layout_of
from tsmdp_ppl._planning.evaluation import total
from tsmdp_ppl._planning.known import KnownMDP, as_chances
from tsmdp_ppl._util.checks import first
from tsmdp_ppl._util.errors import TSMDPError

# As shares of a limit: how far rounding may take a measure beyond it, and the step over which its price is taken.
ROUNDING, _ONE_MORE = 1e-9, 1e-7
_NO_BETTER, _MOST_ROUNDS = 1e-12, 500
_SOLVER = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


class Candidate(NamedTuple):
    """What one policy does from the start."""

    totals: np.ndarray  # [1 + M] its value, and then each limited measure
    policy: np.ndarray  # [S, A]
    choices: np.ndarray  # [S, A] as in an `Occupancy`
    passing: np.ndarray  # [S, A]


class Mixture(NamedTuple):
    shares: np.ndarray  # [C] of the candidates
    prices: np.ndarray  # [M]


# Given a weight for each of the totals, it yields policies whose weighted sum is high. Those after the first are
# asked for only if the earlier ones are no improvement.
Responder = Callable[[np.ndarray], Iterable[Candidate]]


class Pricing:
    """The search under some `limits`. It keeps every candidate, from the `free` one that is best without them."""

    def __init__(self, limits: Mapping[str, float], free: Candidate, respond: Responder, unit: str) -> None:
        self.limits, self.candidates, self._respond, self._unit = limits, [free], respond, unit
        self.bounds = np.array(list(limits.values()))

    @property
    def totals(self) -> np.ndarray:
        return np.array([candidate.totals for candidate in self.candidates])

    @property
    def scales(self) -> np.ndarray:
        """[M]: the size of each limit or, beside a limit of 0, of its measure."""
        largest = abs(self.totals[:, 1:]).max(axis=0)
        scales = np.where(self.bounds == 0, largest, np.maximum(abs(self.bounds), 1e-9 * largest))
        return np.where(scales > 0, scales, 1.0)

    def excess(self, totals: np.ndarray) -> np.ndarray:
        """Return `[..., M]`: how far these totals are over the limits, as shares of those."""
        return (totals[..., 1:] - self.bounds) / self.scales

    def best(self) -> Mixture:
        """Return the best mixture within the limits, or raise an error that says what could be reached."""
        free = self.candidates[0].totals
        if (excess := self.excess(free)).max() <= ROUNDING:
            return Mixture(np.ones(1), np.zeros(len(self.bounds)))
        everything = np.ones(len(self.bounds), dtype=bool)
        # A moderate price comes first. A policy that ignores the reward leads to huge ones, which are slow to plan for.
        self._added(np.append(1.0, -abs(free[0]) / self.scales * (excess > 0)))
        if self._nearest(everything) > ROUNDING:
            raise self._out_of_reach()
        prices = self._optimise(np.eye(1 + len(self.bounds))[0], everything)
        return Mixture(self.mixed(np.zeros(len(self.bounds))), prices)

    def mixed(self, leeway: np.ndarray) -> np.ndarray:
        """Return the best shares of today's candidates, if each measure's `excess` may be its `leeway[M]`."""
        excess = self.excess(self.totals) - leeway
        return _mix(self.totals[:, 0], excess, max(_least_excess(excess)[0], 0.0))[0]

    def stationary(self, shares: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
        """Return the chances `[S, A]` in the mixed occupancy, and those of `otherwise` where it never goes."""
        used = [(share, one) for share, one in zip(shares, self.candidates, strict=False) if share > 0]
        policy = otherwise
        for part in ("passing", "choices"):
            visits: Any = sum(share * getattr(one, part) for share, one in used)
            policy = np.where(visits.any(axis=1, keepdims=True), visits, policy)
        return policy / policy.sum(axis=1, keepdims=True)

    def _nearest(self, among: np.ndarray) -> float:
        """Return the least that the greatest excess `among[M]` the measures can be. It stops once there is room."""
        for _ in range(_MOST_ROUNDS):
            least, duals = _least_excess(self.excess(self.totals)[:, among])
            if least < -_ONE_MORE or not self._added(np.append(0.0, -self._unscaled(duals, among))):
                return least
        raise _unsettled()

    def _optimise(self, aim: np.ndarray, among: np.ndarray) -> np.ndarray:
        """Add the candidates that maximise `aim[1 + M]` of the totals within the limits `among[M]`; give prices."""
        for _ in range(_MOST_ROUNDS):
            excess = self.excess(self.totals)[:, among]
            # A little beyond the limits, since at a corner the price of one unit more is not that of one unit less.
            duals = _mix(self.totals @ aim, excess, max(_least_excess(excess)[0], 0.0) + _ONE_MORE)[1]
            prices = self._unscaled(duals, among)
            if not self._added(aim - np.append(0.0, prices)):
                return prices
        raise _unsettled()

    def _unscaled(self, duals: np.ndarray, among: np.ndarray) -> np.ndarray:
        prices = np.zeros(len(among))
        prices[among] = duals / self.scales[among]
        return prices

    def _added(self, weights: np.ndarray) -> bool:
        """Look for a candidate whose totals have a higher sum with these weights than any so far."""
        best = self.totals[np.argmax(self.totals @ weights)]
        for candidate in self._respond(weights):
            rounding = _NO_BETTER * (abs(best) + abs(candidate.totals)) @ abs(weights)
            if (candidate.totals - best) @ weights > rounding:
                self.candidates.append(candidate)
                return True
        return False

    def _out_of_reach(self) -> TSMDPError:
        """Name a limit that cannot be met alone or, failing that, beside the earlier ones."""
        names, places = list(self.limits), np.arange(len(self.bounds))
        at = next((at for at in places if self._nearest(places == at) > ROUNDING), None)
        held = places < 0
        if at is None:
            at = next(at for at in places if at == places[-1] or self._nearest(places <= at) > ROUNDING)
            held = places < at
        self._optimise(-np.eye(1 + len(places))[1 + at], held)
        amounts, excess = self.totals[:, 1 + at], self.excess(self.totals)[:, held]
        least = _mix(-amounts, excess, max(_least_excess(excess)[0], 0.0))[0] @ amounts
        beside = f" beside those on {', '.join(map(repr, names[:at]))}" * bool(held.any())
        return TSMDPError(
            f"the limit of {self.bounds[at]:.10g} on {names[at]!r} cannot be met{beside}: the least that can is "
            f"{least + 0:.10g} {self._unit}"
        )


def _least_excess(excess: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the least, over mixtures of the rows of `excess[C, M]`, of the greatest entry, and the duals `[M]`."""
    size, limits = excess.shape
    if not limits:
        return 0.0, np.zeros(0)
    rows, only = np.column_stack([excess.T, -np.ones(limits)]), np.append(np.zeros(size), 1)
    found = _solved(only, rows, np.zeros(limits), 1 - only, [(0, None)] * size + [(None, None)])
    return found.fun, np.maximum(-found.ineqlin.marginals, 0)


def _mix(worth: np.ndarray, excess: np.ndarray, most: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the shares `[C]` of the greatest `worth` whose `excess[C, M]` is at `most` that, and the duals `[M]`."""
    spread = np.ptp(worth) or 1.0
    costs, bounds = (worth.max() - worth) / spread, np.full(excess.shape[1], most)
    found = _solved(costs, excess.T, bounds, np.ones(len(worth)), (0, None))
    return np.maximum(found.x, 0), spread * np.maximum(-found.ineqlin.marginals, 0)


def _solved(costs: np.ndarray, rows: np.ndarray, most: np.ndarray, summed: np.ndarray, bounds: Any) -> Any:
    found = linprog(costs, rows, most, summed[None], [1.0], bounds, "highs-ds", options=_SOLVER)
    if not found.success:
        raise _unsettled()
    return found


def _unsettled() -> TSMDPError:
    return TSMDPError(
        "the best policy within the limits could not be verified, because float64 cannot rank the policies at the "
        "limits' prices; loosen a limit that can only just be met, or use fewer limits"
    )


def quantities(mdp: MDP, limits: Iterable[str]) -> np.ndarray:
    """Return `[1 + M, S, A]`: an MDP's rewards, and then each limited measure, which must be finite."""
    for name in limits:
        if (bad := ~np.isfinite(mdp.measures[name])).any():
            raise TSMDPError(
                f"the measure {name!r} cannot be limited, since it is {mdp.measures[name][first(bad)]} in "
                f"{layout_of(mdp).row_label(*first(bad))}; give it a finite value there with jnp.where"
            )
    return np.array([mdp.rewards, *(mdp.measures[name] for name in limits)])


class KnownPricing(Pricing):
    """The search in a known MDP, from the chances `start[S]`. All totals are multiplied by `size`."""

    def __init__(
        self, known: KnownMDP, limits: Mapping[str, float], start: np.ndarray, unit: str, size: float = 1
    ) -> None:
        self._known, self._start, self._size = known, start, size
        self._tables = quantities(known.mdp, limits)
        free = self.follow(self.optimum(np.eye(1 + len(limits))[0]).policy)
        super().__init__(limits, free, lambda weights: [self.follow(self.optimum(weights).policy)], unit)

    def optimum(self, weights: np.ndarray) -> Any:
        """Return the `Optimum` for the reward and the measures, added up with these weights."""
        found = self._known.optimum(np.tensordot(weights, self._tables, 1))
        if found.unverified.any():
            raise _unsettled()
        return found

    def follow(self, policy: np.ndarray) -> Candidate:
        found = self._known.occupancy(policy, self._start)
        totals = self._size * total(found.time, self._tables)
        return Candidate(totals, as_chances(self._known.layout, policy), found.choices, found.passing)


def best_within(
    known: KnownMDP, limits: Mapping[str, float], unit: str
) -> tuple[np.ndarray, np.ndarray, Any]:
    """Return the best policy within the limits as chances `[S, A]`, the prices `[M]`, and the `Optimum` at those."""
    layout = known.layout
    search = KnownPricing(known, limits, layout.start_weights, unit)
    shares, prices = search.best()
    priced = search.optimum(np.append(1.0, -prices))
    policy = search.stationary(shares, as_chances(layout, priced.policy))
    promised, found = shares @ search.totals, search.follow(policy).totals
    slack = 100 * ROUNDING
    if search.excess(found).max() > slack or found[0] < promised[0] - slack * abs(search.totals[:, 0]).max():
        raise TSMDPError(
            f"the best that can be done within the limits is {promised[0]:.7g} {unit}, by drawing lots at the start "
            "between policies that then keep to different states for ever. No table of chances by state was found "
            "that does as well; use a discount, or limit a fleet of such systems with Posterior.advise"
        )
    return policy, prices, priced
