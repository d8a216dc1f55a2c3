"""Qwen3-ASR in the layout of aufklarer/Qwen3-ASR-CoreML, with the files of its tokenizer beside it."""

import json
from pathlib import Path
from typing import Any

import torch
from tokenizers import ByteLevelBPETokenizer
from torch import Tensor, nn
from transformers import Qwen2Tokenizer, Qwen3ASRConfig, Qwen3ASRForConditionalGeneration
from transformers.models.qwen3.modeling_qwen3 import apply_rotary_pos_emb

from .export import export, integers, randomize

BANDS = 128
SECONDS = 30
PER_SECOND = 13
ROWS = 128
SLOTS = 1024
WIDTH = 64
HEAD_WIDTH = 16
MASKED = -1e4
SPECIALS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|audio_start|>", "<|audio_end|>", "<|audio_pad|>"]
TEXT_START = "<asr_text>"


def write_tokenizer(folder: Path) -> None:
    learner = ByteLevelBPETokenizer()
    learner.train_from_iterator(["system user assistant language English German"], min_frequency=1, show_progress=False)
    learner.save_model(str(folder))
    added = {
        learner.get_vocab_size() + index: {"content": token, "special": token != TEXT_START, "normalized": False}
        for index, token in enumerate([*SPECIALS, TEXT_START])
    }
    config = {"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": added}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def tokenizer_in(folder: Path) -> Any:
    roles = {"audio_token": "<|audio_pad|>", "audio_bos_token": "<|audio_start|>", "audio_eos_token": "<|audio_end|>"}
    return Qwen2Tokenizer.from_pretrained(folder, extra_special_tokens=roles)


def upstream(tokenizer: Any) -> Any:
    audio = {
        "encoder_layers": 2,
        "encoder_attention_heads": 2,
        "encoder_ffn_dim": 64,
        "d_model": 32,
        "output_dim": WIDTH,
        "downsample_hidden_size": 4,
    }
    text = {
        "vocab_size": len(tokenizer),
        "hidden_size": WIDTH,
        "intermediate_size": 128,
        "num_hidden_layers": 4,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": HEAD_WIDTH,
        "tie_word_embeddings": False,
    }
    ends = tokenizer.convert_tokens_to_ids(["<|endoftext|>", "<|im_end|>"])
    config = Qwen3ASRConfig(
        audio_config=audio,
        text_config=text,
        audio_token_id=tokenizer.audio_token_id,
        eos_token_id=ends,
        pad_token_id=ends[1],
        tie_word_embeddings=False,
    )
    model = Qwen3ASRForConditionalGeneration(config).eval()
    randomize(model)
    # Sharp attention ties each token to the audio and to its place. A likelier end keeps the texts short.
    for layer in model.model.language_model.layers:
        layer.self_attn.q_norm.weight.data *= 3
        layer.self_attn.o_proj.weight.data *= 0.5
    model.lm_head.weight.data[ends] *= 1.5
    return model


class Encoder(nn.Module):
    """Upstream drops the padding, and attends within each 8 s. With fixed shapes, a mask does both."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.tower = model.model.audio_tower
        self.projector = model.model.multi_modal_projector
        block = torch.arange(SECONDS * PER_SECOND) // (8 * PER_SECOND)
        self.blocks = (block[:, None] != block).float() * MASKED

    def forward(self, mel: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        tower, places = self.tower, SECONDS * PER_SECOND
        x = mel.view(BANDS, SECONDS, 1, 100).permute(1, 2, 0, 3)
        for convolution in (tower.conv2d1, tower.conv2d2, tower.conv2d3):
            x = nn.functional.gelu(convolution(x))
        x = tower.conv_out(x.permute(0, 3, 1, 2).flatten(2)) + tower.positional_embedding.positional_embedding
        x = x.view(1, places, -1)
        seconds = length // 100
        count = (seconds * PER_SECOND + (length - seconds * 100 + 7) // 8).int()
        mask = self.blocks + (torch.arange(places) >= count).float() * MASKED
        for layer in tower.layers:
            attention, normed = layer.self_attn, layer.self_attn_layer_norm(x)
            query, keys, values = (
                project(normed).view(1, places, attention.num_heads, -1).transpose(1, 2)
                for project in (attention.q_proj, attention.k_proj, attention.v_proj)
            )
            x = x + attention.out_proj(attend(query, keys, values, mask, attention.scaling))
            x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
        return self.projector(tower.ln_post(x)), count


def attend(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    return ((query @ keys.transpose(2, 3) * scale + mask).softmax(3) @ values).transpose(1, 2).flatten(2)


class DecoderPart(nn.Module):
    """Writes its caches as the published parts do: by a product with the positions, one-hot."""

    def __init__(self, model: Any, is_second: bool) -> None:
        super().__init__()
        text = model.model.language_model
        self.layers = text.layers[2:] if is_second else text.layers[:2]
        self.head = nn.Sequential(text.norm, model.lm_head) if is_second else None
        self.frequencies = text.rotary_emb.inv_freq.repeat(2)
        self.caches = [f"{kind}_cache_{index}" for index in range(2) for kind in "kv"]
        for name in self.caches:
            self.register_buffer(name, torch.zeros(1, 2, SLOTS, HEAD_WIDTH))

    def forward(self, x: Tensor, positions: Tensor, mask: Tensor) -> Tensor:
        hits = nn.functional.one_hot(positions.long(), SLOTS).float()
        angles = positions.float()[None, :, None] * self.frequencies

        def remember(name: str, rows: Tensor) -> Tensor:
            cache = getattr(self, name)
            cache.mul_(1 - hits.sum(0)[:, None])
            cache.add_(hits.transpose(0, 1) @ rows)
            return cache[:, :, None].repeat(1, 1, 2, 1, 1).view(1, 4, SLOTS, HEAD_WIDTH)

        for index, layer in enumerate(self.layers):
            attention, normed = layer.self_attn, layer.input_layernorm(x)
            query, keys, values = (
                project(normed).view(1, ROWS, -1, HEAD_WIDTH).transpose(1, 2)
                for project in (attention.q_proj, attention.k_proj, attention.v_proj)
            )
            query, keys = apply_rotary_pos_emb(
                attention.q_norm(query), attention.k_norm(keys), angles.cos(), angles.sin()
            )
            keys, values = remember(f"k_cache_{index}", keys), remember(f"v_cache_{index}", values)
            x = x + attention.o_proj(attend(query, keys, values, mask, attention.scaling))
            x = x + layer.mlp(layer.post_attention_layernorm(x))
        return x if self.head is None else self.head(x[:, -1:])


def convert(folder: Path) -> None:
    write_tokenizer(folder)
    model = upstream(tokenizer_in(folder))
    mel = {"mel": torch.zeros(1, BANDS, SECONDS * 100), "mel_length": integers(1, value=100)}
    export(Encoder(model), folder / "encoder", mel, ["audio_embeddings", "output_length"])
    export(model.get_input_embeddings(), folder / "embedding", {"token_id": integers(1, 1)}, ["embedding"])
    rows = {
        "input_embeds": torch.zeros(1, ROWS, WIDTH),
        "positions": torch.arange(ROWS, dtype=torch.int32),
        "attention_mask": torch.zeros(1, 1, ROWS, SLOTS),
    }
    for number, output in ((1, "hidden_state"), (2, "logits")):
        part = DecoderPart(model, is_second=number == 2)
        export(part, folder / f"decoder_part{number}", rows, [output], part.caches)
