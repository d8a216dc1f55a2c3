"""Writes a program's text and weights, and keeps inputs that fit it."""

import math
import random
import struct
from dataclasses import dataclass

import numpy as np

NUMPY_TYPES = {"fp16": np.float16, "fp32": np.float32, "int32": np.int32}
BLOB_CODES = {"float16": 1, "float32": 2, "uint8": 3, "int8": 4}
MIL_TYPES = {"float16": "fp16", "float32": "fp32", "uint8": "uint8", "int8": "int8"}


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple
    dtype: str

    @property
    def size(self):
        return math.prod(self.shape)

    @property
    def rank(self):
        return len(self.shape)


class Builder:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.float = self.rng.choice(["fp32", "fp32", "fp16"])
        # The length of the sequence. A flexible program declares no dimension of that size.
        self.length = self.rng.choice([1, 3, 5, 7, 13, 37, 67])
        self.is_flexible = self.length > 3 and self.chance(0.4)
        self.inputs, self.parameters, self.lines, self.values, self.outputs = {}, [], [], [], []
        self.exact_inputs, self.padding_masks = set(), {}
        self.filters = {}  # By shape, so that layers with other settings can share them.
        self.weights = bytearray(struct.pack("<II56x", 0, 2))

    @property
    def numpy_float(self):
        return NUMPY_TYPES[self.float]

    def chance(self, probability):
        return self.rng.random() < probability

    def usually(self, usual, *others):
        """What a pass expects, or now and then something else."""
        return self.rng.choice(others) if self.chance(0.15) else usual

    def type_of(self, value):
        dims = ["?" if self.is_flexible and dim == self.length else str(dim) for dim in value.shape]
        return f"tensor<{value.dtype}, [{', '.join(dims)}]>"

    def input(self, shape):
        return self.given(self.numbers.normal(size=shape), self.float, is_exact=False)

    def given(self, array, dtype, is_exact=True):
        """An exact input, such as a mask, has values that the program relies on."""
        value = Value(f"in{len(self.inputs)}", np.shape(array), dtype)
        self.inputs[value.name] = np.asarray(array, NUMPY_TYPES[dtype])
        self.parameters.append(f"{self.type_of(value)} {value.name}")
        if is_exact:
            self.exact_inputs.add(value.name)
        return value

    def state(self, shape):
        value = Value(f"state{len(self.parameters)}", tuple(shape), "fp16")
        self.parameters.append(f"state<tensor<fp16, {list(shape)}>> {value.name}")
        return value

    def stored(self, array):
        offset = len(self.weights)
        record = struct.pack("<IIQQ40x", 0xDEADBEEF, BLOB_CODES[array.dtype.name], array.nbytes, offset + 64)
        self.weights += record + array.tobytes() + bytes(-array.nbytes % 64)
        value = Value(f"w{offset}", array.shape, MIL_TYPES[array.dtype.name])
        declared = f"tensor<{value.dtype}, {list(array.shape)}>"
        blob = f'BLOBFILE(path = string("@model_path/weight.bin"), offset = uint64({offset}))'
        self.lines.append(f"{declared} {value.name} = const()[val = {declared}({blob})];")
        return value

    def weight(self, shape, deviation=1.0, mean=0.0):
        return self.stored(self.numbers.normal(mean, deviation, shape).astype(self.numpy_float))

    def literal(self, value):
        if isinstance(value, Value):
            return value.name
        if isinstance(value, tuple):
            return f"({', '.join(map(self.literal, value))})"
        if isinstance(value, str):
            return f'string("{value}")'
        items = value if isinstance(value, list) else [value]
        dtype = {bool: "bool", int: "int32", float: self.float}[type(items[0])]
        text = ", ".join(str(item).lower() for item in items)
        return f"tensor<{dtype}, [{len(items)}]>([{text}])" if isinstance(value, list) else f"{dtype}({text})"

    def ops(self, kind, shapes, result_type=None, /, **operands):
        results = [Value(f"v{len(self.lines)}_{i}", tuple(s), result_type or self.float) for i, s in enumerate(shapes)]
        declared = ", ".join(f"{self.type_of(result)} {result.name}" for result in results)
        arguments = ", ".join(f"{key} = {self.literal(value)}" for key, value in operands.items() if value is not None)
        self.lines.append(f"{declared}{' = ' * bool(results)}{kind}({arguments});")
        self.values += [result for result in results if result.dtype == self.float]
        return results

    def op(self, kind, shape, result_type=None, /, **operands):
        return self.ops(kind, [shape], result_type, **operands)[0]

    def same(self, kind, x, **operands):
        return self.op(kind, x.shape, x.dtype, x=x, **operands)

    def binary(self, kind, x, y):
        if kind in ("add", "mul") and self.chance(0.3):
            x, y = y, x
        return self.op(kind, np.broadcast_shapes(*(getattr(side, "shape", ()) for side in (x, y))), x=x, y=y)

    def cast(self, x, dtype):
        return x if x.dtype == dtype else self.op("cast", x.shape, dtype, x=x, dtype=dtype)

    def transpose(self, x, perm):
        return self.op("transpose", [x.shape[axis] for axis in perm], x.dtype, x=x, perm=list(perm))

    def reshape(self, x, shape):
        written = list(shape)
        if self.chance(0.4):
            written[self.rng.randrange(len(shape))] = -1
        return self.op("reshape", shape, x.dtype, x=x, shape=written)

    def slice(self, x, axis, first, end):
        begins, ends, shape = [0] * x.rank, list(x.shape), list(x.shape)
        begins[axis], ends[axis], shape[axis] = first, end, end - first
        whole = [other != axis % x.rank for other in range(x.rank)] if self.chance(0.7) else None
        return self.op("slice_by_index", shape, x.dtype, x=x, begin=begins, end=ends, end_mask=whole)

    def concat(self, values, axis):
        shape = list(values[0].shape)
        shape[axis] = sum(value.shape[axis] for value in values)
        return self.op("concat", shape, values[0].dtype, values=tuple(values), axis=axis)

    def like(self, x):
        """An earlier value of the same shape, or else a new input."""
        earlier = [value for value in self.values if value.shape == x.shape and value != x]
        return self.rng.choice(earlier) if earlier else self.input(x.shape)

    def finish(self, x):
        """Inner values that are outputs too stop many a fusion."""
        last = self.same("identity", x)
        inner = [self.rng.choice(self.values) for _ in range(self.rng.choice([0, 0, 0, 1, 3]))]
        self.outputs = list(dict.fromkeys([last, *inner]))

    def text(self):
        body = "".join(f"    {line}\n" for line in self.lines)
        results = ", ".join(value.name for value in self.outputs)
        return (
            f"program(1.3)\n{{\n  func main<ios18>({', '.join(self.parameters)}) {{\n{body}  }} -> ({results});\n}}\n"
        )

    def write(self, folder):
        (folder / "weight.bin").write_bytes(self.weights)
        (folder / "model.mil").write_text(self.text())
        return folder / "model.mil"
