"""Records a function op by op, writes it as a compiled model, and evaluates it with the NumPy reference.

There are no shape rules. Each op runs on example inputs as it is added, and its declared type is that of the result.
A dimension is declared flexible if it differs between the examples.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .reference import OPS, Array

STORED_TYPES = {
    "fp16": np.float16,
    "fp32": np.float32,
    "int32": np.int32,
    "bool": bool,
    "int8": np.int8,
    "uint8": np.uint8,
}
BLOB_CODES = {"fp16": 1, "fp32": 2, "uint8": 3, "int8": 4, "uint2": 10}
LARGEST_INLINE_CONSTANT = 9


def widened(array: Array) -> Array:
    return array.astype({"f": np.float64, "b": bool}.get(array.dtype.kind, np.int64))


@dataclass(eq=False)
class Value:
    function: "Function"
    name: str
    dtype: str
    examples: list[Array]

    @property
    def shape(self) -> tuple[int, ...]:
        """A flexible dimension is -1."""
        sizes = zip(*(example.shape for example in self.examples), strict=True)
        return tuple(size[0] if len(set(size)) == 1 else -1 for size in sizes)

    def __add__(self, other: Any) -> "Value":
        return self.function.op("add", x=self, y=other)

    def __sub__(self, other: Any) -> "Value":
        return self.function.op("sub", x=self, y=other)

    def __rsub__(self, other: Any) -> "Value":
        return self.function.op("sub", x=other, y=self)

    def __mul__(self, other: Any) -> "Value":
        return self.function.op("mul", x=self, y=other)

    def __matmul__(self, other: Any) -> "Value":
        return self.function.op("matmul", x=self, y=other, transpose_x=False, transpose_y=False)

    def __getitem__(self, ranges: tuple[slice, ...]) -> "Value":
        bounds = [part.indices(size) for part, size in zip(ranges, self.shape, strict=True)]
        return self.apply("slice_by_index", begin=[at[0] for at in bounds], end=[at[1] for at in bounds])

    def apply(self, kind: str, **operands: Any) -> "Value":
        return self.function.op(kind, x=self, **operands)

    def cast(self, dtype: str) -> "Value":
        return self.apply("cast", dtype=dtype)

    def reshape(self, *shape: int) -> "Value":
        return self.apply("reshape", shape=list(shape))

    def transpose(self, *perm: int) -> "Value":
        return self.apply("transpose", perm=list(perm))

    def expand(self, *axes: int) -> "Value":
        return self.apply("expand_dims", axes=list(axes))

    def split(self, count: int, axis: int) -> list["Value"]:
        return self.function.ops("split", x=self, num_splits=count, axis=axis)


Operand = Value | tuple[Value, ...]


@dataclass
class Op:
    kind: str
    operands: dict[str, Operand]
    results: list[Value]

    def evaluate(self, array_of: Callable[[Value], Array]) -> list[Array]:
        arguments = {
            name: [*map(array_of, operand)] if isinstance(operand, tuple) else array_of(operand)
            for name, operand in self.operands.items()
        }
        results = OPS[self.kind](**arguments)
        return results if isinstance(results, list) else [np.asarray(results)]


class Function:
    """Python numbers and NumPy arrays become constants. Floats among them get the type `float_type`."""

    def __init__(self, name: str = "main", float_type: str = "fp16") -> None:
        self.name, self.float_type = name, float_type
        # Functions that ask for the same weights in the same order get equal ones, which the weight file holds once.
        self.random = np.random.default_rng(0)
        self.inputs: list[Value] = []
        self.states: list[Value] = []
        self.constants: dict[Value, Any] = {}
        self.body: list[Op] = []
        self.outputs: list[Value] = []
        self.example_count = 1

    def input(self, name: str, dtype: str, *shapes: Sequence[int]) -> Value:
        """A flexible input has two shapes: its default, which is also its smallest, and its largest."""
        self.example_count = len(shapes)
        self.inputs.append(Value(self, name, dtype, [widened(np.ones(shape, STORED_TYPES[dtype])) for shape in shapes]))
        return self.inputs[-1]

    def state(self, name: str, shape: Sequence[int]) -> Value:
        self.states.append(Value(self, name, "fp16", [np.zeros(shape)]))
        return self.states[-1]

    def output(self, name: str, value: Value) -> None:
        value.name = name
        self.outputs.append(value)

    def type_of(self, array: Array) -> str:
        return {"f": self.float_type, "i": "int32", "b": "bool", "U": "string"}[array.dtype.kind]

    def constant(self, data: Any, dtype: str | None = None) -> Value:
        if isinstance(data, Value):
            return data
        array = np.asarray(data)
        dtype = dtype or self.type_of(array)
        if dtype != "string":
            array = widened(array.astype(STORED_TYPES.get(dtype, np.uint8)))
        value = Value(self, f"c{len(self.constants)}", dtype, [array] * self.example_count)
        self.constants[value] = data if dtype == "string" else array
        return value

    def ops(self, kind: str, /, **given: Any) -> list[Value]:
        operands: dict[str, Operand] = {
            name: tuple(map(self.constant, data)) if isinstance(data, tuple) else self.constant(data)
            for name, data in given.items()
        }
        op = Op(kind, operands, [])
        runs = [
            op.evaluate(lambda value, at=at: self.constants.get(value, value.examples[at]))
            for at in range(self.example_count)
        ]
        for index, examples in enumerate(zip(*runs, strict=True)):
            dtype = given.get("dtype") or self.type_of(examples[0])
            op.results.append(Value(self, f"{kind}_{len(self.body)}_{index}", dtype, list(examples)))
        self.body.append(op)
        return op.results

    def op(self, kind: str, /, **given: Any) -> Value:
        (result,) = self.ops(kind, **given)
        return result

    def concat(self, axis: int, *values: Any) -> Value:
        return self.op("concat", values=values, axis=axis, interleave=False)

    def read(self, state: Value) -> Value:
        result = Value(self, f"read_{len(self.body)}", state.dtype, state.examples)
        self.body.append(Op("read_state", {"input": state}, [result]))
        return result

    def write(self, state: Value, data: Value) -> None:
        self.body.append(Op("write_state", {"data": data, "input": state}, []))

    def evaluate(self, inputs: dict[str, Array], state: dict[str, Array], as_fp16: bool) -> dict[str, Array]:
        """Updates `state`. With `as_fp16`, each fp16-typed result is rounded; otherwise nothing is."""
        arrays = self.constants | {value: widened(inputs[value.name]) for value in self.inputs}
        for op in self.body:
            if op.kind == "write_state":
                state[op.operands["input"].name] = arrays[op.operands["data"]]
            elif op.kind == "read_state":
                source = op.operands["input"]
                arrays[op.results[0]] = state.get(source.name, source.examples[0])
            else:
                for value, array in zip(op.results, op.evaluate(arrays.__getitem__), strict=True):
                    arrays[value] = widened(array.astype(np.float16)) if as_fp16 and value.dtype == "fp16" else array
        return {value.name: arrays[value] for value in self.outputs}


class ProgramWriter:
    """Writes MIL text as Apple's compiler does: a `const` op for each argument, and dialect 1.0 before iOS 18."""

    def __init__(self, opset: str) -> None:
        self.opset, self.is_first_dialect = opset, opset != "ios18"
        self.blobs = bytearray()
        self.offsets: dict[tuple[str, bytes], int] = {}

    def type(self, dtype: str, shape: Sequence[int] = ()) -> str:
        if not shape and not self.is_first_dialect:
            return dtype
        return f"tensor<{dtype}, {list(shape)}>".replace("-1", "?")

    def string(self, text: str) -> str:
        return f'{self.type("string")}("{text}")'

    def blob(self, dtype: str, array: Array) -> str:
        if dtype == "uint2":
            data = (array.reshape(-1, 4) << [0, 2, 4, 6]).sum(1).astype(np.uint8).tobytes()
        else:
            data = array.astype(STORED_TYPES[dtype]).tobytes()
        if (dtype, data) not in self.offsets:
            offset = self.offsets[dtype, data] = 64 + len(self.blobs)
            record = struct.pack("<IIQQ40x", 0xDEADBEEF, BLOB_CODES[dtype], len(data), offset + 64)
            self.blobs += record + data + bytes(-len(data) % 64)
        path = self.string("@model_path/weights/weight.bin")
        return f"BLOBFILE(path = {path}, offset = {self.type('uint64')}({self.offsets[dtype, data]}))"

    def literal(self, value: Value) -> str:
        array = value.examples[0]
        if value.dtype == "string":
            return self.string(str(array))
        is_stored = array.size > LARGEST_INLINE_CONSTANT and value.dtype in BLOB_CODES
        data = self.blob(value.dtype, array) if is_stored else str(array.tolist()).lower()
        return f"{self.type(value.dtype, value.shape)}({data})"

    def declaration(self, value: Value) -> str:
        return f"{self.type(value.dtype, value.shape)} {value.name}"

    def statements(self, function: Function) -> Iterator[str]:
        declared: set[Value] = set()
        for number, op in enumerate(function.body):
            arguments, attributes = [], [f"name = {self.string(f'op_{number}')}"]
            for name, operand in op.operands.items():
                if op.kind.startswith("constexpr_"):
                    (attributes if self.is_first_dialect else arguments).append(f"{name} = {self.literal(operand)}")
                    continue
                values = operand if isinstance(operand, tuple) else [operand]
                for value in values:
                    if value in function.constants and value not in declared:
                        declared.add(value)
                        own_name = f"name = {self.string(value.name)}"
                        yield f"{self.declaration(value)} = const()[{own_name}, val = {self.literal(value)}];"
                names = ", ".join(value.name for value in values)
                arguments.append(f"{name} = ({names})" if isinstance(operand, tuple) else f"{name} = {names}")
            results = f"{', '.join(map(self.declaration, op.results))} = " if op.results else ""
            yield f"{results}{op.kind}({', '.join(arguments)})[{', '.join(attributes)}];"

    def flexible_shapes(self, function: Function) -> str:
        if function.example_count == 1:
            return ""
        shapes = {value.name: [example.shape for example in value.examples] for value in function.inputs}
        defaults = ", ".join(f'{{"{name}", {list(pair[0])}}}' for name, pair in shapes.items())
        ranges = ", ".join(f'{{"{name}", {np.transpose(pair).tolist()}}}' for name, pair in shapes.items())
        text = self.type("string")
        entries = [f"tuple<{text}, dict<{text}, {of}>>" for of in ("tensor<int32, [?]>", "list<tensor<int32, [2]>, ?>")]
        data = f'(("DefaultShapes", {{{defaults}}}), ("RangeDims", {{{ranges}}}))'
        return f"[FlexibleShapeInformation = tuple<{', '.join(entries)}>({data})] "

    def function(self, function: Function) -> str:
        states = [f"state<{self.type(value.dtype, value.shape)}> {value.name}" for value in function.states]
        parameters = ", ".join([*map(self.declaration, function.inputs), *states])
        head = f"  func {function.name}<{self.opset}>({parameters}) {self.flexible_shapes(function)}"
        body = "".join(f"    {statement}\n" for statement in self.statements(function))
        return f"{head}{{\n{body}  }} -> ({', '.join(value.name for value in function.outputs)});\n"

    def write(self, functions: Sequence[Function], folder: Path) -> None:
        (folder / "weights").mkdir(parents=True)
        text = "".join(map(self.function, functions))
        (folder / "model.mil").write_text(f"program({1.0 if self.is_first_dialect else 1.3})\n{{\n{text}}}\n")
        (folder / "weights/weight.bin").write_bytes(struct.pack("<II56x", len(self.offsets), 2) + self.blobs)


@dataclass
class Call:
    function: Function
    inputs: dict[str, Array]
    # The part of the output that is not padding.
    read: Any = ...
    exact: Array = field(init=False)
    in_fp16: Array = field(init=False)


class SmallModel:
    """A model with one output, and a sequence of calls that share a state."""

    path: Path

    def __init__(self, opset: str, calls: list[Call]) -> None:
        self.opset, self.calls = opset, calls
        exact_state: dict[str, Array] = {}
        fp16_state: dict[str, Array] = {}
        for call in calls:
            (call.exact,) = call.function.evaluate(call.inputs, exact_state, as_fp16=False).values()
            (call.in_fp16,) = call.function.evaluate(call.inputs, fp16_state, as_fp16=True).values()

    def save(self, folder: Path) -> "SmallModel":
        self.path = folder / "model.mlmodelc"
        ProgramWriter(self.opset).write(list(dict.fromkeys(call.function for call in self.calls)), self.path)
        return self
