"""Searches for an order of a round's steps that agrees with real time and with the model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..racing import OK
from .history import Call, Round, has_no_effect
from .model import initial_state, step, tree_of


def is_linearizable(history: Round) -> bool:
    """A depth-first search that visits no state twice. Its cost grows fast with a round's size."""
    calls = history.calls
    programs = _programs([call for call in calls if not _lost_a_race(call, calls)])
    start = ((0,) * len(programs), initial_state(history.before, len(programs)))
    seen, stack = {start}, [start]
    while stack:
        done, state = stack.pop()
        waiting = [calls[count] for calls, count in zip(programs, done) if count < len(calls)]
        if not waiting:
            if history.after is None or tree_of(state) == history.after:
                return True
            continue
        first_end = min(call.end for call in waiting)
        for call in sorted(waiting, key=lambda call: -call.end):
            if call.start <= first_end and (stepped := step(state, call)):
                after, ended = stepped
                counts = tuple(count + (ended and host == call.host)
                               for host, count in enumerate(done))
                if (counts, after) not in seen:
                    seen.add((counts, after))
                    stack.append((counts, after))
    return False


def _lost_a_race(call: Call, calls: Sequence[Call]) -> bool:
    """A call by path may give ESTALE, and do nothing, if another host took a name away meanwhile.

    The kernel repeats a call only once for a path that has changed.
    """
    return call.result == "ESTALE" and call.name not in ("read", "write", "close") and any(
        other.name in ("unlink", "rmdir", "rename", "rename_noreplace") and other.result == OK
        and other.start < call.end and call.start < other.end for other in calls)


def _programs(calls: Sequence[Call]) -> list[list[Call]]:
    """Each host's calls. A close starts with its write, since a mount may commit unasked."""
    programs: list[list[Call]] = [[] for _ in range(1 + max((c.host for c in calls), default=0))]
    for call in calls:
        program = programs[call.host]
        commits = call.name == "close" and program[-1].name == "write"
        program.append(replace(call, start=program[-1].start) if commits else call)
    return programs


def shrink(history: Round) -> Round:
    """Leaves out of a round that is not linearizable all that its fault does not need."""
    while smaller := next((part for part in _parts(history) if not is_linearizable(part)), None):
        history = smaller
    return history


def _parts(history: Round) -> Iterator[Round]:
    """Only those that are linearizable if the whole is, so that shrinking invents no fault."""
    if history.after is not None:
        yield replace(history, after=None)
    for operation in history.operations:
        others = [other for other in history.operations if other is not operation]
        is_last = all(other[-1].end < operation[0].start for other in others)
        if has_no_effect(operation) or (is_last and history.after is None):
            yield replace(history, operations=others)
