"""What the project asks of other packages."""

import re
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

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
