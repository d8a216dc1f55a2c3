"""Converts Parakeet TDT and Qwen3-ASR, small and with random weights, into the layouts of the published bundles.

It needs transformers 5. tests/python/test_speech_upstream.py holds the pipelines to the originals.
"""

import argparse
from pathlib import Path

import torch

from scripts.trained.case import creating

from . import parakeet, qwen


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.speech", description=__doc__)
    parser.add_argument("models", type=Path, help="the folder; bundles that are there already stay")
    models = parser.parse_args().models
    for name, convert in (("parakeet-random", parakeet.convert), ("qwen3-asr-random", qwen.convert)):
        if not (models / name).exists():
            print(f"Converting {name}", flush=True)
            with creating(models / name) as folder, torch.no_grad():
                convert(folder)


main()
