"""`wdro-bench theory`: the numbers that the theorems predict, and the files it writes."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from wdro_bench.theory.consistency import POPULATION, excess, minimiser
from wdro_bench.theory.rates import SMOOTHNESS

# Means of 400 samples at n = 64, 256, 1024 and 4096 from an independent program, then the slope.
EXPECTED_EXCESS = {
    ("excess worst-case risk", "ERM"): (4.31e-2, 1.69e-2, 7.13e-3, 3.06e-3, -0.64),
    ("excess worst-case risk", "eq. (7)"): (1.81e-2, 5.17e-3, 1.54e-3, 4.35e-4, -0.89),
    ("excess worst-case risk", "eq. (8), β = α²"): (5.53e-3, 8.15e-4, 1.48e-4, 4.23e-5, -1.18),
    ("excess worst-case risk", "eq. (8), β = 0.3"): (7.25e-2, 8.11e-2, 8.32e-2, 8.26e-2, 0.03),
    ("excess risk", "ERM"): (1.30e-3, 3.21e-4, 8.13e-5, 2.07e-5, -1.00),
    ("excess risk", "eq. (7)"): (3.34e-3, 1.90e-3, 1.17e-3, 7.61e-4, -0.35),
    ("excess risk", "eq. (8), β = α²"): (2.44e-2, 8.96e-3, 3.64e-3, 1.66e-3, -0.65),
    ("excess risk", "eq. (8), β = 0.3"): (9.10e-2, 8.68e-2, 8.28e-2, 7.98e-2, -0.03),
}


def run_check(cli, check, *words, out="report/theory"):
    status, printed, _ = cli("theory", check, *words)
    assert status == 0
    stem = Path(out, check)
    rows = pd.read_csv(stem.with_suffix(".csv"))
    slope = f"{rows.slope.iloc[-1]:.2f}"
    assert slope in printed
    assert f"| {slope} |" in stem.with_suffix(".md").read_text(encoding="utf-8")
    assert stem.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
    assert stem.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
    return rows


def test_rates_have_the_predicted_slopes_and_obey_theorem_1(cli):
    rows = run_check(cli, "rates")
    for p in (2, 4):
        slopes = rows[rows.p == p].groupby("estimate", sort=False).slope.first()
        assert slopes.tolist() == pytest.approx([1, 2, 1, 1.49, 2], abs=0.02)
    first_order = rows[rows.estimate == "eq. (7)"]
    assert len(first_order) == 12
    assert (first_order.error <= SMOOTHNESS * first_order.radius**2 / 2).all()
    assert (rows.certified == (rows.p == 2)).all()


def test_consistency_matches_an_independent_simulation(cli):
    series = run_check(cli, "consistency").groupby(["measure", "learner"])
    for key, (*means, slope) in EXPECTED_EXCESS.items():
        assert series.get_group(key)["mean"].tolist() == pytest.approx(means, rel=0.25)
        assert series.get_group(key).slope.iloc[0] == pytest.approx(slope, abs=0.1)


def test_options_reach_the_checks(cli):
    rows = run_check(cli, "rates", "--p", "inf", "--radii", 0.01, 0.1, "--out", "é a", out="é a")
    assert (set(rows.p), set(rows.radius)) == ({np.inf}, {0.1, 0.01})
    small = ("consistency", "--sizes", 10, 20, "--trials", 3, "--seed")
    first, again, other = (run_check(cli, *small, seed) for seed in (0, 0, 1))
    assert (set(first.n), set(first.trials)) == ({10, 20}, {3})
    assert first["mean"].tolist() == again["mean"].tolist() != other["mean"].tolist()


def test_out_expands_the_home_folder(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    run_check(cli, "consistency", "--sizes", 10, 20, "--trials", 3, "--out=~/here", out="home/here")


def test_worked_population_values():
    exact = minimiser(partial(POPULATION.worst_case, radius=0.2))
    first_order = minimiser(partial(POPULATION.first_order, radius=0.2))
    erm = minimiser(POPULATION.risk)
    found = [
        exact,
        POPULATION.worst_case(exact, 0.2),
        first_order,
        excess("excess worst-case risk", first_order, 0.2),
        excess("excess worst-case risk", erm, 0.2),
        excess("excess risk", first_order, 0.2),
    ]
    expected = [0.8822760, 0.31728754, 0.9385383, 0.002091603, 0.009345107, 0.001259179]
    assert np.ravel(found) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "CHECK"),
        ("rate", "Did you mean 'rates'?"),
        ("rates --trials 3", "--trials belongs to 'theory consistency'"),
        ("rates --p 1", "p must be"),
        ("rates --radii 0.1 0.1", "radii must"),
        ("rates --radii 0.1 1e-9", "too coarse"),
        ("rates --radii 0.1 1e300", "radii must"),
        ("rates --out taken", "is a file"),
        ("rates --out taken/below", "taken is a file"),
        ("consistency --sizes 64", "sizes must"),
        ("consistency --trials 1", "trials must"),
    ],
)
def test_mistakes_exit_with_the_cause_and_write_nothing(cli, words, message):
    Path("taken").touch()
    status, _, err = cli("theory", *words.split())
    assert status == 2
    assert message in err
    assert not Path("report").exists()


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "wdro_bench", "theory", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert "wdro-bench theory rates" in done.stdout
    assert "numpy" not in done.stderr
