"""`milrun bench --profile`."""

import json

import numpy as np
import pytest

from support import MILRUN, run, write_program

PRODUCT = """
func main<ios18>(tensor<fp32, [20, 30]> a, tensor<fp32, [30, 40]> b) {
    tensor<fp32, [20, 40]> product = matmul(x = a, y = b);
    tensor<fp32, [20, 40]> y = softmax(x = product);
} -> (y);
"""


def test_the_rates_of_a_step_are_its_work_over_its_time(tmp_path):
    command = [MILRUN, "bench", write_program(tmp_path, PRODUCT), "--runs=4", "--profile"]
    product, softmax = json.loads(run(*command, "--json"))["steps"]
    assert (product["op"], product["name"], softmax["op"]) == ("matmul", "product", "softmax")
    assert product["gflop_per_s"] * product["ms"] * 1e6 == pytest.approx(2 * 20 * 30 * 40)
    assert product["gb_per_s"] * product["ms"] * 1e6 == pytest.approx(4 * (20 * 30 + 30 * 40 + 20 * 40))
    assert softmax["gb_per_s"] * softmax["ms"] * 1e6 == pytest.approx(4 * 2 * 20 * 40)
    assert "method" not in softmax
    assert {"GFLOP/s", "GB/s", "matmul", "softmax"} <= set(run(*command).split())


LAYER = """
func main<ios18>(tensor<fp16, [?, 64]> x) {
    tensor<fp16, [64, 64]> weight = const()[val = tensor<fp16, [64, 64]>(WEIGHT)];
    tensor<fp16, [?, 64]> y = linear(x = x, weight = weight);
} -> (y);
""".replace("WEIGHT", str(np.random.default_rng(0).normal(size=(64, 64)).round(2).tolist()))


@pytest.mark.parametrize(
    ("rows", "precision", "method"),
    [(1, "auto", "gemv"), (32, "auto", "gemm-int16"), (32, "int8", "gemm-int8"), (32, "fp32", "gemm-fp32")],
)
def test_a_matmul_shows_the_method_that_was_chosen_for_its_shapes(tmp_path, rows, precision, method):
    np.save(tmp_path / "x.npy", np.random.default_rng(1).normal(size=(rows, 64)).astype(np.float16))
    given = ["-i", f"x={tmp_path / 'x.npy'}", "--precision", precision]
    command = [MILRUN, "bench", write_program(tmp_path, LAYER), *given, "--runs=1", "--profile"]
    (step,) = json.loads(run(*command, "--json"))["steps"]
    assert step["method"] == method
    assert {"method", method} <= set(run(*command).split())
