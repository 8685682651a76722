"""Print each dependency in pyproject.toml, and those of the extras that are named, pinned to its lower bound."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = [requirement for extra in sys.argv[1:] for requirement in project["optional-dependencies"][extra]]
for requirement in project["dependencies"] + extras:
    if not (found := re.match(r"([\w.-]+)>=([\w.]+)", requirement)):
        sys.exit(f"{requirement} must begin with its lower bound")
    print(f"{found[1]}=={found[2]}")
