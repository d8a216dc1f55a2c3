"""Inner tensors, from `run --tap` and from Python, and the rounding of fp16 mode that they let one see."""

import pickle

import numpy as np
import pytest

import milrun
from support import COUNTER, MILRUN, run, write_program

CHAIN = """
func main<ios18>(tensor<fp16, [4]> x) {
    tensor<fp16, [4]> gain = const()[val = tensor<fp16, [4]>([1, 2, 3, 4])];
    tensor<fp16, [4]> step_1 = mul(x = x, y = x);
    tensor<fp16, [4]> step_2 = mul(x = step_1, y = gain);
    tensor<bool, [4]> unused = greater(x = x, y = gain);
    tensor<fp16, [4]> y = sqrt(x = step_2);
} -> (y);
"""
X = np.array([0.1, 1e-4, 3, 300], np.float16)


def test_taps_follow_the_outputs_even_where_ops_are_fused(tmp_path):
    model = milrun.Model(write_program(tmp_path, CHAIN), taps=["unused", "step_?", "gain", "y"])
    result = pickle.loads(pickle.dumps(model)).predict({"x": X})
    assert list(result) == ["y", "gain", "step_1", "step_2", "unused"]
    assert list(model.outputs) == ["y"]
    assert result["step_1"].dtype == np.float32
    np.testing.assert_array_equal(result["step_1"], X.astype(np.float32) ** 2)
    assert result["unused"].tolist() == [False, False, False, True]
    assert result["gain"].tolist() == [1, 2, 3, 4]


def test_run_prints_and_writes_taps(tmp_path):
    np.save(tmp_path / "x.npy", X)
    command = [MILRUN, "run", write_program(tmp_path, CHAIN), "-i", tmp_path / "x.npy", "--tap", "*"]
    assert [line.split()[0] for line in run(*command).splitlines()] == ["y", "step_1", "step_2", "unused"]
    run(*command, "--precision", "fp16", "-o", tmp_path / "out")
    assert np.load(tmp_path / "out/step_1.npy").tolist() == [X[0] * X[0], 0, 9, np.inf]


@pytest.mark.parametrize(
    ("program", "tap", "message"),
    [
        (CHAIN, "step", "matches no tensor of function 'main'; there are 'step_1', 'step_2'"),
        (CHAIN, "g*", "matches no tensor"),
        (COUNTER, "larger", "inside a loop or a branch"),
        (COUNTER, "total", "is state<"),
    ],
    ids=["similar", "constant", "nested", "state"],
)
def test_a_tap_must_match(tmp_path, program, tap, message):
    with pytest.raises(milrun.InputError, match=message):
        milrun.Model(write_program(tmp_path, program), taps=tap)


@pytest.mark.parametrize(
    "name",
    [
        "byt5",
        "conformer",
        "silero-32ms/silero-vad-unified-v6.0.0.mlmodelc",
        "case-two-states/model.mil",
        "mnist-classifier/MNIST.mlpackage",
    ],
)
def test_tapping_everything_gives_what_the_program_says(request, small_model, tmp_path, name):
    path = request.getfixturevalue("corpus") / name if "/" in name else small_model(name).path
    command = [MILRUN, "run", path, "--random-inputs", "--random-weights", "--precision", "fp32", "--tap", "*", "-o"]
    run(*command, tmp_path / "fused")
    run(*command, tmp_path / "plain", "--no-optimize")
    files = [file for file in (tmp_path / "plain").iterdir() if np.load(file).dtype.kind != "U"]
    assert len(files) > len(milrun.Model(path).outputs)
    for file in files:
        np.testing.assert_allclose(np.load(tmp_path / "fused" / file.name), np.load(file), rtol=2e-3, atol=1e-4)


def test_fp16_mode_rounds_as_numpy_does(tmp_path):
    program = """
    func main<ios18>(tensor<fp32, [?]> x) {
        tensor<fp16, [?]> narrow = cast(x = x, dtype = string("fp16"));
        tensor<fp16, [?]> square = mul(x = narrow, y = narrow);
        tensor<fp32, [?]> wide = cast(x = square, dtype = string("fp32"));
        tensor<fp32, [?]> y = mul(x = wide, y = x);
    } -> (y);
    """
    halves = np.arange(0x7C01, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[:-1] + halves[1:]) / 2
    x = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [65519, 65520, np.nan]])
    x = np.concatenate([x, -x]).astype(np.float32)
    path = write_program(tmp_path, program.replace("?", str(x.size)))
    result = milrun.Model(path, precision="fp16", taps="*").predict({"x": x})
    with np.errstate(all="ignore"):
        narrow = x.astype(np.float16)
        np.testing.assert_array_equal(result["narrow"], narrow)
        np.testing.assert_array_equal(result["square"], narrow * narrow)
        np.testing.assert_array_equal(result["y"], (narrow * narrow).astype(np.float32) * x)


def test_fp16_mode_rounds_dequantized_weights(tmp_path):
    program = """
    func main<ios18>(tensor<fp16, [1, 2]> x) {
        tensor<fp16, [2, 2]> weight = constexpr_blockwise_shift_scale(
            data = tensor<int8, [2, 2]>([[127, -126], [127, 0]]), scale = tensor<fp16, [2, 1]>([[0.1], [600]]));
        tensor<fp16, [1, 2]> y = linear(x = x, weight = weight);
    } -> (y);
    """
    y = milrun.Model(write_program(tmp_path, program), precision="fp16").predict({"x": [[0.5, 0.5]]})["y"]
    scale = np.float16(0.1)
    assert y.tolist() == [[(np.float16(127) * scale - np.float16(126) * scale) / 2, np.inf]]
    assert y[0, 0] != scale / 2
