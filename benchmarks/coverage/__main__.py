"""Run the coverage study, and rewrite its table in docs/coverage.md."""

import argparse
from pathlib import Path

import joblib

from benchmarks.tables import Table, rewrite_table

from .designs import DESIGNS
from .methods import METHODS
from .study import measure_coverage

PAGE = Path(__file__).parents[2] / "docs" / "coverage.md"
MIN_UNBOUNDED_WIDTH = 1e300  # R's `rq` marks a missing bound with the largest float.


def format_cell(coverage):
    if coverage is None:
        return ""
    if coverage.median_width > MIN_UNBOUNDED_WIDTH:
        return "unbounded"
    return f"{100 * coverage.fraction:.1f} ({round(coverage.median_width, 6):.3g})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    parser.add_argument("--cache", type=Path, help="a directory that stores the finished cells")
    args = parser.parse_args()
    measure = joblib.delayed(joblib.Memory(args.cache, verbose=0).cache(measure_coverage))

    def measure_row(design):
        cells = joblib.Parallel(args.jobs)(measure(design, name, args.seeds) for name in METHODS)
        return map(format_cell, cells)

    rows = {(design,): [design] for design in DESIGNS}
    rewrite_table("coverage", Table(["Design", *METHODS], rows, measure_row), PAGE)
