"""The layers of real networks, spelled as converters spell them."""

import numpy as np

from .attention import attention, cached_attention, padding_mask


def broadcast_operand(b, x):
    shape = [b.rng.choice([1, dim]) for dim in x.shape][b.rng.randrange(x.rank) :]
    return b.rng.choice([lambda: 0.5, lambda: b.weight(shape), lambda: b.input(shape), lambda: b.like(x)])()


def arithmetic(b, x):
    for _ in range(b.rng.randint(1, 4)):
        x = b.binary(b.rng.choice(["add", "mul", "sub", "maximum", "minimum"]), x, broadcast_operand(b, x))
    return x


def activation(b, x):
    if b.chance(0.3):
        return b.same("gelu", x, mode=b.rng.choice(["EXACT", "TANH_APPROXIMATION", "SIGMOID_APPROXIMATION"]))
    return b.same(b.rng.choice(["relu", "silu", "sigmoid", "tanh", "softplus", "abs", "erf", "relu6", "sin"]), x)


def spelled_activation(b, x):
    if b.chance(0.3):
        return b.binary("mul", x, b.same("sigmoid", b.usually(x, b.like(x))))
    if b.chance(0.5):
        inner = b.same("erf", b.binary("mul", x, b.usually(0.70710678, 0.5)))
    else:
        cube = b.binary("mul", b.binary("pow", x, 3.0), b.usually(0.044715, 0.1))
        inner = b.same("tanh", b.binary("mul", b.binary("add", x, cube), 0.79788456))
    return b.binary("mul", b.binary("mul", x, 0.5), b.binary("add", inner, b.usually(1.0, 2.0)))


def norm(b, x):
    axis = b.usually(x.rank - 1, *range(x.rank))

    def mean(value):
        shape = [*x.shape[:axis], 1, *x.shape[axis + 1 :]]
        return b.op(b.usually("reduce_mean", "reduce_sum"), shape, x=value, axes=[axis], keep_dims=True)

    if b.chance(0.3):
        y = b.same("layer_norm", x, axes=[axis], gamma=b.weight([x.shape[axis]]), epsilon=0.001)
    else:
        centred = b.binary("sub", x, mean(x)) if b.chance(0.4) else x
        squares = b.binary("pow", centred, 2.0) if b.chance(0.5) else b.binary("mul", centred, centred)
        variance = b.binary("add", mean(squares), 0.01)
        source = b.usually(centred, x, b.like(x))
        if b.chance(0.5):
            y = b.binary("mul", source, b.same("rsqrt", variance))
        else:
            y = b.binary("real_div", source, b.same("sqrt", variance))
    return b.binary("mul", y, b.weight([x.shape[-1]], 0.2, 1)) if b.chance(0.6) else y


def matrix(b, lines, depth):
    if b.chance(0.7):
        return b.weight([lines, depth], depth**-0.5)
    data = b.stored(b.numbers.integers(-127, 128, (lines, depth)).astype(np.int8))
    scale = b.weight([lines, 1], 0.001 / depth**0.5, 0.01 / depth**0.5)
    return b.op("constexpr_blockwise_shift_scale", [lines, depth], data=data, scale=scale)


def linear(b, x):
    lines = b.rng.choice([x.shape[-1], x.shape[-1], 4, 16, 50])
    shape = [*x.shape[:-1], lines]
    if b.chance(0.3) or x.rank > 3:
        return b.op("matmul", shape, x=x, y=matrix(b, lines, x.shape[-1]), transpose_y=True)
    bias = b.weight([lines], b.rng.choice([0, 1, 1])) if b.chance(0.5) else None
    y = b.op("linear", shape, x=x, weight=matrix(b, lines, x.shape[-1]), bias=bias)
    if b.chance(0.15):
        outliers = b.op("linear", shape, x=b.usually(x, b.like(x)), weight=matrix(b, lines, x.shape[-1]))
        y = b.binary("add", y, outliers)
    for step in b.rng.sample([activation, arithmetic], b.rng.randint(0, 2)):
        y = step(b, y)
    return y


def gated(b, x):
    if x.shape[-1] % 2:
        return None
    half = [*x.shape[:-1], x.shape[-1] // 2]
    gate, value = b.ops("split", [half, half], x=x, axis=-1, num_splits=2)
    return b.binary("mul", activation(b, gate), value)


def convolution(b, x):
    if x.rank != 3:
        return None
    y = b.transpose(x, [0, 2, 1])
    batch, channels, length = y.shape
    taps, stride, groups = b.rng.choice([1, 3, 5]), b.rng.choice([1, 1, 2]), b.rng.choice([1, channels])
    weight = b.weight([channels, channels // groups, taps], (taps * channels / groups) ** -0.5)
    shape = [batch, channels, -(-length // stride)]
    y = b.op("conv", shape, x=y, weight=weight, strides=[stride], pad_type="same", groups=groups)
    if b.chance(0.4):
        y = b.same("batch_norm", y, mean=b.weight([channels]), variance=b.weight([channels], 0.1, 1), epsilon=0.001)
    return b.transpose(activation(b, y) if b.chance(0.5) else y, [0, 2, 1])


def softmax(b, x):
    return b.same("softmax", x, axis=b.rng.randrange(-x.rank, x.rank))


def masked(b, x):
    """Zeroes the padding, and may pool what is left."""
    if x.rank != 3:
        return None
    keep = b.reshape(b.cast(padding_mask(b, *x.shape[:2]), b.float), [*x.shape[:2], 1])
    if b.chance(0.5):
        y = b.binary("mul", x, keep)
    else:
        y = b.op("select", x.shape, cond=b.op("greater", keep.shape, "bool", x=keep, y=0.5), a=x, b=b.usually(0.0, 1.0))
    return b.op("reduce_sum", [x.shape[0], 1, x.shape[2]], x=y, axes=[1], keep_dims=True) if b.chance(0.5) else y


LAYERS = [
    arithmetic, activation, spelled_activation, norm, linear, linear, gated, convolution, softmax, masked, attention,
    attention, cached_attention,
]  # fmt: skip
