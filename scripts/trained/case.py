"""The folder that holds one converted model.

model.mlpackage          the conversion
model.onnx               the usual ONNX export, for other engines; only beside an uncompressed model
decompressed.mlpackage   the compressed weights as coremltools expands them; only where that is the reference
in/K/NAME.npy            the inputs of call K. The calls of a stateful model share one state, in order
expected/K/NAME.npy      what PyTorch gives in fp32
"""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


@contextmanager
def creating(folder: Path) -> Iterator[Path]:
    """A folder that gets its name only once it is complete."""
    partial = folder.with_name(f"{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    yield partial
    partial.rename(folder)


def save_calls(folder: Path, calls: list[tuple[Arrays, Arrays]]) -> None:
    for index, call in enumerate(calls):
        for part, arrays in zip(("in", "expected"), call, strict=True):
            (target := folder / part / str(index)).mkdir(parents=True)
            for name, array in arrays.items():
                np.save(target / f"{name}.npy", array)


def load_calls(folder: Path) -> list[tuple[Arrays, Arrays]]:
    def load(part: str, index: int) -> Arrays:
        return {file.stem: np.load(file) for file in (folder / part / str(index)).glob("*.npy")}

    return [(load("in", index), load("expected", index)) for index in range(len(list((folder / "in").iterdir())))]


def remembered(file: Path, compute: Callable[[], Any]) -> Any:
    """A result that JSON can hold, and that takes too long to compute on every run."""
    if not file.exists():
        partial = file.with_suffix(".partial")
        partial.parent.mkdir(parents=True, exist_ok=True)
        partial.write_text(json.dumps(compute()))
        partial.rename(file)
    return json.loads(file.read_text())
