"""Logs from simulators that share no code with the library, and the models that describe them."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import tsmdp_ppl as tp

STAGES = ["well", "ill", "dead"]


def sales(rng, demand, days=120):
    """The order follows the last day's sales, so most days sell out. One day's sales in twenty were not recorded."""
    rows, order = [], 4
    for day in range(days):
        sold = min(rng.poisson(demand), order)
        rows.append((day, order, None if rng.random() < 0.05 else sold))
        order = int(np.clip(sold + rng.integers(-1, 2), 1, 20))
    return pd.DataFrame(rows, columns=["day", "order", "sales"])


def calls(rng, service, patience, jumps=300):
    """A queue with room for five and arrivals at the rate 2. A row names the event that ended its stay."""
    rows, waiting, now = [], 0, 0.0
    for _ in range(jumps):
        rates = np.array([2.0 * (waiting < 5), service * (waiting > 0), patience * max(waiting - 1, 0)])
        kind = rng.choice(3, p=rates / rates.sum())
        rows.append((now, waiting, ["arrival", "service", "abandonment"][kind]))
        now, waiting = now + rng.exponential(1 / rates.sum()), waiting + (1 if kind == 0 else -1)
    return pd.DataFrame([*rows, (now, waiting, None)], columns=["time", "waiting", "event"])


def desk(J=None, T=None, observed=("event",)):
    service, patience = (numpyro.sample(name, dist.Gamma(8.0, 8.0)) for name in ("service", "patience"))

    def events(waiting):
        return {
            "arrival": (2.0 * (waiting < 5), {"waiting": waiting + 1}),
            "service": (service * (waiting > 0), {"waiting": waiting - 1}, 5),
            "abandonment": (patience * jnp.maximum(waiting - 1, 0), {"waiting": waiting - 1}, -2),
        }, -0.1 * waiting

    tp.jumps(events, states={"waiting": 6}, actions={}, observed=observed, obs=J, times=T)


def inspections(rng, wear, mend, units=12, weeks=40):
    """Weekly rows, 0 to 2 days late. Where nothing was done the action is empty, and half of such weeks have no row."""
    rows = []
    for unit in range(units):
        grade = 0
        for week in range(weeks):
            seen = week in (0, weeks - 1) or rng.random() < 0.5
            action = (
                ""
                if not seen or week == weeks - 1
                else "replace"
                if grade == 3
                else "service" * (rng.random() < 0.3)
            )
            if seen:
                rows.append(
                    (
                        unit,
                        np.datetime64("2024-01-01") + np.timedelta64(7 * week + rng.integers(3), "D"),
                        grade,
                        action or None,
                    )
                )
            grade = (
                0 if action == "replace" else max(grade - (action == "service" and rng.random() < mend), 0)
            )
            grade = min(grade + (rng.random() < wear), 3)
    return pd.DataFrame(rows, columns=["unit", "date", "grade", "action"])


def pump(J=None):
    wear, mend = numpyro.sample("wear", dist.Beta(6.0, 18.0)), numpyro.sample("mend", dist.Beta(6.0, 4.0))

    def step(grade, action):
        mended = numpyro.sample("mended", dist.Bernoulli(mend)) * (action == 1)
        worn = numpyro.sample("worn", dist.Bernoulli(wear))
        after = jnp.where(action == 2, 0, jnp.maximum(grade - mended, 0))
        return {"grade": jnp.minimum(after + worn, 3)}, -2.0 * grade**2 - jnp.array([0, 4, 20])[action]

    tp.dynamics(step, states={"grade": 4}, actions={"action": ["run", "service", "replace"]}, obs=J)


def visits(rng, onset, death, patients=80, years=6, early=0.7):
    """Yearly reviews. Those who fall ill come in at once with the chance `early`, and a death is dated exactly."""
    rows = []
    for patient in range(patients):
        ill = rng.exponential(1 / onset)
        dead = ill + rng.exponential(1 / death)
        times = [*range(years + 1), *[ill] * (rng.random() < early), dead]
        for time in sorted(time for time in times if time <= min(dead, years)):
            rows.append((patient, time, STAGES[int(time >= ill) + int(time >= dead)], time == ill))
    return pd.DataFrame(rows, columns=["id", "time", "stage", "exact"])


def illness(J=None, T=None):
    onset, death = (
        numpyro.sample("onset", dist.Gamma(8.0, 40.0)),
        numpyro.sample("death", dist.Gamma(8.0, 25.0)),
    )

    def events(stage):
        return [
            (onset * (stage == 0), {"stage": "ill"}),
            (death * (stage == 1), {"stage": "dead"}),
        ], stage < 2

    tp.jumps(events, states={"stage": STAGES}, actions={}, obs=J, times=T)
