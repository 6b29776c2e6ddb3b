"""The written report: its forms, its figures, and its manners in a shared folder."""

import html
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.fake_runs import METHODS, read_table, write_cell, write_gradients, write_run
from wdro_bench.report.figures import drawing, noisy_images
from wdro_bench.report.formats.document import TEMPLATES
from wdro_bench.report.formats.latex import latex_text
from wdro_bench.report.formats.markdown import to_markdown
from wdro_bench.report.formats.table import Column, Table
from wdro_bench.report.formats.terminal import to_terminal

RUNS = Path("runs")
OUT = RUNS / "report"
NAMES = ["=1+1", "_a_b%&#{", "<script>x</script>", r"$\bad{$|*x*", "[γ] é~^", "\x1b[2J\n--"]


@pytest.fixture(scope="module")
def odd_report(cli, tmp_path_factory):
    root = tmp_path_factory.mktemp("odd")
    for size in 100, 200:
        for i, name in enumerate(NAMES):
            for seed in 1, 2:
                accuracy = {0: 70 + i + seed, 0.01: 60 + seed, ("../$x_$", 3, None): 50 + i * seed}
                settings = {"dataset": "shapes", "train_size": size, "model": name * (i == 3)}
                write_gradients(write_run(root, name, seed, accuracy, settings, official=None), 1)
    outcome = cli("report", root)
    assert outcome.status == 0, outcome.err
    assert "\x1b" not in outcome.out
    return root / "report"


def test_names_stay_text_in_the_page_and_in_spreadsheets(odd_report):
    page = (odd_report / "report.html").read_text()
    assert "<script" not in page + (odd_report / "report.md").read_text()
    assert html.escape(NAMES[2]) in page
    for path in odd_report.glob("*.csv"):
        cells = [cell for row in read_table(odd_report, path.stem) for cell in row.values()]
        assert not [cell for cell in cells if cell.startswith("=")]
    assert "'=1+1" in {row["method"] for row in read_table(odd_report, "table2")}


def test_the_page_needs_no_other_file_and_names_no_absolute_path(odd_report):
    page = (odd_report / "report.html").read_text()
    links = re.findall(r'(?:src|href)="(#|data:|[^"]*)', page)
    assert set(links) == {"#", "data:"}
    assert links.count("data:") == len(list(odd_report.glob("*.png"))) == 9
    for path in odd_report.iterdir():
        assert str(odd_report.parent).encode() not in path.read_bytes()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles_and_fits_the_page(odd_report):
    command = ["pdflatex", "-halt-on-error", f"-output-directory={Path.cwd()}", "report.tex"]
    done = subprocess.run(command, cwd=odd_report, stdin=subprocess.DEVNULL, capture_output=True)
    assert done.returncode == 0, done.stdout[-1000:]
    assert b"Overfull" not in done.stdout
    assert b"too large" not in done.stdout


@given(st.text(st.sampled_from("\\|<>&_%$#{}`*\n\r aγ中"), max_size=12))
def test_no_text_breaks_out_of_its_cell(text):
    def table(cell):
        return Table("t", cell + "t", [Column(cell + "c", "label")], [[cell + "x"]], cell + "c")

    def to_html(table):  # the template that the page includes for each table
        return TEMPLATES.get_template("table.html.j2").render(table=table)

    def shape(markdown):
        return re.findall(r"[|\n<`*$]", re.sub(r"\\.", "", markdown))

    assert shape(to_markdown(table(text))) == shape(to_markdown(table("")))
    assert to_html(table(text)).count("<") == to_html(table("")).count("<")
    assert to_terminal(table(text)).count("\n") == to_terminal(table("")).count("\n")
    assert latex_text(text).isascii()
    assert not re.search(r"[&%#_\n]", re.sub(r"\\.", "", latex_text(text)))


@pytest.fixture
def drawn(monkeypatch):
    """The matplotlib figures of a report, in order."""
    figures = []
    for module in drawing, noisy_images:
        monkeypatch.setattr(module, "figure_files", lambda f: figures.append(f) or {"png": b""})
    return figures


def test_figures_draw_the_runs_numbers(cli, drawn):
    stored = {}
    for size in 2500, 5000, 50000:
        for i, method in enumerate(METHODS):
            folders = write_cell(
                RUNS, method, [70 + i, 72 + i], [size / 1000, 60], {"train_size": size}
            )
            for folder in folders:
                write_gradients(folder, size / (1 + i), images=2000)
            stored[size, method] = [dict(np.load(folder.gradients)) for folder in folders]
    outcome = cli("report")
    assert "Figure 1 is left out" in outcome.out
    boxes, histograms, _, _, learning, by_level, by_size = drawn

    wdro_last = boxes.axes[0].patches[19]
    pooled = np.concatenate([run["training_norms"][-1] for run in stored[5000, "wdro"]])
    edges = wdro_last.get_y(), wdro_last.get_y() + wdro_last.get_height()
    assert 10 ** np.array(edges) == pytest.approx(np.percentile(pooled, [25, 75]))

    x, density = histograms.axes[1].lines[1].get_data()
    c2 = np.concatenate([run["final_norms"][~run["robust"]] for run in stored[5000, "mixup"]])
    assert density == pytest.approx(stats.gaussian_kde(np.log10(c2))(x), abs=0.02)

    assert learning.axes[0].lines[1].get_xydata()[0] == pytest.approx([10240, 0.6 * 72])
    assert by_level.axes[2].lines[3].get_xydata().tolist() == [[0, 74], [1, 55]]
    band = by_level.axes[2].collections[3].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == pytest.approx((55 - 50**0.5, 74 + 2**0.5))
    assert by_size.axes[1].lines[0].get_xydata().tolist() == [
        [2500, 31.25],
        [5000, 32.5],
        [50000, 55],
    ]


def test_figure1_shows_the_levels_that_were_tested(cli, drawn):
    write_run(RUNS, "erm", 1, {0: 50, 0.2: 20}, {"dataset": "shapes"}, official=None)
    cli("report")
    clean, noisy = drawn[0].axes[:2]
    assert (clean.get_title(), noisy.get_title()) == ("Clean", "20% noise")
    changed = clean.images[0].get_array() != noisy.images[0].get_array()
    assert changed.mean() == pytest.approx(0.2, abs=0.04)


def test_paused_runs_give_curves_and_no_table(cli):
    write_run(RUNS, "erm", 1, {0: 50}, step=30720)
    assert cli("report").status == 0
    assert (OUT / "learning_curves.pdf").exists()
    assert not (OUT / "table2.csv").exists()


def test_rebuilding_gives_the_same_bytes_without_torch():
    for method in "erm", "wdro":
        for folder in write_cell(RUNS, method, [70, 72], [60, 61], {"dataset": "shapes"}):
            write_gradients(folder, 1)
    script = "import sys, wdro_bench.cli as c; sys.exit(c.main() or 'torch' in sys.modules)"
    for out in "first", "second":
        subprocess.run([sys.executable, "-c", script, "report", "--out", out], check=True)
    first, second = (
        {p.name: p.read_bytes() for p in Path(d).iterdir()} for d in ("first", "second")
    )
    assert "figure1.pdf" in first
    assert first == second


def test_rebuilding_removes_only_its_own_stale_files(cli):
    write_run(RUNS, "erm", 1, {0: 50, 0.01: 40, ("blur", 1, None): 30})
    cli("report", "--no-figures")
    (OUT / "notes.md").write_text("mine")
    (OUT / "accuracy_blur.tex").write_text("edited")
    cli("report", "--no-figures", "shift=salt_pepper")
    assert [path.name for path in OUT.glob("accuracy_blur*")] == ["accuracy_blur.tex"]
    assert (OUT / "notes.md").read_text() == "mine"


def test_a_users_file_is_not_overwritten(cli):
    write_run(RUNS, "erm", 1, {0: 50})
    Path("report.tex").write_text("my paper")
    outcome = cli("report", "--no-figures", "--out", ".")
    assert (outcome.status, Path("report.tex").read_text()) == (2, "my paper")
    assert "report.tex" in outcome.err


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "wdro_bench", "report", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--no-figures" in done.stdout
    assert not re.search(r"numpy|pydantic|jinja2", done.stderr)
