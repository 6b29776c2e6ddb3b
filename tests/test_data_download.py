"""Downloads, against a server on this machine that misbehaves to order."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from test_data_cifar import TinyCifar

from wdro_bench.data import Source, describe, download, load
from wdro_bench.data.releases import CIFAR
from wdro_bench.errors import UserError

SOURCE = Source("cifar10")
FAULTS = {
    "cut": "cut off",
    "wrong": "wrong checksum",
    "busy": "503",
    "stall": "stopped answering",
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        fault = server.faults.pop(0) if server.faults else None
        content = server.files[self.path]
        if fault == "busy":
            self.send_error(503)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        half = content[: len(content) // 2]
        self.wfile.write({"cut": half, "stall": half, "wrong": content[::-1]}.get(fault, content))
        if fault == "stall":
            self.rfile.read()  # until the client gives up

    def log_message(self, *arguments):
        pass


@pytest.fixture
def tiny(monkeypatch, tmp_path):
    return TinyCifar("cifar10", monkeypatch, tmp_path)


@pytest.fixture
def server(tiny, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {"/cifar-10-binary.tar.gz": tiny.archive}
        server.requests, server.faults = [], []
        monkeypatch.setenv("WDRO_BENCH_DATA_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
        monkeypatch.setattr(download, "STALL_SECONDS", 0.4)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_is_retried(tiny, server, fault):
    server.faults = [fault]
    tiny.check(SOURCE)
    assert len(server.requests) == 2


@pytest.mark.parametrize(("fault", "cause"), FAULTS.items())
def test_a_lasting_fault_says_which_file_to_put_where(server, fault, cause):
    server.faults = [fault] * 9
    with pytest.raises(UserError, match=cause) as refusal:
        load(SOURCE)
    _, fix = str(refusal.value).splitlines()
    assert f"/cifar-10-binary.tar.gz in {SOURCE.folder}" in fix
    assert "dataset.mirror=true" in fix
    assert [file.name for file in SOURCE.folder.iterdir() if file.suffix != ".lock"] == []


def test_a_tls_error_is_named(server, monkeypatch):
    def answer_without_tls(handler):
        handler.request.recv(4096)
        handler.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n")

    monkeypatch.setattr(Handler, "handle", answer_without_tls)
    monkeypatch.setenv("WDRO_BENCH_DATA_URL", f"https://127.0.0.1:{server.server_port}")
    with pytest.raises(UserError, match=r"TLS.*\nPut "):
        load(SOURCE)


def test_four_runs_on_an_empty_folder_download_once(tiny, server, monkeypatch):
    answer = Handler.do_GET
    monkeypatch.setattr(Handler, "do_GET", lambda handler: time.sleep(0.1) or answer(handler))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(tiny.check, [SOURCE] * 4))
    assert len(server.requests) == 1


def test_a_download_is_as_readable_as_its_folder(server):
    SOURCE.folder.mkdir()
    SOURCE.folder.chmod(0o750)
    load(SOURCE)
    assert (SOURCE.folder / "cifar-10-binary.tar.gz").stat().st_mode & 0o777 == 0o640


def test_an_unwritable_folder_is_named(server, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="cannot be written"):
        load(Source("cifar10", tmp_path / "file/data"))


def test_the_mirror_is_used_only_when_asked_for(tiny, server):
    route = f"/datasets/uoft-cs/cifar10/resolve/{CIFAR['cifar10'].mirror.revision}/plain_text/"
    mirrored = {route + name: content for name, content in tiny.mirror(tiny.images).items()}
    server.files |= mirrored
    describe(SOURCE)
    assert server.requests == []
    tiny.check(Source("cifar10", mirror=True))
    assert server.requests == list(mirrored)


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
