"""Parakeet TDT in FluidInference's layout. EncoderWithoutLength is the other form of Encoder."""

import json
import string
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import ParakeetFeatureExtractor, ParakeetForTDT, ParakeetTDTConfig

from .export import export, integers, randomize

BANDS = 128
SAMPLES = 240_000
FRAMES = 1501
PIECES = ["<unk>", ".", ",", *string.ascii_lowercase, *(f"\u2581{letter}" for letter in string.ascii_lowercase)]
BLANK = len(PIECES)


def upstream() -> Any:
    encoder = {
        "hidden_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 128,
        "subsampling_conv_channels": 8,
        "num_mel_bins": BANDS,
        "scale_input": False,
    }
    config = ParakeetTDTConfig(
        encoder_config=encoder,
        vocab_size=BLANK + 1,
        blank_token_id=BLANK,
        pad_token_id=0,
        decoder_hidden_size=32,
        attn_implementation="eager",
    )
    model = ParakeetForTDT(config).eval()
    randomize(model)
    # Most of the encoder's output is the same for every frame, and would drown the rest.
    noise = torch.randn(1, FRAMES, BANDS, generator=torch.Generator().manual_seed(0))
    model.encoder_projector.weight.data *= 2
    model.encoder_projector.bias.data -= model.get_audio_features(noise).pooler_output[0].mean(0).detach()
    model.decoder.decoder_projector.weight.data *= 6
    head = model.joint.head
    head.weight.data -= head.weight.mean(1, keepdim=True)
    head.bias.data[BLANK] += 1
    head.bias.data[BLANK + 1] -= 1.5  # transformers never leaves a frame on which every duration is 0.
    model.generation_config.decoder_start_token_id = BLANK
    model.generation_config.suppress_tokens = list(range(BLANK + 1, head.out_features))
    return model


class Preprocessor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.filters = ParakeetFeatureExtractor(feature_size=BANDS).mel_filters
        window = nn.functional.pad(torch.hann_window(400, periodic=False), (56, 56))
        basis = torch.fft.rfft(torch.diag(window).double()).T
        self.basis = torch.cat([basis.real, basis.imag]).float()[:, None]

    def forward(self, audio: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        audio = (audio - 0.97 * nn.functional.pad(audio[:, :-1], (1, 0))) * (torch.arange(SAMPLES) < length).float()
        parts = nn.functional.conv1d(audio[None], self.basis, stride=160, padding=256) ** 2
        mel = torch.log(self.filters @ (parts[:, :257] + parts[:, 257:]) + 2**-24)
        frames = (length // 160).int()
        valid = (torch.arange(FRAMES) < frames).float()
        mel = (mel - (mel * valid).sum(2, keepdim=True) / valid.sum()) * valid
        return mel / (((mel**2).sum(2, keepdim=True) / (valid.sum() - 1)).sqrt() + 1e-5), frames


class Part(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model


class EncoderWithoutLength(Part):
    def forward(self, mel: Tensor, length: Tensor) -> Any:
        mask = (torch.arange(FRAMES)[None] < length).int()
        return self.model.encoder(mel.transpose(1, 2), mask).last_hidden_state.transpose(1, 2)


class Encoder(EncoderWithoutLength):
    def forward(self, mel: Tensor, length: Tensor) -> Any:
        return super().forward(mel, length), ((length + 7) // 8).int()


class Decoder(Part):
    def forward(self, targets: Tensor, length: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, ...]:
        decoder = self.model.decoder
        hidden, (h, c) = decoder.lstm(decoder.embedding(targets), (h, c))
        return hidden.transpose(1, 2), h, c


class Joint(Part):
    """It holds both projections, as the published one does."""

    def forward(self, encoded: Tensor, decoded: Tensor) -> tuple[Tensor, ...]:
        decoded = self.model.decoder.decoder_projector(decoded.transpose(1, 2))
        logits = self.model.joint(decoded, self.model.encoder_projector(encoded.transpose(1, 2)))[None]
        size = self.model.config.vocab_size
        tokens, durations = logits[..., :size], logits[..., size:]
        top_logits, top_ids = tokens.topk(min(64, size))
        return tokens.argmax(3).int(), tokens.softmax(3).amax(3), durations.argmax(3).int(), top_ids.int(), top_logits


def mel_inputs() -> dict[str, Tensor]:
    return {"mel": torch.zeros(1, BANDS, FRAMES), "mel_length": integers(1, value=FRAMES)}


def save_bundle(folder: Path, model: Any, pieces: list[str], half: bool = False) -> None:
    width, inner = model.config.encoder_config.hidden_size, model.config.decoder_hidden_size
    audio = {"audio_signal": torch.zeros(1, SAMPLES), "audio_length": integers(1, value=SAMPLES)}
    # Always in fp32: the power of quiet speech is below the range of fp16.
    export(Preprocessor(), folder / "Preprocessor", audio, ["mel", "mel_length"])
    state = {name: torch.zeros(2, 1, inner) for name in ("h_in", "c_in")}
    targets = {"targets": integers(1, 1), "target_length": integers(1)}
    export(Decoder(model), folder / "Decoder", targets | state, ["decoder", "h_out", "c_out"], half=half)
    steps = {"encoder_step": torch.zeros(1, width, 1), "decoder_step": torch.zeros(1, inner, 1)}
    choices = ["token_id", "token_prob", "duration", "top_k_ids", "top_k_logits"]
    export(Joint(model), folder / "JointDecisionv3", steps, choices, half=half)
    export(Encoder(model), folder / "Encoder", mel_inputs(), ["encoder", "encoder_length"], half=half)
    (folder / "parakeet_vocab.json").write_text(json.dumps(dict(enumerate(pieces))))


def convert(folder: Path) -> None:
    model = upstream()
    save_bundle(folder, model, PIECES)
    export(EncoderWithoutLength(model), folder / "EncoderWithoutLength", mel_inputs(), ["encoder"])
