"""Print each dependency in pyproject.toml, pinned to its lower bound."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
for requirement in project["dependencies"]:
    if not (found := re.match(r"([\w.-]+)>=([\w.]+)", requirement)):
        sys.exit(f"{requirement} must begin with its lower bound")
    print(f"{found[1]}=={found[2]}")
