"""The limit that tests/conftest.py puts on each test."""

from harness.paths import SOURCE_DIR

SWALLOWS_ITS_FAILURE = """
import time

def test_slow():
    try:
        time.sleep(60)
    except BaseException:
        pass
"""


def test_a_test_that_is_over_its_time_fails_even_if_the_exception_is_lost(user):
    (user.home / "test_slow.py").write_text(SWALLOWS_ITS_FAILURE)
    result = user.run("scripts/python", "-m", "pytest", "-c", SOURCE_DIR / "pytest.ini", "-p",
                      "tests.conftest", "--time-limit=0.5", user.home / "test_slow.py")
    assert result.returncode == 1
    assert "over the time limit of 0.5 s" in result.stdout
