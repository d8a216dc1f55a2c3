"""milrun check on NeuralNetworks, which declare no precision, and on models that have no use for it."""

import numpy as np
import pytest
from coremltools.models import datatypes
from coremltools.models.neural_network import NeuralNetworkBuilder

import milrun
from compiled_networks import all_twins, floats
from support import MILRUN, run
from test_convert_networks import inputs_of, regressor, save


def chain(scales, size=8):
    """Linear layers that each multiply by about their scale."""
    names = ["x", *(f"fc/{number}" for number in range(len(scales)))]
    builder = NeuralNetworkBuilder([("x", datatypes.Array(size))], [(names[-1], datatypes.Array(size))])
    for source, result, scale in zip(names, names[1:], scales, strict=False):
        weights = scale * (np.eye(size) + floats(size, size) / 100)
        builder.add_inner_product(result, weights, None, size, size, False, source, result)
    return builder.spec


def test_an_overflow_is_found_at_its_layer(tmp_path):
    source = save(chain([300, 300, 1e-3, 1]), tmp_path)
    report = milrun.check(source, {"x": np.ones(8)})
    [fault] = report.faults
    assert (fault.kind, fault.name) == ("overflow", "fc/1")
    assert "CPU_ONLY" in fault.remedy
    assert "ct.convert" not in str(report)
    np.save(tmp_path / "x.npy", np.ones(8))
    assert "overflow in linear 'fc/1'" in run(MILRUN, "check", source, "-i", tmp_path / "x.npy", status=3)
    assert np.isfinite(milrun.Model(source).predict({"x": np.ones(8)})["fc/3"]).all()


def test_a_sound_network_has_the_accuracy_of_fp16(tmp_path):
    report = milrun.check(save(chain([3, 1, 0.1]), tmp_path), {"x": floats(8)})
    assert not report.findings
    assert 55 < report.data["outputs"][0]["snr_db"] < 80


def test_weights_that_fp16_cannot_hold(tmp_path):
    [fault] = milrun.check(save(chain([1e6, 1e-3]), tmp_path), {"x": np.full(8, 1e-3)}).faults
    assert fault.name == "fc/0"
    assert "Its weights pass 65504" in fault.message
    [fault] = milrun.check(save(chain([1e-9, 1e4]), tmp_path), {"x": np.full(8, 1e4)}).faults
    assert (fault.kind, fault.name) == ("accuracy", "fc/0")


def test_ids_and_sizes_beyond_2048_stay_exact(tmp_path):
    builder = NeuralNetworkBuilder([("ids", datatypes.Array(3, 1))], [("y", None)], disable_rank5_shape_mapping=True)
    builder.add_embedding_nd("rows", "ids", "rows", 4099, 1367, W=floats(1367, 4099))
    builder.add_flatten_to_2d("flat", "rows", "flat", 0)
    builder.add_get_shape("shape", "flat", "shape")
    builder.add_elementwise("same", "shape", "same", "MULTIPLY", alpha=1)
    builder.add_reshape_dynamic("y", ["rows", "same"], "y")
    report = milrun.check(save(builder.spec, tmp_path), {"ids": np.array([[4097.0], [2049], [3]])})
    assert not report.findings
    assert 60 < report.data["outputs"][0]["snr_db"] < 90


def test_the_variance_of_a_batch_norm_may_be_beyond_fp16(tmp_path):
    builder = NeuralNetworkBuilder([("x", datatypes.Array(2, 3, 3))], [("y", None)])
    builder.add_batchnorm("y", 2, floats(2), floats(2), floats(2), np.float32([1e6, 4e5]), "x", "y")
    assert not milrun.check(save(builder.spec, tmp_path), {"x": 1000 * floats(2, 3, 3)}).findings


def test_a_sequence(tmp_path):
    builder = NeuralNetworkBuilder([("x", datatypes.Array(4))], [("y", datatypes.Array(3))])
    builder.add_simple_rnn("rnn", floats(3, 3) / 3, floats(3, 4), None, 3, 4, "TANH", ["x"], ["y"], output_all=True)
    source = save(builder.spec, tmp_path)
    milrun.convert(source, package := tmp_path / "a.mlpackage")
    for shape in (4,), (6, 1, 4):
        [output] = milrun.check(source, {"x": floats(*shape)}).data["outputs"]
        assert output["count"] == np.prod(shape) // 4 * 3
        assert 50 < output["snr_db"] < 90
        assert milrun.compare(source, package, {"x": floats(*shape)}).snr_db["y"] == 200


@pytest.mark.parametrize("twins", all_twins().items(), ids=lambda item: item[0])
def test_each_layer_is_checked_without_a_false_alarm(twins, tmp_path):
    source, _ = twins[1].save(tmp_path)
    assert not milrun.check(source, inputs_of(milrun.Model(source))).faults


def test_compare_in_fp16_rounds_a_network_too(tmp_path):
    source, inputs = save(chain([3, 1]), tmp_path), {"x": floats(8)}
    exact = milrun.Model(source).predict(inputs)
    assert milrun.compare(exact, source, inputs).snr_db["fc/1"] > 120
    assert 55 < milrun.compare(exact, source, inputs, precision="fp16").snr_db["fc/1"] < 80


def test_a_tabular_model_is_refused_with_the_reason(ct, tmp_path):
    source = save(regressor("x", ct), tmp_path)
    assert "has no MIL ops" in run(MILRUN, "check", source, "--random-inputs", status=1)
