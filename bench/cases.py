"""What is timed: each model, its inputs, its right answer, and the ONNX file that the other engines run."""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.peer import Arrays
from scripts.trained.case import creating, load_calls, save_calls
from scripts.trained.speech import decode

SHARED = Path(__file__).resolve().parents[2] / "shared"
CONVERSATION = SHARED / "corpus/silero-256ms-v6.2.1/02_pyannote_sample.wav"


@dataclass
class Case:
    model: Path
    inputs: Arrays
    # The name of the value that is the peers' first output.
    output: str
    # Its right value. Without one, ONNX Runtime's answer in fp32 counts as right.
    expected: NDArray[Any] | None
    onnx: Path | None = None
    # The peers' inputs, where they are not milrun's.
    feed: Arrays | None = None
    weights: str = "Trained"
    flags: list[str] = field(default_factory=list)
    # Whether `output` is inside the program, and needs a tap.
    is_tapped: bool = False
    # Whether milrun's output is [1, channels, 1, sequence], where the peers' is [1, sequence, channels].
    is_bc1s: bool = False


def converted(folder: Path, model: Path | None = None) -> Case:
    """The first call of a folder in the form of scripts/trained/case.py, judged by its largest output."""
    inputs, outputs = load_calls(folder)[0]
    output = max(outputs, key=lambda name: outputs[name].size)
    return Case(model or folder / "model.mlpackage", inputs, output, outputs[output], folder / "model.onnx")


def reference(folder: Path, program: str, *options: str) -> Case:
    if not (folder / "model.onnx").exists():
        subprocess.run(
            [sys.executable, SHARED / "reference/make_case.py", program, folder, "--onnx", *options], check=True
        )
    case = converted(folder, folder / "model.mlmodelc")
    feed = {
        name: array.astype(np.float32) if array.dtype == np.float16 else array for name, array in case.inputs.items()
    }
    function = json.loads((folder / "case.json").read_text())["function"]
    return replace(case, feed=feed, weights="Stand-in", flags=["--function", function])


def modernbert(folder: Path) -> Case:
    """Three logits are too few to judge accuracy by, so this takes the hidden states before the classifier's head."""
    case = reference(folder, "modernbert-nli")
    if not (tapped := folder / "tapped.onnx").exists():
        import onnx

        proto = onnx.load(folder / "model.onnx", load_external_data=False)
        name = [node.output[0] for node in proto.graph.node if node.op_type == "LayerNormalization"][-2]
        proto.graph.output.insert(0, onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
        onnx.save(proto, tapped)
    return replace(case, output="hidden_cast_fp16", expected=None, onnx=tapped, is_tapped=True)


def noise(*shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).normal(0, 0.1, shape).astype(np.float32)


def silero() -> Case:
    folder = SHARED / "corpus/silero-32ms"
    audio, zeros = noise(1, 576), np.zeros((1, 128), np.float32)
    inputs = {"audio_input": audio, "hidden_state": zeros, "cell_state": zeros}
    feed = {"input": audio, "state": np.stack([zeros, zeros]), "sr": np.array(16000)}
    model = folder / "silero-vad-unified-v6.0.0.mlmodelc"
    return Case(model, inputs, "vad_output", None, folder / "silero_vad_16k_op15.onnx", feed)


def basic_pitch() -> Case:
    folder = SHARED / "corpus/basic-pitch"
    audio = noise(1, 43844, 1)
    feed = {"serving_default_input_2:0": audio}
    return Case(folder / "nmp.mlpackage", {"input_2": audio}, "Identity_2", None, folder / "nmp.onnx", feed)


def whisper_inputs(bands: int) -> Arrays:
    """What a WhisperKit encoder takes for 30 s of a conversation."""
    from whisper.audio import log_mel_spectrogram, pad_or_trim

    mel = log_mel_spectrogram(pad_or_trim(decode(CONVERSATION.read_bytes())), bands)
    return {"melspectrogram_features": mel[None, :, None].half().numpy()}


def whisper_encoder(models: Path) -> Case:
    if not (folder := models / "whisper-tiny-encoder").exists():
        import torch
        import transformers

        inputs = whisper_inputs(80)
        mel = torch.from_numpy(inputs["melspectrogram_features"][:, :, 0]).float()
        encoder = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder.eval()
        with creating(folder) as unfinished, torch.no_grad():
            torch.onnx.export(encoder, (mel,), unfinished / "model.onnx", input_names=["mel"])
            save_calls(unfinished, [(inputs, {"encoder_output_embeds": encoder(mel)[0].numpy()})])
    case = converted(folder, models / "whisper-tiny/AudioEncoder.mlpackage")
    return replace(case, feed={"mel": case.inputs["melspectrogram_features"][:, :, 0].astype(np.float32)}, is_bc1s=True)


def turbo_encoder(milrun: Path, models: Path) -> Case:
    """Argmax's compressed program, filled with the trained weights. Its right answer is milrun's in `fp32`."""
    if not (bundle := models / "filled-whisperkit-turbo").exists():
        from scripts.trained.published import fill_whisper_turbo

        # The bundle of `make test-trained` comes with transcripts, so one without them needs a name of its own.
        if not (bundle := models / "turbo-bundle").exists():
            with creating(bundle) as unfinished:
                fill_whisper_turbo(SHARED / "published/whisperkit-turbo", unfinished)
    model = bundle / "AudioEncoder.mlmodelc"
    if not (folder := models / "turbo-encoder").exists():
        with creating(folder) as unfinished:
            save_calls(unfinished, [(whisper_inputs(128), {})])
            call: list[str | Path] = ["-i", unfinished / "in/0", "-o", unfinished / "expected/0"]
            subprocess.run([milrun, "run", model, *call, "--precision", "fp32", "--threads", "1"], check=True)
    return replace(converted(folder, model), onnx=None)


def reference_set(cases: Path, models: Path) -> dict[str, Callable[[], Case]]:
    """A case is made when it is first used, which takes minutes for the large ones."""
    programs = ["parakeet-lut2", "qwen3-asr-decoder", "conformer-int8", "byt5-decoder"]
    return {
        **{program: partial(reference, cases / program, program) for program in programs},
        "modernbert-nli": partial(modernbert, cases / "modernbert-nli"),
        "parakeet-general": partial(reference, cases / "bench-general", "parakeet-lut2", "--general-lut"),
        "MiniLM": partial(converted, models / "minilm"),
        "ResNet-18": partial(converted, models / "resnet18"),
        "ViT-base": partial(converted, models / "vit-base"),
        "Silero": silero,
        "basic-pitch": basic_pitch,
        "whisper-tiny-encoder": partial(whisper_encoder, models),
    }
