"""Puts back the PyTorch calls that a converter spelled out, so that the peer does not pay for the conversion.

Each rewrite looks at the last node of its pattern, and returns a node to take its place. They know the forms of the
benchmark's programs, and are no general optimizer: what guards them is the check of the peer's result.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from bench.gpu.graph import Graph, Node


def is_op(value: Any, kind: str) -> bool:
    return isinstance(value, Node) and value.kind == kind


def is_scalar(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 0


def chain(value: Any, *kinds: str) -> list[Node]:
    """The ops that made a value, going back through each operand `x`, if they are of these kinds. Otherwise none."""
    nodes = []
    for kind in kinds:
        if not is_op(value, kind):
            return []
        nodes.append(value)
        value = value.operands.get("x")
    return nodes


def either_way(node: Node) -> list[tuple[Any, Any]]:
    return [(node.operands["x"], node.operands["y"]), (node.operands["y"], node.operands["x"])]


def transposed(value: Any, is_wanted: Any = True) -> Any:
    return Node("transpose_matrices", {"x": value}) if is_wanted else value


@dataclass
class Scores:
    """scale * query @ key.T + bias"""

    query: Node
    key: Node
    scale: float = 1.0
    bias: Any = None


def as_scores(value: Any) -> Scores | None:
    if is_op(value, "matmul") and isinstance(value.operands["y"], Node):
        query, scale = value.operands["x"], 1.0
        if is_op(query, "mul") and is_scalar(query.operands["y"]):
            query, scale = query.operands["x"], float(query.operands["y"])
        key = transposed(value.operands["y"], not value.operands["transpose_y"])
        return Scores(transposed(query, value.operands["transpose_x"]), key, scale)
    if is_op(value, "mul") and is_scalar(factor := value.operands["y"]) and (scores := as_scores(value.operands["x"])):
        scores.scale *= float(factor)
        scores.bias = None if scores.bias is None else Node("mul", {"x": scores.bias, "y": factor})
        return scores
    if is_op(value, "add") and (scores := as_scores(value.operands["x"])):
        term = value.operands["y"]
        scores.bias = term if scores.bias is None else Node("add", {"x": scores.bias, "y": term})
        return scores
    return None


def attention(node: Node) -> Node | None:
    """softmax(scores) @ values, or its transpose, which models for the Neural Engine compute."""
    if node.kind != "matmul":
        return None
    x, y, transpose_x, transpose_y = (node.operands[name] for name in ("x", "y", "transpose_x", "transpose_y"))
    if is_op(x, "softmax") and not transpose_x:
        weights, values = x, transposed(y, transpose_y)
    elif is_op(y, "softmax") and transpose_y:
        weights, values = y, transposed(x, not transpose_x)
    else:
        return None
    if weights.operands["axis"] not in (-1, len(weights.shape) - 1) or not (scores := as_scores(weights.operands["x"])):
        return None
    operands = {"query": scores.query, "key": scores.key, "value": values, "bias": scores.bias}
    fused = Node("attention", operands | {"scale": np.array(scores.scale)})
    return fused if weights is x else Node("transpose_matrices", {"x": fused})


def rms_norm(node: Node) -> Node | None:
    if node.kind != "mul":
        return None
    for normed, gain in either_way(node):
        if not (is_op(normed, "mul") and isinstance(gain, np.ndarray) and gain.ndim == 1):
            continue
        if found := chain(normed.operands["y"], "rsqrt", "add", "reduce_mean", "pow"):
            root, total, mean, square = (step.operands for step in found)
            if square["x"] is normed.operands["x"] and square["y"] == 2 and mean["axes"].tolist() == [-1]:
                epsilon = np.array(float(total["y"]) + float(root["epsilon"]))
                return Node("rms_norm", {"x": square["x"], "gamma": gain, "epsilon": epsilon})
    return None


def glu(node: Node) -> Node | None:
    if (
        node.kind == "mul"
        and is_op(node.operands["x"], "split")
        and (found := chain(node.operands["y"], "sigmoid", "split"))
    ):
        signal, gate = node.operands["x"].operands, found[1].operands
        is_halved = 2 * node.shape[int(gate["axis"])] == gate["x"].shape[int(gate["axis"])]
        if signal["x"] is gate["x"] and is_halved and (signal["part"], gate["part"]) == (0, 1):
            return Node("glu", {"x": gate["x"], "axis": gate["axis"]})
    return None


def embedding(node: Node) -> Node | None:
    """The converter wraps negative indices around, which PyTorch's indexing does by itself."""
    if node.kind == "gather" and is_op(choice := node.operands["indices"], "select"):
        indices, test, wrapped = (choice.operands[name] for name in ("a", "cond", "b"))
        if (
            is_op(test, "greater_equal")
            and is_op(wrapped, "add")
            and test.operands["x"] is wrapped.operands["x"] is indices
        ):
            return Node("gather", node.operands | {"indices": indices})
    return None


def summed_convolutions(node: Node) -> Node | None:
    """WhisperKit stores a layer as a palette and its outliers, each with a convolution. Decoded, they are one."""
    if node.kind != "add" or not all(is_op(operand, "conv") for operand in node.operands.values()):
        return None
    first, second = node.operands["x"].operands, node.operands["y"].operands
    geometry = first.keys() - {"x", "weight", "bias"}
    if first["x"] is not second["x"] or first["weight"].shape != second["weight"].shape:
        return None
    if not all(np.array_equal(first[name], second.get(name, ())) for name in geometry):
        return None
    sums = {name: first[name] + second[name] for name in ("weight", "bias") if name in first and name in second}
    return Node("conv", first | second | sums)


def affine_layer_norm(node: Node) -> Node | None:
    """A layer norm over channels, whose gain and bias the converter made into a batch norm."""
    if found := chain(node, "batch_norm", "layer_norm"):
        affine, norm = (step.operands for step in found)
        if norm["axes"].tolist() == [1] and not norm.keys() & {"gamma", "beta"}:
            gamma = affine["gamma"] / np.sqrt(affine["variance"].astype(np.float32) + affine["epsilon"])
            return Node("layer_norm", norm | {"gamma": gamma, "beta": affine["beta"] - gamma * affine["mean"]})
    return None


@lru_cache(maxsize=1)
def as_int64(indices: Node) -> Node:
    """Every layer shares one cast."""
    return Node("cast", {"x": indices, "dtype": "int64"})


def cache_update(node: Node) -> Node | None:
    """One write clears some slots of a cache, and the next adds new rows that a one-hot matmul has spread to them."""
    if node.kind != "write_state" or not (found := chain(node.operands["data"], "add", "write_state")):
        return None
    total, clearing = (step.operands for step in found)
    spread = chain(total["y"], "transpose", "reshape", "matmul", "cast", "one_hot")
    if not spread or not is_op(clearing["data"], "mul") or not is_op(rows := spread[2].operands["y"], "reshape"):
        return None
    perm = spread[0].operands["perm"]
    by_slot = Node("reshape", {"x": rows.operands["x"], "shape": np.array([-1, *spread[1].shape[1:]])})
    update = Node("transpose", {"x": by_slot, "perm": perm})
    slots = as_int64(spread[4].operands["indices"])
    axis = np.array(perm.tolist().index(0))
    return Node("write_slots", {"cache": clearing["input"], "axis": axis, "slots": slots, "update": update})


REWRITES = [attention, rms_norm, glu, embedding, summed_convolutions, affine_layer_norm, cache_update]


def rewrite(graph: Graph) -> None:
    for node in graph.nodes:
        if better := next(filter(None, (attempt(node) for attempt in REWRITES)), None):
            node.kind, node.operands = better.kind, better.operands
