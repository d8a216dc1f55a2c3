"""Turns a line such as `softmax(x=f[2,5], axis=1)` into a program.

`f`, `i` and `b` before a shape are inputs of floats, integers and booleans, and `s` is the state. `w`, `mask`,
`bytemask` and the name of a type are constants in the weight file. The results of the last op are the outputs.
"""

import ast
import math
import re
import struct
from pathlib import Path

import numpy as np

import milrun

INPUTS = {"f": "fp16", "i": "int32", "b": "bool"}
STORED = {"w": "fp16", "mask": "uint1", "bytemask": "uint8"}
CODES = {"fp16": 1, "fp32": 2, "uint8": 3, "int8": 4, "int4": 8, "uint1": 9, "uint2": 10, "uint4": 11, "uint3": 12}
CODES |= {"uint6": 13, "int32": 14}
OPERAND = re.compile(
    r'(?<=[=(])(\w+\[[\d,]*\]|\[[-\w.,\[\]]*\]|"[^"]*"|-?\d[\d.]*|true|false)|(?<=, )(\w+\[[\d,]*\]|\d+|true)'
)
FORMS = ["plain", "constant", "hidden", "flexible"]


def expanded(line):
    if not (found := re.search(r"\{(.*?)\}", line)):
        return [line]
    return [each for word in found[1].split("|") for each in expanded(line.replace(found[0], word, 1))]


def lines_of(name):
    lines = Path(__file__).with_name(name).read_text().splitlines()
    return [each for line in lines if line and line[0] != "#" for each in expanded(line)]


def op_lines():
    """The examples that stand beside the ops, and those of ops.txt."""
    sources = "".join(file.read_text() for file in sorted((Path(__file__).parents[3] / "src/ops").rglob("*.cpp")))
    examples = re.findall(r"^ *// Example: (.*)", sources, re.MULTILINE)
    return [each for line in examples for each in expanded(line)] + lines_of("ops.txt")


class Brief:
    """In the form "constant" the inputs are weights, in "hidden" the passes cannot see the literals' values, and in
    "flexible" no size is declared."""

    def __init__(self, line, form="plain"):
        line, _, opset = line.partition(" @")
        self.form, self.opset = form, opset or "ios18"
        self.parameters, self.defaults, self.statements = [], [], []
        self.weights = bytearray(struct.pack("<II56x", 0, 2))
        self.random = np.random.default_rng(0)
        for statement in line.split("; "):
            results, _, call = statement.rpartition(" = ")
            call = OPERAND.sub(lambda found: self.operand(found[0]), call).replace("=", " = ").replace("  =  ", " = ")
            self.outputs = results or ("" if call.startswith("write_state") else "y")
            declared = ", ".join(f"tensor<fp16, [4, 5]> {name}" for name in self.outputs.split(", ") if name)
            self.statements.append(f"{declared}{' = ' * bool(declared)}{call};")

    def operand(self, text):
        if text[0] == '"':
            return f"string({text})"
        if not (found := re.fullmatch(r"(\w+)(\[.*\])", text)):
            return self.literal(text)
        kind, shape = found[1], ast.literal_eval(found[2])
        if kind == "s":
            self.parameters.append(f"state<tensor<fp16, {shape}>> state")
            return "state"
        if kind not in INPUTS or (kind == "f" and self.form == "constant"):
            return self.stored("w" if kind == "f" else kind, shape)
        name = f"x{len(self.parameters)}"
        self.defaults.append(f'{{"{name}", {shape}}}')
        self.parameters.append(f"{self.declared(f'tensor<{INPUTS[kind]}, {shape}>')} {name}")
        return name

    def literal(self, text):
        dtype = "bool" if "e" in text else "fp16" if "." in text else "int32"
        rank = len(text) - len(text.lstrip("["))
        kind = f"tensor<{dtype}, [{', '.join('?' * rank)}]>"
        literal = f"{kind if rank else dtype}({text.replace(',', ', ')})"
        if self.form != "hidden":
            return literal
        name = f"h{len(self.statements)}"
        self.statements.append(f"{kind} {name} = select(cond = never, a = {dtype}(0), b = {literal});")
        return name

    def stored(self, kind, shape):
        dtype, count = STORED.get(kind, kind), math.prod(shape)
        size = -(-count * int(re.search(r"\d+", dtype)[0]) // 8)
        if dtype.startswith("fp"):
            data = self.random.normal(size=count).astype(f"float{dtype[2:]}").tobytes()
        else:
            data = b"\x10" * size if kind.endswith("mask") else self.random.bytes(size)
        offset = len(self.weights)
        self.weights += struct.pack("<IIQQ40x", 0xDEADBEEF, CODES[dtype], size, offset + 64) + data + bytes(-size % 64)
        blob = f'BLOBFILE(path = string("@model_path/weight.bin"), offset = uint64({offset}))'
        return f"tensor<{dtype}, {shape}>({blob})"

    def declared(self, kind):
        return re.sub(r"(?<=[\[ ])\d+", "?", kind) if self.form == "flexible" else kind

    def text(self):
        parameters, statements, attributes = list(self.parameters), list(self.statements), ""
        if self.form == "hidden":
            parameters.append("tensor<bool, []> always")
            statements.insert(0, "tensor<bool, []> never = logical_not(x = always);")
        if self.form == "flexible" and self.defaults:
            attributes = (
                f' [FlexibleShapeInformation = tuple<int32>((("DefaultShapes", {{{", ".join(self.defaults)}}})))]'
            )
        head = f"func main<{self.opset}>({', '.join(parameters)}){attributes} {{"
        return "\n".join(["program(1.3) {", head, *statements, f"}} -> ({self.outputs});", "}", ""])

    def settled(self, folder):
        """The text, with the type that each op turns out to give. It raises an error if the program does not run."""
        text = self.text()
        (folder / "weight.bin").write_bytes(self.weights)
        while True:
            (folder / "model.mil").write_text(text)
            try:
                model = milrun.Model(folder / "model.mil", optimize=False, threads=1)
                inputs = {name: np.ones(feature.shape, np.int32) for name, feature in model.inputs.items()}
                model.predict(inputs, model.make_state())
                return text
            except milrun.Error as error:
                if not (found := re.search(r"it gives (.*), and the program declares '(\w+)'", str(error))):
                    raise
                before = text
                text = re.sub(rf"tensor<[^>]*> {found[2]}\b", f"{self.declared(found[1])} {found[2]}", text)
                if text == before:
                    raise
