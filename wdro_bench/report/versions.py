"""Runs that were trained from different versions of one of the user's files."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from wdro_bench.records import SOURCE_DIGEST, Result, Run
from wdro_bench.report.wording import count


def version_notes(runs: Iterable[Run]) -> list[str]:
    """A sentence for each `_target_` whose file changed between finished runs."""
    versions: dict[tuple[str, object], Counter[object]] = defaultdict(Counter)
    finished = (run for run in runs if isinstance(run, Result))
    for run in sorted(finished, key=lambda run: run.finished):
        for key, digest in run.settings.items():
            if key.endswith(SOURCE_DIGEST):
                versions[key, run.settings.get(key.removesuffix(SOURCE_DIGEST))][digest] += 1
    return [
        f"The file that defines {target} changed between runs. Its versions, oldest first: "
        + ", ".join(f"{digest} ({count(number, 'run')})" for digest, number in found.items())
        + f". They differ in {key}."
        for (key, target), found in versions.items()
        if len(found) > 1
    ]
