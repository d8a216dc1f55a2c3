"""Real programs at full size on the GPU back end. Run with -s to see the figures.

On lavapipe they take about 20 minutes. Choose some with -k, or give a real device with --gpu.
"""

import json
import sys

import numpy as np
import pytest

import gpus
import milrun
from scripts.trained.case import creating
from scripts.wide.models import MODELS
from support import MILRUN, ROOT, run

pytestmark = pytest.mark.gpu_models
HOURS = 4 * 3600


@pytest.fixture(params=["plain", "matrix"])
def units(request):
    if request.param == "matrix":
        request.getfixturevalue("matrix_units")
    return {"MILRUN_GPU_MATRIX": str(int(request.param == "matrix"))}


def snr_db(got, exact):
    exact = exact.astype(np.float64)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.nan_to_num(10 * np.log10(np.square(exact).sum() / np.square(got - exact).sum()), nan=-np.inf)


def outputs_of(model, calls, folder, *options, env=None):
    """The calls share one state, in order."""
    folder.mkdir()
    is_stateful = any(
        function["states"] for function in json.loads(run(MILRUN, "inspect", model, "--json"))["functions"]
    )
    state = ["--state", folder / "state.npz"] if is_stateful else []
    for number, inputs in enumerate(calls):
        run(
            MILRUN,
            "run",
            model,
            "-i",
            inputs,
            "-o",
            out := folder / str(number),
            *state,
            *options,
            env=env,
            timeout=HOURS,
        )
        yield {file.stem: np.load(file) for file in sorted(out.glob("*.npy"))}


def check_share(gpu, model, inputs, *options):
    """Where a step runs does not depend on its values, so the mock spares the device the work."""
    share = gpus.bench(model, gpu, "-i", inputs, *options, env=gpus.mock_environment("NO_WORK"))["device_share"]
    print(f"device_share {share:.4f}")
    assert share >= 0.95


def check_reference_case(gpu, case, units, folder):
    summary = json.loads((case / "case.json").read_text())
    model, function = case / "model.mlmodelc", ["--function", summary["function"]]
    calls = [case / f"in/{number}" for number in range(summary["calls"])]
    check_share(gpu, model, calls[0], *function)
    for number, _ in enumerate(outputs_of(model, calls, folder / "gpu", *function, "--device", gpu, env=units)):
        compare = ROOT.parent / "shared/reference/compare.py"
        required = 90 if case.name == "byt5-decoder" else summary["fp16_snr_db"][number] - 3
        found = run(sys.executable, compare, case / f"expected/{number}", folder / f"gpu/{number}", required)
        print(f"call {number}: {found.strip()}, at least {required:.1f}")


def check_against_the_cpu(gpu, model, calls, units, folder):
    """The CPU gives the exact answer in fp32, and the yardstick in fp16. Returns the last exact outputs."""
    check_share(gpu, model, calls[0])
    runs = [
        outputs_of(model, calls, folder / "fp32", "--precision=fp32"),
        outputs_of(model, calls, folder / "fp16", "--precision=fp16"),
        outputs_of(model, calls, folder / "gpu", "--device", gpu, env=units),
    ]
    for number, (exact, fp16, got) in enumerate(zip(*runs, strict=True)):
        for name in exact:
            # Where fp16 overflows it promises nothing. Where it is exact by luck, one rounding is allowed.
            fp16_db = snr_db(fp16[name], exact[name])
            required = min(fp16_db - 3, 70) if fp16_db > 3 else 55
            found = min(snr_db(got[name], exact[name]), 200)
            print(f"call {number}, {name}: {found:.1f} dB, at least {required:.1f}")
            assert found >= required
    return exact


@pytest.mark.parametrize(
    "name", ["conformer-int8", "byt5-decoder", "qwen3-asr-decoder", "modernbert-nli", "parakeet-lut2"]
)
def test_reference_program(gpu, units, reference_case, name, tmp_path):
    check_reference_case(gpu, reference_case(name), units, tmp_path)


@pytest.mark.parametrize("name", ["smollm2", "smollm2-int4"])
def test_language_model(gpu, units, converted, name, tmp_path):
    folder = converted(name)
    check_against_the_cpu(
        gpu, folder / "model.mlpackage", [folder / f"in/{number}" for number in range(4)], units, tmp_path
    )


@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if model.kind != "Recurrent"])
def test_wide_model(request, gpu, units, name, tmp_path):
    folder = request.config.getoption("models") / "wide" / name
    check_against_the_cpu(gpu, folder / "model.mlpackage", [folder / "in/0"], units, tmp_path)


@pytest.mark.parametrize("size", ["tiny", "turbo"])
def test_whisperkit_bundle(request, gpu, units, shared, converted, size, tmp_path):
    """The tiny one gets trained weights, and the large one seeded noise. Each part gets what the one before gives."""
    bundle = (
        request.config.getoption("models").absolute()
        / {"tiny": "filled-whisperkit-tiny", "turbo": "noise-whisperkit-turbo"}[size]
    )
    if not bundle.exists():
        with creating(bundle) as partial:
            partial.rmdir()
            trained = [converted("whisper-tiny")] if size == "tiny" else []
            run(sys.executable, "-B", shared / "published/fill_weights.py", f"whisperkit-{size}", partial, *trained)
    known = {"audio": milrun.read_audio(shared / "corpus/silero-256ms-v6.2.1/02_pyannote_sample.wav")[:480_000]}
    for part in ("MelSpectrogram", "AudioEncoder", "TextDecoder"):
        model = bundle / f"{part}.mlmodelc"
        features = milrun.Model(model).inputs
        inputs = {name: known.get(name, np.zeros(feature.shape, np.int32)) for name, feature in features.items()}
        if part == "TextDecoder":
            inputs["input_ids"][:] = 50258
            inputs["kv_cache_update_mask"][:, 0] = 1
            inputs["decoder_key_padding_mask"][:, 1:] = -1e4
        (folder := tmp_path / part).mkdir()
        np.savez(folder / "in.npz", **inputs)
        known = check_against_the_cpu(gpu, model, [folder / "in.npz"], units, folder)
