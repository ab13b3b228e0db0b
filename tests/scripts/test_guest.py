"""scripts/guest."""

import pytest

LOOK_AROUND = r"""
uname -r
echo "$(dmesg | grep -o 'Brought up .*'), then $(nproc)"
cat /sys/class/infiniband/rxe0/ports/1/state
echo /sys/class/net/*
findmnt --noheadings --output FSTYPE "$TMPDIR"
test -c /dev/fuse && cat given
printf '[%s]' "$@" "$SW_PASSED" "$PRIVATE"
echo complaint >/dev/stderr
echo lost >given
echo kept >"out, put/kept"
sleep 600 &
exit 7
"""


@pytest.mark.parametrize("kernel", ["6.1", "6.12"])
def test_what_a_command_finds_and_leaves(user, kernel):
    (user.home / "given").write_text("from the host\n")
    user.env |= {"SW_PASSED": "passed", "PRIVATE": "private"}
    result = user.run("scripts/guest", "--kernel", kernel, "--out", "out, put",
                      "sh", "-c", LOOK_AROUND, "sh", "two words", "", "$'\"", cwd=user.home)
    assert result.returncode == 7
    release, processors, *rest = result.stdout.split("\n")
    assert release.startswith(f"{kernel}.")
    assert processors == "Brought up 1 node, 1 CPU, then 2"
    assert rest == ["4: ACTIVE", "/sys/class/net/lo /sys/class/net/rxe-net /sys/class/net/rxe-peer",
                    "ext4", "from the host", "[two words][][$'\"][passed][]"]
    assert result.stderr.endswith("complaint\n")
    assert (user.home / "given").read_text() == "from the host\n"
    assert (user.home / "out, put/kept").read_text() == "kept\n"
    user.assert_nothing_left()


def test_the_time_limit(user):
    result = user.run("scripts/guest", "--seconds=1", "sleep", "600")
    assert result.returncode == 124
    assert "raise --seconds" in result.stderr
    user.assert_nothing_left()


def test_output_is_live_and_ctrl_c_ends_the_guest(user):
    process = user.start("scripts/guest", "sh", "-c", "echo up; sleep 600")
    assert process.stdout.readline() == "up\n"
    assert user.press_ctrl_c(process) == 130
    user.assert_nothing_left()


@pytest.mark.parametrize("arguments, complaint", [
    ([], "no command"),
    (["--kernel"], "needs a value"),
    (["--kernel", "5.10", "true"], "choose 6.1 or 6.12"),
    (["--seconds", "soon", "true"], "positive whole number"),
    (["--out", "/dev/null/folder", "true"], "cannot create"),
    (["--hide", "/dev/null", "true"], "not a folder"),
    (["--disk", "/dev/null/disk", "true"], "cannot create"),
    (["--disk", "README.md", "true"], "not a guest's disk"),
    (["--shell"], "needs a terminal"),
    (["--kernal", "6.1", "true"], "unknown option"),
])
def test_a_mistake_gets_one_line(user, arguments, complaint):
    result = user.run("scripts/guest", *arguments)
    assert result.returncode == 125
    [line] = result.stderr.splitlines()
    assert complaint in line
