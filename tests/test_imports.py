"""The import rules of docs/architecture.md, and the modules that an import loads."""

import re
from pathlib import Path

import pytest

from tests.processes import run_python

SOURCE_DIRECTORY = Path(__file__).parents[1] / "src" / "robustfast"

# A module may import from its own layer and from later ones.
LAYERS = [
    {"__init__", "__main__", "adversarial", "evaluation", "outliers", "stats", "torch"},
    {
        "_config",
        "_fit_many",
        "_hampel",
        "_hyperplane",
        "_lowess",
        "_median",
        "_patch",
        "_risk",
        "_slopes",
        "_summary",
        "_trend",
    },
    {"_inference"},
    {"_classification", "_covariance", "_regression", "_series"},
    {"_solvers"},
    {"_conditioning"},
    {"_validation", "_threads"},
    {"_kernels"},
    {"_fork", "_typing", "exceptions"},
]
LAYER_INDICES = {name: index for index, layer in enumerate(LAYERS) for name in layer}

# A shared family may import those before it. Any other family may import all shared ones.
SHARED_FAMILIES = {
    "_kernels": ["cpu", "core", "selection", "linalg", "optimize", "design", "subsets"],
    "_solvers": ["constants", "central_rows", "least_squares", "row_sample", "subsets"],
}
ADDITIONAL_IMPORTS = {
    "_kernels": {"huber": {"quantile"}, "irls": {"quantile"}},
    "_solvers": {
        "huber": {"quantile"},
        "irls": {"quantile"},
        "multistart": {"irls", "quantile"},
        "theil_sen": {"geometric_median"},
    },
}

IMPORT_PATTERN = re.compile(
    r"^ *(?:lazy )?(?:from (robustfast\S*|\.\S*) c?import (\([^)]*\)|.*)|c?import (robustfast\S*))",
    re.MULTILINE,
)


def find_imports(source):
    """Yield each imported name as the parts of its dotted path, without the first."""
    for package, names, module in IMPORT_PATTERN.findall(source):
        assert not package.startswith("."), "Imports must be absolute."
        if module:
            yield module.split(".")[1:] or ["__init__"]
        for name in re.findall(r"\w+", re.sub(r"#.*| as \w+", "", names)):
            yield [*package.split(".")[1:], name]


def is_import_allowed(importer, imported):
    package = importer[0]
    # Any other top-level name is a public one, which __init__ provides.
    if LAYER_INDICES.get(imported[0], 0) < LAYER_INDICES[package]:
        return False
    if imported[0] != package or package not in SHARED_FAMILIES:
        return True
    family, shared = importer[1], SHARED_FAMILIES[package]
    allowed = shared[: shared.index(family)] if family in shared else shared
    return imported[1] in {family, *allowed, *ADDITIONAL_IMPORTS[package].get(family, ())}


def test_source_follows_the_import_rules():
    imports = [
        (path.relative_to(SOURCE_DIRECTORY).with_suffix("").parts, imported)
        for path in SOURCE_DIRECTORY.rglob("*")
        if path.suffix in (".py", ".pyi", ".pyx", ".pxi", ".pxd")
        for imported in find_imports(path.read_text(encoding="utf-8"))
    ]
    assert {importer[0] for importer, _ in imports} >= {"_kernels", "_solvers", "torch"}
    assert [pair for pair in imports if not is_import_allowed(*pair)] == []


@pytest.mark.parametrize(
    ("importer", "statement"),
    [
        ("_conditioning.rank", "lazy from robustfast._solvers.subsets import SubsetSampler"),
        ("_solvers.subsets", "from robustfast import (\n    HuberRegressor,\n)"),
        ("_solvers.quantile.solve", "    import robustfast._solvers.huber.solve"),
        ("_kernels.linalg.cholesky", "from robustfast._kernels.design cimport Design"),
        ("_kernels.ransac.search", "from robustfast._kernels import quantile"),
    ],
)
def test_forbidden_imports_are_detected(importer, statement):
    [imported] = find_imports(statement)
    assert not is_import_allowed(importer.split("."), imported)


def find_loaded_packages(code):
    return set(run_python(f"{code}\nprint(*sys.modules)", prelude="import sys").split())


def test_import_loads_no_dependency():
    assert not find_loaded_packages("import robustfast") & {"numpy", "scipy", "sklearn", "joblib"}


def test_functions_do_not_load_scikit_learn():
    code = """
import numpy as np, robustfast as rf
points = np.random.default_rng(0).normal(size=(20, 50_000))
for function in rf.theilslopes, rf.siegelslopes, rf.mann_kendall:
    function(points[0, :100]), function([1, 2, 3], [1, 1, 1])
rf.lowess(points[0], points[1]), rf.ransac_hyperplane(points[:3].T)
rf.geometric_median(points), rf.geometric_median(points.T)
rf.cvar(points[0], 0.5), rf.chi2_dro(points[0], 0.5)
"""
    assert "sklearn" not in find_loaded_packages(code)


def test_subpackages_load_no_optional_dependency():
    code = "import robustfast.evaluation, robustfast.outliers, robustfast.adversarial"
    assert not find_loaded_packages(code) & {"torch", "matplotlib"}


def test_torch_risks_load_neither_scikit_learn_nor_the_compiler():
    code = "import torch, robustfast.torch; robustfast.torch.cvar(torch.ones(3), 0.5)"
    assert not find_loaded_packages(code) & {"sklearn", "torch._dynamo"}
