"""The user's own data as image files: `train/CLASS/…` and `test/CLASS/…`."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from wdro_bench.data import memory
from wdro_bench.data.cache import cached
from wdro_bench.data.dataset import Dataset, Images
from wdro_bench.data.own import checks, image_files
from wdro_bench.errors import UserError

# HEIC is listed so that a phone's photos are refused by name rather than skipped as stray files.
EXTENSIONS = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".heic"),
)
HIDDEN = (".", "__MACOSX", "__pycache__", "@eaDir")
TRAIN_NAMES = ("train", "training")
LAYOUT = "The folder must hold train/CLASS/ and test/CLASS/ (or val/CLASS/), with images in each."

File = os.DirEntry[str]


def read(path: Path) -> Dataset:
    train_folder, test_folder = _subfolder(path, TRAIN_NAMES), _subfolder(path, checks.TEST_NAMES)
    train = _listing(train_folder, allow_empty_class=False)
    test = _listing(test_folder, allow_empty_class=True)
    classes = checks.class_order(path, train, test)
    train_names, test_names = (
        [c for c in classes for _ in part.get(c, ())] for part in (train, test)
    )
    files = [file for part in (train, test) for name in classes for file in part.get(name, ())]

    def decode() -> Dataset:
        with memory.holding(path, len(files) * image_files.size(files[0].path)):
            train_images, test_images = np.split(_decode_all(path, files), [len(train_names)])
            parts = (train_images, train_names), (test_images, test_names)
            return checks.build(path, *parts, lambda row: files[len(train_names) + row].path)

    return cached(str(path), files, decode)


def _visible(folder: Path | File) -> list[File]:
    with os.scandir(folder) as entries:
        shown = [entry for entry in entries if not entry.name.startswith(HIDDEN)]
    return sorted(shown, key=lambda entry: checks.composed(entry.name))


def _is_folder(entry: File) -> bool:
    if entry.is_symlink():
        checks.check_link(Path(entry))
    return entry.is_dir()


def _subfolder(path: Path, names: tuple[str, ...]) -> File:
    entries = _visible(path)
    for name in names:
        for entry in reversed(entries):  # of two spellings, the lower-case one
            if entry.name.lower() == name and _is_folder(entry):
                return entry
    if path.name.lower() in TRAIN_NAMES:
        raise UserError(f"{path} is only the training images. Set dataset.path to {path.parent}.")
    raise UserError(f"{path} has no folder named {names[0]}.\n{LAYOUT}")


def _listing(folder: File, allow_empty_class: bool) -> dict[str, list[File]]:
    """The image files of each class."""
    files: dict[str, list[File]] = {}
    for class_folder in filter(_is_folder, _visible(folder)):
        if found := list(_image_files(class_folder, (Path(folder).resolve(),))):
            files.setdefault(checks.composed(class_folder.name), []).extend(found)
        elif not allow_empty_class:
            raise UserError(f"{class_folder.path} has no images. Add some, or remove the folder.")
    if not files:
        raise UserError(f"{folder.path} has no folders of images.\n{LAYOUT}")
    return files


def _image_files(folder: File, above: tuple[Path, ...]) -> Iterator[File]:
    """`above` holds the real places of the folders that led here."""
    real = Path(folder).resolve()
    if any(place.is_relative_to(real) for place in above):
        raise UserError(f"{folder.path} leads back to {real}, in a loop. Remove the link.")
    for entry in _visible(folder):
        if _is_folder(entry):
            yield from _image_files(entry, (*above, real))
        elif entry.name.lower().endswith(EXTENSIONS):
            yield entry


def _decode_all(path: Path, files: list[File]) -> Images:
    """One channel if every image is grey, and otherwise three."""
    shape = image_files.decode(files[0].path).shape
    images = np.empty((len(files), *shape), np.uint8)
    for index, file in enumerate(tqdm(files, "Reading images", disable=None, delay=1, leave=False)):
        image = image_files.decode(file.path)
        if image.shape[:2] != shape[:2]:
            raise UserError(
                f"{file.path} is {checks.size_text(image.shape[1::-1])} but {files[0].path} is "
                f"{checks.size_text(shape[1::-1])}. Resize all images to one size."
            )
        if image.shape[2] > images.shape[3]:
            with memory.holding(path, len(files) * image.size):
                grey, images = images[:index], np.empty((len(files), *image.shape), np.uint8)
            images[:index] = grey
        images[index] = image
    return images
