"""Downloads trained models, converts them with coremltools, and keeps them in a folder. Those there already stay.

tests/python/test_trained.py checks them against PyTorch.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from . import language, minilm, t5, text, vision, whisper
from .case import creating

# How to make each model, and the models that it is made from.
RECIPES: dict[str, tuple[Callable[..., None], list[str]]] = {
    "minilm": (minilm.convert, []),
    "minilm-lut4": (minilm.palettize, ["minilm"]),
    "minilm-int8": (minilm.quantize, ["minilm"]),
    "resnet18": (vision.convert_resnet18, []),
    "vit-base": (vision.convert_vit, []),
    "smollm2": (language.convert_fp16, []),
    "smollm2-int4": (language.convert_int4, []),
    "whisper-tiny": (partial(whisper.convert, "openai/whisper-tiny"), []),
    "whisper-tiny.en": (partial(whisper.convert, "openai/whisper-tiny.en"), []),
    "sentiment": (text.convert_sentiment, []),
    "inference": (text.convert_inference, []),
    "minilm-tokens": (text.convert_minilm_tokens, []),
    "flan-t5-greedy": (text.convert_flan, []),
    "byt5-random": (text.convert_random_byt5, []),
    "flan-t5-small": (partial(t5.convert, "small"), []),
    "flan-t5-base": (partial(t5.convert, "base"), []),
}


def make(name: str, models: Path) -> Path:
    if not (models / name).exists():
        convert, sources = RECIPES[name]
        made = [make(source, models) for source in sources]
        print(f"Converting {name}", flush=True)
        with creating(models / name) as folder, torch.no_grad():
            convert(folder, *made)
    return models / name


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.trained", description=__doc__)
    parser.add_argument("models", type=Path, help="the folder")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {' '.join(RECIPES)}")
    args = parser.parse_args()
    if unknown := set(args.names) - set(RECIPES):
        parser.error(f"there is no model named {', '.join(unknown)}")
    for name in args.names or RECIPES:
        make(name, args.models)


main()
