"""Draw a sweep or a runs.nc, and compare its learners seed by seed."""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import xarray as xr

from tsmdp_ppl import plots
from tsmdp_ppl._base.errors import TSMDPError
from tsmdp_ppl._cli import arguments as shared
from tsmdp_ppl._cli import output, printing
from tsmdp_ppl._experiments.store import load_sweep
from tsmdp_ppl._reports.comparison import compare
from tsmdp_ppl._reports.tables import CURVE_LABELS, as_table, varied_options, write_csv


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "results", metavar="RESULTS", type=Path, help="a sweep's folder, or a runs.nc or its folder"
    )
    parser.add_argument(
        "--variable", default="gap_regret", choices=CURVE_LABELS, help="(default: gap_regret)"
    )
    parser.add_argument(
        "--baseline", metavar="LABEL", help="the learner to compare with (default: the first)"
    )
    output.add_out(
        parser, ("comparison.csv", "curves-N.png", "against-OPTION.png"), " (default: plots/ beside them)"
    )
    shared.add_json(parser)


def execute(arguments: argparse.Namespace) -> None:
    source, variable = arguments.results, arguments.variable
    arguments.out = arguments.out or (source if source.is_dir() else source.parent) / "plots"
    table = as_table(_load(source), variable)
    output.check_out(arguments)
    comparison = compare(table, variable, baseline=arguments.baseline)
    if arguments.json:
        printing.print_json({variable: comparison.to_dict("records")})
    else:
        printing.print_comparison(comparison, CURVE_LABELS[variable])
    writers: dict[str, Callable[[Path], object]] = {
        "comparison.csv": functools.partial(write_csv, comparison)
    }
    for number, (task, rows) in enumerate(table.groupby("task", sort=False), 1):
        writers[f"curves-{number}.png"] = functools.partial(_save_curves, rows, task, variable)
    for option in varied_options(table):
        writers[f"against-{option}.png"] = functools.partial(_save_against, table, option, variable)
    output.write_out(arguments, writers)


def _load(source: Path) -> xr.Dataset | pd.DataFrame:
    file = source / "runs.nc" if source.is_dir() else source
    if source.is_dir() and not file.exists():
        return load_sweep(source)
    try:
        return xr.load_dataset(file, engine="h5netcdf")
    except (OSError, ValueError):
        raise TSMDPError(f"{file} is missing, or is not a runs.nc") from None


def _save_curves(rows: pd.DataFrame, task: str, variable: str, path: Path) -> None:
    figure, axes = output.figure(4, task)
    panels = [(name, log_time) for name in (variable, "suboptimal_steps") for log_time in (False, True)]
    for ax, (name, log_time) in zip(axes, panels, strict=True):
        plots.curves(rows, name, log_time=log_time, ax=ax)
    output.save_with_one_legend(figure, path)


def _save_against(table: pd.DataFrame, option: str, variable: str, path: Path) -> None:
    figure, (linear, logarithmic) = output.figure(
        2, f"{CURVE_LABELS[variable]} at step {table['time'].max():,}"
    )
    plots.against_option(table, option, variable, ax=linear)
    plots.against_option(table, option, variable, ax=logarithmic).set_yscale("symlog")
    output.save_with_one_legend(figure, path)
