"""Runs the cases in turn, as whole processes, and writes the tables in the docs."""

import argparse
import fnmatch
import sys

from benchmarks import harness, tables
from benchmarks.suites import (
    backends,
    catalog,
    derived,
    extremes,
    finetune,
    multi_label,
    predict,
    scale,
    splits,
    throughput,
    train,
)

SUITES = (train, catalog, derived, finetune, extremes, splits, multi_label, predict, throughput, backends, scale)

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("patterns", nargs="*", default=["*"], help="cases to run, such as 'train/*' (default: all)")
parser.add_argument("--list", action="store_true", help="name the cases and stop")
parser.add_argument("--tables-only", action="store_true", help="write the tables from the stored results")
arguments = parser.parse_args()

cases = [case for suite in SUITES for case in suite.CASES]
for pattern in arguments.patterns:
    if not any(fnmatch.fnmatch(case.name, pattern) for case in cases):
        parser.error(f"no case matches {pattern!r}. Those of finetune/tasks/ come from the folder ZOO_BENCHMARK_TASKS.")
chosen = [case for case in cases if any(fnmatch.fnmatch(case.name, pattern) for pattern in arguments.patterns)]
if arguments.list:
    print(*(case.name for case in chosen), sep="\n")
elif not arguments.tables_only:
    harness.run(chosen)
results = harness.read_results()
for suite in () if arguments.list else SUITES:
    if missing := [case.name for case in suite.CASES if case.name not in results and not case.optional]:
        print(
            f"{suite.__name__}: {len(missing)} cases have no result, so its tables stay as they are.", file=sys.stderr
        )
    else:
        for name, text in suite.tables(results).items():
            tables.publish(name, text)
