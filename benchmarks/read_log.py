"""The time to read an unsorted log, beside `pandas.read_csv` and a sort, and that of the daily job beside its imports.

Run: python benchmarks/read_log.py
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import tsmdp_ppl as tp
from tsmdp_ppl import models


def export(units: int, weeks: int, *, stamped: bool = False) -> pd.DataFrame:
    """Machines that run until they fail, in no order. With `stamped`, nearly every time and cost is another."""
    rng = np.random.default_rng(0)
    grades = np.zeros((weeks, units), dtype=int)
    for week in range(1, weeks):
        grades[week] = grades[week - 1] % 4 + (rng.random(units) < 0.2)
    (week, unit), grade = np.indices(grades.shape).reshape(2, -1), grades.ravel()
    seconds = 7 * 86400 * week + stamped * rng.integers(0, 30_000, len(week))
    cost = np.array([0, 4, 12, 30, 360])[grade] + stamped * rng.normal(0, 3, len(week)).round(4)
    columns = {
        "unit": np.char.add("M", unit.astype(str)),
        "date": pd.Timestamp("2010-01-04") + pd.to_timedelta(seconds, "s"),
        "site": np.array(["north", "south", "west"])[unit % 3],
        "grade": grade,
        "action": np.where(week == weeks - 1, "", np.where(grade == 4, "replace", "run")),
        "cost": cost,
    }
    return pd.DataFrame(columns).sample(frac=1, random_state=0)


def least(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def reading(path: Path) -> None:
    mdp = models.fleet()
    for name, units, stamped, spelling in [
        ("ISO dates", 200, False, None),
        ("ISO dates", 2000, False, None),
        ("day-first dates", 2000, False, "%d/%m/%Y"),
        ("distinct timestamps and costs", 2000, True, None),
        ("ISO dates", 20_000, False, None),
    ]:
        export(units, 500, stamped=stamped).to_csv(path, index=False, date_format=spelling)
        assert tp.read_log(path, mdp, period="7D").sum() == units * 499
        repeats = 3 if units < 10_000 else 1
        ours = least(lambda: tp.Log(path, mdp, period="7D"), repeats)
        theirs = least(lambda: pd.read_csv(path).sort_values(["unit", "date"]), repeats)
        print(
            f"{units * 500:>10,} rows, {name}: {ours:.2f} s, {ours / theirs:.2f} times pandas's {theirs:.2f} s"
        )


def daily_job(path: Path) -> None:
    def run(*arguments: str) -> None:
        cache = {"XDG_CACHE_HOME": str(path.parent)}
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=os.environ | cache)

    advise = ["-m", "tsmdp_ppl", "advise", "fleet", str(path), "--period", "7D"]
    imports = least(lambda: run("-c", "import jax, numpyro, pandas"), 3)
    for flags in ([], ["--no-explore"]):
        export(40, 100).to_csv(path, index=False)
        first = least(lambda flags=flags: run(*advise, *flags), 1)
        export(41, 101).to_csv(path, index=False)
        later = least(lambda flags=flags: run(*advise, *flags), 3)
        print(
            f"{' '.join(['advise', *flags])}: {first:.1f} s at first, then {later:.1f} s on a longer log, which is "
            f"{later / imports:.2f} times the imports' {imports:.1f} s"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for part in (reading, daily_job):
            if part.__name__ in (sys.argv[1:] or [part.__name__]):
                part(Path(folder) / "log.csv")
