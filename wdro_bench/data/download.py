"""Downloading CIFAR: once, verified, and with retries."""

import os
import sys
from pathlib import Path

from wdro_bench.data.dataset import Source
from wdro_bench.data.releases import CIFAR, MIRROR_URL, OFFICIAL_URL
from wdro_bench.errors import UserError, require

RETRIES = 2
STALL_SECONDS = 30.0


def fetch(source: Source) -> None:
    import pooch
    from filelock import FileLock

    if source.mirror:
        require("pyarrow.parquet", "parquet")  # before the download, not after
    url, folder, checksums = _wanted(source)
    pooch.get_logger().setLevel("WARNING")
    store = pooch.create(folder, url, registry=checksums, retry_if_failed=RETRIES)
    downloader = pooch.HTTPDownloader(
        progressbar=sys.stderr.isatty(), chunk_size=1 << 16, timeout=STALL_SECONDS
    )
    try:
        with FileLock(folder / f".{source.name}.lock"):
            for name in checksums:
                if not (folder / name).exists():
                    print(f"Downloading {url}{name} to {folder}")
                    store.fetch(name, downloader=downloader)
                    # It arrives readable by its owner alone, which would spoil a shared folder.
                    (folder / name).chmod(folder.stat().st_mode & 0o666)
    except (OSError, ValueError) as error:
        raise UserError(
            f"cannot download {source.name}: {_cause(error, folder)}.\n{by_hand(source)}"
        ) from error


def by_hand(source: Source) -> str:
    """Which file to put where."""
    url, folder, checksums = _wanted(source)
    files = " and ".join(url + name for name in checksums)
    other = "the official host with dataset.mirror=false"
    if not source.mirror:
        other = "the mirror with dataset.mirror=true"
    return f"Put {files} in {folder}, or set data_dir to a folder that has it, or try {other}."


def _wanted(source: Source) -> tuple[str, Path, dict[str, str]]:
    """The address that the files' names follow, their folder here, and their checksums."""
    cifar = CIFAR[source.name]
    own_host = os.environ.get("WDRO_BENCH_DATA_URL", "").rstrip("/")
    if source.mirror:
        mirror = cifar.mirror
        route = f"datasets/{mirror.repository}/resolve/{mirror.revision}/{mirror.folder}"
        return f"{own_host or MIRROR_URL}/{route}/", source.folder / source.name, dict(mirror.files)
    checksums = {cifar.binary.archive: f"md5:{cifar.binary.archive_md5}"}
    return f"{own_host or OFFICIAL_URL}/", source.folder, checksums


def _cause(error: OSError | ValueError, folder: Path) -> str:
    from requests import exceptions

    match error:
        case exceptions.HTTPError(response=response) if response is not None:
            return f"the server answered {response.status_code} {response.reason}"
        case exceptions.SSLError():
            return "the TLS connection failed (REQUESTS_CA_BUNDLE names a proxy's certificate)"
        case exceptions.ChunkedEncodingError():
            return "the transfer was cut off"
        case exceptions.ConnectionError() | exceptions.Timeout():
            return "the server cannot be reached, or stopped answering"
        case exceptions.RequestException():
            return str(error).rstrip(".")
        case OSError():
            return f"{folder} cannot be written ({error.strerror or error})"
    return "the file that arrived has the wrong checksum"
