"""The latency of `act` plus `observe` on the queue, beside a call of a trivial jitted function.

Run: python benchmarks/agent_latency.py
"""

import bisect
import time

import jax
import jax.numpy as jnp
import numpy as np

import tsmdp_ppl as tp
from tsmdp_ppl import models

STEPS = 30_000


def median_microseconds(mdp: tp.ParametricMDP) -> dict[str, float]:
    """Each call is timed in a tight loop of its own kind. The loops alternate, so both see the same machine."""
    agent, truth, state = tp.Agent(tp.TSMDP(mdp, epochs="guarded")), mdp.at(theta=0.4), 0
    trivial, argument = jax.jit(lambda x: x + 1), jnp.zeros(())
    thresholds, successors = truth.probs.cumsum(axis=-1).tolist(), truth.next_states.tolist()
    seconds: dict[str, list[float]] = {"trivial": [], "inside": [], "boundary": []}
    for numbers in np.random.default_rng(0).random((STEPS // 1000, 1000)).tolist():
        for _ in numbers:
            began = time.perf_counter()
            trivial(argument).block_until_ready()
            seconds["trivial"].append(time.perf_counter() - began)
        for number in numbers:
            outcomes = [successors[state][a][bisect.bisect(thresholds[state][a], number)] for a in (0, 1)]
            epoch, began = agent.epoch, time.perf_counter()
            action = agent.act(state)
            agent.observe(state, action, outcomes[action])
            elapsed, state = time.perf_counter() - began, outcomes[action]
            seconds["inside" if agent.epoch == epoch else "boundary"].append(elapsed)
    return {name: 1e6 * float(np.median(times)) for name, times in seconds.items()}


def main() -> None:
    print(
        f"JAX {jax.__version__}; medians in microseconds\n        trivial  inside an epoch  ratio  at a boundary"
    )
    queue = models.queue()
    for name, mdp in {"nuts": queue, "exact": queue.on_grid(theta=np.linspace(0.05, 0.95, 91))}.items():
        trivial, inside, boundary = median_microseconds(mdp).values()
        print(f"{name:6}{trivial:9.1f}{inside:17.1f}{inside / trivial:7.1f}{boundary:15.0f}")


if __name__ == "__main__":
    main()
