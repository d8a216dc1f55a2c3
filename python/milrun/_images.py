"""Image files and PIL images, to and from tensors. Pillow is imported only by a caller who has it."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arguments import encode_path
from ._errors import Error, InputError
from ._info import Feature


def is_image(value: object) -> bool:
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(value, module.Image)


def is_image_file(value: object) -> bool:
    """A path, the contents of a file, or a binary file."""
    return isinstance(value, str | os.PathLike | bytes | bytearray) or hasattr(value, "read")


def from_image(value: Any, feature: Feature, resize: bool) -> NDArray[Any]:
    """A PIL image or a file as a viewer shows it, shaped [1, channels, height, width]."""
    with _reading(feature):
        image = _from_pillow(value, feature) if is_image(value) else _from_file(value)
    given = image.size()
    width, height = size = _nearest_size(*given, feature)
    if size != given and not resize:
        turned = " once its EXIF orientation is applied" if is_image(value) and value.size != given else ""
        raise InputError(
            f"input '{feature.name}' is an image of {given[0]}x{given[1]}{turned}; the nearest size that the model "
            f"takes is {width}x{height}. Resize it, or pass resize=True"
        )
    return image.to_array(feature.color or "", width, height)


def bare_pixels(image: Any, feature: Feature) -> Any:
    """What coremltools gives Core ML: the pixels as PIL holds them, with no alpha, orientation or profile."""
    with _reading(feature):
        bare = image.convert("RGB" if image.mode == "RGBA" else image.mode)
    bare.info = {}
    return bare


def to_image(tensor: NDArray[Any], feature: Feature) -> Any:
    """An image output as Core ML returns it."""
    from PIL import Image

    channels = tensor[0].astype(np.float32)
    if feature.color == "gray_float":
        return Image.fromarray(channels[0])
    channels = np.rint(np.nan_to_num(channels).clip(0, 255)).astype(np.uint8)
    if feature.color == "gray":
        return Image.fromarray(channels[0])
    return Image.fromarray(np.dstack(list(channels[::-1] if feature.color == "bgr" else channels))).convert("RGBA")


@contextmanager
def _reading(feature: Feature) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise type(error)(f"input '{feature.name}': {error}") from None
    except (OSError, ValueError, SyntaxError) as error:  # Pillow raises all three for a damaged file.
        raise InputError(f"input '{feature.name}': the image cannot be read: {error}") from error


def _from_file(file: Any) -> _native.Image:
    if isinstance(file, str | os.PathLike):
        return _native.read_image(encode_path(file))
    contents = file.read() if hasattr(file, "read") else file
    if isinstance(contents, str):
        raise InputError("the file is open as text; open it with 'rb'")
    return _native.decode_image(bytes(contents))


def _from_pillow(image: Any, feature: Feature) -> _native.Image:
    image.load()  # A PNG file may have its EXIF data after the pixels.
    if image.mode.startswith(("I", "F")):
        pixels = _gray_levels(image, feature)
    else:
        plain = image.convert("LA") if image.mode == "La" else image
        pixels = np.asarray(plain if plain.mode in ("RGBA", "CMYK") else plain.convert("RGBA"))
    exif, profile = (bytes(image.info.get(key) or b"") for key in ("exif", "icc_profile"))
    return _native.image_from_pixels(np.ascontiguousarray(pixels), image.mode == "CMYK", exif, profile)


def _gray_levels(image: Any, feature: Feature) -> NDArray[Any]:
    """Pillow's own conversions would clip 16 bits to 255."""
    levels = np.asarray(image, np.float32)
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        if "transparency" not in image.info:
            return levels / 257
        gray = np.rint(levels / 257)
        return np.dstack([gray, gray, gray, 255 * (levels != image.info["transparency"])]).astype(np.uint8)
    if image.mode != "F" and feature.color != "gray_float" and np.any((levels < 0) | (levels > 255)):
        raise InputError(f"the image has values from {levels.min():g} to {levels.max():g}; scale them to 0 to 255")
    return levels


def _nearest_size(width: int, height: int, feature: Feature) -> tuple[int, int]:
    if feature.ranges:
        (low_h, high_h), (low_w, high_w) = feature.ranges[-2:]
        return max(low_w, min(width, high_w or width)), max(low_h, min(height, high_h or height))
    sizes = [(shape[-1] or width, shape[-2] or height) for shape in feature.enumerated_shapes or [feature.shape]]
    return min(sizes, key=lambda size: abs(size[0] - width) + abs(size[1] - height))
