"""The benchmark registry is consistent and its cases run. No test depends on a measured time."""

import json
import math
import subprocess
import sys
from types import SimpleNamespace

import pytest

from benchmarks import contention
from benchmarks.datasets import GENERATORS, REAL_DATASETS, TRANSFORMS, Dataset
from benchmarks.families import CASE_LISTS, CASES, FAMILIES, TABLES
from benchmarks.families.regression import HUBER
from benchmarks.regressions import compare_times, record_times
from benchmarks.tables import PAGE, rewrite_table, run_benchmark


def get_smallest_case(cases):
    return min(cases, key=lambda case: math.prod(case.dataset.shape))


def write_record(path, seconds, thread_count=1):
    path.write_text(json.dumps({"thread_count": thread_count, "seconds": seconds}))
    return path


def test_each_name_identifies_one_case():
    for cases in CASE_LISTS:
        for case in cases:
            assert CASES[case.name] == case


def test_cases_use_exactly_the_defined_generators_and_transforms():
    datasets = {case.dataset for case in CASES.values()}
    assert {dataset.source for dataset in datasets} == GENERATORS.keys()
    assert {name for dataset in datasets for name in dataset.transforms} == TRANSFORMS.keys()


@pytest.mark.parametrize("dataset", REAL_DATASETS[:2], ids=lambda dataset: dataset.source)
def test_diamonds_has_the_declared_shape(dataset):
    assert dataset.load_arguments()[0].shape == dataset.shape


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_smallest_case_runs(family):
    assert get_smallest_case(family.CASES).bind_candidate()() is not None


@pytest.mark.parametrize("label", ["A BLAS call before each fit", "One busy process"])
def test_contention_scenario_runs(label, monkeypatch):
    monkeypatch.setattr(contention, "BUDGET", 0)
    with contention.SCENARIOS[label]() as measure:
        assert measure("HuberRegressor", (100, 2), None) > 0


def test_importing_the_registry_does_not_import_robustfast():
    # Otherwise asv's forked processes would run every case on one thread.
    code = "import sys, benchmarks.asv_suite; assert 'robustfast' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=PAGE.parents[1], check=True)


@pytest.mark.parametrize("name", TABLES)
def test_page_has_the_header_and_rows_of_each_table(name):
    table = TABLES[name]
    text = PAGE.read_text(encoding="utf-8").split(f"<!-- {name} -->\n")[1].split("<!-- end")[0]
    header, _, *rows = (line[2:-2].split(" | ") for line in text.splitlines())
    assert header == table.header
    for cells, (labels, cases) in zip(rows, table.rows.items(), strict=True):
        assert tuple(cells[: len(labels)]) == labels
        if table.measure_cells is run_benchmark:
            assert cases[0].workload.check


def test_rewrite_table_changes_only_the_named_table(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("<!-- a -->\nold\n<!-- end -->\n<!-- b -->\nold\n<!-- end -->\n")
    table = SimpleNamespace(header=["x", "y"], rows={("1",): []}, measure_cells=lambda: ["2"])
    rewrite_table("a", table, page)
    expected = "<!-- a -->\n| x | y |\n|---|---|\n| 1 | 2 |\n<!-- end -->\n"
    assert page.read_text() == expected + "<!-- b -->\nold\n<!-- end -->\n"
    with pytest.raises(ValueError, match="no marker"):
        rewrite_table("c", table, page)


def test_result_check_rejects_a_worse_candidate():
    X, y = Dataset((200, 3)).load_arguments()
    optimal, shifted = HUBER.candidate(X, y), HUBER.candidate(X, y + 1)
    HUBER.check(optimal, shifted, X, y)
    with pytest.raises(AssertionError):
        HUBER.check(shifted, optimal, X, y)


def test_record_times_writes_each_case(tmp_path):
    record_times([CASES["huber/10x1"]], tmp_path / "times.json", budget=0, thread_count=2)
    record = json.loads((tmp_path / "times.json").read_text())
    assert (record["thread_count"], list(record["seconds"])) == (2, ["huber/10x1"])


def test_compare_times_lists_the_cases_over_ten_percent_slower(tmp_path):
    old = write_record(tmp_path / "old.json", dict.fromkeys("abcde", 1.0))
    new = write_record(tmp_path / "new.json", {"a": 1.09, "b": 1.11, "c": 2, "d": 0.5, "f": 9})
    assert compare_times(old, new) == ["c", "b"]
    with pytest.raises(ValueError, match="thread_count"):
        compare_times(old, write_record(new, {"a": 1.0}, thread_count=2))
    with pytest.raises(ValueError, match="no case in common"):
        compare_times(old, write_record(new, {"f": 1.0}))
