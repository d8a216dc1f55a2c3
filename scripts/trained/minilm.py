"""A sentence encoder with enumerated shapes, and its 4-bit palettised and int8 forms."""

import shutil
from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np
import torch
from coremltools.optimize import coreml as compression
from transformers import AutoModel, AutoTokenizer

from .case import save_calls

NAME = "sentence-transformers/all-MiniLM-L6-v2"
LONG_TEXT = "The tide went out before dawn, and the boats lay on their sides in the mud until the water came back. "
TEXTS = {128: LONG_TEXT * 6, 64: LONG_TEXT * 2, 32: LONG_TEXT, 16: "A cat sleeps on the sofa."}


class Encoder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bert = AutoModel.from_pretrained(NAME, add_pooling_layer=False)

    def forward(self, input_ids: Any, attention_mask: Any) -> Any:
        tokens = self.bert(input_ids, attention_mask, return_dict=False)[0]
        weights = attention_mask.unsqueeze(-1).float()
        return torch.nn.functional.normalize((tokens * weights).sum(1) / weights.sum(1))


def convert(folder: Path) -> None:
    model, tokenizer = Encoder().eval(), AutoTokenizer.from_pretrained(NAME)
    tokenizer.save_pretrained(folder)
    names = ["input_ids", "attention_mask"]
    examples = []
    for length, text in TEXTS.items():
        tokens = tokenizer(text, padding="max_length", truncation=True, max_length=length, return_tensors="pt")
        examples.append(tuple(tokens[name] for name in names))

    shapes = ct.EnumeratedShapes([(1, length) for length in TEXTS], default=(1, 128))
    ct.convert(
        torch.jit.trace(model, examples[0]),
        inputs=[ct.TensorType(name, shapes, np.int32) for name in names],
        outputs=[ct.TensorType("embedding", dtype=np.float32)],
        minimum_deployment_target=ct.target.iOS18,
        skip_model_load=True,
    ).save(str(folder / "model.mlpackage"))
    axes = {name: {1: "length"} for name in names}
    torch.onnx.export(
        model, examples[0], folder / "model.onnx", input_names=names, output_names=["embedding"], dynamic_axes=axes
    )
    save_calls(
        folder,
        [
            (
                {name: value.int().numpy() for name, value in zip(names, example, strict=True)},
                {"embedding": model(*example).numpy()},
            )
            for example in examples
        ],
    )


def palettize(folder: Path, source: Path) -> None:
    _compress(folder, source, compression.palettize_weights, compression.OpPalettizerConfig(mode="kmeans", nbits=4))


def quantize(folder: Path, source: Path) -> None:
    _compress(folder, source, compression.linear_quantize_weights, compression.OpLinearQuantizerConfig(dtype="int8"))


def _compress(folder: Path, source: Path, method: Any, config: Any) -> None:
    model = ct.models.MLModel(str(source / "model.mlpackage"), skip_model_load=True)
    compressed = method(model, compression.OptimizationConfig(global_config=config))
    compressed.save(str(folder / "model.mlpackage"))
    compression.decompress_weights(compressed).save(str(folder / "decompressed.mlpackage"))
    for part in ("in", "expected"):
        shutil.copytree(source / part, folder / part)
