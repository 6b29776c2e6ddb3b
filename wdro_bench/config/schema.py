"""Every setting, typed and checked. The default values are in `conf/`.

A setting added later gets a default here, which keeps it out of the identity of older runs.
"""

from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BeforeValidator, Discriminator, Field, Tag, field_validator, model_validator

from wdro_bench.config.fields import (
    All,
    Auto,
    Count,
    DataPath,
    Decay,
    NoiseLevels,
    NonNegative,
    Positive,
    Section,
    Seed,
    Unset,
    UserPath,
)
from wdro_bench.config.method import Method
from wdro_bench.config.sbatch import OneLine, SbatchOptions
from wdro_bench.config.targets import Target
from wdro_bench.data.dataset import Dataset, Indices, Source
from wdro_bench.data.subsets import split
from wdro_bench.records import PAPER_CROP, PAPER_RECIPE, recipe_steps


class DatasetConfig(Section):
    name: Literal["cifar10", "cifar100", "shapes", "own"]
    path: DataPath | None = None
    mirror: bool = False
    flip: bool = Field(default_factory=lambda values: values.get("name") != "own")
    """Mirroring changes the class of digits and letters, so it is not assumed of own data."""
    crop: Annotated[Annotated[Seed, Field(le=1024)] | None, Auto] = Field(
        default_factory=lambda values: None if values.get("name") == "own" else PAPER_CROP
    )
    """The largest shift in pixels. None is the paper's share of the shorter side, an eighth."""


class BuiltInModel(Section):
    architecture: Literal["wide_resnet", "resnet18", "resnet50"]
    depth: Annotated[Count, Field(le=1000)] | None = None
    width: Annotated[Count, Field(le=32)] | None = None

    @model_validator(mode="after")
    def _shape_is_possible(self) -> Self:
        if self.architecture != "wide_resnet":
            if self.depth or self.width:
                raise ValueError(f"{self.architecture} has no depth or width to set")
        elif not self.width or not self.depth or self.depth < 10 or self.depth % 6 != 4:
            raise ValueError("model.depth must be 10, 16, 22, 28, … and model.width at least 1")
        return self

    @property
    def name(self) -> str:
        return f"wrn{self.depth}_{self.width}" if self.depth else self.architecture


def _model_tag(value: Any) -> str:
    own = "_target_" in value if isinstance(value, dict) else isinstance(value, Target)
    return "(own)" if own else "(built in)"


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, int) else value


class Gpu(Section):
    devices: Annotated[
        Annotated[tuple[Seed, ...], Field(min_length=1)] | None,
        BeforeValidator(_listed),
        All,
    ]
    graphs: bool
    runs_per_gpu: Annotated[Annotated[Count, Field(le=16)] | None, Auto]
    deterministic: bool


class Local(Section):
    name: Literal["local"]


class Slurm(Section):
    name: Literal["slurm"]
    partition: Annotated[str | None, Field(coerce_numbers_to_str=True), OneLine] = None
    account: Annotated[str | None, Field(coerce_numbers_to_str=True), OneLine] = None
    minutes: Annotated[Count, Field(ge=2)]
    gpus: Annotated[int, Field(ge=0, le=1)]
    cpus: Count | None = None
    memory_gb: Count | None = None
    runs_per_job: Count
    parallel_jobs: Count
    max_requeues: Count
    sbatch: SbatchOptions


def _launcher_tag(value: Any) -> str:
    return "(local)" if dict(value).get("name") == "local" else "(slurm)"


class RunConfig(Section):
    """One run. None stands for `auto` and for `all`."""

    method: Method
    dataset: DatasetConfig
    model: Annotated[
        Annotated[BuiltInModel, Tag("(built in)")] | Annotated[Target, Tag("(own)")],
        Discriminator(_model_tag),
    ]
    train_size: Annotated[Count | None, All]
    seed: Seed
    steps: Annotated[Count, Field(le=10**8)]
    batch_size: Annotated[Count, Field(ge=2, le=65536)]
    lr: Positive
    average_decay: Annotated[Decay | None, Auto]
    norm_decay: Annotated[Decay | None, Auto]
    schedule: Literal["constant", "one_cycle"] = "constant"
    optimiser: Literal["adam", "muon"] = "adam"
    image_share: Annotated[Annotated[Positive, Field(le=100)] | None, Unset] = None
    recipe: str = PAPER_RECIPE
    """The name that was typed, with any setting that differs from that name's file."""
    validation_size: Annotated[Count | None, Unset] = None

    noise: NoiseLevels
    noise_seed: Seed | None

    engine: Literal["fast", "reference"]
    precision: Literal["auto", "bf16", "fp32"]
    compile: Annotated[bool | None, Auto]
    device: str
    gpu: Gpu
    launcher: Annotated[
        Annotated[Local, Tag("(local)")] | Annotated[Slurm, Tag("(slurm)")],
        Discriminator(_launcher_tag),
    ]

    checkpoint_seconds: NonNegative
    stop_after: Annotated[Count | None, Unset]
    tensorboard: bool = False
    data_dir: DataPath | None
    runs_dir: UserPath

    @field_validator("device")
    @classmethod
    def _known_device(cls, device: str) -> str:
        kind, colon, index = device.lower().partition(":")
        if kind not in ("auto", "cpu", "cuda") or (
            colon and not (kind == "cuda" and index.isdigit())
        ):
            raise ValueError("choose auto, cpu, cuda, or one GPU such as cuda:1")
        return device.lower()

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        if self.engine == "reference" and (self.precision == "bf16" or self.compile):
            raise ValueError("engine=reference is plain float32: leave out precision and compile")
        if self.method.weight_decay * self.lr >= 1:
            raise ValueError(
                "lr × method.weight_decay must be below 1, or it wipes out the weights"
            )
        return self

    @property
    def source(self) -> Source:
        return Source(self.dataset.name, self.data_dir, self.dataset.path, self.dataset.mirror)

    @property
    def recipe_steps(self) -> int:
        return recipe_steps(self.steps, self.batch_size, self.image_share)

    @property
    def total_steps(self) -> int:
        return self.recipe_steps * (self.method.step_multiple or 1)

    @property
    def last_step(self) -> int:
        """Where this command ends the run: at its end, or at `stop_after`."""
        return min(self.total_steps, self.stop_after or self.total_steps)

    @property
    def targets(self) -> dict[str, Target]:
        """The user's own model, penalty and perturbation, by key."""
        pieces = {
            "model": self.model,
            "method.penalty": self.method.penalty,
            "method.perturbation": self.method.perturbation,
        }
        return {key: piece for key, piece in pieces.items() if isinstance(piece, Target)}

    @property
    def has_own_code(self) -> bool:
        return bool(self.targets)

    def uses_graph(self, engine: str) -> bool:
        """On CUDA. A graph would freeze any Python state or randomness in the user's own code."""
        return self.gpu.graphs and engine == "fast" and not self.has_own_code

    def split(self, data: Dataset) -> tuple[Indices, Indices]:
        """The indices of the training images and of the validation images."""
        size = self.train_size or data.record.train_images
        return split(data.train_labels, size, self.validation_size or 0, self.seed)

    def as_yaml(self) -> str:
        """In the words that settings are typed in, without those that do not apply."""
        values = self.model_dump(mode="json")
        for section in ("method", "dataset", "model"):
            values[section] = {k: v for k, v in values[section].items() if v is not None}
        return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)

    def decay(self, key: Literal["average_decay", "norm_decay"]) -> float:
        """The value that was set, or else the paper's 0.999, lowered to suit a short run."""
        chosen: float | None = getattr(self, key)
        return automatic_decay(self.recipe_steps) if chosen is None else chosen


def automatic_decay(steps: int) -> float:
    return 1 - 1 / min(1000, max(1, steps / 20))
