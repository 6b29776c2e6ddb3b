"""What a reader must know about a set of runs before trusting their numbers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from wdro_bench.records import DIVERGED_LOSS, SOURCE_DIGEST, Result
from wdro_bench.report.analysis import format1
from wdro_bench.report.analysis.grouping import group
from wdro_bench.report.analysis.loading import StoredRun
from wdro_bench.report.analysis.wording import count, listing, show, value_order
from wdro_bench.runs.behaviour import REVISION, described


def version_notes(stored: Sequence[StoredRun]) -> list[str]:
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
    return [*notes, *format1.notes([run.record for run in stored])]


def protocol_note(runs: Iterable[StoredRun]) -> str:
    """The end of a caption: what is mixed in its numbers, and where its runs leave the paper."""
    runs = list(dict.fromkeys(runs))  # a figure has a run once for each of its points
    return " ".join([*_mixtures(runs), _departures(runs)])


def _mixtures(runs: list[StoredRun]) -> Iterator[str]:
    automatic = (run.record for run in runs if run.record.settings.get("precision") == "auto")
    chosen = Counter(record.execution.precision for record in automatic)
    if len(chosen) > 1:
        yield (
            f"Under precision=auto, {count(chosen['bf16'], 'run')} trained in bfloat16 and "
            f"{chosen['fp32']:,} in float32."
        )
    if diverged := sum(run.diverged for run in runs):
        yield (
            f"{count(diverged, 'run')} diverged: the clean test loss is over {DIVERGED_LOSS} times "
            "that of guessing. A mean with such a run is never bold or chosen."
        )


def _departures(runs: list[StoredRun]) -> str:
    found = [run.departures for run in runs]
    if not any(found):
        return "Run under the paper's protocol."
    by_key = group((item for one in found for item in one.items()), lambda item: item[0])
    details = "; ".join(
        f"{key} {listing(map(show, sorted({value for _, value in items}, key=value_order)))}"
        for key, items in by_key.items()
    )
    note = f"{'Not' if all(found) else 'Some runs are not under'} the paper's protocol: {details}."
    if ("dataset", "shapes") in by_key.get("dataset", []):
        note += " The shapes runs are a demo on drawn images: for CIFAR, run make tables."
    return note
