"""Runs sorted into setups (the tables' rows) and methods (their columns), with telling labels.

Two runs share a setup and a method only if they differ in nothing but the seed.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from wdro_bench.errors import UserError, suggest
from wdro_bench.records import DIVERGED_LOSS, RECIPE_KEYS, Condition, Setting
from wdro_bench.report import paper
from wdro_bench.report.results import StoredRun
from wdro_bench.report.table import NOTHING, Column, Value
from wdro_bench.report.versions import is_version_key
from wdro_bench.report.wording import count, listing, show, value_order

Settings = Mapping[str, Setting]
Key = frozenset[tuple[str, Setting]]
T = TypeVar("T")
K = TypeVar("K")

ROW_KEYS = ("dataset", "train_size")
FOLLOWS_FROM: dict[str, tuple[str, ...]] = {
    "fingerprint": ("dataset",),
    "engine": ("model",),
    "precision": ("engine",),
    **dict.fromkeys(RECIPE_KEYS, ("recipe",)),
    **dict.fromkeys(paper.DECAYS, ("steps", "recipe", "image_share", "batch_size")),
}


@dataclass(frozen=True, eq=False)
class Method:
    settings: Settings
    title: str
    """For reading: `WDRO+MIX`."""
    key: str
    """For files that a program reads: `wdro_mix`. Both tell it from every other method."""
    fields: Mapping[str, Value]
    """The label, and whatever tells it from other methods with that label."""


@dataclass(frozen=True, eq=False)
class Setup:
    settings: Settings
    fields: Mapping[str, Value]
    """Data set, training size, and whatever else tells it from the other setups."""
    runs: dict[Method, list[StoredRun]] = field(default_factory=dict)
    """Finished or not, in order of seed."""

    @property
    def labels(self) -> list[str]:
        dataset, size, *others = self.fields.values()
        name = paper.DATASET_TITLES.get(str(dataset), str(dataset))
        return [name, f"{size:,}", *(NOTHING if v is None else show(v) for v in others)]

    def title(self, *, sized: bool = True) -> str:
        name, size, *_ = self.labels
        others = _pairs({k: v for k, v in self.fields.items() if k not in ROW_KEYS})
        return ", ".join([name, *([f"{size} images"] if sized else []), *others])

    def apart_from(self, *keys: str) -> Key:
        """Equal for setups that differ only in `keys`."""
        return frozenset(item for item in self.settings.items() if item[0] not in keys)

    @property
    def all_runs(self) -> list[StoredRun]:
        return [run for runs in self.runs.values() for run in runs]

    @cached_property
    def conditions(self) -> set[Condition]:
        return {condition for run in self.all_runs for condition in run.measurements}

    @property
    def follows_paper(self) -> bool:
        """Whatever the methods are."""
        return paper.departures(self.all_runs[0].record).keys() <= {"method"}


@dataclass(frozen=True)
class Study:
    setups: list[Setup]
    methods: list[Method]

    @property
    def runs(self) -> list[StoredRun]:
        return [run for setup in self.setups for run in setup.all_runs]

    @property
    def label_columns(self) -> list[Column]:
        titles = {"dataset": "Data set", "train_size": "Images"}
        return [Column(titles.get(key, key), "label") for key in self.setups[0].fields]

    def among(self, present: Iterable[Method]) -> list[Method]:
        wanted = set(present)
        return [method for method in self.methods if method in wanted]


def arrange(runs: Sequence[StoredRun], column_keys: Sequence[str] = ()) -> Study:
    """`column_keys` count as part of the method, so that their values are compared in one row."""
    movable = {key for run in runs for key in run.record.settings} - {*ROW_KEYS, "seed"}
    for key in column_keys:
        if key not in movable | paper.UNRECORDED.keys():
            raise UserError(f"--columns cannot take '{key}'. {suggest(key, movable)}")
    moved = {key for key in movable if _with_causes(key) & set(column_keys)}
    joint = _decided_by_row_and_column([run.record.settings for run in runs], moved)
    ignored = {"seed", *joint.difference(column_keys)}

    cells = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.seed):
        settings = frozenset(item for item in run.record.settings.items() if item[0] not in ignored)
        method = frozenset((k, v) for k, v in settings if paper.is_method_key(k) or k in moved)
        cells[settings - method, method].append(run)
    setups = _setups({key for key, _ in cells})
    methods = _methods({key for _, key in cells}, column_keys)
    rank = {key: position for position, key in enumerate(methods)}
    for setup_key, method_key in sorted(cells, key=lambda cell: rank[cell[1]]):
        setups[setup_key].runs[methods[method_key]] = cells[setup_key, method_key]
    return Study(list(setups.values()), list(methods.values()))


def _decided_by_row_and_column(every: Sequence[Settings], moved: set[str]) -> set[str]:
    """Such as a decay, with `steps` in the rows and `recipe` in the columns.

    It belongs to neither: on either side, it would split what is to be compared.
    """
    return {
        key
        for key in moved
        if _follows(every, key, _causes(key))
        and not _follows(every, key, [cause for cause in _causes(key) if cause in moved])
    }


def _fields(settings: Settings, keys: Sequence[str]) -> dict[str, Value]:
    return {key: settings.get(key, paper.UNRECORDED.get(key)) for key in keys}


def _setups(keys: set[Key]) -> dict[Key, Setup]:
    every = {key: dict(sorted(key)) for key in keys}
    shown = [*ROW_KEYS, *(k for k in _telling_keys(list(every.values())) if k not in ROW_KEYS)]
    # Training size last, so that the sizes of one setting read as a series.
    order = [shown[0], *shown[2:], shown[1]]
    return {
        key: Setup(every[key], _fields(every[key], shown))
        for key in sorted(keys, key=lambda key: [value_order(every[key].get(k)) for k in order])
    }


def _methods(keys: set[Key], column_keys: Sequence[str]) -> dict[Key, Method]:
    namesakes = group(keys, lambda key: str(dict(key)["method"]))
    variants = group(map(dict, keys), lambda settings: base_name(settings["method"]))
    edited = {
        name: [key for key in _telling_keys(found) if is_version_key(key)]
        for name, found in variants.items()
    }
    titles = Counter(map(_method_title, namesakes))
    methods = {}
    for label, found in namesakes.items():
        telling = _telling_keys([dict(key) for key in found])
        shown = list(dict.fromkeys([*column_keys, *telling, *edited[base_name(label)]]))
        name = _method_title(label) if titles[_method_title(label)] == 1 else label
        for key in found:
            settings = dict(sorted(key))
            fields = _fields(settings, shown)
            pairs = ", ".join(pair.removeprefix("method.") for pair in _pairs(fields))
            details = f" [{pairs}]" if pairs else ""
            fields = {"method": label, **fields}
            methods[key] = Method(settings, name + details, label + details, fields)
    return dict(sorted(methods.items(), key=lambda item: _method_order(item[1])))


def base_name(label: Setting) -> str:
    """`wdro` for `wdro(gamma=0.016)`."""
    return str(label).partition("(")[0]


def _method_title(label: str) -> str:
    name = base_name(label)
    return paper.METHOD_TITLES.get(name, name) + label.removeprefix(name)


def _method_order(method: Method) -> tuple[object, ...]:
    """The paper's order, then by name; variants of one method by value, so 2 precedes 10."""
    name, known = base_name(method.settings["method"]), list(paper.METHOD_TITLES)
    values = [(key, value_order(v)) for key, v in method.settings.items() if key != "method"]
    return known.index(name) if name in known else len(known), name, values, method.title


def _causes(key: str) -> tuple[str, ...]:
    """The settings that usually decide this one: `steps` for a decay, `model` for `model.width`."""
    return FOLLOWS_FROM.get(key) or (key.rpartition(".")[0],)


def _with_causes(key: str) -> set[str]:
    return {key}.union(*(_with_causes(cause) for cause in _causes(key) if cause))


def _follows(every: Sequence[Settings], key: str, causes: Sequence[str]) -> bool:
    """Whether settings that agree in `causes` also agree in `key`."""
    pairs = {(tuple(map(s.get, causes)), s.get(key)) for s in every}
    return len(pairs) == len({values for values, _ in pairs})


def _telling_keys(every: Sequence[Settings]) -> list[str]:
    """The keys that vary, without those whose variation another key explains."""
    keys = {key for settings in every for key in settings}
    return sorted(key for key in keys if not _follows(every, key, _causes(key)))


def _pairs(fields: Mapping[str, Value]) -> list[str]:
    return [f"{key}={show(value)}" for key, value in fields.items() if value is not None]


def group(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def protocol_note(runs: Iterable[StoredRun]) -> str:
    """The end of a caption: what is mixed in its numbers, and where its runs leave the paper."""
    runs = list(runs)
    return " ".join([*_mixtures(runs), _departures(runs)])


def _mixtures(runs: list[StoredRun]) -> Iterator[str]:
    records = (run.record for run in runs)
    chosen = Counter(
        r.execution.precision for r in records if r.settings.get("precision") == "auto"
    )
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
    found = [paper.departures(run.record) for run in runs]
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
