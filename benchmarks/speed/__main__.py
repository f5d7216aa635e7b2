"""Time every feature beside its peers: python -m benchmarks.speed [NAME...]

A whole command is wall time on two cores, the best of three runs, with its process's peak memory.
A call is CPU time on one thread, the best of five runs, with the memory that it adds. Each side has
a warm-up run. Real data comes from MULTIBIO_DATA; generated data is cached in .bench/.
"""

import argparse
import json
import sys
from fnmatch import fnmatch
from importlib import import_module

import cv2
from threadpoolctl import threadpool_limits

from .jobs import JOBS, Job
from .table import print_markdown, print_table

JOB_MODULES = ("commands", "api", "features", "matchers", "trials")
"""Importing one registers its jobs, so this is the order of the table."""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.speed",
        description=__doc__.partition("\n")[2],
        epilog=f"jobs: {', '.join(job.name for job in JOBS)}",
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="a job, or a pattern like 'api-*'")
    parser.add_argument("--quick", action="store_true", help="time once; no slow job unless named")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print one JSON object")
    output.add_argument("--markdown", action="store_true", help="print a table for the manual")
    arguments = parser.parse_args()
    for pattern in arguments.names:
        if not any(fnmatch(job.name, pattern) for job in JOBS):
            parser.error(f"no job is named '{pattern}'; --help lists them")
    return arguments


def select_jobs(patterns: list[str], is_quick: bool) -> list[Job]:
    if patterns:
        return [job for job in JOBS if any(fnmatch(job.name, pattern) for pattern in patterns)]
    return [job for job in JOBS if not (is_quick and job.is_slow)]


def main() -> None:
    for module_name in JOB_MODULES:
        import_module(f".{module_name}", __package__)
    arguments = parse_arguments()
    jobs = select_jobs(arguments.names, arguments.quick)

    cv2.setNumThreads(1)
    results = []
    for number, job in enumerate(jobs, 1):
        print(f"{number}/{len(jobs)} {job.name}", file=sys.stderr)
        with threadpool_limits(1):
            results.append(job.run(arguments.quick))
    if arguments.json:
        print(json.dumps({"jobs": results}, indent=2))
    elif arguments.markdown:
        print_markdown(results)
    else:
        print_table(results)
    if any("failed" in result for result in results):
        sys.exit(1)


main()
