"""The accuracy of both int8 modes on a classifier. Its few logits make one call's figure vary by 5 dB either way."""

import subprocess
from pathlib import Path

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


def pooled_snr_db(milrun: Path, case: Case, quantized: Path, folder: Path) -> dict[str, float]:
    """Over some shuffles of the case's tokens, against ONNX Runtime in fp32."""
    assert case.expected is not None
    random = np.random.default_rng(0)
    feeds = [case.feed | {"input_ids": random.permuted(case.feed["input_ids"], axis=-1)} for _ in range(TEXTS)]
    ours = []
    for feed in feeds:
        np.savez(folder / "text.npz", **feed)  # type: ignore[arg-type]
        inputs = ["-i", str(folder / "text.npz"), *case.flags, "--precision", "int8"]
        subprocess.run([milrun, "run", case.model, *inputs, "-o", folder / "text"], check=True)
        ours.append(np.load(folder / "text" / case.expected.name))
    right, theirs = run_all(case.onnx, feeds), run_all(quantized, feeds)
    return {
        engine: float(10 * np.log10(np.sum(right**2) / np.sum((right - got) ** 2)))
        for engine, got in {"int8": np.array(ours), "onnxruntime int8": theirs}.items()
    }
