"""Two speech encoders and a text classifier."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .layers import (
    MASKED,
    WeightForm,
    affine_int8,
    attend,
    conv,
    embed,
    layer_norm,
    linear,
    lut2,
    rope_frequencies,
    scaled_scores,
    split_heads,
)
from .program import Call, Function, SmallModel, Value


def conformer_block(
    x: Value, form: WeightForm, attention: Callable[[Value], Value], convolution: Callable[[Value], Value]
) -> Value:
    width = x.shape[-1]

    def feed_forward(x: Value) -> Value:
        return linear(linear(layer_norm(x), 4 * width, form).apply("silu"), width, form) * 0.5

    x = x + feed_forward(x)
    x = x + linear(attention(layer_norm(x)), width, form)
    x = x + convolution(layer_norm(x))
    return layer_norm(x + feed_forward(x))


def relative_attention(x: Value, form: WeightForm, heads: int, mask: Value | None = None) -> Value:
    """Transformer-XL's attention, which adds a score for the distance between query and key."""
    random, (_, rows, width) = x.function.random, x.shape
    size, distances = width // heads, 2 * rows - 1
    queries, keys, values = (split_heads(linear(x, width, form), heads) for _ in range(3))
    content_bias, distance_bias = random.normal(0, 0.3, (2, 1, heads, 1, size))
    by_distance = (queries + distance_bias) @ random.normal(0, 0.5, (1, heads, size, distances))
    # A pad and two reshapes shift each row by one more column than the last, which turns distances into positions.
    shifted = by_distance.apply("pad", pad=[0, 0, 0, 0, 0, 0, 1, 0]).reshape(1, heads, -1, rows)[:, :, 1:, :]
    by_position = shifted.reshape(1, heads, rows, distances)[:, :, :, :rows]
    scores = ((queries + content_bias) @ keys.transpose(0, 1, 3, 2) + by_position) * size**-0.5
    return attend(scores + mask if mask else scores, values)


def glu(x: Value) -> Value:
    signal, gate = x.split(2, axis=1)
    return signal * gate.apply("sigmoid")


def flatten_channels(x: Value) -> Value:
    return x.transpose(0, 2, 1, 3).reshape(1, x.shape[2], -1)


def conformer() -> SmallModel:
    """int8 affine weights, in dialect 1.0. It takes 2 s of 40 mel bands."""
    f, width = Function(), 96

    def convolution(x: Value) -> Value:
        x = glu(conv(x.transpose(0, 2, 1), 2 * width, 1, affine_int8))
        x = conv(x, width, 3, pad=1, groups=width).apply("silu")
        return conv(x, width, 1, affine_int8).transpose(0, 2, 1)

    x = conv(f.input("input_wav", "fp16", (198, 40)).expand(0, 1), width, 3, stride=2).apply("relu")
    x = conv(x, width, 3, affine_int8, stride=2).apply("relu")
    x = linear(flatten_channels(x), width, affine_int8)
    for _ in range(2):
        x = conformer_block(x, affine_int8, partial(relative_attention, form=affine_int8, heads=4), convolution)
    f.output("enc_3d_output", x)
    features = f.random.normal(size=(198, 40))
    return SmallModel("ios16", [Call(f, {"input_wav": np.float16(features * gain)}) for gain in (1, 20)])


def parakeet(ternary: bool = True) -> SmallModel:
    """2-bit weights with a table for each block. It takes 15 s of 128 mel bands, and masks what is beyond a length."""
    f, width, channels, form = Function(), 256, 8, partial(lut2, ternary=ternary)
    mel, length = f.input("mel", "fp32", (1, 128, 1501)), f.input("mel_length", "int32", (1,)).cast("fp16")

    x = mel.cast("fp16").transpose(0, 2, 1).expand(1)
    for stage in range(3):
        x = conv(x, channels, 3, stride=2, pad=1, groups=channels if stage else 1)
        # Converted models do this arithmetic in fp16, in both of these ways.
        length = (
            (length - 1.0).apply("floor_div", y=2.0) + 1.0 if stage else ((length - 1.0) * 0.5 + 1.0).apply("floor")
        )
        is_real = f.op("less", x=np.arange(x.shape[2], dtype=float), y=length.expand(1)).cast("fp16")
        x = x * is_real.expand(1, 3)
        x = (conv(x, channels, 1) * is_real.expand(1, 3) if stage else x).apply("relu")
    mask = ((1.0 - is_real.expand(2) * is_real.expand(1)) * MASKED).expand(1)

    def convolution(x: Value) -> Value:
        x = glu(linear(x, 2 * width, form).transpose(0, 2, 1)) * is_real.expand(1)
        return linear(conv(x, width, 9, pad=4, groups=width).apply("silu").transpose(0, 2, 1), width, form)

    x = linear(flatten_channels(x), width)
    for _ in range(2):
        x = conformer_block(x, form, partial(relative_attention, form=form, heads=2, mask=mask), convolution)
    f.output("encoder", x.transpose(0, 2, 1).cast("fp32"))

    features = np.float32(f.random.normal(0, 3, (1, 128, 1501)))
    calls = [
        Call(f, {"mel": features, "mel_length": np.int32([frames])}, read=np.s_[:, :, : -(-frames // 8)])
        for frames in (1501, 403)
    ]
    return SmallModel("ios18", calls)


def modernbert_function(length: int) -> Function:
    f, width, heads, size, window = Function(f"len{length}"), 256, 4, 64, 24
    is_real = f.input("attention_mask", "int32", (1, length)).cast("fp16")
    x = layer_norm(embed(f.input("input_ids", "int32", (1, length)), 500, width), has_bias=False)
    positions = np.arange(length)
    global_mask = (1.0 - is_real).expand(1, 2) * MASKED
    local_mask = global_mask + (np.abs(positions - positions[:, None]) > window)[None, None] * MASKED

    def rope(x: Value, base: float) -> Value:
        angles = np.tile(positions[:, None] * rope_frequencies(size, base), (1, 1, 1, 2))
        turned = f.concat(-1, x[:, :, :, size // 2 :] * -1.0, x[:, :, :, : size // 2])
        return x * np.cos(angles) + turned * np.sin(angles)

    for layer, (mask, base) in enumerate([(global_mask, 1e5), (local_mask, 1e4), (local_mask, 1e4)]):
        joined = linear(layer_norm(x, has_bias=False) if layer else x, 3 * width, has_bias=False)
        queries, keys, values = (
            part.apply("squeeze", axes=[2]).transpose(0, 2, 1, 3)
            for part in joined.reshape(1, length, 3, heads, size).split(3, axis=2)
        )
        scores = scaled_scores(rope(queries, base), rope(keys, base)) + mask
        x = x + linear(attend(scores, values), width, has_bias=False)
        signal, gate = linear(layer_norm(x, has_bias=False), 4 * width, has_bias=False).split(2, axis=-1)
        x = x + linear(signal.apply("gelu", mode="EXACT") * gate, width, has_bias=False)

    total = (layer_norm(x, has_bias=False) * is_real.expand(2)).apply("reduce_sum", axes=[1], keep_dims=False)
    mean = total.apply("real_div", y=is_real.apply("reduce_sum", axes=[1], keep_dims=True))
    # With only a few classes, the measured noise would be a matter of luck.
    logits = linear(layer_norm(linear(mean, width).apply("gelu", mode="EXACT"), has_bias=False), 200)
    f.output("logits", logits.cast("fp32"))
    return f


def modernbert() -> SmallModel:
    """fp16 weights, RoPE and windowed masks. Three functions share the weight file, and none is named `main`."""
    calls = []
    for length, tokens in (128, 40), (160, 160), (192, 170):
        f = modernbert_function(length)
        is_real = np.int32(np.arange(length)[None] < tokens)
        ids = f.random.integers(1, 500, length, np.int32) * is_real
        calls.append(Call(f, {"attention_mask": is_real, "input_ids": ids}))
    return SmallModel("ios18", calls)
