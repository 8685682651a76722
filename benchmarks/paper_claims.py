"""The paper's claims, by simulation. Prints each result, and draws docs/paper_claims.png.

Every +- and error bar is a 95% interval over seeds. Run: python benchmarks/paper_claims.py
"""

import warnings
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

import tsmdp_ppl as tp
from tsmdp_ppl import models, plots

MILLION = 10**6
TRUTH = [0.7, 0.4, 0.2, 0.5]  # up[0], up[1], down[0], down[1]
# The rivals of the truth in two finite families. In the second, each rival differs under both bad actions.
FAMILIES = {
    "independent": [
        [0.7, 0.4, 0.2, 0.1],
        [0.7, 0.8, 0.2, 0.5],
        [0.7, 0.8, 0.2, 0.1],
        [0.7, 0.9, 0.2, 0.5],
        [0.7, 0.9, 0.2, 0.1],
    ],
    "coupled": [[0.7, 0.8, 0.2, 0.8], [0.7, 0.1, 0.2, 0.1], [0.7, 0.9, 0.2, 0.1]],
}


def finite_family(rivals: list[list[float]]) -> tp.ParametricMDP:
    def model(J=None):
        up, down = jnp.array([TRUTH, *rivals])[
            numpyro.sample("which", dist.DiscreteUniform(0, len(rivals)))
        ].reshape(2, 2)
        probs = jnp.stack([jnp.stack([1 - up, up], axis=-1), jnp.stack([down, 1 - down], axis=-1)])
        numpyro.deterministic("reward", jnp.array([[0.0, 0.0], [1.0, 1.0]]))
        numpyro.sample("J", tp.Transitions(probs), obs=J)

    return tp.ParametricMDP(model)


def interval(values: np.ndarray) -> tuple[float, float]:
    return float(np.mean(values)), float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))


def text(values: np.ndarray) -> str:
    return "{:.3g} +- {:.2g}".format(*interval(values))


def slopes(curve: xr.DataArray, start: int, end: int) -> np.ndarray:
    """Each seed's growth per unit of log T."""
    return (curve.sel(time=end) - curve.sel(time=start)).to_numpy() / np.log(end / start)


def continuous(growth: Axes, root: Axes) -> None:
    mdp = models.two_state()
    runs = tp.simulate(
        tp.TSMDP(mdp, epochs="return"), mdp.at(up=TRUTH[:2], down=TRUTH[2:]), horizon=MILLION, seeds=24
    )
    print("Section 4.2: two_state by NUTS, 24 seeds. Suboptimal steps per unit of log T")
    for power in range(2, 6):
        print(
            f"  from 1e{power} to 1e{power + 1}: {text(slopes(runs.suboptimal_steps, 10**power, 10 ** (power + 1)))}"
        )
    plots.curves(runs, "suboptimal_steps", log_time=True, ax=growth).set_title("Section 4.2: two_state")

    times = 10 ** np.arange(2, 7)
    size = np.abs(runs.regret.sel(time=times).to_numpy())
    exponent = stats.bootstrap(
        (np.arange(len(size)),),
        lambda seeds: np.polyfit(np.log(times), np.log(size[seeds].mean(axis=0)), 1)[0],
        rng=0,
    )
    low, high = exponent.confidence_interval
    print(f"Theorem 2: the mean size of the regret grows as T to a power between {low:.2f} and {high:.2f}")
    root.errorbar(times, *np.transpose([interval(column) for column in size.T]), marker="o", label="measured")
    root.plot(times, size[:, -1].mean() * np.sqrt(times / times[-1]), "k:", label="square root of T")
    root.set(xscale="log", yscale="log", xlabel="step", ylabel="mean |regret|", title="Theorem 2: two_state")
    root.legend(frameon=False)


def finite(ax: Axes) -> None:
    print("Sections 4.1 and 4.3: 1,000 seeds. Growth per unit of log T, from 1e2 to 1e5")
    for place, (name, rivals) in enumerate(FAMILIES.items()):
        mdp = finite_family(rivals)
        theory = tp.analyze(mdp, mdp.at(which=0))
        runs = tp.simulate(tp.TSMDP(mdp, epochs="return"), mdp.at(which=0), horizon=10**5, seeds=1000)
        policy, action, regret = (
            slopes(runs[curve], 100, 10**5)
            for curve in ("suboptimal_policy_steps", "suboptimal_steps", "gap_regret")
        )
        print(f"  {name}: lower bound {theory.lower_bound_steps:.3g}, C {theory.theorem1_constant:.3g}")
        print(f"    steps under a suboptimal policy {text(policy)}; with a suboptimal action {text(action)}")
        print(f"    gap regret {text(regret)}; its lower bound {theory.lower_bound_regret:.3g}")
        for offset, label, (height, error) in [
            (0, "lower bound", (theory.lower_bound_steps, None)),
            (1, "measured", interval(policy)),
            (2, "Theorem 1's C", (theory.theorem1_constant, None)),
        ]:
            ax.bar(4 * place + offset, height, yerr=error, color=f"C{offset}", label=None if place else label)
    ax.set_xticks([1, 5], list(FAMILIES))
    ax.set(ylabel="suboptimal-policy steps per unit of log T", title="Sections 4.1 and 4.3: finite families")
    ax.legend(frameon=False)


def queues(ax: Axes) -> None:
    print("Appendix E: the queue on 91 points at theta = 0.4, 200 seeds. Suboptimal steps at T = 1e5")
    capacities, results = [25, 50, 100, 200, 400], {"guarded": [], "return": []}
    for capacity in capacities:
        mdp = models.queue(capacity).on_grid(theta=np.linspace(0.05, 0.95, 91))
        for rule, found in results.items():
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*the run stalled", tp.TSMDPWarning)
                runs = tp.simulate(tp.TSMDP(mdp, epochs=rule), mdp.at(theta=0.4), horizon=10**5, seeds=200)
            found.append(interval(runs.suboptimal_steps.sel(time=10**5).to_numpy()))
            print(f"  capacity {capacity}, {rule}: {found[-1][0]:,.0f} +- {found[-1][1]:,.0f}")
    for rule, found in results.items():
        ax.errorbar(capacities, *np.transpose(found), marker="o", label=f'epochs="{rule}"')
    ax.set(
        xscale="log",
        yscale="log",
        xlabel="capacity",
        ylabel="suboptimal steps",
        title="Appendix E: the queue",
    )
    ax.set_xticks(capacities, map(str, capacities))
    ax.set_xticks([], minor=True)
    ax.legend(frameon=False)


def main() -> None:
    figure = Figure(figsize=(10, 7.5), layout="constrained")
    (growth, families), (capacity, root) = figure.subplots(2, 2)
    finite(families)
    queues(capacity)
    continuous(growth, root)
    figure.savefig(Path(__file__).parents[1] / "docs" / "paper_claims.png", dpi=90)


if __name__ == "__main__":
    main()
