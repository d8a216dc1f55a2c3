"""Reads a weight file's blobs, and decodes compressed weights to dense arrays."""

import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

NUMPY_TYPES = {"fp16": "f2", "fp32": "f4", "int8": "i1", "int32": "i4", "uint8": "u1", "uint32": "u4", "bool": "?"}


def unpack(packed: Array, bits: int, shape: tuple[int, ...]) -> Array:
    """The first element is in the lowest bits of a byte."""
    if 8 % bits:
        raise ValueError(f"the peer cannot unpack elements of {bits} bits")
    fields = [(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    return np.stack(fields, -1).ravel()[: math.prod(shape)].reshape(shape)


def read_blob(file: Array, offset: int, element: str, shape: tuple[int, ...]) -> Array:
    size, start = struct.unpack("<QQ", file[offset + 8 : offset + 24].tobytes())
    data = np.asarray(file[start : start + size])
    if element in NUMPY_TYPES:
        return data.view(NUMPY_TYPES[element]).reshape(shape)
    return unpack(data, int(element.removeprefix("uint")), shape)


def from_palettes(indices: Array, lut: Array, shape: Array | None = None) -> Array:
    # Before iOS 18 there is one palette, and the indices are packed bytes.
    if shape is not None:
        return lut.take(unpack(indices, len(lut).bit_length() - 1, tuple(shape.tolist())))
    *blocks, entries, _ = lut.shape
    starts = np.arange(0, lut.size, entries).reshape([size for count in blocks for size in (count, 1)])
    by_block = [size for count, whole in zip(blocks, indices.shape, strict=True) for size in (count, whole // count)]
    return np.asarray(lut.take(starts + indices.reshape(by_block))).reshape(indices.shape)


def from_sparse(mask: Array, nonzero_data: Array, shape: Array) -> Array:
    dense = np.zeros(shape.tolist(), nonzero_data.dtype)
    dense[np.unpackbits(mask, count=dense.size, bitorder="little").view(bool).reshape(dense.shape)] = nonzero_data
    return dense


def from_affine(quantized_data: Array, zero_point: Array, scale: Array, axis: Array) -> Array:
    channels_last = np.moveaxis(quantized_data, int(axis), -1).astype(np.float32)
    return np.moveaxis((channels_last - zero_point) * scale, -1, int(axis)).astype(scale.dtype)


DECODERS: dict[str, Callable[..., Array]] = {
    "constexpr_affine_dequantize": from_affine,
    "constexpr_lut_to_dense": from_palettes,
    "constexpr_sparse_to_dense": from_sparse,
}
