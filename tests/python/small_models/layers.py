"""Weights in each stored form, and the layers that the models share, as coremltools spells them out."""

import math
from collections.abc import Callable

import numpy as np

from .program import Function, Value
from .reference import Array

# Makes a weight of the given shape, with output channels along the first axis.
WeightForm = Callable[[Function, tuple[int, ...]], Value]
MASKED = -1e4


def noise(f: Function, shape: tuple[int, ...]) -> Array:
    """Keeps activations near unit size. As in trained weights, the output channels differ in size."""
    gains = f.random.uniform(0.5, 1.5, (shape[0],) + (1,) * (len(shape) - 1))
    return f.random.normal(size=shape) * gains / math.sqrt(math.prod(shape[1:]))


def dense(f: Function, shape: tuple[int, ...]) -> Value:
    return f.constant(noise(f, shape))


def affine_int8(f: Function, shape: tuple[int, ...]) -> Value:
    weight = noise(f, shape).reshape(shape[0], -1)
    scale, zero_point = np.abs(weight).max(1) / 120, f.random.integers(-7, 8, shape[0])
    quantized = np.rint(weight / scale[:, None]) + zero_point[:, None]
    return f.op(
        "constexpr_affine_dequantize",
        quantized_data=f.constant(quantized.reshape(shape), "int8"),
        zero_point=f.constant(zero_point, "int8"),
        scale=scale,
        axis=0,
    )


def lut2(f: Function, shape: tuple[int, ...], ternary: bool) -> Value:
    """Each block of 128 weights in a row has its own table. A ternary table holds only -s, 0 and s."""
    blocks = shape[0], shape[1] // 128
    levels = np.array([-1.0, 0, 1, 0]) if ternary else f.random.normal([-1.2, -0.4, 0.4, 1.2], 0.1, (*blocks, 4))
    lut = levels * f.random.uniform(0.6, 1.6, (*blocks, 1)) / math.sqrt(shape[1])
    indices = f.random.integers(3 if ternary else 4, size=shape)
    return f.op("constexpr_lut_to_dense", indices=f.constant(indices, "uint2"), lut=lut[..., None])


def lut8(f: Function, shape: tuple[int, ...]) -> Value:
    lut = np.sort(f.random.normal(size=256)) / math.sqrt(shape[1])
    indices = f.random.integers(256, size=shape)
    return f.op("constexpr_lut_to_dense", indices=f.constant(indices, "uint8"), lut=lut.reshape(1, 1, 256, 1))


def linear(x: Value, width: int, form: WeightForm = dense, has_bias: bool = True) -> Value:
    """The converter gives a layer that has no bias one of zeros."""
    f = x.function
    return x.apply("linear", weight=form(f, (width, x.shape[-1])), bias=f.random.normal(0, 0.1 * has_bias, width))


def conv(
    x: Value, channels: int, size: int, form: WeightForm = dense, *, stride: int = 1, pad: int = 0, groups: int = 1
) -> Value:
    f, rank = x.function, len(x.shape) - 2
    weight = form(f, (channels, x.shape[1] // groups, *[size] * rank))
    geometry = {"strides": [stride] * rank, "pad_type": "custom", "pad": [pad] * 2 * rank, "groups": groups}
    return x.apply("conv", weight=weight, bias=f.random.normal(0, 0.1, channels), **geometry)


def embed(ids: Value, vocabulary: int, width: int) -> Value:
    """The converter wraps negative ids around before the gather."""
    f = ids.function
    wrapped = f.op("select", cond=ids.apply("greater_equal", y=0), a=ids, b=ids + vocabulary)
    return f.op("gather", x=f.random.normal(size=(vocabulary, width)), indices=wrapped, axis=0)


def layer_norm(x: Value, has_bias: bool = True) -> Value:
    random, width = x.function.random, x.shape[-1]
    bias = {"beta": random.normal(0, 0.1, width)} if has_bias else {}
    return x.apply("layer_norm", axes=[-1], epsilon=1e-5, gamma=random.normal(1, 0.2, width), **bias)


def rms_norm(x: Value) -> Value:
    f = x.function
    mean_square = x.apply("pow", y=2.0).apply("reduce_mean", axes=[-1], keep_dims=True)
    inverse = (mean_square + 1e-6).apply("rsqrt", epsilon=f.constant(1e-12, "fp32"))
    return x * inverse * f.random.normal(1, 0.2, x.shape[-1])


def split_heads(x: Value, heads: int) -> Value:
    return x.reshape(1, -1, heads, x.shape[-1] // heads).transpose(0, 2, 1, 3)


def attend(scores: Value, values: Value) -> Value:
    """Weighs the values by the softmax of the scores, and joins the heads."""
    mixed = scores.apply("softmax", axis=-1) @ values
    return mixed.transpose(0, 2, 1, 3).reshape(1, -1, values.shape[1] * values.shape[3])


def scaled_scores(queries: Value, keys: Value) -> Value:
    return queries.apply("matmul", y=keys, transpose_x=False, transpose_y=True) * queries.shape[-1] ** -0.5


def rope_frequencies(head_size: int, base: float) -> Array:
    return base ** (-np.arange(0, head_size, 2) / head_size)
