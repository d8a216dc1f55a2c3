"""The object through which coremltools reaches Core ML, made of a milrun.Model. Its method names are coremltools'."""
# ruff: noqa: N802

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NoReturn

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arguments import encode_path
from ._diagnose import Checker, Report
from ._errors import Error
from ._images import bare_pixels, to_image
from ._mac_inputs import as_one_row, check_shape_pairing, check_value, paired_inputs
from ._model import Model

_NEWEST_SPECIFICATION = 10
_KINDS_IN_MIL = ("ML Program", "neural network", "pipeline", "suppression")


@contextmanager
def _worded_for_coremltools(prefix: str = "") -> Iterator[None]:
    """Replaces the advice in an error that a user of coremltools could not follow."""
    try:
        yield
    except Error as error:
        message = str(error).replace("Resize it, or pass resize=True", "Resize it first")
        message = message.replace(" milrun.set_max_memory)", " MILRUN_MAX_MEMORY or milrun.set_max_memory)")
        # A Mac opens only the whole bundle, so a test that named the program inside it would pass here alone.
        message = message.partition(". To run the program without this file, name ")[0]
        raise type(error)(prefix + message) from None


class StateProxy:
    def __init__(self, model: Model) -> None:
        self.state = model.make_state()
        self._features = model.states

    @_worded_for_coremltools()
    def read_state(self, name: str) -> NDArray[Any]:
        return _as_core_ml_returns(self.state.read(name))

    @_worded_for_coremltools()
    def write_state(self, name: str, value: Any) -> None:
        if name in self._features:
            check_value(value, self._features[name], "state")
        self.state.write(name, value)


class ModelProxy:
    options: ClassVar[dict[str, Any] | None] = None
    """The keyword arguments of Model. None until coremltools is patched."""
    predictions: ClassVar[int] = 0
    """How many predictions all proxies have served."""
    on_fault: ClassVar[Callable[[Report], None] | None] = None
    """If set, each prediction is checked too, and this gets the report of one that has a fault."""

    @_worded_for_coremltools()
    def __init__(
        self, path: str, compute_units: str, function: str, hints: dict[str, str], asset: object = None
    ) -> None:
        start = time.perf_counter_ns()
        self.model = Model(path, function or None, **(self.options or {}))
        self._load_ns = time.perf_counter_ns() - start
        self._source = self._lasting_path(Path(path))
        self._paired = paired_inputs(self.model)
        self._predict_ns: int | None = None
        self._compiled_path: str | None = None

    def predict(self, inputs: dict[str, Any], state: StateProxy | None = None) -> dict[str, Any]:
        inputs = dict(inputs)
        for name, feature in self.model.inputs.items():
            if name in inputs:
                check_value(inputs[name], feature, "input")
                if feature.color:
                    inputs[name] = bare_pixels(inputs[name], feature)
                elif self.model.takes_rows:
                    inputs[name] = as_one_row(inputs[name], feature)
        on_fault = ModelProxy.on_fault if self._can_be_checked else None
        with _worded_for_coremltools(self._error_prefix):
            check_shape_pairing(inputs, self._paired)
            before = state.state.copy() if on_fault and state else None
            start = time.perf_counter_ns()
            outputs = self.model.predict(inputs, None if state is None else state.state)
            self._predict_ns = time.perf_counter_ns() - start
            ModelProxy.predictions += 1
            if on_fault and (report := self._checker.check(inputs, before)).faults:
                on_fault(report)
        return {name: self._present(name, value) for name, value in outputs.items()}

    def _lasting_path(self, path: Path) -> Path:
        """coremltools loads a spec from a temporary file that it then deletes, so a link keeps that file."""
        if path.suffix != ".mlmodel" or path.parent != Path(tempfile.gettempdir()):
            return self.model.path
        folder = tempfile.mkdtemp(prefix="milrun_")
        weakref.finalize(self, _remove_own_folder, folder, os.getpid())
        try:
            os.link(path, Path(folder, path.name))
        except OSError:
            shutil.copyfile(path, Path(folder, path.name))
        return Path(folder, path.name)

    @cached_property
    def _error_prefix(self) -> str:
        """Callers look for the words that Core ML begins with."""
        kinds = [stage.kind for stage in self.model.info.stages]
        if any(kind.startswith("neural network") for kind in kinds):
            return "Unable to compute the prediction using a neural network model: "
        return "Unable to compute the prediction using ML Program: " if self._can_be_checked else ""

    @cached_property
    def _can_be_checked(self) -> bool:
        """The other kinds work in fp64, so fp16 cannot break them."""
        return all(any(words in stage.kind for words in _KINDS_IN_MIL) for stage in self.model.info.stages)

    @cached_property
    def _checker(self) -> Checker:
        return Checker(self._source, self.model.function, self.model.threads)

    def _present(self, name: str, value: Any) -> Any:
        classes = self.model.classes
        if classes and classes.label_output:
            if name == classes.label_output:
                return value
            if name == classes.scores_output:
                return dict(zip(classes.labels, value.ravel().tolist(), strict=True))
        feature = self.model.outputs[name]
        if feature.kind != "array":
            return value
        return to_image(value, feature) if feature.color else _as_core_ml_returns(value)

    def batchPredict(self, batch: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [self.predict(inputs) for inputs in batch]

    @_worded_for_coremltools()
    def newState(self) -> StateProxy:
        return StateProxy(self.model)

    def get_load_duration_in_nano_seconds(self) -> int:
        return self._load_ns

    def get_last_predict_duration_in_nano_seconds(self) -> int | None:
        return self._predict_ns

    def get_compiled_model_path(self) -> str:
        if self._compiled_path is None:
            self._compiled_path = self.compileModel(str(self._source))
            atexit.register(shutil.rmtree, self._compiled_path, ignore_errors=True)
        return self._compiled_path

    @staticmethod
    @_worded_for_coremltools()
    def compileModel(path: str) -> str:
        """What `milrun convert` makes of it, in a temporary folder that the caller then owns.

        A NeuralNetwork is kept as it is, so that its names, types and sequence axes stay those that a Mac has.
        """
        target = tempfile.mkdtemp(prefix=f"{Path(path).stem}_", suffix=".mlmodelc")
        try:
            _native.convert(encode_path(path), encode_path(target), True, True)
        except BaseException:
            shutil.rmtree(target, ignore_errors=True)
            raise
        return target

    @staticmethod
    def maximum_supported_specification_version() -> int:
        return _NEWEST_SPECIFICATION

    @staticmethod
    def _needs_core_ml(*args: object) -> NoReturn:
        raise Error("this part of coremltools needs Apple's Core ML framework; milrun only loads models and predicts")

    auto_set_specification_version = _needs_core_ml
    create_model_asset_from_memory = create_model_asset_from_path = _needs_core_ml
    get_all_compute_devices = get_available_compute_devices = _needs_core_ml
    get_compute_plan = get_model_structure = _needs_core_ml


def _remove_own_folder(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child must leave its parent's folder.
        shutil.rmtree(folder, ignore_errors=True)


def _as_core_ml_returns(value: NDArray[Any]) -> NDArray[Any]:
    """Core ML gives fp16 arrays as fp32, and has no arrays of rank 0."""
    return np.atleast_1d(value.astype(np.float32) if value.dtype == np.float16 else value)
