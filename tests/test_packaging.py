"""What the project asks of other packages."""

import re
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from packaging.requirements import Requirement

import tsmdp_ppl as tp

ROOT = Path(__file__).parent.parent


def test_the_bounds_leave_out_what_is_known_to_fail_and_what_is_not_tested():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    allowed = {requirement.name: requirement.specifier for requirement in map(Requirement, listed)}
    assert all(">=" in str(versions) for versions in allowed.values())
    assert "1.14.1" not in allowed["scipy"]
    assert "<" in str(allowed["jax"]) and "<" in str(allowed["numpyro"])


def test_nothing_advises_installing_this_package_by_name():
    files = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("tsmdp_ppl/**/*.py")]
    assert not [path for path in files if re.search(r"install\W+tsmdp", path.read_text(encoding="utf-8"))]


def test_a_missing_reader_is_named(two_state, tmp_path, monkeypatch):
    pd.DataFrame({"state": [0, 1], "action": 0}).to_excel(tmp_path / "log.xlsx", index=False)
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(tp.TSMDPError, match="pip install --upgrade python-calamine"):
        tp.Log(tmp_path / "log.xlsx", two_state)
