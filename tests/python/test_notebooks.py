"""What a notebook needs: coremltools' models, arrays of pixels, folders, and short displays."""

import gc
import pickle
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

import feature_models
import milrun
from support import MILRUN, run, run_python
from text_models import write_encoder

X = np.arange(16, dtype=np.float32)[None] / 16
WEIGHTS = np.random.default_rng(0).choice(np.float32([-1, 0, 0.5, 2]), (256, 16))
PIXELS = np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8)
MARKUP = "<script>alert('$a$')</script>\x1b[31m\n"


@pytest.fixture
def linear(ct, mb):
    def make(scale=1, **options):
        program = mb.program([mb.TensorSpec((1, 16))])(lambda x: mb.linear(x=x, weight=scale * WEIGHTS, name="y"))
        return ct.convert(program, **options)

    return make


def check_linear(model, scale=1, name="y"):
    np.testing.assert_allclose(model.predict({"x": X})[name], scale * X @ WEIGHTS.T, atol=0.02)


@pytest.mark.parametrize("kind", ["mlprogram", "neuralnetwork"])
def test_a_model_outlives_its_mlmodel_and_takes_its_files_with_it(linear, kind):
    source = linear(convert_to=kind)
    model, package = milrun.Model(source), source.package_path
    assert milrun.inspect(source) == model.info
    del source
    if package:
        shutil.rmtree(package)
    gc.collect()
    check_linear(model)
    other, pickled, path = model.with_function(model.function), pickle.dumps(model), model.path
    del model
    gc.collect()
    check_linear(other)
    assert milrun.inspect(other) == other.info
    del other
    gc.collect()
    assert not path.parent.exists()
    check_linear(pickle.loads(pickled))


def test_a_saved_mlmodel_opens_in_place_until_it_is_edited(ct, linear, tmp_path):
    linear().save(path := str(tmp_path / "m.mlpackage"))
    source = ct.models.MLModel(path)
    assert str(milrun.Model(source).path) == path
    source.user_defined_metadata["note"] = "edited"
    ct.utils.rename_feature(source._spec, "y", "z")
    model = milrun.Model(source)
    assert model.metadata["note"] == "edited"
    check_linear(model, name="z")
    assert "note" not in milrun.inspect(path).metadata
    shutil.rmtree(path)
    check_linear(model, name="z")
    with pytest.raises(milrun.Error, match="no longer exists"):
        milrun.Model(source)


def test_using_an_mlmodel_leaves_the_other_users_of_its_weights_alone(linear):
    source = linear()
    others = [milrun.Model(source.package_path), milrun.Model(source)]
    for _ in range(3):
        check_linear(milrun.Model(source))
        gc.collect()
        for other in others:
            check_linear(other)


def test_compressed_compiled_and_multifunction_mlmodels(ct, linear, tmp_path):
    optimize, source = ct.optimize.coreml, linear(minimum_deployment_target=ct.target.iOS18)
    config = optimize.OptimizationConfig(optimize.OpPalettizerConfig(mode="unique"))
    small = milrun.Model(optimize.palettize_weights(source, config))
    check_linear(small)
    assert sum(small.info.weight_bytes.values()) < sum(milrun.inspect(source).weight_bytes.values()) / 2

    functions = ct.utils.MultiFunctionDescriptor()
    functions.add_function(source.package_path, "main", "once")
    functions.add_function(linear(2, minimum_deployment_target=ct.target.iOS18).package_path, "main", "twice")
    functions.default_function_name = "once"
    ct.utils.save_multifunction(functions, path := str(tmp_path / "both.mlpackage"))
    twice = ct.models.MLModel(path, function_name="twice")
    check_linear(milrun.Model(ct.models.MLModel(path)))
    check_linear(milrun.Model(twice), 2)
    check_linear(milrun.Model(twice, "once"))
    check_linear(milrun.Model(ct.models.CompiledMLModel(twice.get_compiled_model_path(), function_name="twice")), 2)
    milrun.convert(source, tmp_path / "m.mlmodelc")
    check_linear(milrun.Model(tmp_path / "m.mlmodelc"))


def test_coremltools_needs_no_patch_and_no_file_stays_behind(tmp_path):
    code = """
import coremltools as ct, milrun
mb = ct.converters.mil.Builder
program = mb.program([mb.TensorSpec((2,))])(lambda x: mb.abs(x=x, name="y"))
model = milrun.Model(ct.convert(program))
print(model.predict({"x": [-1, 2]})["y"])
"""
    assert "[1. 2.]" in run_python(code, env={"TMPDIR": str(tmp_path)})
    assert not list(tmp_path.glob("milrun_*"))


def test_temporary_files_last_as_long_as_a_process_uses_them(tmp_path):
    code = """
import multiprocessing, os, pickle, coremltools as ct, milrun
mb = ct.converters.mil.Builder
model = milrun.Model(ct.convert(mb.program([mb.TensorSpec((2,))])(lambda x: mb.abs(x=x, name="y"))))
gone, tell = os.pipe()
if os.fork() == 0:
    os.read(gone, 1)
    kept = pickle.loads(pickle.dumps(model))
    print(kept.predict({"x": [-1, 2]})["y"], flush=True)
    os._exit(0)
pickled = pickle.dumps(model)
del model
os.write(tell, b"!")
os.wait()
model = pickle.loads(pickled)
def keep():
    global kept
    kept = pickle.loads(pickled)
with multiprocessing.get_context("fork").Pool(1, keep) as pool:
    pool.apply(os.getpid)
print(milrun.Model(model).predict({"x": [-3, 4]})["y"])
"""
    assert "[1. 2.]\n[3. 4.]" in run_python(code, env={"TMPDIR": str(tmp_path)})
    assert not list(tmp_path.glob("milrun_*"))


def test_a_task_takes_an_mlmodel(ct, tmp_path):
    write_encoder(tmp_path, id2label=dict(enumerate("abc")))
    by_path = milrun.Classifier(tmp_path)
    assert repr(by_path) == f"milrun.Classifier({str(tmp_path)!r})"
    milrun.convert(tmp_path, tmp_path / ".m.mlpackage")
    source = ct.models.MLModel(str(tmp_path / ".m.mlpackage"))
    source.author = "edited"
    assert milrun.Classifier(source).classify("cat") == by_path.classify("cat")
    (tmp_path / "notes.txt").write_text("not of the model")
    assert b"not of the model" not in pickle.dumps(milrun.Model(source))
    gc.collect()
    assert (tmp_path / "notes.txt").exists()
    with pytest.raises(TypeError, match="not its spec"):
        milrun.Model(source.get_spec())


def test_what_is_no_model_is_a_type_error():
    with pytest.raises(TypeError, match="a coremltools model, not dict"):
        milrun.Model({})


@pytest.fixture(scope="module")
def echo(ct, mb):
    def make(layout="RGB", height=5, width=6):
        shape = (1, 1 if "GRAY" in layout else 3, height, width)
        program = mb.program([mb.TensorSpec(shape)], opset_version=ct.target.iOS17)(lambda x: mb.abs(x=x, name="y"))
        image = ct.ImageType("x", shape, color_layout=ct.colorlayout[layout])
        model = milrun.Model(ct.convert(program, inputs=[image], minimum_deployment_target=ct.target.iOS17))
        return lambda value, **options: model.predict({"x": value}, **options)["y"]

    return make


@pytest.mark.parametrize("layout", ["RGB", "BGR", "GRAYSCALE"])
def test_pixels_are_read_as_the_same_picture_is(echo, layout, tmp_path):
    read = echo(layout)
    with_alpha = np.dstack([PIXELS, PIXELS[::-1, :, 0]])
    for pixels in (PIXELS, PIXELS[::-1], with_alpha, PIXELS[..., 0]):
        Image.fromarray(pixels).save(path := tmp_path / "x.png")
        for value in (pixels, pixels.tolist(), pixels.astype(np.float32), np.atleast_3d(pixels), str(path)):
            np.testing.assert_array_equal(read(value), read(path))
    if layout != "GRAYSCALE":
        np.testing.assert_array_equal(read(PIXELS)[0], PIXELS.transpose(2, 0, 1)[:: 1 if layout == "RGB" else -1])
    large = PIXELS.repeat(3, 0).repeat(2, 1)
    np.testing.assert_array_equal(read(large, resize=True), read(Image.fromarray(large), resize=True))
    with pytest.raises(milrun.InputError, match=r"12x15.*resize=True"):
        read(large)


def test_scaling(echo):
    read = echo(height=4, width=4)
    wide = np.full((4, 8, 3), 200, np.uint8)
    wide[:, 2:6] = PIXELS[:4, :4]
    np.testing.assert_array_equal(read(wide, scaling="crop")[0], PIXELS[:4, :4].transpose(2, 0, 1))
    np.testing.assert_array_equal(read(wide, scaling="stretch"), read(wide, resize=True))
    assert read(wide * 0 + 9, scaling="fit", resize=True)[0, 0, :, 0].tolist() == [0, 9, 9, 0]
    with pytest.raises(milrun.InputError, match="scaling is 'zoom'"):
        read(wide, scaling="zoom")


def test_a_float_image_input_keeps_its_values(echo):
    depth = PIXELS[..., 0] / np.float32(256)
    np.testing.assert_array_equal(echo("GRAYSCALE_FLOAT16")(depth)[0, 0], depth)


def test_doubtful_pixels_are_refused(echo):
    read = echo()
    for value, message in [
        (PIXELS / 255, "float64 from .* pass uint8"),
        (np.ones((5, 6, 3)), "from 1 to 1"),
        (PIXELS / 64 - 2, "pass uint8"),
        (PIXELS * np.nan, "pass uint8"),
        (PIXELS.astype(np.uint16), "uint16"),
        (PIXELS + np.int32(300), "int32 from"),
        (PIXELS.transpose(2, 0, 1), r"pass value\[None\]"),
        (PIXELS[..., :2], "1, 3 or 4 channels"),
        (PIXELS[:0], "input 'x'"),
        (PIXELS[None], r"\[1, 5, 6, 3\]"),
    ]:
        with pytest.raises(milrun.InputError, match=message):
            read(value, resize=True)
    with pytest.raises(milrun.InputError, match="channels first or last"):
        echo(height=3, width=3)(PIXELS[:3, :3])
    tensor = PIXELS.transpose(2, 0, 1)[None] / np.float32(256)
    np.testing.assert_array_equal(read(tensor), tensor)


@pytest.mark.torch
def test_pixels_may_be_a_torch_tensor(echo):
    import torch

    np.testing.assert_array_equal(echo()(torch.from_numpy(PIXELS))[0], PIXELS.transpose(2, 0, 1))


def test_a_folder_stands_for_its_one_model(linear, tmp_path):
    (folder := tmp_path / "export").mkdir()
    linear().save(str(inside := folder / "v1" / "m.mlpackage"))
    np.save(x := tmp_path / "x.npy", X)
    model = milrun.Model(folder)
    assert (model.path, milrun.inspect(folder)) == (inside, model.info)
    assert not milrun.check(folder, {"x": X}).faults
    assert milrun.compare(folder, model, {"x": X}).snr_db["y"] > 100
    commands = [["run"], ["bench", "--runs", "1"], ["check"], ["compare", inside]]
    for command, *more in commands:
        run(MILRUN, command, folder, *more, "-i", x)
    for _ in range(2):
        run(MILRUN, "run", folder, "-i", x, "-o", folder)
        run(MILRUN, "check", folder, "-i", x, "--html", folder / "report")
    np.testing.assert_array_equal(np.load(folder / "y.npy"), model.predict({"x": X})["y"])
    page = ["--html", inside / "Manifest.json", "--overwrite"]
    assert "would replace" in run(MILRUN, "check", folder, "-i", x, *page, status=1)

    run(MILRUN, "convert", folder, folder / "m.mlmodelc")
    check_linear(pickle.loads(pickle.dumps(model)))
    choices = "holds 2 models: 'm.mlmodelc', 'v1/m.mlpackage'; name one"
    for command, *more in commands[:3]:
        assert choices in run(MILRUN, command, folder, *more, "-i", x, status=1)
    for function in (milrun.Model, milrun.inspect):
        with pytest.raises(milrun.InputError, match=choices):
            function(folder)


def test_predict_takes_a_folder(tmp_path):
    feature_models.save(feature_models.prices(), tmp_path)
    (tmp_path / "rows.csv").write_text("size,rooms\n7,2\n")
    run(MILRUN, "predict", tmp_path, tmp_path / "rows.csv", "-o", tmp_path / "out.csv")
    assert float((tmp_path / "out.csv").read_text().split(",")[-1]) == 35


class Page(HTMLParser):
    def __init__(self, shown):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(shown._repr_html_())

    def handle_starttag(self, tag, _):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def check_display(shown, *words):
    page = Page(shown)
    assert page.tags <= {"div", "b", "table", "tr", "th", "td"}
    for text in (repr(shown), page.text):
        assert len(text) < 3000
        assert "\x1b" not in text
    assert [word for word in words if word not in page.text] == []


def test_a_large_classifier_displays_briefly(ct, mb):
    symbol = ct.converters.mil.mil.get_new_symbol()
    program = mb.program([mb.TensorSpec((1, symbol))])(
        lambda x: mb.linear(x=mb.reduce_mean(x=x, axes=[1], keep_dims=True), weight=np.ones((1000, 1), np.float32))
    )
    source = ct.convert(
        program,
        inputs=[ct.TensorType("x", ct.EnumeratedShapes([(1, n) for n in range(1, 101)]))],
        classifier_config=ct.ClassifierConfig([f"<i>{n}" for n in range(1000)]),
    )
    source.user_defined_metadata.update({f"<b {n}": MARKUP * 100 for n in range(100)})
    model = milrun.Model(source)
    for shown in (model, model.info):
        check_display(shown, "[1, 3] and 97 more", "'<i>3' and 996 more", "<script>alert")
    assert "'<i>3' and 996 more" in repr(model.info)
    check_display(model.info.functions["main"], "1,000")
    check_display(model.classes, "1,000 labels")
    check_display(model.inputs["x"], "97 more")


def test_many_functions_and_states_display_briefly(tmp_path):
    states = ", ".join(f"state<tensor<fp16, [2]>> s{n}" for n in range(60))
    function = "func f%d<ios18>(" + states + ", tensor<fp16, [2]> x) { tensor<fp16, [2]> y = abs(x = x); } -> (y);"
    (tmp_path / "model.mil").write_text(f"program(1.3) {{ {' '.join(function % n for n in range(50))} }}")
    model = milrun.Model(tmp_path, "f7")
    check_display(model, "f7", "45 more", "53 more")
    check_display(model.info, "f0", "45 more")
    check_display(model.make_state(), "s6", "fp16 [2]", "53 more")


def test_long_recordings_display_briefly():
    segments = tuple(milrun.Segment(n, n + 1, MARKUP * 9, tuple(range(200))) for n in range(500))
    check_display(milrun.Transcript(MARKUP * 4500, "en", 500, segments), "<script>", "493 more")
    spans = [milrun.SpeechSpan(2 * n, 2 * n + 1) for n in range(500)]
    check_display(milrun.VoiceActivity(spans, 1000, 0.032, np.zeros(31250)), "500.0 of 1000.0 s", "493 more")
