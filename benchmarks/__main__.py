"""Run the benchmarks. docs/performance.md describes each command."""

import argparse
import math
import sys
import warnings
from pathlib import Path

from . import contention
from .chart import draw_chart
from .families import CASES, TABLES
from .gpu import print_device_times
from .regressions import compare_times, record_times
from .slowest import print_slowest_cases
from .tables import rewrite_table


def select_cases(args):
    cases = [case for name, case in CASES.items() if any(text in name for text in args.filter)]
    cases = [case for case in cases if math.prod(case.dataset.shape) <= args.max_size]
    return cases or sys.exit(f"No case matches --filter {args.filter} --max-size {args.max_size}.")


def parse_arguments():
    selection = argparse.ArgumentParser(add_help=False)
    selection.add_argument("--filter", nargs="+", default=[""], help="substrings of case names")
    selection.add_argument("--max-size", type=float, default=math.inf, help="rows times columns")
    selection.add_argument("--budget", type=float, default=0.05, help="seconds per case")
    parser = argparse.ArgumentParser(description=__doc__)
    add_command = parser.add_subparsers(dest="command", required=True).add_parser
    command = add_command("tables", help="compare with the baselines and rewrite the tables")
    command.add_argument("--only", nargs="+", choices=TABLES, default=TABLES)
    add_command("contention", help="time default threading under load, and rewrite that table")
    add_command("gpu", help="time robustfast.torch on a CUDA device")
    add_command("chart", help="redraw docs/speed.svg from the tables")
    add_command("slowest", parents=[selection], help="list low speedups and high overheads")
    command = add_command("time", parents=[selection], help="time robustfast and write JSON")
    command.add_argument("output", type=Path)
    command.add_argument("--threads", type=int, default=1)
    command = add_command("compare", help="list the cases that are over 10%% slower in `new`")
    command.add_argument("old", type=Path)
    command.add_argument("new", type=Path)
    return parser.parse_args()


if __name__ == "__main__":
    # Some baselines warn on every call and reset the warning filters.
    warnings.showwarning = lambda *_, **__: None
    args = parse_arguments()
    if args.command == "tables":
        for name in args.only:
            rewrite_table(name, TABLES[name])
    elif args.command == "contention":
        rewrite_table("contention", contention.TABLE)
    elif args.command == "gpu":
        print_device_times()
    elif args.command == "chart":
        draw_chart()
    elif args.command == "slowest":
        print_slowest_cases(select_cases(args), budget=args.budget)
    elif args.command == "time":
        record_times(select_cases(args), args.output, budget=args.budget, thread_count=args.threads)
    elif compare_times(args.old, args.new):
        sys.exit(1)
