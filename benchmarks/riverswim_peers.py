"""Our UCRL2 and PSRL beside statisticalRL's, on RiverSwim at t = 50,000.

Ours are told the rewards and each row's possible successors, and theirs are told neither. To show that this is
the whole difference, both are also run half way: ours without the successors, and theirs with the rewards.

Run: python benchmarks/riverswim_peers.py
"""

import numpy as np
import peers

import tsmdp_ppl as tp
from tsmdp_ppl import models

HORIZON, PEER_SEEDS, OUR_SEEDS = 50_000, 10, 40


def main() -> None:
    def show(label: str, regrets: np.ndarray) -> None:
        print(
            f"  {label:46}{regrets.mean():8,.0f} +- {regrets.std(ddof=1) / np.sqrt(len(regrets)):,.0f}",
            flush=True,
        )

    for states, prize in [(6, 1.0), (25, 0.99)]:
        mdp = models.riverswim(states, prize)
        truth = mdp.at(move=[0.05, 0.55, 0.4])
        tables = {"probs": peers.dense(truth), "rewards": truth.rewards}
        unstructured, best = models.tabular(truth.rewards), HORIZON * tp.solve(truth).gain
        print(f"{states} states: mean regret +- its standard error")
        for kind in (tp.UCRL2, tp.PSRL):
            name = kind.__name__
            for label, learner in [("", kind(mdp)), (", no successors", kind(unstructured, epochs="visits"))]:
                show(
                    f"our {name}{label}",
                    tp.simulate(learner, truth, horizon=HORIZON, seeds=OUR_SEEDS).regret[:, -1].values,
                )
            for label, told in [(", told the rewards", True), ("", False)]:
                earned = peers.ask(
                    "learn", name=name, told=told, horizon=HORIZON, seeds=PEER_SEEDS, **tables
                )["earnings"]
                show(f"statisticalRL's {name}{label}", best - np.array(earned))
    runs = tp.simulate(tp.TSMDP(mdp, epochs="guarded"), truth, horizon=HORIZON, seeds=OUR_SEEDS)
    gaps = runs.gap_regret[:, -1].values
    print(
        f"TSMDP by NUTS, 25 states: gap regret {gaps.mean():.1f} +- {gaps.std(ddof=1) / np.sqrt(OUR_SEEDS):.1f}"
    )


if __name__ == "__main__":
    main()
