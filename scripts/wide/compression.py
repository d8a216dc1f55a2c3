"""Compresses a network so that PyTorch, the ONNX export and the Core ML model all hold the same weights.

The weights are first rounded in PyTorch to values that the compressed form stores exactly. coremltools then loses
nothing more, and every engine can be compared with one right answer. For 8-bit activations, each side uses its own
quantizer, and the right answer is that of the float network.
"""

from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import coremltools.optimize.coreml as optimize
import torch
from coremltools.optimize.torch.quantization import LinearQuantizer, LinearQuantizerConfig
from onnxruntime.quantization import QuantType, quantize_static
from torch import nn

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
# coremltools leaves weights of this size or less alone.
SMALL = 2048
BLOCK = 32


def fold_batch_norm_scales(network: Any, inputs: Sequence[Any]) -> None:
    """Moves each batch norm's scale into the convolution before it, as the converters would after the rounding."""
    latest: list[Any] = [None, None]

    def remember(conv: Any, _: Any, result: Any) -> None:
        latest[:] = conv, result

    def fold(norm: Any, operands: Any) -> None:
        conv, result = latest
        if operands[0] is result:
            scale = norm.weight / (norm.running_var + norm.eps).sqrt()
            conv.weight *= scale.reshape(-1, *[1] * (conv.weight.ndim - 1))
            result *= scale.reshape(-1, *[1] * (result.ndim - 2))
            if conv.bias is not None:
                conv.bias *= scale
            norm.running_mean *= scale
            norm.running_var.fill_(1 - norm.eps)
            norm.weight.fill_(1)

    hooks = [m.register_forward_hook(remember) for m in network.modules() if isinstance(m, CONVOLUTIONS)]
    norms = (m for m in network.modules() if getattr(m, "running_var", None) is not None)
    hooks += [norm.register_forward_pre_hook(fold) for norm in norms]
    network(*inputs)
    for hook in hooks:
        hook.remove()


def rounded(weight: Any, compression: str) -> Any:
    if compression.startswith("lut"):
        # The palette's entries are evenly spaced quantiles.
        count = 2 ** int(compression[3:])
        palette = weight.flatten().sort().values[((torch.arange(count) + 0.5) / count * weight.numel()).long()]
        return palette[torch.bucketize(weight, (palette[1:] + palette[:-1]) / 2)]
    rows, largest = (weight.flatten(1), 127) if compression == "int8" else (weight.reshape(-1, BLOCK), 7)
    # The scale keeps so few bits that its products with the codes are exact in fp16's 11.
    steps = 2 ** (11 - largest.bit_length())
    mantissa, exponent = torch.frexp(rows.abs().amax(1, keepdim=True) / largest)
    scale = torch.ldexp((mantissa * steps).floor() / steps, exponent).half().float().clamp_min(2**-24)
    return ((rows / scale).round().clamp(-largest, largest) * scale).reshape(weight.shape)


def round_weights(network: Any, compression: str) -> None:
    kinds = {"fp16": (), "w8a8": (), "int4": (nn.Linear,)}.get(compression, (nn.Linear, *CONVOLUTIONS))
    for module in network.modules():
        if isinstance(module, kinds) and module.weight.numel() > SMALL:
            module.weight.copy_(rounded(module.weight, compression))
    for parameter in network.parameters():
        parameter.copy_(parameter.half())


def compress(model: Any, compression: str) -> Any:
    def on(ops: Sequence[str], config: Any) -> Any:
        return optimize.OptimizationConfig(op_type_configs=dict.fromkeys(ops, config))

    if compression.startswith("lut"):
        return optimize.palettize_weights(model, optimize.OptimizationConfig(optimize.OpPalettizerConfig("unique")))
    if compression == "int8":
        return optimize.linear_quantize_weights(model, on(["conv", "linear"], optimize.OpLinearQuantizerConfig()))
    if compression == "int4":
        config = optimize.OpLinearQuantizerConfig(dtype="int4", granularity="per_block", block_size=BLOCK)
        return optimize.linear_quantize_weights(model, on(["linear"], config))
    return model


def quantize_activations(network: Any, inputs: Sequence[Any]) -> Any:
    """The network with 8-bit weights and activations, calibrated on `inputs`."""
    quantizer = LinearQuantizer(
        network, LinearQuantizerConfig.from_dict({"global_config": {"milestones": [0, 9, 9, 0]}})
    )
    prepared = quantizer.prepare(example_inputs=tuple(inputs)).eval()
    quantizer.step()
    prepared(*inputs)
    return quantizer.finalize().eval()


def quantize_onnx(model: Path, feed: dict[str, Any]) -> None:
    """Rewrites the file in the QDQ form, which both ONNX Runtime and OpenVINO run in int8."""
    feeds = iter([feed])
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    quantize_static(model, model, reader, per_channel=True, activation_type=QuantType.QUInt8)
