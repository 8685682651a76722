"""tsmdp_ppl beside its peers, on the same work: python benchmarks/speed.py [--fused] [PART ...]

Each part runs in a new process, held to one core unless it is about cores, with no compile cache. It stops with an
error if the two sides' answers disagree. The first run installs the peers under .peers/. Linux only.
"""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import mcmc_loops
import numpy as np
import peers

import tsmdp_ppl as tp
from tsmdp_ppl import models

FUSED_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000"
GRID = np.linspace(0.05, 0.95, 91)


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The least time of a few, since the cores are shared, and the result."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - began)
    return min(times), result


def show(work: str, compiling: float, ours: float, theirs: float, unit: str, beside: str) -> None:
    """`ours` and `theirs` are rates."""
    numbers = [f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}" for rate in (ours, theirs, ours / theirs)]
    print(
        f"| {work} | {compiling:.1f} s | {numbers[0]} {unit} | {numbers[1]}, {beside} | {numbers[2]} |",
        flush=True,
    )


def require(agreed: Any, what: str) -> None:
    if not agreed:
        raise SystemExit(f"the answers disagree: {what}")


def run(learner: tp.Learner, truth: tp.MDP, horizon: int, seeds: int) -> tuple[float, float, Any]:
    """The seconds for compiling, the seconds for running, and the runs."""
    compiling, _ = timed(lambda: tp.simulate(learner, truth, horizon=1, seeds=1))
    return compiling, *timed(lambda: tp.simulate(learner, truth, horizon=horizon, seeds=seeds), repeats=3)


def learners() -> None:
    """Both sides are told the rewards and no successors, and end an epoch when a count has doubled."""
    horizon, seeds, fastest = 50_000, 4, 0.0
    for states, prize in [(6, 1.0), (25, 0.99)]:
        truth = models.riverswim(states, prize).at(move=[0.05, 0.55, 0.4])
        tabular, best = models.tabular(truth.rewards), horizon * tp.solve(truth).gain
        for kind in (tp.PSRL, tp.UCRL2):
            name, tables = kind.__name__, {"probs": peers.dense(truth), "rewards": truth.rewards}
            compiling, seconds, runs = run(kind(tabular, epochs="visits"), truth, horizon, 10 * seeds)
            theirs = peers.ask("learn", name=name, told=True, horizon=horizon, seeds=seeds, **tables)
            our_regret, their_regret = runs.regret[:, -1].values, best - np.array(theirs["earnings"])
            error = np.sqrt(
                our_regret.var() / (10 * seeds) + max(our_regret.var(), their_regret.var()) / seeds
            )
            require(
                abs(our_regret.mean() - their_regret.mean()) < 4 * error,
                f"{name}'s regret on {states} states",
            )
            rate = horizon / min(theirs["seconds"])
            fastest = rate if (name, states) == ("PSRL", 6) else fastest
            show(
                f"{name}, {states} states",
                compiling,
                10 * seeds * horizon / seconds,
                rate,
                "steps/s",
                "statisticalRL",
            )
    mdp = models.queue().on_grid(theta=GRID)
    compiling, seconds, _ = run(tp.TSMDP(mdp, epochs="guarded"), mdp.at(theta=0.4), 100_000, 40)
    show("TSMDP by enumeration", compiling, 4e6 / seconds, fastest, "steps/s", "its PSRL on 6 states")


def nuts() -> None:
    mdp = models.queue()
    truth, fine = mdp.at(theta=0.4), mdp.on_grid(theta=np.linspace(0.05, 0.95, 901))
    compiling, seconds, runs = run(tp.TSMDP(mdp, epochs="guarded"), truth, 100_000, 5)
    exact = tp.simulate(tp.TSMDP(fine, epochs="guarded"), truth, horizon=100_000, seeds=50).gap_regret[:, -1]
    error = exact.std() * np.sqrt(1 / 5 + 1 / 50)
    require(
        abs(runs.gap_regret[:, -1].mean() - exact.mean()) < 4 * error, "the regret by NUTS and by enumeration"
    )
    rate = int(runs.epochs[:, -1].sum()) / seconds
    for beside, sampler, epochs in [
        ("MCMC.run each epoch", mcmc_loops.mcmc_run, 8),
        ("a jitted fresh warm-up each epoch", mcmc_loops.fresh_warmup, 200),
    ]:
        theirs = mcmc_loops.play(mdp, truth, sampler(mdp), epochs)
        posterior = tp.fit(fine, theirs.last_counts).summary().loc["theta"]
        require(abs(theirs.last_draw - posterior["mean"]) < 4 * posterior["sd"], f"the last draw of {beside}")
        show("TSMDP by NUTS", compiling, rate, theirs.epochs_per_second, "epochs/s", beside)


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


def fastest_discounter(mdps: list[tp.MDP]) -> tuple[float, str]:
    """The fastest peer's plans a second, and its name. Each gets the loosest tolerance at which it is right."""
    tables = {"kernels": [mdp.probs for mdp in mdps], "rewards": [mdp.rewards for mdp in mdps]}
    gaps, found = np.array([tp.solve(mdp).gaps for mdp in mdps]), []
    for name in peers.DISCOUNTERS:
        for tolerance in (10, 0.1, 1e-3, 1e-5):
            options = {"name": name, "tolerance": tolerance, "rate": mdps[0].criterion.discount}
            theirs = peers.ask("discount", **options, next_states=mdps[0].next_states, **tables)
            if np.take_along_axis(gaps, np.array(theirs["policies"])[..., None], axis=-1).max() < 1e-7:
                found.append((len(mdps) / theirs["seconds"], name))
                break
    require(found, "no peer gives our policies")
    return max(found)


def discounted() -> None:
    for name, family, values in [
        ("a queue", models.queue(9999), {"theta": 0.4}),
        (
            "four queues",
            models.queue_network(9, (0.9, 0.8, 0.7, 0.6)),
            {"arrival": [0.15] * 4, "balking": 0.5},
        ),
    ]:
        mdps = {
            rate: family.with_criterion(tp.Discounted(rate)).at(**values) for rate in (0.999, 0.9, 0.999999)
        }
        compiling, _ = timed(functools.partial(tp.solve, mdps[0.999]))
        ours, low, high = (timed(functools.partial(tp.solve, mdp), repeats=5)[0] for mdp in mdps.values())
        theirs, peer = fastest_discounter([mdps[0.999]])
        show(f"solve at 0.999, {name}, 10,000 states", compiling, 1 / ours, theirs, "plans/s", peer)
        show("The same at 0.999999", 0, 1 / high, 1 / low, "plans/s", "ours at 0.9")

    stock = models.perishable()
    counts = tp.simulate(tp.TSMDP(stock, epochs="guarded"), stock.at(demand=4), horizon=30, seeds=1).counts[0]
    posteriors = [tp.fit(stock, counts, draws=250) for _ in range(4)]
    compiling, _ = timed(posteriors[0].action_probabilities)
    ours = min(timed(posterior.action_probabilities)[0] for posterior in posteriors[1:])
    theirs, peer = fastest_discounter(
        [stock.at(demand=x) for x in posteriors[0].samples["demand"].ravel()[::100]]
    )
    show("1,000 perishable draws", compiling, 1000 / ours, theirs, "plans/s", peer)


def seeds_seconds(sampler: str) -> None:
    mdp = models.queue().on_grid(theta=GRID) if sampler == "exact" else models.queue()
    compiling, seconds, runs = run(
        tp.TSMDP(mdp, epochs="guarded"), mdp.at(theta=0.4), 100_000, 200 if sampler == "exact" else 8
    )
    print(compiling, runs.sizes["seed"] / seconds, runs.regret.values.sum())


def cores() -> None:
    for sampler in ("exact", "nuts"):
        one, two = (start(["--seeds", sampler], count, capture=True).split() for count in (1, 2))
        require(one[2] == two[2], "the regret on one core and on two")
        show(f"Seeds on 2 cores, {sampler}", float(two[0]), float(two[1]), float(one[1]), "seeds/s", "1 core")


def cache() -> None:
    command = [
        Path(sys.executable).with_name("tsmdp"),
        "run",
        "queue",
        "--truth",
        "theta=0.4",
        "--epochs",
        "guarded",
        "--horizon",
        "1000",
    ]
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"XDG_CACHE_HOME": folder}
        (first, printed), (second, again) = (
            timed(
                lambda: subprocess.check_output(
                    [*command, "--seeds", "2", "--json"], env=environment, cwd=folder
                )
            )
            for _ in range(2)
        )
    require(printed == again, "the first run and the second")
    show("A repeated tsmdp run", first - second, 60 / second, 60 / first, "runs/min", "the first")


PARTS = {
    "learners": (learners, 1),
    "nuts": (nuts, 1),
    "planners": (planners, 1),
    "discounted": (discounted, 1),
    "cores": (cores, 2),
    "cache": (cache, 2),
}


def start(arguments: list[str], count: int, capture: bool = False) -> str:
    """This script in a new process, on `count` cores."""
    chosen = ",".join(map(str, sorted(os.sched_getaffinity(0))[:count]))
    command = ["taskset", "-c", chosen, sys.executable, __file__, *arguments]
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE if capture else None).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; the default is all")
    parser.add_argument("--fused", action="store_true", help="set the XLA flag that the command line sets")
    parser.add_argument("--part", help=argparse.SUPPRESS)
    parser.add_argument("--seeds", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.seeds:
        return seeds_seconds(options.seeds)
    if options.part:
        return PARTS[options.part][0]()
    if set(options.parts) - set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    os.environ["XLA_FLAGS"] = FUSED_LOOPS if options.fused else ""
    print(f"JAX {jax.__version__}{', fused loops' * options.fused}\n", flush=True)
    print("| Work | Compiling | Ours | Beside | Ratio |\n|---|---|---|---|---|", flush=True)
    for part in options.parts or PARTS:
        start(["--part", part], PARTS[part][1])
    return None


if __name__ == "__main__":
    main()
