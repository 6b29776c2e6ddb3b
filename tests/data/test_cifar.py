"""CIFAR in each of its forms, on a tiny stand-in whose checksums replace the real ones."""

import hashlib
import io
import os
import pickle
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from PIL import Image
from pyarrow import parquet

from wdro_bench.data import Source, cache, describe, load
from wdro_bench.data.cifar import formats, order
from wdro_bench.data.cifar.corrupted import load_corrupted
from wdro_bench.data.cifar.releases import CIFAR
from wdro_bench.data.dataset import fingerprint
from wdro_bench.errors import UserError

REAL = (
    os.environ.get("WDRO_BENCH_TEST_CIFAR") and Path(os.environ["WDRO_BENCH_TEST_CIFAR"]).resolve()
)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def encoded(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


def checksums(files):
    return {Path(name).name: hashlib.sha256(data).hexdigest() for name, data in files.items()}


class TinyCifar:
    def __init__(self, name, monkeypatch, tmp_path):
        self.name, self.monkeypatch, real = name, monkeypatch, CIFAR[name]
        random = np.random.default_rng(0)
        self.images = random.integers(256, size=(24, 32, 32, 3), dtype=np.uint8)
        self.labels = random.integers(real.record.classes, size=24)
        self.train = self.images[:20], self.labels[:20]
        self.test = self.images[20:], self.labels[20:]
        batches = [*np.split(np.arange(20), len(real.binary.files) - 1), np.arange(20, 24)]
        self.binary, self.python = (
            {
                f"{release.folder}/{file}": encode(rows)
                for file, rows in zip(release.files, batches, strict=True)
            }
            for release, encode in ((real.binary, self._binary), (real.python, self._pickle))
        )
        self.archive = tar(self.binary)
        official = {"fingerprint": fingerprint(*self.train, *self.test)}
        tiny = replace(
            real,
            record=real.record.model_copy(update=official | {"train_images": 20, "test_images": 4}),
            binary=replace(
                real.binary,
                files=checksums(self.binary),
                archive_md5=hashlib.md5(self.archive).hexdigest(),
            ),
            python=replace(real.python, files=checksums(self.python)),
        )
        monkeypatch.setitem(CIFAR, name, tiny)
        monkeypatch.setattr(cache, "user_cache", lambda: tmp_path / "cache")
        monkeypatch.setattr(order, "RANKS", tmp_path / "ranks.npz")
        parts = {f"{name}_train": self.train, f"{name}_test": self.test}
        np.savez(order.RANKS, **{key: np.argsort(order.by_content(p)) for key, p in parts.items()})

    def _planes(self, row):
        return b"".join(self.images[row, :, :, channel].tobytes() for channel in range(3))

    def _binary(self, rows):
        coarse = b"\x07" if self.name == "cifar100" else b""
        return b"".join(coarse + bytes([self.labels[row]]) + self._planes(row) for row in rows)

    def _pickle(self, rows):
        key = b"fine_labels" if self.name == "cifar100" else b"labels"
        pixels = np.array([list(self._planes(row)) for row in rows], np.uint8)
        return pickle.dumps({b"data": pixels, key: self.labels[rows].tolist()}, protocol=3)

    def mirror(self, images):
        """Parquet files of `images` in a shuffled order, made the mirror's."""
        cifar, files = CIFAR[self.name], {}
        shuffled = np.random.default_rng(1).permutation(20), np.array([22, 20, 23, 21])
        for file, rows in zip(cifar.mirror.files, shuffled, strict=True):
            cells = [
                {"bytes": encoded(lambda to, x=x: Image.fromarray(x).save(to, "png")), "path": ""}
                for x in images[rows]
            ]
            label = "fine_label" if self.name == "cifar100" else "label"
            table = pyarrow.table({"img": cells, label: self.labels[rows]})
            files[file] = encoded(lambda to, table=table: parquet.write_table(table, to))
        mirror = replace(cifar.mirror, files=checksums(files))
        self.monkeypatch.setitem(CIFAR, self.name, replace(cifar, mirror=mirror))
        return files

    def check(self, source):
        data = load(source)
        assert np.array_equal(np.concatenate([data.train_images, data.test_images]), self.images)
        assert [*data.train_labels, *data.test_labels] == [*self.labels]
        assert data.train_images.flags.carray and data.test_images.flags.carray
        assert data.record == describe(source) == CIFAR[self.name].record


@pytest.fixture(params=list(CIFAR))
def tiny(request, monkeypatch, tmp_path):
    return TinyCifar(request.param, monkeypatch, tmp_path)


@pytest.mark.parametrize("release", ["binary", "python"])
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("named_itself", [False, True])
def test_every_official_form_gives_the_same_images(tiny, tmp_path, release, packed, named_itself):
    names, files = getattr(CIFAR[tiny.name], release), getattr(tiny, release)
    folder = tmp_path / "my dätä [1]"
    write(folder, {names.archive: tar(dict(reversed(files.items())))} if packed else files)
    before = set(folder.rglob("*"))
    itself = folder / (names.archive if packed else names.folder)
    for _ in ("first", "cached"):
        tiny.check(Source(tiny.name, itself if named_itself else folder))
    assert set(folder.rglob("*")) == before


@pytest.mark.parametrize(
    "inside", ["", "{name}", "{name}/{0.folder}", "{hub}/{0.revision}/{0.folder}"]
)
def test_parquet_is_put_back_in_the_official_order(tiny, tmp_path, inside):
    hub = f"datasets--uoft-cs--{tiny.name}/snapshots"
    inside = inside.format(CIFAR[tiny.name].mirror, name=tiny.name, hub=hub)
    write(tmp_path / inside, tiny.mirror(tiny.images))
    tiny.check(Source(tiny.name, tmp_path))


def test_a_mirror_with_other_pixels_is_not_called_official(tiny, tmp_path, capsys):
    write(tmp_path, tiny.mirror(tiny.images ^ 1))
    source = Source(tiny.name, tmp_path)
    assert describe(source).official is False
    assert describe(source) == load(source).record
    assert "differ from the official" in capsys.readouterr().err
    write(tmp_path, tiny.python)
    tiny.check(source)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("harm", ["flipped", "short", "missing"])
def test_a_damaged_file_is_named(tiny, tmp_path, harm, packed):
    files = dict(tiny.binary)
    name, content = files.popitem()
    if harm != "missing":
        files[name] = content[:-1] + (bytes([content[-1] ^ 1]) if harm == "flipped" else b"")
    write(tmp_path, {CIFAR[tiny.name].binary.archive: tar(files)} if packed else files)
    with pytest.raises(UserError, match=f"{Path(name).name} is (damaged|missing)"):
        load(Source(tiny.name, tmp_path))


@pytest.mark.parametrize("kept", [0, 5, 30_000])
def test_an_archive_cut_off_after_it_was_cached_is_refused(tiny, tmp_path, kept):
    name, source = CIFAR[tiny.name].binary.archive, Source(tiny.name, tmp_path)
    write(tmp_path, {name: tiny.archive})
    load(source)
    write(tmp_path, {name: tiny.archive[:kept]})
    with pytest.raises(UserError, match=f"{name} is damaged"):
        load(source)


def test_an_archive_writes_nothing(tiny, tmp_path):
    strays = {"../escaped": b"", str(tmp_path / "escaped"): b""}
    write(tmp_path / "in", {CIFAR[tiny.name].binary.archive: tar(strays | tiny.binary)})
    tiny.check(Source(tiny.name, tmp_path / "in"))
    assert not list(tmp_path.rglob("escaped"))


def test_a_pickle_runs_no_code(tiny, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    batch = pickle.loads(tiny.python.popitem()[1]) | {b"extra": MakesAFolder()}
    images, _ = formats.from_pickle(pickle.dumps(batch, protocol=3), CIFAR[tiny.name])
    assert np.array_equal(images, tiny.test[0])
    assert not (tmp_path / "ran").exists()


def test_absent_data_is_described_but_not_loaded(tmp_path):
    source = Source("cifar10")
    assert describe(source).official
    with pytest.raises(UserError, match=r"Put .*cifar-10-binary.tar.gz in .*data_dir"):
        load(replace(source, download=False))
    assert not source.folder.exists()


@pytest.fixture
def corrupted(tiny, tmp_path):
    write(tmp_path, tiny.binary)
    folder = tmp_path / f"CIFAR-{tiny.name[5:]}-C"
    folder.mkdir()
    np.save(folder / "fog.npy", np.concatenate([tiny.test[0] // k for k in range(1, 6)]))
    np.save(folder / "labels.npy", np.concatenate([tiny.test[1]] * 5).astype(np.uint8))
    return folder


def test_each_severity_is_its_own_block(tiny, corrupted):
    for severity in range(1, 6):
        images = load_corrupted(Source(tiny.name, corrupted.parent), "fog", severity, tiny.test[1])
        assert np.array_equal(images, tiny.test[0] // severity)
        assert images.flags.carray


def test_wrong_corruption_files_and_names_are_refused(tiny, corrupted):
    def refused(message, corruption="fog", severity=1, source=None):
        with pytest.raises(UserError, match=message):
            source = source or Source(tiny.name, corrupted.parent)
            load_corrupted(source, corruption, severity, tiny.test[1])

    np.save(corrupted / "snow.npy", tiny.test[0])
    write(corrupted, {"frost.npy": (corrupted / "fog.npy").read_bytes()[:-9]})
    refused("snow.npy has shape", "snow")
    refused("frost.npy is damaged", "frost")
    refused("contrast.npy is missing", "contrast")
    refused("Did you mean 'fog'", "fogg")
    refused("not 0", severity=0)
    refused("not shapes", source=Source("shapes"))
    refused("zenodo", source=Source(tiny.name, corrupted / "else/where"))
    np.save(corrupted / "labels.npy", np.load(corrupted / "labels.npy")[::-1])
    refused("does not match the test labels")


@pytest.mark.skipif(not REAL, reason="WDRO_BENCH_TEST_CIFAR names no folder with real CIFAR")
@pytest.mark.parametrize("name", CIFAR)
@pytest.mark.parametrize("release", ["binary", "python"])
def test_the_real_releases_are_as_recorded(name, release):
    folder = REAL / getattr(CIFAR[name], release).folder
    if not folder.is_dir():
        pytest.skip(f"{folder} is absent")
    data = load(Source(name, folder, download=False))
    assert data.record == CIFAR[name].record
    if release == "binary":
        assert data.class_names == tuple(max(folder.glob("*.txt")).read_text().split())
        train, test = (data.train_images, data.train_labels), (data.test_images, data.test_labels)
        backwards = ((images[::-1], labels[::-1]) for images, labels in (train, test))
        train, test = order.restore(name, *backwards)
        assert fingerprint(*train, *test) == data.record.fingerprint
