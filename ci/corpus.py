"""Run the checks of tests/conditioning/test_corpus.py on many seeds, and tabulate the failures.

The exit status is 1 if a pair of design and estimator fails.
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.conditioning.designs import DESIGNS
from tests.conditioning.test_corpus import ESTIMATORS, CheckError, check_estimator, is_applicable

MAX_LISTED_SEEDS = 4
MAX_REASON_LENGTH = 90
ROW_FORMAT = "{:27} {:10} {:>8}  {:12} {}"


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100, metavar="N", help="run seeds 0 to N - 1")
    for option, names in [("--designs", list(DESIGNS)), ("--estimators", list(ESTIMATORS))]:
        parser.add_argument(
            option, nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names)
        )
    arguments = parser.parse_args()
    if arguments.seeds < 1:
        parser.error(f"--seeds must be at least 1; got {arguments.seeds}")
    return arguments


def collect_failures(design, estimator, seed_count):
    """Return the reason for each seed that fails."""
    reasons = {}
    for seed in range(seed_count):
        try:
            check_estimator(design, estimator, seed)
        except CheckError as error:
            reasons[seed] = str(error)
        except Exception as error:  # Warnings are raised too.
            reasons[seed] = f"{type(error).__name__}: {error}"
    return reasons


def run_corpus(designs, estimators, seed_count):
    """Print a row for each pair that fails, and return their number."""
    pairs = [
        (design, estimator)
        for design in designs
        for estimator in estimators
        if is_applicable(design, estimator)
    ]
    failure_count = 0
    print(ROW_FORMAT.format("design", "estimator", "failures", "first seeds", "first reason"))
    for pair in pairs:
        if not (reasons := collect_failures(*pair, seed_count)):
            continue
        seeds = ",".join(map(str, list(reasons)[:MAX_LISTED_SEEDS]))
        reason = " ".join(reasons[min(reasons)].split())[:MAX_REASON_LENGTH]
        failure_count += 1
        print(ROW_FORMAT.format(*pair, len(reasons), seeds, reason), flush=True)
    print(f"{len(pairs)} pairs on {seed_count} seeds: {failure_count} failed")
    return failure_count


if __name__ == "__main__":
    arguments = parse_arguments()
    sys.exit(run_corpus(arguments.designs, arguments.estimators, arguments.seeds) > 0)
