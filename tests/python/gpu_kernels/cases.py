"""A program of many independent cases, and weights in every stored form."""

import itertools
import struct

import numpy as np

from fuzzing.briefs import CODES
from random_programs.builder import Builder, Value


class Cases(Builder):
    def __init__(self, seed, float_type):
        super().__init__(seed)
        self.float, self.is_flexible = float_type, False
        self.expected = {}
        self.turns = {}

    def in_turn(self, *choices):
        """Goes round the choices from a random start, so that a few cases cover them all."""
        if choices not in self.turns:
            self.turns[choices] = itertools.cycle(self.rng.sample(choices, len(choices)))
        return next(self.turns[choices])

    def array(self, array, dtype=None):
        value = self.given(array, dtype or self.float)
        return value, self.inputs[value.name].astype(np.float64 if dtype is None else np.int64)

    def random(self, *shape):
        value, array = self.array(self.numbers.normal(size=shape))
        # A matmul on an input itself may be kept in fp32.
        return (self.binary("mul", value, -1.0), -array) if self.float == "fp16" else (value, array)

    def strided(self, *shape):
        """Now and then a slice of a wider input, whose rows are then neither adjacent nor aligned."""
        if self.chance(0.7):
            return self.random(*shape)
        first = self.rng.choice([0, 1, 4])
        value, array = self.random(*shape[:-1], shape[-1] + self.rng.choice([4, 7]))
        return self.slice(value, -1, first, first + shape[-1]), array[..., first : first + shape[-1]]

    def expect(self, value, array):
        """The cast to fp32 keeps the result from being rounded on its way out."""
        assert value.shape == np.shape(array)
        output = self.cast(value, "fp32") if value.dtype == "fp16" else value
        self.outputs.append(output)
        self.expected[output.name] = array

    def floats(self, array):
        array = np.asarray(array).astype(self.numpy_float)
        return self.stored(array), array.astype(np.float64)

    def packed(self, array, dtype):
        bits = int(dtype.lstrip("uint"))
        stream = (np.ravel(array).astype(np.int64)[:, None] >> np.arange(bits) & 1).astype(np.uint8)
        data = np.packbits(stream, bitorder="little").tobytes()
        offset = len(self.weights)
        record = struct.pack("<IIQQ40x", 0xDEADBEEF, CODES[dtype], len(data), offset + 64)
        self.weights += record + data + bytes(-len(data) % 64)
        declared = f"tensor<{dtype}, {list(array.shape)}>"
        blob = f'BLOBFILE(path = string("@model_path/weight.bin"), offset = uint64({offset}))'
        self.lines.append(f"{declared} w{offset} = const()[val = {declared}({blob})];")
        return Value(f"w{offset}", array.shape, dtype)

    def block_counts(self, shape):
        """One block, one for each channel, or several along the first two axes."""
        counts = [1] * len(shape)
        for axis in range(self.rng.choice([0, 1, 2, 2])):
            counts[axis] = self.rng.choice(
                [n for n in range(1, shape[axis] + 1) if shape[axis] % n == 0][:4] + [shape[0]] * (axis == 0)
            )
        return counts

    def scaled(self, data, levels, dtype=None):
        counts = self.block_counts(levels.shape)
        scale, scales = self.floats(self.numbers.uniform(0.5, 1.5, counts) / max(np.abs(levels).max(), 1))
        offset, offsets = None, np.zeros(counts)
        if dtype and self.chance(0.5):
            offsets = self.numbers.integers(0, 5, counts)
            offset = self.packed(offsets, dtype)
        value = self.op("constexpr_blockwise_shift_scale", levels.shape, data=data, scale=scale, offset=offset)
        return value, (levels - spread(offsets, levels.shape)) * spread(scales, levels.shape)

    def palette(self, shape, bits, length=1):
        axis = next((axis for axis, size in enumerate(shape) if size % length == 0), None)
        if axis is None:
            axis, length = 0, 1
        indices = self.numbers.integers(
            0, 2**bits, [size // length if i == axis else size for i, size in enumerate(shape)]
        )
        counts = self.block_counts(indices.shape)
        table, entries = self.floats(self.numbers.normal(size=[*counts, 2**bits, length]))
        blocks = spread(np.arange(np.prod(counts)).reshape(counts), indices.shape)
        vectors = entries.reshape(-1, 2**bits, length)[blocks, indices]
        packed = self.packed(indices, f"uint{bits}")
        value = self.op(
            "constexpr_lut_to_dense", shape, indices=packed, lut=table, vector_axis=axis if length > 1 else None
        )
        return value, np.moveaxis(vectors, -1, axis + 1).reshape(shape)

    def sparse(self, shape):
        mask = self.numbers.random(shape) < self.rng.choice([0.02, 0.5])
        mask.flat[-1] = True
        nonzero, values = self.floats(self.numbers.normal(size=mask.sum()))
        dense = np.zeros(shape)
        dense[mask] = values
        return self.op("constexpr_sparse_to_dense", shape, nonzero_data=nonzero, mask=self.packed(mask, "uint1")), dense

    def any_weight(self, *shape):
        form = self.in_turn("dense", "int8", "uint8", "int4", "uint4", 1, 2, 3, 4, 6, 8, "vectors", "scaled", "sparse")
        if form == "dense":
            return self.floats(self.numbers.normal(size=shape))
        if form == "sparse":
            return self.sparse(shape)
        if form == "vectors":
            return self.palette(shape, 4, 2)
        if form == "scaled":
            return self.scaled(*self.palette(shape, 4))
        if isinstance(form, int):
            return self.palette(shape, form)
        half = 2 ** (int(form[-1]) - 1)
        levels = self.numbers.integers(0, 2 * half, shape) - half * (form[0] == "i")
        return self.scaled(self.packed(levels, form), levels, form)


def spread(blocks, shape):
    for axis, size in enumerate(shape):
        blocks = np.repeat(blocks, size // blocks.shape[axis], axis)
    return blocks
