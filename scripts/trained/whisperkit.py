"""Writes Whisper's weights as a WhisperKit bundle. It needs coremltools, and no PyTorch.

The programs have the form of the published ones, which is made for the Neural Engine: channels come first, linear
layers are 1 by 1 convolutions, and the encoder attends with one einsum per head and quarter of the queries.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np
from coremltools.converters.mil import Builder, Function, Program
from coremltools.converters.mil.mil import types
from numpy.typing import NDArray

FFT_SIZE = 400
HOP = 160
QUERY_CHUNKS = 4


def half(values: Any) -> NDArray[np.float16]:
    return np.asarray(values, np.float16)


class Whisper:
    """`weights` have the names that transformers gives them, and `mel_filters` is [bands, 201]."""

    def __init__(
        self,
        weights: Mapping[str, NDArray[Any]],
        mel_filters: NDArray[Any],
        heads: int,
        alignment_heads: list[list[int]],
    ) -> None:
        self.weights = {name.removeprefix("model."): half(value) for name, value in weights.items()}
        self.mel_filters = np.asarray(mel_filters, np.float32)
        self.heads = heads
        self.alignment_heads = alignment_heads
        self.frames, self.width = self.weights["encoder.embed_positions.weight"].shape
        self.head_width = self.width // heads

    def save(self, folder: Path) -> None:
        features = (1, len(self.mel_filters), 1, 2 * self.frames)
        slots = len(self.weights["decoder.embed_positions.weight"])
        cache = (1, self.width * len(self.layers("decoder")), 1, slots)
        _save(folder / "MelSpectrogram", self.mel, audio=(2 * self.frames * HOP,))
        _save(folder / "AudioEncoder", self.encode, melspectrogram_features=features)
        _save(
            folder / "TextDecoder",
            self.decode,
            input_ids=(1,),
            cache_length=(1,),
            key_cache=cache,
            value_cache=cache,
            kv_cache_update_mask=(1, slots),
            encoder_output_embeds=(1, self.width, 1, self.frames),
            decoder_key_padding_mask=(1, slots),
        )

    def layers(self, part: str) -> list[str]:
        count = sum(name.startswith(part) and name.endswith("fc1.weight") for name in self.weights)
        return [f"{part}.layers.{index}" for index in range(count)]

    def mel(self, audio: Any) -> Any:
        """In fp32, unlike the published programs: fp16 would raise the floor of 1e-10, which changes some words."""
        edge = FFT_SIZE // 2
        audio = Builder.cast(x=audio, dtype="fp32")
        padded = Builder.pad(x=Builder.reshape(x=audio, shape=[1, 1, -1]), pad=[0, 0, 0, 0, edge, edge], mode="reflect")
        angles = 2 * np.pi * np.outer(np.arange(edge + 1), np.arange(FFT_SIZE)) / FFT_SIZE
        window = np.hanning(FFT_SIZE + 1)[:-1]
        real, imaginary = (
            Builder.squeeze(
                x=Builder.conv(x=padded, weight=(waves * window).astype(np.float32)[:, None], strides=[HOP]), axes=[0]
            )
            for waves in (np.cos(angles), np.sin(angles))
        )
        power = Builder.add(x=Builder.square(x=real), y=Builder.square(x=imaginary))
        bands = Builder.matmul(x=self.mel_filters, y=_part(power, 1, 0, 2 * self.frames))
        logs = Builder.mul(x=Builder.log(x=Builder.maximum(x=bands, y=1e-10)), y=float(1 / np.log(10)))
        logs = Builder.maximum(x=logs, y=Builder.sub(x=Builder.reduce_max(x=logs), y=8.0))
        scaled = Builder.expand_dims(x=Builder.mul(x=Builder.add(x=logs, y=4.0), y=0.25), axes=[0, 2])
        return Builder.cast(x=scaled, dtype="fp16", name="melspectrogram_features")

    def encode(self, melspectrogram_features: Any) -> Any:
        x = Builder.gelu(x=self.conv(melspectrogram_features, "encoder.conv1"))
        x = Builder.gelu(x=self.conv(x, "encoder.conv2", stride=2))
        x = Builder.add(x=x, y=self.weights["encoder.embed_positions.weight"].T[None, :, None].copy())
        for layer in self.layers("encoder"):
            normed = self.norm(x, f"{layer}.self_attn_layer_norm")
            mixed = self.attend_by_heads(*(self.conv(normed, f"{layer}.self_attn.{part}_proj") for part in "qkv"))
            x = self.feed_forward(Builder.add(x=x, y=self.conv(mixed, f"{layer}.self_attn.out_proj")), layer)
        return Builder.identity(x=self.norm(x, "encoder.layer_norm"), name="encoder_output_embeds")

    def decode(
        self,
        input_ids: Any,
        cache_length: Any,
        key_cache: Any,
        value_cache: Any,
        kv_cache_update_mask: Any,
        encoder_output_embeds: Any,
        decoder_key_padding_mask: Any,
    ) -> Any:
        layers = self.layers("decoder")
        table = Builder.const(val=self.weights["decoder.embed_tokens.weight"])
        place = Builder.gather(x=self.weights["decoder.embed_positions.weight"], indices=cache_length)
        x = Builder.expand_dims(x=Builder.add(x=Builder.gather(x=table, indices=input_ids), y=place), axes=[2, 3])
        written = Builder.expand_dims(x=kv_cache_update_mask, axes=[1, 2])
        kept = Builder.sub(x=half(1), y=written)
        padding = Builder.expand_dims(x=decoder_key_padding_mask, axes=[1, 2])
        caches = [Builder.split(x=cache, num_splits=len(layers), axis=1) for cache in (key_cache, value_cache)]
        updates, alignments = [], []
        for index, layer in enumerate(layers):
            normed = self.norm(x, f"{layer}.self_attn_layer_norm")
            query, *update = (self.conv(normed, f"{layer}.self_attn.{part}_proj") for part in "qkv")
            updates.append(update)
            keys, values = (
                Builder.add(x=Builder.mul(x=new, y=written), y=Builder.mul(x=cache[index], y=kept))
                for new, cache in zip(update, caches, strict=True)
            )
            mixed, _ = self.attend(query, keys, values, padding)
            x = Builder.add(x=x, y=self.conv(mixed, f"{layer}.self_attn.out_proj"))
            query = self.conv(self.norm(x, f"{layer}.encoder_attn_layer_norm"), f"{layer}.encoder_attn.q_proj")
            keys, values = (self.conv(encoder_output_embeds, f"{layer}.encoder_attn.{part}_proj") for part in "kv")
            mixed, shares = self.attend(query, keys, values, None)
            alignments += [_part(shares, 1, head, 1) for at, head in self.alignment_heads if at == index]
            x = self.feed_forward(Builder.add(x=x, y=self.conv(mixed, f"{layer}.encoder_attn.out_proj")), layer)
        x = Builder.transpose(x=Builder.squeeze(x=self.norm(x, "decoder.layer_norm"), axes=[2]), perm=[0, 2, 1])
        alignment = Builder.squeeze(x=Builder.concat(values=alignments, axis=1), axes=[2])
        return (
            Builder.linear(x=x, weight=table, bias=half(np.zeros(table.shape[0])), name="logits"),
            Builder.concat(values=[key for key, _ in updates], axis=1, name="key_cache_updates"),
            Builder.concat(values=[value for _, value in updates], axis=1, name="value_cache_updates"),
            Builder.reduce_mean(x=alignment, axes=[1], name="alignment_heads_weights"),
        )

    def conv(self, x: Any, name: str, stride: int = 1) -> Any:
        weight = self.weights[f"{name}.weight"]
        weight = weight.reshape(*weight.shape[:2], 1, -1)
        edge = weight.shape[3] // 2
        bias = self.weights.get(f"{name}.bias")
        return Builder.conv(
            x=x, weight=weight, bias=bias, strides=[1, stride], pad_type="custom", pad=[0, 0, edge, edge]
        )

    def norm(self, x: Any, name: str) -> Any:
        """The published encoders spell it out."""
        if name.startswith("decoder"):
            x = Builder.layer_norm(x=x, axes=[1], epsilon=half(1e-5))
        else:
            x = Builder.sub(x=x, y=Builder.reduce_mean(x=x, axes=[1], keep_dims=True))
            variance = Builder.reduce_mean(x=Builder.mul(x=x, y=x), axes=[1], keep_dims=True)
            x = Builder.mul(x=x, y=Builder.rsqrt(x=Builder.add(x=variance, y=half(1e-5)), epsilon=half(2**-24)))
        return Builder.batch_norm(
            x=x,
            mean=half(np.zeros(self.width)),
            variance=half(np.ones(self.width)),
            gamma=self.weights[f"{name}.weight"],
            beta=self.weights[f"{name}.bias"],
            epsilon=half(1e-5),
        )

    def feed_forward(self, x: Any, layer: str) -> Any:
        inner = Builder.gelu(x=self.conv(self.norm(x, f"{layer}.final_layer_norm"), f"{layer}.fc1"))
        return Builder.add(x=x, y=self.conv(inner, f"{layer}.fc2"))

    def attend_by_heads(self, queries: Any, keys: Any, values: Any) -> Any:
        keys = Builder.transpose(x=keys, perm=[0, 3, 2, 1])
        chunk = self.frames // QUERY_CHUNKS
        heads = []
        for first in range(0, self.width, self.head_width):
            query, key, value = (
                _part(x, axis, first, self.head_width) for x, axis in ((queries, 1), (keys, 3), (values, 1))
            )
            chunks = []
            for start in range(0, self.frames, chunk):
                scores = Builder.einsum(values=(key, _part(query, 3, start, chunk)), equation="bkhc,bchq->bkhq")
                shares = Builder.softmax(x=Builder.mul(x=scores, y=half(self.head_width**-0.5)), axis=1)
                chunks.append(Builder.einsum(values=(value, shares), equation="bchk,bkhq->bchq"))
            heads.append(Builder.concat(values=chunks, axis=3))
        return Builder.concat(values=heads, axis=1)

    def attend(self, query: Any, keys: Any, values: Any, mask: Any) -> tuple[Any, Any]:
        query, keys, values = (
            Builder.reshape(x=x, shape=[1, self.heads, self.head_width, -1]) for x in (query, keys, values)
        )
        scores = Builder.matmul(x=Builder.mul(x=query, y=half(self.head_width**-0.5)), y=keys, transpose_x=True)
        shares = Builder.softmax(x=scores if mask is None else Builder.add(x=scores, y=mask), axis=3)
        mixed = Builder.matmul(x=values, y=shares, transpose_y=True)
        return Builder.reshape(x=mixed, shape=[1, self.width, 1, -1]), shares


def _part(x: Any, axis: int, first: int, count: int) -> Any:
    begin, end = [0] * x.rank, list(x.shape)
    begin[axis], end[axis] = first, first + count
    return Builder.slice_by_index(x=x, begin=begin, end=end)


def _save(stem: Path, function: Callable[..., Any], **shapes: tuple[int, ...]) -> None:
    inputs = {
        name: Builder.placeholder(shape, types.int32 if shape == (1,) else types.fp16) for name, shape in shapes.items()
    }
    with Function(inputs, opset_version=ct.target.iOS16) as main:
        outputs = function(**main.inputs)
        main.set_outputs(list(outputs) if isinstance(outputs, tuple) else [outputs])
    program = Program()
    program.add_function("main", main)
    # The program is in its final form, and without the passes it is written in a fraction of the time.
    ct.convert(
        program,
        minimum_deployment_target=ct.target.iOS16,
        compute_precision=ct.precision.FLOAT32,
        pass_pipeline=ct.PassPipeline.EMPTY,
        skip_model_load=True,
    ).save(f"{stem}.mlpackage")
