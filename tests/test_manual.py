"""The notebooks, the README and docs/. The tests marked `manual` run their code, and take minutes."""

import ast
import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import fleet_logs
import nbclient
import nbformat
import pytest

import tsmdp_ppl as tp
from tsmdp_ppl import gym, models, plots

pytestmark = pytest.mark.usefixtures("users_cache")

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


def commands(page):
    return [line for line in "".join(blocks(page, "sh")).splitlines() if line.startswith("tsmdp ")]


def run(command, folder):
    """What it says on standard error."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "MPLBACKEND": "Agg"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.mark.manual
@each([page for page in PAGES if blocks(page, "python")])
def test_a_pages_python_runs_without_a_warning(path, tmp_path):
    """A page's results are checked by the code in `page_checks`, if it has any."""
    checks = Path(__file__).with_name("page_checks") / f"{path.stem}.py"
    code = blocks(path, "python")
    if checks.exists():
        code.append(f"import runpy; runpy.run_path({str(checks)!r})['check'](**globals())")
    (tmp_path / "page.py").write_text("\n".join(code), encoding="utf-8")
    assert run([sys.executable, "-W", "ignore::FutureWarning:arviz", "page.py"], tmp_path) == ""


@pytest.mark.manual
@each([page for page in PAGES if commands(page)])
def test_a_pages_commands_run_without_a_warning(path, tmp_path):
    """Among the files that the pages suppose. The experiment is cut short."""
    experiment = Path(shutil.copytree(ROOT / "experiments", tmp_path / "experiments")) / "appendix_e.toml"
    text = experiment.read_text()
    for key, value in {"horizon": "300", "seeds": "2", "vary": "{ capacity = [5, 10] }"}.items():
        text, found = re.subn(rf"(?m)^{key} = .*", f"{key} = {value}", text)
        assert found
    experiment.write_text(text)
    (tmp_path / "log.csv").write_text(
        "bus_id,state,action\n7,0,keep\n7,1,keep\n7,1,keep\n7,3,replace\n7,1,\n"
    )
    fleet_logs.with_missed_weeks(fleet_logs.history()).to_csv(tmp_path / "export.csv", index=False)
    shutil.copy(Path(__file__).with_name("examples.py"), tmp_path)
    (tmp_path / "my_models.py").write_text(
        "import examples, tsmdp_ppl\nmachine = tsmdp_ppl.ParametricMDP(examples.machine)\n"
    )
    for command in commands(path):
        expected = ""
        if " advise " in command and "--out" not in command:
            expected = r"(?s)Log of .*Advised 1 of 1 units\nExploratory, .*: none\n"
        assert re.fullmatch(expected, run(["sh", "-c", command], tmp_path)), command


def assert_reads_well(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 2
    for output in outputs:
        assert output.output_type != "error" and output.get("name") != "stderr", output
        text = output.get("text", "") + output.get("data", {}).get("text/plain", "")
        assert not re.search(r"Warning|(?<![\w)])/\w+/\w| at 0x", text), text


@pytest.mark.manual
@each(NOTEBOOKS)
def test_a_notebook_runs(path, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    notebook = nbformat.read(path, as_version=4)
    assert_reads_well(nbclient.execute(notebook, cwd=tmp_path, timeout=800))


@each(NOTEBOOKS)
def test_a_notebook_is_committed_with_its_figures(path):
    notebook = nbformat.read(path, as_version=4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert_reads_well(notebook)


@each(PAGES)
def test_links_lead_somewhere(path):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", path.read_text(encoding="utf-8")):
        target = path.parent / file if file else path
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


@each(PAGES)
def test_a_page_has_no_code_that_is_not_run(path):
    """`.ci/run` has the README's two targets of make, or their commands."""
    assert set(re.findall(r"(?m)^```(\w+)$", path.read_text(encoding="utf-8"))) <= {"python", "sh", "text"}
    others = set("".join(blocks(path, "sh")).splitlines()) - set(commands(path))
    assert all(line.startswith(("make demo ", "make test ")) for line in others)


def test_the_reference_has_every_public_name_and_each_has_a_docstring():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert {*re.findall(r"auto(?:class|function):: (\w+)", page), "__version__"} == set(tp.__all__)
    for module in (tp, plots, gym, models):
        assert module is tp or f"automodule:: {module.__name__}" in page
        assert all(getattr(module, name).__doc__ for name in module.__all__)
    for kind in (tp.Agent, tp.Log, tp.MDP, tp.ParametricMDP, tp.Posterior, tp.Replay, tp.Sampler):
        assert all(inspect.getdoc(value) for name, value in inspect.getmembers(kind) if name[0] != "_")


def test_the_page_of_warnings_quotes_the_library():
    trees = (ast.parse(path.read_bytes()) for path in (ROOT / "tsmdp_ppl").rglob("*.py"))
    texts = " ".join(
        str(node.value) for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)
    )
    cells = re.findall(r'(?m)^\| ("[^|]*") \|', (ROOT / "docs" / "warnings.md").read_text(encoding="utf-8"))
    assert 0 < len(cells) <= 15
    assert not [quote for cell in cells for quote in cell[1:-1].split('", "') if quote not in texts]
