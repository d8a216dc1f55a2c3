"""`detect` on models that give a map of the photo: classes, mattes and depth."""

import csv
import json

import numpy as np
import pytest
from PIL import Image, ImageOps
from scipy import ndimage, special

import milrun
from map_models import FRAME, decode_mask, detect_row, save_flag, save_map_model
from support import MILRUN, run

PREVIEW = "com.apple.coreml.model.preview."
RAMP = np.linspace(2, 10, FRAME, dtype=np.float32)[None].repeat(FRAME, 0)
SQUARE = np.pad(np.ones((16, 16), np.float32), 8)


@pytest.fixture
def model(ct, tmp_path):
    return lambda outputs, **options: save_map_model(ct, tmp_path / "model.mlpackage", outputs, **options)


@pytest.fixture
def flag(tmp_path):
    return save_flag(tmp_path / "flag.png")


def scaled(plane, shape, order=1):
    return ndimage.zoom(plane, np.divide(shape, plane.shape), order=order, mode="nearest", grid_mode=True)


def class_map(row):
    classes = np.full((row["height"], row["width"]), -1)
    for found in row["detections"]:
        mask = decode_mask(found["mask"])
        assert (classes[mask] == -1).all()
        classes[mask] = found["class"]
        rows, columns = np.nonzero(mask)
        assert found["box"] == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    return classes


def boxes(row):
    return {found["label"]: found["box"] for found in row["detections"]}


@pytest.mark.parametrize("form", ["logits", "probabilities", "channels last", "no batch"])
def test_each_pixel_gets_the_best_bilinear_score(model, tmp_path, form):
    logits = np.random.default_rng(0).normal(0, 3, (5, 8, 8))
    scores = special.softmax(logits, 0) if form == "probabilities" else logits
    output = {"channels last": scores.transpose(1, 2, 0)[None], "no batch": scores}.get(form, scores[None])
    row = detect_row(model({"aux": -output, "out": output}), save_flag(tmp_path / "a.png", (301, 203)))
    expected = np.argmax([scaled(plane, (203, 301)) for plane in scores], 0)
    np.testing.assert_array_equal(class_map(row), expected)
    areas = [(expected == found["class"]).sum() for found in row["detections"]]
    assert areas == sorted(areas, reverse=True)
    best = scaled(special.softmax(logits, 0).max(0), (203, 301))
    for found in row["detections"]:
        assert found["score"] == pytest.approx(best[expected == found["class"]].mean(), abs=0.03)


@pytest.mark.parametrize("shape", [(FRAME, FRAME), (1, FRAME, FRAME), (1, FRAME, FRAME, 1)])
def test_numbers_of_classes_are_not_blended(model, flag, shape):
    ids = np.random.default_rng(0).choice([0, 7, 15], (FRAME, FRAME))
    row = detect_row(model({"y": ids.reshape(shape)}), flag)
    np.testing.assert_array_equal(class_map(row), ids.repeat(3, 0).repeat(6, 1))
    assert {(found["label"], found["score"]) for found in row["detections"]} == {(f"LABEL_{i}", 1) for i in (0, 7, 15)}


def test_an_argmax_that_was_cast_to_floats_gives_classes(model, mb, flag):
    path = model({"y": lambda x: mb.cast(x=mb.reduce_argmax(x=x, axis=1), dtype="fp32")})
    assert boxes(detect_row(path, flag)).keys() == {"LABEL_0", "LABEL_1", "LABEL_2"}


@pytest.mark.parametrize(("scaling", "edges"), [("stretch", (0, 192)), ("fit", (0, 192)), ("crop", (48, 144))])
def test_a_crop_or_a_fit_is_undone(model, flag, scaling, edges):
    row = detect_row(model({"y": lambda x: x}), flag, "--classes", "red,green,blue", "--scaling", scaling)
    expected = {"red": [edges[0], 0, 64, 96], "green": [64, 0, 128, 96], "blue": [128, 0, edges[1], 96]}
    assert boxes(row).keys() == expected.keys()
    for label, box in boxes(row).items():
        assert box == pytest.approx(expected[label], abs=1)


def test_xcodes_labels_and_the_background(model, flag):
    labels = json.dumps({"labels": ["Background", "green", "blue"]})
    path = model({"y": lambda x: x}, metadata={PREVIEW + "type": "imageSegmenter", PREVIEW + "params": labels})
    assert boxes(detect_row(path, flag)).keys() == {"green", "blue"}
    assert boxes(detect_row(path, flag, "--only", "blue")).keys() == {"blue"}
    assert "3 classes, but 2 are named" in run(MILRUN, "detect", path, flag, "--classes", "a,b", status=1)


@pytest.mark.parametrize(
    ("name", "values", "options"),
    [
        ("alpha", SQUARE * 0.8 + 0.1, {}),
        ("mask", (SQUARE * 2 - 1) * np.log(9), {}),
        ("matte", (SQUARE * 0.8 + 0.1) * 255, {"image": "GRAYSCALE"}),
        ("y", SQUARE * 0.8 + 0.1, {"description": "Removes the background, with depthwise convolutions"}),
    ],
)
def test_mattes(model, flag, name, values, options):
    path = model({name: values[None, None]}, **options)
    [found] = detect_row(path, flag)["detections"]
    assert (found["label"], found["box"]) == ("foreground", [48, 24, 144, 72])
    assert found["score"] == pytest.approx(0.9, abs=0.01)
    assert detect_row(path, flag, "--min-score", "0.95")["detections"] == []


@pytest.mark.parametrize(
    ("name", "values", "options"),
    [
        ("depth", RAMP[None, None] / 10, {"image": "GRAYSCALE_FLOAT16"}),
        ("predicted_depth", RAMP[None] - 5, {}),
        ("y", RAMP[None] / 10, {"metadata": {PREVIEW + "type": "depthEstimation"}}),
        ("y", RAMP[None], {}),
    ],
)
def test_depth(model, flag, name, values, options):
    row = detect_row(model({name: values}, **options), flag)
    assert row["detections"] == []
    assert (row["depth_min"], row["depth_max"]) == pytest.approx((values.min(), values.max()), abs=1e-3)


@pytest.mark.parametrize("scaling", ["stretch", "fit", "crop"])
def test_python_gets_the_depth_of_each_pixel(model, mb, scaling):
    photo = np.uint8(np.add.outer(np.arange(64), np.arange(128)))[..., None].repeat(3, 2)
    found = milrun.Detector(model({"depth": lambda x: mb.reduce_mean(x=x, axes=[1])}), scaling=scaling).detect(photo)
    expected = np.float32(photo[..., 0])
    if scaling == "crop":
        expected[:, :32] = expected[:, 96:] = np.nan
    np.testing.assert_array_equal(np.isnan(found.depth), np.isnan(expected))
    np.testing.assert_allclose(found.depth[4:-4, 4:-4], expected[4:-4, 4:-4], atol=1.5)
    assert "depth from" in repr(found)


def test_depth_in_each_format(model, flag):
    command = MILRUN, "detect", model({"depth": RAMP[None]}), flag
    assert run(*command) == f"{flag}\tdepth from 2 to 10\n"
    table = list(csv.reader(run(*command, "--format", "csv").splitlines()))
    assert table == [["path", "width", "height", "depth_min", "depth_max"], [str(flag), "192", "96", "2", "10"]]
    assert "depth" in run(*command, "--format", "coco", status=1)


def test_a_picture_is_not_three_classes(model, flag):
    path = model({"y": np.stack([SQUARE * 200, SQUARE * 90, 255 - SQUARE * 255])[None]})
    assert "it seems to be a picture" in run(MILRUN, "detect", path, flag, status=1)
    assert boxes(detect_row(path, flag, "--classes", "a,b,c"))["a"] == [48, 24, 144, 72]


def test_a_map_that_could_be_either_asks(model, flag):
    path = model({"y": SQUARE[None]})
    assert "add --map depth or --map matte" in run(MILRUN, "detect", path, flag, status=1)
    with pytest.raises(milrun.InputError, match="pass map='depth'"):
        milrun.Detector(path).detect(flag)
    assert milrun.Detector(path, map="matte").detect(flag)[0].mask[48, 96]
    assert detect_row(path, flag, "--map", "depth")["depth_max"] == 1
    assert boxes(detect_row(path, flag, "--map", "matte")) == {"foreground": [48, 24, 144, 72]}
    assert boxes(detect_row(path, flag, "--map", "classes"))["LABEL_1"] == [48, 24, 144, 72]


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (np.full((1, 3, 8, 8), np.nan), [], "NaN"),
        (np.full((1, 8, 8), np.inf), ["--map", "depth"], "none of its values is finite"),
        (np.full((1, 8, 8), 0.5), ["--map", "classes"], "0.5, which is not the number of a class"),
        (np.ones((1, 3, 8, 8)), ["--map", "depth"], "one value for each pixel"),
        (np.ones((1, 10)), ["--map", "depth"], "no output is a map"),
        (np.ones((1, 3, 64, 64)), [], "does not know"),
        (np.ones((1, 64, 1, 1)), [], "no boxes"),
    ],
)
def test_outputs_that_make_no_sense(model, flag, values, options, message):
    assert message in run(MILRUN, "detect", model({"y": values}), flag, *options, status=1)


def test_trained_deeplab_sees_the_cat(shared, corpus):
    model, photo = (
        shared / "older-models/nn-deeplab-lut8/DeepLabV3Int8LUT.mlmodel",
        corpus / "yolov8n-pipeline/cat.jpeg",
    )
    classes = class_map(detect_row(model, photo))
    assert classes.shape == ImageOps.exif_transpose(Image.open(photo)).size[::-1]
    pascal_cat = 8
    assert np.bincount(classes[classes > 0]).argmax() == pascal_cat
