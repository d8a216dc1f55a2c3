"""NVIDIA's trained Parakeet TDT v3 in FluidInference's layout: in fp16, and with 6-bit palettes in its encoder."""

import json
import shutil
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import coremltools as ct
import torch
from coremltools.optimize import coreml as compression
from huggingface_hub import hf_hub_download
from transformers import ParakeetForTDT

from scripts.trained import palette

from . import parakeet

REPO = "nvidia/parakeet-tdt-0.6b-v3"


def upstream() -> Any:
    return ParakeetForTDT.from_pretrained(REPO, attn_implementation="eager").eval()


def convert(folder: Path) -> None:
    model = upstream()
    ids = json.loads(Path(hf_hub_download(REPO, "tokenizer.json")).read_text())["model"]["vocab"]
    pieces = sorted(ids, key=ids.get)[: model.config.blank_token_id]
    # transformers masks with the lowest fp32, which is -inf in fp16 and would make the padded rows NaN. This is NeMo's.
    with mock.patch.object(torch, "finfo", return_value=SimpleNamespace(min=-1e4)):
        parakeet.save_bundle(folder, model, pieces, half=True)


def palettize(folder: Path, source: Path) -> None:
    shutil.copytree(source, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("Encoder.*"))
    palettes = compression.OpPalettizerConfig(mode="custom", lut_function=partial(palette.fit, bits=6))
    # The constants of the matmuls are no weights, but positions that the converter has projected. They stay in fp16.
    config = compression.OptimizationConfig(global_config=palettes, op_type_configs={"matmul": None})
    model = ct.models.MLModel(str(source / "Encoder.mlpackage"), skip_model_load=True)
    compression.palettize_weights(model, config).save(str(folder / "Encoder.mlpackage"))
