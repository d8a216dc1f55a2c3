"""MIL's ops in NumPy, in float64. Nothing here comes from milrun, and only the arguments in use are covered."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

Array = np.ndarray


def conv(x: Array, weight: Array, bias: Array, strides: Array, pad: Array, pad_type: str, groups: Array) -> Array:
    assert pad_type == "custom"
    padded = np.pad(x, [(0, 0), (0, 0), *pad.reshape(-1, 2)])
    windows = sliding_window_view(padded, weight.shape[2:], tuple(range(2, x.ndim)))
    windows = windows[0][(slice(None), *(slice(None, None, stride) for stride in strides))]
    positions = windows.shape[1 : x.ndim - 1]
    patches = windows.reshape(groups, weight.shape[1], np.prod(positions), -1).transpose(0, 1, 3, 2)
    filters = weight.reshape(groups, len(weight) // groups, -1)
    sums = filters @ patches.reshape(groups, filters.shape[2], -1)
    return (sums.reshape(len(weight), -1) + bias[:, None]).reshape(1, -1, *positions)


def layer_norm(x: Array, axes: Array, epsilon: Array, gamma: Array, beta: Array | float = 0.0) -> Array:
    centered = x - x.mean(tuple(axes), keepdims=True)
    return centered / np.sqrt(np.square(centered).mean(tuple(axes), keepdims=True) + epsilon) * gamma + beta


def gelu(x: Array, mode: str) -> Array:
    if mode == "EXACT":
        return x * special.ndtr(x)
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def matmul(x: Array, y: Array, transpose_x: Array | bool = False, transpose_y: Array | bool = False) -> Array:
    return (x.swapaxes(-1, -2) if transpose_x else x) @ (y.swapaxes(-1, -2) if transpose_y else y)


def cast(x: Array, dtype: str) -> Array:
    return x.astype(np.int64 if dtype == "int32" else np.float64)


def affine_dequantize(quantized_data: Array, zero_point: Array, scale: Array, axis: Array) -> Array:
    assert axis == 0
    return ((quantized_data.T - zero_point) * scale).T


def lut_to_dense(indices: Array, lut: Array) -> Array:
    """The first two axes of `lut` divide the matrix into equal blocks, each with its own table."""
    rows, columns = (np.arange(size) * blocks // size for size, blocks in zip(indices.shape, lut.shape, strict=False))
    return lut[rows[:, None], columns, indices, 0]


OPS: dict[str, Callable[..., Array | list[Array]]] = {
    "add": lambda x, y: x + y,
    "cast": cast,
    "concat": lambda values, axis, interleave: np.concatenate([np.atleast_1d(value) for value in values], int(axis)),
    "constexpr_affine_dequantize": affine_dequantize,
    "constexpr_lut_to_dense": lut_to_dense,
    "conv": conv,
    "cos": lambda x: np.cos(x),
    "expand_dims": lambda x, axes: np.expand_dims(x, tuple(axes)),
    "fill": lambda shape, value: np.full(shape, value),
    "floor": lambda x: np.floor(x),
    "floor_div": lambda x, y: x // y,
    "gather": lambda x, indices, axis: np.take(x, indices, int(axis)),
    "gelu": gelu,
    "greater_equal": lambda x, y: x >= y,
    "layer_norm": layer_norm,
    "less": lambda x, y: x < y,
    "linear": lambda x, weight, bias: x @ weight.T + bias,
    "log": lambda x, epsilon: np.log(x + epsilon),
    "matmul": matmul,
    "maximum": lambda x, y: np.maximum(x, y),
    "minimum": lambda x, y: np.minimum(x, y),
    "mul": lambda x, y: x * y,
    "one_hot": lambda indices, one_hot_vector_size: np.eye(one_hot_vector_size, dtype=np.int64)[indices],
    "pad": lambda x, pad: np.pad(x, pad.reshape(-1, 2)),
    "pow": lambda x, y: x**y,
    "range_1d": lambda start, end, step: np.arange(start, end, step),
    "real_div": lambda x, y: x / y,
    "reduce_mean": lambda x, axes, keep_dims: x.mean(tuple(axes), keepdims=bool(keep_dims)),
    "reduce_sum": lambda x, axes, keep_dims: x.sum(tuple(axes), keepdims=bool(keep_dims)),
    "relu": lambda x: np.maximum(x, 0),
    "reshape": lambda x, shape: x.reshape(shape),
    "rsqrt": lambda x, epsilon: (x + epsilon) ** -0.5,
    "select": lambda cond, a, b: np.where(cond, a, b),
    "shape": lambda x: np.array(x.shape),
    "sigmoid": lambda x: special.expit(x),
    "silu": lambda x: x * special.expit(x),
    "sin": lambda x: np.sin(x),
    "slice_by_index": lambda x, begin, end: x[tuple(map(slice, begin, end))],
    "softmax": lambda x, axis: special.softmax(x, int(axis)),
    "split": lambda x, num_splits, axis: np.split(x, int(num_splits), int(axis)),
    "squeeze": lambda x, axes: x.squeeze(tuple(axes)),
    "sub": lambda x, y: x - y,
    "tile": lambda x, reps: np.tile(x, reps),
    "transpose": lambda x, perm: x.transpose(perm),
}
