"""`classify` and `embed` with a model that takes photos, and their Python classes."""

import csv
import io
import json
import os

import numpy as np
import pytest
from PIL import Image
from scipy.special import expit, softmax

import milrun
from photo_models import COLORS, plain, scene, write_color_classifier, write_mirror, write_model
from support import MILRUN, run
from text_models import WORDS, write_encoder, write_files

RED_LOGITS = np.array([255 / 64, 0, 0])


@pytest.fixture(scope="module")
def colors(tmp_path_factory):
    return write_color_classifier(tmp_path_factory.mktemp("colors"), labels=COLORS)


@pytest.fixture(scope="module")
def shades(tmp_path_factory):
    """30 classes, of which the later like red more."""
    weights = np.outer(np.arange(30) / 30, [1, 0, 0])
    return write_color_classifier(
        tmp_path_factory.mktemp("shades"), weights=weights, labels=[f"s{i}" for i in range(30)]
    )


@pytest.fixture
def album(tmp_path):
    for name, color in ("b/2.JPG", "green"), ("a.png", "red"), ("b/10.webp", "blue"), (".hidden.png", "red"):
        plain(tmp_path / "album" / name, color)
    (tmp_path / "album/notes.txt").write_text("not a photo")
    return tmp_path / "album"


def rows(*arguments, **options):
    return [json.loads(line) for line in run(MILRUN, *arguments, "--json", **options).splitlines() if line[0] == "{"]


@pytest.mark.parametrize("jobs", [[], ["--jobs", "1"], ["--jobs", "7"]])
def test_a_folder_is_classified_in_order(colors, album, jobs):
    found = rows("classify", colors, album, *jobs)
    assert [(row["path"], row["label"]) for row in found] == [
        (str(album / "a.png"), "red"),
        (str(album / "b/10.webp"), "blue"),
        (str(album / "b/2.JPG"), "green"),
    ]
    assert found[0]["scores"] == pytest.approx(dict(zip(COLORS, softmax(RED_LOGITS), strict=True)))
    assert found[0]["score"] == found[0]["scores"]["red"]


def test_text_and_tables(colors, album):
    assert run(MILRUN, "classify", colors, "a.png", "--resize", cwd=album) == "red\t0.9641\ta.png\n"
    assert run(MILRUN, "classify", colors, "a.png", "--top", "2", cwd=album) == "red\t0.9641\tgreen\t0.0179\ta.png\n"
    table = run(MILRUN, "classify", colors, album, "--format", "csv")
    assert table.splitlines()[0] == "path,label,score,scores.red,scores.green,scores.blue"


def test_of_many_classes_a_row_has_the_best(shades, album):
    photo = album / "a.png"
    assert list(rows("classify", shades, photo)[0]["scores"]) == ["s29", "s28", "s27", "s26", "s25"]
    assert sum(rows("classify", shades, photo, "--top", "99")[0]["scores"].values()) == pytest.approx(1)
    (row,) = csv.DictReader(io.StringIO(run(MILRUN, "classify", shades, photo, "--format", "csv", "--top", "2")))
    assert list(row) == ["path", "label", "score", "label_2", "score_2"]
    assert (row["label"], row["label_2"]) == ("s29", "s28")


def test_a_list_keeps_its_columns_and_a_rerun_does_only_what_failed(colors, album):
    (album / "list.csv").write_text("image,label\na.png,red\nlate.png,blue\nnotes.txt,none\n")
    command = (MILRUN, "classify", colors, "-i", album / "list.csv", "-o", album / "out.jsonl")
    errors = run(*command, status=1)
    assert "late.png: cannot be opened: No such file" in errors
    assert "notes.txt: it is not a PNG, JPEG" in errors
    plain(album / "late.png", "blue")
    Image.new("RGB", (5, 5), "red").save(album / "notes.txt", "PNG")
    assert "skipped 1 of 3" in run(*command)
    found = [json.loads(line) for line in (album / "out.jsonl").read_text().splitlines()]
    assert [(row["input_label"], row["label"]) for row in found] == [("red", "red"), ("blue", "blue"), ("none", "red")]
    assert "a result of other options" in run(*command, "--scaling", "fit", status=1)


def test_a_photo_comes_through_a_pipe(colors, tmp_path):
    Image.fromarray(np.asarray(scene(400, 300)) * np.uint8([0, 0, 1])).save(tmp_path / "a.png")
    result = run("sh", "-c", 'cat "$2" | "$0" classify "$1" -', MILRUN, colors, tmp_path / "a.png")
    assert result.startswith("blue\t")


@pytest.mark.parametrize(
    ("contents", "message"),
    [(b"", "the file is empty"), (b"version https://git-lfs.github.com", "Git LFS"), (b"\xff\xd8\xff\xe0", "JPEG")],
)
def test_a_bad_photo_does_not_stop_the_others(colors, album, contents, message):
    (album / "0.jpg").write_bytes(contents)
    found = rows("classify", colors, album, status=1)
    assert found[0]["error"].startswith(f"{album / '0.jpg'}: ")
    assert message in found[0]["error"]
    assert [row["label"] for row in found[1:]] == ["red", "blue", "green"]


def test_a_huge_file_of_another_kind_is_not_read(colors, tmp_path):
    (tmp_path / "film.jpg").touch()
    os.truncate(tmp_path / "film.jpg", 1 << 36)
    assert "it is not a PNG" in run(MILRUN, "classify", colors, tmp_path / "film.jpg", status=1)


def test_a_large_jpeg_file_is_never_held(colors, tmp_path):
    plain(tmp_path / "a.jpg", "red", (8000, 6000))
    assert run(MILRUN, "classify", colors, tmp_path / "a.jpg", "--max-memory", "32M").startswith("red\t")


@pytest.mark.parametrize(
    ("last", "options", "expected"),
    [
        ("softmax", {}, softmax(RED_LOGITS / 8)),
        # Logits stay logits, even if they lie between 0 and 1 and Core ML calls them probabilities.
        ("identity", {"labels": COLORS}, softmax(RED_LOGITS / 8)),
        ("sigmoid", {"labels": COLORS}, expit(RED_LOGITS / 8)),
        ("identity", {"files": {"config.json": {"problem_type": "multi_label_classification"}}}, expit(RED_LOGITS / 8)),
    ],
)
def test_scores_are_probabilities(tmp_path, mb, last, options, expected):
    model = write_color_classifier(tmp_path, weights=np.eye(3) / 8, last=getattr(mb, last), **options)
    scores = milrun.ImageClassifier(model).classify(Image.new("RGB", (9, 9), "red"))
    assert list(scores.values()) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("logits", "expected"), [([0.3], expit([0.3])), ([0.3, 0.7], softmax([0.3, 0.7]))])
def test_logits_that_look_like_probabilities_for_one_photo(tmp_path, mb, logits, expected):
    """An EfficientNet has sigmoids inside, and gives logits."""

    def gated(x, name):
        excited = mb.mul(x=x, y=mb.sigmoid(x=mb.add(x=mb.abs(x=x), y=30.0)))
        return mb.linear(x=excited, weight=np.eye(len(logits), dtype=np.float32), name=name)

    model = write_color_classifier(tmp_path, weights=np.outer(logits, [64 / 255, 0, 0]), last=gated)
    scores = milrun.ImageClassifier(model).classify(Image.new("RGB", (9, 9), "red"))
    assert sorted(scores.values()) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("kind", ["mlprogram", "neuralnetwork"])
def test_a_last_sigmoid_is_found_behind_casts_and_reshapes(ct, mb, kind):
    def body(x):
        return mb.reshape(x=mb.sigmoid(x=mb.reduce_mean(x=x, axes=[2, 3], keep_dims=True)), shape=[1, 3])

    photo = ct.ImageType("x", (1, 3, 4, 4), scale=1 / 255)
    program = mb.program([mb.TensorSpec((1, 3, 4, 4))])(body)
    model = ct.convert(program, inputs=[photo], classifier_config=ct.ClassifierConfig(COLORS), convert_to=kind)
    scores = milrun.ImageClassifier(model).classify(Image.new("RGB", (9, 9), "red"))
    assert list(scores.values()) == pytest.approx(expit([1, 0, 0]), abs=1e-3)


def test_the_mean_of_two_softmaxes_stays_as_it_is(tmp_path, mb):
    def ensemble(x, name):
        return mb.mul(x=mb.add(x=mb.softmax(x=x), y=mb.softmax(x=mb.mul(x=x, y=2.0))), y=0.5, name=name)

    scores = milrun.ImageClassifier(write_color_classifier(tmp_path, last=ensemble)).classify(
        Image.new("RGB", (9, 9), "red")
    )
    assert list(scores.values()) == pytest.approx((softmax(RED_LOGITS) + softmax(2 * RED_LOGITS)) / 2, abs=1e-6)


def test_probabilities_that_are_named_logits(tmp_path):
    scores = milrun.ImageClassifier(write_color_classifier(tmp_path, name="logits")).classify(
        Image.new("RGB", (9, 9), "red")
    )
    assert list(scores.values()) == pytest.approx(softmax(RED_LOGITS), abs=1e-6)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["LABEL_0", "LABEL_1", "LABEL_2"]),
        ({"files": {"config.json": {"id2label": {"2": "c", "0": "a", "1": "b"}}}}, ["a", "b", "c"]),
        ({"files": {"config.json": {"label_names": ["a", "b", "c"]}}}, ["a", "b", "c"]),
        ({"metadata": {"names": str({0: "o'c, }}", 1: 'é "b"', 2: "猫"})}}, ["o'c, }}", 'é "b"', "猫"]),
        ({"metadata": {"classes": "a,b,c"}}, ["a", "b", "c"]),
        ({"metadata": {"names": "a, b, c"}}, ["a", "b", "c"]),
        ({"metadata": {"names": json.dumps(["a", "b", "🐈"])}}, ["a", "b", "🐈"]),
    ],
)
def test_where_the_names_of_classes_come_from(tmp_path, options, expected):
    assert milrun.ImageClassifier(write_color_classifier(tmp_path, **options)).classes == expected


def test_classes_of_one_name_share_the_higher_score(colors):
    scores = milrun.ImageClassifier(colors, classes=["crane", "hen", "crane"]).classify(
        Image.new("RGB", (9, 9), "blue")
    )
    assert scores == pytest.approx({"crane": 0.9641, "hen": 0.0179}, abs=1e-4)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_classes_from_a_file(colors, album, encoding):
    (album / "names").write_bytes("rouge, écarlate \r\nvert\r\nbleu\r\n\r\n".encode(encoding))
    result = run(MILRUN, "classify", colors, album / "a.png", "--classes-file", album / "names")
    assert result.startswith("rouge, écarlate\t0.9641\t")


def test_a_result_is_not_finished_once_the_file_of_classes_has_changed(colors, album):
    command = (MILRUN, "classify", colors, "a.png", "--classes-file", "names", "-o", "out.csv")
    (album / "names").write_text("a\nb\nc\n")
    run(*command, cwd=album)
    assert "skipped 1 of 1" in run(*command, cwd=album)
    (album / "names").write_text("c\nb\na\n")
    assert "a result of other options" in run(*command, cwd=album, status=1)


def test_mistakes_name_the_right_option_or_command(colors, album, tmp_path):
    def error(*arguments, status=1):
        return run(MILRUN, *arguments, status=status)

    assert "--labels does not apply to" in error("classify", colors, album, "--labels", "a,b")
    assert "it has 3 classes, but 2 are named" in error("classify", colors, album, "--classes", "a,b")
    assert "try 'milrun classify'" in error("embed", colors, album)
    assert "try 'milrun embed'" in error("classify", write_mirror(tmp_path / "mirror", 4, 4), album)
    assert "take a folder of photos" in error("run", colors, "-i", album)
    (album / "names").write_text("a\n\nb\nc\n")
    assert "line 2: it names no class" in error("classify", colors, album, "--classes-file", album / "names", status=2)
    (tmp_path / "text").mkdir()
    text = write_encoder(tmp_path / "text", id2label={"0": "a", "1": "b", "2": "c"})
    assert "which has no image input" in error("classify", text, "cat", "--scaling", "fit")


def test_a_model_with_a_second_input_is_refused(tmp_path, ct, mb):
    specs = [mb.TensorSpec((1, 3, 4, 4)), mb.TensorSpec((1, 3))]
    program = mb.program(specs)(lambda x, bias: mb.add(x=mb.reduce_mean(x=x, axes=[2, 3]), y=bias))
    model = ct.convert(program, inputs=[ct.ImageType("x", (1, 3, 4, 4)), ct.TensorType("bias", (1, 3))])
    with pytest.raises(milrun.InputError, match="it needs the input 'bias' beside the photo"):
        milrun.ImageClassifier(model)


def test_the_chosen_function_decides_between_photos_and_texts(tmp_path, ct, mb, album):
    def save(name, spec, body, **options):
        program = mb.program([spec], opset_version=ct.target.iOS18)(body)
        ct.convert(program, minimum_deployment_target=ct.target.iOS18, **options).save(path := f"{tmp_path}/{name}")
        return path

    def of_words(input_ids):
        return mb.cast(x=input_ids, dtype="fp32", name="embedding")

    def of_pixels(x):
        return mb.reduce_mean(x=x, axes=[2, 3], name="embedding")

    shape, int32 = (1, 3, 4, 4), ct.converters.mil.mil.types.int32
    functions = ct.utils.MultiFunctionDescriptor()
    functions.add_function(save("a.mlpackage", mb.TensorSpec((1, 3), int32), of_words), "main", "text")
    pixels = save("b.mlpackage", mb.TensorSpec(shape), of_pixels, inputs=[ct.ImageType("x", shape)])
    functions.add_function(pixels, "main", "image")
    functions.default_function_name = "text"
    folder = write_files(tmp_path / "clip", {"vocab.txt": "\n".join(WORDS)})
    ct.utils.save_multifunction(functions, str(folder / "clip.mlpackage"))
    assert rows("embed", folder, "cat", "--no-normalize")[0]["embedding"] == [2, WORDS.index("cat"), 3]
    assert rows("embed", folder, album / "a.png", "--function", "image")[0]["embedding"] == [1, 0, 0]


def test_of_two_vectors_only_a_name_shows_the_embedding(tmp_path, ct, mb):
    def write(name):
        def body(x):
            features = mb.reduce_mean(x=x, axes=[2, 3], name=name)
            return mb.linear(x=features, weight=np.ones((5, 3), np.float32), name="var_9"), features

        return write_model(tmp_path / name, body, ct.ImageType("x", (1, 3, 4, 4)))

    assert list(milrun.ImageEmbedder(write("features")).embed(Image.new("RGB", (9, 9), "red"))) == [1, 0, 0]
    with pytest.raises(milrun.InputError, match="several of its outputs are vectors"):
        milrun.ImageEmbedder(write("var_8"))


def test_embeddings_have_length_one_unless_asked(tmp_path, album):
    model = write_mirror(tmp_path / "mirror", 2, 2)
    assert rows("embed", model, album / "a.png")[0]["embedding"] == [0.5] * 4 + [0] * 8
    assert rows("embed", model, album / "a.png", "--no-normalize")[0]["embedding"] == [255] * 4 + [0] * 8


@pytest.mark.parametrize(
    ("shape", "pooling", "expected"),
    [
        ((1, 10, 18), None, lambda values: values[0]),
        ((1, 9, 20), None, lambda values: values.mean(0)),
        ((1, 10, 18), "max", lambda values: values.max(0)),
        ((1, 20, 3, 3), None, lambda values: values.mean((1, 2))),
        ((1, 3, 3, 20), "max", lambda values: values.max((0, 1))),
    ],
)
def test_patches_and_feature_maps_are_pooled(tmp_path, ct, mb, shape, pooling, expected):
    model = write_model(tmp_path, lambda x: mb.reshape(x=x, shape=shape), ct.ImageType("x", (1, 3, 6, 10)))
    photo = scene(10, 6)
    values = np.asarray(photo, np.float32).transpose(2, 0, 1).reshape(shape[1:])
    embedder = milrun.ImageEmbedder(model, pooling=pooling, normalize=False)
    np.testing.assert_allclose(embedder.embed(photo), expected(values), rtol=1e-6)


def test_python_takes_a_photo_in_any_form(colors, album):
    classifier, path = milrun.ImageClassifier(colors), album / "a.png"
    expected = classifier.classify(path)
    assert list(expected) == COLORS
    with path.open("rb") as file, Image.open(path) as image:
        for photo in str(path), path.read_bytes(), file, image, np.asarray(image):
            assert classifier.classify(photo) == expected
        assert classifier.classify(np.stack([image, image])) == [expected] * 2
    found = classifier.classify(milrun.find_photos(album), top=1)
    assert [list(scores) for scores in found] == [["red"], ["blue"], ["green"]]


@pytest.mark.parametrize(
    ("array", "advice"),
    [(np.zeros((3, 9, 9), np.uint8), r"np.moveaxis\(photo, 0, -1\)"), (np.full((9, 9, 3), 0.5), "uint8 from 0 to 255")],
)
def test_an_array_as_pytorch_has_it_gets_advice_that_works(colors, array, advice):
    with pytest.raises(milrun.InputError, match=f"; pass {advice}$"):
        milrun.ImageClassifier(colors).classify(array)


def test_a_generator_may_fill_one_array_again_and_again(tmp_path):
    def frames():
        frame = np.empty((5, 5, 3), np.uint8)
        for level in range(40):
            frame[:] = level
            yield frame

    embedder = milrun.ImageEmbedder(write_mirror(tmp_path, 2, 2), normalize=False)
    np.testing.assert_array_equal(embedder.embed(frames())[:, 0], range(40))
    assert embedder.embed([]).shape == (0, 12)


def test_python_names_a_bad_photo(colors, album):
    classifier = milrun.ImageClassifier(colors)
    with pytest.raises(milrun.InputError, match=r"photo 1: .*notes\.txt: it is not a PNG"):
        classifier.classify([album / "a.png", album / "notes.txt"])
    with pytest.raises(milrun.InputError, match=r"is a folder; pass milrun\.find_photos"):
        classifier.classify(album)
    with pytest.raises(TypeError, match="a photo is a path"):
        classifier.classify(3)
    with pytest.raises(milrun.InputError, match="the crop fraction is nan"):
        milrun.ImageClassifier(colors, crop_fraction=float("nan"))


@pytest.mark.parametrize(
    "model", ["corpus/blazeface", "older-models/nn-card-ocr/SSDOcr.mlmodel", "older-models/nn-deeplab-lut8"]
)
@pytest.mark.parametrize("task", [milrun.ImageClassifier, milrun.ImageEmbedder])
def test_scores_of_boxes_or_pixels_are_no_classes_and_no_embedding(shared, model, task):
    with pytest.raises(milrun.InputError, match=r"milrun\.Detector"):
        task(shared / model)


def test_real_classifiers(corpus, shared):
    (row,) = rows("classify", corpus / "mnist-classifier", corpus / "mnist-classifier/image.jpg")
    assert row["label"] == "1"
    folder = shared / "older-models/nn-cifar"
    (row,) = rows("classify", folder / "my_network_image.mlmodel", folder / "dog.png")
    assert row["label"] == "LABEL_5"
