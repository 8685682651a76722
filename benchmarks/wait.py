"""The wait for a first result, beside an earlier commit: python benchmarks/wait.py [COMMIT]

Each measurement is a new process, timed from after its imports, and the least of a few is shown. The earlier commit
is unpacked from git. The steady cost of an epoch is measured with one worker.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import tsmdp_ppl as tp
from tsmdp_ppl import models

ROOT = Path(__file__).resolve().parent.parent
REPEATS = 2


def machine(J=None):
    """Six grades of wear. Running the machine may add a grade or break it, and a repair may fail."""
    wear, grade = numpyro.sample("wear", dist.Dirichlet(np.array([6.0, 3.0, 1.0]))), np.arange(6)
    works = numpyro.sample("works", dist.Beta(4, 1))
    rows = jnp.stack([wear, jnp.array([works, 1 - works, 0.0])])
    successors = np.array([[grade, np.minimum(grade + 1, 5), 0 * grade + 5], [0 * grade, grade, grade]])
    numpyro.deterministic("reward", np.stack([5.0 - grade, 0 * grade - 2.0], axis=1))
    kernel = tp.Transitions(jnp.broadcast_to(rows, (6, 2, 3)), np.moveaxis(successors, -1, 0))
    numpyro.sample("J", kernel, obs=J)


def measure(name: str, cache: str) -> dict[str, float]:
    simulate, found, compiled = tp.simulate, {}, []
    if cache:
        tp.use_cache(cache)
    began = time.perf_counter()
    mdp = models.queue() if name == "queue" else tp.ParametricMDP(machine)
    truth = mdp.at(theta=0.4) if name == "queue" else mdp.at(wear=[0.7, 0.25, 0.05], works=0.8)
    runs = simulate(tp.TSMDP(mdp, epochs="guarded"), truth, horizon=1000, seeds=1)
    found["first"] = time.perf_counter() - began
    tp.fit(mdp, runs.counts[0])
    tp.Agent(tp.TSMDP(mdp, epochs="guarded"))
    simulate(tp.TSMDP(mdp, epochs="guarded", target_accept_prob=0.95), truth, horizon=1000, seeds=1)
    found["all"] = time.perf_counter() - began

    def on_grid(shift: float) -> tp.Learner:
        line = np.linspace(0.1, 0.9, 41) + shift
        grid = {"theta": line} if name == "queue" else {"works": line, "wear": [[0.7, 0.25, 0.05]]}
        return tp.TSMDP(mdp.on_grid(**grid), epochs="guarded")

    def epoch_cost(learner: tp.Learner, seeds: int) -> float:
        began = time.perf_counter()
        runs = simulate(learner, truth, horizon=20_000, seeds=seeds, workers=1)
        return 1e6 * (time.perf_counter() - began) / int(runs.epochs[:, -1].sum())

    if not cache:
        simulate(first := on_grid(0), truth, horizon=1000, seeds=1)
        jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: compiled.append(event))
        simulate(on_grid(0.01), truth, horizon=1000, seeds=1)
        found["grid"] = sum(event.endswith("backend_compile_duration") for event in compiled)
        found["nuts"] = min(epoch_cost(tp.TSMDP(mdp, epochs="guarded"), 3) for _ in range(3))
        found["exact"] = min(epoch_cost(first, 100) for _ in range(3))
    return found


def in_new_process(library: Path, name: str, cache: str = "") -> dict[str, float]:
    command = [sys.executable, "-W", "ignore", __file__, "--measure", name, cache]
    return json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(library)}))


def unpacked(commit: str, folder: Path) -> Path:
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", commit, "tsmdp_ppl", "models"], cwd=ROOT)
    subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
    (folder / "models").rename(folder / "tsmdp_ppl" / "models")
    return folder


def main(commit: str = "9249e34") -> None:
    print(f"| Model | Work | {commit} | Now | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        earlier = unpacked(commit, Path(scratch, "earlier"))
        for name in ("queue", "machine"):
            pairs = [[in_new_process(library, name) for library in (earlier, ROOT)] for _ in range(REPEATS)]
            then, now = (
                {key: min(run[key] for run in side) for key in side[0]} for side in zip(*pairs, strict=True)
            )
            cached = [in_new_process(ROOT, name, str(Path(scratch, name)))["all"] for _ in range(1 + REPEATS)]
            for work, old, new in [
                ("The first result, s", then["first"], now["first"]),
                ("Then fit, an Agent and another acceptance, s", then["all"], now["all"]),
                ("The same after use_cache, s", then["all"], min(cached[1:])),
                ("Compilations for another grid", then["grid"], now["grid"]),
                ("An epoch by NUTS, microseconds", then["nuts"], now["nuts"]),
                ("An epoch by enumeration, microseconds", then["exact"], now["exact"]),
            ]:
                print(f"| {name} | {work} | {old:.3g} | {new:.3g} | {new / old:.2f} |", flush=True)


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[2:]))) if sys.argv[1:2] == ["--measure"] else main(*sys.argv[1:])
