"""`milrun exec` puts this folder on PYTHONPATH, so that every Python it starts patches coremltools on import.

It runs in any interpreter, whether or not that has milrun or ever imports coremltools: so it loads nothing early.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

_HERE = Path(__file__).parent


def _import_milrun() -> Any:
    """The interpreter's own milrun if it has one, or else the one that this file came with."""
    if importlib.util.find_spec("milrun") is None:
        spec = importlib.machinery.PathFinder.find_spec("milrun", [str(_HERE.parent.parent)])
        assert spec is not None
        assert spec.loader is not None
        sys.modules["milrun"] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules["milrun"])
        except (ImportError, SyntaxError) as error:
            del sys.modules["milrun"]
            raise RuntimeError(f"milrun exec: {sys.executable} cannot load milrun; install it there") from error
    return importlib.import_module("milrun")


class _PatchOnImport:
    def __init__(self) -> None:
        self._searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != "coremltools" or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            milrun = _import_milrun()
            milrun._patch.supply_extension()
            execute(module)
            milrun.patch_coremltools()

        spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec


def _run_hidden_sitecustomize() -> None:
    """Python loads only the first module of this name, and the system or the user may have one too."""
    here = max(index for index, entry in enumerate(sys.path) if Path(entry) == _HERE)
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", sys.path[here + 1 :])
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.meta_path.insert(0, _PatchOnImport())
_run_hidden_sitecustomize()
