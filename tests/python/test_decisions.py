"""Comparisons, roundings and casts to integers give the source model's answer or that of the declared types."""

import numpy as np
import pytest

import milrun
from support import write_program

MODES = {"auto": {}, "fp32": {"precision": "fp32"}, "int8": {"precision": "int8"}, "plain": {"optimize": False}}
MODES["gpu"] = {}
EVERY_FP16 = np.arange(0x7C00, dtype=np.uint16).view(np.float16)


@pytest.fixture(params=MODES)
def predict(request, tmp_path):
    """Runs a body that reads `h`, which is `x` as fp16. H, I and B stand for tensors of fp16, int32 and bool."""
    device = request.getfixturevalue("gpu") if request.param == "gpu" else "cpu"

    def predict(x, body, **options):
        x = np.asarray(x)
        given = "int32" if x.dtype.kind == "i" else "fp32"
        lines = ['H h = cast(x = x, dtype = string("fp16"))', *body.strip().split(";")]
        types = {"H": "fp16", "I": "int32", "B": "bool"}
        for i, line in enumerate(lines):
            kind, rest = line.split(maxsplit=1)
            lines[i] = f"tensor<{types[kind]}, {list(x.shape)}> {rest};" if kind in types else f"{line};"
        text = f"func main<ios18>(tensor<{given}, {list(x.shape)}> x) {{ {' '.join(lines)} }} -> (y);"
        return milrun.Model(write_program(tmp_path, text), device=device, **options or MODES[request.param]).predict(
            {"x": x}
        )["y"]

    return predict


TO_INT = 'I y = cast(x = v, dtype = string("int32"))'
TENS = np.arange(0.0, 200, 10)


@pytest.mark.parametrize(
    ("x", "body", "expected"),
    [
        (TENS, "H v = mul(x = h, y = fp16(0.1)); H y = floor(x = v)", TENS // 10),
        (TENS, "H v = mul(x = h, y = fp16(-0.1)); H y = ceil(x = v)", -TENS // 10),
        (TENS, "H v = mul(x = h, y = fp16(0.1)); H y = mod(x = v, y = fp16(1))", 0 * TENS),
        (TENS, "H v = mul(x = h, y = fp16(0.1)); H f = floor(x = v); H y = sub(x = v, y = f)", 0 * TENS),
        (TENS, f"H t = mul(x = h, y = fp16(0.1)); H v = reverse(x = t); {TO_INT}", TENS[::-1] // 10),
        ([10.0, 11], "H t = mul(x = h, y = fp16(0.1)); H v = sub(x = t, y = fp16(1)); H y = sign(x = v)", [0, 1]),
        ([1.5, -9999], "B c = equal(x = h, y = fp16(-9999)); H y = select(cond = c, a = fp16(0), b = h)", [1.5, 0]),
        ([0.1, 0.2], 'B c = less_equal(x = h, y = fp16(0.1)); I y = cast(x = c, dtype = string("int32"))', [1, 0]),
        ([50257, 5], 'B c = not_equal(x = h, y = fp16(50257)); I y = cast(x = c, dtype = string("int32"))', [0, 1]),
        ([44100, 44132], f"H v = mod(x = h, y = fp16(44100)); {TO_INT}", [0, 32]),
        ([50257, 50289], f"H v = sub(x = h, y = fp16(50257)); {TO_INT}", [0, 32]),
    ],
)
def test_the_answer_that_source_and_fp16_share(predict, x, body, expected):
    np.testing.assert_array_equal(predict(x, body, precision="fp16"), expected)
    np.testing.assert_array_equal(predict(x, body), expected)


def test_pixels_scaled_down_and_up_again_are_as_in_fp16(predict):
    body = f"H unit = mul(x = h, y = fp16({1 / 255})); H v = mul(x = unit, y = fp16(255)); {TO_INT}"
    pixels = np.arange(256.0)
    expected = (pixels.astype(np.float16) * np.float16(1 / 255) * np.float16(255)).astype(np.int32)
    np.testing.assert_array_equal(predict(pixels, body), expected)


def test_every_value_is_rounded_as_numpy_rounds_it(predict):
    values = EVERY_FP16.astype(np.float32)
    between = (values[:-1] + values[1:]) / 2
    x = np.concatenate([between, np.nextafter(between, 0), -np.nextafter(between, np.inf)])
    # The remainder by a larger number is the operand as the decision saw it.
    got = predict(x, "H size = abs(x = h); H y = mod(x = size, y = fp16(inf))")
    np.testing.assert_array_equal(got, np.abs(x).astype(np.float16))


@pytest.mark.parametrize(
    ("x", "body", "expected"),
    [
        ([50257, 2049, 151643], f"H v = identity(x = h); {TO_INT}", [50257, 2049, 151643]),
        ([50257, 4097], f"H v = add(x = h, y = fp16(1)); {TO_INT}", [50258, 4098]),
        ([240000, 63999], f"H v = floor_div(x = h, y = fp16(160)); {TO_INT}", [1500, 399]),
        ([240001.0, 1e6], f"H v = mul(x = h, y = fp16(1)); {TO_INT}", [240001, 1000000]),
        ([400160, 479840, 640], f"H q = mul(x = h, y = fp16({1 / 320})); H v = ceil(x = q); {TO_INT}", [1251, 1500, 2]),
        ([47999, 48000, 480000], f"H q = mul(x = h, y = fp16({1 / 16000})); H v = floor(x = q); {TO_INT}", [2, 3, 30]),
        ([48001, 100001], f"H v = mod(x = h, y = fp16(48000)); {TO_INT}", [1, 4001]),
    ],
    ids=["ids", "the next id", "frames", "beyond fp16", "frames by a reciprocal", "seconds", "a round modulus"],
)
def test_whole_numbers_from_integers_and_values_beyond_fp16_stay_exact(predict, x, body, expected):
    np.testing.assert_array_equal(predict(x, body), expected)


def test_an_id_is_rounded_for_a_comparison_alone(predict):
    body = f"B is_end = equal(x = h, y = fp16(50257)); H v = select(cond = is_end, a = fp16(0), b = h); {TO_INT}"
    np.testing.assert_array_equal(predict([50257, 40001], body), [0, 40001])


def test_rounding_goes_back_to_the_nearest_reduction(predict):
    """In fp16 the first sum would lose the fraction, and the result would be 0."""
    body = """
    H large = add(x = h, y = fp16(4096)); H small = sub(x = large, y = fp16(4096));
    H sum = cumsum(x = small, axis = int32(0)); H y = floor(x = sum)
    """
    np.testing.assert_array_equal(predict([0.75] * 4, body), [0, 1, 2, 3])


def test_a_loop_ends_on_the_turn_that_fp16_ends_it(tmp_path):
    program = """
    func main<ios18>(tensor<fp16, []> x) {
        tensor<int32, []> zero = const()[val = int32(0)];
        tensor<int32, []> turns, tensor<fp16, []> end = while_loop(loop_vars = (zero, x))
            (tensor<int32, []> i, tensor<fp16, []> a) { tensor<bool, []> more = less(x = a, y = fp16(1)); } -> (more)
            (tensor<int32, []> j, tensor<fp16, []> b) {
                tensor<int32, []> next = add(x = j, y = int32(1));
                tensor<fp16, []> larger = add(x = b, y = fp16(0.1));
            } -> (next, larger);
    } -> (turns);
    """
    path = write_program(tmp_path, program)
    for precision in ("fp16", "auto"):
        assert milrun.Model(path, precision=precision).predict({"x": np.float16(0)})["turns"] == 10
