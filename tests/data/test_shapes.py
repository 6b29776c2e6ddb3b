import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from wdro_bench.data import Source, describe, load, shapes


@pytest.fixture(scope="module")
def data():
    return load(Source("shapes"))


def test_shapes_are_balanced_distinct_and_as_described(data):
    assert data.record == describe(Source("shapes"))
    assert np.bincount(data.train_labels).tolist() == [500] * 10
    assert np.bincount(data.test_labels).tolist() == [100] * 10
    assert data.test_images.shape == (1000, 32, 32, 3)
    assert len({image.tobytes() for image in (*data.train_images, *data.test_images)}) == 6000


def test_shapes_are_the_same_everywhere(data):
    """Other pixels would give every stored run on shapes a new identity."""
    assert data.record.fingerprint == "bdc406671f5a3f2b"


@pytest.mark.parametrize("name", shapes.FIGURES)
def test_flips_and_crops_keep_a_figure_whole(name):
    y, x = np.mgrid[-400:401, -400:401]
    inside = shapes.FIGURES[name](x, y) > 0
    assert np.array_equal(inside, inside[:, ::-1])
    assert 0.8 * shapes.UNIT < np.hypot(x, y)[inside].max() <= shapes.UNIT + 1


def test_a_linear_model_does_poorly(data):
    train, test = (
        images[:, ::2, ::2].reshape(len(images), -1) / 127.5 - 1
        for images in (data.train_images, data.test_images)
    )
    ridge = train.T @ train + 30 * np.eye(train.shape[1])
    weights = np.linalg.solve(ridge, train.T @ np.eye(10)[data.train_labels])
    # About what a linear model gets on CIFAR-10.
    assert np.mean((test @ weights).argmax(1) == data.test_labels) < 0.4


def test_importing_the_package_loads_nothing_heavy():
    code = (
        "import sys, wdro_bench.data.subsets, wdro_bench.data.cifar.corrupted;"
        "print(sorted({'torch', 'PIL', 'pooch', 'pyarrow'} & set(sys.modules)))"
    )
    checkout = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=checkout).strip() == b"[]"
