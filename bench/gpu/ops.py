"""The ops of the benchmark's programs, in PyTorch. A parameter has its name in MIL."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# These parameters are Python numbers and lists. The others are tensors, or numbers where a constant is a scalar.
SETTINGS = {
    *("axes", "axis", "batch_dims", "begin", "constant_val", "dilations", "end", "end_mask", "epsilon", "groups"),
    *("interleave", "keep_dims", "num_splits", "pad", "part", "perm", "reps", "scale", "shape", "split_sizes"),
    *("start", "step", "strides", "transpose_x", "transpose_y", "validate_indices"),
}


def require(condition: bool, what: str) -> None:
    if not condition:
        raise NotImplementedError(f"the peer has no translation of {what}")


def conv(
    x: Tensor,
    weight: Tensor,
    strides: list[int],
    pad_type: str,
    pad: list[int],
    groups: int,
    bias: Tensor | None = None,
    dilations: list[int] | int = 1,
) -> Tensor:
    require(pad_type in ("custom", "valid") and pad[::2] == pad[1::2], "uneven padding")
    padding = pad[::2] if pad_type == "custom" else [0] * len(strides)
    if groups == 1 and {*weight.shape[2:], *strides} == {1} and not any(padding):
        return functional.linear(x.movedim(1, -1), weight.flatten(1), bias).movedim(-1, 1)
    if weight.ndim == 3:
        return functional.conv1d(x, weight, bias, strides, padding, dilations, groups)
    # This is cuDNN's layout for fp16, and the result is then in the order that linear layers and norms read.
    return functional.conv2d(x, weight.to(memory_format=torch.channels_last), bias, strides, padding, dilations, groups)


def layer_norm(
    x: Tensor, axes: list[int], epsilon: float, gamma: Tensor | None = None, beta: Tensor | None = None
) -> Tensor:
    (axis,) = axes
    return functional.layer_norm(x.movedim(axis, -1), [x.shape[axis]], gamma, beta, epsilon).movedim(-1, axis)


def rms_norm(x: Tensor, gamma: Tensor, epsilon: float) -> Tensor:
    # Heads that were transposed before the norm would be copied.
    if x.ndim == 4 and not x.is_contiguous():
        return functional.rms_norm(x.transpose(1, 2), gamma.shape, gamma, epsilon).transpose(1, 2)
    return functional.rms_norm(x, gamma.shape, gamma, epsilon)


def attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scale: float) -> Tensor:
    # With a bias, the fused kernels need heads of a multiple of 8. The fallback would copy every operand to fp32.
    if bias is not None and query.shape[-1] % 8:
        return torch.add(bias, query @ key.mT, alpha=scale).softmax(-1) @ value
    return functional.scaled_dot_product_attention(query, key, value, bias, scale=scale)


def matmul(x: Tensor, y: Tensor, transpose_x: bool, transpose_y: bool) -> Tensor:
    return (x.mT if transpose_x else x) @ (y.mT if transpose_y else y)


def gelu(x: Tensor, mode: str) -> Tensor:
    return functional.gelu(x, approximate={"EXACT": "none", "TANH_APPROXIMATION": "tanh"}[mode])


def expand_dims(x: Tensor, axes: list[int]) -> Tensor:
    for axis in sorted(axis % (x.ndim + len(axes)) for axis in axes):
        x = x.unsqueeze(axis)
    return x


def tile(x: Tensor, reps: list[int]) -> Tensor:
    if all(1 in pair for pair in zip(x.shape, reps, strict=True)):
        return x.expand([size * count for size, count in zip(x.shape, reps, strict=True)])
    return x.repeat(reps)


def split(x: Tensor, axis: int, part: int, num_splits: int = 0, split_sizes: list[int] | None = None) -> Tensor:
    sizes = split_sizes or [x.shape[axis] // num_splits] * num_splits
    return x.narrow(axis, sum(sizes[:part]), sizes[part])


def slice_by_index(x: Tensor, begin: list[int], end: list[int], end_mask: list[bool] | None = None) -> Tensor:
    stops = [None if end_mask and end_mask[axis] else stop for axis, stop in enumerate(end)]
    return x[tuple(map(slice, begin, stops))]


def concat(values: list[Tensor], axis: int, interleave: bool) -> Tensor:
    require(not interleave, "an interleaved concat")
    return torch.cat([value if value.ndim else value[None] for value in values], axis)


def pad(x: Tensor, pad: list[int], mode: str = "constant", constant_val: float = 0) -> Tensor:
    last_axis_first = [amount for at in reversed(range(0, len(pad), 2)) for amount in pad[at : at + 2]]
    return functional.pad(x, last_axis_first, mode, constant_val)


def gather(x: Tensor, indices: Tensor, axis: int, batch_dims: int = 0, validate_indices: bool = False) -> Tensor:
    require(axis == batch_dims == 0, "a gather along an inner axis")
    return x[indices]


def binary(function: Callable[[Any, Any], Any]) -> Callable[..., Tensor]:
    return lambda x, y: function(x, y)


def unary(function: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda x: function(x)


OPS: dict[str, Callable[..., Tensor]] = {
    "add": binary(operator.add),
    "attention": attention,
    "cast": lambda x, dtype: x.to(dtype),
    "concat": concat,
    "conv": conv,
    "cos": unary(torch.cos),
    "expand_dims": expand_dims,
    "fill": lambda shape, value: value.expand(shape),
    "fill_like": lambda ref_tensor, value: torch.as_tensor(value).expand(ref_tensor.shape),
    "floor": unary(torch.floor),
    "floor_div": binary(torch.floor_divide),
    "gather": gather,
    "gelu": gelu,
    "glu": lambda x, axis: functional.glu(x, axis),
    "greater_equal": binary(operator.ge),
    "layer_norm": layer_norm,
    "less": binary(operator.lt),
    "less_equal": binary(operator.le),
    "linear": lambda x, weight, bias=None: functional.linear(x, weight, bias),
    "log": lambda x, epsilon: torch.log(x + epsilon),
    "matmul": matmul,
    "maximum": binary(torch.maximum),
    "minimum": binary(torch.minimum),
    "mul": binary(operator.mul),
    "pad": pad,
    "range_1d": lambda start, end, step: torch.arange(start, end, step),
    "real_div": binary(operator.truediv),
    "reduce_sum": lambda x, axes, keep_dims: x.sum(axes, keep_dims),
    "relu": unary(torch.relu),
    "reshape": lambda x, shape: x.reshape(shape),
    "rms_norm": rms_norm,
    "select": lambda cond, a, b: torch.where(cond, a, b),
    "shape": lambda x: torch.tensor(x.shape),
    "silu": unary(functional.silu),
    "sin": unary(torch.sin),
    "slice_by_index": slice_by_index,
    "split": split,
    "squeeze": lambda x, axes: x.squeeze(axes),
    "sub": binary(operator.sub),
    "tile": tile,
    "transpose": lambda x, perm: x.permute(perm),
    "transpose_matrices": lambda x: x.mT,
    "write_slots": lambda cache, axis, slots, update: cache.index_copy_(axis, slots, update),
}
