"""Models for `classify`, `embed` and `phonemize`, each with its tokenizer and configuration beside it."""

from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np
import torch
import transformers

from . import minilm, t5

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
INFERENCE = "cross-encoder/nli-MiniLM2-L6-H768"
FLAN = "google/flan-t5-small"


class FirstOutput(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Any) -> Any:
        return self.model(*inputs, return_dict=False)[0]


def convert_sentiment(folder: Path) -> None:
    model = transformers.AutoModelForSequenceClassification.from_pretrained(SENTIMENT, attn_implementation="eager")
    _convert_encoder(folder, model, ct.EnumeratedShapes([(1, 16), (1, 32), (1, 64), (1, 128)]), "logits")


def convert_inference(folder: Path) -> None:
    model = transformers.AutoModelForSequenceClassification.from_pretrained(INFERENCE)
    _convert_encoder(folder, model, (1, ct.RangeDim(1, 512, default=16)), "logits")


def convert_minilm_tokens(folder: Path) -> None:
    """MiniLM without its pooling, which is left to the host."""
    model = transformers.AutoModel.from_pretrained(minilm.NAME)
    _convert_encoder(folder, model, ct.EnumeratedShapes([(1, 32), (1, 256)]), "last_hidden_state")


def convert_flan(folder: Path) -> None:
    _convert_t5(folder, transformers.T5ForConditionalGeneration.from_pretrained(FLAN), "")
    transformers.AutoTokenizer.from_pretrained(FLAN).save_pretrained(folder)


def convert_random_byt5(folder: Path) -> None:
    """CharsiuG2P's layout and width, with fewer layers and random weights, which stay in `pytorch`."""
    torch.manual_seed(0)
    config = transformers.T5Config(
        vocab_size=384,
        d_model=256,
        d_ff=1024,
        num_layers=2,
        num_heads=6,
        feed_forward_proj="gated-gelu",
        tie_word_embeddings=False,
        decoder_start_token_id=0,
    )
    model = transformers.T5ForConditionalGeneration(config)
    model.lm_head.weight[config.eos_token_id] *= 2  # So that most words end.
    model.save_pretrained(folder / "pytorch")
    _convert_t5(folder, model, "MultilingualG2P")


def _convert_encoder(folder: Path, model: Any, shape: Any, output: str) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.name_or_path)
    example = tokenizer("A cat sleeps.", return_tensors="pt")
    names = [name for name in ("input_ids", "attention_mask", "token_type_ids") if name in example]
    inputs = [(ct.TensorType(name, shape, np.int32), example[name]) for name in names]
    _convert(FirstOutput(model), inputs, output, ct.precision.FLOAT16, folder / "model.mlpackage")
    tokenizer.save_pretrained(folder)
    model.config.save_pretrained(folder)


def _convert_t5(folder: Path, model: Any, prefix: str) -> None:
    """In fp32, as T5's activations and masks outgrow fp16."""
    source, target = ct.RangeDim(1, 64, default=16), ct.RangeDim(1, 128, default=8)
    ids, width = torch.ones(1, 16, dtype=torch.int32), model.config.d_model
    inputs = [(ct.TensorType(name, (1, source), np.int32), ids) for name in ("input_ids", "attention_mask")]
    _convert(
        t5.Encoder(model), inputs, "last_hidden_state", ct.precision.FLOAT32, folder / f"{prefix}Encoder.mlpackage"
    )
    inputs = [
        (ct.TensorType("decoder_input_ids", (1, target), np.int32), ids[:, :8]),
        (ct.TensorType("encoder_hidden_states", (1, source, width), np.float32), torch.zeros(1, 16, width)),
        (ct.TensorType("encoder_attention_mask", (1, source), np.int32), ids),
    ]
    _convert(t5.Decoder(model), inputs, "logits", ct.precision.FLOAT32, folder / f"{prefix}Decoder.mlpackage")


def _convert(module: Any, inputs: list[tuple[Any, Any]], output: str, precision: Any, path: Path) -> None:
    ct.convert(
        torch.jit.trace(module.eval(), tuple(example for _, example in inputs), check_trace=False),
        inputs=[kind for kind, _ in inputs],
        outputs=[ct.TensorType(output, dtype=np.float32)],
        compute_precision=precision,
        minimum_deployment_target=ct.target.iOS18,
        skip_model_load=True,
    ).save(str(path))
