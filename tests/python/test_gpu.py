"""Whole programs on the GPU back end keep the precision promise, and agree with the CPU."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpus
import milrun
from fuzzing.model_seeds import written_programs
from gpu_agreement import agree_on_random_inputs
from gpu_kernels import Cases
from random_programs import generate, generate_image
from small_models import GENERATORS
from support import MILRUN, run, write_program
from test_gpu_models import check_reference_case
from test_random_programs import check_nan, check_optimised, check_seeds
from test_small_models import TYPED_FP16, promised_db, results_of, snr_db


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
        seeds, folder = range(int(sys.argv[1])), pathlib.Path(sys.argv[2])
        t.check_seeds(t.generate_hard, t.check_each_channel, seeds, folder, device=sys.argv[3])
    """
    count = request.config.getoption("programs") // 15
    gpus.check_in_another_process(code, count, tmp_path, matrix_units, env={"MILRUN_GPU_MATRIX": "1"})


def test_every_op_agrees_with_the_cpu_with_its_dispatches_in_reverse(gpu, tmp_path):
    code = "import sys, gpu_agreement; gpu_agreement.check_every_op(*sys.argv[1:])"
    gpus.check_in_another_process(code, tmp_path, gpu, env=gpus.mock_environment("REVERSE"))


@pytest.mark.parametrize("number", range(len(written_programs())))
def test_loops_branches_and_lists_agree_with_the_cpu(gpu, tmp_path, number):
    (tmp_path / "model.mil").write_text(written_programs()[number])
    agree_on_random_inputs(tmp_path / "model.mil", gpu)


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


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_weights_stay_compressed_on_the_device(gpu, tmp_path, precision):
    cases = Cases(0, "fp16")
    indices = cases.packed(cases.numbers.integers(0, 4, (4096, 4096), np.uint8), "uint2")
    weight = cases.op("constexpr_lut_to_dense", indices.shape, indices=indices, lut=cases.weight([1, 1, 4, 1]))
    weight = cases.op("constexpr_blockwise_shift_scale", indices.shape, data=weight, scale=cases.weight([4096, 1]))
    cases.outputs = [cases.op("linear", [1, 4096], x=cases.input([1, 4096]), weight=weight)]
    # The indices take 4 MB, and small arrays share a block of 8 MB. In fp16 the weight would take 32 MB.
    assert gpus.bench(cases.write(tmp_path), gpu, "--precision", precision)["device_memory_mb"] < 13


@pytest.mark.parametrize(("rows", "depth"), [(1, 8), (1, 3), (20, 8), (20, 1024)])
def test_fp16_mode_rounds_each_dequantized_weight(gpu, tmp_path, rows, depth):
    """127 times the scale rounds by 1/32 in fp16, which shows once the bias has taken the rest away."""
    path = write_program(tmp_path, f"""
    func main<ios18>(tensor<fp16, [{rows}, {depth}]> x) {{
        tensor<fp16, [1, {depth}]> w = constexpr_blockwise_shift_scale(
            data = tensor<int8, [1, {depth}]>({[[127] * depth]}), scale = tensor<fp16, [1, 1]>([[0x1.08p0]]));
        tensor<fp16, [{rows}, 1]> y = linear(x = x, weight = w, bias = tensor<fp16, [1]>([-130]));
    }} -> (y);""")  # fmt: skip
    x = np.eye(depth)[np.arange(rows) % depth]
    for precision, weight in (("fp32", 127 * 33 / 32), ("fp16", 131)):
        got = milrun.Model(path, device=gpu, precision=precision).predict({"x": x})["y"]
        np.testing.assert_array_equal(got, weight - 130)


def test_a_slice_of_a_state_may_walk_backwards(gpu, tmp_path):
    path = write_program(tmp_path, """
    func main<ios18>(state<tensor<fp16, [4, 3]>> s, tensor<fp16, [2, 3]> x) {
        tensor<fp16, [4, 3]> all = read_state(input = s);
        tensor<fp16, [2, 3]> some = slice_by_index(x = all, begin = tensor<int32, [2]>([3, 0]),
            end = tensor<int32, [2]>([0, 3]), stride = tensor<int32, [2]>([-2, 1]));
        tensor<fp16, [2, 3]> y = add(x = some, y = x);
    } -> (y);""")  # fmt: skip
    model, rows = milrun.Model(path, device=gpu), np.arange(12).reshape(4, 3)
    (state := model.make_state()).write("s", rows)
    np.testing.assert_array_equal(model.predict({"x": np.ones((2, 3))}, state)["y"], rows[3:0:-2] + 1)


def test_a_mask_from_a_bound_input_is_applied(gpu, tmp_path):
    path = write_program(tmp_path, """
    func main<ios18>(tensor<fp32, [5]> limits, tensor<fp32, [5]> x) {
        tensor<bool, [5]> mask = greater(x = limits, y = fp32(0));
        tensor<fp32, [5]> y = select(cond = mask, a = x, b = fp32(-1));
    } -> (y);""")  # fmt: skip
    bound = milrun.Model(path, device=gpu).with_bound_inputs({"limits": [1, 0, 0, 1, 1]})
    assert bound.predict({"x": [1, 2, 3, 4, 5]})["y"].tolist() == [1, -1, -1, 4, 5]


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
"""


def test_dispatches_between_two_barriers_may_run_in_any_order(request, gpu, tmp_path):
    """lavapipe runs them in order, which would hide a range that a launch fails to declare."""
    count = request.config.getoption("programs") // 6
    gpus.check_in_another_process(REORDERED, tmp_path, count, gpu, env=gpus.mock_environment("REVERSE"))


def test_without_the_barriers_that_order_gives_wrong_results(gpu, tmp_path):
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        gpus.check_in_another_process(REORDERED, tmp_path, 3, gpu, env=gpus.mock_environment("REVERSE", "NO_BARRIERS"))
