import csv
import hashlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wdro_bench.data.subsets import check_size, split
from wdro_bench.errors import UserError

HERE = Path(__file__).parents[1]
SPLITS = list(csv.DictReader((HERE / "golden/splits.csv").read_text().splitlines()))
UNBALANCED = np.repeat([0, 1, 2], [10, 4, 9])

class_sizes = st.lists(st.integers(3, 30), min_size=2, max_size=6)
seeds = st.integers(0, 2**32 - 1)


def training_subset(labels, size, seed):
    return split(labels, size, 0, seed)[0]


def shuffled_labels(sizes):
    return np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))


@pytest.mark.parametrize("row", SPLITS, ids="{0[dataset]}-{0[train_size]}-{0[seed]}".format)
def test_subsets_are_the_authors(row):
    with np.load(HERE / "data/cifar_train_labels.npz") as labels:
        subset = training_subset(labels[row["dataset"]], int(row["train_size"]), int(row["seed"]))
    assert hashlib.sha256(subset.astype("<i8").tobytes()).hexdigest() == row["sha256"]


@given(class_sizes, seeds, st.data())
def test_subsets_are_balanced_sorted_and_nested(sizes, seed, data):
    labels, each = shuffled_labels(sizes), data.draw(st.integers(2, min(sizes)))
    subset = training_subset(labels, each * len(sizes), seed)
    assert np.bincount(labels[subset]).tolist() == [each] * len(sizes)
    assert subset.tolist() == sorted(set(subset))
    assert set(training_subset(labels, (each - 1) * len(sizes), seed)) < set(subset)


@given(class_sizes, seeds, st.data())
def test_validation_takes_from_training_only_what_does_not_fit_outside(sizes, seed, data):
    labels, classes = shuffled_labels(sizes), len(sizes)
    each = data.draw(st.integers(1, min(sizes)))
    held = data.draw(st.integers(0, min(sizes) - 1))
    if len(set(sizes)) > 1 and each + held > min(sizes):
        with pytest.raises(UserError, match="too few"):
            split(labels, each * classes, held * classes, seed)
        return
    train, validation = split(labels, each * classes, held * classes, seed)
    assert not set(train) & set(validation)
    assert set(train) <= set(training_subset(labels, each * classes, seed))
    assert np.bincount(labels[validation], minlength=classes).tolist() == [held] * classes
    assert np.bincount(labels[train]).tolist() == [min(each, size - held) for size in sizes]


def test_the_full_size_keeps_every_image_of_unbalanced_classes():
    assert training_subset(UNBALANCED, 23, 1).tolist() == list(range(23))
    train, validation = split(UNBALANCED, 23, 6, 1)
    assert sorted([*train, *validation]) == list(range(23))


@pytest.mark.parametrize(
    ("train_size", "validation_size", "message"),
    [
        (15, 0, "class 1 has only 4. Use at most 12, or all 23"),
        (6, 12, "class 1 has only 4. Use at most 9"),
        (12, 6, "too few for train_size=12 beside validation_size=6. Use at most 6, or all"),
        (6, 4, "Use 3 or 6"),
        (6, -3, "Use 3"),
    ],
)
def test_impossible_splits_are_refused(train_size, validation_size, message):
    with pytest.raises(UserError, match=message):
        split(UNBALANCED, train_size, validation_size, 1)


@pytest.mark.parametrize(
    ("size", "offer"),
    [(2550, "2500 or 2600"), (50, "100"), (0, "100"), (-200, "100"), (50100, "at most 50000")],
)
def test_planning_names_the_nearest_sizes(size, offer):
    with pytest.raises(UserError, match=rf"Use {offer}\.$"):
        check_size(size, 100, 50_000)
