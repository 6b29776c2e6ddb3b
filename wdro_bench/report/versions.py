"""Runs that were trained by different versions of the code."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from wdro_bench.records import SOURCE_DIGEST, Result
from wdro_bench.report.wording import count
from wdro_bench.runs.behaviour import REVISION, WRONGLY, described

if TYPE_CHECKING:
    from wdro_bench.report.results import StoredRun

REPEAT = "Repeating their command trains such runs anew."


def is_version_key(key: str) -> bool:
    return key.endswith(SOURCE_DIGEST) or key.rpartition(".")[2] == REVISION


def version_notes(stored: Sequence["StoredRun"]) -> list[str]:
    """A sentence for each `_target_` whose file changed between finished runs, and for the rest."""
    versions: dict[tuple[str, object], Counter[object]] = defaultdict(Counter)
    finished = (run.record for run in stored if isinstance(run.record, Result))
    for run in sorted(finished, key=lambda run: run.finished):
        for key, digest in run.settings.items():
            if key.endswith(SOURCE_DIGEST):
                versions[key, run.settings.get(key.removesuffix(SOURCE_DIGEST))][digest] += 1
    notes = [
        f"The file that defines {target} changed between runs. Its versions, oldest first: "
        + ", ".join(f"{digest} ({count(number, 'run')})" for digest, number in found.items())
        + f". They differ in {key}."
        for (key, target), found in versions.items()
        if len(found) > 1
    ]
    if revised := [run for run in stored if run.finished and run.changes]:
        parts = described(sorted(name for run in revised for name in run.changes))
        notes.append(
            f"The computation changed between runs or since our release, in: {parts}. "
            f"A {REVISION} number keeps the later {count(len(revised), 'run')} apart."
        )
    old = [run.record for run in stored if run.record.format == 1]
    if wrong := sum(WRONGLY in record.behaviour.values() for record in old):
        notes.append(f"Format 1 trained the model of {count(wrong, 'run')} wrongly. {REPEAT}")
    if unseen := sum("model" + SOURCE_DIGEST in r.settings and not r.behaviour for r in old):
        notes.append(
            f"Not yet checked: {count(unseen, 'run')} of a model of your own in format 1, which "
            f"trained some kinds of model wrongly. {REPEAT}"
        )
    return notes
