"""Training subsets and validation splits with equally many images of each class."""

import numpy as np

from wdro_bench.config.schema import RunConfig
from wdro_bench.data.dataset import Dataset, Indices, Labels
from wdro_bench.errors import UserError


def split_of(config: RunConfig, data: Dataset) -> tuple[Indices, Indices]:
    size = config.train_size or data.record.train_images
    return split(data.train_labels, size, config.validation_size or 0, config.seed)


def split(
    labels: Labels, train_size: int, validation_size: int, seed: int
) -> tuple[Indices, Indices]:
    """Sorted training and validation indices that do not overlap.

    Training takes the paper's subset. A seed's smaller subsets lie within its larger ones.
    Validation takes the images that the training subset would reach last. It therefore shrinks
    the subset only by what does not fit outside it, and is the same at every training size.
    """
    classes = _shuffled_classes(labels, seed)
    chosen = _choose(classes, train_size)
    if validation_size < 0 or validation_size % len(classes):
        raise UserError(
            f"a validation size of {validation_size} is not a positive multiple of the "
            f"{len(classes)} classes. Use {_nearest(validation_size, len(classes), len(labels))}."
        )
    held = validation_size // len(classes)
    label, fewest = _smallest(classes)
    if held >= fewest:
        raise UserError(
            f"a validation size of {validation_size} takes {held} images of each class, and class "
            f"{label} has only {fewest}. Use at most {(fewest - 1) * len(classes)}."
        )
    uneven = any(len(members) != fewest for members in classes)
    if uneven and train_size < len(labels) and len(chosen[label]) + held > fewest:
        raise UserError(
            f"class {label} has only {fewest} images, too few for train_size={train_size} beside "
            f"validation_size={validation_size}. Use at most {(fewest - held) * len(classes)}, "
            "or all."
        )
    validation = np.concatenate([members[len(members) - held :] for members in classes])
    return np.setdiff1d(np.concatenate(chosen), validation), np.sort(validation)


def _shuffled_classes(labels: Labels, seed: int) -> list[Indices]:
    # The authors' generator and order of draws, on which the published subsets depend.
    generator = np.random.RandomState(seed)
    by_class = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    return [generator.permutation(members) for members in by_class]


def _choose(classes: list[Indices], size: int) -> list[Indices]:
    total = sum(map(len, classes))
    check_size(size, len(classes), total)
    if size == total:
        return classes
    each = size // len(classes)
    label, fewest = _smallest(classes)
    if each > fewest:
        raise UserError(
            f"train_size={size} needs {each} images of each class, and class {label} has only "
            f"{fewest}. Use at most {fewest * len(classes)}, or all {total}."
        )
    return [members[:each] for members in classes]


def _smallest(classes: list[Indices]) -> tuple[int, int]:
    """The label and size of the class with the fewest images."""
    label = int(np.argmin([len(members) for members in classes]))
    return label, len(classes[label])


def check_size(size: int, classes: int, total: int) -> None:
    """Refuse a training size that cannot be drawn, without loading the images."""
    if size > total:
        raise UserError(f"train_size={size} is more than there are. Use at most {total}.")
    if size != total and (size <= 0 or size % classes):
        raise UserError(
            f"train_size={size} cannot give each of the {classes} classes equally many images. "
            f"Use {_nearest(size, classes, total)}."
        )


def _nearest(size: int, classes: int, total: int) -> str:
    below = size - size % classes
    sizes = {min(max(near, classes), total) for near in (below, below + classes)}
    return " or ".join(map(str, sorted(sizes)))
