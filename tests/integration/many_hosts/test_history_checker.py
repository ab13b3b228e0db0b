"""The checker of test_random_sharing.py accepts what may happen, and nothing else."""

import os
from dataclasses import replace

import pytest

from harness.racing import OK
from harness.sharing import Call, File, Round, is_linearizable, run_workload, shrink


def tree(entries):
    """Each entry is a file's bytes, None for a folder, or the first name of a hard link."""
    return {path: None if value is None else File(value, path) if isinstance(value, bytes)
            else File(entries[value], value) for path, value in entries.items()}


def call(host, start, end, name, *arguments, result=OK):
    return [Call(host, name, arguments, result, start, end)]


def write(host, start, end, path, data, offset=None, mode="write", closed=OK):
    return [*call(host, start, start + 0.1, "open", path, mode),
            *call(host, start + 0.2, start + 0.3, "write", data, offset),
            *call(host, end - 0.1, end, "close", result=closed)]


def read(host, start, end, path, result):
    return [*call(host, start, start + 0.1, "open", path, "read"),
            *call(host, end - 0.3, end - 0.2, "read", result=result),
            *call(host, end - 0.1, end, "close")]


def history(before, *operations, after=None):
    return Round(tree(before), operations, None if after is None else tree(after))


A = {"a": b"old"}
APPENDS = write(0, 0, 2, "a", b"X"), write(1, 0, 2, "a", b"Y")

# For each rule, a history that keeps it and a similar one that breaks it.
PAIRS = {
    "no append is lost": (history(A, *APPENDS, after={"a": b"oldYX"}),
                          history(A, *APPENDS, after={"a": b"oldY"})),
    "order agrees with real time": (
        history(A, write(0, 0, 2, "a", b"X"), write(1, 1, 3, "a", b"Y"), after={"a": b"oldYX"}),
        history(A, write(0, 0, 1, "a", b"X"), write(1, 2, 3, "a", b"Y"), after={"a": b"oldYX"})),
    "no range is lost": tuple(
        history(A, write(0, 0, 1, "a", b"X", 0), write(1, 0, 1, "a", b"Y", 4), after={"a": data})
        for data in (b"Xld\0Y", b"old\0Y")),
    "an open sees the last close": (
        history(A, write(0, 0, 2, "a", b"X"), read(1, 1, 3, "a", b"old")),
        history(A, write(0, 0, 1, "a", b"X"), read(1, 2, 3, "a", b"old"))),
    "bytes show no earlier than their write": (
        history(A, write(0, 0, 5, "a", b"X"), read(1, 1, 2, "a", b"oldX")),
        history(A, write(0, 3, 5, "a", b"X"), read(1, 1, 2, "a", b"oldX"))),
    "a read invents no byte": tuple(
        history(A, write(0, 1, 2, "a", b"X"), read(1, 0, 3, "a", data))
        for data in (b"oldX", b"old\0")),
    "O_EXCL has one winner": tuple(
        history({}, write(0, 0, 1, "a", b"X", 0, "exclusive"), second)
        for second in (call(1, 0, 1, "open", "a", "exclusive", result="EEXIST"),
                       write(1, 0, 1, "a", b"Y", 0, "exclusive"))),
    "O_TRUNC empties the file": tuple(
        history(A, write(0, 0, 1, "a", b"X", 0, "create"), after={"a": data})
        for data in (b"X", b"Xld")),
    "a race has a winner": tuple(
        history({}, call(0, 0, 1, "mkdir", "d", result=first),
                call(1, 0, 1, "mkdir", "d", result="EEXIST")) for first in (OK, "EEXIST")),
    "a rename has one winner": tuple(
        history(A, call(0, 0, 1, "rename", "a", "b"), call(1, 0, 1, "rename", "a", "c", result=end))
        for end in ("ENOENT", OK)),
    "NOREPLACE replaces nothing": tuple(
        history({**A, "b": b""}, call(0, 0, 1, "rename_noreplace", "a", "b", result=result))
        for result in ("EEXIST", OK)),
    "a replaced name is never missing": tuple(
        history({**A, "b": b"new"}, call(0, 0, 3, "rename", "b", "a"), reader)
        for reader in (read(1, 1, 2, "a", b"new"),
                       call(1, 1, 2, "open", "a", "read", result="ENOENT"))),
    "an open finds what has the name now": tuple(
        history({**A, "b": b"new"}, call(0, 0, 1, "rename", "a", "c"),
                call(0, 2, 3, "rename", "b", "a"), read(1, 4, 5, "a", data))
        for data in (b"new", b"old")),
    "a write follows a rename": tuple(
        history(A, write(0, 0, 3, "a", b"X"), call(1, 1, 2, "rename", "a", "b"), after={"b": data})
        for data in (b"oldX", b"old")),
    "only a removal makes a descriptor stale": tuple(
        history(A, write(0, 0, 3, "a", b"X", closed="ESTALE"), call(1, 1, 2, *change))
        for change in (("unlink", "a"), ("rename", "a", "b"))),
    "only a race makes a path stale": tuple(
        history(A, call(0, 0, 2, "unlink", "a"), call(1, start, 4, "mkdir", "d", result="ESTALE"))
        for start in (1, 3)),
    "a failed close stores nothing": tuple(
        history({**A, "b": "a"}, write(0, 0, 3, "a", b"X", closed="ESTALE"),
                call(1, 1, 2, "unlink", "a"), after={"b": data}) for data in (b"old", b"oldX")),
    "links share their data": tuple(
        history(A, call(0, 0, 1, "link", "a", "b"), call(1, 2, 3, "truncate", "a", 1),
                after={"a": b"o", "b": b}) for b in ("a", b"o")),
    "rmdir takes no file along": tuple(
        history({"d": None}, write(0, 0, 1, "d/a", b"X", 0, "create"),
                call(1, 0, 1, "rmdir", "d", result=result)) for result in ("ENOTEMPTY", OK)),
    "a new file moves with its folder": tuple(
        history({"d": None}, write(0, 0, 1, "d/a", b"X", 0, "create"),
                call(1, 0, 1, "rename", "d", "e"), after=after)
        for after in ({"e": None, "e/a": b"X"}, {"d": None, "d/a": b"X", "e": None})),
    "folders form no loop": tuple(
        history({"d": None, "e": None}, call(0, 0, 1, "rename", "d", "e/d"),
                call(1, 0, 1, "rename", "e", "d/e", result=result)) for result in ("EINVAL", OK)),
    "no other error is right": tuple(
        history(A, call(0, 0, 1, "truncate", "a", 0, result=result), call(1, 0, 1, "unlink", "a"))
        for result in ("ENOENT", "EIO")),
}


@pytest.mark.parametrize("rule", PAIRS)
def test_a_rule(rule):
    kept, broken = PAIRS[rule]
    assert is_linearizable(kept), str(kept)
    assert not is_linearizable(broken), str(broken)


def test_shrinking_keeps_the_fault_and_its_cause():
    needed = [write(0, 0, 1, "a", b"X"), read(1, 2, 3, "a", b"old")]
    whole = history(A, *needed, read(2, 0, 3, "a", b"oldX"), call(2, 4, 5, "mkdir", "d"),
                    call(3, 0, 1, "unlink", "b", result="ENOENT"), after={"a": b"oldX", "d": None})
    assert shrink(whole) == replace(whole, operations=needed, after=None)


def survey_disk(root):
    def survey(folder):
        paths = {str(path.relative_to(root / folder)): path for path in (root / folder).rglob("*")}
        return {name: None if path.is_dir() else File(
            path.read_bytes(), min(other for other in paths if paths[other].samefile(path)))
            for name, path in paths.items()}

    return survey


def test_the_model_agrees_with_a_local_disk(tmp_path):
    report = run_workload([tmp_path], survey_disk(tmp_path), 1, lambda report: report.rounds < 200)
    assert not report.violations, str(report)
    assert set(report.succeeded) == set(report.attempted)


def test_a_failure_tells_the_seed_and_a_round(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "truncate", lambda path, _: path.stat() and None)
    report = run_workload([tmp_path], survey_disk(tmp_path), 7, lambda report: report.rounds < 200)
    assert report.violations
    assert str(report).startswith("seed 7: ") and "truncate(" in str(report)
