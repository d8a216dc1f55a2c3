"""The files that --draw writes, and what it must leave alone."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import milrun
from detectors import raw, write_detector, write_photo
from support import MILRUN, run

NAMES = ["b.webp", "may/a.jpg", "may/a.png"]
PICTURES = ["b.webp.jpg", "may/a.jpg.jpg", "may/a.png.png"]


@pytest.fixture
def model(tmp_path):
    return write_detector(tmp_path, raw([[20, 30, 20, 10, 0.9, 0, 0]]), "detect")


@pytest.fixture
def detect(model, tmp_path, monkeypatch):
    """It runs beside the folder `photos`."""
    monkeypatch.chdir(tmp_path)
    for name in NAMES:
        write_photo(Path("photos", name))
    return lambda *words, **options: run(MILRUN, "detect", model, *words, **options)


def files_in(folder):
    """The inode of each, by name. A file that is written again gets another."""
    return {str(path.relative_to(folder)): path.stat().st_ino for path in sorted(Path(folder).rglob("[!.]*.*"))}


def test_pictures_mirror_the_photos(detect, model):
    assert detect("photos", "--json", "--draw", "out", "--jobs", "2") == detect("photos", "--json")
    assert list(files_in("out")) == PICTURES
    assert [Image.open(f"out/{name}").format for name in PICTURES] == ["JPEG", "JPEG", "PNG"]
    np.testing.assert_array_equal(
        Image.open("out/may/a.png.png"), milrun.Detector(model).detect("photos/may/a.png").draw()
    )


def test_standard_input_and_repeats(detect):
    with Path("photos/b.webp").open("rb") as photo:
        detect("-", *["photos/b.webp"] * 8, "--draw", "out", "--jobs", "4", stdin=photo)
    assert list(files_in("out")) == ["b.webp.jpg", "stdin.jpg"]


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_a_picture_is_upright_and_has_no_metadata(detect, name):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x013B: "secret author", 0x8825: {1: "N", 2: (48.0, 51.0, 30.0)}})
    write_photo(Path(name), exif=exif)
    detect(name, "--draw", "out")
    [picture] = Path("out").glob("a.*")
    assert Image.open(picture).size == (320, 640)
    assert not Image.open(picture).getexif()
    assert b"secret" in Path(name).read_bytes()
    assert b"secret" not in picture.read_bytes()


@pytest.mark.parametrize("has_failure", [False, True])
def test_finished_rows_do_not_leave_pictures_missing(detect, has_failure):
    if has_failure:
        Path("photos/c.jpg").write_text("no photo")
    command, status = ("photos", "-o", "rows.jsonl"), int(has_failure)
    detect(*command, status=status)
    rows = Path("rows.jsonl").read_text()
    detect(*command, "--draw", "out", status=status)
    drawn = files_in("out")
    assert list(drawn) == PICTURES
    assert "skipped 3 of" in detect(*command, "--draw", "out", status=status)
    assert files_in("out") == drawn
    Path("out", PICTURES[1]).unlink()
    assert "skipped 2 of" in detect(*command, "--draw", "out", status=status)
    assert list(files_in("out")) == PICTURES
    assert Path("rows.jsonl").read_text() == rows


def test_a_changed_photo_is_drawn_again_and_an_edited_picture_is_kept(detect):
    detect("photos", "--draw", "out")
    write_photo(Path("photos/may/a.png"), (100, 50))
    Path("out/b.webp.jpg").write_text("edited")
    detect("photos", "--draw", "out")
    assert Image.open("out/may/a.png.png").size == (100, 50)
    assert Path("out/b.webp.jpg").read_text() == "edited"


def test_other_files_are_replaced_only_with_overwrite(detect):
    detect("photos", "--draw", "out")
    Path("out/b.webp.jpg").unlink()
    Path("out/b.webp.jpg").write_text("mine")
    before = files_in("out")
    printed = detect("photos", "--draw", "out", "--min-score", "0.95", status=1)
    assert "nothing shows that this job wrote it" in printed
    assert printed.count("a result of other options") == 2
    assert files_in("out") == before
    detect("photos", "--draw", "out", "--min-score", "0.95", "--overwrite")
    np.testing.assert_array_equal(Image.open("out/may/a.png.png"), Image.open("photos/may/a.png"))


@pytest.mark.parametrize("by_link", [False, True])
def test_no_photo_is_ever_replaced(detect, by_link):
    if by_link:
        victim, folder = Path("photos/may/a.jpg"), "out"
        Path("out").mkdir()
        Path("out/b.webp.jpg").symlink_to(victim.absolute())
    else:
        victim, folder = write_photo(Path("photos/b.webp.jpg")), "photos"
    before = victim.read_bytes()
    assert "which is one of the photos" in detect("photos", "--draw", folder, "--overwrite", status=1)
    assert victim.read_bytes() == before


@pytest.mark.parametrize("folder", ["photos", "photos/out"])
def test_pictures_are_not_taken_for_photos(detect, folder):
    command = "photos", "--draw", folder, "-o", "rows.jsonl"
    detect(*command)
    names = list(files_in("photos"))
    assert "skipped 3 of 3" in detect(*command)
    detect(*command, "--overwrite")
    detect(*(f"photos/{name}" for name in names), "--draw", folder)
    assert list(files_in("photos")) == names
    rows = map(json.loads, Path("rows.jsonl").read_text().splitlines())
    assert [row["path"] for row in rows] == [f"photos/{name}" for name in NAMES]


def test_a_star_finds_the_folder_of_pictures_in_a_rerun(detect):
    command = "--draw", "out", "-o", "rows.jsonl"
    detect("photos", *command)
    assert "skipped 3 of 3" in detect("out", "photos", *command)
    assert list(files_in("out")) == PICTURES


def test_a_folder_of_pictures_can_be_named(detect):
    detect("photos", "--draw", "out")
    assert detect("out").count("cat") == 3


def test_a_picture_that_cannot_be_saved_fails_its_item(detect):
    Path("out").mkdir()
    Path("out/may").write_text("a file")
    assert "2 of 3 items failed" in detect("photos", "--draw", "out", "-o", "rows.jsonl", status=1)
    Path("out/may").unlink()
    detect("photos", "--draw", "out", "-o", "rows.jsonl")
    assert list(files_in("out")) == PICTURES
    assert "cannot write to the folder" in detect("photos", "--draw", "rows.jsonl", status=1)


def test_classify_writes_the_best_label(tmp_path):
    photo = write_photo(tmp_path / "a.png")
    model = write_detector(tmp_path, np.float32([[0.1, 0.8, 0.1]]), "classify")
    run(MILRUN, "classify", model, photo, "--draw", tmp_path / "out")
    picture = np.array(Image.open(tmp_path / "out/a.png.png"))
    rows, columns = np.nonzero((picture != np.array(Image.open(photo))).any(2))
    assert (rows.min(), columns.min()) == (0, 0)
    assert rows.max() < 20 < columns.max() < 100
    assert tuple(picture[0, 0]) == (255, 140, 0), "it has the second class's colour"
