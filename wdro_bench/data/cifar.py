"""Finding CIFAR in the data folder, and verifying it."""

import hashlib

import numpy as np

from wdro_bench.data import formats
from wdro_bench.data.dataset import Dataset, Source, assemble
from wdro_bench.data.releases import CIFAR
from wdro_bench.errors import UserError


def load(source: Source) -> Dataset:
    cifar = CIFAR[source.name]
    for release, decode in (cifar.binary, formats.from_binary), (cifar.python, formats.from_pickle):
        for folder in source.folder, source.folder / release.folder:
            if not all((folder / name).is_file() for name in release.files):
                continue
            parts = []
            for name, checksum in release.files.items():
                content = (folder / name).read_bytes()
                if hashlib.sha256(content).hexdigest() != checksum:
                    raise UserError(f"{folder / name} is damaged: its checksum is wrong.")
                parts.append(decode(content, cifar))
            images, labels = map(np.concatenate, zip(*parts[:-1], strict=True))
            return assemble(
                source.name,
                (images, labels),
                parts[-1],
                cifar.class_names,
                cifar.record.fingerprint,
            )
    raise UserError(
        f"{source.name} is not in {source.folder}. Unpack {cifar.binary.archive} there."
    )
