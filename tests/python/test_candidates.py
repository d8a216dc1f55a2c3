"""The rows, limits and page of `compare`, against the same figures from NumPy."""

import json
import re

import numpy as np
import pytest

import milrun
from detectors import raw, table, write_detector, write_photo, write_pipeline
from support import MILRUN, cosine, run, write_program

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40, 6)).astype("f")
WEIGHT = RANDOM.normal(size=(4, 6)).astype("f")
NOISE = RANDOM.normal(size=(4, 6)).astype("f")


def linear(folder, weight=WEIGHT, output="y"):
    folder.mkdir()
    values = f"tensor<fp32, {list(weight.shape)}>({weight.tolist()})"
    body = f"""
    func main<ios18>(tensor<fp32, [1, 6]> x) {{
        tensor<fp32, [1, {len(weight)}]> {output} = linear(x = x, weight = {values});
    }} -> ({output});
    """
    return write_program(folder, body)


def snr_db(expected, got, axis=None):
    return 20 * np.log10(np.linalg.norm(expected, axis=axis) / np.linalg.norm(got - expected, axis=axis))


@pytest.fixture
def stack(tmp_path):
    np.save(tmp_path / "x.npy", X)
    return tmp_path / "x.npy"


@pytest.fixture
def models(tmp_path):
    return [linear(tmp_path / f"m{level}", WEIGHT + level * NOISE) for level in (0, 0.01, 0.7)]


def test_each_candidate_has_a_row(models, stack, tmp_path):
    labels = (X @ (WEIGHT - 0.3 * NOISE).T).argmax(1)
    np.save(tmp_path / "labels.npy", labels)
    command = [MILRUN, "compare", *models, "-i", stack, "--labels", tmp_path / "labels.npy"]
    result, text, expected = json.loads(run(*command, "--json")), run(*command), X @ WEIGHT.T
    assert result["baseline"]["accuracy"] == np.mean(expected.argmax(1) == labels)
    for row, model, level in zip(result["candidates"], models[1:], (0.01, 0.7), strict=True):
        got = X @ (WEIGHT + level * NOISE).T
        assert (row["model"], row["precision"], row["timed_precision"]) == (str(model), "fp32", "auto")
        assert row["snr_db"] == pytest.approx(snr_db(expected, got), abs=0.01)
        assert row["cosine"] == pytest.approx(np.mean(list(map(cosine, expected, got))), abs=1e-6)
        assert row["agreement"] == np.mean(expected.argmax(1) == got.argmax(1))
        assert row["accuracy"] == np.mean(got.argmax(1) == labels)
        assert row["worst_input_set"] == f"{stack}[{snr_db(expected, got, 1).argmin()}]"
        assert row["time_ms"] > 0
        (line,) = (line for line in text.splitlines() if line.startswith(f"  {model} "))
        assert f"{row['snr_db']:.1f} dB" in line
        assert row["worst_input_set"] in line
    assert "not an Apple device's" in text


@pytest.mark.parametrize(
    ("limit", "failed"),
    [
        (["--min-snr", "0"], []),
        (["--min-snr", "20"], [1]),
        (["--min-snr", "90"], [0, 1]),
        (["--min-agreement", "0.9"], [1]),
        (["--min-agreement", "90%"], [1]),
        (["--min-agreement", "0.1", "--min-snr", "-5"], []),
    ],
)
def test_limits(models, stack, limit, failed):
    result = json.loads(run(MILRUN, "compare", *models, "-i", stack, *limit, "--json", status=3 if failed else 0))
    assert [i for i, row in enumerate(result["candidates"]) if row["failures"]] == failed
    assert result["passed"] == (not failed)


@pytest.mark.parametrize("limit", ["--min-agreement=99", "--min-agreement=nan", "--min-agreement=%", "--min-snr=nan"])
def test_a_limit_that_means_nothing_is_refused(models, stack, limit):
    assert limit.split("=")[0] in run(MILRUN, "compare", *models, "-i", stack, limit, status=2)


@pytest.mark.parametrize("limit", [{"min_snr_db": -200}, {"min_agreement": 0}])
def test_what_cannot_be_measured_never_passes(models, tmp_path, limit):
    broken = {
        "nan": linear(tmp_path / "nan", WEIGHT * [[np.nan], [1], [1], [1]]),
        "3": linear(tmp_path / "3", WEIGHT[:3]),
    }
    result = milrun.compare(models[0], broken, X, **limit)
    assert [(each.model, each.snr_db, each.cosine, each.failures) for each in result.candidates] == [
        ("nan", None, None, ["its output 'y' has NaN"]),
        ("3", None, None, ["its output 'y' does not match: shapes [1, 4] and [1, 3]"]),
    ]
    assert not result.passed


def test_a_candidate_that_lacks_an_output_fails(mb, convert):
    both = convert(lambda x: (mb.relu(x=x, name="a"), mb.abs(x=x, name="b")), mb.TensorSpec((1, 6)))
    one = convert(lambda x: mb.relu(x=x, name="a"), mb.TensorSpec((1, 6)))
    assert milrun.compare(both, one, X, min_snr_db=1).candidates[0].failures == ["it has no output 'b'"]
    assert milrun.compare(one, both, X, min_snr_db=1).passed


def test_an_embedding_has_no_agreement(mb, convert, tmp_path):
    normed = convert(lambda x: mb.layer_norm(x=mb.linear(x=x, weight=WEIGHT), axes=[1]), mb.TensorSpec((1, 6)))
    for model in normed, linear(tmp_path / "m", output="text_embeds"):
        result = milrun.compare(model, model, X, min_agreement=0)
        assert (result.candidates[0].agreement, result.candidates[0].cosine, result.passed) == (None, 1, False)
        assert "agreement " not in str(milrun.compare(model, model, X))


@pytest.mark.parametrize(("weight", "x"), [(np.abs(WEIGHT), np.abs(X)), (WEIGHT * 100, X)], ids=["positive", "large"])
def test_a_regression_has_no_agreement(tmp_path, weight, x):
    pair = linear(tmp_path / "a", weight), linear(tmp_path / "b", 2 * weight)
    result = milrun.compare(*pair, x, min_agreement=0.5)
    assert (result.candidates[0].agreement, result.passed) == (None, False)
    logits = linear(tmp_path / "c", weight, "logits")
    for agreeing in (
        milrun.compare(*pair, x, classes=list("abcd")),
        milrun.compare(*pair, x, labels=[0] * len(x)),
        milrun.compare(logits, logits, x),
    ):
        assert agreeing.candidates[0].agreement == 1


@pytest.mark.parametrize("rows", [8, 9], ids=["one call", "a stack"])
def test_the_worst_row_of_a_batch_is_named(ct, mb, convert, rows):
    def model(weight):
        return convert(
            lambda x: mb.linear(x=x, weight=weight),
            mb.TensorSpec((ct.converters.mil.mil.get_new_symbol(), 6)),
            inputs=[ct.TensorType("x", (ct.RangeDim(1, 8), 6))],
            compute_precision=ct.precision.FLOAT32,
        )

    (row,) = milrun.compare(model(WEIGHT), model(WEIGHT + NOISE), X[:rows]).data["candidates"]
    each = snr_db(X[:rows] @ WEIGHT.T, X[:rows] @ (WEIGHT + NOISE).T, 1)
    assert row["worst_input_set"] == (f"row {each.argmin()}" if rows == 8 else f"inputs[{each.argmin()}]")
    assert row["worst_snr_db"] == pytest.approx(each.min(), abs=0.01)


@pytest.mark.parametrize("form", ["tokens", "map", "argmax", "image"])
def test_agreement_is_by_position(ct, mb, convert, form):
    def model(weight):
        def function(x):
            if form == "tokens":
                return mb.linear(x=mb.transpose(x=x, perm=[0, 2, 3, 1]), weight=weight)
            scores = mb.conv(x=x, weight=weight[: 3 if form == "image" else 4, :, None, None])
            scores = mb.upsample_nearest_neighbor(x=scores, scale_factor_height=2, scale_factor_width=2)
            return mb.reduce_argmax(x=scores, axis=1) if form == "argmax" else scores

        return convert(function, mb.TensorSpec((1, 6, 2, 2)), compute_precision=ct.precision.FLOAT32)

    maps = X.reshape(10, 2, 2, 6).transpose(0, 3, 1, 2)
    (candidate,) = milrun.compare(model(WEIGHT), model(WEIGHT + NOISE), maps).candidates
    agreement = np.mean((X @ WEIGHT.T).argmax(1) == (X @ (WEIGHT + NOISE).T).argmax(1))
    assert candidate.agreement == (None if form == "image" else agreement)
    assert (candidate.snr_db is None) == (form == "argmax")


def test_detectors_agree_by_their_boxes(tmp_path):
    boxes = np.array([[0.2, 0.2, 0.2, 0.2], [0.7, 0.7, 0.2, 0.2]])
    scores = {"same": [0.8, 0.79], "swapped": [0.79, 0.8], "fewer": [0.8, 0]}
    for name in scores:
        (tmp_path / name).mkdir()
    reference, *others = (
        write_pipeline(tmp_path / name, np.outer(own, [1, 0, 0]), boxes) for name, own in scores.items()
    )
    photo = write_photo(tmp_path / "photo.png")
    swapped, fewer = milrun.compare(reference, others, [photo], min_agreement=0.6).candidates
    assert (swapped.agreement, swapped.snr_db > 30) == (1, True)
    assert (fewer.agreement, fewer.snr_db, fewer.failures) == (2 / 3, None, [])
    assert not milrun.compare(reference, others[1], [photo], min_snr_db=-200).passed


@pytest.mark.parametrize("form", ["raw", "end-to-end"])
def test_a_detector_without_a_suppression_stage_agrees_by_its_boxes(tmp_path, form):
    def detector(name, *boxes, output="var_1"):
        (tmp_path / name).mkdir()
        if form == "raw":
            rows = raw([[x, 20, 10, 10, *score * np.eye(3)[label]] for x, label, score in boxes])
        else:
            rows = table([[x - 5, 15, x + 5, 25, score, label] for x, label, score in boxes], 300)
        return write_detector(tmp_path / name, {output: rows}, "detect", end2end=form != "raw")

    cat, dog = (10, 0, 0.9), (40, 1, 0.8)
    models = [
        detector("reference", cat, dog),
        detector("swapped", (41, 1, 0.7), cat, output="var_2"),
        detector("faint", cat, (40, 1, 0.2)),
        detector("relabelled", cat, (40, 2, 0.8)),
        detector("broken", cat, dog, (np.nan, 0, 0.9)),
    ]
    photo = write_photo(tmp_path / "photo.png")
    result = json.loads(run(MILRUN, "compare", *models, "-i", photo, "--min-agreement=90%", "--json", status=3))
    assert [row["agreement"] for row in result["candidates"]] == [1, 2 / 3, 0.5, 1]
    assert [bool(row["failures"]) for row in result["candidates"]] == [False, True, True, True]
    assert milrun.compare(models[0], models[2], [photo]).candidates[0].agreement == 2 / 3
    blind = detector("blind", (10, 0, 0.1))
    assert not milrun.compare(blind, blind, [photo], min_agreement=0).passed


@pytest.mark.parametrize("is_frame", [False, pytest.param(True, marks=pytest.mark.torch)])
def test_tabular_classifiers(ct, tmp_path, is_frame):
    def classifier(name, threshold):
        spec = ct.proto.Model_pb2.Model(specificationVersion=1)
        spec.description.input.add(name="x").type.multiArrayType.shape.append(1)
        spec.description.input[0].type.multiArrayType.dataType = ct.proto.FeatureTypes_pb2.ArrayFeatureType.DOUBLE
        spec.description.output.add(name="kind").type.stringType.SetInParent()
        spec.description.output.add(name="odds").type.dictionaryType.stringKeyType.SetInParent()
        spec.description.predictedFeatureName, spec.description.predictedProbabilitiesName = "kind", "odds"
        spec.glmClassifier.weights.add(value=[1])
        spec.glmClassifier.offset.append(-threshold)
        spec.glmClassifier.stringClassLabels.vector.extend(["small", "large"])
        (tmp_path / name).write_bytes(spec.SerializeToString())
        return tmp_path / name

    rows, labels = np.arange(4.0)[:, None], ["small", "large", "large", "large"]
    inputs = {"x": rows}
    if is_frame:
        import pandas as pd

        inputs = pd.DataFrame({"x": rows[:, 0], "note": labels})
    result = milrun.compare(classifier("a.mlmodel", 0.5), classifier("b.mlmodel", 1.5), inputs, labels=labels)
    assert (result.data["baseline"]["accuracy"], result.candidates[0].accuracy) == (1, 0.75)
    assert result.candidates[0].agreement == 0.75


@pytest.mark.parametrize("precision", ["auto", "fp32", "int8", "fp16"])
def test_a_model_against_itself_measures_a_precision(mb, convert, precision):
    weight, x = RANDOM.normal(size=(256, 256)).astype("f") / 16, {"x": RANDOM.normal(size=(64, 256))}
    model = convert(
        lambda x: mb.linear(x=mb.linear(x=mb.relu(x=x), weight=weight), weight=weight.T, name="y"),
        mb.TensorSpec((64, 256)),
    )
    path = model.package_path
    expected, got = (milrun.Model(path, precision=each).predict(x)["y"].astype(float) for each in ("fp32", precision))
    result = milrun.compare(path, path, x, precision=precision)
    assert result.snr_db["y"] == (200 if (expected == got).all() else pytest.approx(snr_db(expected, got), abs=0.01))
    assert (result.data["baseline"]["precision"], result.data["candidates"][0]["precision"]) == ("fp32", precision)
    assert milrun.compare(path, path, x, precision=precision, reference_precision=precision).snr_db["y"] == 200


def test_a_folder_with_a_model_and_its_inputs_is_the_model(models):
    (folder := models[0].parent / "kept").mkdir()
    linear(folder / "m")
    (folder / "in").mkdir()
    np.save(folder / "in/x.npy", X)
    assert "exact" in run(MILRUN, "compare", models[0], folder, "-i", folder / "in")


def test_two_models_both_run_in_fp16(models):
    assert milrun.compare(*models[:2], X, precision="fp16").data["baseline"]["precision"] == "fp16"


def test_the_page_plots_each_model_and_keeps_names_as_text(models, stack, tmp_path):
    marked = linear(tmp_path / "<script>&", WEIGHT + NOISE)
    page = tmp_path / "page.html"
    command = [MILRUN, "compare", *models, marked, "-i", stack, "--html", page]
    for _ in range(2):
        run(*command)
    html = page.read_text()
    assert "Agreement against size" in html
    assert "<script" not in html
    heights = [float(y) for y in re.findall(r'<circle cx="[\d.]+" cy="([\d.]+)"', html)]
    assert len(heights) == 4
    assert heights == sorted(heights)
    other = [MILRUN, "compare", *models, "-i", stack, "--html"]
    assert "--overwrite" in run(*other, page, status=1)
    assert page.read_text() == html
    assert "would replace a file that the command reads" in run(*other, models[2], "--overwrite", status=1)


def test_notebooks_show_a_few_lines(models):
    comparison = milrun.compare(models[0], {"<b>small</b>": models[2]}, X, min_agreement=1)
    report = milrun.check(models[0], X)
    for result in comparison, report:
        assert len(repr(result).splitlines()) <= 4
        assert "<style" not in result._repr_html_()
    assert f"agreement {comparison.candidates[0].agreement:.1%}" in repr(comparison)
    assert "&lt;b&gt;small" in comparison._repr_html_()
    assert "0 faults and 0 warnings in 40 input sets" in repr(report)
