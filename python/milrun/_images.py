"""PIL images to and from the tensors that stand for them. Pillow is imported only by a caller who has it."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import InputError
from ._info import Feature


def is_image(value: object) -> bool:
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(value, module.Image)


def from_image(image: Any, feature: Feature, resize: bool) -> NDArray[Any]:
    """The pixels as [1, channels, height, width]."""
    width, height = size = _nearest_size(image.width, image.height, feature)
    if size != image.size and not resize:
        raise InputError(
            f"input '{feature.name}' is an image of {image.width}x{image.height}; the nearest size that the model "
            f"takes is {width}x{height}. Resize it, or pass resize=True"
        )
    try:
        image = _in_mode(image, {"gray": "L", "gray_float": "F"}.get(feature.color or "", "RGB"))
        if size != image.size:
            image = image.resize(size, sys.modules["PIL.Image"].Resampling.BILINEAR)
        pixels = np.asarray(image).reshape(height, width, -1)
    except (OSError, ValueError) as error:
        raise InputError(f"input '{feature.name}': the image cannot be read: {error}") from error
    channels = pixels.transpose(2, 0, 1)
    return (channels[::-1] if feature.color == "bgr" else channels)[np.newaxis]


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


def _in_mode(image: Any, mode: str) -> Any:
    if image.mode.startswith("I;16"):  # Pillow would clip these to 255.
        levels = np.asarray(image, np.float32) / 257
        image = sys.modules["PIL.Image"].fromarray(levels if mode == "F" else np.rint(levels).astype(np.uint8))
    return image if image.mode == mode else image.convert(mode)


def _nearest_size(width: int, height: int, feature: Feature) -> tuple[int, int]:
    if feature.ranges:
        (low_h, high_h), (low_w, high_w) = feature.ranges[-2:]
        return max(low_w, min(width, high_w or width)), max(low_h, min(height, high_h or height))
    sizes = [(shape[-1] or width, shape[-2] or height) for shape in feature.enumerated_shapes or [feature.shape]]
    return min(sizes, key=lambda size: abs(size[0] - width) + abs(size[1] - height))
