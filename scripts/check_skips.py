"""check_skips.py ALLOWED REPORT...

Fails if a test was skipped, unless a line of ALLOWED excuses it. A report is pytest's JUnit XML, or
the LastTest.log of ctest, which counts a cmocka program that skipped every test as passed.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree


def pytest_skips(report: Path) -> Iterator[str]:
    for case in ElementTree.parse(report).iter("testcase"):
        for skip in case.iter("skipped"):
            # Where a whole module is skipped, only the text has the reason.
            yield f"{case.get('name')}: {skip.get('message')} {skip.text or ''}"


def ctest_skips(log: Path) -> Iterator[str]:
    program = ""
    for line in log.read_text(errors="replace").splitlines():
        if found := re.fullmatch(r"\d+/\d+ Test: (.*)", line):
            program = found[1]
        elif found := re.fullmatch(r"\[  SKIPPED \] (\w+)|skipped: (.*)", line):
            yield f"{program}: {found[1] or found[2]}"


def main(allowed: Path, *reports: Path) -> int:
    lines = allowed.read_text().splitlines()
    excuses = [line for line in lines if line and not line.startswith("#")]
    skips = {
        " ".join(skip.split())
        for report in reports
        for skip in (pytest_skips if report.suffix == ".xml" else ctest_skips)(report)
    }
    unexcused = sorted(skip for skip in skips if not any(text in skip for text in excuses))
    for skip in unexcused:
        print(f"skipped, and not in {allowed}: {skip}", file=sys.stderr)
    return 1 if unexcused else 0


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
