"""A GPU's arithmetic at the edges: special values, values beyond fp16, and long sums."""

import json
import signal

import numpy as np
import pytest

import gpus
import milrun
from gpu_kernels import Cases
from support import MILRUN, run, write_program

SPECIAL = [0.0, -0.0, 1, -1, 0.5, -0.5, 2.5, 3, -7, 10, 30, 1e-30, 1e-4, 20.5, -87.5, 88, 89, -110, 65519, 65521, 1e6]
SPECIAL += [-3e9, 1e20, 3e38, np.inf, -np.inf, np.nan]
UNARY = "abs acos asin atan atanh ceil cos cosh erf exp exp2 floor gelu inverse log round rsqrt sigmoid sign silu sin"
UNARY += " sinh softplus softsign sqrt tan tanh"
BINARY = "add floor_div maximum minimum mod mul pow real_div sub"


def all_of(kinds, operands, dtype, count):
    kind = f"tensor<{dtype}, [{count}]>"
    body = "".join(f"{kind} {name}_y = {name}({operands});" for name in kinds.split())
    return f"func main<ios18>({kind} x, {kind} y) {{ {body} }} -> ({', '.join(f'{name}_y' for name in kinds.split())});"


@pytest.mark.parametrize(("kinds", "operands"), [(UNARY, "x = x"), (BINARY, "x = x, y = y")], ids=["unary", "binary"])
def test_functions_agree_with_the_cpu_over_the_whole_range(gpu, tmp_path, kinds, operands):
    numbers = np.random.default_rng(0)
    spread = numbers.normal(size=(2, 3000)) * 10.0 ** numbers.integers(-3, 3, (2, 3000))
    x, y = np.float32(np.concatenate([np.reshape(np.meshgrid(SPECIAL, SPECIAL), (2, -1)), spread], 1))
    path = write_program(tmp_path, all_of(kinds, operands, "fp32", len(x)))
    got, expected = (milrun.Model(path, device=device).predict({"x": x, "y": y}) for device in (gpu, "cpu"))
    # A GPU may flush subnormal results to zero, and the floor of a negative one is then not -1.
    with np.errstate(all="ignore"):
        is_flushed = (x / y < 0) & (x / y > -np.finfo(np.float32).tiny)
    for name in expected:
        if name == "floor_div_y":
            got[name][is_flushed] = expected[name][is_flushed]
        # Far out in GELU's tail, each rounding of an exponent near -60 moves the result by 4e-6 of its size.
        in_tail = (x < -9) & (name == "gelu_y")
        for part, tolerance in ((~in_tail, 3e-5), (in_tail, 1e-4)):
            np.testing.assert_allclose(got[name][part], expected[name][part], tolerance, 1e-35, err_msg=name)


def test_a_power_is_exact_if_fp32_can_hold_it_and_else_within_one_unit(gpu, tmp_path):
    roots, exponents = np.reshape(
        np.meshgrid(np.arange(2.0, 64), [0.25, 0.75, 1.5, -0.5, 2.5, 1 / 3, 0.1, 7.3]), (2, -1)
    )
    x, y = np.float32([roots**4, exponents])
    x[y > 7] = roots[y > 7]
    path = write_program(tmp_path, all_of("pow", "x = x, y = y", "fp32", len(x)))
    got, exact = milrun.Model(path, device=gpu).predict({"x": x, "y": y})["pow_y"], x ** y.astype(np.float64)
    fits = np.float32(exact) == exact
    assert fits.sum() > 100
    np.testing.assert_array_equal(got[fits], exact[fits])
    np.testing.assert_array_max_ulp(got, np.float32(exact), 1)


def test_integer_ops_are_exact(gpu, tmp_path):
    values = [0, 1, -1, 2, -3, 7, 31, 46341, 2**31 - 1, -(2**31)]
    x, y = np.int32(np.reshape(np.meshgrid(values, values), (2, -1)))
    path = write_program(tmp_path, all_of(BINARY, "x = x, y = y", "int32", len(x)))
    got, expected = (milrun.Model(path, device=device).predict({"x": x, "y": y}) for device in (gpu, "cpu"))
    np.testing.assert_equal(dict(got), dict(expected))


def test_matrix_units_do_not_overflow_beyond_fp16(matrix_units, tmp_path):
    """One row of each operand is huge. The other rows must keep their digits, which rules out one scale."""
    path = write_program(tmp_path, """
    func main<ios18>(tensor<fp32, [1, 40, 48]> x, tensor<fp32, [1, 40, 48]> y) {
        tensor<fp16, [1, 40, 48]> narrow_x = cast(x = x, dtype = string("fp16"));
        tensor<fp16, [1, 40, 48]> narrow_y = cast(x = y, dtype = string("fp16"));
        tensor<fp16, [1, 40, 48]> a = mul(x = narrow_x, y = fp16(-1));
        tensor<fp16, [1, 40, 48]> b = mul(x = narrow_y, y = fp16(-1));
        tensor<fp16, [1, 40, 48]> small = tanh(x = a);
        tensor<fp16, [1, 40, 40]> products = matmul(x = a, y = b, transpose_y = bool(true));
        tensor<fp16, [1, 40, 48]> means = scaled_dot_product_attention(query = small, key = small, value = b);
        tensor<fp32, [1, 40, 40]> wide_products = cast(x = products, dtype = string("fp32"));
        tensor<fp32, [1, 40, 48]> wide_means = cast(x = means, dtype = string("fp32"));
    } -> (wide_products, wide_means);""")  # fmt: skip
    x, y = np.random.default_rng(0).normal(size=(2, 1, 40, 48)).astype(np.float32)
    x[0, 3] *= 1e15
    y[0, 20] *= 1e6
    np.savez(tmp_path / "in.npz", x=x, y=y)
    env = {"MILRUN_GPU_MATRIX": "1"}
    run(MILRUN, "run", path, "-i", tmp_path / "in.npz", "--device", matrix_units, "-o", tmp_path / "out", env=env)
    methods = {
        step.get("method") for step in gpus.bench(path, matrix_units, "-i", tmp_path / "in.npz", env=env)["steps"]
    }
    assert {"gemm_matrix", "attention_matrix"} <= methods
    exact = milrun.Model(path, precision="fp32").predict({"x": x, "y": y})
    sizes = np.abs(x) @ np.abs(y).swapaxes(1, 2)
    assert (np.abs(np.load(tmp_path / "out/wide_products.npy") - exact["wide_products"]) < 1e-3 * sizes).all()
    np.testing.assert_allclose(np.load(tmp_path / "out/wide_means.npy"), exact["wide_means"], 1e-4, 1e-2)


@pytest.mark.parametrize("shape", ["1", "16"], ids=["the device's own", "16x16x16"])
def test_a_huge_activation_costs_the_rest_of_its_row_no_digits(matrix_units, tmp_path, shape):
    cases = Cases(0, "fp16")
    rows, weights = np.float16(cases.numbers.normal(size=(2, 70, 100)))
    weights[:, 0] = 0
    x, factors = cases.array(rows)[0], cases.array([60000] + [1] * 99)[0]
    for _ in range(3):
        x = cases.binary("mul", x, factors)
    cases.expect(cases.op("linear", [70, 70], x=x, weight=cases.stored(weights)), np.float64(rows) @ weights.T)
    path, env = cases.write(tmp_path), {"MILRUN_GPU_MATRIX": shape}
    np.savez(inputs := tmp_path / "in.npz", **cases.inputs)
    run(MILRUN, "run", path, "-i", inputs, "--device", matrix_units, "-o", tmp_path / "out", env=env)
    assert "gemm_matrix" in {step.get("method") for step in gpus.bench(path, matrix_units, env=env)["steps"]}
    ((name, exact),) = cases.expected.items()
    np.testing.assert_allclose(np.load(tmp_path / f"out/{name}.npy"), exact, 0, 1e-4)


def test_int8_is_auto(matrix_units, tmp_path):
    """`auto` keeps the matmul before a logarithm in fp32."""
    path = write_program(tmp_path, """
    func main<ios18>(tensor<fp16, [32, 32]> x) {
        tensor<fp16, [32, 32]> bins = matmul(x = x, y = x);
        tensor<fp16, [32, 32]> y = log(x = bins);
    } -> (y);""")  # fmt: skip
    report = gpus.bench(path, matrix_units, "--precision=int8", env={"MILRUN_GPU_MATRIX": "1"})
    assert [step["method"] for step in report["steps"] if step["name"] == "bins"] == ["gemm"]


def test_the_kernels_keep_fp16_subnormals_on_a_device_that_can(request, gpu, tmp_path):
    """lavapipe cannot, so the layer's objection shows that the mode was added. Without the layer, the kernel runs."""
    if request.config.getoption("gpu"):
        pytest.skip("a real device runs without the layer")
    env = gpus.mock_environment("SUBNORMALS")
    path = write_program(tmp_path, all_of("exp", "x = x", "fp16", 4))
    printed = run(MILRUN, "bench", path, "--device", gpu, env=env, status=-signal.SIGTRAP)
    assert "DenormPreserve" in printed
    code = "import sys, gpu_agreement; gpu_agreement.agree_on_random_inputs(*sys.argv[1:])"
    gpus.check_in_another_process(code, path, gpu, env=env | gpus.WITHOUT_LAYER)


def average_pool(*sizes):
    return f'avg_pool(x = x, kernel_sizes = tensor<int32, [{len(sizes)}]>({list(sizes)}), pad_type = string("valid"))'


@pytest.mark.parametrize(
    ("shape", "result", "op"), [([2000000], [], "reduce_mean(x = x)"), ([1, 1, 30000], [1, 1, 1], average_pool(30000))]
)
def test_a_long_sum_of_equal_terms_keeps_its_digits(gpu, tmp_path, shape, result, op):
    text = f"func main<ios18>(tensor<fp32, {shape}> x) {{ tensor<fp32, {result}> y = {op}; }} -> (y);"
    path = write_program(tmp_path, text)
    assert {step["device"] for step in gpus.bench(path, gpu)["steps"]} == {gpu}
    got = milrun.Model(path, device=gpu).predict({"x": np.full(shape, 0.1, np.float32)})["y"]
    np.testing.assert_allclose(got, 0.1, 1e-5)


def test_a_large_mean_costs_a_norm_no_digits(gpu, tmp_path):
    path = write_program(tmp_path, all_of("layer_norm", "x = x", "fp32", 4096))
    x = np.float32(np.random.default_rng(0).normal(1000, 1, 4096))
    got, wide = milrun.Model(path, device=gpu).predict({"x": x, "y": x})["layer_norm_y"], x.astype(np.float64)
    np.testing.assert_allclose(got, (wide - wide.mean()) / np.sqrt(wide.var() + 1e-5), 0, 2e-6)


LONG = {
    "sum": ("[3000000]", "[]", "reduce_sum(x = x)", lambda x: x.sum()),
    "sum past a thread's limit": ("[20000000]", "[]", "reduce_sum(x = x)", lambda x: x.sum()),
    "dot product": ("[2, 3000000]", "[2, 2]", "matmul(x = x, y = x, transpose_y = bool(true))", lambda x: x @ x.T),
    "pool": ("[1, 1, 300, 300]", "[1, 1, 1, 1]", average_pool(300, 300), lambda x: x.mean()),
    "more groups than a dispatch has": ("[17000000]", "[17000000]", "add(x = x, y = x)", lambda x: 2 * x),
}  # fmt: skip


@pytest.mark.parametrize("name", LONG)
def test_long_work_is_not_cut_short(gpu, tmp_path, name):
    shape, result, op, function = LONG[name]
    text = f"func main<ios18>(tensor<fp32, {shape}> x) {{ tensor<fp32, {result}> y = {op}; }} -> (y);"
    x = np.random.default_rng(0).random(json.loads(shape), np.float32)
    got = milrun.Model(write_program(tmp_path, text), device=gpu).predict({"x": x})["y"]
    np.testing.assert_allclose(got, function(x.astype(np.float64)), 1e-4)
