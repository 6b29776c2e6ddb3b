"""Telling whether two runs with the same settings were trained by the same computation.

A run records what each part of its code did on small fixed inputs: a few numbers, or the digest of
a file of the user's. Numbers are compared to within rounding, so that another machine, or an
upgrade that changes no result, keeps every run.
"""

import functools
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from importlib.resources import files
from typing import NamedTuple

from wdro_bench.records import Behaviour, Run, Setting

REVISION = "revision"
"""The setting that tells a run from an earlier one whose code behaved otherwise."""
MENDED = "how we train"
"""Begins the name of an entry for a model of the user's that format 1 trained wrongly."""
WRONGLY = "format 1"
BUILT_IN_ROUNDING, OWN_ROUNDING = 1e-5, 1e-4  # ours is observed in float64


@functools.cache
def released() -> Behaviour:
    """That of the built-in parts in format 1, whose runs did not record it."""
    found: Behaviour = json.loads(files(__package__).joinpath("behaviour.json").read_bytes())
    return found


def _agree(name: str, one: str | list[float], other: str | list[float]) -> bool:
    if isinstance(one, str) or isinstance(other, str) or len(one) != len(other):
        return one == other
    rounding = BUILT_IN_ROUNDING if name in released() else OWN_ROUNDING
    return math.dist(one, other) <= rounding * math.hypot(*one)


def differences(one: Behaviour, other: Behaviour) -> list[str]:
    """The parts that both have, and that behave differently."""
    return [name for name in one if name in other and not _agree(name, one[name], other[name])]


def described(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(name.partition(" @")[0] for name in names))


def _recorded(record: Run) -> Behaviour:
    if record.format > 1:
        return record.behaviour
    return {f"{MENDED} {record.settings.get('model')}": WRONGLY} | record.behaviour


def changes_since(record: Run, now: Behaviour) -> list[str]:
    return differences(now, (released() if record.format == 1 else {}) | _recorded(record))


class Revision(NamedTuple):
    settings: dict[str, Setting]
    """Those that keep a run apart from runs of other behaviour."""
    changes: tuple[str, ...]


def revisions(records: Sequence[Run]) -> list[Revision]:
    """A part's oldest behaviour needs no setting. For a built-in part, that is the released one."""
    versions = defaultdict(list, {name: [value] for name, value in released().items()})
    numbers: dict[str, dict[frozenset[tuple[str, int]], int]] = defaultdict(dict)
    found = {}
    age = [(record.format, getattr(record, "finished", "unfinished")) for record in records]
    for index in sorted(range(len(records)), key=age.__getitem__):
        newer = defaultdict(set)
        for name, value in _recorded(records[index]).items():
            known = versions[name]
            version = next((i for i, v in enumerate(known) if _agree(name, v, value)), len(known))
            known += [value] * (version == len(known))
            if version:
                newer["method." * name.startswith("method.") + REVISION].add((name, version))
        settings: dict[str, Setting] = {
            key: numbers[key].setdefault(frozenset(parts), len(numbers[key]) + 2)
            for key, parts in newer.items()
        }
        found[index] = Revision(settings, tuple(n for parts in newer.values() for n, _ in parts))
    return [found[index] for index in range(len(records))]
