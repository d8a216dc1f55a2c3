from collections.abc import Sequence
from pathlib import Path

import coremltools as ct
import numpy as np
import torch


def randomize(model: torch.nn.Module) -> None:
    """transformers starts from weights so small that every input gives the same tokens. These keep the signal."""
    generator = torch.Generator().manual_seed(0)
    for name, weight in sorted(model.named_parameters()):
        noise = torch.randn(weight.shape, generator=generator)
        if weight.ndim == 1:
            weight.data = 0.05 * noise + name.endswith("weight")
        else:
            weight.data = noise if "embed" in name else 1.2 * noise / weight[0].numel() ** 0.5


def export(
    module: torch.nn.Module,
    path: Path,
    inputs: dict[str, torch.Tensor],
    outputs: Sequence[str],
    states: Sequence[str] = (),
    half: bool = False,
) -> None:
    """Saves `path`.mlpackage. `states` name the module's buffers.

    By default it is in fp32, so that the close choices of random weights can be compared. With `half` it is as
    FluidInference's models are: for iOS 17, and in fp16 between inputs and outputs of fp32.
    """
    traced = torch.jit.trace(module.eval(), tuple(inputs.values()), check_trace=False)
    results = traced(*inputs.values()) if half else None
    dtypes = [result.numpy().dtype.type for result in results] if results else [None] * len(outputs)
    converted = ct.convert(
        traced,
        inputs=[ct.TensorType(name, value.shape, value.numpy().dtype) for name, value in inputs.items()],
        outputs=[ct.TensorType(name, dtype=dtype) for name, dtype in zip(outputs, dtypes, strict=True)],
        states=[
            ct.StateType(ct.TensorType(shape=getattr(module, name).shape, dtype=np.float16), name) for name in states
        ]
        or None,
        minimum_deployment_target=ct.target.iOS17 if half else ct.target.iOS18,
        compute_precision=ct.precision.FLOAT16 if half else ct.precision.FLOAT32,
        skip_model_load=True,
    )
    converted.save(str(path.with_suffix(".mlpackage")))


def integers(*shape: int, value: int = 1) -> torch.Tensor:
    return torch.full(shape, value, dtype=torch.int32)
