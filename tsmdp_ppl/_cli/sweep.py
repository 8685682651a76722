"""Run what is missing of an experiment: models x options x truths x learners x seeds."""

import argparse
from pathlib import Path

from tsmdp_ppl._cli import arguments as shared
from tsmdp_ppl._cli import printing
from tsmdp_ppl._experiments.sweep import sweep
from tsmdp_ppl._results.comparison import compare
from tsmdp_ppl._util.files import as_path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("experiment", metavar="EXPERIMENT.toml", type=Path)
    parser.add_argument(
        "--out", type=as_path, metavar="FOLDER", help="made or resumed (default: runs/EXPERIMENT)"
    )
    parser.add_argument("--workers", type=shared.number, help="local threads (default: one for each core)")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask scheduler")
    shared.add_json(parser)


def execute(arguments: argparse.Namespace) -> int:
    out = arguments.out or Path("runs") / arguments.experiment.stem
    results = sweep(arguments.experiment, out, workers=arguments.workers, scheduler=arguments.scheduler)
    table, failures = None if results.empty else compare(results), results.attrs["failures"]
    if arguments.json:
        rows = [] if table is None else table.to_dict("records")
        printing.print_json({"out": str(out), "gap_regret": rows, "failures": failures})
    elif table is not None:
        print(table)
        print(f"\nthe results are in {out}; draw them with: tsmdp plot {out}")
    return 1 if failures else 0
