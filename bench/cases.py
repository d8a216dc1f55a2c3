"""What is timed: each model, its inputs, and the ONNX file that the other engines run."""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench.peer import Arrays

SHARED = Path(__file__).resolve().parents[2] / "shared"


@dataclass
class Case:
    model: Path
    inputs: Arrays
    onnx: Path
    feed: Arrays
    weights: str = "Trained"
    flags: list[str] = field(default_factory=list)
    # The file with the correct value of the largest output, if the case has one.
    expected: Path | None = None


def read_arrays(folder: Path) -> Arrays:
    return {file.stem: np.load(file) for file in folder.glob("*.npy")}


def reference(folder: Path, program: str, *options: str) -> Case:
    if not (folder / "model.onnx").exists():
        subprocess.run(
            [sys.executable, SHARED / "reference/make_case.py", program, folder, "--onnx", *options], check=True
        )
    inputs = read_arrays(folder / "in/0")
    feed = {name: array.astype(np.float32) if array.dtype == np.float16 else array for name, array in inputs.items()}
    function = json.loads((folder / "case.json").read_text())["function"]
    expected = max((folder / "expected/0").glob("*.npy"), key=lambda file: file.stat().st_size)
    model, onnx = folder / "model.mlmodelc", folder / "model.onnx"
    return Case(model, inputs, onnx, feed, weights="Stand-in", flags=["--function", function], expected=expected)


def trained(folder: Path, call: int = 0) -> Case:
    inputs = read_arrays(folder / "in" / str(call))
    return Case(folder / "model.mlpackage", inputs, folder / "model.onnx", inputs)


def noise(*shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).normal(0, 0.1, shape).astype(np.float32)


def silero() -> Case:
    folder = SHARED / "corpus/silero-32ms"
    audio, zeros = noise(1, 576), np.zeros((1, 128), np.float32)
    inputs = {"audio_input": audio, "hidden_state": zeros, "cell_state": zeros}
    feed = {"input": audio, "state": np.stack([zeros, zeros]), "sr": np.array(16000)}
    return Case(folder / "silero-vad-unified-v6.0.0.mlmodelc", inputs, folder / "silero_vad_16k_op15.onnx", feed)


def basic_pitch() -> Case:
    folder = SHARED / "corpus/basic-pitch"
    audio = noise(1, 43844, 1)
    return Case(folder / "nmp.mlpackage", {"input_2": audio}, folder / "nmp.onnx", {"serving_default_input_2:0": audio})


def whisper_encoder(onnx: Path) -> Case:
    mel = noise(1, 80, 3000)
    if not onnx.exists():
        import torch
        import transformers

        encoder = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder.eval()
        torch.onnx.export(encoder, (torch.from_numpy(mel),), onnx, input_names=["mel"])
    model = SHARED / "corpus/whisper-tiny-encoder/AudioEncoder.mlmodelc"
    inputs = {"melspectrogram_features": mel[:, :, None]}
    return Case(model, inputs, onnx, {"mel": mel}, weights="Random", flags=["--random-weights"])


def all_cases(cases: Path, models: Path) -> dict[str, Callable[[], Case]]:
    """A case is made when it is first used, which takes minutes for the large ones."""
    programs = ["parakeet-lut2", "qwen3-asr-decoder", "conformer-int8", "byt5-decoder", "modernbert-nli"]
    return {
        **{program: partial(reference, cases / program, program) for program in programs},
        **{
            f"modernbert-nli {name}": partial(reference, cases / f"bench-{name}", "modernbert-nli", "--function", name)
            for name in ("len192", "len224")
        },
        "parakeet, general palettes": partial(reference, cases / "bench-general", "parakeet-lut2", "--general-lut"),
        "MiniLM": partial(trained, models / "minilm"),
        "ResNet-18": partial(trained, models / "resnet18"),
        "ViT-base": partial(trained, models / "vit-base"),
        "Silero": silero,
        "basic-pitch": basic_pitch,
        "whisper-tiny encoder": partial(whisper_encoder, models / "whisper-tiny-encoder.onnx"),
    }
