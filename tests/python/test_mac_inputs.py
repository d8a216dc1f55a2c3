"""Behind coremltools, milrun takes the inputs that a Mac takes and no others. milrun.Model stays lenient."""

import array
import itertools

import numpy as np
import pytest
from PIL import Image

import milrun

VALUES = [1, 0, 1]
REFUSED_DTYPES = ["bool", "uint8", "int16", "uint16", "uint32", "int64", "uint64", "longdouble"]


def compiled(ct, model):
    return ct.models.CompiledMLModel(model.get_compiled_model_path())


@pytest.fixture(scope="module")
def model(convert, mb):
    return convert(lambda x: mb.abs(x=x, name="y"), mb.TensorSpec((3,)))


@pytest.fixture(scope="module", params=["MLModel", "CompiledMLModel"])
def either(request, ct, model):
    return model if request.param == "MLModel" else compiled(ct, model)


def fixed(model, value, cause):
    """The output for `value`, which must be refused, once it is changed as the message says."""
    with pytest.raises(milrun.InputError, match=f"^value type not convertible: input 'x' {cause}") as raised:
        model.predict({"x": value})
    remedy = str(raised.value).rpartition("; pass ")[2]
    return model.predict({"x": eval(remedy, {"np": np, "value": value})})["y"].tolist()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32"])
def test_takes_floats_and_int32(either, dtype):
    for x in (np.array(VALUES, dtype), np.repeat(VALUES, 2).astype(dtype)[::2]):
        assert either.predict({"x": x})["y"].tolist() == VALUES


@pytest.mark.parametrize("dtype", REFUSED_DTYPES)
def test_refuses_other_types(either, model, dtype):
    x = np.array(VALUES, dtype)
    assert fixed(either, x, f"holds {x.dtype.name}") == VALUES
    assert milrun.Model(model.package_path).predict({"x": x})["y"].tolist() == VALUES


def test_takes_int8_from_coremltools_9(ct, either):
    x = np.array(VALUES, np.int8)
    if ct.__version__.startswith("8."):
        assert fixed(either, x, "holds int8") == VALUES
    else:
        assert either.predict({"x": x})["y"].tolist() == VALUES


def test_the_remedy_keeps_large_ids_exact(ct, mb, convert):
    model = convert(lambda x: mb.abs(x=x, name="y"), mb.TensorSpec((1,), ct.converters.mil.mil.types.int32))
    assert fixed(model, np.array([2**24 + 1]), "holds int64") == [2**24 + 1]


def test_refuses_an_item_of_a_batch(either):
    with pytest.raises(milrun.InputError, match="'x' holds int64"):
        either.predict([{"x": np.ones(3)}, {"x": np.array(VALUES)}])


def test_refuses_read_only_and_swapped_arrays(either):
    assert fixed(either, np.frombuffer(np.float32(VALUES).tobytes(), np.float32), "is a read-only") == VALUES
    assert fixed(either, np.array(VALUES, np.dtype(np.float32).newbyteorder()), "has its bytes swapped") == VALUES


@pytest.mark.parametrize("value", [2, 2.0, np.float32(2), np.array(2.0)], ids=repr)
def test_refuses_scalars(ct, mb, convert, value):
    model = convert(lambda x: mb.abs(x=x, name="y"), mb.TensorSpec((1,)))
    assert [fixed(runner, value, "is a scalar") for runner in (model, compiled(ct, model))] == [[2], [2]]


def test_takes_a_number_where_the_model_declares_one(ct):
    spec = ct.proto.Model_pb2.Model(specificationVersion=3)
    for features, suffix in ((spec.description.input, ""), (spec.description.output, "_kept")):
        for name, columns in (("scores", 1), ("boxes", 4)):
            table = features.add(name=name + suffix).type.multiArrayType
            table.dataType = table.DOUBLE
            table.shape.extend([] if suffix else [2, columns])
    spec.description.input.add(name="x").type.doubleType.SetInParent()
    rules = spec.nonMaximumSuppression
    rules.confidenceInputFeatureName, rules.confidenceOutputFeatureName = "scores", "scores_kept"
    rules.coordinatesInputFeatureName, rules.coordinatesOutputFeatureName = "boxes", "boxes_kept"
    rules.confidenceThresholdInputFeatureName, rules.iouThreshold = "x", 0.5
    tables = {"scores": np.array([[0.75], [0.25]]), "boxes": np.array([[1.0, 1, 1, 1], [5, 5, 1, 1]])}

    for model in (ct.models.MLModel(spec), ct.models.CompiledMLModel(ct.utils.compile_model(spec))):
        kept = [model.predict(tables | {"x": x})["scores_kept"].tolist() for x in (0, 0.5, np.float64(0.5))]
        assert kept == [[[0.75], [0.25]], [[0.75]], [[0.75]]]
        with pytest.raises(milrun.InputError, match=r"'x' is of type float32.*pass float\(value\)"):
            model.predict(tables | {"x": np.float32(0.5)})


def test_only_an_mlmodel_makes_an_array_of_a_list(ct, model):
    floats = [1.0, 0.0, 1.0]
    assert model.predict({"x": floats})["y"].tolist() == VALUES
    assert fixed(model, VALUES, "holds int64") == VALUES
    assert fixed(compiled(ct, model), floats, "is of type list") == VALUES
    assert compiled(ct, model).predict({"x": array.array("f", floats)})["y"].tolist() == VALUES


def test_a_multifunction_model_makes_no_array_of_a_list(ct, model, tmp_path):
    functions = ct.utils.MultiFunctionDescriptor()
    functions.add_function(model.package_path, "main", "only")
    functions.default_function_name = "only"
    ct.utils.save_multifunction(functions, path := str(tmp_path / "functions.mlpackage"))
    assert fixed(ct.models.MLModel(path), [1.0, 0.0, 1.0], "is of type list") == VALUES


@pytest.mark.torch
def test_only_an_mlmodel_makes_an_array_of_a_tensor(ct, model):
    import torch

    floats = torch.tensor(VALUES, dtype=torch.float32, requires_grad=True)
    for x in (floats, floats.half(), floats.int()):
        assert model.predict({"x": x})["y"].tolist() == VALUES
    with pytest.raises(milrun.InputError, match="'x' holds int64"):
        model.predict({"x": floats.long()})
    assert fixed(compiled(ct, model), floats, "is of type Tensor") == VALUES


def test_a_state_is_not_written_from_float16(ct, mb, convert):
    if ct.__version__.startswith("8."):
        pytest.skip("its states cannot be written")
    fp16 = ct.converters.mil.mil.types.fp16
    specs = mb.TensorSpec((3,), fp16), mb.StateTensorSpec((3,), fp16)
    state = convert(lambda x, total: mb.add(x=mb.read_state(input=total), y=x), *specs).make_state()
    for value, cause in ((np.float16(VALUES), "holds float16"), ([1.0, 0.0, 1.0], "is of type list")):
        with pytest.raises(milrun.InputError, match=rf"state 'total' {cause}.*np\.float32"):
            state.write_state("total", value)
    assert state.read_state("total").tolist() == [0, 0, 0]
    state.write_state("total", np.float64(VALUES))
    assert state.read_state("total").tolist() == VALUES


def test_a_compiled_model_takes_only_images_of_its_own_kind(ct, mb, convert):
    shape = (1, 3, 1, 2)
    model = compiled(
        ct, convert(lambda x: mb.abs(x=x, name="y"), mb.TensorSpec(shape), inputs=[ct.ImageType("x", shape)])
    )
    sevens = np.full(shape, 7.0)
    gray = Image.new("L", (2, 1), 7)
    assert model.predict({"x": gray.convert("RGBA")})["y"].tolist() == sevens.tolist()
    for image in (gray, gray.convert("P")):
        assert fixed(model, image, f"is an image of mode '{image.mode}'") == sevens.tolist()
    with pytest.raises(milrun.InputError, match="only a PIL image; pass one of mode 'RGB'"):
        model.predict({"x": sevens})


@pytest.mark.parametrize("kind", ["TensorType", "ImageType"])
def test_enumerated_shapes_pair_by_index(ct, mb, convert, kind):
    # Not sorted. Each input also repeats a width, where the converter keeps that.
    pairs = [(2, 5), (4, 3), (3, 6)] + ([] if ct.__version__.startswith("8.") else [(4, 6)])
    lists = [ct.EnumeratedShapes([(1, 3, 1, width) for width in widths]) for widths in zip(*pairs, strict=True)]
    model = convert(
        lambda a, b: mb.concat(values=[a, b], axis=3, name="y"),
        *(mb.TensorSpec(shapes.symbolic_shape) for shapes in lists),
        inputs=[getattr(ct, kind)(name, shapes) for name, shapes in zip("ab", lists, strict=True)],
    )

    def inputs(*widths):
        return {
            name: Image.new("RGB", (width, 1)) if kind == "ImageType" else np.zeros((1, 3, 1, width))
            for name, width in zip("ab", widths, strict=True)
        }

    lenient = milrun.Model(model.package_path)
    for runner, widths in itertools.product((model, compiled(ct, model)), itertools.product((2, 3, 4), (3, 5, 6))):
        assert lenient.predict(inputs(*widths))["y"].shape[3] == sum(widths)
        if widths in pairs:
            assert runner.predict(inputs(*widths))["y"].shape[3] == sum(widths)
            continue
        with pytest.raises(milrun.InputError, match=r"'a', 'b' have .* takes \[1, 3, 1, 2\] with \[1, 3, 1, 5\], or"):
            runner.predict(inputs(*widths))
    with pytest.raises(milrun.InputError, match=r"input 'b' (has shape|is an image of)"):
        model.predict(inputs(2, 9))


def test_the_stages_of_a_pipeline_do_not_pair_their_shapes(ct, mb, convert):
    def stage(name):
        shapes = ct.EnumeratedShapes([(2,), (3,)])
        return convert(
            {"a": lambda a: mb.abs(x=a, name="y"), "b": lambda b: mb.abs(x=b, name="z")}[name],
            mb.TensorSpec(shapes.symbolic_shape),
            inputs=[ct.TensorType(name, shapes)],
        )

    pipeline = ct.utils.make_pipeline(stage("a"), stage("b"))
    for model in (pipeline, compiled(ct, pipeline)):
        assert model.predict({"a": np.ones(2), "b": -np.ones(3)})["z"].tolist() == [1, 1, 1]
