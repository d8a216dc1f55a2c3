"""What the pictures show, through Python, which draws as the command does."""

import base64
import io
import re
import weakref

import numpy as np
import pytest
from PIL import Image

import milrun
from detectors import raw, write_detector
from map_models import FRAME, save_flag, save_map_model

GRAY = 128
BLUE, ORANGE = (20, 90, 255), (255, 140, 0)


def gray(width=640, height=640):
    return np.full((height, width, 3), GRAY, np.uint8)


def painted(picture):
    return (picture != GRAY).any(2)


def bounds(area):
    rows, columns = np.nonzero(area)
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


@pytest.fixture
def detector(tmp_path_factory):
    def detector(rows, names=("cat", "dog"), task="detect", **metadata):
        return milrun.Detector(write_detector(tmp_path_factory.mktemp("model"), raw(rows), task, names, **metadata))

    return detector


@pytest.mark.parametrize("side", [128, 640, 3200])
def test_a_box_and_its_label_grow_with_the_photo(detector, side):
    picture = detector([[32, 40, 32, 16, 0, 0.9]]).detect(gray(side, side)).draw(gray(side, side))
    stroke = max(round(side / 240), 1)
    left, top, right, bottom = bounds(painted(picture))
    assert (left, right, bottom) == pytest.approx((side / 4, side * 3 / 4, side * 3 / 4), abs=stroke)
    assert side / 2 - top == pytest.approx(max(side / 29, 13), rel=0.15)
    middle = picture[side * 5 // 8]
    assert (middle == ORANGE).all(1).sum() == (middle != GRAY).any(1).sum() == 2 * stroke
    assert (picture[top : side // 2].max(2) < 80).sum() > 20, "there is dark text on the light colour"


def label_picture(detector, name, size=(640, 640), box=(32, 40, 32, 16)):
    photo = gray(*size)
    return detector([[*box, 0.9, 0]], [name, "dog"]).detect(photo).draw()


@pytest.mark.parametrize("box", [(2, 2, 4, 4), (62, 2, 4, 4), (62, 62, 4, 4), (32, 32, 90, 90)])
def test_a_label_at_an_edge_is_whole(detector, box):
    def letters(picture):
        return (picture[..., 0] > 200).sum()

    assert letters(label_picture(detector, "giraffe", box=box)) == letters(label_picture(detector, "giraffe")) > 100


def test_labels_keep_off_each_other(detector):
    photo = gray()
    one, two = (
        detector([[32, 40, 32, 16, 0.9, 0], [32, 40, 32, 16, 0, score]]).detect(photo).draw() for score in (0, 0.8)
    )
    assert (two[..., 0] < 10).sum() > 50, "the second label's black text shows"
    np.testing.assert_array_equal(two[:315, :250], one[:315, :250])


def test_scripts(detector):
    def same(first, second):
        return np.array_equal(label_picture(detector, first), label_picture(detector, second))

    assert same("e\u0301meu", "émeu")
    assert not any(same(*pair) for pair in [("émeu", "emeu"), ("кот", "кит"), ("γάτα", "class 0")])
    assert all(same(name, "class 0") for name in ["猫", "قطة", "חתול", "बिल्ली"])
    assert same("é" * 5000, "é" * 4000 + "x")


@pytest.mark.parametrize("size", [(1, 1), (2, 300), (300, 2)])
def test_tiny_photos(detector, size):
    assert label_picture(detector, "cat", size, (32, 32, 64, 64)).shape == (size[1], size[0], 3)


def test_a_rotated_box(detector):
    photo = gray()
    picture = detector([[32, 32, 28, 28, 0.9, 0, np.pi / 4]], task="obb").detect(photo).draw()
    assert tuple(picture[418, 419]) == tuple(picture[418, 220]) == BLUE
    assert not painted(picture)[440:, 440:].any()


def test_key_points_and_their_bones(detector):
    points = np.zeros((17, 3))
    points[[5, 7, 9]] = [[20, 20, 0.9], [40, 20, 0.9], [40, 40, 0.4]]
    photo = gray()
    drawn = painted(
        detector([[32, 32, 60, 60, 0.9, *points.flat]], ["person"], "pose", kpt_shape=[17, 3]).detect(photo).draw()
    )
    assert drawn[200, 200:400].all()
    assert drawn[203, 200]
    assert not drawn[210:600, 40:600].any(), "the wrist is not sure enough"


@pytest.mark.parametrize(
    ("classes", "paints_first"), [(None, False), (["background", "a", "b"], False), (list("abc"), True)]
)
def test_segments_are_translucent(ct, tmp_path, classes, paints_first):
    model = save_map_model(ct, tmp_path / "model.mlpackage", {"y": lambda x: x})
    picture = milrun.Detector(model, classes=classes, map="classes").detect(save_flag(tmp_path / "flag.png")).draw()
    assert (picture[:, :60] != (200, 40, 40)).any() == paints_first
    assert picture[0, 96] == pytest.approx(np.multiply((40, 200, 40), 0.55) + np.multiply(ORANGE, 0.45), abs=1)
    assert (picture[:, 64:128] == ORANGE).all(2).sum() > 50, "the label lies in its area"


def test_greater_depth_is_lighter(ct, tmp_path):
    depth = np.linspace(1, 9, FRAME)[None].repeat(FRAME, 0)
    depth[0, 0] = 1e4
    photo = gray()
    picture = (
        milrun.Detector(save_map_model(ct, tmp_path / "model.mlpackage", {"depth": depth[None]})).detect(photo).draw()
    )
    brightness = picture[300, 20::40] @ [0.299, 0.587, 0.114]
    assert (np.diff(brightness) > 5).all(), "one extreme value does not flatten the rest"


def test_saving(detector, tmp_path):
    photo = save_flag(tmp_path / "flag.png")
    before = photo.read_bytes()
    found = detector([[32, 32, 32, 16, 0.9, 0]]).detect(photo)
    found.save(tmp_path / "a.PNG")
    found.save(tmp_path / "new/a.jpg")
    np.testing.assert_array_equal(Image.open(tmp_path / "a.PNG"), found.draw())
    assert np.abs(np.int16(Image.open(tmp_path / "new/a.jpg")) - found.draw()).mean() < 3
    with pytest.raises(milrun.InputError, match="end its name in"):
        found.save(tmp_path / "a.gif")
    with pytest.raises(milrun.InputError, match="would replace its photo"):
        found.save(photo)
    assert photo.read_bytes() == before
    with pytest.raises(milrun.InputError, match="640x640 pixels, but the detections are for one of 192x96"):
        found.draw(gray())


def test_a_notebook_shows_a_smaller_picture(detector):
    model = detector([[32, 32, 32, 16, 0.9, 0]])
    [data] = re.findall(r'<img src="data:image/jpeg;base64,([^"]+)"', model.detect(gray(2048, 1024))._repr_html_())
    assert Image.open(io.BytesIO(base64.b64decode(data))).size == (1024, 512)


def test_results_do_not_hold_their_frames(detector):
    frames = [gray(), gray()]
    first = weakref.ref(frames[0])
    found = detector([[32, 32, 32, 16, 0.9, 0]]).detect(frames)
    del frames[0]
    assert first() is None
    with pytest.raises(milrun.InputError, match="pass it as photo="):
        found[0].draw()
    assert "cat" in found[0]._repr_html_()
    np.testing.assert_array_equal(found[0].draw(gray()), found[1].draw())
