"""What coremltools writes in corners that Apple's op tests do not reach, and the rules of protobuf."""

import numpy as np
import pytest

import milrun
from support import MILRUN, run, write_program


@pytest.fixture(scope="module")
def mil(ct):
    return ct.converters.mil.mil


def convert(ct, program, target, **options):
    return ct.convert(program, minimum_deployment_target=target, skip_model_load=True, **options)


def saved(model, path):
    model.save(str(path))
    return path


def test_sizes_and_integers_that_pass_through_16_bits_do_not_wrap(ct, mil, tmp_path):
    mb, int32 = mil.Builder, mil.types.int32
    specs = [mb.TensorSpec((1, mil.get_new_symbol())), mb.TensorSpec((1, 3), int32)]

    @mb.program(specs, opset_version=ct.target.iOS17)
    def program(audio, ids):
        samples = mb.gather(x=mb.shape(x=audio), indices=[1], name="samples")
        last = mb.gather(x=mb.squeeze(x=ids), indices=[2], name="last")
        return samples, last, mb.topk(x=ids, k=1, name="top")[0]

    inputs = [ct.TensorType("audio", (1, ct.RangeDim(1, 200000))), ct.TensorType("ids", (1, 3), np.int32)]
    path = saved(convert(ct, program, ct.target.iOS17, inputs=inputs), tmp_path / "m.mlpackage")
    assert b"int16" in (path / "Data/com.apple.CoreML/model.mlmodel").read_bytes()
    given = {"audio": np.zeros((1, 160000), np.float32), "ids": np.array([[30000, 65537, 40000]], np.int32)}
    for precision in ["auto", "fp16"]:
        outputs = milrun.Model(path, precision=precision).predict(given)
        assert [value.item() for value in outputs.values()] == [160000, 40000, 65537]


@pytest.mark.parametrize(("axes", "kept"), [(None, (3,)), ([0, 1], (3,)), ([0], (1, 3))])
def test_squeeze_keeps_a_flexible_axis_that_happens_to_be_1(ct, mil, tmp_path, axes, kept):
    mb = mil.Builder

    @mb.program([mb.TensorSpec((mil.get_new_symbol(), 1, 3))])
    def program(x):
        return mb.squeeze(x=x, axes=axes, name="y")

    inputs = [ct.TensorType("x", (ct.RangeDim(1, 4), 1, 3))]
    model = milrun.Model(saved(convert(ct, program, ct.target.iOS15, inputs=inputs), tmp_path / "m.mlpackage"))
    for batch in [2, 1]:
        x = np.arange(3 * batch, dtype=np.float32).reshape(batch, 1, 3)
        assert model.predict({"x": x})["y"].tolist() == x.reshape(batch, *kept).tolist()


def test_each_stage_of_a_pipeline_keeps_its_opset(ct, mil, tmp_path):
    mb = mil.Builder

    @mb.program([mb.TensorSpec((1, 3)), mb.TensorSpec((1,), mil.types.int32)], opset_version=ct.target.iOS16)
    def older(x, at):
        return mb.gather(x=x, indices=at, axis=1, name="picked")

    @mb.program([mb.TensorSpec((1, 1))], opset_version=ct.target.iOS17)
    def newer(picked):
        return mb.reshape(x=picked, shape=[0], name="y")

    fp32 = {"compute_precision": ct.precision.FLOAT32}
    stages = convert(ct, older, ct.target.iOS16, **fp32), convert(ct, newer, ct.target.iOS17, **fp32)
    pipeline = ct.utils.make_pipeline(*stages)
    spec = pipeline.get_spec()
    spec.pipeline.names.extend(["pick", "flatten"])
    named = ct.models.MLModel(spec, weights_dir=pipeline.weights_dir, skip_model_load=True)
    path = saved(named, tmp_path / "m.mlpackage")
    given = {"x": np.array([[5, 6, 7]], np.float32), "at": np.array([-1], np.int32)}
    assert milrun.Model(path).predict(given)["y"].tolist() == [7]

    run(MILRUN, "convert", path, tmp_path / "again.mlpackage")
    assert ct.utils.load_spec(str(tmp_path / "again.mlpackage")).pipeline.names == ["pick", "flatten"]


def test_an_image_between_two_stages_has_8_bits(ct, mil, tmp_path):
    mb, shape, gray = mil.Builder, (1, 1, 1, 3), ct.colorlayout.GRAYSCALE

    @mb.program([mb.TensorSpec(shape)], opset_version=ct.target.iOS16)
    def paint(x):
        return mb.mul(x=x, y=2.0, name="picture")

    @mb.program([mb.TensorSpec(shape)], opset_version=ct.target.iOS16)
    def halve(picture):
        return mb.mul(x=picture, y=0.5, name="y")

    first = convert(ct, paint, ct.target.iOS16, outputs=[ct.ImageType(color_layout=gray)])
    second = convert(ct, halve, ct.target.iOS16, inputs=[ct.ImageType("picture", shape, color_layout=gray)])
    path = saved(ct.utils.make_pipeline(first, second), tmp_path / "m.mlpackage")
    for precision in ["auto", "fp16"]:
        y = milrun.Model(path, precision=precision).predict({"x": np.reshape([-48, 350, 7.25], shape) / 2})["y"]
        assert y.ravel().tolist() == [0, 127.5, 3.5]


@pytest.mark.parametrize("is_flexible", [False, True])
@pytest.mark.parametrize("kept", [0.0, np.float32([[1], [2]])], ids=["where", "masked_fill"])
def test_a_select_has_the_shape_of_its_condition_whatever_is_declared(ct, mil, tmp_path, kept, is_flexible):
    mb = mil.Builder

    @mb.program([mb.TensorSpec((2, mil.get_new_symbol() if is_flexible else 3))], opset_version=ct.target.iOS17)
    def program(x):
        mask = mb.select(cond=mb.greater(x=x, y=0.0), a=kept, b=-1e4)
        return mb.add(x=mb.softmax(x=mb.mul(x=mask, y=2.0), axis=-1), y=x, name="y")

    inputs = [ct.TensorType("x", (2, ct.RangeDim(1, 8) if is_flexible else 3))]
    path = saved(convert(ct, program, ct.target.iOS17, inputs=inputs), tmp_path / "m.mlpackage")
    x = np.float32([[1, -1, 1], [-1, -1, 1]])
    for options in [{}, {"precision": "fp16"}, {"optimize": False}]:
        assert milrun.Model(path, **options).predict({"x": x})["y"].tolist() == [[1.5, -1, 1.5], [-1, -1, 2]]


def test_a_scalar_may_be_declared_with_one_element(tmp_path):
    program = """
    func main<ios16>(tensor<fp32, [2, 3]> x) {
        tensor<fp32, [1]> total = reduce_sum(x = x, keep_dims = bool(false));
        tensor<fp32, [2]> y = concat(values = (total, total), axis = int32(0));
        tensor<fp32, [1]> chosen = select(cond = bool(true), a = fp32(1), b = fp32(2));
        tensor<int32, [1]> at = cast(x = chosen, dtype = string("int32"));
        tensor<fp32, [1]> wider = expand_dims(x = total, axes = tensor<int32, [1]>([0]));
    } -> (total, y, at, wider);
    """
    outputs = milrun.Model(write_program(tmp_path, program)).predict({"x": np.ones((2, 3))})
    assert {name: value.tolist() for name, value in outputs.items()} == {
        "total": [6],
        "y": [6, 6],
        "at": [1],
        "wider": [6],
    }


def main_block(spec):
    (block,) = spec.mlProgram.functions["main"].block_specializations.values()
    return block


@pytest.mark.parametrize("target", ["iOS17", "iOS18"])
def test_constexpr_cast_is_written_as_its_opset_has_it(ct, mil, tmp_path, target):
    mb = mil.Builder

    @mb.program([mb.TensorSpec((2,))], opset_version=ct.target[target])
    def program(x):
        return mb.add(x=x, y=mb.constexpr_cast(source_val=np.ones(2, np.float16), output_dtype="fp32"))

    def form_in(path):
        (op,) = [op for op in main_block(ct.utils.load_spec(str(path))).operations if op.type == "constexpr_cast"]
        return set(op.inputs), set(op.attributes)

    path = saved(convert(ct, program, ct.target[target]), tmp_path / "m.mlpackage")
    run(MILRUN, "convert", path, tmp_path / "m.mlmodelc")
    run(MILRUN, "convert", tmp_path / "m.mlmodelc", tmp_path / "again.mlpackage")
    assert form_in(tmp_path / "again.mlpackage") == form_in(path)


class TestProtobuf:
    """Serialised messages that follow each other are one message."""

    @pytest.fixture
    def adding(self, ct, mil):
        def adding(number):
            @mil.Builder.program([mil.Builder.TensorSpec((1,), mil.types.int32)])
            def program(x):
                return mil.Builder.add(x=x, y=number, name="y")

            return convert(ct, program, ct.target.iOS15).get_spec()

        return adding

    @pytest.fixture
    def load(self, tmp_path):
        def load(*pieces):
            path = tmp_path / "m.mlmodel"
            path.write_bytes(b"".join(p if isinstance(p, bytes) else p.SerializeToString() for p in pieces))
            return milrun.Model(path)

        return load

    @staticmethod
    def added_by(model):
        return model.predict({"x": np.zeros(1, np.int32)})["y"].item()

    def test_a_message_in_pieces_is_merged(self, ct, adding, load):
        spec = adding(3)
        spec.description.metadata.userDefined.update(kept="1", changed="1")
        more = ct.proto.Model_pb2.Model()
        more.mlProgram.docString = "more"
        more.description.metadata.userDefined["changed"] = "2"
        model = load(spec, more)
        assert self.added_by(model) == 3
        assert (model.metadata["kept"], model.metadata["changed"]) == ("1", "2")

    def test_the_last_entry_of_a_map_counts(self, adding, load):
        second = adding(-4)
        second.ClearField("description")
        assert self.added_by(load(adding(3), second)) == -4

    def test_the_last_case_of_a_oneof_counts(self, ct, adding, load):
        other = ct.proto.Model_pb2.Model()
        other.wordEmbedding.SetInParent()
        assert self.added_by(load(other, adding(3))) == 3
        with pytest.raises(milrun.Error, match="word embedding"):
            load(adding(3), other)

    def test_an_unknown_field_is_no_kind_of_model(self, adding, load):
        empty_field_999 = b"\xba\x3e\x00"
        assert self.added_by(load(empty_field_999, adding(3), empty_field_999)) == 3

    def test_a_negative_int32_may_have_only_32_bits(self, adding, load):
        ten_bytes, padded = b"\xfc" + b"\xff" * 8 + b"\x01", b"\xfc\xff\xff\xff\x8f" + b"\x80" * 4 + b"\x00"
        serialised = adding(-4).SerializeToString()
        assert ten_bytes in serialised
        assert self.added_by(load(serialised.replace(ten_bytes, padded))) == -4

    def test_a_rank_must_agree_with_the_dimensions(self, adding, load):
        spec = adding(3)
        spec.mlProgram.functions["main"].inputs[0].type.tensorType.rank = 2
        with pytest.raises(milrun.Error, match="rank 2 and 1 dimensions"):
            load(spec)
