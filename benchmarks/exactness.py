"""`solve` against exact fractions, on small MDPs with leaks from 1e-3 to 1e-15: python benchmarks/exactness.py [N]"""

import collections
import sys
import warnings
from fractions import Fraction
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
import leaks

import tsmdp_ppl as tp

if __name__ == "__main__":
    warnings.simplefilter("ignore", tp.TSMDPWarning)
    size = int(sys.argv[1]) if sys.argv[1:] else 3000
    for name, judge in {
        "The long-run average": leaks.verdict,
        "Until a terminal state": leaks.episode_verdict,
        "The same, at a discount of 0.999999": lambda seed: leaks.episode_verdict(seed, Fraction(0.999999)),
    }.items():
        verdicts = collections.Counter(map(judge, range(size)))
        print(
            f"{name}: {', '.join(f'{verdicts[verdict]:,} {verdict}' for verdict in leaks.VERDICTS)}",
            flush=True,
        )
