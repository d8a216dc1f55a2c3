"""Stands milrun in for the Core ML framework inside coremltools."""

import importlib
import inspect
import operator
import os
import sys
from types import ModuleType
from typing import Any, cast

from ._arguments import Precision, check_options
from ._earlier_models import LateProxy
from ._errors import Error, InputError
from ._memory import set_max_memory
from ._proxy import ModelProxy

_EXTENSION = "coremltools.libcoremlpython"
_KNOWN_RELEASES = "8.3 and 9.0"

# What the patch replaces in coremltools, or takes as a sign that the proxy is called as it expects.
_INTERNALS = (
    "_deps._IS_MACOS",
    "models.utils._is_macos",
    "models.utils._macos_version",
    "models._compiled_model._MLModelProxy",
    "models.model._MLModelProxy",
    "models.model.MLModel._get_predictions",
    "models.model.MLModel._get_proxy_and_spec",
    "models.model.MLModelAsset",
    "models.model.MLState",
)


def patch_coremltools(precision: Precision | None = None, threads: int | None = None) -> None:
    """Makes coremltools predict through milrun. On a Mac it does nothing.

    Call it before or after `import coremltools`. The options apply to the models loaded from then on; a model from
    before the first call is loaded when it is first used. An option that is left out keeps its value from an earlier
    call, or else comes from MILRUN_PRECISION or MILRUN_THREADS. The default precision is "fp16", so that a model
    which overflows fails its tests. The first call also gives MILRUN_MAX_MEMORY to `set_max_memory`.
    """
    if sys.platform == "darwin":
        return
    if ModelProxy.options is None:
        _limit_memory()
    options = _environment_options() if ModelProxy.options is None else dict(ModelProxy.options)
    options.update({key: value for key, value in (("precision", precision), ("threads", threads)) if value is not None})
    check_options(options["precision"], options["threads"])

    supply_extension()
    try:
        _check_internals(importlib.import_module("coremltools"))
    except BaseException:
        sys.modules.pop(_EXTENSION, None)
        raise
    ModelProxy.options = options
    _open_gates()


def supply_extension() -> None:
    """Provides the module that Apple builds only for macOS, for those parts of coremltools not yet imported."""
    if _EXTENSION not in sys.modules:
        sys.modules[_EXTENSION] = _Extension(_EXTENSION)


class _Extension(ModuleType):
    _MLModelProxy = ModelProxy

    def __getattr__(self, name: str) -> type:
        # coremltools logs a warning for each of the other classes that it cannot import. None is needed to predict.
        if name.startswith("_ML") and name.endswith("Proxy"):
            return type(name, (), {})
        raise AttributeError(name)


def _environment_options() -> dict[str, Any]:
    precision = os.environ.get("MILRUN_PRECISION") or "fp16"
    threads = os.environ.get("MILRUN_THREADS") or None
    try:
        check_options(precision, None)
    except InputError as error:
        raise InputError(f"MILRUN_PRECISION: {error}") from None
    if threads is not None and not (threads.isdecimal() and int(threads) > 0):
        raise InputError(f"MILRUN_THREADS is '{threads}'; expected a positive number")
    return {"precision": precision, "threads": None if threads is None else int(threads)}


def _limit_memory() -> None:
    if size := os.environ.get("MILRUN_MAX_MEMORY"):
        try:
            set_max_memory(size)
        except InputError as error:
            raise InputError(f"MILRUN_MAX_MEMORY: {error}") from None


def _check_internals(coremltools: ModuleType) -> None:
    for name in _INTERNALS:
        try:
            operator.attrgetter(name)(coremltools)
        except AttributeError:
            raise Error(
                f"milrun cannot patch coremltools {getattr(coremltools, '__version__', '')}, which has no {name}. "
                f"It knows coremltools {_KNOWN_RELEASES}: install one of those, or use milrun.Model directly"
            ) from None


def _open_gates() -> None:
    # Other modules, in coremltools and outside it, hold these two functions by value: so change them in place.
    utils = sys.modules["coremltools.models.utils"]
    for function, answer in ((utils._is_macos, lambda: True), (utils._macos_version, lambda: (26, 0))):
        inspect.unwrap(function).__code__ = answer.__code__
        if hasattr(function, "cache_clear"):
            function.cache_clear()

    sys.modules["coremltools.models.model"].MLModel.__proxy__ = LateProxy()
    cast(Any, sys.modules["coremltools"]).libcoremlpython = sys.modules[_EXTENSION]
    for name, module in list(sys.modules.items()):
        if name.startswith("coremltools.") and module is not None:
            for attribute, value in (("_MLModelProxy", ModelProxy), ("_IS_MACOS", True)):
                if attribute in vars(module):
                    setattr(module, attribute, value)
