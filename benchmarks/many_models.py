"""Build, solve and drop models of different sizes in one process, and print what it holds. For Linux.

python benchmarks/many_models.py [MODELS]
"""

import gc
import random
import sys
from pathlib import Path

import jax.extend
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

import tsmdp_ppl as tp
from tsmdp_ppl import models


def shop(size):
    """A step model. Its array of costs is made outside any trace, so JAX compiles and keeps code of its own."""
    holding = 0.1 * jnp.arange(size)

    def model(J=None):
        theta = numpyro.sample("theta", dist.Uniform(0.05, 0.95))

        def step(stock, order):
            sold = jnp.minimum(numpyro.sample("wanted", dist.Bernoulli(theta)), stock)
            return {"stock": jnp.minimum(stock - sold + order, size - 1)}, sold - holding[stock]

        tp.dynamics(step, states={"stock": size}, actions={"order": 2}, obs=J)

    return tp.ParametricMDP(model)


def held():
    gc.collect()
    resident = int(Path("/proc/self/status").read_text().partition("VmRSS:")[2].split()[0]) // 1024
    mappings = len(Path("/proc/self/maps").read_text().splitlines())
    return resident, mappings, len(jax.extend.backend.get_backend().live_executables())


if __name__ == "__main__":
    print("| Models | Resident MiB | Mappings | Programs |\n|---|---|---|---|")
    count = int(sys.argv[1] if sys.argv[1:] else 200)
    # The sizes are shuffled, so that larger models cannot pass for a leak.
    for number, size in enumerate(random.Random(0).sample(range(3, 3 + count), count), 1):
        tp.solve((shop if number % 2 else models.queue)(size).at(theta=0.4))
        if number == 1 or number % 10 == 0:
            print("| {} | {:,} | {:,} | {} |".format(number, *held()), flush=True)
