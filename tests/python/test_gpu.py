"""Whole programs on the GPU back end keep the precision promise, and agree with the CPU."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpus
import milrun
from fuzzing.briefs import Brief, lines_of, op_lines
from fuzzing.model_seeds import written_programs
from gpu_kernels import Cases
from random_programs import generate, generate_image
from small_models import GENERATORS
from support import MILRUN, ROOT, run, run_python, write_program
from test_gpu_models import check_reference_case
from test_random_programs import check_nan, check_optimised, check_seeds
from test_small_models import TYPED_FP16, promised_db, results_of, snr_db


def in_another_process(code, *arguments, env):
    """A process opens its device once, so other settings need another process."""
    return run_python(code, *arguments, env=env, cwd=ROOT / "tests/python")


@pytest.mark.parametrize("precision", ["auto", "fp32"])
@pytest.mark.parametrize("name", GENERATORS)
def test_each_call_keeps_the_promise(small_model, gpu, name, precision):
    for call, result in results_of(small_model(name), device=gpu, precision=precision):
        assert snr_db(call, result) >= promised_db(name, precision, call)


@pytest.mark.parametrize("name", ["conformer", "qwen"])
def test_fp16_mode_loses_what_numpy_loses_in_fp16(small_model, gpu, name):
    for call, result in results_of(small_model(name), device=gpu, precision="fp16"):
        assert snr_db(call, result) == pytest.approx(snr_db(call, call.in_fp16), abs=3)


@pytest.mark.parametrize("name", sorted(set(TYPED_FP16) - {"parakeet-general"}))
def test_matrix_units_keep_the_promise(small_model, matrix_units, name, tmp_path):
    model, env = small_model(name), {"MILRUN_GPU_MATRIX": "1"}
    call = model.calls[0]
    np.savez(tmp_path / "in.npz", **call.inputs)
    options = ["--function", call.function.name, "-i", tmp_path / "in.npz"]
    run(MILRUN, "run", model.path, *options, "--device", matrix_units, "-o", tmp_path / "out", env=env)
    (result,) = (tmp_path / "out").glob("*.npy")
    assert snr_db(call, np.load(result)) >= promised_db(name, "auto", call)
    report = gpus.bench(model.path, matrix_units, *options, env=env)
    assert report["device_share"] >= 0.99
    assert {"gemm_matrix", "attention_matrix"} <= {
        kernel for step in report["steps"] for kernel in step.get("method", "").split("+")
    }


@pytest.mark.parametrize("name", ["conformer-int8", "byt5-decoder"])
def test_a_small_reference_program(gpu, reference_case, name, tmp_path):
    check_reference_case(gpu, reference_case(name), {}, tmp_path)


@pytest.mark.parametrize(
    ("generate", "check"),
    [
        pytest.param(generate, check_optimised, id="as the CPU"),
        pytest.param(generate, check_nan, id="NaN as the CPU"),
        pytest.param(generate_image, check_optimised, id="images as the CPU"),
        pytest.param(generate_image, check_nan, id="NaN in images as the CPU"),
    ],
)
def test_random_programs(request, gpu, generate, check, tmp_path):
    check_seeds(generate, check, range(request.config.getoption("programs") // 6), tmp_path, device=gpu)


def test_matrix_units_keep_each_channel_as_accurate_as_fp16(request, matrix_units, tmp_path):
    code = """
        import pathlib, sys, test_random_programs as t
        t.check_seeds(t.generate_hard, t.check_each_channel, range(int(sys.argv[1])), pathlib.Path(sys.argv[2]), device=sys.argv[3])
        print("checked")
    """
    count = request.config.getoption("programs") // 15
    assert in_another_process(code, count, tmp_path, matrix_units, env={"MILRUN_GPU_MATRIX": "1"}) == "checked\n"


def agree_on_random_inputs(path, gpu, **options):
    def results(device):
        model = milrun.Model(path, device=device, **({"precision": "fp32"} if device == "cpu" else {}) | options)
        numbers, state = np.random.default_rng(0), model.make_state()
        inputs = {
            name: numbers.normal(size=feature.shape)
            if feature.dtype.startswith("fp")
            else np.ones(feature.shape, np.int32)
            for name, feature in model.inputs.items()
        }
        return model.predict(inputs, state) | {name: state.read(name) for name in state.names}

    got = results(gpu)
    for name, expected in results("cpu").items():
        if isinstance(expected, np.ndarray):
            np.testing.assert_allclose(
                got[name].astype(float), expected.astype(float), 2e-3, 1e-4, err_msg=f"{name}, {options}"
            )
        else:
            assert got[name] == (pytest.approx(expected, 2e-3) if isinstance(expected, dict) else expected)


def test_every_op_agrees_with_the_cpu(gpu, tmp_path):
    for line in [*op_lines(), *lines_of("stored.txt")]:
        Brief(line).settled(tmp_path)
        for options in ({}, {"precision": "fp16"}):
            try:
                agree_on_random_inputs(tmp_path / "model.mil", gpu, **options)
            except (AssertionError, milrun.Error) as error:
                pytest.fail(f"{line}: {error}")


@pytest.mark.parametrize("number", range(len(written_programs())))
def test_loops_branches_and_lists_agree_with_the_cpu(gpu, tmp_path, number):
    (tmp_path / "model.mil").write_text(written_programs()[number])
    agree_on_random_inputs(tmp_path / "model.mil", gpu)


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
        np.testing.assert_allclose(got[name], expected[name], 3e-5, 1e-35, err_msg=name)


def test_integer_ops_are_exact(gpu, tmp_path):
    values = [0, 1, -1, 2, -3, 7, 31, 46341, 2**31 - 1, -(2**31)]
    x, y = np.int32(np.reshape(np.meshgrid(values, values), (2, -1)))
    path = write_program(tmp_path, all_of(BINARY, "x = x, y = y", "int32", len(x)))
    got, expected = (milrun.Model(path, device=device).predict({"x": x, "y": y}) for device in (gpu, "cpu"))
    np.testing.assert_equal(dict(got), dict(expected))


def test_matrix_units_do_not_overflow_beyond_fp16(matrix_units, tmp_path):
    """One row of each operand is huge. The other rows must keep their digits, so one scale for a tensor would not do."""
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


LONG = {
    "sum": ("[3000000]", "[]", "reduce_sum(x = x)", lambda x: x.sum()),
    "sum past a thread's limit": ("[20000000]", "[]", "reduce_sum(x = x)", lambda x: x.sum()),
    "dot product": ("[2, 3000000]", "[2, 2]", "matmul(x = x, y = x, transpose_y = bool(true))", lambda x: x @ x.T),
    "pool": ("[1, 1, 300, 300]", "[1, 1, 1, 1]", 'avg_pool(x = x, kernel_sizes = tensor<int32, [2]>([300, 300]), pad_type = string("valid"))', lambda x: x.mean()),
    "more groups than a dispatch has": ("[17000000]", "[17000000]", "add(x = x, y = x)", lambda x: 2 * x),
}  # fmt: skip


@pytest.mark.parametrize("name", LONG)
def test_long_work_is_not_cut_short(gpu, tmp_path, name):
    shape, result, op, function = LONG[name]
    text = f"func main<ios18>(tensor<fp32, {shape}> x) {{ tensor<fp32, {result}> y = {op}; }} -> (y);"
    x = np.random.default_rng(0).random(json.loads(shape), np.float32)
    got = milrun.Model(write_program(tmp_path, text), device=gpu).predict({"x": x})["y"]
    np.testing.assert_allclose(got, function(x.astype(np.float64)), 1e-4)


def test_attention_over_a_long_sequence(gpu, tmp_path):
    path = write_program(tmp_path, """
    func main<ios18>(tensor<fp32, [130, 1, 8]> q, tensor<fp32, [1, 20000, 8]> k) {
        tensor<fp32, [130, 20000, 8]> all = tile(x = k, reps = tensor<int32, [3]>([130, 1, 1]));
        tensor<fp32, [130, 1, 8]> y = scaled_dot_product_attention(query = q, key = all, value = all);
    } -> (y);""")  # fmt: skip
    agree_on_random_inputs(path, gpu)


MIXED = """
func main<ios18>(tensor<fp32, [64, 64]> x) {
    tensor<fp32, [64, 64]> squared = matmul(x = x, y = x);
    tensor<fp32, [64, 64]> sums = cumsum(x = squared, axis = int32(1));
    tensor<int32, [64, 64]> whole = cast(x = sums, dtype = string("int32"));
    tensor<int32, [64, 64]> y = matmul(x = whole, y = whole);
} -> (y);
"""


def test_the_profile_names_each_step_on_the_cpu_and_why(gpu, tmp_path):
    path = write_program(tmp_path, MIXED)
    report = gpus.bench(path, gpu)
    steps = {step["name"]: step for step in report["steps"]}
    assert {name: (step["device"], step.get("reason")) for name, step in steps.items()} == {
        "squared": (gpu, None),
        "sums": ("cpu", "it has no GPU kernel"),
        "whole": (gpu, None),
        "y": ("cpu", "it multiplies integers"),
    }
    assert report["device"] == gpu
    assert report["device_share"] == pytest.approx(0.5)
    assert steps["squared"]["ms"] > 0
    assert report["device_memory_mb"] > 0
    text = run(MILRUN, "bench", path, "--device", gpu, "--runs=1", "--profile")
    assert "50.0% of the FLOPs" in text
    assert [line.split()[:3] for line in text.split("why it stayed on the CPU\n")[1].splitlines()] == [
        ["5", "cumsum", "sums"],
        ["7", "matmul", "y"],
    ]
    on_cpu = gpus.bench(path, "cpu")
    assert (on_cpu["device"], on_cpu["device_share"], on_cpu["device_memory_mb"]) == ("cpu", 0, 0)


def test_weights_stay_compressed_on_the_device(gpu, tmp_path):
    cases = Cases(0, "fp16")
    indices = cases.packed(cases.numbers.integers(0, 4, (4096, 4096), np.uint8), "uint2")
    weight = cases.op("constexpr_lut_to_dense", indices.shape, indices=indices, lut=cases.weight([1, 1, 4, 1]))
    cases.outputs = [cases.op("linear", [1, 4096], x=cases.input([1, 4096]), weight=weight)]
    # The indices take 4 MB, and small arrays share a block of 8 MB. In fp16 the weight would take 32 MB.
    assert gpus.bench(cases.write(tmp_path), gpu)["device_memory_mb"] < 13


def test_an_index_out_of_range_gives_the_error_that_the_cpu_gives(gpu, tmp_path):
    path = write_program(tmp_path, """
    func main<ios18>(tensor<fp32, [5, 3]> x, tensor<int32, [2]> i) {
        tensor<fp32, [2, 3]> rows = gather(x = x, indices = i);
        tensor<fp32, [2, 3]> y = exp(x = rows);
    } -> (y);""")  # fmt: skip
    models, x = [milrun.Model(path, device=device) for device in (gpu, "cpu")], np.ones((5, 3))
    for index in (5, -1, 2**31 - 1):
        messages = set()
        for model in models:
            with pytest.raises(milrun.InputError, match=f"gather 'rows': index {index} is out of range") as error:
                model.predict({"x": x, "i": np.int32([0, index])})
            messages.add(str(error.value))
        assert len(messages) == 1
    np.testing.assert_allclose(models[0].predict({"x": x, "i": np.int32([0, 4])})["y"], np.e, 1e-6)


def test_many_threads_call_one_model(small_model, gpu):
    model = small_model("qwen")
    shared, start = milrun.Model(model.path, device=gpu), threading.Barrier(4)

    def generate_all(_):
        state = shared.make_state()
        start.wait()
        return [dict(shared.predict(call.inputs, state)) for call in model.calls]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(generate_all, range(4)))
    for call, result in zip(model.calls, results[0], strict=True):
        assert snr_db(call, next(iter(result.values()))) >= promised_db("qwen", "auto", call)
    np.testing.assert_equal(results[1:], results[:-1])


REORDERED = """
    import pathlib, sys, test_random_programs as t
    for generate in (t.generate, t.generate_image):
        (folder := pathlib.Path(sys.argv[1], generate.__name__)).mkdir()
        t.check_seeds(generate, t.check_optimised, range(int(sys.argv[2])), folder, device=sys.argv[3])
    print("checked")
"""


def test_dispatches_between_two_barriers_may_run_in_any_order(request, gpu, tmp_path):
    """lavapipe runs them in order, which would hide a range that a launch fails to declare."""
    count = request.config.getoption("programs") // 6
    assert in_another_process(REORDERED, tmp_path, count, gpu, env=gpus.mock_environment("REVERSE")) == "checked\n"


def test_without_the_barriers_that_order_gives_wrong_results(gpu, tmp_path):
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        in_another_process(REORDERED, tmp_path, 3, gpu, env=gpus.mock_environment("REVERSE", "NO_BARRIERS"))
