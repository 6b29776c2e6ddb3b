"""The user's own data as an `.npz` with `x_train`, `y_train`, `x_test` and `y_test`."""

import zipfile
import zlib
from pathlib import Path

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from wdro_bench.data import memory
from wdro_bench.data.cache import cached
from wdro_bench.data.dataset import Dataset, Images
from wdro_bench.data.own import checks
from wdro_bench.errors import UserError

CHANNELS = (1, 3, 4)
ROUNDING = 1e-3
"""How far arithmetic may have carried a pixel outside 0 to 1."""
EXPECTED = "Save it with numpy.savez(file, x_train=…, y_train=…, x_test=…, y_test=…)."


def read(path: Path) -> Dataset:
    return cached(str(path), [path], lambda: _decode(path))


def _decode(path: Path) -> Dataset:
    try:
        with path.open("rb") as file, NpzFile(file, allow_pickle=False) as arrays:
            keys = {key.lower(): key for key in arrays.files}
            test = next((name for name in checks.TEST_NAMES if f"x_{name}" in keys), "test")
            wanted = ["x_train", "y_train", f"x_{test}", f"y_{test}"]
            if missing := [key for key in wanted if key not in keys]:
                raise UserError(
                    f"{path} has no {', '.join(missing)}; it holds "
                    f"{', '.join(arrays.files[:8]) or 'nothing'}.\n{EXPECTED}"
                )
            size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
            x_train, y_train, x_test, y_test = (keys[key] for key in wanted)
            with memory.holding(path, size):
                parts = _part(path, arrays, x_train, y_train), _part(path, arrays, x_test, y_test)
                return checks.build(path, *parts, lambda row: f"{x_test}[{row}]")
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UserError(f"{path} is damaged, or is not an .npz file.\n{EXPECTED}") from error


def _part(path: Path, arrays: NpzFile, x: str, y: str) -> checks.Named:
    images = _images(_array(path, arrays, x), f"{path}: {x}")
    names = _class_names(_array(path, arrays, y), f"{path}: {y}")
    if len(images) != len(names):
        raise UserError(f"{path}: {x} has {len(images)} images but {y} has {len(names)} labels.")
    return images, names


def _array(path: Path, arrays: NpzFile, key: str) -> NDArray:
    try:
        array = np.asarray(arrays[key])
    except ValueError as error:
        raise UserError(
            f"{path}: {key} holds Python objects, which are not read as that could run code.\n"
            "Save labels with .astype(str), and images as one array of numbers."
        ) from error
    if array.size == 0:
        raise UserError(f"{path}: {key} is empty.")
    return array


def _images(array: NDArray, where: str) -> Images:
    if array.ndim == 3:
        array = array[..., None]
    elif array.ndim == 4 and array.shape[3] not in CHANNELS and array.shape[1] in CHANNELS:
        array = array.transpose(0, 2, 3, 1)
    elif array.ndim != 4 or array.shape[3] not in CHANNELS:
        raise UserError(
            f"{where} has shape {array.shape}. Reshape it to (images, height, width), with 1, 3 or "
            "4 channels last or second."
        )
    pixels = _as_bytes(array, where)
    if pixels.shape[3] == 4:
        for image in pixels:  # all at once would take several times their memory
            image[..., :3] = checks.without_alpha(image)
    return pixels[..., :3]


def _as_bytes(array: NDArray, where: str) -> Images:
    if array.dtype.kind not in "buif":
        raise UserError(f"{where} holds {array.dtype.name} values. Save the pixels as numbers.")
    low, high = float(array.min()), float(array.max())
    if low >= -ROUNDING and high <= 1 + ROUNDING:
        if array.dtype.kind != "f":
            return array.astype(np.uint8) * np.uint8(255)
        array *= 255  # in place, as the floats may fill much of the memory
        return np.rint(array, out=array).astype(np.uint8)
    if low >= 0 and high <= 255:
        pixels = array.astype(np.uint8, copy=False)
        if array.dtype.kind != "f" or np.array_equal(pixels, array):
            return pixels
    found = f"runs from {low:g} to {high:g}" if np.isfinite(low + high) else "has NaN or infinity"
    raise UserError(
        f"{where} {found}, so its scale is unclear. Save whole numbers in 0 to 255 or fractions "
        "in 0 to 1, not normalised."
    )


def _class_names(labels: NDArray, where: str) -> list[str]:
    numeric = labels.dtype.kind in "buif"
    if labels.ndim == 2 and 1 in labels.shape:
        labels = labels.ravel()
    elif labels.ndim == 2 and numeric and _is_one_hot(labels):
        labels = labels.argmax(1)
    if labels.ndim != 1:
        raise UserError(f"{where} has shape {labels.shape}. Give each image exactly one class.")
    if numeric:
        if not (np.isfinite(labels).all() and (labels % 1 == 0).all()):
            raise UserError(f"{where} has fractions or NaN. Classes are whole numbers or names.")
        labels = labels.astype(np.int64)
    elif labels.dtype.kind == "S":
        labels = np.strings.decode(labels, "utf-8", "backslashreplace")
    return [checks.composed(str(label)).strip() for label in labels.tolist()]


def _is_one_hot(labels: NDArray) -> bool:
    return bool(np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all())
