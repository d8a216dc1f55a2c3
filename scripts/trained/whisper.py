"""OpenAI's trained Whisper: as a WhisperKit bundle with its tokenizer beside it, and in OpenAI's own code."""

import importlib
import json
import shutil
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from whisper.audio import log_mel_spectrogram, mel_filters, pad_or_trim
from whisper.model import ModelDimensions
from whisper.model import Whisper as Upstream

from .case import Arrays
from .whisperkit import Whisper

# From the names of transformers to OpenAI's, in this order.
RENAMES = {
    "model.": "",
    "layers.": "blocks.",
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
    "encoder.layer_norm": "encoder.ln_post",
    "final_layer_norm": "mlp_ln",
    "layer_norm": "ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
}


def read_json(model: str, file: str) -> Any:
    return json.loads(Path(hf_hub_download(model, file)).read_text())


def convert(model: str, folder: Path) -> None:
    for file in ("config.json", "generation_config.json", "tokenizer.json"):
        shutil.copyfile(hf_hub_download(model, file), folder / file)
    config = read_json(model, "config.json")
    Whisper(
        load_file(hf_hub_download(model, "model.safetensors")),
        mel_filters("cpu", config["num_mel_bins"]).numpy(),
        config["decoder_attention_heads"],
        read_json(model, "generation_config.json")["alignment_heads"],
    ).save(folder)


def load_upstream(model: str, changed: Arrays | None = None) -> Any:
    """The same weights, or the `changed` ones, in OpenAI's own PyTorch model."""
    config = read_json(model, "config.json")
    sizes = ["num_mel_bins", "max_source_positions", "d_model", "encoder_attention_heads", "encoder_layers"]
    sizes += ["vocab_size", "max_target_positions", "d_model", "decoder_attention_heads", "decoder_layers"]
    upstream = Upstream(ModelDimensions(*(config[size] for size in sizes)))
    weights = {}
    for name, value in (changed or load_file(hf_hub_download(model, "model.safetensors"))).items():
        for old, new in RENAMES.items():
            name = name.replace(old, new)
        weights[name] = torch.from_numpy(value)
    upstream.load_state_dict(weights)
    heads = torch.zeros(upstream.alignment_heads.shape, dtype=torch.bool)
    for layer, head in read_json(model, "generation_config.json")["alignment_heads"]:
        heads[layer, head] = True
    upstream.alignment_heads = heads.to_sparse()
    return upstream.eval()


def published_spectrogram(audio: Any, bands: int) -> Any:
    """Argmax's programs add 2^-24 to the power, where OpenAI raises it to 1e-10, which fp16 cannot hold."""
    spectrum = torch.stft(torch.as_tensor(audio), 400, 160, window=torch.hann_window(400), return_complex=True)
    levels = (mel_filters("cpu", bands) @ spectrum[:, :-1].abs() ** 2 + 2**-24).log10()
    return (levels.maximum(levels.max() - 8) + 4) / 4


def transcribe(model: Any, audio: Any, language: str | None = None, published: bool = False, **options: Any) -> Any:
    """OpenAI's `transcribe`. As in WhisperKit, each window has its own spectrogram, and no text carries over."""

    def window_at(frame: int) -> Any:
        spectrogram = published_spectrogram if published else log_mel_spectrogram
        return spectrogram(pad_or_trim(audio[frame * 160 :]), model.dims.n_mels)

    class Spectrogram:
        def __init__(self, audio: Any, bands: int, padding: int) -> None:
            self.shape = (bands, (len(audio) + padding) // 160)

        def __getitem__(self, index: tuple[slice, slice]) -> Any:
            return window_at(index[1].start)

    if language is None:
        _, odds = model.detect_language(window_at(0))
        language = max(odds, key=odds.get)
    options |= {"condition_on_previous_text": False, "carry_initial_prompt": True, "fp16": False}
    module = importlib.import_module("whisper.transcribe")
    with mock.patch.object(module, "log_mel_spectrogram", Spectrogram):
        return module.transcribe(model, audio, language=language, **options)
