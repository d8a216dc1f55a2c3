"""`milrun bench --profile`."""

import json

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
    assert {"GFLOP/s", "GB/s", "matmul", "softmax"} <= set(run(*command).split())
