"""A language model that keeps its keys and values in Core ML state, in fp16 and with int4 blocks."""

from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np
import torch
from coremltools.optimize.torch.quantization import PostTrainingQuantizer, PostTrainingQuantizerConfig
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.cache_utils import Cache

from .case import Arrays, save_calls

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "Describe the water cycle."
CONTEXT = 512
NEW_TOKENS = 16


class StateCache(Cache):
    """Writes into slices of two fixed tensors, which the converter turns into state."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        shape = (config.num_hidden_layers, 1, config.num_key_value_heads, CONTEXT, config.head_dim)
        self.register_buffer("keys", torch.zeros(shape))
        self.register_buffer("values", torch.zeros(shape))
        self.begin = self.end = 0

    def update(self, keys: Any, values: Any, layer: int, cache_kwargs: Any = None) -> tuple[Any, Any]:
        self.keys[layer, :, :, self.begin : self.end] = keys
        self.values[layer, :, :, self.begin : self.end] = values
        return self.keys[layer, :, :, : self.end], self.values[layer, :, :, : self.end]

    def get_seq_length(self, layer: int = 0) -> int:
        return self.begin


class Stateful(torch.nn.Module):
    """The width of the mask says how many tokens there are so far. It gives the logits of the last one."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.cache = StateCache(model.config)

    def forward(self, input_ids: Any, causal_mask: Any) -> Any:
        self.cache.end = causal_mask.shape[-1]
        self.cache.begin = self.cache.end - input_ids.shape[-1]
        return self.model(input_ids, causal_mask, past_key_values=self.cache, num_logits_to_keep=1).logits


class WithPast(torch.nn.Module):
    """The usual ONNX form: the keys and values of each layer go in, and come out longer."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any, causal_mask: Any, *past: Any) -> Any:
        pairs = tuple(zip(past[::2], past[1::2], strict=True))
        result = self.model(input_ids, causal_mask, past_key_values=pairs, num_logits_to_keep=1)
        return result.logits, *(tensor for pair in result.past_key_values for tensor in pair)


def convert_fp16(folder: Path) -> None:
    model = AutoModelForCausalLM.from_pretrained(NAME).eval()
    _convert(folder, model)
    _export_onnx(folder, model)


def convert_int4(folder: Path) -> None:
    """Rounds the weights in PyTorch, so that the reference has the very weights of the conversion."""
    model = AutoModelForCausalLM.from_pretrained(NAME).eval()
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())  # It is tied to the embedding.
    blocks = {"weight_dtype": "int4", "granularity": "per_block", "block_size": 32}
    config = PostTrainingQuantizerConfig.from_dict({"module_type_configs": {torch.nn.Linear: blocks}})
    _convert(folder, PostTrainingQuantizer(model, config).compress())


def _causal_mask(new: int, total: int) -> Any:
    return torch.full((1, 1, new, total), -torch.inf).triu(total - new + 1)


def _generate(model: Any) -> list[tuple[Arrays, Arrays]]:
    """A prompt and then one token a call, chosen greedily. The model runs as its publisher wrote it."""
    chat = [{"role": "user", "content": QUESTION}]
    tokens = AutoTokenizer.from_pretrained(NAME).apply_chat_template(
        chat, add_generation_prompt=True, return_tensors="pt"
    )
    calls, past, total = [], None, 0
    for _ in range(NEW_TOKENS):
        result = model(tokens, past_key_values=past, num_logits_to_keep=1)
        total += tokens.shape[1]
        inputs = {"input_ids": tokens.int().numpy(), "causal_mask": _causal_mask(tokens.shape[1], total).half().numpy()}
        calls.append((inputs, {"logits": result.logits.numpy()}))
        tokens, past = result.logits.argmax(-1), result.past_key_values
    return calls


def _convert(folder: Path, model: Any) -> None:
    save_calls(folder, _generate(model))
    stateful = Stateful(model).eval()
    new, total = ct.RangeDim(1, CONTEXT, default=1), ct.RangeDim(1, CONTEXT, default=1)
    converted = ct.convert(
        torch.jit.trace(stateful, (torch.zeros(1, 2, dtype=torch.int32), _causal_mask(2, 5)), check_trace=False),
        inputs=[
            ct.TensorType("input_ids", (1, new), np.int32),
            ct.TensorType("causal_mask", (1, 1, new, total), np.float16),
        ],
        outputs=[ct.TensorType("logits", dtype=np.float16)],
        states=[
            ct.StateType(ct.TensorType(shape=tensor.shape, dtype=np.float16), name=f"cache.{name}")
            for name, tensor in stateful.cache.named_buffers()
        ],
        minimum_deployment_target=ct.target.iOS18,
        skip_model_load=True,
    )
    converted.user_defined_metadata["co.huggingface.exporters.name"] = NAME  # Where the tokenizer is.
    converted.save(str(folder / "model.mlpackage"))


def _export_onnx(folder: Path, model: Any) -> None:
    config = model.config
    layers = [f"{layer}.{part}" for layer in range(config.num_hidden_layers) for part in ("key", "value")]
    past, present = [f"past_key_values.{name}" for name in layers], [f"present.{name}" for name in layers]
    cached = [torch.zeros(1, config.num_key_value_heads, 3, config.head_dim) for _ in layers]
    axes = {"input_ids": {1: "new"}, "causal_mask": {2: "new", 3: "total"}}
    axes |= {name: {2: "past"} for name in past} | {name: {2: "total"} for name in present}
    torch.onnx.export(
        WithPast(model).eval(),
        (torch.zeros(1, 2, dtype=torch.int64), _causal_mask(2, 5), *cached),
        folder / "model.onnx",
        input_names=["input_ids", "causal_mask", *past],
        output_names=["logits", *present],
        dynamic_axes=axes,
    )
