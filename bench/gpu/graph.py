"""Reads one function of a compiled model as a graph. It knows the straight-line text that Apple's compiler writes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bench.gpu.weights import DECODERS, NUMPY_TYPES, Array, read_blob

TYPE = r"(?:tensor<(?P<element>\w+), \[(?P<dims>[^\]]*)\]>|(?P<scalar>\w+))"
DECLARATION = re.compile(rf"(?P<state>state<)?{TYPE}>? (?P<name>\w+)")
STATEMENT = re.compile(r"\s*(?:(?P<results>[^=(]*) = )?(?P<kind>\w+)\((?P<bindings>.*);")
LITERAL = r'BLOBFILE\(.*?offset = [^(]*\((?P<offset>\d+)\)\)|"(?P<text>[^"]*)"|(?P<numbers>[^()]*)'
BINDING = re.compile(rf"(?P<key>\w+) = (?:{TYPE}\((?:{LITERAL})\)|\((?P<names>[^()]*)\)|(?P<name>\w+))")


@dataclass(eq=False)
class Node:
    """An op and its result. An operand is a node, a constant array, a string, or a list of nodes and arrays.

    A state is a value like any other: `write_state` takes the old one and gives the new one.
    """

    kind: str
    operands: dict[str, Any] = field(default_factory=dict)
    # As declared, with -1 for a flexible dimension. A rewrite's new nodes have none.
    shape: tuple[int, ...] = ()

    def sources(self) -> Iterator["Node"]:
        for operand in self.operands.values():
            yield from (
                item for item in (operand if isinstance(operand, list) else [operand]) if isinstance(item, Node)
            )


@dataclass
class Graph:
    inputs: dict[str, Node] = field(default_factory=dict)
    states: list[Node] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: dict[str, Node] = field(default_factory=dict)
    last_writes: dict[str, Node] = field(default_factory=dict)

    def needed_nodes(self) -> list[Node]:
        """Those that an output or a state depends on, in the program's order."""
        needed: set[Node] = set()
        waiting = [*self.outputs.values(), *self.last_writes.values()]
        while waiting:
            if (node := waiting.pop()) not in needed:
                needed.add(node)
                waiting += node.sources()
        return [node for node in self.nodes if node in needed]


def shape_of(match: re.Match[str]) -> tuple[int, ...]:
    return tuple(-1 if size == "?" else int(size) for size in re.findall(r"\d+|\?", match["dims"] or ""))


def number(word: str) -> float:
    if word in ("true", "false"):
        return word == "true"
    return float.fromhex(word) if "0x" in word else float(word)


def operand_of(binding: re.Match[str], values: dict[str, Any], weights: Array) -> Any:
    if binding["name"]:
        return values[binding["name"]]
    if binding["names"]:
        return [values[name] for name in binding["names"].split(", ")]
    if binding["text"] is not None:
        return binding["text"]
    element = binding["element"] or binding["scalar"]
    if binding["offset"]:
        return read_blob(weights, int(binding["offset"]), element, shape_of(binding))
    numbers = [number(word) for word in re.findall(r"[^\s,\[\]]+", binding["numbers"])]
    return np.array(numbers).astype(NUMPY_TYPES[element]).reshape(shape_of(binding))


def read_graph(model: Path, function: str) -> Graph:
    """Compressed weights are decoded here, and so are constants like any other."""
    pattern = rf"func {re.escape(function)}<\w+>\(([^)]*)\)[^\n]*\n(.*?)\n\s*}} -> \(([^)]*)\);"
    if not (found := re.search(pattern, (model / "model.mil").read_text(), re.DOTALL)):
        raise ValueError(f"{model} has no function '{function}'")
    parameters, body, returned = found.groups()
    weights = np.memmap(model / "weights/weight.bin", np.uint8, "r")

    graph = Graph()
    values: dict[str, Any] = {}
    for parameter in DECLARATION.finditer(parameters):
        node = values[parameter["name"]] = Node("state" if parameter["state"] else "input", shape=shape_of(parameter))
        if parameter["state"]:
            graph.states.append(node)
        else:
            graph.inputs[parameter["name"]] = node

    for line in body.splitlines():
        if not (statement := STATEMENT.fullmatch(line)):
            raise ValueError(f"{model}: cannot read the line '{line.strip()[:100]}'")
        kind, results = statement["kind"], list(DECLARATION.finditer(statement["results"] or ""))
        bindings = {binding["key"]: binding for binding in BINDING.finditer(statement["bindings"])}
        operands = {key: operand_of(binding, values, weights) for key, binding in bindings.items() if key != "name"}
        if kind == "const":
            values[results[0]["name"]] = operands["val"]
        elif kind in DECODERS:
            values[results[0]["name"]] = DECODERS[kind](**operands)
        elif kind == "read_state":
            values[results[0]["name"]] = operands["input"]
        elif kind == "write_state":
            state = bindings["input"]["name"]
            values[state] = graph.last_writes[state] = Node(kind, operands)
            graph.nodes.append(values[state])
        else:
            for part, result in enumerate(results):
                which = {"part": np.array(part)} if kind == "split" else {}
                values[result["name"]] = Node(kind, operands | which, shape_of(result))
                graph.nodes.append(values[result["name"]])
    graph.outputs = {name: values[name] for name in returned.split(", ")}
    return graph
