#!/usr/bin/env python3
"""Times the refusals of the tests of limits, and lists the slowest. Run `make test` first."""

import argparse
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
TESTS = ["tests/program/test_limits.py", "tests/program/test_limits_in_bulk.py"]


def one_round() -> dict[str, float]:
    """Seconds of processor time, by test."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.xml"
        flags = "-q", f"--junitxml={report}", "-o", "junit_family=legacy"
        command = ["scripts/python.sh", "-m", "pytest", *flags, *TESTS]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(f"{done.stdout}{done.stderr}the tests of limits must pass to be timed")
        return {
            case.attrib["name"]: max(float(time.attrib["value"]) for time in times)
            for case in ElementTree.parse(report).iter("testcase")
            if (times := case.findall(".//property[@name='seconds']"))
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--show", type=int, default=15, help="how many to list")
    options = parser.parse_args()
    times: dict[str, list[float]] = defaultdict(list)
    for _ in range(options.rounds):
        for name, seconds in one_round().items():
            times[name].append(seconds)
    slowest = sorted(times, key=lambda name: -statistics.median(times[name]))
    print(f"{len(times)} refusals, in seconds of processor time\nmedian  worst")
    for name in slowest[: options.show]:
        print(f"{statistics.median(times[name]):6.2f} {max(times[name]):6.2f}  {name}")


if __name__ == "__main__":
    main()
