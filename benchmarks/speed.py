"""tsmdp_ppl beside its peers, on the same work: python benchmarks/speed.py [--unfused] [PART ...]

Each part runs in a new process, held to one core unless it is about cores, with no compile cache. It stops with an
error if the two sides' answers disagree. The first run installs the peers under .peers/. It needs Linux and a C
compiler.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import mcmc_loops
import numpy as np
import peers
import speed_of_plans
from timing import FUSED_LOOPS, GRID, TURNS, require, run, show, timed

import tsmdp_ppl as tp
from tsmdp_ppl import models


def learners() -> None:
    """Both sides are told the rewards and no successors, and end an epoch when a count has doubled."""
    horizon, seeds = 50_000, 4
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
            show(
                f"{name}, {states} states",
                compiling,
                10 * seeds * horizon / seconds,
                rate,
                "steps/s",
                "statisticalRL",
            )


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


def enumeration() -> None:
    mdp = models.queue().on_grid(theta=GRID)
    learner, truth, ours, theirs = tp.TSMDP(mdp, epochs="guarded"), mdp.at(theta=0.4), 0.0, 0.0
    first, _ = timed(lambda: tp.simulate(learner, truth, horizon=1, seeds=1))
    rows = [[len(GRID)], *([rate, *tp.solve(mdp.at(theta=rate)).policy] for rate in GRID)]
    table = " ".join(str(cell) for row in rows for cell in row)
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder, "loop"), Path(__file__).with_name("queue_loop.c")
        subprocess.run(["cc", "-O3", "-march=native", source, "-o", program, "-lm"], check=True)
        for _ in range(2 * TURNS):
            seconds, runs = timed(lambda: tp.simulate(learner, truth, horizon=100_000, seeds=100))
            rate, share = map(float, subprocess.check_output(program, input=table, text=True).split())
            ours, theirs = max(ours, 1e7 / seconds), max(theirs, rate)
    require(abs(runs.epochs[:, -1].mean() / 100_000 - share) < 0.002, "the share of steps that end an epoch")
    show("TSMDP by enumeration", first, ours, theirs, "steps/s", "a loop in C")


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
    "enumeration": (enumeration, 1),
    "planners": (speed_of_plans.planners, 1),
    "discounted": (speed_of_plans.discounted, 1),
    "draws": (speed_of_plans.draws, 1),
    "million": (speed_of_plans.million, 1),
    "rental": (speed_of_plans.rental, 1),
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
    parser.add_argument(
        "--unfused", action="store_true", help="leave out the XLA flag that the command line sets"
    )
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
    os.environ["XLA_FLAGS"] = "" if options.unfused else FUSED_LOOPS
    print(f"JAX {jax.__version__}{', without fused loops' * options.unfused}\n", flush=True)
    print("| Work | First call | Ours | Beside | Ratio |\n|---|---|---|---|---|", flush=True)
    for part in options.parts or PARTS:
        start(["--part", part], PARTS[part][1])
    return None


if __name__ == "__main__":
    main()
