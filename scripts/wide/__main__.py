"""Converts the models of the wide set, and keeps them in a folder. Those there already stay."""

from functools import partial
from pathlib import Path

import coremltools as ct
import torch

from scripts.trained.case import save_calls
from scripts.trained.recipes import main

from . import compression, sources
from .models import MODELS, WideModel


def convert(model: WideModel, folder: Path) -> None:
    network, inputs = sources.build(model)
    compression.fold_batch_norm_scales(network, inputs)
    compression.round_weights(network, model.compression)
    arrays = {f"x{index}": tensor.numpy() for index, tensor in enumerate(inputs)}
    save_calls(folder, [(arrays, {"y": network(*inputs).numpy()})])
    torch.onnx.export(network, tuple(inputs), folder / "model.onnx", input_names=list(arrays), output_names=["y"])
    if model.compression == "w8a8":
        compression.quantize_onnx(folder / "model.onnx", arrays)
        network = compression.quantize_activations(network, inputs)
    converted = ct.convert(
        torch.jit.trace(network, inputs, check_trace=False),
        inputs=[ct.TensorType(name, array.shape, array.dtype) for name, array in arrays.items()],
        outputs=[ct.TensorType("y")],
        minimum_deployment_target=ct.target.iOS18 if model.compression in ("int4", "lut6") else ct.target.iOS17,
        skip_model_load=True,
    )
    compression.compress(converted, model.compression).save(str(folder / "model.mlpackage"))


main("python -m scripts.wide", __doc__, {name: (partial(convert, model), []) for name, model in MODELS.items()})
