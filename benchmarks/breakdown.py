"""The breakdown study: how often a default fit ends near the truth, by kind of contamination.

`python -m benchmarks.breakdown DIRECTORY` runs each method that has no results in DIRECTORY yet,
prints the failures and redraws docs/breakdown.svg. Delete a method's file to run it again.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn import linear_model
lazy import matplotlib.pyplot as plt

lazy import robustfast

SEED_COUNT = 50
MIN_PLOTTED_COUNT = 10  # A percentage of fewer solvable data sets is too noisy to show.
NOISE_SCALE = 0.25
MAX_ERROR = 2  # The RMS error on the clean rows of a fit near the truth, in units of the noise.
KINDS = [
    "vertical outliers",
    "leverage points",
    "tight cluster",
    "scattered codes",
    "fixed effects",
]
# The row count and the contamination percentages, by column count. R takes about a second for a fit
# with 60 columns, and with 30 columns, 45% contamination is beyond the breakdown point.
GRID = {2: (100, [15, 30, 45]), 10: (200, [15, 30, 45]), 30: (200, [15, 30]), 60: (240, [15])}
S_TUNING_CONSTANT = 1.54764
REFINEMENT_STEP_COUNT = 20
SCALE_STEP_COUNT = 10
OBJECTIVE_RTOL = 1e-4  # Programs solve the equation of the S-scale to different tolerances.
R_SCRIPT = """
suppressMessages(library(robustbase)); set.seed(0); options(warn = -1)
tables <- array(readBin("{path}", "double", {size}), c({width}, {row_count}, {seed_count}))
for (k in 1:{seed_count}) {{
  X <- t(tables[-1, , k]); y <- tables[1, , k]
  cat(sprintf("%.17g", tryCatch({{ {call} }}, error = function(e) rep(NaN, {width} + 1))), "\\n")
}}
"""
LMROB_CALL = 'fit <- lmrob(y ~ X, cov = "none"); c(fit$scale, coef(fit))'
LTSREG_CALL = """fit <- ltsReg(X, y, mcd = FALSE)
  c(sum(sort((y - cbind(1, X) %*% fit$raw.coefficients)^2)[1:fit$quan]), coef(fit))"""


class Cell(NamedTuple):
    kind: str
    column_count: int
    percent: int


class Dataset(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    beta: np.ndarray  # the intercept, then the coefficients
    is_clean: np.ndarray


CELLS = [Cell("clean", column_count, 0) for column_count in (2, 10, 30)] + [
    Cell(kind, column_count, percent)
    for kind in KINDS
    for column_count, (_, percents) in GRID.items()
    for percent in percents
]


def make_dataset(cell, seed):
    rng = np.random.default_rng([seed, cell.column_count, cell.percent])
    row_count, column_count = GRID[cell.column_count][0], cell.column_count
    X, coef = rng.normal(size=(row_count, column_count)), np.ones(column_count)
    if cell.kind == "fixed effects":  # Half the columns are dummies. All levels get outliers.
        dummy_count = column_count // 2
        X[:, :dummy_count] = np.eye(dummy_count + 1)[np.arange(row_count) % (dummy_count + 1), 1:]
        coef[:dummy_count] = rng.normal(0, 5, dummy_count)
    y = X @ coef + rng.normal(0, NOISE_SCALE, row_count)
    count = row_count * cell.percent // 100
    match cell.kind:
        case "vertical outliers" | "fixed effects":
            y[:count] += rng.normal(30, 10, count)
        case "leverage points":
            X[:count, 0] += rng.normal(30, 10, count)
        case "tight cluster":
            X[:count], y[:count] = rng.normal(5, 1, (count, column_count)), rng.normal(size=count)
        case "scattered codes":
            X[np.arange(count), rng.integers(0, column_count, count)] = -999
    rows = rng.permutation(row_count)
    return Dataset(X[rows], y[rows], np.r_[0, coef], rows >= count)


def compute_trimmed_sum(residuals, parameter_count):
    return np.sort(residuals**2)[: (len(residuals) + parameter_count + 1) // 2].sum()


def fit_mm(dataset, seed):
    model = robustfast.MMRegressor().fit(dataset.X, dataset.y)
    return np.r_[model.scale_, model.intercept_, model.coef_]


def fit_lts(dataset, seed):
    X, y, beta, _ = dataset
    model, raw = (robustfast.LTSRegressor(reweight=flag).fit(X, y) for flag in (True, False))
    return np.r_[compute_trimmed_sum(y - raw.predict(X), len(beta)), model.intercept_, model.coef_]


def fit_ransac(module, dataset, seed):
    model = module.RANSACRegressor(random_state=seed).fit(dataset.X, dataset.y).estimator_
    return np.r_[np.nan, model.intercept_, model.coef_]


def refine_truth(dataset, seed, *, is_trimmed):
    """Return the objective and the fit after concentration or S steps from the true fit."""
    Z, y, beta = np.c_[np.ones(len(dataset.y)), dataset.X], dataset.y, dataset.beta
    (row_count, parameter_count), objective = Z.shape, NOISE_SCALE
    for _ in range(REFINEMENT_STEP_COUNT):
        residuals = y - Z @ beta
        if is_trimmed:
            objective = compute_trimmed_sum(residuals, parameter_count)
            weights = np.abs(residuals).argsort().argsort() < (row_count + parameter_count + 1) // 2
        else:
            for _ in range(SCALE_STEP_COUNT):
                t = np.maximum(0, 1 - (residuals / (S_TUNING_CONSTANT * objective)) ** 2)
                objective *= np.sqrt(2 * np.sum(1 - t**3) / (row_count - parameter_count))
            weights = t**2
        beta = beta + np.linalg.lstsq((Z.T * weights) @ Z, Z.T @ (weights * residuals))[0]
    return np.r_[objective, beta]


def run_python(fit, datasets):
    return np.array([fit(dataset, seed) for seed, dataset in enumerate(datasets)])


def run_r(call, datasets):
    tables = np.array([np.c_[dataset.y, dataset.X] for dataset in datasets])
    sizes = dict(zip(("seed_count", "row_count", "width"), tables.shape, strict=True))
    with tempfile.NamedTemporaryFile() as file:
        tables.tofile(file.name)
        script = R_SCRIPT.format(path=file.name, size=tables.size, call=call, **sizes)
        env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        output = subprocess.check_output(["Rscript", "-"], input=script, text=True, env=env)
    return np.array(output.replace("NA", "NaN").split(), float).reshape(len(datasets), -1)


# A runner returns a row for each data set: the objective, the intercept and the coefficients.
RUNNERS = {
    "mm": partial(run_python, fit_mm),
    "lmrob": partial(run_r, LMROB_CALL),
    "lts": partial(run_python, fit_lts),
    "ltsreg": partial(run_r, LTSREG_CALL),
    "ransac": partial(run_python, lambda *args: fit_ransac(robustfast, *args)),
    "sklearn_ransac": partial(run_python, partial(fit_ransac, linear_model)),
    "s_reference": partial(run_python, partial(refine_truth, is_trimmed=False)),
    "lts_reference": partial(run_python, partial(refine_truth, is_trimmed=True)),
}
LABELS = {
    "mm": "MMRegressor",
    "lmrob": "R's lmrob",
    "lts": "LTSRegressor",
    "ltsreg": "R's ltsReg",
    "ransac": "RANSACRegressor",
    "sklearn_ransac": "scikit-learn's RANSAC",
}
# The methods that minimize one objective, by the methods that it judges. RANSAC has none.
OBJECTIVE_GROUPS = {
    ("mm", "lmrob"): ("mm", "lmrob", "s_reference"),
    ("lts", "ltsreg", "ransac", "sklearn_ransac"): ("lts", "ltsreg", "lts_reference"),
}


def run_method(method):
    """Return the objectives and the errors, with shape (2, cell count, seed count)."""
    results = np.empty((2, len(CELLS), SEED_COUNT))
    for k, cell in enumerate(CELLS):
        datasets = [make_dataset(cell, seed) for seed in range(SEED_COUNT)]
        for seed, fit in enumerate(RUNNERS[method](datasets)):
            X, _, beta, is_clean = datasets[seed]
            errors = fit[1] - beta[0] + X[is_clean] @ (fit[2:] - beta[1:])
            results[:, k, seed] = fit[0], np.sqrt(np.mean(errors**2)) / NOISE_SCALE
    return results


def load_results(directory, methods):
    """Run those of `methods` that have no file, and return the results of all that have one."""
    directory.mkdir(parents=True, exist_ok=True)
    paths = {method: directory / f"{method}.npy" for method in RUNNERS}
    for method in methods:
        if paths[method].exists():
            continue
        if RUNNERS[method].func is run_r and not shutil.which("Rscript"):
            print(f"Skipping {LABELS[method]}: Rscript is not on PATH.")
            continue
        with warnings.catch_warnings(action="ignore"):
            np.save(paths[method], run_method(method))
    return {method: np.load(path) for method, path in paths.items() if path.exists()}


def count_failures(results):
    """Return, by method, the failure count and the count of solvable data sets in each cell.

    A data set is solvable if a fit near the truth has the lowest objective that any method found.
    """
    counts = {}
    for judged_methods, minimizers in OBJECTIVE_GROUPS.items():
        objectives, errors = np.stack([results[m] for m in minimizers if m in results], axis=1)
        near, far = (
            np.where(mask, objectives, np.inf).min(axis=0)
            for mask in (errors <= MAX_ERROR, errors > MAX_ERROR)
        )
        is_solvable = near < far * (1 + OBJECTIVE_RTOL)
        for method in filter(results.__contains__, judged_methods):
            is_failure = is_solvable & ~(results[method][1] <= MAX_ERROR)  # NaN is an R error.
            counts[method] = np.array([is_failure.sum(axis=1), is_solvable.sum(axis=1)])
    return counts


def print_failures(counts):
    print(f"{'failures / solvable':30}", *(f"{method:>14}" for method in counts))
    tables = [np.c_[table, table.sum(axis=1)] for table in counts.values()]
    for k, label in enumerate([*("{} {} {}%".format(*cell) for cell in CELLS), "total"]):
        print(f"{label:30}", *(f"{'{} / {}'.format(*table[:, k]):>14}" for table in tables))


def draw_chart(counts, path):
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "0", "font.size": 8})
    figure, axes = plt.subplots(3, 2, figsize=(8.5, 6.5), layout="constrained", sharey=True)
    failure_counts, solvable_counts = np.stack(list(counts.values()), axis=1)
    denominators = np.where(solvable_counts >= MIN_PLOTTED_COUNT, solvable_counts, np.nan)
    percents = 100 * (1 - failure_counts / denominators)
    for kind, ax in zip(["clean", *KINDS], axes.flat, strict=True):
        indices = [k for k, cell in enumerate(CELLS) if cell.kind == kind]
        ax.pcolormesh(percents[:, indices], cmap="RdYlBu", vmin=-25, vmax=125)
        for (row, column), percent in np.ndenumerate(percents[:, indices]):
            text = "–" if np.isnan(percent) else f"{percent:.0f}"
            ax.text(column + 0.5, row + 0.5, text, ha="center", va="center")
        labels = [f"{CELLS[k].column_count}\n{CELLS[k].percent}%" for k in indices]
        ax.set_xticks(np.arange(len(indices)) + 0.5, labels)
        ax.set_yticks(np.arange(len(counts)) + 0.5, [LABELS[method] for method in counts])
        ax.set(title=kind.capitalize(), ylim=(len(counts), 0))
    figure.suptitle("Percentage of fits that end near the truth")
    figure.supxlabel("Columns of X, and contaminated rows")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="holds one file of results for each method")
    parser.add_argument("--methods", nargs="+", choices=RUNNERS, default=[*RUNNERS])
    args = parser.parse_args()
    methods = ["s_reference", "lts_reference", *args.methods]
    failure_table = count_failures(load_results(args.directory, methods))
    print_failures(failure_table)
    draw_chart(failure_table, Path(__file__).parents[1] / "docs" / "breakdown.svg")
