"""Stands milrun in for the Core ML framework inside coremltools."""

import importlib
import inspect
import operator
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, cast

from . import _native
from ._arguments import Precision, check_name, check_options
from ._errors import Error, InputError
from ._memory import set_max_memory
from ._proxy import ModelProxy

_EXTENSION = "coremltools.libcoremlpython"
_KNOWN_RELEASES = "8.3 and 9.0"
_PROXY_IS_SET = "_milrun_settled"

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


def patch_coremltools(
    precision: Precision | None = None, threads: int | None = None, *, device: str | None = None
) -> None:
    """Makes coremltools predict through milrun. On a Mac it does nothing.

    Call it before or after `import coremltools`. The options apply to the models loaded from then on; a model from
    before the first call is loaded when it is first used. An option that is left out keeps its value from an earlier
    call, or else comes from MILRUN_PRECISION, MILRUN_THREADS or MILRUN_DEVICE. The default device is "cpu". The
    default precision is "fp16", so that a model which overflows fails its tests. The first call also gives
    MILRUN_MAX_MEMORY to `set_max_memory`.
    """
    if sys.platform == "darwin":
        return
    if ModelProxy.options is None:
        _limit_memory()
    options = _environment_options() if ModelProxy.options is None else dict(ModelProxy.options)
    given = {"precision": precision, "threads": threads, "device": device}
    options.update({key: value for key, value in given.items() if value is not None})
    check_options(**options)

    supply_extension()
    try:
        _check_internals(importlib.import_module("coremltools"))
    except BaseException:
        sys.modules.pop(_EXTENSION, None)
        raise
    ModelProxy.options = options
    _pose_as_macos()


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


class _LazyProxy:
    """Replaces `MLModel.__proxy__`, so that a model which was made before the patch can predict too.

    coremltools left such a model without a proxy, so it is opened when the attribute is first read. A model that is
    made after the patch sets the attribute itself, and one that was told to skip its load stays unloaded.
    """

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None:
            return self
        if _PROXY_IS_SET not in vars(model):
            proxy, _, model._framework_error = _load_proxy(model)
            self.__set__(model, proxy)
        return vars(model)["__proxy__"]

    def __set__(self, model: Any, proxy: Any) -> None:
        vars(model).update({"__proxy__": proxy, _PROXY_IS_SET: True})


def _load_proxy(model: Any) -> Any:
    if model.package_path is not None:
        return model._get_proxy_and_spec(model.package_path, model.compute_unit)
    # coremltools keeps no path of a model that is a single file.
    with tempfile.NamedTemporaryFile(suffix=".mlmodel") as file:
        file.write(model._spec.SerializeToString())
        file.flush()
        return model._get_proxy_and_spec(file.name, model.compute_unit)


@contextmanager
def _naming(variable: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{variable}: {error}") from None


def _environment_options() -> dict[str, Any]:
    precision = os.environ.get("MILRUN_PRECISION") or "fp16"
    threads = os.environ.get("MILRUN_THREADS") or None
    device = os.environ.get("MILRUN_DEVICE") or "cpu"
    with _naming("MILRUN_PRECISION"):
        _native.check_precision(check_name(precision))
    with _naming("MILRUN_DEVICE"):
        _native.check_device(check_name(device))
    if threads is not None and not (threads.isdecimal() and int(threads) > 0):
        raise InputError(f"MILRUN_THREADS is '{threads}'; expected a positive number")
    return {"precision": precision, "threads": None if threads is None else int(threads), "device": device}


def _limit_memory() -> None:
    if size := os.environ.get("MILRUN_MAX_MEMORY"):
        with _naming("MILRUN_MAX_MEMORY"):
            set_max_memory(size)


def _check_internals(coremltools: ModuleType) -> None:
    for name in _INTERNALS:
        try:
            operator.attrgetter(name)(coremltools)
        except AttributeError:
            raise Error(
                f"milrun cannot patch coremltools {getattr(coremltools, '__version__', '')}, which has no {name}. "
                f"It knows coremltools {_KNOWN_RELEASES}: install one of those, or use milrun.Model directly"
            ) from None


def _pose_as_macos() -> None:
    # Other modules, in coremltools and outside it, hold these two functions by value: so change them in place.
    utils = sys.modules["coremltools.models.utils"]
    for function, answer in ((utils._is_macos, lambda: True), (utils._macos_version, lambda: (26, 0))):
        inspect.unwrap(function).__code__ = answer.__code__
        if hasattr(function, "cache_clear"):
            function.cache_clear()

    sys.modules["coremltools.models.model"].MLModel.__proxy__ = _LazyProxy()
    cast(Any, sys.modules["coremltools"]).libcoremlpython = sys.modules[_EXTENSION]
    for name, module in list(sys.modules.items()):
        if name.startswith("coremltools.") and module is not None:
            for attribute, value in (("_MLModelProxy", ModelProxy), ("_IS_MACOS", True)):
                if attribute in vars(module):
                    setattr(module, attribute, value)
