"""Ultralytics' semantic and depth models, with seeded weights, beside `yolo predict`."""

import numpy as np
import pytest
from PIL import Image

import milrun
from test_detect_trained import offline  # noqa: F401

pytestmark = pytest.mark.trained

SIDE = 320


def results(name, folder, size=None):
    """Theirs and ours, for each of two photos."""
    import torch
    from ultralytics import ASSETS, YOLO

    torch.manual_seed(0)
    model = YOLO(name)
    # Norms that are fitted to a photo keep the output from being the same everywhere.
    for module in model.model.eval().modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.train().momentum = 1
    pixels = np.float32(Image.open(ASSETS / "bus.jpg").resize((SIDE, SIDE))) / 255
    with torch.no_grad():
        model.model(torch.tensor(pixels).permute(2, 0, 1)[None])
    torch.save({"model": model.model.eval(), "train_args": {"task": model.task}}, checkpoint := folder / "model.pt")
    detector = milrun.Detector(YOLO(checkpoint).export(format="coreml", imgsz=SIDE, quantize=32), precision="fp32")
    for original in map(Image.open, (ASSETS / "bus.jpg", ASSETS / "zidane.jpg")):
        photo = original.resize(size or original.size)
        yield YOLO(checkpoint).predict(photo, imgsz=SIDE, rect=False, verbose=False)[0], detector.detect(photo)


@pytest.mark.usefixtures("ct")
@pytest.mark.parametrize(("size", "least"), [((SIDE, SIDE), 0.999), (None, 0.95)])
def test_semantic(tmp_path, size, least):
    """The export gives numbers of classes, so in a larger photo its edges are coarser than PyTorch's."""
    for theirs, ours in results("yolo26n-sem.yaml", tmp_path, size):
        expected = theirs.semantic_mask.data.numpy()
        agreement = sum((expected[found.mask] == found.class_index).sum() for found in ours) / expected.size
        print(f"{len(ours)} classes, {agreement:.3%} of the pixels agree")
        assert len(ours) > 3
        assert agreement > least


@pytest.mark.usefixtures("ct")
def test_depth(tmp_path):
    """Ultralytics scales depth with the corners aligned, so the two have the same grid only at the model's size."""
    for theirs, ours in results("yolo26n-depth.yaml", tmp_path, (SIDE, SIDE)):
        expected = theirs.depth.data.numpy()
        error = np.abs(ours.depth - expected).mean() / expected.std()
        print(f"the mean error is {error:.4%} of the standard deviation")
        assert error < 0.001
