"""What `check` and `compare` take as samples: stacked arrays, photos, and their labels."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import milrun
from support import MILRUN, run, run_on_terminal, run_python, write_program

COLORS = {"red": (200, 10, 10), "green": (10, 200, 10), "blue": (10, 10, 200)}
SQUARE = """
func main<ios18>(tensor<fp16, [1, 3]> x, tensor<fp16, [1]> shift) {
    tensor<fp16, [1, 3]> moved = add(x = x, y = shift);
    tensor<fp16, [1, 3]> y = square(x = moved);
} -> (y);
"""
STACK = np.arange(15, dtype=np.float32).reshape(5, 3)
STACK[3, 1] = 300  # Its square overflows.


def report_of(*arguments, status=0):
    printed = run(MILRUN, *arguments, "--json", status=status)
    return json.loads(printed[printed.index("{") :])  # A note may come first.


@pytest.fixture
def square(tmp_path):
    return write_program(tmp_path, SQUARE)


@pytest.mark.parametrize(
    "stack", [STACK, STACK[:, None], np.asfortranarray(STACK), STACK.astype(">f8")], ids=["rows", "whole", "F", "big"]
)
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_a_stack_is_split_and_its_worst_sample_named(square, tmp_path, stack, save):
    path = tmp_path / ("x.npy" if save is np.save else "x.npz")
    save(path, stack)
    page = tmp_path / "page.html"
    report = report_of("check", square, "-i", f"x={path}", "-i", "shift=1", "--html", page, status=3)
    assert (report["input_sets"], report["outputs"][0]["max"]) == (5, 301**2)
    assert report["outputs"][0]["worst_input_set"] == report["findings"][0]["input_set"] == f"{path}[3]"
    assert f"{path}[3]" in page.read_text()
    in_python = milrun.check(square, {"x": stack, "shift": [1]})
    assert in_python.data["outputs"][0] == report["outputs"][0] | {"worst_input_set": "inputs[3]"}


def test_several_inputs_are_stacked_alike(square, tmp_path):
    shifts = np.array([0, 0, 0, -300, 100])
    np.savez(tmp_path / "in.npz", x=STACK, shift=shifts)
    np.save(tmp_path / "y.npy", (STACK + shifts[:, None]) ** 2)
    result = report_of("compare", tmp_path / "y.npy", square, "-i", tmp_path / "in.npz")
    assert (result["input_sets"], result["candidates"][0]["worst_input_set"]) == (5, f"{tmp_path}/in.npz[3]")
    np.savez(tmp_path / "in.npz", x=STACK, shift=shifts[:4])
    assert "'shift' has 4 samples, and 'x' has 5" in run(MILRUN, "check", square, "-i", tmp_path / "in.npz", status=1)
    with pytest.raises(milrun.InputError, match="equally many samples"):
        milrun.check(square, tmp_path / "in.npz")


def test_a_damaged_stack_is_named(square, tmp_path):
    np.save(path := tmp_path / "x.npy", STACK)
    path.write_bytes(path.read_bytes()[:-1])
    assert f"{path}: it is cut short" in run(MILRUN, "check", square, "-i", f"x={path}", "-i", "shift=1", status=1)
    np.savez(path := tmp_path / "x.npz", x=STACK, shift=[1])
    path.write_bytes(path.read_bytes().replace(np.float32(300).tobytes(), np.float32(30).tobytes()))
    assert "x.npz/x.npy: the zip archive is damaged" in run(MILRUN, "check", square, "-i", path, status=1)


def test_a_flexible_batch_stays_one_call_and_has_a_label_for_each_row(ct, convert, mb, tmp_path):
    model = convert(
        lambda x: mb.softmax(x=x, name="y"),
        mb.TensorSpec((ct.converters.mil.mil.get_new_symbol(), 3)),
        inputs=[ct.TensorType("x", (ct.RangeDim(1, 8), 3))],
    )
    result = milrun.compare(model, model, {"x": STACK}, labels=[2, 2, 0, 1, 2])
    assert (result.data["input_sets"], result.candidates[0].accuracy) == (1, 0.8)
    assert milrun.check(model, np.ones((9, 3))).data["input_sets"] == 9
    with pytest.raises(milrun.InputError, match="has 6 labels, and the model gives 5 answers"):
        milrun.compare(model, model, {"x": STACK}, labels=[0] * 6)


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_memory_does_not_grow_with_the_stack(tmp_path, save):
    program = """
    func main<ios18>(tensor<fp32, [1, 65536]> x) {
        tensor<fp32, [1, 65536]> y = relu(x = x);
    } -> (y);
    """
    model, path = write_program(tmp_path, program), tmp_path / ("x.npy" if save is np.save else "x.npz")
    # A child's peak starts at its parent's size, so a small process starts the command.
    measure = """
        import resource, subprocess, sys
        subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
        print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
    """

    def peak_kb(count):
        save(path, np.ones((count, 65536), np.float32))
        return int(run_python(measure, MILRUN, "compare", model, model, "-i", path))

    assert peak_kb(240) - peak_kb(40) < 10_000  # The stack grows by 52 MB.


@pytest.fixture(scope="module")
def classifier(ct, mb, convert, tmp_path_factory):
    """Scores each colour by its mean level."""

    def make(size=8, weight=np.eye(3), classes=tuple(COLORS)):  # noqa: B008
        model = convert(
            lambda image: mb.linear(x=mb.reduce_mean(x=image, axes=[2, 3]), weight=weight.astype("f"), name="scores"),
            mb.TensorSpec((1, 3, size, size)),
            inputs=[ct.ImageType("image", (1, 3, size, size))],
            classifier_config=classes and ct.ClassifierConfig(list(classes)),
        )
        model.save(path := str(tmp_path_factory.mktemp("model") / "m.mlpackage"))
        return path

    return make


@pytest.fixture(scope="module")
def models(classifier):
    """The second takes larger photos, and never answers blue."""
    return classifier(), classifier(12, np.diag([1, 1, 0]))


@pytest.fixture
def photos(tmp_path):
    """Only a centre crop shows their true colours. The last red one is in truth green."""
    for name, color in COLORS.items():
        (tmp_path / "photos" / name / "deeper").mkdir(parents=True)
        for file, own in {"a.png": color, "deeper/b.PNG": COLORS["green"] if name == "red" else color}.items():
            photo = Image.new("RGB", (200, 40), COLORS["red"])
            photo.paste(own, (70, 0, 130, 40))
            photo.save(tmp_path / "photos" / name / file)
    (tmp_path / "photos" / "notes.txt").write_text("no photo")
    return tmp_path / "photos"


def accuracies(result):
    return [row["accuracy"] for row in (result["baseline"], *result["candidates"])]


def test_a_folder_of_photos_is_labelled_by_its_subfolders(models, photos):
    result = report_of("compare", *models, "-i", photos)
    assert accuracies(result) == [5 / 6, 3 / 6]
    assert result["candidates"][0]["agreement"] == 4 / 6
    assert result["candidates"][0]["worst_input_set"] == str(photos / "blue/a.png")
    assert accuracies(milrun.compare(*models, photos).data) == [5 / 6, 3 / 6]
    assert accuracies(report_of("compare", *models, "-i", photos, "--scaling", "stretch")) == [2 / 6, 2 / 6]
    assert accuracies(milrun.compare(*models, photos, scaling="stretch").data) == [2 / 6, 2 / 6]
    assert accuracies(report_of("compare", *models, "-i", photos, "--no-labels")) == [None, None]
    assert report_of("check", models[0], "-i", f"image={photos}")["input_sets"] == 6
    assert report_of("compare", *models, "-i", photos / "blue/a.png")["candidates"][0]["agreement"] == 0
    assert "comparing the outputs" in run_on_terminal(MILRUN, "compare", *models, "-i", photos)


def test_a_candidate_without_settings_gets_the_photos_of_the_reference(classifier, photos):
    reference, candidate = classifier(), classifier()
    settings = {"do_center_crop": False, "size": {"height": 8, "width": 8}}
    Path(reference).with_name("preprocessor_config.json").write_text(json.dumps(settings))
    result = milrun.compare(reference, candidate, photos)
    assert (result.candidates[0].snr_db, accuracies(result.data)) == (200, [2 / 6, 2 / 6])


def test_python_takes_photos_in_every_form(models, photos):
    path = photos / "blue/a.png"
    forms = [path, path.read_bytes(), io.BytesIO(path.read_bytes()), Image.open(path), np.asarray(Image.open(path))]
    assert accuracies(milrun.compare(*models, forms, labels=["blue", 2, "Blue", None, 0]).data) == [3 / 4, 1 / 4]
    assert milrun.check(models[0], np.stack(forms[-1:] * 3)).data["input_sets"] == 3
    with pytest.raises(milrun.InputError, match=r"^inputs\[1\]: "):
        milrun.compare(*models, [path, b"no photo"])


def test_a_photo_that_cannot_be_read_is_named(models, photos):
    (bad := photos / "green/cut.png").write_bytes((photos / "red/a.png").read_bytes()[:60])
    for command in ["check", models[0]], ["compare", *models]:
        assert f"error: {bad}: " in run(MILRUN, *command, "-i", photos, status=1)
    with pytest.raises(milrun.Error, match=r"cut\.png"):
        milrun.check(models[0], photos)


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("list.csv", "\ufeffLabel;path\r\nblue;blue/a.png\r\n1;red/deeper/b.PNG\r\n;red/a.png\r\n", []),
        ("list.csv", "blue/a.png,blue\nred/deeper/b.PNG,green\n", ["--no-header"]),
        ("list.tsv", "file\tcolor\nblue/a.png\tblue\nred/deeper/b.PNG\tgreen\n", ["--label-column", "color"]),
        ("list.jsonl", '{"image": "blue/a.png", "label": 2}\n{"image": "red/deeper/b.PNG", "label": 1}\n', []),
    ],
)
def test_a_list_of_photos_with_labels(models, photos, name, text, options):
    (photos / name).write_text(text)
    assert accuracies(report_of("compare", *models, "-i", photos / name, *options)) == [1, 0.5]
    with pytest.raises(milrun.InputError, match="is a list, which only the command reads"):
        milrun.compare(*models, photos / name)


TRUTH = ["blue", "blue", "green", "green", "red", "green"]


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("y.npy", np.array([2, 2, 1, 1, 0, 1])),
        ("y.npy", np.array([[2.0], [2], [1], [1], [0], [1]])),
        ("y.npy", np.array(TRUTH)),
        ("y.txt", "\r\n".join(TRUTH)),
        ("y.csv", "label\n" + "\n".join(TRUTH)),
        ("y.csv", "2.0e+00\n2\n1\n1\n0\n1\n"),
        ("y.csv", "note,class\n" + "".join(f"x,{label}\n" for label in TRUTH)),
        ("y.csv", "Exported today\nnote,class\n" + "".join(f"x,{label}\n" for label in TRUTH)),
        ("y.csv", "file,label\nred/deeper/b.PNG,green\nother.png,red\n./blue/a.png,blue\ngreen/a,green\n"),
        ("y.csv", "file,label\r\nred\\deeper\\b.PNG,green\r\n.\\blue\\a.png,blue\r\ngreen\\a.png,green\r\n"),
    ],
)
def test_a_file_of_labels(models, photos, tmp_path, name, contents):
    if isinstance(contents, str):
        (tmp_path / name).write_text(contents)
    else:
        np.save(tmp_path / name, contents)
    assert accuracies(report_of("compare", *models, "-i", photos, "--labels", tmp_path / name)) == [1, 2 / 3]


def test_labels_beside_a_stack(models, tmp_path):
    images = np.array(list(COLORS.values()), np.uint8)[:, :, None, None] * np.ones((8, 8), np.uint8)
    np.savez(tmp_path / "set.npz", images=images, labels=[0, 1, 1])
    assert accuracies(report_of("compare", models[0], models[0], "-i", tmp_path / "set.npz")) == [2 / 3, 2 / 3]
    assert accuracies(milrun.compare(models[0], models[0], tmp_path / "set.npz").data) == [2 / 3, 2 / 3]
    assert accuracies(milrun.compare(models[0], models[0], tmp_path / "set.npz", labels=False).data) == [None, None]
    assert milrun.check(models[0], tmp_path / "set.npz").data["input_sets"] == 3


def test_labels_as_pandas_gives_them(models, photos, tmp_path):
    np.save(tmp_path / "y.npy", labels := np.array([2, np.nan, 1, np.nan, 0, 0]))
    assert accuracies(report_of("compare", *models, "-i", photos, "--labels", tmp_path / "y.npy")) == [0.75, 0.5]
    assert accuracies(milrun.compare(*models, photos, labels=labels).data) == [0.75, 0.5]
    assert accuracies(milrun.compare(*models, photos, labels=np.array(TRUTH, bytes)).data) == [1, 2 / 3]
    with pytest.raises(milrun.InputError, match=r"one of the labels has the shape \[3\]"):
        milrun.compare(*models, photos, labels=np.ones((6, 3)))


IMAGENET = ["n01440764 tench, Tinca tinca", "n02012849 crane", "n03126707 crane"]


@pytest.mark.parametrize(
    ("classes", "labels", "accuracy"),
    [
        (IMAGENET, ["n01440764", "n02012849", "n02012849"], 2 / 3),
        (IMAGENET, ["Tinca_tinca", "crane", "crane"], 1),
        (["tench, Tinca tinca", "great white shark", "cock"], ["n01440764 tench", "great_white_shark", "Cock"], 1),
        (["cardigan", "Cardigan, corgi", "corgi"], ["cardigan", "cardigan", "corgi"], 2 / 3),
        ([3, 1, 2], [3, 1, 2], 1),
    ],
)
def test_labels_are_matched_to_the_names_of_classes(classifier, classes, labels, accuracy):
    model, photos = classifier(classes=classes), [Image.new("RGB", (8, 8), color) for color in COLORS.values()]
    assert milrun.compare(model, model, photos, labels=labels).candidates[0].accuracy == accuracy


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([*TRUTH[1:], "teal"], "the label 'teal' is none of the model's classes, which are 'red', 'green', 'blue'"),
        ([1, 2, 3, 1, 2, 3], "the label '3' is none"),
        (TRUTH[1:], "has 5 labels, and the model gives 6 answers"),
        (TRUTH * 2, "has 12 labels, and the model gives 6 answers"),
    ],
)
def test_wrong_labels_are_an_error(models, photos, labels, message):
    with pytest.raises(milrun.InputError, match=message):
        milrun.compare(*models, photos, labels=labels)


def test_folders_that_are_no_classes(classifier, models, photos):
    (photos / "red").rename(photos / "holiday")
    assert "'holiday', like 1 more, is none" in run(MILRUN, "compare", *models, "-i", photos, status=1)
    result = milrun.compare(*models, photos / "holiday")
    assert accuracies(result.data) == [None, None]
    assert "There is no accuracy, since no folder such as 'deeper'" in str(result)
    unnamed = classifier(classes=None)
    assert (
        milrun.compare(unnamed, unnamed, photos, classes=["holiday", "green", "blue"]).candidates[0].accuracy == 5 / 6
    )


def test_unnamed_classes_are_the_folders_in_sorted_order(classifier, tmp_path):
    for name, color in zip("abc", COLORS.values(), strict=True):
        (tmp_path / name).mkdir()
        Image.new("RGB", (8, 8), color).save(tmp_path / name / "1.png")
    model = classifier(classes=None)
    result = milrun.compare(model, model, tmp_path)
    assert result.candidates[0].accuracy == 1
    assert "in sorted order" in str(result)
