"""The GPU benchmark: its PyTorch peer computes the right function in the right calls, and its checks can fail."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest

import milrun
from bench.gpu import __main__ as benchmark
from bench.gpu import measure
from bench.gpu.accuracy import snr_db
from bench.gpu.cases import Case
from bench.gpu.command import CommandError, Milrun, output_of
from bench.gpu.measure import Peer, Result, check_milrun, time_peer
from bench.gpu.report import floor, goals, row
from scripts.trained.case import load_calls, save_calls
from small_models.program import Function, ProgramWriter
from support import MILRUN

pytestmark = pytest.mark.torch


@pytest.fixture
def torch():
    import torch

    with torch.inference_mode():
        yield torch


def translated(torch, model, function, inputs, device="cpu", dtype="float32"):
    from bench.gpu.translator import translate

    return translate(model, function, inputs, device, getattr(torch, dtype))


def predict(torch, module, inputs):
    outputs = module.call(*(torch.from_numpy(inputs[name]) for name in module.inputs))
    return {name: output.float().numpy() for name, output in zip(module.outputs, outputs, strict=True)}


@pytest.mark.parametrize("name", ["conformer", "parakeet-general", "modernbert", "byt5", "qwen"])
def test_the_peer_agrees_with_milrun(torch, small_model, name):
    """Calls of the same shapes share one translation and its state, and it is made from other inputs than theirs."""
    model, modules = small_model(name), {}
    first = milrun.Model(model.path, model.calls[0].function.name, precision="fp32")
    state = first.make_state() if first.states else None
    for call in model.calls:
        if (shapes := str([array.shape for array in call.inputs.values()])) not in modules:
            zeros = {name: np.zeros_like(array) for name, array in call.inputs.items()}
            modules[shapes] = translated(torch, model.path, call.function.name, zeros)
        ((output, expected),) = first.with_function(call.function.name).predict(call.inputs, state).items()
        got = predict(torch, modules[shapes], call.inputs)[output]
        assert snr_db({output: expected[call.read]}, {output: got[call.read]}) > 60


def test_a_mask_of_the_lowest_fp32_number_works_in_fp16(torch, small_model):
    model = small_model("byt5")
    call = model.calls[0]
    module = translated(torch, model.path, "main", call.inputs, dtype="float16")
    assert 45 < snr_db({"logits": call.exact}, predict(torch, module, call.inputs)) < 80


def calls_of(torch, model, function, inputs):
    """Counts PyTorch's calls on its device `meta`, which has no values, and so refuses a copy to the host."""
    module, counts = translated(torch, model, function, inputs, "meta", "float16"), Counter()

    class Counting(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            counts[function.__name__] += 1
            assert all(value.is_meta for value in args if isinstance(value, torch.Tensor))
            return function(*args, **kwargs or {})

    tensors = [torch.from_numpy(inputs[name]).to("meta") for name in module.inputs]
    with Counting():
        module.call(*tensors)
    return counts


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("parakeet-general", {"scaled_dot_product_attention": 2, "glu": 2, "matmul": 2}),
        ("modernbert", {"scaled_dot_product_attention": 3, "matmul": 0, "where": 0}),
        ("byt5", {"scaled_dot_product_attention": 4, "rms_norm": 7, "__getitem__": 1, "log": 0}),
        ("qwen", {"scaled_dot_product_attention": 2, "rms_norm": 8, "index_copy_": 4, "matmul": 0}),
    ],
)
def test_the_peer_makes_the_calls_that_a_module_would(torch, small_model, name, expected):
    model = small_model(name)
    counts = calls_of(torch, model.path, model.calls[0].function.name, model.calls[0].inputs)
    assert {call: counts[call] for call in expected} == expected


def whisperkit_layer(folder, monkeypatch):
    """Attention with channels first, whose every projection is a palette plus sparse outliers."""
    from small_models.reference import OPS

    f, width, rows = Function(), 32, 10
    shape = [width, width, 1, 1]
    # The writer takes only each result's shape from these. milrun gives the right values.
    for kind in ("constexpr_lut_to_dense", "constexpr_sparse_to_dense"):
        monkeypatch.setitem(OPS, kind, lambda **_: np.ones(shape))
    monkeypatch.setitem(OPS, "batch_norm", lambda x, **_: x)
    monkeypatch.setitem(OPS, "layer_norm", lambda x, **_: x)

    def project(x):
        is_outlier = f.random.random(width * width) < 0.05
        stored = {
            "constexpr_lut_to_dense": {
                "indices": f.constant(f.random.integers(256, size=width * width // 2), "uint8"),
                "lut": f.random.normal(0, 0.2, 16),
            },
            "constexpr_sparse_to_dense": {
                "mask": f.constant(np.packbits(is_outlier, bitorder="little"), "uint8"),
                "nonzero_data": f.random.normal(0, 0.5, is_outlier.sum()),
            },
        }
        geometry = {"strides": [1, 1], "pad_type": "custom", "pad": [0] * 4, "groups": 1}
        weights = [f.op(kind, shape=f.constant(shape, "uint32"), **operands) for kind, operands in stored.items()]
        palette, outliers = (x.apply("conv", weight=w, bias=f.random.normal(size=width), **geometry) for w in weights)
        return palette + outliers

    x = f.input("x", "fp16", (1, width, 1, rows)).apply("layer_norm", axes=[1], epsilon=1e-5)
    statistics = {name: f.random.uniform(0.5, 1.5, width) for name in ("mean", "variance", "gamma", "beta")}
    x = x.apply("batch_norm", epsilon=1e-5, **statistics)
    query, key, value = (project(x).reshape(1, 2, 16, rows) for _ in range(3))
    weights = (query * 0.125).apply("matmul", y=key, transpose_x=True, transpose_y=False).apply("softmax", axis=3)
    mixed = value.apply("matmul", y=weights, transpose_x=False, transpose_y=True)
    f.output("y", project(mixed.reshape(1, width, 1, rows)))
    ProgramWriter("ios16").write([f], folder)
    return {"x": np.float16(f.random.normal(size=(1, width, 1, rows)))}


def test_a_whisperkit_layer_becomes_an_ordinary_one(torch, tmp_path, monkeypatch):
    inputs = whisperkit_layer(model := tmp_path / "model.mlmodelc", monkeypatch)
    expected = milrun.Model(model, precision="fp32").predict(inputs)
    assert snr_db(expected, predict(torch, translated(torch, model, "main", inputs), inputs)) > 60
    counts = calls_of(torch, model, "main", inputs)
    assert (counts["layer_norm"], counts["linear"], counts["scaled_dot_product_attention"]) == (1, 4, 1)
    assert counts["add"] == counts["mul"] == 0


def test_a_call_may_not_read_a_value_on_the_host(torch):
    from bench.gpu.recorder import Recorder

    with Recorder([x := torch.ones(2)], []), pytest.raises(NotImplementedError, match="item"):
        x.sum().item()


@pytest.fixture
def case(small_model, tmp_path):
    """The small Conformer, in the place of the reference program."""
    model, folder = small_model("conformer"), tmp_path / "conformer-int8"
    shutil.copytree(model.path, folder / "model.mlmodelc")
    save_calls(folder, [(call.inputs, {"enc_3d_output": call.exact}) for call in model.calls])
    fp16_db = [snr_db({"y": call.exact}, {"y": call.in_fp16}) for call in model.calls]
    (folder / "case.json").write_text(json.dumps({"function": "main", "fp16_snr_db": fp16_db}))
    return Case.load(folder)


def spoil(case, call, factor):
    np.save(
        case.folder / f"expected/{call}/enc_3d_output.npy", factor * load_calls(case.folder)[call][1]["enc_3d_output"]
    )


def run_benchmark(case):
    file = case.folder / "figures.json"
    options = [f"--milrun={MILRUN}", f"--cases={case.folder.parent}", f"--only={case.name}", f"--json={file}"]
    status = benchmark.main([*options, "--device=cpu", "--torch-device=cpu", "--seconds=0"])
    return status, json.loads(file.read_text())["programs"][case.name]


def test_right_results_are_timed(case, capsys):
    status, figures = run_benchmark(case)
    assert (status, figures["failures"], len(figures["calls"])) == (0, [], 2)
    assert figures["milrun"]["median_ms"] > 0 < figures["eager"]["median_ms"]
    assert f"| {figures['eager']['snr_db']:.1f} dB | not judged |" in capsys.readouterr().out


def test_wrong_results_fail_and_get_no_time(case, capsys):
    spoil(case, 0, 1.02)
    status, figures = run_benchmark(case)
    assert status == 1
    assert "median_ms" not in figures["milrun"] | figures["eager"]
    printed = capsys.readouterr().out
    assert "error: conformer-int8: milrun's call 0 has 34." in printed
    assert "error: conformer-int8: PyTorch's eager result has 34." in printed


def test_a_call_that_is_not_timed_is_checked_too(case):
    spoil(case, 1, 1.005)
    check_milrun(Milrun(MILRUN, "cpu"), case, result := Result())
    assert [failure[:23] for failure in result.failures] == ["milrun's call 1 has 46."]


def test_work_that_stays_on_the_cpu_fails(case):
    class FallingBack(Milrun):
        def run(self, *arguments):
            return Milrun(self.path, "cpu").run(*arguments)

        def bench(self, *arguments):
            return Milrun(self.path, "cpu").bench(*arguments)

    check_milrun(FallingBack(MILRUN, "gpu"), case, result := Result())
    assert result.failures == [f"milrun's call {call} ran only 0.0% of its FLOPs on the device" for call in (0, 1)]


@pytest.mark.parametrize(
    "got", [{}, {"y": np.ones((1, 2))}, {"y": np.array([1, np.nan])}, {"y": np.array([1, np.inf])}]
)
def test_an_unusable_result_is_not_accurate(got):
    assert snr_db({"y": np.ones(2)}, got) < 0


def test_a_process_that_hangs_is_ended():
    with pytest.raises(CommandError, match=r"took over 0\.1 s"):
        output_of("sleep", "600", timeout=0.1)


def test_a_failed_capture_is_only_reported(case, monkeypatch):
    def fail_after_eager_calls(*words, timeout):
        raise CommandError("the capture was invalidated", json.dumps({"median_ms": 2.0, "snr_db": 60}))

    monkeypatch.setattr(measure, "output_of", fail_after_eager_calls)
    time_peer(Peer("cuda", "float16"), case, result := Result(), 0)
    assert not result.failures
    assert row(case.name, result)[2:4] == ["2 ms", "capture failed"]


@pytest.mark.parametrize(
    ("ms", "mb", "verdicts"),
    [
        (4, 300, ("holds", "5 ms met, graph met")),
        (9, 300, ("holds", "5 ms missed, graph missed")),
        (11, 300, ("missed: slower", "5 ms missed, graph missed")),
        (5.5, 1200, ("missed: no less memory", "5 ms missed, graph met")),
    ],
)
def test_the_floor_and_the_goals(ms, mb, verdicts):
    eager = {"median_ms": 10, "device_memory_mb": 1200}
    result = Result(milrun={"median_ms": ms, "device_memory_mb": mb}, eager=eager, graph={"median_ms": 6})
    assert (floor(result), goals("parakeet-lut2", result)) == verdicts
