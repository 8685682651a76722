"""The arguments of the commands that fit a model to a log."""

import argparse
from pathlib import Path
from typing import Any

from tsmdp_ppl._cli import arguments as shared
from tsmdp_ppl._io.logs.reader import Log
from tsmdp_ppl._parametric import ParametricMDP


def add_log(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log", metavar="LOG", type=Path, help="a CSV, TSV, Excel or Parquet file")
    roles = "state, action, next_state, a variable, an observed value, id, time, cost, reward, count, duration or exact"
    shared.add_settings(parser, "--column", "ROLE=NAME", f"the log's name for {roles}, or - if it has none")
    parser.add_argument("--period", help="the length of one step, such as 7D, or 1 if the times are numbers")
    parser.add_argument("--idle", metavar="ACTION", help="the action in an empty cell, and between rows")
    about = "hold: a row's action lasts until the next row; skip: leave out longer steps and empty cells"
    parser.add_argument("--gaps", choices=("error", "hold", "skip"), default="error", help=about)
    about = "in continuous time: each row says what the state was then, and jumps between rows went unseen"
    parser.add_argument("--snapshots", action="store_true", help=about)
    about = "with --snapshots, a state whose row has the very time of its entry, or - for none; repeatable"
    parser.add_argument("--exact", action="append", metavar="STATE", help=about)
    parser.add_argument("--timezone", help="the zone of times that name none, such as Europe/Paris")
    about = "skip: set aside the cells that cannot be read, and the steps that the model rules out"
    parser.add_argument("--bad-rows", choices=("error", "skip"), default="error", help=about)
    about = "whether 01/02/2024 is in February, if no date shows it"
    parser.add_argument("--dayfirst", action=argparse.BooleanOptionalAction, help=about)
    parser.add_argument("--sheet", help="the spreadsheet's, if several hold a log")
    parser.add_argument("--labels", choices=("names", "indices"), help="for a model whose names are numbers")
    parser.add_argument("--encoding", help="the log's text encoding (default: detected)")
    parser.add_argument("--draws", type=shared.number, default=1000, help="for each chain (default: 1000)")
    parser.add_argument("--chains", type=shared.number, default=4, help="(default: 4)")
    parser.add_argument("--seed", type=shared.number, default=0, help="(default: 0)")
    shared.add_sampler(parser)
    shared.add_limits(parser, "the most of a measure that all the units may use in one step, as in jobs=3")


def read(mdp: ParametricMDP, arguments: argparse.Namespace) -> Log:
    columns = shared.settings("--column", arguments.column, lambda name: None if name == "-" else name)
    names = (
        "period",
        "idle",
        "gaps",
        "snapshots",
        "timezone",
        "bad_rows",
        "dayfirst",
        "sheet",
        "labels",
        "encoding",
    )
    options = {name: getattr(arguments, name) for name in names}
    exact = [] if arguments.exact == ["-"] else arguments.exact
    return Log(arguments.log, mdp, columns=columns, exact=exact, **options)


def fit_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("draws", "chains", "seed")} | shared.sampler(
        arguments
    )
