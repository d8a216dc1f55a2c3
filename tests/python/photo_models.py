"""Small models that take photos, and photos for them."""

import json

import coremltools as ct
import numpy as np
from coremltools.converters.mil import Builder as mb  # noqa: N813
from PIL import Image

COLORS = ["red", "green", "blue"]


def write_model(folder, body, photo, *, files=None, labels=None, metadata=None):
    """`photo` is an input type named x, and `files` are the JSON files to put beside the model, by name."""
    program = mb.program([mb.TensorSpec(photo.shape.symbolic_shape)], opset_version=ct.target.iOS17)(body)
    model = ct.convert(
        program,
        inputs=[photo],
        classifier_config=ct.ClassifierConfig(labels) if labels else None,
        minimum_deployment_target=ct.target.iOS17,
        compute_precision=ct.precision.FLOAT32,
        skip_model_load=True,
    )
    model.user_defined_metadata.update(metadata or {})
    folder.mkdir(exist_ok=True)
    model.save(str(folder / "model.mlpackage"))
    for name, contents in (files or {}).items():
        (folder / name).write_text(json.dumps(contents))
    return folder


def write_mirror(folder, width, height, *, as_array=False, color="RGB", **options):
    """Its embedding is its input, so it shows how a photo was prepared."""
    shape = (1, 1 if "GRAY" in color else 3, height, width)
    photo = ct.TensorType("x", shape) if as_array else ct.ImageType("x", shape, color_layout=ct.colorlayout[color])
    return write_model(folder, lambda x: mb.reshape(x=x, shape=[1, -1], name="embedding"), photo, **options)


def write_color_classifier(folder, *, weights=None, last=mb.softmax, name="y", **options):
    """Its logits are the mean red, green and blue over 64, times `weights`."""
    weights = np.float32(np.eye(3) if weights is None else weights) / 64

    def body(x):
        return last(x=mb.linear(x=mb.reduce_mean(x=x, axes=[2, 3]), weight=weights), name=name)

    return write_model(folder, body, ct.ImageType("x", (1, 3, 8, 8)), **options)


def scene(width, height, seed=0):
    """It has both smooth parts and hard edges, so that any other filter or offset gives other pixels."""
    random = np.random.default_rng(seed)
    smooth = Image.fromarray(random.integers(0, 256, (5, 7, 3), np.uint8)).resize((width, height), Image.BICUBIC)
    blocks = Image.fromarray(random.integers(0, 2, (23, 31, 3), np.uint8) * 255).resize((width, height), Image.NEAREST)
    noise = random.normal(0, 12, (height, width, 3))
    return Image.fromarray(np.uint8(np.clip(0.5 * np.asarray(smooth) + 0.6 * np.asarray(blocks) + noise, 0, 255)))


def plain(path, color, size=(20, 12)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, {"green": (0, 255, 0)}.get(color, color)).save(path)
    return path
