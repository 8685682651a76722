"""Draw a sweep or a runs.nc, and compare its learners seed by seed."""

import argparse
import functools
import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import xarray as xr

from tsmdp_ppl import plots
from tsmdp_ppl._cli import arguments as shared
from tsmdp_ppl._cli import output, printing
from tsmdp_ppl._experiments.store import load_sweep
from tsmdp_ppl._results.comparison import compare
from tsmdp_ppl._results.tables import (
    CURVE_LABELS,
    as_table,
    read_runs,
    short_titles,
    varied_options,
    write_csv,
)
from tsmdp_ppl._util.errors import TSMDPError
from tsmdp_ppl._util.files import as_path
from tsmdp_ppl._util.text import file_names

_FORMATS = ("png", "pdf", "svg")
_CURVES = re.compile(r"curves-\d+")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "results", metavar="RESULTS", type=as_path, help="a sweep's folder, or a runs.nc or its folder"
    )
    parser.add_argument(
        "--variable", default="gap_regret", choices=CURVE_LABELS, help="(default: gap_regret)"
    )
    parser.add_argument(
        "--baseline", metavar="LABEL", help="the learner to compare with (default: the first)"
    )
    parser.add_argument("--log-scale", action="store_true", help="draw the curves on a logarithmic scale")
    about = "of the figures; repeatable (default: png)"
    parser.add_argument("--format", action="append", choices=_FORMATS, help=about)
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
        print(comparison)
    figures: dict[str, Callable[[Path], object]] = {}
    titles = short_titles(table["task"].unique())
    for number, (task, rows) in enumerate(table.groupby("task", sort=False), 1):
        figures[f"curves-{number}"] = functools.partial(
            _save_curves, rows, titles[task], variable, arguments.log_scale
        )
    for option, name in file_names(varied_options(table)).items():
        figures[f"against-{name}"] = functools.partial(_save_against, table, option, variable)
    # A file in another format may be the user's own version of a figure, so it is left alone.
    kinds = arguments.format or ["png"]
    there = sorted(path for kind in kinds for path in arguments.out.glob(f"*.{kind}"))
    others = [path for path in there if path.stem not in figures]
    # An option may have any name, so such a figure cannot be told from a file of the user's.
    if doubtful := [path for path in others if path.name.startswith("against-")]:
        raise TSMDPError(
            f"{doubtful[0]} is not a figure of these results, and would be taken for one; move or "
            "delete it, or choose another --out"
        )
    writers = {f"{stem}.{kind}": save for stem, save in figures.items() for kind in kinds}
    writers = {"comparison.csv": functools.partial(write_csv, comparison)} | writers
    output.write_out(arguments, writers, [path.name for path in others if _CURVES.fullmatch(path.stem)])


def _load(source: Path) -> xr.Dataset | pd.DataFrame:
    file = source / "runs.nc" if source.is_dir() else source
    if source.is_dir() and not file.exists():
        return load_sweep(source)
    return read_runs(file, file, "is missing or damaged, or is not a runs.nc")


def _save_curves(rows: pd.DataFrame, task: str, variable: str, log_scale: bool, path: Path) -> None:
    figure, axes = output.figure(4, task)
    panels = [(name, log_time) for name in (variable, "suboptimal_steps") for log_time in (False, True)]
    for ax, (name, log_time) in zip(axes, panels, strict=True):
        plots.curves(rows, name, log_time=log_time, log_scale=log_scale, ax=ax)
    output.save_with_one_legend(figure, path)


def _save_against(table: pd.DataFrame, option: str, variable: str, path: Path) -> None:
    figure, (linear, logarithmic) = output.figure(
        2, f"{CURVE_LABELS[variable]} at step {table['time'].max():,}"
    )
    plots.against_option(table, option, variable, ax=linear)
    plots.against_option(table, option, variable, ax=logarithmic).set_yscale("symlog")
    output.save_with_one_legend(figure, path)
