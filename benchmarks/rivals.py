"""KL-UCRL, UCRL3 and IMED-RL beside statisticalRL's, on RiverSwim: python benchmarks/rivals.py [NAME ...]

Both sides are told the rewards and no successors, and run on one core. Linux only.
"""

import os
import sys
import tempfile

import numpy as np
import peers
from timing import require, run

import tsmdp_ppl as tp
from tsmdp_ppl import models

HORIZON, PEER_SEEDS, OUR_SEEDS = 20_000, 8, 40


def main() -> None:
    truth = models.riverswim().at(move=[0.05, 0.55, 0.4])
    tabular, best = models.tabular(truth.rewards), HORIZON * tp.solve(truth).gain
    work = {"probs": peers.dense(truth), "rewards": truth.rewards, "horizon": HORIZON, "seeds": PEER_SEEDS}
    print("| Learner | Our regret | Theirs, as published | Theirs, unchanged | Our steps/s | Ratio |")
    for name in sys.argv[1:] or ["KLUCRL", "UCRL3", "IMEDRL"]:
        _, seconds, runs = run(getattr(tp, name)(tabular), truth, HORIZON, OUR_SEEDS)
        published = peers.ask("learn", name=name, told=True, **work)
        own = peers.ask("learn", name=name, told=True, as_published=False, **work)
        regrets = [runs.regret[:, -1].values, *(best - np.array(one["earnings"]) for one in (published, own))]
        shown = " | ".join(f"{one.mean():,.0f} ± {one.std(ddof=1) / len(one) ** 0.5:,.0f}" for one in regrets)
        rate = OUR_SEEDS * HORIZON / seconds
        print(
            f"| {name} | {shown} | {rate:,.0f} | {rate * min(published['seconds']) / HORIZON:.0f} |",
            flush=True,
        )
        error = np.sqrt(regrets[0].var() / OUR_SEEDS + max(regrets[0].var(), regrets[1].var()) / PEER_SEEDS)
        require(abs(regrets[0].mean() - regrets[1].mean()) < 4 * error, f"{name}'s regret")


if __name__ == "__main__":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    with tempfile.TemporaryDirectory() as folder:
        tp.use_cache(folder)
        main()
