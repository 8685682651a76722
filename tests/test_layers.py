"""Imports run one way, and what a user may copy uses the public API alone."""

import ast
import graphlib
import json
import re
from pathlib import Path

import pytest

import tsmdp_ppl as tp

ROOT = Path(__file__).parent.parent
# From the bottom up. A layer may import those before it.
LAYERS = [
    {"_util"},
    {"_jax"},
    {"_layout"},
    {"_evidence"},
    {"_model"},
    {"_planning"},
    {"_parametric"},
    {"_sampling"},
    {"_learners"},
    {"_algorithm"},
    {"_io"},
    {"_results"},
    {"_run"},
    {"_decisions", "_theory"},
    {"_inference"},
    {"_experiments", "_figures", "gym", "plots", "models"},
    {"_cli"},
    {"__init__", "__main__", "_api"},
]
RANK = {part: rank for rank, layer in enumerate(LAYERS) for part in layer}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for path in (ROOT / "tsmdp_ppl").rglob("*.py")
}


def imported(source):
    """Every dotted name under the package that `source` imports, inside functions too."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {
                f"{'tsmdp_ppl.RELATIVE' if node.level else node.module}.{alias.name}" for alias in node.names
            }
    return {name for name in names if name.partition(".")[0] == "tsmdp_ppl"}


IMPORTS = {module: imported(path.read_text(encoding="utf-8")) for module, path in MODULES.items()}


def part_of(name):
    return f"{name}.__init__".split(".")[1]


def test_imports_follow_the_layers():
    edges = {(part_of(module), part_of(name)) for module, names in IMPORTS.items() for name in names}
    assert ("_learners", "_planning") in edges
    assert not [(importer, target) for importer, target in edges if RANK[target] > RANK[importer]]


def nodes(kind):
    for module, path in MODULES.items():
        yield from (
            (module, node) for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, kind)
        )


UNSTABLE = re.compile(
    r"jax\.(_src|core|experimental|extend|interpreters|make_jaxpr|make_user_context|dtypes\.extended)\b"
    r"|numpyro\.(contrib|infer|primitives|distributions\.discrete)\b|.*\.(eqns|invars|outvars|primitive)$"
)


def test_one_folder_holds_all_use_of_the_unstable_parts_of_jax_and_numpyro():
    uses = [(module, ast.unparse(node)) for module, node in nodes(ast.Attribute)]
    uses += [(module, alias.name) for module, node in nodes(ast.Import) for alias in node.names]
    uses += [
        (module, f"{node.module}.{one.name}") for module, node in nodes(ast.ImportFrom) for one in node.names
    ]
    assert {part_of(module) for module, name in uses if UNSTABLE.match(name)} == {"_jax"}
    walkers = {module for module, name in uses if name.endswith(".constvars")}
    assert walkers == {"tsmdp_ppl._jax.jaxprs"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_other_objects_private_members_are_left_alone():
    named_tuples = {"_replace", "_make", "_fields", "_asdict"}
    uses = [
        f"{module}: {ast.unparse(node)}"
        for module, node in nodes(ast.Attribute)
        if is_private(node.attr)
        and node.attr not in named_tuples
        and ast.unparse(node.value) not in ("self", "cls", "super()")
    ]
    assert 0 < len(uses) < 20, uses
    names = {name for names in IMPORTS.values() for name in names if name.count(".") > 1}
    assert not [name for name in names - set(MODULES) if is_private(name.rpartition(".")[2])]


def test_nothing_is_cloned_behind_its_constructor_or_cached_under_a_string():
    assert not [module for module, node in nodes(ast.Attribute) if ast.unparse(node) == "object.__new__"]
    # `memoized` keys a result by the function that made it, and nothing else reaches into its store.
    readers = {module for module, node in nodes(ast.Attribute) if node.attr in ("_memo", "_cache")}
    assert readers == {"tsmdp_ppl._jax.memo"}


def test_no_modules_import_each_other():
    order = graphlib.TopologicalSorter()
    for module, names in IMPORTS.items():
        order.add(module, *({*names, *(name.rpartition(".")[0] for name in names)} & set(MODULES)))
    assert set(order.static_order()) == set(MODULES)


def code_of(path):
    if path.suffix == ".py":
        return path.read_text()
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


@pytest.mark.parametrize(
    "path",
    sorted([*ROOT.glob("models/_[a-z]*.py"), *ROOT.glob("notebooks/*.ipynb")]),
    ids=lambda path: path.stem,
)
def test_models_and_notebooks_use_the_public_api_alone(path):
    source = code_of(path)
    assert imported(source) <= {"tsmdp_ppl", "tsmdp_ppl.gym", "tsmdp_ppl.models", "tsmdp_ppl.plots"}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_") or node.attr.endswith("__")
            assert getattr(node.value, "id", None) != "tp" or node.attr in tp.__all__
