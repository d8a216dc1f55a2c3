"""The five reference programs, with stand-in weights, meet the promise of each precision on every call."""

import json
import sys

import pytest

from support import MILRUN, run

SMALL = {"conformer-int8": ["conformer-int8"], "byt5-decoder": ["byt5-decoder"]}
LARGE = {
    "conformer-int8-seed1": ["conformer-int8", "--seed=1"],
    "conformer-int8-seed2": ["conformer-int8", "--seed=2"],
    "byt5-decoder-seed1": ["byt5-decoder", "--seed=1"],
    "byt5-decoder-seed2": ["byt5-decoder", "--seed=2"],
    "qwen3-asr-decoder": ["qwen3-asr-decoder"],
    "qwen3-asr-decoder-seed1": ["qwen3-asr-decoder", "--seed=1"],
    "parakeet-lut2": ["parakeet-lut2"],
    "parakeet-lut2-seed1": ["parakeet-lut2", "--seed=1"],
    "parakeet-general": ["parakeet-lut2", "--general-lut"],
    "modernbert-nli": ["modernbert-nli"],
    "modernbert-len192-seed1": ["modernbert-nli", "--function=len192", "--seed=1"],
    "modernbert-len224-seed2": ["modernbert-nli", "--function=len224", "--seed=2"],
}
MODES = {"auto": [], "fp32": ["--precision=fp32"], "unoptimized": ["--no-optimize"]}


def required_db(program, mode, fp16_db):
    if program == "byt5-decoder":  # It is typed fp32 throughout.
        return 90
    return fp16_db - 3 if mode == "auto" else 60


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", [*SMALL, *(pytest.param(name, marks=pytest.mark.large) for name in LARGE)])
def test_case(name, mode, shared, reference_case, tmp_path):
    program, *options = (SMALL | LARGE)[name]
    case = reference_case(name, program, *options)
    summary = json.loads((case / "case.json").read_text())
    command = [MILRUN, "run", case / "model.mlmodelc", "--function", summary["function"], *MODES[mode]]
    if program == "qwen3-asr-decoder":
        command += ["--state", tmp_path / "state.npz"]

    assert summary["calls"] == len(summary["fp16_snr_db"]) > 0
    for call, fp16_db in enumerate(summary["fp16_snr_db"]):
        run(*command, "-i", case / f"in/{call}", "-o", got := tmp_path / str(call))
        required = required_db(program, mode, fp16_db)
        found = run(sys.executable, shared / "reference/compare.py", case / f"expected/{call}", got, required)
        print(f"{name} {mode} call {call}: {found.strip()}, at least {required:.1f}")
