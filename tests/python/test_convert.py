"""milrun convert, judged by coremltools and by what Apple's compiler wrote for the same models."""

import resource
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest

import milrun
from small_models import GENERATORS
from support import COUNTER, DOUBLE, MILRUN, run, write_program

BUNDLES = [
    "add",
    "argmax",
    "layout-reranker",
    "silero-256ms-lut2",
    "silero-256ms-v6.2.1",
    "silero-32ms",
    "silero-32ms-int8",
    "silero-32ms-lut4",
    "silero-32ms-lut6",
    "silero-32ms-sparse",
    "stateful-smoke",
    "supersampling-2021",
    "transpose-range",
    "whisper-tiny-mel",
    "yolov8n-pipeline",
]


def outputs_of(model, folder):
    shutil.rmtree(folder, ignore_errors=True)
    run(MILRUN, "run", model, "--random-inputs", "--threads", "1", "-o", folder)
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def rebuild_programs(model):
    """Has coremltools make its own graph of each program, which checks every op, argument and type."""
    from coremltools.converters.mil.frontend.milproto.load import load

    spec = model.get_spec()
    programs = [stage for stage in [spec, *spec.pipeline.models] if stage.HasField("mlProgram")]
    assert programs
    return [load(stage, stage.specificationVersion, model.weights_dir) for stage in programs]


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", GENERATORS)
def test_a_generated_bundle_becomes_a_package_and_comes_back(small_model, name, ct, tmp_path):
    model = small_model(name)
    milrun.convert(model.path, package := tmp_path / "a.mlpackage")
    milrun.convert(package, bundle := tmp_path / "b.mlmodelc")
    rebuild_programs(ct.models.MLModel(str(package), skip_model_load=True))
    call = model.calls[0]
    models = [milrun.Model(path, call.function.name) for path in (model.path, package, bundle)]
    original, *copies = (each.predict(call.inputs, each.make_state() if each.states else None) for each in models)
    for copy in copies:
        np.testing.assert_equal(copy, original)


@pytest.mark.parametrize("name", BUNDLES)
def test_a_real_bundle_becomes_a_package_and_comes_back(name, corpus, ct, tmp_path):
    (bundle,) = (corpus / name).glob("*.mlmodelc")
    package, again = tmp_path / "a.mlpackage", tmp_path / "b.mlmodelc"
    assert run(MILRUN, "convert", bundle, package) == ""
    rebuild_programs(ct.models.MLModel(str(package), skip_model_load=True))
    expected = outputs_of(bundle, tmp_path / "out")
    assert expected
    assert outputs_of(package, tmp_path / "out") == expected

    milrun.convert(package, again)
    binaries = {
        path: data for path, data in files_of(bundle).items() if path.endswith(".bin") and "analytics" not in path
    }
    assert {path: data for path, data in files_of(again).items() if path.endswith(".bin")} == binaries


@pytest.mark.parametrize("name", ["dtln-aec-128-part1", "mnist-classifier", "blazeface"])
def test_a_real_package_becomes_a_bundle_and_comes_back(name, corpus, ct, tmp_path):
    (package,) = (corpus / name).glob("*.mlpackage")
    bundle, again = tmp_path / "a.mlmodelc", tmp_path / "b.mlpackage"
    milrun.convert(package, bundle)
    milrun.convert(bundle, again)
    assert outputs_of(bundle, tmp_path / "out") == outputs_of(package, tmp_path / "out")
    model = ct.models.MLModel(str(again), skip_model_load=True)
    rebuild_programs(model)
    assert model.get_spec().description == ct.utils.load_spec(str(package)).description


def test_coremltools_reads_each_construct(corpus, ct, tmp_path):
    programs = sorted(corpus.glob("case-*/**/model.mil"))
    assert len(programs) >= 13
    for number, program in enumerate(programs):
        text = program.read_text()
        # The one weight that case-cond lacks.
        blob = 'BLOBFILE(path = string("@model_path/weights/weight.bin"), offset = uint64(64))'
        (tmp_path / "model.mil").write_text(text.replace(blob, str(np.zeros((1, 3, 3, 2)).tolist())))
        milrun.convert(tmp_path / "model.mil", tmp_path / f"{number}.mlpackage")
        rebuild_programs(ct.models.MLModel(str(tmp_path / f"{number}.mlpackage"), skip_model_load=True))


def assert_coremltools_compresses(bundle, inputs, output, ct, tmp_path):
    milrun.convert(bundle, tmp_path / "a.mlpackage")
    tools = ct.optimize.coreml
    config = tools.OptimizationConfig(global_config=tools.OpLinearQuantizerConfig())
    smaller = tools.linear_quantize_weights(ct.models.MLModel(str(tmp_path / "a.mlpackage")), config)
    expected = milrun.Model(bundle).predict(inputs)[output]
    got = smaller.predict(inputs)[output]
    assert 0 < np.abs(got - expected).max() < 0.05 * np.abs(expected).max()


def test_coremltools_compresses_a_converted_bundle(small_model, ct, tmp_path):
    model = small_model("parakeet")
    assert_coremltools_compresses(model.path, model.calls[0].inputs, "encoder", ct, tmp_path)


def test_coremltools_compresses_a_real_converted_bundle(corpus, ct, tmp_path):
    (bundle,) = (corpus / "layout-reranker").glob("*.mlmodelc")
    rng = np.random.default_rng(0)
    inputs = {"byte_ids": rng.integers(1, 200, (6, 192), np.int32), "candidate_features": rng.random((6, 12))}
    assert_coremltools_compresses(bundle, inputs, "candidate_embeddings", ct, tmp_path)


def test_a_classifier_of_images_keeps_its_description(ct, tmp_path):
    mb = ct.converters.mil.Builder
    height, width = ct.RangeDim(2, 9, default=3), ct.RangeDim(4, 20, default=5)
    specs = [mb.TensorSpec((1, 3, height.symbol, width.symbol))]
    program = mb.program(specs, opset_version=ct.target.iOS17)(lambda image: mb.reduce_mean(x=image, axes=[2, 3]))
    labels = ["blue", 'say "green"', "röd\n"]
    model = ct.convert(
        program,
        inputs=[ct.ImageType("image", (1, 3, height, width), color_layout=ct.colorlayout.BGR)],
        classifier_config=ct.ClassifierConfig(labels),
        minimum_deployment_target=ct.target.iOS17,
    )
    model.author, model.user_defined_metadata["key"] = "A. Tester", "value"
    model.save(str(tmp_path / "a.mlpackage"))
    milrun.convert(tmp_path / "a.mlpackage", tmp_path / "b.mlmodelc")
    assert "classify" not in (tmp_path / "b.mlmodelc/model.mil").read_text()
    milrun.convert(tmp_path / "b.mlmodelc", tmp_path / "c.mlpackage")

    again = ct.models.MLModel(str(tmp_path / "c.mlpackage"))
    rebuild_programs(again)
    assert again.get_spec().description == model.get_spec().description
    from PIL import Image

    result = again.predict({"image": Image.new("RGB", (7, 4), (30, 10, 20))})
    assert result == {"classLabel": labels[2], "classLabel_probs": dict(zip(labels, [20, 10, 30], strict=True))}


def test_a_description_is_made_from_metadata_json(corpus, ct, tmp_path):
    (bundle,) = (corpus / "stateful-smoke").glob("*.mlmodelc")
    (package,) = (corpus / "stateful-smoke").glob("*.mlpackage")
    shutil.copytree(bundle, tmp_path / "a.mlmodelc", ignore=shutil.ignore_patterns("coremldata.bin"))
    milrun.convert(tmp_path / "a.mlmodelc", tmp_path / "b.mlpackage")
    got = ct.utils.load_spec(str(tmp_path / "b.mlpackage"))
    expected = ct.utils.load_spec(str(package / "Data/com.apple.CoreML/model.mlmodel"))
    assert (got.specificationVersion, got.description) == (expected.specificationVersion, expected.description)


def test_a_description_is_made_from_the_text(ct, tmp_path):
    functions = COUNTER + DOUBLE.replace("main", "double")
    milrun.convert(write_program(tmp_path, functions), tmp_path / "a.mlpackage")
    counter = ct.models.MLModel(str(tmp_path / "a.mlpackage"))
    assert counter.get_spec().description.defaultFunctionName == "main"
    state = counter.make_state()
    inputs = {"x": np.array([1, 2], np.float16), "times": np.array([3], np.int32)}
    assert [counter.predict(inputs, state)["after"].tolist() for _ in range(2)] == [[3, 6], [6, 12]]
    double = ct.models.MLModel(str(tmp_path / "a.mlpackage"), function_name="double")
    assert double.predict({"x": np.ones((2, 3), np.float32)})["y"].tolist() == [[2] * 3] * 2


def test_only_a_model_is_overwritten_and_only_on_request(tmp_path):
    source, target = write_program(tmp_path, DOUBLE), tmp_path / "a.mlmodelc"
    run(MILRUN, "convert", source, f"{target}/")
    (target / "stale").touch()
    before = files_of(target)
    write_program(tmp_path, COUNTER)
    assert f"{target} exists already" in run(MILRUN, "convert", source, target, status=1)
    with pytest.raises(milrun.Error, match="exists already"):
        milrun.convert(source, target)
    run(MILRUN, "convert", tmp_path / "absent.mil", target, "--overwrite", status=1)
    assert files_of(target) == before

    run(MILRUN, "convert", source, target, "--overwrite")
    milrun.convert(target, target, overwrite=True)
    assert sorted(files_of(target)) == ["coremldata.bin", "model.mil"]
    assert list(milrun.Model(target).states) == ["total"]

    (tmp_path / "notes.mlpackage").mkdir()
    (tmp_path / "notes.mlpackage/notes.txt").touch()
    assert "is not a model" in run(MILRUN, "convert", source, tmp_path / "notes.mlpackage", "--overwrite", status=1)
    assert "must end in" in run(MILRUN, "convert", source, tmp_path / "a.onnx", status=2)
    assert "No such file" in run(MILRUN, "convert", source, tmp_path / "absent/a.mlpackage", status=1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.mlmodelc", "model.mil", "notes.mlpackage"]


@pytest.fixture
def endless(small_model, tmp_path):
    """A bundle whose weight file ends in a hole of 8 GB, and an empty folder for the result."""
    shutil.copytree(small_model("conformer").path, tmp_path / "a.mlmodelc")
    with (tmp_path / "a.mlmodelc/weights/weight.bin").open("r+b") as weights:
        weights.truncate(8 << 30)
    (tmp_path / "out").mkdir()
    return tmp_path / "a.mlmodelc", tmp_path / "out"


def test_a_full_disk_leaves_nothing(endless):
    bundle, out = endless

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    assert "File too large" in run(MILRUN, "convert", bundle, out / "a.mlpackage", status=1, preexec_fn=limit)
    assert list(out.iterdir()) == []


def test_a_signal_leaves_nothing(endless):
    bundle, out = endless
    with subprocess.Popen([MILRUN, "convert", bundle, out / "a.mlpackage"]) as process:
        while not any(out.iterdir()) and process.poll() is None:
            time.sleep(0.001)
        process.terminate()
    assert process.returncode == -signal.SIGTERM
    assert list(out.iterdir()) == []
