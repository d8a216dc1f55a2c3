"""The encoder and the decoder of FLAN-T5, whose activations outgrow fp16, with their ranges as PyTorch measures them.

Each is a folder of its own, `encoder` and `decoder`. Its ranges.json has the largest magnitude of each linear layer's
result by module, and of the squares in each norm, in the order they run.
"""

import json
from functools import partial
from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np
import torch
from transformers import AutoTokenizer, T5ForConditionalGeneration

from .case import save_calls

QUESTION = "Translate English to German: The house is wonderful, and the garden behind it is full of flowers."
ANSWER = "Das Haus ist wunderbar, und der Garten dahinter ist voller Blumen."
LENGTH = 32


class Encoder(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.encoder = model.encoder

    def forward(self, input_ids: Any, attention_mask: Any) -> Any:
        return self.encoder(input_ids, attention_mask, return_dict=False)[0]


class Decoder(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.decoder, self.lm_head = model.decoder, model.lm_head

    def forward(self, input_ids: Any, encoded: Any, attention_mask: Any) -> Any:
        return self.lm_head(self.decoder(input_ids, None, encoded, attention_mask, use_cache=False)[0])


def parts(size: str) -> dict[str, tuple[Any, dict[str, Any]]]:
    """Each module with its inputs."""
    name = f"google/flan-t5-{size}"
    model, tokenizer = T5ForConditionalGeneration.from_pretrained(name).eval(), AutoTokenizer.from_pretrained(name)
    question = tokenizer(QUESTION, padding="max_length", max_length=LENGTH, return_tensors="pt")
    mask = question.attention_mask.int()
    asked = {"input_ids": question.input_ids.int(), "attention_mask": mask}
    answer = torch.tensor([[model.config.decoder_start_token_id, *tokenizer(ANSWER).input_ids]], dtype=torch.int32)
    encoder = Encoder(model).eval()
    answered = {"input_ids": answer, "encoded": encoder(**asked), "attention_mask": mask}
    return {"encoder": (encoder, asked), "decoder": (Decoder(model).eval(), answered)}


def to_core_ml(module: Any, inputs: dict[str, Any], **options: Any) -> Any:
    return ct.convert(
        torch.jit.trace(module, tuple(inputs.values()), check_trace=False),
        inputs=[ct.TensorType(name, value.shape, value.numpy().dtype.type) for name, value in inputs.items()],
        outputs=[ct.TensorType("result", dtype=np.float32)],
        minimum_deployment_target=ct.target.iOS18,
        skip_model_load=True,
        **options,
    )


def convert(size: str, folder: Path) -> None:
    for part, (module, inputs) in parts(size).items():
        result, ranges = _measure(module, inputs)
        save_calls(folder / part, [({name: value.numpy() for name, value in inputs.items()}, {"result": result})])
        (folder / part / "ranges.json").write_text(json.dumps(ranges))
        to_core_ml(module, inputs).save(str(folder / part / "model.mlpackage"))


def _measure(module: Any, inputs: dict[str, Any]) -> tuple[Any, dict[str, dict[str, float]]]:
    ranges: dict[str, dict[str, float]] = {"linear": {}, "squares": {}}

    def record(name: str, layer: Any, arguments: Any, result: Any) -> None:
        if isinstance(layer, torch.nn.Linear):
            ranges["linear"][name] = result.abs().max().item()
        elif type(layer).__name__ == "T5LayerNorm":
            ranges["squares"][name] = arguments[0].square().max().item()

    hooks = [layer.register_forward_hook(partial(record, name)) for name, layer in module.named_modules()]
    result = module(**inputs).numpy()
    for hook in hooks:
        hook.remove()
    return result, ranges
