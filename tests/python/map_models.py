"""Models that give a map of a photo, and the tools to read their results."""

import json

import numpy as np
from PIL import Image

from support import MILRUN, run

FRAME = 32


def save_map_model(ct, path, outputs, metadata=None, image=None, description=""):
    """`outputs` has, by name, a fixed array or a function of the image. `image` makes the output one of that layout."""
    mb = ct.converters.mil.Builder

    def program(x):
        zero = mb.mul(x=mb.reduce_min(x=x), y=0.0)

        def fixed(array, name):
            total = mb.add(x=zero, y=np.float32(array))
            return (
                mb.cast(x=total, dtype="int32", name=name)
                if array.dtype.kind == "i"
                else mb.identity(x=total, name=name)
            )

        return [
            mb.identity(x=made(x), name=name) if callable(made) else fixed(made, name) for name, made in outputs.items()
        ]

    shape = (1, 3, FRAME, FRAME)
    built = mb.program([mb.TensorSpec(shape)], opset_version=ct.target.iOS17)(program)
    if image:
        built.functions["main"].set_output_types([ct.ImageType(color_layout=ct.colorlayout[image])])
    model = ct.convert(
        built,
        inputs=[ct.ImageType("x", shape)],
        minimum_deployment_target=ct.target.iOS17,
        compute_precision=ct.precision.FLOAT32,
    )
    model.user_defined_metadata.update(metadata or {})
    model.short_description = description
    model.save(str(path))
    return path


def save_flag(path, size=(192, 96), **options):
    """Its thirds are red, green and blue, from the left."""
    pixels = np.full((size[1], size[0], 3), 40, np.uint8)
    for channel, third in enumerate(np.array_split(pixels, 3, axis=1)):
        third[..., channel] = 200
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def detect_row(model, photo, *options):
    """Notes come before the row."""
    return json.loads(run(MILRUN, "detect", model, photo, "--json", *options).splitlines()[-1])


def decode_mask(mask):
    """From COCO's compressed string."""
    runs, digits = [], []
    for code in mask["counts"].encode():
        digits.append(code - 48)
        if digits[-1] < 32:
            number = sum((digit & 31) << 5 * i for i, digit in enumerate(digits))
            number -= (digits[-1] >= 16) << 5 * len(digits)
            runs.append(number + (runs[-2] if len(runs) > 2 else 0))
            digits = []
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(mask["size"], order="F")
