"""A log that one host writes and another follows."""

from harness import Process
from workplace import scaled


def test_tail(place):
    """tail -F of a log that is rotated"""
    log, rules = place.there / "app.log", place.scratch / "logrotate.conf"
    place.there.chmod(0o755)  # logrotate refuses a folder that anybody may write.
    rules.write_text(f"{log} {{\nrotate 5\ncreate\n}}\n")
    log.touch()
    tail = place.running.enter_context(Process(
        ["tail", "-F", "--lines=+1", "--sleep-interval=0.02", place.here / "app.log"],
        place.scratch / "tail.log"))
    written = []
    with place.timed():
        for generation in range(4):
            # Each generation is longer than the last, so that its size does not give it away.
            for number in range(scaled(200) + generation):
                written.append(f"line {generation} {number}")
                with log.open("a") as file:
                    print(written[-1], file=file)
            tail.wait_for_log(f"^{written[-1]}$", timeout=20)
            place.run("logrotate", "--force", "--state", place.scratch / "ages", rules)
    assert [line for line in tail.log().splitlines() if not line.startswith("tail: ")] == written
    assert [line for age in (4, 3, 2, 1)
            for line in (place.here / f"app.log.{age}").read_text().splitlines()] == written
