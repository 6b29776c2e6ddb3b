"""Downloading CIFAR, once: from Hugging Face, which is quick, or else from the official host."""

import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from wdro_bench.config.source import Source
from wdro_bench.data.cifar.releases import CIFAR, MIRROR_URL, OFFICIAL_URL
from wdro_bench.data.dataset import Dataset
from wdro_bench.data.memory import MemoryShortError
from wdro_bench.errors import UserError

MIRROR_RETRIES, OFFICIAL_RETRIES = 2, 5
"""The official host is slow enough to be cut off often, and nothing comes after it."""


@dataclass(frozen=True)
class Offer:
    """The files that one host has, and the folder that they go to."""

    host: str
    url: str
    checksums: dict[str, str]
    folder: Path
    retries: int
    unproven: bool = False
    """Whether the checksums leave open that these are the official images."""


def fetch(source: Source, decode: Callable[[Path], Dataset]) -> Dataset | None:
    """`decode` reads a folder of parquet files. Returns its result, if those files were kept."""
    from filelock import FileLock

    from wdro_bench.data.cifar.transfer import TransferError, bring

    # No run looks here, so none can plan with files that are then turned down.
    staging = source.folder / f".{source.name}.download"
    offers, failures = _offers(source), []
    try:
        with FileLock(source.folder / f".{source.name}.lock"):
            if any(all((o.folder / name).is_file() for name in o.checksums) for o in offers):
                return None
            staging.mkdir(exist_ok=True)
            for offer in offers:
                try:
                    for name, checksum in offer.checksums.items():
                        bring(offer.url + name, checksum, staging, offer.retries)
                    data = _official(staging, decode) if offer.unproven else None
                except TransferError as error:
                    failures.append(f"From {offer.host}: {error}.")
                    if offer is not offers[-1]:
                        print(f"{failures[-1]} Going on to the next host.", file=sys.stderr)
                else:
                    _keep(offer, staging)
                    return data
    except OSError as error:
        failures.append(f"{source.folder} cannot be written ({error.strerror or error}).")
    raise UserError(f"cannot download {source.name}. {' '.join(failures)}\n{by_hand(source)}")


def by_hand(source: Source) -> str:
    """Which file to put where."""
    offer = _offers(source)[-1]
    files = " and ".join(offer.url + name for name in offer.checksums)
    other = ", or allow the official host with dataset.mirror=false" * source.mirror
    return f"Put {files} in {offer.folder}, or set data_dir to a folder that has it{other}."


def _offers(source: Source) -> list[Offer]:
    mirror, binary = CIFAR[source.name].mirror, CIFAR[source.name].binary
    site = os.environ.get("WDRO_BENCH_DATA_URL", "").rstrip("/")
    route = f"datasets/{mirror.repository}/resolve/{mirror.revision}/{mirror.folder}"
    parquet = Offer(
        f"{site}/datasets" if site else "Hugging Face",
        f"{site or MIRROR_URL}/{route}/",
        mirror.files,
        source.folder / source.name,
        MIRROR_RETRIES,
        unproven=not source.mirror,
    )
    archive = Offer(
        site or "the official host",
        f"{site or OFFICIAL_URL}/",
        {binary.archive: f"md5:{binary.archive_md5}"},
        source.folder,
        OFFICIAL_RETRIES,
    )
    return [parquet] if source.mirror else [parquet, archive]


def _official(folder: Path, decode: Callable[[Path], Dataset]) -> Dataset:
    from wdro_bench.data.cifar.transfer import TransferError

    try:
        data = decode(folder)
    except MemoryShortError:
        raise  # the files may be sound
    except Exception as error:  # whatever pyarrow, Pillow or NumPy makes of another layout
        raise TransferError(f"its files cannot be decoded ({error!r})") from error
    if not data.record.official:
        raise TransferError("its images are not the official ones (dataset.mirror=true takes them)")
    return data


def _keep(offer: Offer, staging: Path) -> None:
    offer.folder.mkdir(exist_ok=True)
    for name in offer.checksums:
        # It arrives readable by its owner alone, which would spoil a shared folder.
        (staging / name).chmod(offer.folder.stat().st_mode & 0o666)
        shutil.move(staging / name, offer.folder / name)
    shutil.rmtree(staging, ignore_errors=True)
