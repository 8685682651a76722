"""The speed of large models: python benchmarks/limits.py [PART ...]

Each measurement is a new process on one core, with fused loops and no cached code. The part `million` takes
longest, and runs only if it is named. Linux only.
"""

import json
import os
import subprocess
import sys
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from timing import FUSED_LOOPS, peak_memory, run, timed

import tsmdp_ppl as tp
from tsmdp_ppl import models


def nuts() -> dict[str, Any]:
    mdp = models.queue()
    _, seconds, runs = run(tp.TSMDP(mdp, epochs="guarded"), mdp.at(theta=0.4), 100_000, 1)
    return {"seconds": seconds / int(runs.epochs[0, -1])}


def two_queues() -> dict[str, Any]:
    truth = models.queue_network(315).at(arrival=[0.5, 0.6], balking=1)
    seconds, solution = timed(lambda: tp.solve(truth))
    return {"seconds": seconds, "answer": solution.gain}


def network() -> dict[str, Any]:
    mdp = models.queue_network(9, (0.9, 0.7, 0.8, 0.6))
    truth = mdp.at(arrival=(0.5, 0.6, 0.4, 0.7), balking=1)
    seconds, runs = timed(lambda: tp.simulate(tp.TSMDP(mdp, epochs="guarded"), truth, horizon=3000, seeds=1))
    return {
        "seconds": seconds,
        "epochs": int(runs.epochs[0, -1]),
        "gap regret": float(runs.gap_regret[0, -1]),
    }


def banded() -> dict[str, Any]:
    """A tank of 1,000 levels, with and without `next_states`."""
    level = np.arange(1000)[:, None, None]
    next_states = np.clip(level + np.array([[0, -1, 1]] * 2), 0, 999)
    marks = 1.0 * (next_states[..., None] == np.arange(1000))

    def family(dense: bool) -> tp.ParametricMDP:
        def model(J=None):
            rise = numpyro.sample("rise", dist.Uniform(0.05, 0.45))
            rows = jnp.array([[0.7 - rise, 0.3, rise], [0.5 - rise, 0.5, rise]])
            numpyro.deterministic("reward", -0.05 * level[..., 0] - np.array([0.0, 1.0]))
            if dense:
                kernel = tp.Transitions(sum(rows[:, k, None] * marks[:, :, k] for k in range(3)))
            else:
                kernel = tp.Transitions(jnp.broadcast_to(rows, next_states.shape), next_states)
            numpyro.sample("J", kernel, obs=J)

        return tp.ParametricMDP(model)

    seconds = {}
    for dense in (False, True):
        mdp = family(dense)
        _, spent, runs = run(tp.TSMDP(mdp, epochs=20), mdp.at(rise=0.25), 2000, 1)
        seconds[dense] = spent / int(runs.epochs[0, -1])
    return {"ms an epoch": 1e3 * seconds[True], "times the sparse model's": seconds[True] / seconds[False]}


def backlog(J=None):
    """Up to 499,999 jobs wait for a slow or a fast server, which breaks down now and then."""
    arrival = numpyro.sample("arrival", dist.Uniform(0.1, 0.3))
    speed = numpyro.sample("speed", dist.Uniform(np.array([0.2, 0.6]), np.array([0.5, 0.9])).to_event(1))
    flip = numpyro.sample("flip", dist.Uniform(np.array([0.3, 0.01]), np.array([0.9, 0.1])).to_event(1))

    def step(jobs, working, server):
        done = numpyro.sample("done", dist.Bernoulli(speed[server] * working * (jobs > 0)))
        arrived = numpyro.sample("arrived", dist.Bernoulli(arrival))
        flipped = numpyro.sample("flipped", dist.Bernoulli(jnp.where(working, flip[1], flip[0])))
        changes = {"jobs": jnp.minimum(jobs - done + arrived, 499_999), "working": working ^ flipped}
        return changes, -0.1 * jobs - server

    tp.dynamics(step, states={"jobs": 500_000, "working": 2}, actions={"server": ["slow", "fast"]}, obs=J)


def million() -> dict[str, Any]:
    building, mdp = timed(lambda: tp.ParametricMDP(backlog))
    truth = mdp.at(arrival=0.25, speed=[0.35, 0.8], flip=[0.6, 0.05])
    solving, _ = timed(lambda: tp.solve(truth))
    print(f"built in {building:.0f} s, solved in {solving:.0f} s", file=sys.stderr, flush=True)
    learner = tp.TSMDP(mdp)
    seconds, runs = timed(lambda: tp.simulate(learner, truth, horizon=10_000, seeds=1))
    return {
        "seconds": seconds,
        "epochs": int(runs.epochs[0, -1]),
        "gap regret": float(runs.gap_regret[0, -1]),
        "peak GiB": peak_memory(),
    }


PARTS = {part.__name__: part for part in (nuts, two_queues, network, banded, million)}


def measure(part: str) -> dict[str, Any]:
    environment = os.environ | {"XLA_FLAGS": FUSED_LOOPS}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    command = [
        "taskset",
        "-c",
        str(min(os.sched_getaffinity(0))),
        sys.executable,
        __file__,
        "--measure",
        part,
    ]
    return json.loads(subprocess.check_output(command, env=environment))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(PARTS[sys.argv[2]]()))
    else:
        for part in sys.argv[1:] or list(PARTS)[:-1]:
            print(
                f"{part}: {', '.join(f'{name} {value:.4g}' for name, value in measure(part).items())}",
                flush=True,
            )
