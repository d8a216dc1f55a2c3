"""Finds the files of a model that is given as a path, a milrun.Model or a coremltools model."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import weakref
from pathlib import Path
from typing import Any

from ._arguments import PathLike
from ._errors import Error

ModelLike = PathLike | Any
"""A path, a milrun.Model, or coremltools' MLModel or CompiledMLModel."""


class TemporaryModel(os.PathLike[str]):
    """The path of a model whose files last as long as this object. It pickles as the contents of those files."""

    def __init__(self, files: dict[str, bytes]) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="milrun_"))
        weakref.finalize(self, remove_own_folder, self.folder, os.getpid())
        for name, contents in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(contents)

    def __fspath__(self) -> str:
        return str(self.folder / "model.mlmodel")

    def __reduce__(self) -> tuple[Any, ...]:
        files = filter(Path.is_file, self.folder.rglob("*"))
        return TemporaryModel, ({str(file.relative_to(self.folder)): file.read_bytes() for file in files},)


def locate(model: ModelLike, function: str | None = None) -> tuple[PathLike, str | None]:
    """The model's path, and `function` or else the one that the model has chosen.

    Keep the path for as long as the model is in use, since it may own the files.
    """
    if isinstance(model, TemporaryModel):
        return model, function
    if isinstance(model, str | bytes | os.PathLike):
        return os.fsdecode(model), function
    if hasattr(model, "_location"):
        path, chosen = model._location
    elif isinstance(getattr(model, "path_or_asset", None), str):
        path, chosen = model.path_or_asset, model.function_name
    elif hasattr(model, "get_spec"):
        spec = model.get_spec()
        path = _files_of(model, spec)
        chosen = None if model.function_name == spec.description.defaultFunctionName else model.function_name
    else:
        raise TypeError(f"expected a path, a milrun.Model or a coremltools model, not {type(model).__name__}")
    return path, chosen if function is None else function


def link_or_copy(source: PathLike, destination: PathLike) -> None:
    try:
        os.link(os.path.realpath(source), destination)
    except OSError:  # They are on different file systems.
        shutil.copyfile(source, destination)


def remove_own_folder(folder: PathLike, owner: int) -> None:
    if os.getpid() == owner:  # A forked child must leave its parent's folder.
        shutil.rmtree(folder, ignore_errors=True)


def _files_of(model: Any, spec: Any) -> PathLike:
    """coremltools keeps no path of a .mlmodel, and holds edits in memory until the model is saved."""
    package: str | None = model.package_path
    if package is not None and not Path(package).is_dir():
        raise Error(f"the MLModel's weights are in {package}, which no longer exists")
    if package and not model.is_temp_package and sys.modules["coremltools"].utils.load_spec(package) == spec:
        return package
    files = TemporaryModel({"model.mlmodel": spec.SerializeToString()})
    if model.weights_dir is not None:
        shutil.copytree(model.weights_dir, files.folder / "weights", copy_function=link_or_copy)
    return files
