"""Downloads trained models, converts them with coremltools, and keeps them in a folder. Those there already stay.

tests/python/test_trained.py checks them against PyTorch.
"""

from functools import partial

from . import language, minilm, t5, text, vision, whisper
from .recipes import Recipes, main

RECIPES: Recipes = {
    "minilm": (minilm.convert, []),
    "minilm-lut4": (minilm.palettize, ["minilm"]),
    "minilm-int8": (minilm.quantize, ["minilm"]),
    "resnet18": (vision.convert_resnet18, []),
    "vit-base": (vision.convert_vit, []),
    "resnet50-array": (vision.convert_resnet50_array, []),
    "dinov2-small": (vision.convert_dinov2, []),
    "smollm2": (language.convert_fp16, []),
    "smollm2-int4": (language.convert_int4, []),
    "whisper-tiny": (partial(whisper.convert, "openai/whisper-tiny"), []),
    "whisper-tiny.en": (partial(whisper.convert, "openai/whisper-tiny.en"), []),
    "whisper-small": (partial(whisper.convert, "openai/whisper-small"), []),
    "sentiment": (text.convert_sentiment, []),
    "inference": (text.convert_inference, []),
    "minilm-tokens": (text.convert_minilm_tokens, []),
    "flan-t5-greedy": (text.convert_flan, []),
    "byt5-random": (text.convert_random_byt5, []),
    "flan-t5-small": (partial(t5.convert, "small"), []),
    "flan-t5-base": (partial(t5.convert, "base"), []),
}

main("python -m scripts.trained", __doc__, RECIPES)
