"""The engines that race, under the names that the tables give them, and the cases that each takes part in."""

from dataclasses import dataclass

THREADS = 2


@dataclass(frozen=True)
class Milrun:
    precision: str = "auto"
    threads: int = THREADS


@dataclass(frozen=True)
class Peer:
    # The name of its Python package.
    library: str
    # One of bench.quantize's forms, or none for the model as it is.
    form: str | None = None
    # OpenVINO's precision hint, or none to let it choose.
    precision: str | None = None


MILRUN, INT8, FP32, ONE_THREAD = "milrun", "milrun `int8`", "milrun `fp32`", "milrun, one thread"
BASELINE, FASTER_WHISPER, LLAMA = "The baseline", "faster-whisper int8", "llama.cpp"
ONNX_RUNTIME, OPENVINO, OPENVINO_FP32 = "ONNX Runtime", "OpenVINO", "OpenVINO, fp32"
TERNARY = "ONNX Runtime, `MatMulNBits`, 2 bits"

PEERS = {ONNX_RUNTIME: Peer("onnxruntime"), OPENVINO: Peer("openvino")}
FP32_PEERS = {ONNX_RUNTIME: PEERS[ONNX_RUNTIME], OPENVINO_FP32: Peer("openvino", precision="f32")}
QUANTIZED_PEERS = {
    "ONNX Runtime, dynamic int8": Peer("onnxruntime", "dynamic-int8"),
    "ONNX Runtime, `MatMulNBits`, 8 bits": Peer("onnxruntime", "nbits-8"),
    "ONNX Runtime, `MatMulNBits`, 4 bits": Peer("onnxruntime", "nbits-4"),
    TERNARY: Peer("onnxruntime", "nbits-2"),
    "OpenVINO, int8 weights": Peer("openvino", "nncf-8"),
    "OpenVINO, int4 weights": Peer("openvino", "nncf-4"),
}

# Quantizing activations to 8 bits is only worth comparing where matmuls take most of the time.
LARGE = ("parakeet-lut2", "qwen3-asr-decoder", "modernbert-nli")
# These are also timed in fp32 and on one thread. They are small enough for that to take seconds.
MEDIUM = ("MiniLM", "ResNet-18", "ViT-base", "whisper-tiny-encoder")
# These transcribe whole clips, against faster-whisper.
WHISPERS = ("whisper-tiny", "whisper-small")


def engines_of(case: str) -> dict[str, Milrun | Peer]:
    """ONNX Runtime comes first, because its answer may be the one that the others are judged by."""
    engines: dict[str, Milrun | Peer] = {**PEERS, MILRUN: Milrun()}
    if case in LARGE:
        engines |= {name: peer for name, peer in QUANTIZED_PEERS.items() if name != TERNARY or case == "parakeet-lut2"}
        engines[INT8] = Milrun("int8")
    if case in MEDIUM:
        engines |= {**FP32_PEERS, FP32: Milrun("fp32"), ONE_THREAD: Milrun(threads=1)}
    return engines
