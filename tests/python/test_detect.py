"""What `milrun.Detector` reads in each kind of output."""

import json

import numpy as np
import pytest
from PIL import Image

import milrun
from detectors import CELLS, NAMES, raw, table, write_detector, write_photo, write_pipeline

# Centres, sizes and scores. The second overlaps the first by 0.82 and the third by 0.54. The last is too faint.
ROWS = [
    [20, 30, 20, 10, 0.9, 0.1, 0],
    [22, 30, 20, 10, 0.8, 0, 0],
    [26, 30, 20, 10, 0.7, 0, 0],
    [20, 30, 20, 10, 0, 0.6, 0],
    [60, 20, 20, 20, 0, 0, 0.5],
    [40, 40, 4, 4, 0, 0.25, 0],
]
FOUND = [
    ("cat", 0.9, (100, 90, 300, 190)),
    ("cat", 0.7, (160, 90, 360, 190)),
    ("dog", 0.6, (100, 90, 300, 190)),
    ("émeu", 0.5, (500, 0, 640, 140)),
]
FINAL = [[10, 25, 30, 35, 0.9, 0], [16, 25, 36, 35, 0.7, 0], [10, 25, 30, 35, 0.6, 1], [50, 10, 70, 30, 0.5, 2]]
WITH_OBJECTNESS = [[*row[:4], 0.9, *np.divide(row[4:], 0.9)] for row in ROWS[:-1]]
FRACTIONS = np.divide(ROWS, [64] * 4 + [1] * 3)


@pytest.fixture
def photo(tmp_path):
    return write_photo(tmp_path / "photo.png")


def summary(detections):
    return [(found.label, round(found.score, 4), tuple(round(edge, 2) for edge in found.box)) for found in detections]


def scores(detections):
    return [round(found.score, 4) for found in detections]


@pytest.mark.parametrize(
    ("outputs", "metadata"),
    [
        (raw(ROWS), {}),
        (raw(ROWS, 10), {}),
        (table(ROWS), {}),
        (table(WITH_OBJECTNESS, 3 * CELLS), {}),
        (table(FINAL, 300), {}),
        (table(FINAL, CELLS), {"end2end": True}),
        (table(FINAL, 7), {"args": {"batch": 1, "nms": True}}),
        (raw(ROWS), {"args": {"batch": 1, "nms": True}}),
        ({"var_1": FRACTIONS[:, 4:], "var_2": FRACTIONS[:, :4]}, {}),
    ],
    ids=["v8", "few-boxes", "transposed", "v5", "v10", "end-to-end", "embedded-nms", "ignored-nms", "before-the-stage"],
)
def test_the_forms_of_ultralytics(tmp_path, photo, outputs, metadata):
    detections = milrun.Detector(write_detector(tmp_path, outputs, "detect", **metadata)).detect(photo)
    assert (detections.width, detections.height, summary(detections)) == (640, 320, FOUND)
    assert [found.class_index for found in detections] == [0, 0, 1, 2]


@pytest.mark.parametrize(
    "outputs",
    [
        raw(ROWS),
        raw(FRACTIONS),
        table(WITH_OBJECTNESS, 3 * CELLS),
        {"var_1": np.ones((1, 3, 8, 8, 8)), "var_2": table(WITH_OBJECTNESS, 3 * CELLS)},
        table(FINAL, 300),
    ],
    ids=["v8", "fractions", "v5", "v5-and-its-grid", "v10"],
)
def test_shapes_settle_an_export_without_metadata(tmp_path, photo, outputs):
    model = write_detector(tmp_path, outputs)
    assert summary(milrun.Detector(model, classes=NAMES).detect(photo)) == FOUND
    unnamed = [(f"LABEL_{NAMES.index(label)}", *rest) for label, *rest in FOUND]
    assert summary(milrun.Detector(model).detect(photo)) == unnamed


def test_a_yolov5_of_one_class_is_not_taken_for_final_boxes(tmp_path, photo):
    model = write_detector(tmp_path, table([[20, 30, 20, 10, 0.9, 1]], 3 * CELLS))
    assert summary(milrun.Detector(model).detect(photo)) == [("LABEL_0", *FOUND[0][1:])]


@pytest.mark.parametrize("rows", [ROWS, WITH_OBJECTNESS], ids=["without-objectness", "with"])
def test_names_settle_what_shapes_do_not(tmp_path, photo, rows):
    model = write_detector(tmp_path, table(rows))
    with pytest.raises(milrun.InputError, match=r"model.mlmodel: .* and the chance of an object; .* with classes="):
        milrun.Detector(model)
    assert summary(milrun.Detector(model, classes=NAMES).detect(photo)) == FOUND


@pytest.mark.parametrize(
    ("outputs", "task", "metadata", "message"),
    [
        (np.ones((1, 10)), None, {}, "no boxes; use milrun.ImageClassifier, or milrun.ImageEmbedder"),
        ({"a": np.ones((1, 2, 2, 255)), "b": np.ones((1, 4, 4, 255))}, None, {}, "the decoding of its boxes"),
        ({"boxes": np.ones((1, 896, 16)), "scores": np.ones((1, 896, 1))}, None, {}, "the decoding of its boxes"),
        (raw([[10, 20, 3, 4, -7, 1]]), None, {}, "has -7 where a score from 0 to 1 is expected"),
        (raw([[2, 1, 0, 0, 1, 0]]), None, {}, "offsets within grid cells"),
        (table([[1, 2, 3, 4, 0.9, 0.5]], 300), None, {}, "has 0.5 where the number of a class is expected"),
        (raw(ROWS) * np.nan, "detect", {}, "is NaN or infinite for every box"),
        (raw([[1] * 9]), "detect", {}, "it has 5 classes, but 3 are named"),
        (raw(ROWS), "segment", {}, "no output has mask prototypes"),
        (raw(ROWS), "pose", {}, "no kpt_shape"),
        (raw(ROWS), "pose", {"kpt_shape": [2, 5]}, r"kpt_shape is \[2, 5\]"),
        (raw(ROWS), "pose", {"kpt_shape": [17, 3]}, "has 7 numbers for each box; expected more than 55"),
        (table(ROWS, 300), "detect", {"end2end": True}, "has 7 numbers for each box; expected 6"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_outputs_that_cannot_be_read(tmp_path, photo, outputs, task, metadata, message):
    with pytest.raises(milrun.Error, match=f"model.mlmodel: .*{message}"):
        milrun.Detector(write_detector(tmp_path, outputs, task, **metadata)).detect(photo)


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"min_score": 0.65}, [0.9, 0.7]),
        ({"min_score": 0}, [0.9, 0.7, 0.6, 0.5, 0.25]),
        ({"iou": 0.9}, [0.9, 0.8, 0.7, 0.6, 0.5]),
        ({"iou": 0.5}, [0.9, 0.6, 0.5]),
        ({"class_agnostic": True}, [0.9, 0.7, 0.5]),
        ({"max_detections": 3}, [0.9, 0.7, 0.6]),
        ({"only": ["dog", "émeu"], "class_agnostic": True, "max_detections": 1}, [0.6]),
    ],
    ids=str,
)
def test_options(tmp_path, photo, options, wanted):
    assert scores(milrun.Detector(write_detector(tmp_path, raw(ROWS), "detect")).detect(photo, **options)) == wanted


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_score": 25}, "the least score is 25; expected a number from 0 to 1"),
        ({"iou": float("nan")}, "the IoU is nan"),
        ({"max_detections": 0}, "max_detections is 0"),
        ({"only": ["cow"]}, "has no class 'cow'; it has 'cat', 'dog', 'émeu'"),
    ],
)
def test_bad_options(tmp_path, photo, options, message):
    with pytest.raises(milrun.InputError, match=message):
        milrun.Detector(write_detector(tmp_path, raw(ROWS), "detect")).detect(photo, **options)


def test_classes_are_renamed_only_all_at_once(tmp_path, photo):
    model = write_detector(tmp_path, raw(ROWS), "detect")
    assert [found.label for found in milrun.Detector(model, classes=["a", "b", "c"]).detect(photo)] == list("aabc")
    with pytest.raises(milrun.InputError, match=r"it has 3 classes, but 1 are named; .* choose some with only="):
        milrun.Detector(model, classes=["cat"])


def test_final_boxes_are_suppressed_only_on_request(tmp_path, photo):
    detector = milrun.Detector(write_detector(tmp_path, table([FINAL[0], *FINAL], 300), "detect"))
    assert scores(detector.detect(photo)) == [0.9, 0.9, 0.7, 0.6, 0.5]
    assert scores(detector.detect(photo, iou=0.5)) == [0.9, 0.6, 0.5]


def test_boxes_are_in_the_upright_photo(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    turned = write_photo(tmp_path / "turned.jpg", (320, 640), exif=exif)
    assert summary(milrun.Detector(write_detector(tmp_path, raw(ROWS), "detect")).detect(turned)) == FOUND


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("column", range(6))
def test_a_box_that_is_not_finite_is_dropped(tmp_path, photo, column, bad):
    for rows, good in ((ROWS, [40, 40, 4, 4, 0.95, 0, 0]), (FINAL, [40, 40, 44, 44, 0.95, 0])):
        is_raw = rows is ROWS
        spoilt = np.float32(good)
        spoilt[slice(4, None) if is_raw and column >= 4 else column] = bad
        outputs = raw([spoilt, *rows]) if is_raw else table([spoilt, *rows], 300)
        assert summary(milrun.Detector(write_detector(tmp_path, outputs, "detect")).detect(photo)) == FOUND


def test_suppression_takes_only_the_best_30000_boxes(tmp_path, photo):
    rows = np.tile(np.float32(ROWS[0]), (30001, 1))
    rows[-1] = ROWS[4]
    assert scores(milrun.Detector(write_detector(tmp_path, raw(rows, 30001), "detect")).detect(photo)) == [0.9]
    assert scores(milrun.Detector(write_detector(tmp_path, raw(rows[1:], 30000), "detect")).detect(photo)) == [0.9, 0.5]


@pytest.mark.parametrize("unit", [1, 64], ids=["fractions", "pixels"])
@pytest.mark.parametrize("rows", [0, 10], ids=["as-many-as-are-kept", "padded"])
def test_a_suppression_stage_has_its_own_thresholds_and_a_stretched_photo(tmp_path, photo, unit, rows):
    detector = milrun.Detector(write_pipeline(tmp_path, FRACTIONS[:, 4:], FRACTIONS[:, :4] * unit, rows=rows))
    box = (100, 125, 300, 175)
    assert summary(detector.detect(photo)) == [("cat", 0.9, box), ("dog", 0.6, box), ("émeu", 0.5, (500, 50, 640, 150))]
    assert scores(detector.detect(photo, min_score=0.1, iou=0.7)) == [0.9, 0.7, 0.6, 0.5, 0.25]
    assert scores(detector.detect(photo, class_agnostic=True)) == [0.9, 0.5]
    assert scores(detector.detect(photo, min_score=1)) == []


def test_a_stage_without_inputs_for_its_thresholds_can_be_made_stricter(tmp_path, photo):
    boxes = np.float32([[20, 30, 20, 10], [30, 30, 20, 10]]) / 64
    model = write_pipeline(tmp_path, [[0, 0, 0, 0.9], [0, 0, 0, 0.8]], boxes, list("abcd"), has_inputs=False)
    detector = milrun.Detector(model)
    assert [found.label for found in detector.detect(photo)] == ["d", "d"]
    assert scores(detector.detect(photo, iou=0.3)) == scores(detector.detect(photo, min_score=0.85)) == [0.9]


def test_the_classes_that_ultralytics_pads_with_are_dropped(tmp_path, photo):
    metadata = {"author": "Ultralytics", "task": "detect", "names": dict(enumerate(NAMES))}
    padded = np.pad(FRACTIONS[:, 4:], ((0, 0), (0, 77)))
    detector = milrun.Detector(
        write_pipeline(tmp_path, padded, FRACTIONS[:, :4], NAMES + [str(i) for i in range(3, 80)], **metadata)
    )
    assert detector.classes == NAMES
    assert summary(detector.detect(photo)) == [FOUND[0], *FOUND[2:]]


@pytest.mark.parametrize(
    ("row", "names"),
    [([0.75, 1], NAMES), ([0.5, 0.75, 0.5], NAMES), ([0.5, 0.75], NAMES[:2])],
    ids=["newer", "older", "older-with-two-classes"],
)
def test_rt_detr_gets_a_stretched_photo_and_no_suppression(tmp_path, photo, row, names):
    outputs = table([[0.5, 0.25, 0.5, 0.25, *row]] * 2, 300)
    model = write_detector(tmp_path, outputs, "detect", names, head="RTDETRDecoder")
    assert summary(milrun.Detector(model).detect(photo)) == [("dog", 0.75, (160, 40, 480, 120))] * 2


@pytest.mark.parametrize(
    ("logits", "wanted"),
    [
        (np.log([[1, 7, 1, 1], [2, 1, 1, 6]]), [("dog", 0.7)]),
        (np.log([[3, 4, 0.5], [0.5, 0.5, 0.5]]), [("dog", 0.8), ("cat", 0.75)]),
    ],
    ids=["softmax", "sigmoid"],
)
def test_detr(tmp_path, photo, logits, wanted):
    model = write_detector(tmp_path, {"logits": logits[None], "pred_boxes": table([[0.5, 0.25, 0.5, 0.25]] * 2, 2)})
    with pytest.raises(milrun.InputError, match=r"put its config\.json beside it"):
        milrun.Detector(model)
    (tmp_path / "config.json").write_text(json.dumps({"id2label": dict(enumerate(NAMES))}))
    assert summary(milrun.Detector(model).detect(photo)) == [(*found, (160, 40, 480, 120)) for found in wanted]


@pytest.mark.parametrize("is_final", [False, True])
@pytest.mark.parametrize("width", [2, 3])
def test_key_points(tmp_path, photo, is_final, width):
    points = np.float32([[12, 26, 0.75], [70, 10, 0.5], [np.nan, 1, 1]])[:, :width].ravel()
    outputs = table([[*FINAL[0], *points]], 300) if is_final else raw([[*ROWS[0], *points]])
    (found,) = milrun.Detector(write_detector(tmp_path, outputs, "pose", kpt_shape=[3, width])).detect(photo)
    assert summary([found]) == FOUND[:1]
    assert found.keypoints.tolist() == [
        [120, 100, 0.75 if width == 3 else 1],
        [640, 0, 0.5 if width == 3 else 1],
        [0] * 3,
    ]


def test_key_points_without_metadata_need_the_names(tmp_path, photo):
    model = write_detector(tmp_path, raw([ROWS[0][:5] + [12, 26, 0.75] * 17]))
    with pytest.raises(milrun.ModelError, match="if it has key points, name its classes"):
        milrun.Detector(model).detect(photo)
    assert milrun.Detector(model, classes=["cat"]).detect(photo)[0].keypoints.tolist() == [[120, 100, 0.75]] * 17


@pytest.mark.parametrize("is_final", [False, True])
def test_masks_are_cut_to_their_boxes_and_an_empty_one_drops_its_box(tmp_path, photo, is_final):
    # The first prototype changes its sign 200 pixels from the photo's left edge, and the second is positive.
    prototypes = np.stack([np.tile(4.5 - np.arange(16), (16, 1)), np.ones((16, 16))])[None]
    rows = [FINAL[0], FINAL[2], FINAL[3]] if is_final else [ROWS[0], ROWS[3], ROWS[4]]
    rows = np.hstack([rows, [[1, 0], [0, -1], [0, 1]]])
    model = write_detector(tmp_path, {"p": prototypes, "var": table(rows, 300) if is_final else raw(rows)}, "segment")
    detections = milrun.Detector(model).detect(photo)
    assert summary(detections) == [FOUND[0], FOUND[3]]
    wanted = np.zeros((2, 320, 640), bool)
    wanted[0, 90:190, 100:200] = wanted[1, :140, 500:] = True
    assert np.array_equal([found.mask for found in detections], wanted)


def test_rotated_boxes_suppress_by_their_rotated_overlap(tmp_path, photo):
    quarter = np.pi / 2
    rows = [[32, 32, 20, 4, score, 0, 0, angle] for score, angle in ((0.9, quarter), (0.8, 0), (0.7, quarter + 0.05))]
    upright, flat = milrun.Detector(write_detector(tmp_path, raw(rows), "obb")).detect(photo)
    assert summary([upright, flat]) == [("cat", 0.9, (300, 60, 340, 260)), ("cat", 0.8, (220, 140, 420, 180))]
    assert upright.corners.round(2).tolist() == [[300, 260], [340, 260], [340, 60], [300, 60]]
    assert upright.mask is upright.keypoints is None


def test_trained_detectors(shared):
    folder = shared / "corpus/yolov8n-pipeline"
    for model in folder.glob("yolov8n.*"):
        assert milrun.Detector(model).detect(folder / "cat.jpeg")[0].label == "cat"
    folder = shared / "older-models/nn-blazeface-nms"
    faces = milrun.Detector(folder / "blazeface_pipeline.mlmodel").detect(folder / "sample.jpg")
    assert [(face.label, face.score > 0.9) for face in faces] == [("face", True)]


def test_a_declared_size_that_would_overflow_is_refused(tmp_path, ct):
    path = write_detector(tmp_path, raw([[30, 30, 20, 10, 0.9, 0, 0]]), "detect")
    spec = ct.utils.load_spec(str(path))
    spec.description.input[0].type.imageType.height = 2**62
    path.write_bytes(spec.SerializeToString())
    with pytest.raises(milrun.Error, match=f"{path.name}: .*'image'.*{2**62}"):
        milrun.Detector(path)
