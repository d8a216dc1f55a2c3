"""The accuracy of both int8 modes on a classifier. Its few logits make one call's figure vary by 5 dB either way."""

import subprocess
from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np
from numpy.typing import NDArray

from bench.cases import Case
from bench.peer import Arrays

TEXTS = 12


def run_all(model: Path, feeds: list[Arrays]) -> NDArray[np.float64]:
    import onnxruntime

    session = onnxruntime.InferenceSession(str(model))
    types = {i.name: np.int64 if i.type == "tensor(int64)" else np.int32 for i in session.get_inputs()}
    outputs = [session.run(None, {name: feed[name].astype(types[name]) for name in types})[0] for feed in feeds]
    return np.array(outputs, np.float64)


def snr_of_both(right: NDArray[np.float64], ours: NDArray[np.float64], theirs: NDArray[np.float64]) -> dict[str, float]:
    return {
        engine: float(10 * np.log10(np.sum(right**2) / np.sum((right - got) ** 2)))
        for engine, got in {"int8": ours, "onnxruntime int8": theirs}.items()
    }


def pooled_snr_db(milrun: Path, case: Case, quantized: Path, folder: Path) -> dict[str, float]:
    """The accuracy of the logits over several shuffles of the case's tokens, against ONNX Runtime in fp32."""
    assert case.expected is not None
    random = np.random.default_rng(0)
    feeds = [case.feed | {"input_ids": random.permuted(case.feed["input_ids"], axis=-1)} for _ in range(TEXTS)]
    ours = []
    for feed in feeds:
        np.savez(folder / "text.npz", **feed)  # type: ignore[arg-type]
        inputs = ["-i", str(folder / "text.npz"), *case.flags, "--precision", "int8"]
        subprocess.run([milrun, "run", case.model, *inputs, "-o", folder / "text"], check=True)
        ours.append(np.load(folder / "text" / case.expected.name))
    return snr_of_both(run_all(case.onnx, feeds), np.array(ours), run_all(quantized, feeds))


def hidden_states(model: Path, feed: Arrays) -> NDArray[np.float64]:
    """The result of the last layer norm before the classifier's head."""
    import onnx

    graph = onnx.load(model, load_external_data=False)
    name = [node.output[0] for node in graph.graph.node if node.op_type == "LayerNormalization"][-2]
    graph.graph.output.insert(0, onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))
    # The copy must be in the folder of its external weights.
    with NamedTemporaryFile(dir=model.parent, suffix=".onnx") as tapped:
        onnx.save(graph, tapped.name)
        return run_all(Path(tapped.name), [feed])


def hidden_snr_db(milrun: Path, case: Case, quantized: Path, folder: Path) -> dict[str, float]:
    """Most error comes from quantizing the weights, so shuffles share it. The hidden states are a larger sample."""
    tap = "hidden_cast_fp16"
    flags = ["-i", str(folder / "in"), *case.flags, "--precision", "int8", "--tap", tap]
    subprocess.run([milrun, "run", case.model, *flags, "-o", folder / "hidden"], check=True)
    ours = np.load(folder / "hidden" / f"{tap}.npy")
    return snr_of_both(hidden_states(case.onnx, case.feed), ours, hidden_states(quantized, case.feed))
