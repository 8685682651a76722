"""`tsmdp fit` and `tsmdp advise`, from a fleet's export."""

import io
import json
from html.parser import HTMLParser
from pathlib import Path

import crews
import fleet_logs
import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from statistics_checks import assert_mean

import tsmdp_ppl as tp
from tsmdp_ppl._cli.main import main

MODELS = """
import jax.numpy as jnp, numpyro, numpyro.distributions as dist
import tsmdp_ppl as tp
from tsmdp_ppl import models

def arms(J=None):
    better = numpyro.sample("better", dist.Bernoulli(0.3))
    numpyro.deterministic("reward", jnp.tile(jnp.array([0.5, better]), (2, 1)))
    numpyro.sample("J", tp.Transitions(jnp.full((2, 2, 2), 0.5)), obs=J)

bandit = tp.ParametricMDP(arms, state_names=["<script>alert(1)</script>", "=1+1"], action_names=["@a", "$b$ & c"])
"""


@pytest.fixture
def tsmdp(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(MODELS)

    def run(line, *flags, status=0):
        assert main([*line.split(), *flags]) == status, capsys.readouterr().err
        return capsys.readouterr()

    return run


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def test_from_an_export_to_a_report_and_to_advice(tsmdp, fleet):
    export = fleet_logs.untidy(fleet_logs.history())
    export.to_excel("export.xlsx", index=False)
    flags = [*fleet_logs.FLAGS, "--draws", "100", "--chains", "2"]
    printed = tsmdp("fit fleet export.xlsx --json --out fit", *flags)
    found, log = json.loads(printed.out), tp.Log(export, fleet, **fleet_logs.OPTIONS)
    posterior = tp.fit(fleet, log, draws=100, chains=2)
    advice = posterior.recommend()
    assert printed.err == "" and sum(found["log"]["rows"].values()) == len(export)
    assert found["optimal_gain"]["mean"] == pytest.approx(posterior.optimal_gains(advice.weights).mean())
    assert found["recommendation"]["saving"]["mean"] == pytest.approx(advice.saving.mean())
    pd.testing.assert_frame_equal(pd.read_csv("fit/policy.csv"), advice.table, check_dtype=False)
    page = Page("fit/report.html")
    assert [link[:15] for link in page.links] == ["data:image/png;"] * 2
    assert "for each unit per week in the long run" in "".join(page.texts)
    assert {"wear[north]", "Cost under this policy", "Cost over the next 13 weeks"} <= set(page.texts)
    assert (
        f"save {advice.saving.mean():.3g} (95% interval" in "".join(page.texts) and "site=west" in page.texts
    )

    table = pd.read_csv(io.StringIO(tsmdp("advise fleet export.xlsx --no-explore", *flags).out))
    assert list(table) == ["unit", "date", "site", "grade", "action"]
    assert table["unit"].tolist() == [f"M{number}" for number in range(1, 41)]
    assert table["action"].tolist() == [
        fleet_logs.ACTIONS[a] for a in advice.policy[log.current[table["unit"]]]
    ]


@pytest.mark.slow
def test_a_crew_of_three_gets_a_quarters_forecast_and_a_daily_list(tsmdp):
    export = fleet_logs.history()
    export.to_csv("export.csv", index=False)
    last = export[export["date"] == export["date"].max()]
    states = np.array(5 * last["site"].map(fleet_logs.SITES.index) + last["grade"], dtype=int)
    truth = ["usual=0,", "spread=1,", f"log_odds=[{logit(fleet_logs.WEAR).tolist()}]", "mend=0.7,"]
    flags = ["--period", "7D", "--limit", "jobs=3", *(part for grid in truth for part in ("--grid", grid))]
    found = json.loads(tsmdp("fit fleet export.csv --json --out fit", *flags).out)["forecast"]
    job, priority = crews.priced_ranking(crews.bound(states, 3)[1])
    rule, rng = crews.serving(job, priority, 3), np.random.default_rng(0)
    costs = crews.weeks(rule, np.tile(states, (2000, 1)), 13, rng)[0].sum(axis=1)
    assert_mean(costs, -found["advice"]["reward"]["mean"], costs.std() / 2000**0.5)
    assert found["advice"]["jobs"]["97.5%"] == 39 < found["practice"]["jobs"]["2.5%"]
    lead = next(text for text in Page("fit/report.html").texts if text.startswith("Under the practice"))
    assert (
        f"at most 3 jobs in each week, the advice will cost {round(-found['advice']['reward']['mean'], -2):,.0f} ("
        in lead
    )
    assert pd.read_csv("fit/policy.csv")["priority"].tolist() == pytest.approx(
        sorted(priority)[::-1], abs=1e-5
    )

    printed = tsmdp("advise fleet export.csv --out advice.csv", *flags).out
    table = pd.read_csv("advice.csv")
    assert list(table)[-2:] == ["priority", "exploratory"] and "Exploratory, and so other than" in printed
    assert (table["action"] != "run").tolist() == [True] * 3 + [False] * 37
    assert table["priority"].tolist() == pytest.approx(sorted(priority[states])[::-1], rel=1e-5)
    assert "did you mean 'jobs'" in tsmdp("advise fleet export.csv --limit job=3", status=2).err


@pytest.mark.slow
def test_a_table_of_counts_gets_long_run_figures_and_no_forecast(tsmdp):
    Path("log.csv").write_text("state,action,next_state,count\n0,0,0,4\n")
    assert (
        "There is no forecast, because a table of counts" in tsmdp("fit mine.py:bandit log.csv --out fit").out
    )
    assert "for each unit per step in the long run" in "".join(Page("fit/report.html").texts)


@pytest.mark.slow
def test_names_stay_text_in_the_page_and_the_tables(tsmdp):
    Path("<b>.csv").write_text("id,t,state,action,<i>\n-2+3,1,0,0,\n-2+3,2,1,,\n")
    tsmdp("fit mine.py:bandit <b>.csv --out fit")
    page = Page("fit/report.html")
    assert not page.tags & {"script", "b", "i"} and "<script>alert(1)</script>" in page.texts
    assert Path("fit/policy.csv").read_text().splitlines()[2].startswith("'=1+1,'@a,")
    assert tsmdp("advise mine.py:bandit <b>.csv --no-explore").out == "id,t,state,action\n'-2+3,2,'=1+1,'@a\n"


@pytest.mark.slow
def test_each_unit_gets_a_draw_of_its_own_which_the_order_of_the_rows_does_not_change(tsmdp):
    first_day = pd.DataFrame({"id": range(5000), "state": 0, "action": None})

    def advised(frame, *flags):
        frame.to_csv("log.csv", index=False)
        return pd.read_csv(io.StringIO(tsmdp("advise mine.py:bandit log.csv", *flags).out))["action"] != "'@a"

    bold = advised(first_day)
    assert_mean(bold, 0.3)
    assert bold.equals(advised(first_day[::-1])) and not advised(first_day, "--no-explore").any()
    assert_mean(advised(first_day, "--seed", "1")[bold], 0.3)
    # One more transition tells nothing of the parameter, but it is another day.
    next_day = pd.concat([first_day.head(1).assign(action=0), first_day])
    assert_mean(advised(next_day)[bold], 0.3)


@pytest.mark.parametrize(
    "text",
    [
        "id,time,state,action\na,1,0,0\nb,1,0,1\na,2,1,\nc,1,0,0\nc,2,,\n",
        "id,time,state,action,next_state\na,1,0,0,1\nb,2,0,1,\nb,1,0,0,0\nc,1,,0,\n",
    ],
)
def test_a_unit_is_advised_only_once_its_state_is_known(tsmdp, text):
    Path("log.csv").write_text(text)
    printed = tsmdp("advise mine.py:bandit log.csv --gaps skip --out advice.csv").out
    assert pd.read_csv("advice.csv")[["id", "state"]].to_numpy().tolist() == [["a", "'=1+1"]]
    assert "awaits the next state: b" in printed and "state is missing: c" in printed


@pytest.mark.slow
def test_in_episodes_the_advice_is_that_of_the_units_stage(tsmdp, lake):
    rows = "id,state,action\nlate,14,1\nlate,14,1\nlate,14,\nnew,14,\nfell,4,2\nfell,5,\n"
    Path("log.csv").write_text(rows)
    flags = "--grid slip=0.5,0.6 --episode-length 3 --no-explore --labels indices"
    printed = tsmdp(f"advise frozen_lake log.csv {flags}")
    table = pd.read_csv(io.StringIO(printed.out))
    assert table[["id", "stage"]].to_numpy().tolist() == [["late", 2], ["new", 0]]
    assert "episode has ended: fell" in printed.err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,state,action\na,0,0\na,7,\n", "line 3: the state is '7'"),
        ("id,state,action\na,0,0\na,1", "cut short"),
        ("pump,state,action\na,0,0\na,1,0\nb,0,0\nb,0,\n", "['pump'] are not used"),
        ("id,time,state,action\na,1,0,0\na,2,0,0\na,9,0,\n", "uneven"),
        ("id,time,state,action,next_state\na,x2,0,0,1\na,x1,0,0,0\n", "last state is in doubt"),
        ("state,action,next_state,count\n0,0,0,4\n", "a table of counts"),
    ],
)
def test_no_advice_comes_from_a_doubtful_log_and_the_last_advice_is_kept(tsmdp, text, message):
    Path("log.csv").write_text(text)
    Path("advice.csv").write_text("yesterday's")
    assert message in tsmdp("advise mine.py:bandit log.csv --out advice.csv", status=2).err
    assert Path("advice.csv").read_text() == "yesterday's"


def test_a_write_that_fails_midway_leaves_the_last_advice_and_the_log_is_never_the_output(tsmdp, monkeypatch):
    Path("log.csv").write_text("id,state,action\na,0,\n")
    Path("advice.csv").write_text("yesterday's")
    assert "the log itself" in tsmdp("advise mine.py:bandit log.csv --out ./log.csv", status=2).err

    def full_disk(frame, path, **options):
        Path(path).write_text("id,sta")
        raise OSError("No space left on device")

    monkeypatch.setattr(pd.DataFrame, "to_csv", full_disk)
    tsmdp("advise mine.py:bandit log.csv --out advice.csv", status=2)
    assert Path("advice.csv").read_text() == "yesterday's" and not list(Path().glob(".*partial*"))
