"""Programs of any size, in the shapes that a pass or a plan could handle in more than linear time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

Shape = Sequence[int | str]


def type_of(shape: Shape, dtype: str = "fp16") -> str:
    return f"tensor<{dtype}, [{', '.join(map(str, shape))}]>"


def ints(*values: int) -> str:
    return f"tensor<int32, [{len(values)}]>({list(values)})"


class Writer:
    """Writes one function as MIL text. Weights are literals, or else blobs for --random-weights to invent."""

    def __init__(self, literal_weights: bool = False) -> None:
        self.literal_weights = literal_weights
        self.parameters: list[str] = []
        self.lines: list[str] = []
        self.ops = 0

    def input(self, name: str, shape: Shape) -> str:
        self.parameters.append(f"{type_of(shape)} {name}")
        return name

    def state(self, name: str, shape: Shape) -> str:
        self.parameters.append(f"state<{type_of(shape)}> {name}")
        return name

    def weight(self, rows: int, columns: int = 0) -> str:
        name = f"w{len(self.lines)}"
        declared = type_of([rows, columns] if columns else [rows])
        value = (
            f'BLOBFILE(path = string("@model_path/weights/weight.bin"), offset = uint64({64 * len(self.lines) + 64}))'
        )
        if self.literal_weights:
            value = str([[(i + j) % 5 / 8 for j in range(columns)] if columns else 1.0 for i in range(rows)])
        self.lines.append(f"{declared} {name} = const()[val = {declared}({value})];")
        return name

    def results(self, kind: str, shapes: Sequence[Shape], **operands: str) -> list[str]:
        names = [f"v{len(self.lines)}_{i}" for i in range(len(shapes))]
        declared = ", ".join(f"{type_of(shape)} {name}" for shape, name in zip(shapes, names, strict=True))
        arguments = ", ".join(f"{key} = {value}" for key, value in operands.items())
        self.lines.append(f"{declared}{' = ' * bool(names)}{kind}({arguments});")
        self.ops += 1
        return names

    def op(self, kind: str, shape: Shape, /, **operands: str) -> str:
        return self.results(kind, [shape], **operands)[0]

    def concat(self, values: Sequence[str], shape: Shape, axis: int) -> str:
        return self.op("concat", shape, values=f"({', '.join(values)})", axis=f"int32({axis})")

    def finish(self, *results: str) -> str:
        body = "\n".join(self.lines)
        header = f"func main<ios18>({', '.join(self.parameters)})"
        return f"program(1.3)\n{{\n{header} {{\n{body}\n}} -> ({', '.join(results)});\n}}\n"


@dataclass
class Encoder:
    """A transformer with rotary embedding and a gated feed-forward part, spelled out as a converter would."""

    width: int = 16
    heads: int = 2
    length: int | str = 8

    def linear(self, w: Writer, x: str, inputs: int, outputs: int) -> str:
        return w.op("linear", [1, self.length, outputs], x=x, weight=w.weight(outputs, inputs))

    def norm(self, w: Writer, x: str) -> str:
        return w.op("layer_norm", [1, self.length, self.width], x=x, axes=ints(-1), gamma=w.weight(self.width))

    def head_shape(self) -> Shape:
        return [1, self.heads, self.length, self.width // self.heads]

    def project(self, w: Writer, x: str) -> str:
        depth = self.width // self.heads
        x = self.linear(w, x, self.width, self.width)
        x = w.op("reshape", [1, self.length, self.heads, depth], x=x, shape=ints(1, -1, self.heads, depth))
        return w.op("transpose", self.head_shape(), x=x, perm=ints(0, 2, 1, 3))

    def rotate(self, w: Writer, x: str) -> str:
        shape = self.head_shape()
        half = [*shape[:3], self.width // self.heads // 2]
        low, high = w.results("split", [half, half], x=x, axis="int32(-1)", num_splits="int32(2)")
        turned = w.concat([w.op("mul", half, x=high, y="fp16(-1)"), low], shape, -1)
        return w.op("add", shape, x=w.op("mul", shape, x=x, y="cos"), y=w.op("mul", shape, x=turned, y="sin"))

    def attend(self, w: Writer, x: str) -> str:
        query, key, value = (self.project(w, x) for _ in range(3))
        square = [1, self.heads, self.length, self.length]
        scores = w.op("matmul", square, x=self.rotate(w, query), y=self.rotate(w, key), transpose_y="bool(true)")
        scores = w.op("add", square, x=w.op("mul", square, x=scores, y="fp16(0.125)"), y="mask")
        x = w.op("matmul", self.head_shape(), x=w.op("softmax", square, x=scores), y=value)
        x = w.op("transpose", [1, self.length, self.heads, self.width // self.heads], x=x, perm=ints(0, 2, 1, 3))
        x = w.op("reshape", [1, self.length, self.width], x=x, shape=ints(1, -1, self.width))
        return self.linear(w, x, self.width, self.width)

    def write(self, w: Writer, ops: int) -> str:
        """Writes whole layers until there are that many ops, and returns the result's name."""
        shape = [1, self.length, self.width]
        x = w.input("x", shape)
        w.input("mask", [1, 1, 1, self.length])
        for table in ("cos", "sin"):
            w.input(table, self.head_shape()[2:])
        while w.ops < ops:
            x = w.op("add", shape, x=x, y=self.attend(w, self.norm(w, x)))
            both = self.linear(w, self.norm(w, x), self.width, 2 * self.width)
            gate, values = w.results("split", [shape, shape], x=both, axis="int32(-1)", num_splits="int32(2)")
            gated = w.op("mul", shape, x=w.op("gelu", shape, x=gate), y=values)
            x = w.op("add", shape, x=x, y=self.linear(w, gated, self.width, self.width))
        return x


def transformer(w: Writer, ops: int) -> str:
    return Encoder().write(w, ops)


def chain(w: Writer, ops: int) -> str:
    x = w.input("x", [16])
    while w.ops < ops:
        x = w.op("tanh", [16], x=w.op("add", [16], x=w.op("identity", [16], x=x), y=w.weight(16)))
    return x


def fan(w: Writer, ops: int) -> str:
    """Every branch reads one input, repeats another's work, and goes into one op."""
    x = w.input("x", [16])
    branches = []
    while w.ops < ops:
        scaled = w.op("mul", [16], x=x, y=w.weight(16))
        branches.append(w.op("identity", [16], x=w.op("add", [16], x=scaled, y=w.op("tanh", [16], x=x))))
    return w.concat(branches, [16 * len(branches)], 0)


def split(w: Writer, ops: int) -> str:
    """One op has a result for each of the others."""
    parts = w.results("split", [[4]] * ops, x=w.input("x", [4 * ops]), axis="int32(0)", num_splits=f"int32({ops})")
    total = parts[0]
    for part in parts[1:]:
        total = w.op("add", [4], x=total, y=part)
    return total


def states(w: Writer, ops: int) -> str:
    """All states are read first, and each then has a row read and a row written."""
    x = w.input("x", [1, 16])
    names = [w.state(f"cache_{i}", [4, 16]) for i in range(ops // 6)]
    for name, old in [(name, w.op("read_state", [4, 16], input=name)) for name in names]:
        row = w.op("slice_by_index", [1, 16], x=old, begin=ints(0, 0), end=ints(1, 16))
        x = w.op("tanh", [1, 16], x=w.op("add", [1, 16], x=x, y=row))
        new = w.op("slice_update", [4, 16], x=old, update=x, begin=ints(1, 0), end=ints(2, 16))
        w.results("write_state", [], input=name, data=new)
    return x


def slices(w: Writer, ops: int) -> str:
    """Each is a slice of the one before, and the first is of a state."""
    x = w.op("read_state", [ops, 4], input=w.state("cache", [ops, 4]))
    for rows in range(ops - 1, 0, -1):
        x = w.op("slice_by_index", [rows, 4], x=x, begin=ints(0, 0), end=ints(rows, 4))
    return x


FORMS: list[Callable[[Writer, int], str]] = [transformer, chain, fan, split, states, slices]
