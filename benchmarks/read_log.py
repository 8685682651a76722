"""Time and peak memory of `read_log` on one and on ten million rows. Run: python benchmarks/read_log.py"""

import resource
import tempfile
import time
from pathlib import Path

import tsmdp_ppl as tp
from tsmdp_ppl import models


def main() -> None:
    mdp = models.bus_engine()
    block = "".join(f"{row},{row % 80},keep,{row % 80 + row % 3}\n" for row in range(10_000))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "log.csv"
        for rows in (10**6, 10**7):
            with path.open("w") as file:
                file.writelines(["bus,state,action,next_state\n", *[block] * (rows // 10_000)])
            began = time.perf_counter()
            counted = tp.read_log(path, mdp).sum()
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(f"{counted:>10,} rows  {time.perf_counter() - began:5.1f} s  process peak {peak:.1f} MiB")


if __name__ == "__main__":
    main()
