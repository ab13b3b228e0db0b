"""The figures of a run, and the JSON file that keeps them."""

import itertools
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .report import Figure, Row, Target, render

_FORMAT = 1


@dataclass(frozen=True)
class Result:
    """`conditions` names the machine, the servers and the number of runs."""

    workload: str
    conditions: str
    row: Row


def describe(results: Iterable[Result]) -> str:
    """One table. If its rows were taken under different conditions, it says which under which."""
    results = list(results)
    workloads: dict[str, dict[str, None]] = {}
    for result in results:
        workloads.setdefault(result.conditions, {})[result.workload] = None
    heading = [conditions if len(workloads) == 1 else f"{', '.join(names)}: {conditions}"
               for conditions, names in workloads.items()]
    return "\n".join([*heading, "", render(result.row for result in results)])


def merge(runs: Iterable[Iterable[Result]], order: Iterable[str]) -> list[Result]:
    """By workload, in the given order. A later row replaces an earlier one of the same name."""
    places = {name: place for place, name in enumerate(order)}
    latest = {(result.workload, result.row.work): result
              for result in itertools.chain.from_iterable(runs)}
    return sorted(latest.values(), key=lambda result: places.get(result.workload, len(places)))


def save(results: Iterable[Result], path: Path) -> None:
    document = {"format": _FORMAT, "rows": [_encode(result) for result in results]}
    path.write_text(json.dumps(document, indent=1) + "\n")


def load(path: Path) -> list[Result]:
    try:
        document = json.loads(path.read_bytes())
        if document["format"] != _FORMAT:
            raise RuntimeError(f"{path} has format {document['format']}, and this benchmark reads "
                               f"{_FORMAT}; take its figures again")
        return [_decode(fields) for fields in document["rows"]]
    except (ValueError, LookupError, TypeError) as error:
        raise RuntimeError(f"{path} is not a file that --json wrote ({error!r})") from None


def _encode(result: Result) -> dict[str, object]:
    def figure(of: Figure) -> dict[str, object]:
        return {"value": of.value, "unit": of.unit, "samples": list(of.samples),
                "decimals": of.decimals}

    row = result.row
    fields: dict[str, object] = {"workload": result.workload, "conditions": result.conditions,
                                 "work": row.work, "ours": figure(row.ours)}
    if row.theirs:
        fields |= {"rival": row.rival, "theirs": figure(row.theirs),
                   "ratio": row.ratio if math.isfinite(row.ratio) else None}
    if row.target:
        fields["target"] = {"text": row.target.text, "met": row.target.is_met(row),
                            "ratio": row.target.ratio, "is_ceiling": row.target.is_ceiling}
    return fields


def _decode(fields: Mapping[str, Any]) -> Result:
    def figure(of: Mapping[str, Any]) -> Figure:
        value = float(of["value"])
        return Figure([float(sample) for sample in of["samples"]], of["unit"], lambda _: value,
                      int(of["decimals"]))

    def target(of: Mapping[str, Any]) -> Target:
        met = bool(of["met"])
        return Target(of["text"], lambda _: met, of["ratio"], of["is_ceiling"])

    return Result(fields["workload"], fields["conditions"], Row(
        fields["work"], figure(fields["ours"]),
        figure(fields["theirs"]) if "theirs" in fields else None,
        target(fields["target"]) if "target" in fields else None,
        fields["rival"] if "theirs" in fields else ""))
