"""The same work on a GPU and on the machine's CPU cores: python benchmarks/gpu.py. It needs JAX with CUDA."""

import json
import os
import subprocess
import sys

import jax
import numpy as np
from timing import GRID, require, timed

import tsmdp_ppl as tp
from tsmdp_ppl import models


def runs(mdp, horizon, seeds):
    learner, truth = tp.TSMDP(mdp), mdp.at(theta=0.4)
    return lambda: tp.simulate(learner, truth, horizon=horizon, seeds=seeds).gap_regret.values[:, -1]


def fit():
    mdp = models.queue()
    counts = mdp.counts([0] * 100, [0] * 100, [1] * 40 + [0] * 60)
    return lambda: tp.fit(mdp, counts).samples["theta"].mean(axis=1)


def solve():
    mdp = models.queue_network(9, service=[0.9, 0.8, 0.7, 0.6]).at(arrival=[0.1, 0.15, 0.2, 0.25], balking=1)
    return lambda: [tp.solve(mdp).gain]


WORK = {
    "4,096 seeds of 10,000 steps, on a grid": lambda: runs(models.queue().on_grid(theta=GRID), 10_000, 4096),
    "20 such seeds": lambda: runs(models.queue().on_grid(theta=GRID), 10_000, 20),
    "512 seeds of 1,000 steps, by NUTS": lambda: runs(models.queue(), 1000, 512),
    "`fit`": fit,
    "`solve`, 10,000 states": solve,
}


def measure(name):
    """Print the seconds of a first and a second call, and the mean of the answers with its standard error."""
    work = WORK[name]()
    (first, _), (second, found) = timed(work), timed(work)
    error = np.std(found) / np.sqrt(max(1, len(found) - 1))
    print(json.dumps([jax.default_backend(), first, second, np.mean(found), error]))


def on(platform, name):
    environment = os.environ | {"JAX_PLATFORMS": platform}
    line = [sys.executable, __file__, name]
    return json.loads(subprocess.run(line, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def main():
    print(f"JAX {jax.__version__}, {os.cpu_count()} cores\n| Work | GPU, first | GPU | CPU, first | CPU |")
    for name in WORK:
        gpu, cpu = on("cuda", name), on("cpu", name)
        require((gpu[0], cpu[0]) == ("gpu", "cpu"), "on which device they ran")
        require(abs(gpu[3] - cpu[3]) <= 4 * np.hypot(gpu[4], cpu[4]) + 1e-9, f"{name}: {gpu} and {cpu}")
        print(f"| {name} |", *(f"{seconds:.3g} s |" for seconds in gpu[1:3] + cpu[1:3]), flush=True)


if __name__ == "__main__":
    measure(sys.argv[1]) if sys.argv[1:] else main()
