"""OpenAI's trained Whisper as a WhisperKit bundle, with its tokenizer beside it."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from whisper.audio import mel_filters
from whisper.model import ModelDimensions
from whisper.model import Whisper as Upstream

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


def load_upstream(model: str) -> Any:
    """The same weights in OpenAI's own PyTorch model."""
    config = read_json(model, "config.json")
    sizes = ["num_mel_bins", "max_source_positions", "d_model", "encoder_attention_heads", "encoder_layers"]
    sizes += ["vocab_size", "max_target_positions", "d_model", "decoder_attention_heads", "decoder_layers"]
    upstream = Upstream(ModelDimensions(*(config[size] for size in sizes)))
    weights = {}
    for name, value in load_file(hf_hub_download(model, "model.safetensors")).items():
        for old, new in RENAMES.items():
            name = name.replace(old, new)
        weights[name] = torch.from_numpy(value)
    upstream.load_state_dict(weights)
    heads = torch.zeros(upstream.alignment_heads.shape, dtype=torch.bool)
    for layer, head in read_json(model, "generation_config.json")["alignment_heads"]:
        heads[layer, head] = True
    upstream.alignment_heads = heads.to_sparse()
    return upstream.eval()
