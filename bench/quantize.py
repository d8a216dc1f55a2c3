"""Compresses an ONNX model in the ways that the peers offer: python -m bench.quantize FORM MODEL.onnx TARGET."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The largest block that all of ONNX Runtime's kernels take, and so the fastest.
BLOCK = 128


def linear_layers(graph: Any) -> list[Any]:
    matrices = {tensor.name for tensor in graph.initializer if len(tensor.dims) == 2}
    return [node for node in graph.node if node.op_type == "MatMul" and node.input[1] in matrices]


def dynamic_int8(model: Path, target: Path) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    names = [node.name for node in linear_layers(onnx.load(model, load_external_data=False).graph)]
    options = {"use_external_data_format": True, "extra_options": {"DefaultTensorType": onnx.TensorProto.FLOAT}}
    quantize_dynamic(model, target, ["MatMul"], per_channel=True, nodes_to_quantize=names, **options)


def pack_blocks(matrix: NDArray[Any], bits: int) -> tuple[NDArray[np.uint8], NDArray[np.float32], int]:
    """The codes, scales and bit count that MatMulNBits takes for a matrix of [inputs, outputs].

    The grid is symmetric, so it holds ternary weights exactly, which ONNX Runtime's own quantizer does not.
    Any other matrix would be ruined by 2 bits, and gets 8.
    """
    blocks = np.pad(matrix.T, [(0, 0), (0, -len(matrix) % BLOCK)]).reshape(matrix.shape[1], -1, BLOCK)
    sizes = np.abs(blocks)
    peaks = sizes.max(-1, keepdims=True)
    if bits == 2 and not np.all((sizes == 0) | (sizes == peaks)):
        bits = 8
    zero = 1 << (bits - 1)
    scales = (peaks / (zero - 1)).astype(np.float32)
    codes = (np.rint(blocks / np.where(scales > 0, scales, 1)) + zero).astype(np.uint8)
    packed = np.bitwise_or.reduce([codes[..., i :: 8 // bits] << (i * bits) for i in range(8 // bits)])
    return packed, scales[..., 0], bits


def matmul_nbits(bits: int, model: Path, target: Path) -> None:
    import onnx

    proto = onnx.load(model)
    tensors = {tensor.name: tensor for tensor in proto.graph.initializer}
    for node in linear_layers(proto.graph):
        matrix = onnx.numpy_helper.to_array(tensors[node.input[1]])
        codes, scales, used_bits = pack_blocks(matrix, bits)
        operands = [node.input[0], f"{node.output[0]}_codes", f"{node.output[0]}_scales"]
        proto.graph.initializer.extend(map(onnx.numpy_helper.from_array, (codes, scales), operands[1:]))
        # Accuracy level 4 rounds the activations to int8.
        settings = {"K": len(matrix), "N": len(codes), "bits": used_bits, "block_size": BLOCK, "accuracy_level": 4}
        node.CopyFrom(onnx.helper.make_node("MatMulNBits", operands, node.output, domain="com.microsoft", **settings))
    read = {name for node in proto.graph.node for name in node.input}
    for index in reversed(range(len(proto.graph.initializer))):
        if proto.graph.initializer[index].name not in read:
            del proto.graph.initializer[index]
    proto.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    onnx.save(proto, target, save_as_external_data=True, location=f"{target.name}.data")


def nncf_weights(bits: int, model: Path, target: Path) -> None:
    import nncf
    import openvino

    # Groups of 64 divide the rows of all three programs.
    settings = {"mode": nncf.CompressWeightsMode.INT4_SYM, "group_size": 64, "all_layers": True} if bits == 4 else {}
    openvino.save_model(nncf.compress_weights(openvino.Core().read_model(model), **settings), target, False)


QUANTIZERS: dict[str, Callable[[Path, Path], None]] = {
    "dynamic-int8": dynamic_int8,
    **{f"nbits-{bits}": partial(matmul_nbits, bits) for bits in (8, 4, 2)},
    **{f"nncf-{bits}": partial(nncf_weights, bits) for bits in (8, 4)},
}

if __name__ == "__main__":
    QUANTIZERS[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
