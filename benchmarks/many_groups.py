"""A shop whose products' demands share a hierarchical prior, beside the same posterior written by hand.

Each measurement is made in a new process, and includes building and compiling but not importing. The hand-written
model is sampled by NumPyro and by BlackJAX, which is installed under .peers/ on first use. Linux only.
Run: python benchmarks/many_groups.py [numbers of products]
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer.util import initialize_model
from scale import mib

import tsmdp_ppl as tp
from tsmdp_ppl._inference.mixing import mixing

SHELF, ORDERS, DAYS = 8, [0, 4, 8], 100
CHAINS, DRAWS, WARMUP = 4, 1000, 1000
BESIDE_PEERS = 200  # the most products for which the peers are run
BLACKJAX = Path(__file__).resolve().parent.parent / ".peers" / "blackjax"


def days(products: int) -> np.ndarray:
    """Return `[6, N]`: each day's product, stock, order's index, shelf, sales and next stock."""
    rng, found = np.random.default_rng(0), []
    demand, stock = rng.lognormal(0.7, 0.5, products), np.zeros(products, dtype=int)
    for _ in range(DAYS):
        order = rng.choice(len(ORDERS), products, p=[0.5, 0.4, 0.1])
        shelf = np.minimum(stock + np.take(ORDERS, order), SHELF)
        sold = np.minimum(rng.poisson(demand), shelf)
        found.append([np.arange(products), stock, order, shelf, sold, stock := shelf - sold])
    return np.concatenate(found, axis=1)


def demands(products: int) -> jax.Array:
    usual = numpyro.sample("usual", dist.Normal(1, 1))
    spread = numpyro.sample("spread", dist.HalfNormal(1))
    return numpyro.sample("demand", dist.LogNormal(usual, spread).expand([products]).to_event(1))


def ours(products: int) -> tuple[dict, dict]:
    def model(J=None):
        demand = demands(products)

        def step(product, stock, order):
            shelf = jnp.minimum(stock + order, SHELF)
            sold = numpyro.sample("sold", tp.Capped(dist.Poisson(demand[product]), shelf))
            return {"stock": shelf - sold}, 3 * sold - order - 2 * (order > 0) - 0.2 * (shelf - sold)

        tp.dynamics(step, states={"product": products, "stock": SHELF + 1}, actions={"order": ORDERS}, obs=J)

    product, stock, order, _, _, left = days(products)
    start, first = time.perf_counter(), product * (SHELF + 1)
    mdp = tp.ParametricMDP(model)
    posterior = tp.fit(mdp, mdp.counts(first + stock, order, first + left), chains=CHAINS, draws=DRAWS)
    figures = {"seconds": time.perf_counter() - start, "MiB": mib("VmHWM")}
    posterior.recommend()
    later = {"recommend": time.perf_counter() - start - figures["seconds"], "then MiB": mib("VmHWM")}
    return posterior.samples, figures | later


def by_hand(products: int):
    product, _, _, shelf, sold, _ = days(products)
    exact, capped = np.zeros((2, products, SHELF + 1))
    np.add.at(exact, (product, sold), sold < shelf)
    np.add.at(capped, (product, sold), sold == shelf)

    def model():
        demand = demands(products)[:, None]
        chances = dist.Poisson(demand).log_prob(np.arange(SHELF + 1))
        tails = jnp.log(jnp.maximum(1 - jnp.cumsum(jnp.exp(chances[:, :-1]), axis=1), 1e-300))
        numpyro.factor("sales", jnp.sum(exact * chances) + jnp.sum(capped[:, 1:] * tails))

    return model


def by_numpyro(products: int) -> tuple[dict, dict]:
    model, start = by_hand(products), time.perf_counter()
    lengths = {"num_warmup": WARMUP, "num_samples": DRAWS, "num_chains": CHAINS}
    mcmc = numpyro.infer.MCMC(
        numpyro.infer.NUTS(model), chain_method="sequential", progress_bar=False, **lengths
    )
    mcmc.run(jax.random.key(0))
    samples = jax.tree.map(np.asarray, mcmc.get_samples(group_by_chain=True))
    return samples, {"seconds": time.perf_counter() - start, "MiB": mib("VmHWM")}


def by_blackjax(products: int) -> tuple[dict, dict]:
    sys.path.append(str(BLACKJAX))
    import blackjax

    model, start = by_hand(products), time.perf_counter()
    first, potential, constrained, _ = initialize_model(jax.random.key(0), model)

    def log_density(point):
        return -potential(point)

    @jax.jit
    def chain(key):
        warmup_key, draws_key = jax.random.split(key)
        (state, tuned), _ = blackjax.window_adaptation(blackjax.nuts, log_density).run(
            warmup_key, first.z, WARMUP
        )

        def step(state, key):
            state, _ = blackjax.nuts(log_density, **tuned).step(key, state)
            return state, constrained(state.position)

        return jax.lax.scan(step, state, jax.random.split(draws_key, DRAWS))[1]

    samples = jax.tree.map(
        lambda *each: np.stack(each), *map(chain, jax.random.split(jax.random.key(1), CHAINS))
    )
    return samples, {"seconds": time.perf_counter() - start, "MiB": mib("VmHWM")}


SAMPLERS = {"fit": ours, "NumPyro": by_numpyro, "BlackJAX": by_blackjax}


def measure(name: str, products: int) -> None:
    jax.config.update("jax_enable_x64", True)
    samples, figures = SAMPLERS[name](products)
    entries = np.concatenate(
        [np.atleast_3d(samples[site]) for site in ("usual", "spread", "demand")], axis=-1
    )
    bulk, tail, _ = mixing(entries)
    means = {
        "means": entries.mean(axis=(0, 1)).tolist(),
        "variances": (entries.var(axis=(0, 1)) / bulk).tolist(),
    }
    print(json.dumps(figures | means | {"ESS": np.fmin(bulk, tail).min()}))


def main(sizes: list[int]) -> None:
    if not BLACKJAX.exists():
        packages = ["blackjax==1.7.1", "optax", "jaxopt", "absl-py", "chex", "toolz"]
        subprocess.check_call(
            [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", BLACKJAX, *packages]
        )
    print(f"{'products':>8} {'':9}{'seconds':>8}{'least ESS':>10}{'a second':>9}{'peak MiB':>9}")
    for products in sizes:
        found = {}
        for name in SAMPLERS if products <= BESIDE_PEERS else ["fit"]:
            own = found[name] = json.loads(
                subprocess.check_output([sys.executable, __file__, name, str(products)])
            )
            errors = np.sqrt(np.add(own["variances"], found["fit"]["variances"]))
            if (worst := abs(np.subtract(own["means"], found["fit"]["means"]) / errors).max()) > 5:
                raise SystemExit(f"a mean of {name}'s is {worst:.1f} standard errors from ours")
            line = f"{products:8} {name:9}" + "{seconds:8.0f}{ESS:10.0f}{rate:9.1f}{MiB:9.0f}"
            line += "   then recommend: {recommend:.0f} s, {then MiB:.0f} MiB" * (name == "fit")
            print(line.format(rate=own["ESS"] / own["seconds"], **own), flush=True)


if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1] in SAMPLERS:
        measure(sys.argv[1], int(sys.argv[2]))
    else:
        main([int(size) for size in sys.argv[1:]] or [20, 200, 2000])
