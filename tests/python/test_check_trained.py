"""`check` and `compare` on trained models. Run with -s to see the figures."""

import json

import numpy as np
import pytest

import milrun
from scripts.trained.case import load_calls
from support import MILRUN, run

pytestmark = pytest.mark.trained


def check(folder, status):
    return json.loads(run(MILRUN, "check", folder / "model.mlpackage", "-i", folder / "in", "--json", status=status))


@pytest.mark.parametrize("name", ["minilm", "minilm-lut4", "minilm-int8", "resnet18", "vit-base"])
def test_sound_models_pass(converted, name):
    report = check(converted(name), status=0)
    print(f"{name}: {report['outputs'][0]['snr_db']:.1f} dB, headroom {report['least_headroom'][0]['headroom']:.0f}")
    assert {finding["severity"] for finding in report["findings"]} <= {"note"}


@pytest.mark.parametrize("part", ["encoder", "decoder"])
@pytest.mark.parametrize("size", ["small", "base"])
def test_t5_ranges_are_those_of_pytorch(converted, size, part):
    folder = converted(f"flan-t5-{size}") / part
    ranges, report = json.loads((folder / "ranges.json").read_text()), check(folder, status=3)
    linear = {row["scope"]: row for row in report["tensors"] if row["op"] == "linear"}
    squares = [row for row in report["tensors"] if row["op"] == "pow"]
    pairs = [(linear[name.replace(".", "_")], peak) for name, peak in ranges["linear"].items()]
    pairs += zip(squares, ranges["squares"].values(), strict=True)
    worst = max(abs(row["peak"] / peak - 1) for row, peak in pairs)
    beyond = {row["name"] for row, peak in pairs if peak > 65504}
    print(
        f"flan-t5-{size} {part}: {len(pairs)} peaks within {worst:.2%}; {len(beyond)} beyond fp16, up to",
        f"{max(peak for _, peak in pairs):.3g}",
    )
    assert worst < 0.01
    assert beyond == {row["name"] for row, _ in pairs if row["peak"] > 65504}
    assert {name.removesuffix("_cast_fp16") for name in beyond} <= set(report["keep_fp32"])
    overflows = [finding["name"] for finding in report["findings"] if finding["kind"] == "overflow"]
    assert overflows[0] == next(row["name"] for row in report["tensors"] if row["name"] in beyond)
    assert set(overflows) <= beyond


def test_the_remedy_mends_t5(converted):
    import torch

    from scripts.trained import t5

    folder = converted("flan-t5-small") / "encoder"
    ((inputs, expected),) = load_calls(folder)
    remedy = {}
    exec(check(folder, status=3)["op_selector"], remedy)
    with torch.no_grad():
        fixed = t5.to_core_ml(*t5.parts("small")["encoder"], compute_precision=remedy["compute_precision"])
    assert not milrun.check(fixed, inputs).faults
    snr_db = milrun.compare(expected, fixed, inputs, precision="fp16").snr_db["result"]
    print(f"flan-t5-small encoder, fixed: {snr_db:.1f} dB against PyTorch")
    assert snr_db > 40


def test_compare_shows_what_a_palette_costs(converted):
    plain, packed = (converted(name) / "model.mlpackage" for name in ("minilm", "minilm-lut4"))
    inputs = load_calls(converted("minilm"))[0][0]
    comparison = milrun.compare(plain, packed, inputs)
    layers = [row["layer"] for row in comparison.data["tensors"] if row["op"] == "linear"]
    assert len(layers) == 36
    assert all(round(layer["tested_bits"]) == 4 and 10 < layer["weights_snr_db"] < 25 for layer in layers)
    a, b = (milrun.Model(path, precision="fp32").predict(inputs)["embedding"] for path in (plain, packed))
    expected = 20 * np.log10(np.linalg.norm(a.astype(float)) / np.linalg.norm(a.astype(float) - b))
    assert comparison.snr_db["embedding"] == pytest.approx(expected, abs=0.05)
