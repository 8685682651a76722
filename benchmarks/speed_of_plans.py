"""The parts of speed.py that plan."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import peers
from model_memory import car_rental, car_rental_tables
from timing import TURNS, peak_memory, require, show, timed

import tsmdp_ppl as tp
from tsmdp_ppl import models


def peer_plans(mdps: list[tp.MDP], policies: np.ndarray, name: str, tolerance: float) -> tuple[float, int]:
    """A peer's seconds for solving them all, and how many of its policies differ from ours."""
    tables = {
        "kernels": [mdp.probs for mdp in mdps],
        "next_states": mdps[0].next_states,
        "rewards": mdps[0].rewards,
    }
    theirs = peers.ask("plan", name=name, tolerance=tolerance, **tables)
    return theirs["seconds"], int(np.any(theirs["policies"] != policies, axis=1).sum())


def fastest_peer(mdps: list[tp.MDP], policies: np.ndarray) -> tuple[float, str, float]:
    """The fastest peer's seconds, name and tolerance. Each gets the loosest at which 90% of its policies agree."""
    found = []
    for name in peers.PLANNERS:
        for tolerance in 10.0 ** -np.arange(1, 7):
            seconds, wrong = peer_plans(mdps, policies, name, tolerance)
            if wrong <= len(mdps) / 10:
                found.append((seconds, name, tolerance))
                break
    require(found, "no peer gives our policies")
    return min(found)


def planners() -> None:
    queue = models.queue(999).at(theta=0.4)
    compiling, solution = timed(lambda: tp.solve(queue))
    theirs, name, tolerance = fastest_peer([queue], solution.policy[None])
    theirs = min(theirs, *(peer_plans([queue], solution.policy[None], name, tolerance)[0] for _ in range(2)))
    ours, _ = timed(lambda: tp.solve(queue), repeats=10)
    show("solve, 1,000 states", compiling, 1 / ours, 1 / theirs, "plans/s", f"{name} at {tolerance:g}")

    bus = models.bus_engine()
    counts = bus.counts([0] * 4292, [0] * 4292, np.repeat([0, 1, 2], [1682, 2555, 55]))
    # A posterior plans once, so each timing needs its own. They hold the same draws.
    posteriors = [tp.fit(bus, counts, draws=250) for _ in range(4)]
    compiling, optimal = timed(posteriors[0].action_probabilities)
    ours = min(timed(posterior.action_probabilities)[0] for posterior in posteriors[1:])
    mdps = [bus.at(increments=draw) for draw in posteriors[0].samples["increments"].reshape(-1, 3)]
    policies = np.array([tp.solve(mdp).policy for mdp in mdps])
    require(np.allclose(policies.mean(axis=0), optimal[:, 1]), "the batch of plans and solve")
    _, name, tolerance = fastest_peer(mdps[::25], policies[::25])
    theirs, wrong = peer_plans(mdps, policies, name, tolerance)
    # Such a tolerance misses the draws that lie close to a change of threshold.
    require(wrong <= 200, f"{wrong} bus policies")
    show(
        "1,000 bus draws",
        compiling,
        1000 / ours,
        1000 / theirs,
        "plans/s",
        f"{name} at {tolerance:g} ({wrong} differ)",
    )


def beside_discounters(
    mdps: list[tp.MDP],
    ours: Callable[[], float],
    names: Sequence[str] = peers.DISCOUNTERS,
    turns: int = TURNS,
) -> tuple[float, float, str]:
    """Return our plans a second, and the fastest peer's with its name. `ours` times one of our plans.

    Each peer gets the loosest tolerance at which it is right, and is stopped once it is far behind the best.
    """
    tables = {"kernels": [mdp.probs for mdp in mdps], "rewards": [mdp.rewards for mdp in mdps]}
    ask = functools.partial(
        peers.ask, "discount", rate=mdps[0].criterion.discount, next_states=mdps[0].next_states, **tables
    )
    gaps, best = np.array([tp.solve(mdp).gaps for mdp in mdps]), (600.0, "", 0.0)
    for name in names:
        for tolerance in (10, 0.1, 1e-3, 1e-5):
            if (theirs := ask(name=name, tolerance=tolerance, patience=0.5 + 1.5 * best[0])) is None:
                break
            if np.take_along_axis(gaps, theirs["policies"][..., None], axis=-1).max() < 1e-7:
                best = min(best, (theirs["seconds"], name, tolerance))
                break
    seconds, name, tolerance = best
    require(name, "no peer gives our policies")
    own = ours()
    for _ in range(turns - 1):
        seconds = min(seconds, ask(name=name, tolerance=tolerance, patience=600)["seconds"])
        own = min(own, ours())
    return 1 / own, len(mdps) / seconds, f"{name} at {tolerance:g}"


def solve_beside_discounters(work: str, mdp: tp.MDP, repeats: int = 5, **options: object) -> None:
    solve = functools.partial(tp.solve, mdp)
    first, _ = timed(solve)
    peak = peak_memory()
    ours, theirs, peer = beside_discounters([mdp], lambda: timed(solve, repeats)[0], **options)
    show(f"solve at 0.999, {work} ({peak:.1f} GiB)", first, ours, theirs, "plans/s", peer)


def queues(places: int, count: int, arrival: float) -> tp.MDP:
    network = models.queue_network(places - 1, (0.9, 0.8, 0.7, 0.6)[:count])
    return network.with_criterion(tp.Discounted(0.999)).at(arrival=[arrival] * count, balking=0.5)


def discounted() -> None:
    solve_beside_discounters("four queues, 10,000 states", queues(10, 4, 0.15))
    solve_beside_discounters("the same in heavy traffic", queues(10, 4, 0.8))
    one = models.queue(9999).with_criterion(tp.Discounted(0.999)).at(theta=0.4)
    solve_beside_discounters("one queue, 10,000 states", one)


def draws() -> None:
    """Our time includes making each draw's tables from the model. The peer is given those of every hundredth draw."""
    stock = models.perishable()
    counts = tp.simulate(tp.TSMDP(stock, epochs="guarded"), stock.at(demand=4), horizon=30, seeds=1).counts[0]
    # A posterior plans once, so each timing needs its own. They hold the same draws.
    posteriors = [tp.fit(stock, counts, draws=250) for _ in range(1 + 3 * TURNS)]
    first, _ = timed(posteriors[0].action_probabilities)
    mdps = [stock.at(demand=x) for x in posteriors[0].samples["demand"].ravel()[::100]]
    values = posteriors[0].optimal_gains().ravel()[::100]
    require(np.allclose(values, [tp.solve(mdp).value for mdp in mdps], 1e-9), "the draws' values and solve")
    ours, theirs, peer = beside_discounters(
        mdps, lambda: timed(lambda: posteriors.pop().action_probabilities(), repeats=3)[0] / 1000
    )
    show("1,000 perishable draws", first, ours, theirs, "plans/s", peer)


def million() -> None:
    """Each package is tried with the method that is its fastest on four queues."""
    names = ["QuantEcon mpi", "mdpsolver mpi", "mdpax vi"]
    solve_beside_discounters("three queues, a million states", queues(100, 3, 0.15), 1, names=names, turns=2)


def rental() -> None:
    rates, criterion = [3, 4, 3, 2], tp.Discounted(0.9)
    seconds, found = timed(
        lambda: tp.solve(tp.ParametricMDP(car_rental(10), criterion=criterion).at(rates=rates))
    )
    peak, expected = peak_memory(), tp.solve(car_rental_tables(10, rates, criterion))
    require(np.array_equal(found.policy, expected.policy), "the car rental's policy")
    require(np.allclose(found.values, expected.values, 1e-12), "the car rental's values")
    print(f"| Jack's car rental, built and solved ({peak:.1f} GiB) | {seconds:.1f} s | | its tables | |")
