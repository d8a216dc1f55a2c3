"""Shows the drawings of a text file, and what the model reads in each, by running the milrun command.

Usage: read.py MILRUN MODEL DRAWINGS.txt
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

SIZE = 12
PER_ROW = 5


def load_drawings(path: Path) -> list[list[str]]:
    """Drawings stand side by side with spaces between them, in blocks of lines. `#` is ink."""
    drawings = []
    for block in path.read_text().strip().split("\n\n"):
        lines = [line.split() for line in block.splitlines()]
        if len(lines) != SIZE or any([len(row) for row in line] != [SIZE] * len(lines[0]) for line in lines):
            sys.exit(f"error: {path}: each drawing must be {SIZE} lines of {SIZE} characters")
        drawings += [list(rows) for rows in zip(*lines, strict=True)]
    return drawings


def classify(milrun: str, model: str, drawing: list[str]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/picture.npy", [[pixel == "#" for pixel in row] for row in drawing])
        command = [milrun, "run", model, "-i", f"picture={folder}/picture.npy", "-o", folder]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        probabilities = np.load(f"{folder}/probabilities.npy")[0]
    return f"{probabilities.argmax()} ({probabilities.max():.0%})"


def main() -> None:
    milrun, model, path = sys.argv[1:]
    drawings = load_drawings(Path(path))
    for start in range(0, len(drawings), PER_ROW):
        shown = drawings[start : start + PER_ROW]
        print()
        for rows in zip(*shown, strict=True):
            print(*rows, sep="  ")
        print(*(classify(milrun, model, drawing).center(SIZE) for drawing in shown), sep="  ")
    print(f"\nThe model was not trained on these drawings. Edit {path} to try your own.")


if __name__ == "__main__":
    main()
