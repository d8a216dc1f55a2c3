"""Finds the files of a model that is given as a path, a milrun.Model or a coremltools model."""

from __future__ import annotations

import fcntl
import os
import shutil
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from ._arguments import PathLike
from ._errors import Error

ModelLike = PathLike | Any
"""A path, a milrun.Model, or coremltools' MLModel or CompiledMLModel."""

_PREFIX = "milrun_model_"
_LOCK = ".in-use"


class TemporaryModel(os.PathLike[str]):
    """The path of a model whose files last as long as this object, or a forked process's copy of it.

    It has links to the entries of the folder `beside`, among which tasks look for a tokenizer or a configuration. It
    pickles as the contents of its own files.
    """

    def __init__(self, files: dict[str, bytes], beside: Path | None = None, weights: str | None = None) -> None:
        # The folder gets the name that `_remove_unused` looks for only once it is locked.
        new = Path(tempfile.mkdtemp(prefix="milrun_new_"))
        lock = os.open(new / _LOCK, os.O_RDWR | os.O_CREAT)
        fcntl.flock(lock, fcntl.LOCK_EX)
        self.folder = new.rename(new.with_name(new.name.replace("milrun_new_", _PREFIX)))
        self._beside = beside
        weakref.finalize(self, _release, lock, new.parent)
        _remove_unused(new.parent)
        for name, contents in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(contents)
        if weights is not None:
            # A hard link that comes and goes would look like a write to every model that has the file open.
            shutil.copytree(weights, self.folder / "weights", copy_function=shutil.copyfile)
            (self.folder / "weights").chmod(0o700)  # The copy of a read-only folder could not be emptied.
        self._names = [str(file.relative_to(self.folder)) for file in self.folder.rglob("[!.]*") if file.is_file()]
        for entry in beside.glob("*") if beside else ():
            with suppress(FileExistsError):
                (self.folder / entry.name).symlink_to(entry)

    def __fspath__(self) -> str:
        return str(self.folder / "model.mlmodel")

    def __reduce__(self) -> tuple[Any, ...]:
        return TemporaryModel, ({name: (self.folder / name).read_bytes() for name in self._names}, self._beside)


def _release(lock: int, parent: Path) -> None:
    os.close(lock)
    _remove_unused(parent)


def _remove_unused(parent: Path) -> None:
    """Also the models of other processes, since the workers of a pool end without running their finalizers."""
    for lock in parent.glob(f"{_PREFIX}*/{_LOCK}"):
        with suppress(OSError), lock.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(lock.parent)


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
    elif hasattr(model, "specificationVersion"):
        raise TypeError("expected a coremltools model, not its spec; pass ct.models.MLModel(spec, weights_dir=...)")
    else:
        raise TypeError(f"expected a path, a milrun.Model or a coremltools model, not {type(model).__name__}")
    return path, chosen if function is None else function


def _files_of(model: Any, spec: Any) -> PathLike:
    """coremltools keeps no path of a .mlmodel, and holds edits in memory until the model is saved."""
    package: str | None = model.package_path
    if package is not None and not Path(package).is_dir():
        raise Error(f"the MLModel's weights are in {package}, which no longer exists")
    saved = Path(package).absolute() if package and not model.is_temp_package else None
    if saved and sys.modules["coremltools"].utils.load_spec(package) == spec:
        return saved
    return TemporaryModel({"model.mlmodel": spec.SerializeToString()}, saved and saved.parent, model.weights_dir)
