"""One image file as pixels, the way a viewer shows it."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from wdro_bench.data.dataset import Images
from wdro_bench.data.own.checks import without_alpha
from wdro_bench.errors import UserError

UPRIGHT = {
    2: (0, True),
    3: (2, False),
    4: (2, True),
    5: (3, True),
    6: (3, False),
    7: (1, True),
    8: (1, False),
}
"""By EXIF orientation: the quarter turns anticlockwise, and whether to mirror after them."""


def size(path: str) -> int:
    """The bytes that `decode` gives, as far as the header tells. A palette is taken for grey."""
    with _opened(path) as image:
        return image.width * image.height * (3 if len(image.getbands()) >= 3 else 1)


def decode(path: str) -> Images:
    """Height × width × 1 or 3 channels."""
    with _opened(path) as image:
        return _upright(image)


@contextmanager
def _opened(path: str) -> Iterator[Image.Image]:
    try:
        # Given a name, Pillow 12 and 13.0 scramble an uncompressed TIFF that lies on its side.
        with open(path, "rb") as file, Image.open(file) as image:  # noqa: PTH123
            yield image
    except (MemoryError, PermissionError):
        raise  # the image may be sound
    except Exception as error:  # Pillow's readers raise many kinds
        cause = "its format is unknown" if isinstance(error, UnidentifiedImageError) else error
        raise UserError(
            f"{path} cannot be read as an image ({cause}).\nRemove it, or save it as PNG."
        ) from error


def _upright(image: Image.Image) -> Images:
    image.load()  # turns a TIFF, and drops its orientation
    # Not exif_transpose: it writes the other tags back, and fails on one of an odd type.
    turns, mirrored = UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1), (0, False))
    pixels = np.rot90(_pixels(image), turns) if turns else _pixels(image)
    return pixels[:, ::-1] if mirrored else pixels


def _pixels(image: Image.Image) -> Images:
    # Pillow opens a 16-bit PGM in its 32-bit mode.
    if image.mode.startswith("I;16") or (image.format, image.mode) == ("PPM", "I"):
        return np.rint(np.asarray(image) / 257).astype(np.uint8)[..., None]
    if image.mode in ("I", "F"):
        raise ValueError("its 32-bit values have no fixed range")
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        pixels = without_alpha(np.asarray(image.convert(f"{mode}A")))
    else:
        pixels = np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))
    grey_palette = image.mode == "P" and (pixels == pixels[..., :1]).all()
    return pixels[..., :1] if grey_palette else pixels
