"""Adds up the JUnit reports of the test suites, and decides whether the run has passed."""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree


@dataclass
class Count:
    passed: int = 0
    failed: int = 0
    skipped: int = 0

    def __add__(self, other: "Count") -> "Count":
        return Count(self.passed + other.passed, self.failed + other.failed,
                     self.skipped + other.skipped)

    def __str__(self) -> str:
        return f"{self.passed} passed, {self.failed} failed, {self.skipped} skipped"


def read_report(report: Path) -> Count:
    count = Count()
    for case in ElementTree.parse(report).iter("testcase"):
        outcomes = {child.tag for child in case}
        if outcomes & {"failure", "error"}:
            count.failed += 1
        elif "skipped" in outcomes or case.get("status") in ("notrun", "disabled"):
            count.skipped += 1
        else:
            count.passed += 1
    return count


def judge(status: int, report: Path) -> tuple[Count, str]:
    """A suite's count and a remark. A suite that went wrong by itself counts as one failure."""
    try:
        count = read_report(report)
    except (OSError, ElementTree.ParseError):
        return Count(failed=1), f"it ended with status {status} and left no report"
    if count.failed == 0 and count.passed == 0:
        return count + Count(failed=1), "it ran no test"
    if count.failed == 0 and status != 0:
        return count + Count(failed=1), f"it ended with status {status}"
    return count, ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ran", nargs=3, action="append", default=[],
                        metavar=("SUITE", "STATUS", "REPORT"))
    parser.add_argument("--skipped", nargs=2, action="append", default=[],
                        metavar=("SUITE", "REASON"))
    arguments = parser.parse_args()
    suites = [(name, *judge(int(status), Path(report))) for name, status, report in arguments.ran]
    suites += [(name, Count(skipped=1), reason) for name, reason in arguments.skipped]

    print()
    for name, count, remark in suites:
        print(f"  {name:12} {count}" + (f": {remark}" if remark else ""))
    total = sum((count for _, count, _ in suites), Count())
    print(total)
    return 0 if total.passed > 0 and total.failed == 0 else 1


if __name__ == "__main__":
    sys.exit(main())
