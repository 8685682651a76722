"""Results are written whole or not at all, and what is written reads back."""

import argparse
import errno
import io
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import tsmdp_ppl as tp
from tsmdp_ppl._cli import output, run
from tsmdp_ppl._cli.main import main
from tsmdp_ppl._run.simulation import Interrupted

MODEL = """
import jax.numpy as jnp, numpyro, numpyro.distributions as dist
import tsmdp_ppl as tp

def model(J=None):
    high = numpyro.sample("high", dist.Bernoulli(0.3))
    def step(level, move):
        up = numpyro.sample("up", dist.Bernoulli(0.3 + 0.4 * high))
        return {"level": up}, 1.0 * up
    tp.dynamics(step, states={"level": ["-low", "=HIGH()"]}, actions={"move": ["+1", "@rest"]}, obs=J)

signs = tp.ParametricMDP(model)
"""
RUN = "run queue --grid theta=0.05:0.95:91 --truth theta=0.4 --horizon 20"
SWEEP = """
horizon = 20
seeds = 2
tasks = [{ model = "queue", grid = { theta = "0.05:0.95:91" }, truths = [{ theta = 0.4 }] }]
learners = [{ name = "tsmdp" }]
"""
LIMITED = """
import resource, sys
import matplotlib.font_manager  # which writes its own cache
from tsmdp_ppl._cli.main import main
resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))
print([main(line.split()) for line in sys.argv[1:]])
"""
UNITS = ["-7", "-1.5", "+7", "-08", "=1+1", "-2+3", "'quoted", "7x"]
OLD = {"a.nc": "old", "b.csv": "old", "notes.txt": "mine"}
NEW = {"a.nc": "new", "b.csv": "new", "c.png": "new", "notes.txt": "mine"}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(out, text, names=("a.nc", "b.csv", "c.png"), overwrite=True):
    parser = argparse.ArgumentParser()
    output.add_out(parser, names)
    arguments = parser.parse_args(["--out", str(out), *["--overwrite"] * overwrite])
    arguments.json = True
    output.write_out(arguments, dict.fromkeys(names, lambda path: path.write_text(text)))


def fill(folder):
    Path(folder).mkdir()
    for name, text in OLD.items():
        Path(folder, name).write_text(text)


def visible(folder):
    return {path.name: path.read_text() for path in Path(folder).glob("[!.]*") if path.is_file()}


def refuse(*_, **__):
    raise PermissionError(errno.EACCES, "Access is denied")


def moments(monkeypatch, folder, action):
    """Copies of the folder as a kill would leave it, before each change that `action` makes."""
    copies, copying = [], []

    def watched(call):
        def change(*arguments, **options):
            if not copying:
                copying.append(True)
                copies.append(shutil.copytree(folder, f"{folder}-{len(copies)}", symlinks=True))
                copying.clear()
            return call(*arguments, **options)

        return change

    with monkeypatch.context() as patch:
        for name in ("replace", "rename", "link", "symlink", "unlink", "mkdir", "rmdir"):
            patch.setattr(os, name, watched(getattr(os, name)))
        action()
    return copies


@pytest.mark.parametrize("lacking", [None, "link", "symlink"])
def test_a_kill_at_any_moment_leaves_the_old_results_or_the_new(monkeypatch, lacking):
    fill("out")
    if lacking:
        monkeypatch.setattr(os, lacking, refuse)
    copies = moments(monkeypatch, "out", lambda: write("out", "new"))
    assert visible("out") == NEW and sorted(os.listdir("out")) == sorted(NEW)
    assert visible(copies[0]) == OLD
    for copy in copies:
        seen = visible(copy)
        if lacking == "symlink":
            assert seen.items() <= OLD.items() or seen.items() <= NEW.items()
        else:
            assert seen in (OLD, NEW)
        write(copy, "other", ["d.json"])
        assert visible(copy) in (OLD | {"d.json": "other"}, NEW | {"d.json": "other"})
        assert sorted(os.listdir(copy)) == sorted(visible(copy))
        assert not any(path.is_symlink() for path in Path(copy).iterdir())


def test_a_killed_first_write_that_left_no_result_does_not_hold_the_folder(monkeypatch):
    Path("out").mkdir()
    for copy in moments(monkeypatch, "out", lambda: write("out", "new")):
        write(copy, "again", overwrite=bool(visible(copy)))
        assert sorted(os.listdir(copy)) == ["a.nc", "b.csv", "c.png"]


def test_the_working_directory_and_a_linked_folder_stay_in_place(monkeypatch):
    fill("out")
    Path("link").symlink_to("out")
    Path("out/a.nc").chmod(0o640)
    write("link", "newer")
    assert Path("link").is_symlink() and visible("out")["a.nc"] == "newer"
    monkeypatch.chdir("out")
    write(".", "new")
    assert visible(".") == NEW and Path("a.nc").stat().st_mode & 0o777 == 0o640


def test_a_result_that_is_a_link_is_refused_before_any_work(capsys):
    fill("out")
    Path("out/runs.csv").symlink_to("notes.txt")
    assert main(f"{RUN} --out out --overwrite".split()) == 2
    printed = capsys.readouterr()
    assert "runs.csv is a link" in printed.err and not printed.out


@pytest.mark.parametrize("links", [True, False])
def test_a_file_that_is_held_open_keeps_the_old_results_and_the_new(monkeypatch, links):
    fill("out")
    replace = os.replace

    def unless_open(*paths):
        return (refuse if Path("out/b.csv") in map(Path, paths) else replace)(*paths)

    monkeypatch.setattr(os, "replace", unless_open)
    if not links:
        monkeypatch.setattr(os, "symlink", refuse)
    with pytest.raises(PermissionError, match="the finished output is in") as caught:
        write("out", "new")
    assert visible("out") == OLD
    assert visible(str(caught.value).rpartition(" is in ")[2]) | {"notes.txt": "mine"} == NEW


@pytest.mark.slow
def test_a_file_size_limit_is_one_line_for_each_command_and_replaces_nothing(monkeypatch):
    Path("mine.py").write_text(MODEL)
    Path("log.csv").write_text("state,action,next_state\n0,0,1\n")
    Path("sweep.toml").write_text(SWEEP)
    fill("out")
    Path("out/posterior.nc").write_text("old")
    lines = ["fit mine.py:signs log.csv --labels indices --draws 20", RUN, RUN.replace("run", "replay")]
    command = [sys.executable, "-B", "-c", LIMITED, *(f"{line} --out out --overwrite" for line in lines)]
    # The tests' shared cache is read, and nothing is added to it under the limit.
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "1e9")
    done = subprocess.run([*command, "sweep sweep.toml --out swept"], capture_output=True, text=True)
    errors = [line for line in done.stderr.splitlines() if not line.startswith("tsmdp: warning")]
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "[2, 2, 2, 2]"), done.stderr
    for error, name in zip(errors, ["posterior.nc", "runs.nc", "epochs.nc", "seeds-0.nc"], strict=True):
        assert f"{name} could not be written (File too large)" in error
    assert visible("out") == OLD | {"posterior.nc": "old"} and len(os.listdir("out")) == 4


@pytest.mark.slow
def test_plot_leaves_no_figure_of_earlier_results(capsys):
    assert main(f"{RUN} --seeds 2 --out out".split()) == 0
    Path("out/plots").mkdir()
    for name in ("curves-2.png", "curves-2 for the paper.png", "against-capacity.png"):
        Path("out/plots", name).touch()
    assert main(["plot", "out", "--overwrite"]) == 2 and "against-capacity.png" in capsys.readouterr().err
    Path("out/plots/against-capacity.png").unlink()
    assert main(["plot", "out", "--overwrite"]) == 0
    assert sorted(os.listdir("out/plots")) == ["comparison.csv", "curves-1.png", "curves-2 for the paper.png"]


def test_seeds_that_finished_before_ctrl_c_are_kept_apart_and_never_averaged(monkeypatch, capsys):
    calls, others = itertools.count(), []

    def second_is_stopped(learner, truth, **options):
        if next(calls):
            others.append(tp.simulate(learner, truth, **options | {"seeds": [1]}))
            raise Interrupted(tp.simulate(learner, truth, **options | {"seeds": [0, 2]}), [])
        return tp.simulate(learner, truth, **options)

    monkeypatch.setattr(run, "simulate", second_is_stopped)
    Path("out").mkdir()
    Path("out/runs.csv").write_text("a whole run")
    assert main(f"{RUN} --seeds 3 --learner tsmdp --learner ucrl2 --out out --overwrite".split()) == 130
    printed = capsys.readouterr()
    assert "TSMDP" in printed.out and "UCRL2" not in printed.out and "2 of 3 seeds" in printed.err
    assert visible("out") == {"runs.csv": "a whole run"}
    assert xr.load_dataset("out/interrupted/runs.nc").seed.values.tolist() == [0, 1, 2]
    cut = xr.load_dataset("out/interrupted/unfinished.nc")
    with pytest.raises(tp.TSMDPError, match="not typical"):
        tp.compare(cut)
    assert len(tp.compare(xr.concat([*others, cut], "seed"))) == 1


@pytest.fixture
def signs():
    Path("mine.py").write_text(MODEL)
    Path("log.csv").write_text(
        "@unit,time,level,move\n" + "".join(f"{unit},-2,-low,+1\n{unit},-1,=HIGH(),\n" for unit in UNITS)
    )
    return ["advise", "mine.py:signs", "log.csv", "--column", "id=@unit", "--no-explore"]


@pytest.mark.slow
def test_advice_keeps_numbers_and_text_apart_and_its_rows_can_be_added_to_the_log(signs):
    assert main([*signs, "--out", "advice.csv"]) == 0
    titles, *rows = Path("advice.csv").read_text().splitlines()
    assert titles == "'@unit,time,level,move"
    written = ["-7", "-1.5", "'+7", "'-08", "'=1+1", "'-2+3", "'quoted", "7x"]
    assert sorted(rows) == sorted(f"{unit},-1,'=HIGH(),'+1" for unit in written)

    scope = {}
    exec(MODEL, scope)
    earlier, later = ([f"{unit},{time},-low,+1" for unit in UNITS] for time in (-2, 0))
    Path("longer.csv").write_text("\n".join([titles, *earlier, *rows, *later, ""]))
    for source in ("longer.csv", pd.read_csv("longer.csv")):
        log = tp.Log(source, scope["signs"], columns={"id": "@unit"})
        assert sorted(log.current.index) == sorted(UNITS)
        np.testing.assert_array_equal(log.counts, scope["signs"].counts([0, 1] * 8, [0] * 16, [1, 0] * 8))


def test_advice_on_windows_has_plain_line_ends(signs, monkeypatch):
    screen = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="\r\n", write_through=True)
    monkeypatch.setattr(os, "linesep", "\r\n")
    monkeypatch.setattr(sys, "stdout", screen)
    assert main(signs) == 0
    assert screen.buffer.getvalue().count(b"\r") == screen.buffer.getvalue().count(b"\r\n") == 1 + len(UNITS)


def test_advice_that_cannot_replace_the_last_is_kept_and_the_error_says_where(signs, monkeypatch, capsys):
    Path("advice.csv").write_text("yesterday's")
    monkeypatch.setattr(os, "replace", refuse)
    assert main([*signs, "--out", "advice.csv"]) == 2
    assert Path("advice.csv").read_text() == "yesterday's"
    assert len(pd.read_csv(capsys.readouterr().err.strip().rpartition(" is in ")[2])) == len(UNITS)
