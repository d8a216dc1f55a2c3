"""Converts Parakeet TDT and Qwen3-ASR into the layouts of the published bundles. Those in the folder already stay.

It needs transformers 5, to which tests/python/test_parakeet_trained.py and test_speech_upstream.py hold the pipelines.
The bundles named random are small, and have random weights.
"""

from scripts.trained.recipes import Recipes, main

from . import parakeet, parakeet_v3, qwen

RECIPES: Recipes = {
    "parakeet-random": (parakeet.convert, []),
    "qwen3-asr-random": (qwen.convert, []),
    "parakeet-v3": (parakeet_v3.convert, []),
    "parakeet-v3-lut6": (parakeet_v3.palettize, ["parakeet-v3"]),
}

main("python -m scripts.speech", __doc__, RECIPES)
