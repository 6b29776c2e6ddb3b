"""The published results follow from the published runs."""

import csv

import pytest

from tests import tiny

EXPERIMENTS = sorted(path.parent for path in (tiny.CHECKOUT / "results").glob("*/runs"))
OPTIONS = {
    "engines": ["--columns", "engine", "--paired"],
    "recipes": ["--columns", "recipe", "--paired"],
    "recipe_trials": ["--columns", "optimiser,batch_size,lr"],
}


@pytest.mark.parametrize("folder", EXPERIMENTS, ids=lambda folder: folder.name)
def test_the_tables_can_be_rebuilt(cli, tmp_path, folder):
    options = OPTIONS.get(folder.name, [])
    assert cli("report", folder / "runs", "--out", "again", "--no-figures", *options).status == 0
    tables = [path for path in (tmp_path / "again").glob("*.md") if path.name != "report.md"]
    assert tables
    for path in tables:
        assert path.read_bytes() == (folder / path.name).read_bytes(), path.name


@pytest.mark.parametrize(("method", "mean", "sd"), [("erm", 72.0, 0.6), ("mixup", 76.9, 0.7)])
def test_the_papers_network_starts_as_the_authors_does(method, mean, sd):
    """The authors' five seeds at step 5,120."""
    (path,) = (tiny.CHECKOUT / "results/curves/runs").glob(f"*/{method}-seed1-*/metrics.csv")
    *_, last = csv.DictReader(path.read_text().splitlines())
    assert last["step"] == "5120"
    assert abs(float(last["accuracy"]) - mean) <= 3 * sd
