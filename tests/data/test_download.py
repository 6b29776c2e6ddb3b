"""Downloads, against a server on this machine that misbehaves to order."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from hashlib import md5
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tests.data.test_cifar import TinyCifar, checksums, tar
from wdro_bench.data import Source, describe, load
from wdro_bench.data.cifar import download, transfer
from wdro_bench.data.cifar.releases import CIFAR
from wdro_bench.errors import UserError

SOURCE = Source("cifar10")
ARCHIVE = "/cifar-10-binary.tar.gz"
ROUTE = f"/datasets/uoft-cs/cifar10/resolve/{CIFAR['cifar10'].mirror.revision}/plain_text/"
FAULTS = {
    "cut": "cut off",
    "wrong": "wrong checksum",
    "busy": "503",
    "stall": "stopped answering",
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, self.path.removeprefix("/moved")
        if path not in server.files:
            self.send_error(404)
        elif path == self.path:  # as Hugging Face sends its clients on to its storage
            self.send_response(302)
            self.send_header("Location", f"/moved{path}")
            self.end_headers()
        else:
            server.requests.append(path)
            self.send_file(server.files[path], server.faults.pop(0) if server.faults else None)

    def send_file(self, content, fault):
        if fault == "busy":
            self.send_error(503)
            return
        start, size = 0, len(content)
        if self.server.ranges and "Range" in self.headers:
            start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            self.server.resumed.append(start)
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{size - 1}/{size}")
        self.send_header("Content-Length", str(size - start))
        self.end_headers()
        content = content[start:]
        part = content[: size // 2]
        self.wfile.write({"cut": part, "stall": part, "wrong": content[::-1]}.get(fault, content))
        if fault == "stall":
            self.rfile.read()  # until the client gives up

    def log_message(self, *arguments):
        pass


@pytest.fixture
def tiny(monkeypatch, tmp_path):
    return TinyCifar("cifar10", monkeypatch, tmp_path)


@pytest.fixture
def server(tiny, monkeypatch):
    """Stands in for both hosts. It has the archive, and no parquet files until it is given some."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {ARCHIVE: tiny.archive}
        server.requests, server.faults, server.resumed, server.ranges = [], [], [], True
        server.handle_error = lambda request, address: None  # a client may hang up
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.delenv("WDRO_BENCH_DATA_URL")
        monkeypatch.setattr(download, "MIRROR_URL", server.url)
        monkeypatch.setattr(download, "OFFICIAL_URL", server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def long_archive(tiny, server, monkeypatch):
    """Long enough for some of it to be on disk when it is cut."""
    archive = tar(tiny.binary | {"filler": np.random.default_rng(0).bytes(2_500_000)})
    binary = replace(CIFAR["cifar10"].binary, archive_md5=md5(archive).hexdigest())
    monkeypatch.setitem(CIFAR, "cifar10", replace(CIFAR["cifar10"], binary=binary))
    server.files[ARCHIVE] = archive


def offer(server, files):
    server.files |= {ROUTE + name: content for name, content in files.items()}
    return [ROUTE + name for name in files]


def kept():
    return sorted(file.name for file in SOURCE.folder.iterdir() if file.suffix != ".lock")


def test_hugging_face_comes_first_and_planning_downloads_nothing(tiny, server, cli):
    parquet = offer(server, tiny.mirror(tiny.images))
    planned = describe(SOURCE)
    assert cli("train", "dataset.mirror=false", "train_size=all", "--dry-run").status == 0
    assert server.requests == []
    tiny.check(SOURCE)
    assert load(SOURCE).record == planned
    assert server.requests == parquet
    assert kept() == ["cifar10"]


@pytest.mark.parametrize("harm", ["other pixels", "not parquet", "checksum", "half", "down"])
def test_the_official_host_is_next(tiny, server, monkeypatch, capsys, harm):
    files = tiny.mirror(tiny.images ^ (harm == "other pixels"))
    if harm in ("not parquet", "checksum"):
        files = dict.fromkeys(files, b"<html>")
    if harm == "not parquet":
        CIFAR["cifar10"].mirror.files.update(checksums(files))
    if harm == "half":
        files.popitem()
    if harm == "down":
        server.faults = ["busy"] * 3
    offer(server, files)
    tiny.check(SOURCE)
    assert kept() == [ARCHIVE[1:]]
    assert "From Hugging Face: " in capsys.readouterr().err


def test_other_pixels_are_taken_only_on_request(tiny, server, cli):
    offer(server, tiny.mirror(tiny.images ^ 1))
    del server.files[ARCHIVE]
    status, _, err = cli("data")
    assert status == 2
    assert re.search("not the official ones.*dataset.mirror=true.* host: .* 404", err)
    assert describe(SOURCE).official
    status, out, _ = cli("data", "dataset.mirror=true")
    assert status == 0 and "NOT the official release" in out


def test_asking_for_the_mirror_leaves_out_the_official_host(server, cli):
    status, _, err = cli("data", "dataset.mirror=true")
    assert status == 2 and re.search(r"Put .*\.parquet in .*dataset.mirror=false", err)
    assert server.requests == []


@pytest.mark.parametrize("has_parquet", [False, True])
def test_a_site_replaces_both_hosts(tiny, server, monkeypatch, has_parquet):
    wanted = offer(server, tiny.mirror(tiny.images)) if has_parquet else [ARCHIVE]
    monkeypatch.setenv("WDRO_BENCH_DATA_URL", f"{server.url}/")
    monkeypatch.setattr(download, "MIRROR_URL", f"{server.url}/elsewhere")
    monkeypatch.setattr(download, "OFFICIAL_URL", f"{server.url}/elsewhere")
    tiny.check(SOURCE)
    assert server.requests == wanted


@pytest.mark.parametrize(("fault", "cause"), FAULTS.items())
def test_a_fault_is_retried_and_then_named(tiny, server, monkeypatch, fault, cause):
    if fault == "stall":
        monkeypatch.setattr(transfer, "STALL_SECONDS", 0.4)
    monkeypatch.setattr(download, "OFFICIAL_RETRIES", 1)
    server.faults = [fault] * 3
    with pytest.raises(UserError, match=cause) as refusal:
        load(SOURCE)
    _, fix = str(refusal.value).splitlines()
    assert f"{ARCHIVE} in {SOURCE.folder}" in fix
    assert kept() == [".cifar10.download"]
    tiny.check(SOURCE)
    assert len(server.requests) == 4


def test_a_cut_transfer_goes_on_where_it_stopped_and_says_so(server, long_archive, cli):
    server.faults = ["cut"] * 99  # no answer has more than half of the file
    status, out, err = cli("data")
    assert status == 0 and "(the official release)" in out
    assert server.resumed == sorted(set(server.resumed)) != []
    for line in ("  0.5 MB of 2.6\n", "was cut off.\n", "(try 2 of 6)\n", "  2.6 MB of 2.6\n"):
        assert line in err


def test_the_next_command_goes_on_too(tiny, server, long_archive, monkeypatch):
    monkeypatch.setattr(download, "OFFICIAL_RETRIES", 0)
    server.faults = ["cut"]
    with pytest.raises(UserError, match="cut off"):
        load(SOURCE)
    tiny.check(SOURCE)
    assert len(server.resumed) == 1 and kept() == [ARCHIVE[1:]]


def test_a_server_without_ranges_is_asked_for_the_whole_file_again(tiny, server, long_archive):
    server.faults, server.ranges = ["cut"], False
    tiny.check(SOURCE)


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", None])
@pytest.mark.parametrize("bundle", ["absent.pem", "empty.pem"])
def test_a_tls_error_names_the_bundle_at_once(server, monkeypatch, cli, variable, bundle):
    def answer_without_tls(handler):
        handler.request.recv(4096)
        handler.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n")

    monkeypatch.setattr(Handler, "handle", answer_without_tls)
    monkeypatch.setenv("WDRO_BENCH_DATA_URL", server.url.replace("http", "https"))
    Path("empty.pem").touch()
    for name in "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE":
        monkeypatch.setenv(name, bundle if name == variable else "")
    status, _, err = cli("data")
    assert status == 2
    assert (f"{variable}={bundle}" if variable else "set REQUESTS_CA_BUNDLE") in err
    assert "cannot be written" not in err and "(try" not in err


@pytest.mark.parametrize("has_parquet", [False, True])
def test_four_runs_on_an_empty_folder_download_once(tiny, server, monkeypatch, has_parquet):
    wanted = offer(server, tiny.mirror(tiny.images)) if has_parquet else [ARCHIVE]
    answer = Handler.do_GET
    monkeypatch.setattr(Handler, "do_GET", lambda handler: time.sleep(0.03) or answer(handler))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(tiny.check, [SOURCE] * 4))
    assert server.requests == wanted


def test_a_download_is_as_readable_as_its_folder(server):
    SOURCE.folder.mkdir()
    SOURCE.folder.chmod(0o750)
    load(SOURCE)
    assert (SOURCE.folder / "cifar-10-binary.tar.gz").stat().st_mode & 0o777 == 0o640


def test_an_unwritable_folder_is_named(server, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="cannot be written"):
        load(Source("cifar10", tmp_path / "file/data"))


def test_the_command_downloads_verifies_and_describes(server, cli, tmp_path):
    status, out, _ = cli("data", "CIFAR-10", "shapes", "data_dir=my data")
    archive = tmp_path / "my data/cifar-10-binary.tar.gz"
    assert status == 0
    for fact in (f"'{archive}'", "(the official release)", "5,000 images, 500 per class"):
        assert fact in out
    archive.write_bytes(b"<html>Please log in</html>")
    status, _, err = cli("data", "data_dir=my data")
    assert status == 2
    assert f"{archive} is damaged" in err
