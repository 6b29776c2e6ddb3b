"""Bringing files over HTTP. pooch verifies and retries; gdown goes on where a transfer stopped."""

import itertools
import os
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path

import gdown
import pooch
from requests import exceptions

from wdro_bench.durations import duration

STALL_SECONDS, REPORT_SECONDS = 30.0, 15.0


class TransferError(Exception):
    """Its text is the cause, as a clause."""


class _PassingError(TransferError, ValueError):
    """pooch tries again after a ValueError."""


def bring(url: str, checksum: str, folder: Path, retries: int) -> None:
    """Puts the verified file in `folder`, where part of it may be left from an earlier call."""
    name, tries = url.rpartition("/")[2], itertools.count(1)

    def attempt(url: str, to: str, store: pooch.Pooch) -> None:
        number = next(tries)
        _say(f"Downloading {url}" + f" (try {number} of {retries + 1})" * (number > 1))
        _receive(url, folder / f"{name}.partial").replace(to)

    pooch.get_logger().setLevel("WARNING")
    store = pooch.Pooch(folder, "", {name: checksum}, {name: url}, retry_if_failed=retries)
    try:
        store.fetch(name, downloader=attempt)
    except TransferError:
        raise
    except ValueError as error:
        raise TransferError("the file that arrived has the wrong checksum") from error


def _receive(url: str, partial: Path) -> Path:
    partial.mkdir(exist_ok=True)
    try:
        gdown.download(
            url,
            str(partial / "file"),
            resume=True,
            timeout=STALL_SECONDS,
            progress=_reporter(),
            quiet=True,
            use_cookies=False,
            user_agent="wdro-bench",
        )
    except (gdown.DownloadError, OSError) as error:
        if isinstance(error, gdown.DownloadError) and not error.__cause__:
            shutil.rmtree(partial)  # the server cannot add to it
        failure = _failure(error)
        _say(f"  Stopped: {failure}.")
        raise failure from error
    return partial / "file"


def _failure(error: Exception) -> TransferError:
    match error:
        case exceptions.HTTPError(response=response) if response is not None:
            busy = response.status_code >= 500 or response.status_code in (408, 429)
            kind = _PassingError if busy else TransferError
            return kind(f"the server answered {response.status_code} {response.reason}")
        case exceptions.SSLError():
            return TransferError(f"the TLS connection failed ({_certificates()})")
        case gdown.DownloadError():
            return _PassingError("the transfer was cut off")
        case exceptions.ConnectionError() | exceptions.Timeout():
            return _PassingError("the server cannot be reached, or stopped answering")
        case OSError(errno=int(), strerror=cause):
            return TransferError(f"{error.filename or 'the file'} cannot be written ({cause})")
        case OSError() if "CA certificate bundle" in str(error):  # requests gives it no class
            return TransferError(f"the certificates cannot be found ({_certificates()})")
    return TransferError(str(error).rstrip("."))


def _certificates() -> str:
    for variable in "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE":
        if bundle := os.environ.get(variable):
            return f"correct or unset {variable}={bundle}"
    return "behind a proxy, set REQUESTS_CA_BUNDLE to its certificate"


def _reporter() -> Callable[[int, int | None], None]:
    """Whole lines, which a log shows as well as a terminal does."""
    start: tuple[float, int] | None = None
    due = 0.0

    def report(done: int, total: int | None) -> None:
        nonlocal start, due
        now = time.monotonic()
        began, initial = start = start or (now, done)
        if now >= due or done == total:
            due = now + REPORT_SECONDS
            text = f"  {done / 1e6:.1f} MB" + (f" of {total / 1e6:.1f}" if total else "")
            if total and initial < done < total:
                left = (now - began) * (total - done) / (done - initial)
                text += f", {duration(left)} left"
            _say(text)

    return report


def _say(line: str) -> None:
    print(line, file=sys.stderr)
