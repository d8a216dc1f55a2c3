"""The formats of `milrun detect`."""

import csv
import json

import numpy as np
import pytest

from detectors import raw, write_detector, write_photo
from support import MILRUN, run

ROWS = [[20, 30, 20, 10, 0.75, 0, 0], [60, 20, 20, 20.25, 0, 0, 0.5]]
BOXES = [[100, 90, 300, 190], [500, 0, 640, 141.25]]


@pytest.fixture
def detect(tmp_path):
    write_detector(tmp_path, raw(ROWS), "detect")
    for name in ("000139.jpg", "7.png"):
        write_photo(tmp_path / "photos" / name)
    return lambda *words, **options: run(MILRUN, "detect", "model.mlmodel", *words, cwd=tmp_path, **options)


def ids_in(results):
    return [(found["image_id"], found["category_id"]) for found in json.loads(results)]


def test_text(detect):
    assert detect("photos/7.png") == "photos/7.png\tcat 0.75 [100, 90, 300, 190]\témeu 0.50 [500, 0, 640, 141]\n"
    assert detect("photos/7.png", "--min-score", 0.8) == "photos/7.png\n"


def test_jsonl(detect):
    found = [
        {"label": "cat", "class": 0, "score": 0.75, "box": BOXES[0]},
        {"label": "émeu", "class": 2, "score": 0.5, "box": BOXES[1]},
    ]
    assert [json.loads(line) for line in detect("photos", "--json", "-j", 2).splitlines()] == [
        {"path": f"photos/{name}", "width": 640, "height": 320, "detections": found} for name in ("000139.jpg", "7.png")
    ]


def test_a_table_has_a_line_for_each_object_and_for_a_photo_without_any(detect, tmp_path):
    write_detector(tmp_path, raw([[*row, 12, 26, 0.5] for row in ROWS]), "pose", ["=1+1", "b", "c,d"], kpt_shape=[1, 3])
    header = "path,width,height,label,class,score,left,top,right,bottom,keypoints.0.x,keypoints.0.y,keypoints.0.score"
    assert list(csv.reader(detect("photos/7.png", "--format", "csv").splitlines())) == [
        header.split(","),
        ["photos/7.png", "640", "320", "'=1+1", "0", "0.75", "100", "90", "300", "190", "120", "100", "0.5"],
        ["photos/7.png", "640", "320", "c,d", "2", "0.5", "500", "0", "640", "141.25", "120", "100", "0.5"],
    ]
    empty = detect("photos/7.png", "--format", "tsv", "--min-score", 0.8)
    assert empty.replace('"', "").splitlines() == [header.replace(",", "\t"), "photos/7.png\t640\t320" + "\t" * 10]


def test_a_rerun_does_only_the_photo_that_failed(detect, tmp_path):
    (tmp_path / "photos/5.png").write_text("no photo")
    assert "1 of 3 items failed" in detect("photos", "-o", "out.csv", status=1)
    write_photo(tmp_path / "photos/5.png")
    assert "skipped 2 of 3" in detect("photos", "-o", "out.csv")
    assert (tmp_path / "out.csv").read_text("utf-8-sig") == detect("photos", "--format", "csv")
    assert "out.csv" in detect("photos", "-o", "out.csv", "--iou", 0.5, status=1)


def test_a_model_that_is_no_detector_is_sent_to_its_command(detect, tmp_path):
    write_detector(tmp_path, np.ones((1, 10)))
    assert "use 'milrun classify'" in detect("photos", status=1)


def test_coco(detect):
    assert json.loads(detect("photos", "--format", "coco")) == [
        {"image_id": image, "category_id": category, "bbox": box, "score": score}
        for image in (139, 7)
        for category, box, score in ((1, [100, 90, 200, 100], 0.75), (3, [500, 0, 140, 141.25], 0.5))
    ]
    assert json.loads(detect("photos", "--format", "coco", "--min-score", 1)) == []


def test_coco_numbers_its_own_80_classes_up_to_90(detect, tmp_path):
    rows = [[20, 30, 20, 10, *np.eye(80)[index]] for index in (0, 10, 11, 24, 60, 79)]
    write_detector(tmp_path, raw(rows), "detect", ["person", *map(str, range(78)), "toothbrush"])
    assert ids_in(detect("photos/7.png", "--format", "coco")) == [(7, id_) for id_ in (1, 11, 13, 27, 67, 90)]


def test_coco_takes_ids_from_a_column(detect, tmp_path):
    (tmp_path / "list.csv").write_text("Image_ID,path\n042,photos/7.png\nb-1,photos/000139.jpg\n")
    assert ids_in(detect("-i", "list.csv", "--format", "coco", "--only", "cat")) == [(42, 1), ("b-1", 1)]


def test_coco_takes_ids_from_annotations(detect, tmp_path):
    def annotate(dog):
        images = [{"id": 1, "file_name": "photos/7.png"}, {"id": 2, "file_name": "000139.jpg"}]
        categories = [{"id": 0, "name": "Cat"}, {"id": 9, "name": dog}]
        (tmp_path / "truth.json").write_text(json.dumps({"images": images, "categories": categories}))

    annotate("dog")
    words = ["photos", "--annotations", "truth.json", "-o", "out.json"]
    assert "no category for 1 of the 3 classes, such as 'émeu'" in detect(*words)
    assert ids_in((tmp_path / "out.json").read_text()) == [(2, 0), (1, 0)]
    annotate("émeu")
    detect(*words)
    assert ids_in((tmp_path / "out.json").read_text()) == [(2, 0), (2, 9), (1, 0), (1, 9)]

    truth = (tmp_path / "truth.json").read_text()
    assert "truth.json" in detect(*words[:-1], "truth.json", "--overwrite", status=1)
    assert (tmp_path / "truth.json").read_text() == truth
    write_photo(tmp_path / "photos/1.png")
    assert "truth.json has no image whose file_name is photos/1.png" in detect(*words, status=1)


def test_coco_refuses_two_photos_of_one_id(detect, tmp_path):
    write_photo(tmp_path / "photos/more/07.jpg")
    assert "7.png and photos/more/07.jpg would both have the image_id 7" in detect(
        "photos", "--format", "coco", status=1
    )


def test_coco_is_written_whole_or_not_at_all(detect, tmp_path):
    words = ["photos", "--format", "coco", "-o", "out.json"]
    (tmp_path / "photos/0.png").write_text("no photo")
    detect(*words, status=1)
    out = tmp_path / "out.json"
    assert not out.exists()
    write_photo(tmp_path / "photos/0.png")
    assert "skipped 2 of 3" in detect(*words)
    whole = out.read_text()
    assert whole == detect(*words[:3])

    # A copy has no mark, and is replaced only by the same bytes.
    for text, status in ((whole, 0), (whole.replace("0.75", "0.76"), 1), (whole + " ", 1)):
        out.unlink()
        out.write_text(text)
        detect(*words, status=status)
        assert out.read_text() == text


def test_masks_and_key_points_in_json(detect, tmp_path):
    def first(*words):
        return json.loads(detect("photos/7.png", *words))

    write_detector(tmp_path, raw([[*ROWS[0], 12, 26, 0.5, 13, 27, 1]]), "pose", kpt_shape=[2, 3])
    assert first("--json")["detections"][0]["keypoints"] == [[120, 100, 0.5], [130, 110, 1]]
    assert first("--format", "coco")[0]["keypoints"] == [120, 100, 0.5, 130, 110, 1]

    # The runs are 0, 20, 300, 20 and 204,460: two columns of 20 pixels at the top left.
    outputs = {"boxes": raw([[0, 16, 0.38, 3.9, 1, 0, 0, 1, 1]]), "prototypes": np.ones((1, 2, 16, 16))}
    write_detector(tmp_path, outputs, "segment")
    mask = {"size": [320, 640], "counts": "0d0\\90P\\W6"}
    assert first("--json")["detections"][0]["mask"] == first("--format", "coco")[0]["segmentation"] == mask
