"""The command line of the scripts that fill a folder with converted models."""

import argparse
from collections.abc import Callable
from pathlib import Path

import torch

from .case import creating

# How to make each model, and the models that it is made from.
Recipes = dict[str, tuple[Callable[..., None], list[str]]]


def make(recipes: Recipes, name: str, models: Path) -> Path:
    if not (models / name).exists():
        convert, sources = recipes[name]
        made = [make(recipes, source, models) for source in sources]
        print(f"Converting {name}", flush=True)
        with creating(models / name) as folder, torch.no_grad():
            convert(folder, *made)
    return models / name


def main(program: str, description: str, recipes: Recipes) -> None:
    parser = argparse.ArgumentParser(prog=program, description=description)
    parser.add_argument("models", type=Path, help="the folder")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {' '.join(recipes)}")
    args = parser.parse_args()
    if unknown := set(args.names) - set(recipes):
        parser.error(f"there is no model named {', '.join(unknown)}")
    for name in args.names or recipes:
        make(recipes, name, args.models)
