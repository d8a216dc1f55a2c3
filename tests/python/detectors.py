"""Detectors whose outputs are constants, so that a test knows what they find in any photo."""

import numpy as np
from PIL import Image

from stage_specs import DOUBLE, array, optional, pipeline, save, stage

SIDE = 64
CELLS = 8 * 8 + 4 * 4 + 2 * 2
NAMES = ["cat", "dog", "émeu"]
IMAGE = {"imageType": {"width": SIDE, "height": SIDE, "colorSpace": "RGB"}}


def constant_network(outputs):
    layers = [
        {"name": name, "output": [name], "loadConstantND": {"shape": value.shape, "data": {"floatValue": value.flat}}}
        for name, value in outputs.items()
    ]
    described = {name: array(*value.shape, dtype="FLOAT32") for name, value in outputs.items()}
    mapping = {"arrayInputShapeMapping": "EXACT_ARRAY_MAPPING", "imageInputShapeMapping": "RANK4_IMAGE_MAPPING"}
    return stage("neuralNetwork", {"image": IMAGE}, described, layers=layers, **mapping)


def write_detector(folder, outputs, task=None, names=NAMES, **metadata):
    """With a `task`, it has the metadata of an Ultralytics export."""
    spec = constant_network(outputs if isinstance(outputs, dict) else {"var_1": outputs})
    if task:
        spec.description.metadata.author = "Ultralytics"
        metadata |= {"task": task, "names": dict(enumerate(names)), "stride": 32, "imgsz": [SIDE, SIDE]}
    spec.description.metadata.userDefined.update({key: str(value) for key, value in metadata.items()})
    return save(spec, folder)


def write_pipeline(folder, scores, boxes, labels=NAMES, *, has_inputs=True, rows=0, **metadata):
    """A network and a suppression stage, which keeps scores from 0.3 and suppresses above an IoU of 0.5."""
    raw = {"raw_scores": np.float32(scores), "raw_boxes": np.float32(boxes)}
    thresholds = {"iouThreshold": optional(DOUBLE), "confidenceThreshold": optional(DOUBLE)} if has_inputs else {}
    outputs = {"b": array(rows, 4), "a": array(rows, len(scores[0]))} if rows else {"b": array(), "a": array()}
    suppression = stage(
        "nonMaximumSuppression",
        {name: array(*value.shape, dtype="FLOAT32") for name, value in raw.items()} | thresholds,
        outputs,
        pickTop={"perClass": True},
        stringClassLabels={"vector": labels},
        iouThreshold=0.5,
        confidenceThreshold=0.3,
        confidenceInputFeatureName="raw_scores",
        coordinatesInputFeatureName="raw_boxes",
        confidenceOutputFeatureName="a",
        coordinatesOutputFeatureName="b",
        **{f"{name}InputFeatureName": name for name in thresholds},
    )
    spec = pipeline({"image": IMAGE} | thresholds, outputs, constant_network(raw), suppression)
    spec.description.metadata.author = metadata.pop("author", "")
    spec.description.metadata.userDefined.update({key: str(value) for key, value in metadata.items()})
    return save(spec, folder)


def table(rows, count=CELLS):
    """[1, count, columns], with zeros after the given rows."""
    return np.pad(np.float32(rows), ((0, count - len(rows)), (0, 0)))[None]


def raw(rows, count=CELLS):
    """As YOLOv8 gives its boxes, one in each column."""
    return table(rows, count).transpose(0, 2, 1)


def write_photo(path, size=(640, 320), **options):
    """A letterbox shrinks the default one by 10, and leaves 16 pixels above it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, "teal").save(path, **options)
    return path
