"""Peak memory of a NUTS run on the queue, at one horizon and at ten times it, each in a new process.

Compiling sets the process's peak, and could hide growth during the run, so the peak after compiling is
shown too. Linux only. Run: python benchmarks/memory.py
"""

import json
import subprocess
import sys
from pathlib import Path

from scale import mib

import tsmdp_ppl as tp
from tsmdp_ppl import models

HORIZON = 100_000


def measure(horizon: int) -> None:
    mdp = models.queue()
    learner, truth = tp.TSMDP(mdp, epochs="guarded"), mdp.at(theta=0.4)
    tp.simulate(learner, truth, horizon=1, seeds=2)
    compiling = mib("VmHWM")
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's peak
    tp.simulate(learner, truth, horizon=horizon, seeds=2)
    print(json.dumps({"whole process": max(compiling, mib("VmHWM")), "after compiling": mib("VmHWM")}))


def main() -> None:
    short, long = (
        json.loads(subprocess.check_output([sys.executable, __file__, str(horizon)]))
        for horizon in (HORIZON, 10 * HORIZON)
    )
    print(f"{'peak MiB':16}{HORIZON:>10,}{10 * HORIZON:>12,}   ratio")
    for name in short:
        print(f"{name:16}{short[name]:10.0f}{long[name]:12.0f}{long[name] / short[name]:8.3f}")


if __name__ == "__main__":
    measure(int(sys.argv[1])) if sys.argv[1:] else main()
