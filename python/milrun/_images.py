"""Image files, PIL images and arrays of pixels, to and from tensors. Pillow is imported only by a caller who has it."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arguments import Scaling, encode_path
from ._errors import Error, InputError
from ._info import Feature

# Pillow raises all three for a damaged file.
_PILLOW_ERRORS = (OSError, ValueError, SyntaxError)


def is_image(value: object) -> bool:
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(value, module.Image)


def is_image_file(value: object) -> bool:
    """A path, the contents of a file, or a binary file."""
    return isinstance(value, str | os.PathLike | bytes | bytearray) or hasattr(value, "read")


def choose_scaling(resize: bool, scaling: Scaling | None) -> Scaling | None:
    """None if images may not be resized."""
    if scaling is not None and scaling not in get_args(Scaling):
        raise InputError(f"scaling is {scaling!r}; expected 'stretch', 'crop' or 'fit'")
    return scaling or ("stretch" if resize else None)


def from_image(value: Any, feature: Feature, scaling: Scaling | None) -> NDArray[Any]:
    """A PIL image, an array of pixels or a file as a viewer shows it, shaped [1, channels, height, width]."""
    with _reading(feature):
        image = _from_file(value) if is_image_file(value) else to_pixels(value, feature)
    given = image.size()
    width, height = size = _nearest_size(*given, feature)
    if size != given and not scaling:
        turned = " once its EXIF orientation is applied" if is_image(value) and value.size != given else ""
        raise InputError(
            f"input '{feature.name}' is an image of {given[0]}x{given[1]}{turned}; the nearest size that the model "
            f"takes is {width}x{height}. Resize it, or pass resize=True"
        )
    return image.to_array(feature.color or "", width, height, scaling or "stretch")


def to_pixels(value: Any, feature: Feature) -> _native.Image:
    """Of a PIL image or an array."""
    try:
        return _from_pillow(value, feature) if is_image(value) else _from_array(value, feature)
    except Error:
        raise
    except _PILLOW_ERRORS as error:
        raise InputError(f"the image cannot be read: {error}") from error


def contents_of(file: Any) -> bytes:
    contents = file.read() if hasattr(file, "read") else file
    if isinstance(contents, str):
        raise InputError("the file is open as text; open it with 'rb'")
    return bytes(contents)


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
    except _PILLOW_ERRORS as error:
        raise InputError(f"input '{feature.name}': the image cannot be read: {error}") from error


def _from_file(file: Any) -> _native.Image:
    if isinstance(file, str | os.PathLike):
        return _native.read_image(encode_path(file))
    return _native.decode_image(contents_of(file))


def _from_array(array: NDArray[Any], feature: Feature) -> _native.Image:
    _check_pixel_shape(array.shape, feature)
    pixels = np.atleast_3d(array)
    if feature.color == "gray_float" and pixels.shape[2] == 1:
        return _native.image_from_pixels(pixels[..., 0].astype(np.float32), False, b"", b"")
    if pixels.dtype != np.uint8 and pixels.size:
        _check_levels(pixels)
    rgba = np.full((*pixels.shape[:2], 4), 255, np.uint8)
    rgba[..., : max(pixels.shape[2], 3)] = pixels
    return _native.image_from_pixels(rgba, False, b"", b"")


def _check_pixel_shape(shape: tuple[int, ...], feature: Feature) -> None:
    if len(shape) == 2:
        return
    channels = 3 if feature.color in ("rgb", "bgr") else 1
    as_tensor = "as [channels, height, width], it needs a first axis: pass value[None]"
    if shape[2] not in (1, 3, 4):
        advice = f"; {as_tensor}" if shape[0] == channels else ""
        raise InputError(f"the shape {list(shape)} is not [height, width, channels] with 1, 3 or 4 channels{advice}")
    if shape[0] == channels and _nearest_size(shape[2], shape[1], feature) == (shape[2], shape[1]):
        raise InputError(
            f"the shape {list(shape)} may have its channels first or last; {as_tensor}. As pixels, pass a PIL image"
        )


def _check_levels(pixels: NDArray[Any]) -> None:
    """Floats often run from 0 to 1, and uint16 to 65535. Either would make another picture than was meant."""
    low, high = pixels.min(), pixels.max()
    is_scaled = pixels.dtype == np.uint16 or (pixels.dtype.kind in "fb" and 0 < high <= 1)
    if is_scaled or not 0 <= low <= high <= 255 or np.any(pixels % 1):
        raise InputError(
            f"the pixels are {pixels.dtype} from {low:g} to {high:g}; pass uint8 from 0 to 255, or for exact values an "
            "array of [1, channels, height, width]"
        )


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
