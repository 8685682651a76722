"""How often NUTS's draws fall in the outer 1% and 5% of their exact posteriors.

The cases are those of the tests. The last line is for whole runs on `pricing`, with truths from the prior, where each
epoch's draw of `worth` is ranked by quadrature. Run: python benchmarks/calibration.py [cases, or runs]
"""

import sys
from pathlib import Path

import numpy as np
from scipy import special, stats

import tsmdp_ppl as tp
from tsmdp_ppl import models

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import posteriors

CASES = ["ridge", "funnel", "mirror", "boundary", "pricing", "admission"]
SEEDS, SHELF, PRICES = 100, 10, np.array([2, 3, 4, 6])
DEMANDS, WORTHS = np.linspace(-12, 4.5, 8000), np.linspace(-1.5, 4, 550)  # both are logs


def log_chances(successors: np.ndarray) -> np.ndarray:
    """Return `[S, slot, demand]` for a price with these next states."""
    found, law = np.zeros((*successors.shape, len(DEMANDS))), stats.poisson(np.exp(DEMANDS))
    for stock, reached in enumerate(successors):
        for sold in range(stock + 1):
            ways = 2 / 3 * (stock - sold == reached) + 1 / 3 * (min(stock - sold + 3, SHELF) == reached)
            found[stock] += ways[:, None] * (law.pmf(sold) if sold < stock else law.sf(stock - 1))
    return np.log(np.maximum(found, 1e-300))


def rank_of_worth(worth: float, counts: np.ndarray, tables: np.ndarray) -> float:
    by_price = [counts[:, at].ravel() @ table.reshape(-1, len(DEMANDS)) for at, table in enumerate(tables)]
    usual = counts[1:].sum(axis=(0, 2)).argmax()
    likely = DEMANDS[by_price[usual] > by_price[usual].max() - 25]
    market = np.linspace(likely[0], likely[-1], 250)[:, None] + PRICES[usual] / np.exp(WORTHS)
    joint = -2 * (market - 1.5) ** 2 - 2 * (WORTHS - 1) ** 2
    for price, likelihood in zip(PRICES, by_price, strict=True):
        joint += np.interp(market - price / np.exp(WORTHS), DEMANDS, likelihood)
    return posteriors.quantile(np.log(worth), WORTHS, special.logsumexp(joint, axis=0))


def ranks_in_runs() -> list[np.ndarray]:
    mdp, found = models.pricing(), []
    tables = np.stack([log_chances(successors) for successors in mdp.next_states.swapaxes(0, 1)])
    for seed in range(SEEDS):
        run = tp.replay(tp.TSMDP(mdp), None, horizon=10_000, seed=seed, progress=False)
        epochs = zip(run.epochs["worth"].values, run.epochs["start"].values, strict=True)
        found.append(np.array([rank_of_worth(worth, run.counts(start), tables) for worth, start in epochs]))
    return found


def shares(chains) -> str:
    """The errors come from how the independent chains differ."""
    outer = 100 * np.array(
        [[np.mean(abs(own - 0.5) > 0.5 - share / 2) for own in chains] for share in (0.01, 0.05)]
    )
    return "   ".join(f"{row.mean():.2f}% ± {stats.sem(row):.2f}" for row in outer)


for name in sys.argv[1:] or [*CASES, "runs"]:
    if name == "runs":
        print(f"{SEEDS} runs on pricing {shares(ranks_in_runs())}")
    else:
        case = getattr(posteriors, name)()
        print(f"{name:10} fit {shares(posteriors.fitted_ranks(case, 32, 600))}", end="")
        print(f"      live {shares(posteriors.live_ranks(case, 32, 100))}", flush=True)
