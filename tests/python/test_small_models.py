"""The promise of each precision, on generated models in the forms of the five reference programs.

test_cases.py holds the reference programs themselves to it, where they are at hand.
"""

import json
from collections import Counter

import numpy as np
import pytest

import milrun
from small_models import GENERATORS
from support import MILRUN, run

TYPED_FP16 = [name for name in GENERATORS if name != "byt5"]
MODES = {"auto": {}, "fp32": {"precision": "fp32"}, "unoptimized": {"optimize": False}}


def results_of(model, unread=lambda call: None, **options):
    """Makes the model's calls in order, with one state."""
    first = milrun.Model(model.path, model.calls[0].function.name, **options)
    state = first.make_state() if first.states else None
    for call in model.calls:
        (result,) = first.with_function(call.function.name).predict(call.inputs, state, unread=unread(call)).values()
        assert result.shape == call.exact.shape
        yield call, result


def snr_db(call, result):
    exact = call.exact[call.read]
    return 10 * np.log10(np.square(exact).sum() / np.square(result[call.read] - exact).sum())


def promised_db(name, mode, call):
    if name not in TYPED_FP16:
        return 90
    return snr_db(call, call.in_fp16) - 3 if mode == "auto" else 60


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", GENERATORS)
def test_each_call_keeps_the_promise(small_model, name, mode):
    for call, result in results_of(small_model(name), **MODES[mode]):
        assert snr_db(call, result) >= promised_db(name, mode, call)


@pytest.mark.parametrize("name", GENERATORS)
def test_coarser_arithmetic_would_break_the_promise(small_model, name):
    for call, result in results_of(small_model(name), precision="int8"):
        assert 15 < snr_db(call, result) < promised_db(name, "auto", call)


@pytest.mark.parametrize("name", TYPED_FP16)
def test_fp16_mode_loses_what_numpy_loses_in_fp16(small_model, name):
    for call, result in results_of(small_model(name), precision="fp16"):
        assert snr_db(call, result) == pytest.approx(snr_db(call, call.in_fp16), abs=3)


@pytest.mark.parametrize(("name", "axis"), [("conformer", 1), ("parakeet", 2), ("parakeet-general", 2), ("qwen", 1)])
def test_auto_keeps_the_promise_in_each_channel(small_model, name, axis):
    call, result = next(results_of(small_model(name)))
    noise, fp16_noise = (np.square(got - call.exact).sum(axis) for got in (result, call.in_fp16))
    assert 10 * np.log10(noise / fp16_noise).max() <= 3


def profile_of(model, folder):
    call = model.calls[0]
    np.savez(folder / "in.npz", **call.inputs)
    command = [MILRUN, "bench", model.path, "--function", call.function.name, "-i", folder / "in.npz", "--runs=1"]
    return json.loads(run(*command, "--profile", "--json"))["steps"]


@pytest.mark.parametrize(
    ("name", "fused"),
    [
        ("conformer", {"attention": 2, "relative_shift": 2}),
        ("parakeet", {"attention": 2, "relative_shift": 2}),
        ("modernbert", {"attention": 3, "rotary": 6}),
        ("byt5", {"attention": 4, "rms_norm": 7}),
        ("qwen", {"attention": 2, "rotary": 4, "rms_norm": 8, "add_to_state_slots": 4, "state_window": 4}),
    ],
)
def test_the_promise_is_tested_on_the_fused_kernels(small_model, name, fused, tmp_path):
    counts = Counter(step["op"] for step in profile_of(small_model(name), tmp_path))
    assert {op: counts[op] for op in fused} == fused
    assert not counts.keys() & {"softmax", "write_state"}


@pytest.mark.parametrize(
    ("name", "methods"),
    [
        ("conformer", {"gemm-int16": 17}),
        ("parakeet", {"ternary-lut": 20, "gemm-int16": 1}),
        ("parakeet-general", {"gemm-int16": 21}),
        ("modernbert", {"gemm-int16": 12, "gemv": 2}),
        ("byt5", {"gemm-fp32": 23}),
        ("qwen", {"gemm-int16": 14}),
    ],
)
def test_the_promise_is_tested_on_the_fast_matmuls(small_model, name, methods, tmp_path):
    steps = profile_of(small_model(name), tmp_path)
    assert Counter(step["method"] for step in steps if step["op"] in ("linear", "fused_linear")) == methods


def test_the_rows_that_a_mask_removes_are_skipped(small_model):
    """An id that is out of range is an error only in a row that is computed."""
    model = small_model("modernbert")
    call = model.calls[0]
    inputs = call.inputs | {"input_ids": np.where(call.inputs["attention_mask"], call.inputs["input_ids"], 9999)}
    result = milrun.Model(model.path, call.function.name).predict(inputs)["logits"]
    assert snr_db(call, result) >= promised_db("modernbert", "auto", call)
    with pytest.raises(milrun.Error, match="9999"):
        milrun.Model(model.path, call.function.name, optimize=False).predict(inputs)


def unread_frames(call):
    return {"encoder": np.s_[:, :, call.read[2].stop :]}


def unread_rows_and_spare_slots(call):
    caches = {state.name: np.s_[:, :, 897:] for state in call.function.states}
    return caches | {"hidden_state": np.s_[:, : call.read[1].start]}


@pytest.mark.parametrize(("name", "unread"), [("parakeet", unread_frames), ("qwen", unread_rows_and_spare_slots)])
def test_the_promise_holds_when_unread_rows_are_skipped(small_model, name, unread):
    for call, result in results_of(small_model(name), unread):
        assert snr_db(call, result) >= promised_db(name, "auto", call)
        result[call.read] = 0
        assert not result.any()


@pytest.mark.parametrize("name", GENERATORS)
def test_the_text_alone_runs_with_random_weights(small_model, name, tmp_path):
    model = small_model(name)
    (tmp_path / "model.mil").write_text((model.path / "model.mil").read_text())
    options = "--function", model.calls[0].function.name, "--random-weights", "--random-inputs"
    run(MILRUN, "run", tmp_path / "model.mil", *options, "-o", tmp_path / "out")
    (output,) = (tmp_path / "out").glob("*.npy")
    assert 0.01 < np.abs(np.load(output)).max() < 1000


@pytest.mark.parametrize("name", GENERATORS)
def test_check_finds_no_fault(small_model, name):
    model = small_model(name)
    call = model.calls[0]
    report = milrun.check(milrun.Model(model.path, call.function.name), call.inputs)
    assert not report.faults, report
    assert report.data["outputs"][0]["snr_db"] > 50
