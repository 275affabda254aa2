"""The scripts in examples/ and the code blocks in the user docs."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

REPOSITORY_ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def _redirect_plots_to_tmp_path(monkeypatch, tmp_path):
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.chdir(tmp_path)


def run_example(file_name, monkeypatch, *arguments):
    """Run the script in this process, and return its global variables."""
    monkeypatch.setattr("sys.argv", [file_name, *arguments])
    # The script has no `__spec__`. Under any name but `__main__`, that makes `linecache` issue a
    # DeprecationWarning when a library inspects the stack.
    return runpy.run_path(str(REPOSITORY_ROOT / "examples" / file_name), run_name="__main__")


def test_quickstart(monkeypatch, capsys):
    run_example("quickstart.py", monkeypatch)
    output = capsys.readouterr().out
    rmse = dict(re.findall(r"^(\S.*?) +([\d.]+) +[\d.]+ ms", output, re.MULTILINE))
    assert float(rmse["robustfast Huber"]) < float(rmse["least squares"]) / 2


def test_trends(monkeypatch, tmp_path):
    variables = run_example("trends.py", monkeypatch, "--output", str(tmp_path / "plot.png"))
    assert 1.3 < variables["co2_trend"].slope < 1.4
    assert abs(variables["pixel_trends"].slope - variables["true_slopes"]).mean() < 0.015
    assert (tmp_path / "plot.png").stat().st_size > 0


def test_smoothing(monkeypatch, tmp_path):
    variables = run_example("smoothing.py", monkeypatch, "--output", str(tmp_path / "plot.png"))
    assert variables["is_outlier"][variables["fault_indices"]].all()
    assert variables["pvalues"][None] < variables["pvalues"]["prewhiten"] < 0.05
    assert (tmp_path / "plot.png").stat().st_size > 0


def test_outlier_map(monkeypatch, tmp_path):
    variables = run_example("outlier_map.py", monkeypatch, "--output", str(tmp_path / "plot.png"))
    assert variables["bad_leverage_indices"].tolist() == list(range(10))
    assert variables["good_leverage_indices"].tolist() == [10, 11, 12, 13]
    assert (tmp_path / "plot.png").stat().st_size > 0


def test_room_planes(monkeypatch, tmp_path):
    variables = run_example("room_planes.py", monkeypatch, "--output", str(tmp_path / "plot.png"))
    np.testing.assert_allclose(variables["normals"], np.eye(3)[::-1], atol=1e-3)
    assert (tmp_path / "plot.png").stat().st_size > 0


def test_compas_doro_on_synthetic_data(monkeypatch, tmp_path):
    monkeypatch.setattr("torch.set_num_threads", lambda _: None)
    rng, row_count = np.random.default_rng(0), 4000
    juvenile_counts = {f"juv_{kind}_count": 0 for kind in ("fel", "misd", "other")}
    pd.DataFrame(juvenile_counts, index=range(row_count)).assign(
        priors_count=rng.integers(0, 12, row_count),
        age=rng.integers(18, 60, row_count),
        c_charge_degree="F",
        sex=rng.choice(["Male", "Female"], row_count),
        race=rng.choice(["Caucasian", "Other"], row_count),
        is_recid=lambda frame: (frame.priors_count > 5).astype(int),
    ).to_csv(tmp_path / "compas.csv")
    arguments = "--data=compas.csv", "--seeds=1", "--epochs=8"
    variables = run_example("compas_doro.py", monkeypatch, *arguments)
    assert variables["linear_accuracies"]["DOROClassifier"][1] > 0.95
    _, final_worst_group_accuracy = variables["histories"]["χ²-DORO"][0][-1]
    assert final_worst_group_accuracy > 0.7
    assert (tmp_path / "compas.png").stat().st_size > 0


def test_contaminated_line(monkeypatch):
    scores = run_example("contaminated_line.py", monkeypatch)["display"].scores
    rmse_at_20_percent = {name: -np.median(values[4]) for name, values in scores.items()}
    assert rmse_at_20_percent.pop("OLS") > 10 * max(rmse_at_20_percent.values())


def test_boston_units(monkeypatch, capsys):
    run_example("boston_units.py", monkeypatch, "--splits=2")
    assert "drops 43% of the clean rows" in capsys.readouterr().out


def test_adversarial_digits(monkeypatch):
    accuracies = run_example("adversarial_digits.py", monkeypatch, "--epochs=3")["accuracies"]
    for name in ("Logistic regression", "Linear SVM"):
        attacked_accuracy = {
            method: accuracies[name, method][1] for method in (None, "augment", "objective")
        }
        assert attacked_accuracy[None] < attacked_accuracy["augment"]
        assert attacked_accuracy["augment"] < attacked_accuracy["objective"]


def test_federated_median(monkeypatch):
    accuracies = run_example("federated_median.py", monkeypatch)["accuracies"]
    assert accuracies["Mean", "none"] > 0.9
    for attack in ("none", "noise", "sign flip"):
        assert accuracies["Geometric median", attack] > 0.85
    for attack in ("noise", "sign flip"):
        assert accuracies["Mean", attack] < accuracies["Geometric median", attack] - 0.1


@pytest.mark.parametrize("file_name", ["dask_cube.py", "dask_search.py"])
def test_dask_result_equals_local_result(file_name, monkeypatch):
    # Dask sets OMP_NUM_THREADS=1 in its workers only if they do not inherit a value.
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    command = [sys.executable, REPOSITORY_ROOT / "examples" / file_name]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert "without the cluster" in process.stdout, process.stderr
    if file_name == "dask_search.py":
        assert set(re.findall(r"threads: +(\d+)", process.stdout)) == {"1"}


@pytest.mark.parametrize(
    "page_name",
    [
        "regression",
        "ransac",
        "trends",
        "series",
        "lowess",
        "median",
        "risks",
        "outliers",
        "adversarial",
        "m-estimators",
        "inference",
        "many-fits",
        "hampel",
        "covariance",
        "stats",
        "hyperplanes",
        "patching",
    ],
)
def test_code_blocks_in_docs_run(page_name, capsys):
    markdown = (REPOSITORY_ROOT / "docs" / f"{page_name}.md").read_text(encoding="utf-8")
    exec("".join(re.findall(r"```python\n(.*?)```", markdown, re.DOTALL)), {})
    assert capsys.readouterr().out
