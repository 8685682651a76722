"""How often NUTS's 95% intervals hold the truth, over 200 logs from each of the tests' own simulators."""

import sys
from pathlib import Path

sys.path[:0] = [str(Path(__file__).parents[1] / folder) for folder in ("tests", "tests/evidence")]

from test_coverage import CASES, by_nuts  # noqa: E402

for case in sys.argv[1:] or CASES:
    for site, quantiles in zip(CASES[case][1], by_nuts(case), strict=True):
        covered = sum(abs(quantiles - 0.5) < 0.475)
        print(
            f"{case}, {site}: {covered} of {len(quantiles)}; the truth's mean quantile is {quantiles.mean():.3f}"
        )
