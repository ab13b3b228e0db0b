"""The closing line of ./run test, and its verdict."""

import pytest

PASSED = "<testcase/>"
FAILED = "<testcase><failure/></testcase>"
BROKEN = "<testcase><error/></testcase>"
SKIPPED = "<testcase><skipped/></testcase>"


@pytest.mark.parametrize("status, cases, line, verdict", [
    (0, PASSED + SKIPPED, "2 passed, 0 failed, 2 skipped", 0),
    (1, PASSED + FAILED + BROKEN, "2 passed, 2 failed, 1 skipped", 1),
    (0, FAILED, "1 passed, 1 failed, 1 skipped", 1),
    (2, PASSED, "2 passed, 1 failed, 1 skipped", 1),
    (0, "", "1 passed, 1 failed, 1 skipped", 1),
    (0, SKIPPED, "1 passed, 1 failed, 2 skipped", 1),
    (0, "<testcase", "1 passed, 1 failed, 1 skipped", 1),
    (124, None, "1 passed, 1 failed, 1 skipped", 1),
], ids=["good", "failures", "failure with status 0", "bad status", "empty", "all skipped",
        "cut report", "no report"])
def test_one_suite_beside_a_good_and_a_skipped_one(user, status, cases, line, verdict):
    good, report = user.home / "good.xml", user.home / "report.xml"
    good.write_text(f"<testsuite>{PASSED}</testsuite>")
    if cases is not None:
        report.write_text(f"<testsuites><testsuite>{cases}</testsuite></testsuites>")
    result = user.run("scripts/python", "-m", "scripts.support.tally", "--ran", "good", "0", good,
                      "--ran", "tried", str(status), report, "--skipped", "card", "no device")
    assert (result.stdout.splitlines()[-1], result.returncode) == (line, verdict)
    assert "no device" in result.stdout


def test_a_run_of_nothing_but_skips_fails(user):
    result = user.run("scripts/python", "-m", "scripts.support.tally", "--skipped", "card", "none")
    assert (result.stdout.splitlines()[-1], result.returncode) == (
        "0 passed, 0 failed, 1 skipped", 1)
