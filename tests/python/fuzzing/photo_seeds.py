"""Seeds for the tasks that take photos: models whose outputs are constants, with their settings files."""

import json

import numpy as np

from detectors import CELLS, NAMES, raw, table, write_detector, write_pipeline

BOX = [30, 30, 20, 10]
SCORES = [0.9, 0.1, 0.4]
SETTINGS = {
    "config.json": {"id2label": dict(enumerate(NAMES)), "model_type": "detr"},
    "preprocessor_config.json": {"size": {"shortest_edge": 70}, "crop_size": 64, "resample": 3, "image_std": [1, 2, 3]},
}
TIMM = {"config.json": {"label_names": NAMES, "pretrained_cfg": {"input_size": [3, 64, 64], "crop_pct": 0.9}}}


def photos(folder):
    def seed(path, files=None):
        return {"model.mlmodel": path.read_bytes()} | {name: json.dumps(each) for name, each in (files or {}).items()}

    def model(outputs, task=None, files=None, **metadata):
        return seed(write_detector(folder, outputs, task, **metadata), files)

    def noise(*shape):
        return np.random.default_rng(0).normal(0, 2, shape).astype(np.float32)

    rows = [BOX + SCORES, [32, 30, 20, 12, 0.8, 0.7, 0]]
    for task in "detect", None:
        yield model(raw(rows), task)
        yield model(table([[*BOX, 0.9, *SCORES]], 3 * CELLS), task)
        yield model(table([[10, 20, 40, 40, 0.9, 2]], 5), task, end2end=True)
    yield model(raw([[*row, 0.5] for row in rows]), "obb")
    yield model(raw([[*row, 20, 30, 0.9, 40, 30, 0.6] for row in rows]), "pose", kpt_shape=[2, 3])
    yield model({"a": raw([[*row, 1, -1] for row in rows]), "p": noise(1, 2, 16, 16)}, "segment")
    yield model(table([[0.5, 0.5, 0.2, 0.2, *SCORES]], 5), "detect", head="RTDETRDecoder")
    yield model({"logits": noise(1, 5, 4), "pred_boxes": abs(noise(1, 5, 4)) / 5}, files=SETTINGS)
    yield seed(write_pipeline(folder, [SCORES, SCORES], [[0.5, 0.5, 0.2, 0.2], [0.3, 0.3, 0.1, 0.4]], rows=3))
    yield seed(write_pipeline(folder, [SCORES], [[0.5, 0.5, 0.2, 0.2]], has_inputs=False, classes="a,b,c"))
    preview = {"com.apple.coreml.model.preview.params": json.dumps({"labels": NAMES})}
    yield model(noise(1, 3, 8, 8), **preview)
    yield model(noise(1, 8, 8, 3), "semantic")
    yield model(abs(noise(8, 8)).round().clip(0, 2), **preview)
    yield model({"depth": abs(noise(1, 8, 8))})
    yield model({"mask": noise(1, 1, 8, 8)})
    for files in SETTINGS, TIMM:
        yield model({"logits": noise(1, 3)}, files=files)
        yield model({"last_hidden_state": noise(1, 5, 6)}, files=files)
