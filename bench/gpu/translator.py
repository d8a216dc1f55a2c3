"""Makes a function of eager PyTorch from a compiled model, for one set of input shapes.

It is about what a module of transformers runs, with less Python around it. It is weaker than a tuned module here:
- Projections that the program keeps apart stay apart, and rotary embeddings, masks and residual sums are several
  element-wise kernels. Nothing is compiled.
- Attention takes a mask as a bias, so it reads all the slots of a cache, and FlashAttention runs only with no mask.
- Keys and values are copied for each query head of a group.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.gpu.graph import Node, read_graph
from bench.gpu.ops import OPS, SETTINGS, require
from bench.gpu.recorder import Recorder
from bench.gpu.rewrites import rewrite
from scripts.trained.case import Arrays

WHOLE_TYPES = {"bool": torch.bool, "int32": torch.int32, "int64": torch.int64}


@dataclass
class Module:
    """`call` takes tensors on the device, in the order of `inputs`, and updates the states in place."""

    inputs: list[str]
    outputs: list[str]
    states: list[Tensor]
    call: Callable[..., tuple[Tensor, ...]]


class Evaluator:
    """An op of constants and shapes runs on the host in fp32. Any other runs on the device in the chosen type."""

    def __init__(self, recorder: Recorder, values: dict[Node, Tensor], device: str, dtype: torch.dtype) -> None:
        self.recorder, self.values, self.device, self.dtype = recorder, values, device, dtype
        self.uploaded: dict[int, Tensor] = {}

    def resolve(self, operand: Any) -> Any:
        if isinstance(operand, list):
            return [self.resolve(item) for item in operand]
        return self.evaluate(operand) if isinstance(operand, Node) else operand

    def on_host(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.on_host(item) for item in value]
        tensor = torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value
        return tensor.float() if tensor.is_floating_point() else tensor

    def on_device(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.on_device(item) for item in value]
        if value is None or self.recorder.varies(value):
            return value
        # A mask may hold the lowest fp32 number, which must not become an infinity that is then multiplied by 0.
        limit = torch.finfo(self.dtype).max
        if value.ndim == 0:
            return max(-limit, min(limit, number)) if isinstance(number := value.item(), float) else number
        if id(value) not in self.uploaded:
            tensor = torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value
            tensor = tensor.to(self.device)
            if tensor.is_floating_point():
                tensor = (tensor if tensor.dtype == torch.float16 else tensor.clamp(-limit, limit)).to(self.dtype)
            self.uploaded[id(value)] = tensor.contiguous()
        return self.uploaded[id(value)]

    def evaluate(self, node: Node) -> Tensor:
        if node not in self.values:
            require(node.kind in OPS, f"this use of the op '{node.kind}'")
            operands = {name: self.resolve(operand) for name, operand in node.operands.items()}
            varies = self.recorder.varies(list(operands.values()))
            for name, value in operands.items():
                if name == "dtype":
                    operands[name] = WHOLE_TYPES.get(value, self.dtype if varies else torch.float32)
                elif name in SETTINGS:
                    operands[name] = value.tolist()
                elif not isinstance(value, str):
                    operands[name] = self.on_device(value) if varies else self.on_host(value)
            self.values[node] = OPS[node.kind](**operands)
        return self.values[node]


def translate(model: Path, function: str, examples: Arrays, device: str, dtype: torch.dtype) -> Module:
    """The states start as zeros. Call this, and the result, in inference mode."""
    graph = read_graph(model, function)
    rewrite(graph)
    inputs = {node: torch.from_numpy(examples[name].copy()).to(device) for name, node in graph.inputs.items()}
    states = {node: torch.zeros(node.shape, dtype=dtype, device=device) for node in graph.states}
    with Recorder(list(inputs.values()), list(states.values())) as recorder:
        narrowed = {
            node: tensor.to(dtype) if tensor.dtype.is_floating_point else tensor for node, tensor in inputs.items()
        }
        evaluator = Evaluator(recorder, narrowed | states, device, dtype)
        for node in graph.needed_nodes():
            evaluator.evaluate(node)
    for state in states.values():
        state.zero_()
    call = recorder.function([evaluator.values[node] for node in graph.outputs.values()])
    return Module(list(graph.inputs), list(graph.outputs), list(states.values()), call)
