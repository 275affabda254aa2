"""Measure the tables of docs/performance.md, and rewrite them in place."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from .case import Case
from .timing import format_time

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
COMPARISON_BUDGET = 0.7  # seconds for each time in a comparison table
INPUT_BUDGET = 0.25  # seconds for each time in the other tables


class Table(NamedTuple):
    header: list[str]
    #: Maps the first cells of each row to the cases that the row measures.
    rows: dict[tuple[str, ...], list[Case]]
    #: Called with the cases of a row. Returns the remaining cells.
    measure_cells: Callable


def run_benchmark(case, budget=COMPARISON_BUDGET):
    """Time the candidate and its baselines, check their results, and return the table cells."""
    candidate = case.measure_time(budget=budget)
    two_threads = case.measure_time(budget=budget, thread_count=2)
    replaced, timings = case.get_replaced_baseline(), []
    replaced_cell = "not run" if case.workload.replaced else "none"
    alternatives = [
        baseline
        for baseline in case.workload.alternatives
        if baseline.accepts_shape(case.dataset.shape)
    ]
    for baseline in filter(None, [replaced, *alternatives]):
        if measured := baseline.measure_time(case, budget=budget):
            print(f"Checking {case.name} against {baseline.name}.", flush=True)
            arguments = case.load_arguments()
            case.workload.check(candidate.result, measured.result, *arguments, **case.options)
            timings.append((measured.seconds, f"{baseline.name} {format_time(measured.seconds)}"))
            if baseline is replaced:
                replaced_cell = timings[-1][1]
    seconds, fastest_cell = min(timings, default=(None, "none"))
    ratio = seconds / candidate.seconds if timings else None
    speedup = "" if ratio is None else f"{ratio:.{1 if ratio >= 0.1 else 2}f}×"
    times = [format_time(candidate.seconds), format_time(two_threads.seconds)]
    return [*times, replaced_cell, fastest_cell, speedup]


def make_comparison_table(cases_by_title):
    header = ["Benchmark", "Size", "robustfast", "2 threads", "Replaced library"]
    items = cases_by_title.items()
    rows = {(title, c.dataset.format_label()): [c] for title, cases in items for c in cases}
    return Table([*header, "Fastest baseline", "Speedup"], rows, run_benchmark)


def measure_seconds(case, thread_count=1):
    return case.measure_time(budget=INPUT_BUDGET, thread_count=thread_count).seconds


def rewrite_table(name, table, page=PAGE):
    """Replace the text between `<!-- name -->` and `<!-- end -->` with new measurements."""
    pattern = re.compile(f"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    if not pattern.search(page.read_text(encoding="utf-8")):
        raise ValueError(f"{page} has no marker <!-- {name} -->.")
    lines = [f"| {' | '.join(table.header)} |", "|---" * len(table.header) + "|"]
    for labels, cases in table.rows.items():
        lines.append(f"| {' | '.join([*labels, *table.measure_cells(*cases)])} |")
        print(lines[-1], flush=True)
    text = pattern.sub("\n".join(lines) + "\n", page.read_text(encoding="utf-8"), count=1)
    page.write_text(text, encoding="utf-8")
