"""The size guard's figure beside the real peak of memory, for seven shapes of model.

Each model is built, solved at one value and fitted to a few counts, in a process of its own. The fit is stopped once
it has compiled and run for a while, since it then holds all that it needs. The peak is how far that raises the
process's resident memory above that of the same model at a tiny size, which is what Python, JAX and the compiler
need. Run it on Linux: python benchmarks/model_memory.py [shape ...]
"""

import os
import re
import resource
import subprocess
import sys
import threading
import time

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import deterministic, sample
from scipy import stats

import tsmdp_ppl as tp

CAP = 5 * 2**30  # bytes
FITTING = 60  # seconds of processor time


def two_lots(step, cars, J):
    tp.dynamics(
        step,
        states={"first": cars + 1, "second": cars + 1},
        actions={"move": list(range(-(cars // 2), cars // 2 + 1))},
        allowed=lambda first, second, move: (move <= first) & (-move <= second),
        obs=J,
    )


def car_rental(cars):
    """Many outcomes for each slot: Example 4.2 of Sutton and Barto, Reinforcement Learning."""

    def model(J=None):
        rates = sample("rates", dist.Gamma(6, 2).expand([4]).to_event(1))

        def step(first, second, move):
            asked_1, asked_2, back_1, back_2 = (
                sample(f"count_{at}", tp.Capped(dist.Poisson(rates[at]), cars)) for at in range(4)
            )
            one, two = jnp.minimum(first - move, cars), jnp.minimum(second + move, cars)
            let_1, let_2 = jnp.minimum(asked_1, one), jnp.minimum(asked_2, two)
            after = jnp.minimum(one - let_1 + back_1, cars), jnp.minimum(two - let_2 + back_2, cars)
            return {"first": after[0], "second": after[1]}, 10 * (let_1 + let_2) - 2 * abs(move)

        two_lots(step, cars, J)

    return model


def car_rental_tables(cars, rates, criterion=None):
    """Return the same problem as an `MDP`. Each lot's day is added up by itself, from SciPy's Poisson law."""
    counts = np.arange(cars + 1)
    laws = [np.r_[stats.poisson.pmf(counts[:-1], rate), stats.poisson.sf(cars - 1, rate)] for rate in rates]
    days, let = np.zeros((2, cars + 1, cars + 1)), np.zeros((2, cars + 1))
    for lot, stock, asked, back in np.ndindex(2, cars + 1, cars + 1, cars + 1):
        chance = laws[lot][asked] * laws[2 + lot][back]
        days[lot, stock, min(max(stock - asked, 0) + back, cars)] += chance
        let[lot, stock] += chance * min(asked, stock)
    first, second = (held.reshape(-1, 1) for held in np.indices((cars + 1, cars + 1)))
    move = np.arange(-(cars // 2), cars // 2 + 1)
    one, two = np.clip(first - move, 0, cars), np.clip(second + move, 0, cars)
    probs = (days[0, one, :, None] * days[1, two, None, :]).reshape(*one.shape, -1)
    rewards = 10 * (let[0, one] + let[1, two]) - 2 * abs(move)
    return tp.MDP(probs, rewards, allowed=(move <= first) & (-move <= second), criterion=criterion)


def car_rental_by_stock(cars):
    """The same problem, where each cap follows from the state, the action and the earlier noise."""

    def model(J=None):
        rates = sample("rates", dist.Gamma(6, 2).expand([4]).to_event(1))

        def step(first, second, move):
            after, income = {}, -2 * abs(move)
            for lot, (name, moved) in enumerate({"first": first - move, "second": second + move}.items()):
                stock = jnp.minimum(moved, cars)
                let = sample(f"let_{lot}", tp.Capped(dist.Poisson(rates[lot]), stock))
                back = sample(f"back_{lot}", tp.Capped(dist.Poisson(rates[2 + lot]), cars - stock + let))
                after[name], income = stock - let + back, income + 10 * let
            return after, income

        two_lots(step, cars, J)

    return model


def long_queue(length):
    """Many states, and few outcomes."""

    def model(J=None):
        arrival = sample("arrival", dist.Beta(2, 6))

        def step(waiting, fast):
            served = sample("served", dist.Bernoulli((0.5 + 0.4 * fast) * (waiting > 0)))
            after = waiting - served + sample("arrived", dist.Bernoulli(arrival))
            return {"waiting": jnp.minimum(after, length)}, 10 * served - 4 * fast - 0.05 * waiting

        tp.dynamics(step, states={"waiting": length + 1}, actions={"fast": 2}, obs=J)

    return model


def shop(shelf):
    """As many slots as outcomes."""

    def model(J=None):
        demand = sample("demand", dist.Gamma(20, 2))

        def step(stock, order):
            held = jnp.minimum(stock + order, shelf)
            sold = jnp.minimum(sample("wanted", tp.Capped(dist.Poisson(demand), shelf)), held)
            return {"stock": held - sold}, 3 * sold - order - 0.1 * held

        tp.dynamics(step, states={"stock": shelf + 1}, actions={"order": shelf + 1}, obs=J)

    return model


def call_centre(lines):
    """Events in continuous time."""

    def model(J=None, T=None):
        calls = sample("calls", dist.Gamma(20, 10))

        def events(waiting, staff):
            arrival = calls * (waiting < lines), {"waiting": waiting + 1}
            return [arrival, (jnp.minimum(waiting, staff), {"waiting": waiting - 1})], -staff - waiting

        tp.jumps(events, states={"waiting": lines + 1}, actions={"staff": range(3, 23)}, obs=J, times=T)

    return model


def dense_table(size):
    """A kernel [S, A, S] from a table."""
    distance = abs(np.arange(size)[:, None, None] - np.arange(size))

    def model(J=None):
        weights = jnp.exp(-sample("pull", dist.Beta(2, 2)) * distance * jnp.arange(1, 11)[:, None] / size)
        deterministic("reward", jnp.cos(distance[..., 0] + jnp.arange(10)))
        sample("J", tp.Transitions(weights / weights.sum(axis=-1, keepdims=True)), obs=J)

    return model


def breakdowns(machines):
    """Few outcomes, but a long sum for the tail of each row's noise."""

    def model(J=None):
        wear = sample("wear", dist.Beta(2, 6))

        def step(working, care):
            law = dist.BetaBinomial(wear / (1 + care), 8.0, working)
            failed = sample("failed", tp.Capped(law, 2))
            return {"working": jnp.clip(working + 1 - failed, 0, machines)}, working - care

        tp.dynamics(step, states={"working": machines + 1}, actions={"care": 4}, obs=J)

    return model


SHAPES = {
    "car_rental": (car_rental, 10),
    "car_rental_by_stock": (car_rental_by_stock, 8),
    "long_queue": (long_queue, 500_000),
    "shop": (shop, 200),
    "call_centre": (call_centre, 100_000),
    "dense_table": (dense_table, 1000),
    "breakdowns": (breakdowns, 1500),
}


def peak_of(name, size):
    """Return the peak of this process in GiB, after it has used the model."""
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    mdp = tp.ParametricMDP(SHAPES[name][0](size))
    truth = mdp.at(**{site: np.full(shape, 0.4) for site, shape in mdp.sites.items()})
    tp.solve(truth)
    counts = np.zeros(truth.probs.shape, dtype=int)
    counts[1] = np.round(5 * truth.probs[1])
    times = {"times": 0.1 * counts.sum(axis=-1)} if name == "call_centre" else {}
    fitting = threading.Thread(target=lambda: tp.fit(mdp, counts, **times), daemon=True)
    end = time.process_time() + FITTING
    fitting.start()
    while fitting.is_alive() and time.process_time() < end:
        fitting.join(1)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def figure_of(name, size):
    """Return the greatest figure that the guard gives, by raising the limit past each refusal."""
    figure = 1e-3
    while True:
        os.environ["TSMDP_MEMORY_LIMIT_GIB"] = str(figure * 1.02)
        try:
            tp.ParametricMDP(SHAPES[name][0](size))
        except tp.TSMDPError as error:
            figure = float(re.search(r"about ([\d.e-]+) GiB", str(error))[1])
        else:
            return figure


def apart(function, name, size):
    command = [sys.executable, __file__, "--run", function.__name__, name, str(size)]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--run"]:
        print(globals()[sys.argv[2]](sys.argv[3], int(sys.argv[4])), flush=True)
        os._exit(0)  # without waiting for the fit
    else:
        for name in sys.argv[1:] or SHAPES:
            size = SHAPES[name][1]
            peak = apart(peak_of, name, size) - apart(peak_of, name, 3)
            figure = apart(figure_of, name, size)
            print(
                f"{name}: the guard says {figure:.2f} GiB, and the peak is {peak:.2f} ({figure / peak:.2f})"
            )
