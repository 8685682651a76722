"""The wait for results: python benchmarks/wait.py [COMMIT]

Each measurement is a new process with no compile cache, timed from after its imports. The lesser time of two is shown.
To see what a change costs, name a commit. It is unpacked from git, and the two versions take turns.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import tsmdp_ppl as tp

ROOT = Path(__file__).resolve().parent.parent
WORK = {
    "first": "From the model to a first NUTS result",
    "sitting": "The whole sitting",
    "rule": "A new epoch rule",
    "recommend": "`recommend`",
    "balanced": "20 seeds of 20,000 balanced steps, once compiled",
    "grid": "Enumeration with short epochs, once compiled",
    "one_step": "One seed of 2,000 one-step NUTS epochs, once compiled",
}


def queue(J=None):
    """The README's."""
    arrival = numpyro.sample("arrival", dist.Uniform(0.05, 0.95))

    def step(length, server):
        served = numpyro.sample("served", dist.Bernoulli(jnp.array([0.3, 0.8])[server] * (length > 0)))
        arrived = numpyro.sample("arrived", dist.Bernoulli(arrival))
        reward = 10 * served - 4 * server - 0.05 * length
        return {"length": jnp.minimum(length - served + arrived, 50)}, reward

    tp.dynamics(step, states={"length": 51}, actions={"server": ["slow", "fast"]}, obs=J)


def machine(J=None):
    """Six grades of wear. Running the machine may add a grade or break it, and a repair may fail."""
    wear, grade = numpyro.sample("wear", dist.Dirichlet(np.array([6.0, 3.0, 1.0]))), np.arange(6)
    works = numpyro.sample("works", dist.Beta(4, 1))
    rows = jnp.stack([wear, jnp.array([works, 1 - works, 0.0])])
    successors = np.array([[grade, np.minimum(grade + 1, 5), 0 * grade + 5], [0 * grade, grade, grade]])
    numpyro.deterministic("reward", np.stack([5.0 - grade, 0 * grade - 2.0], axis=1))
    kernel = tp.Transitions(jnp.broadcast_to(rows, (6, 2, 3)), np.moveaxis(successors, -1, 0))
    numpyro.sample("J", kernel, obs=J)


LINE = np.linspace(0.05, 0.95, 91)
MODELS = {
    "queue": (queue, {"arrival": 0.4}, {"arrival": LINE}),
    "machine": (
        machine,
        {"wear": [0.7, 0.25, 0.05], "works": 0.8},
        {"wear": [[0.7, 0.25, 0.05]], "works": LINE},
    ),
}


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def measure(name: str) -> dict[str, float]:
    """A sitting is: build the model, simulate, solve, fit, recommend, try another epoch rule, and run a rival."""
    (model, values, grid), simulate = MODELS[name], tp.simulate  # which imports the library
    began = time.perf_counter()
    mdp = tp.ParametricMDP(model)
    truth, learner = mdp.at(**values), tp.TSMDP(mdp, epochs="balanced")
    runs = simulate(learner, truth, horizon=1000, seeds=2)
    found = {"first": time.perf_counter() - began}
    tp.solve(truth)
    found["recommend"] = seconds(tp.fit(mdp, runs.counts[0]).recommend)
    found["rule"] = seconds(lambda: simulate(tp.TSMDP(mdp, epochs="tsde"), truth, horizon=1000, seeds=2))
    simulate(tp.PSRL(mdp), truth, horizon=1000, seeds=2)
    found["sitting"] = time.perf_counter() - began

    for key, player, horizon, seeds in [
        ("balanced", learner, 20_000, 20),
        ("grid", tp.TSMDP(mdp.on_grid(**grid), epochs="guarded"), 20_000, 20),
        ("one_step", tp.TSMDP(mdp, epochs=1), 2000, 1),
    ]:
        simulate(player, truth, horizon=100, seeds=seeds)
        task = {"learner": player, "truth": truth, "horizon": horizon, "seeds": seeds}
        found[key] = min(seconds(lambda task=task: simulate(**task)) for _ in range(3))
    return found


def in_new_process(library: Path, name: str) -> dict[str, float]:
    command = [sys.executable, "-W", "ignore", __file__, "--measure", name]
    settings = {key: value for key, value in os.environ.items() if "COMPILATION_CACHE" not in key}
    return json.loads(subprocess.check_output(command, env=settings | {"PYTHONPATH": str(library)}))


def unpacked(commit: str, folder: Path) -> Path:
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", commit, "tsmdp_ppl", "models"], cwd=ROOT)
    subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
    (folder / "models").rename(folder / "tsmdp_ppl" / "models")
    return folder


def main(*commits: str) -> None:
    print(f"| Model | Work | {' | '.join(['Now', *commits])} |\n|---|---|---|{'---|' * len(commits)}")
    with tempfile.TemporaryDirectory() as scratch:
        libraries = [ROOT, *(unpacked(commit, Path(scratch, str(at))) for at, commit in enumerate(commits))]
        for name in MODELS:
            turns = [[in_new_process(library, name) for library in libraries] for _ in range(2)]
            for key, work in WORK.items():
                least = (min(run[key] for run in side) for side in zip(*turns, strict=True))
                print(f"| {name} | {work} | {' | '.join(f'{own:.3g} s' for own in least)} |", flush=True)


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[2]))) if sys.argv[1:2] == ["--measure"] else main(*sys.argv[1:])
