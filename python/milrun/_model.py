from __future__ import annotations

import copy
import dataclasses
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from . import _native
from ._arguments import PathLike, Precision, Scaling, check_name, check_options, encode_path, portable_name
from ._arrays import to_array
from ._display import Summarized, Summary
from ._errors import InputError
from ._features import columns_of, from_native, is_data_frame, to_inputs
from ._gaps import Values, call_around_gaps, gaps_in
from ._images import choose_scaling
from ._info import Classes, DeviceInfo, Feature, ModelInfo, feature_rows
from ._locate import ModelLike, TemporaryModel, locate
from ._regions import Index, to_regions

# The precision, threads, optimize, taps and device, as they were given.
_Options = tuple[Precision, int | None, bool, list[str], str]


def _countdown(timeout: float | None) -> Iterator[float]:
    """The seconds that are left for each of several calls. 0 means no limit."""
    end = time.monotonic() + (timeout or 0)
    yield float(timeout or 0)
    while True:
        yield max(end - time.monotonic(), 1e-9) if timeout else 0.0


def devices() -> list[DeviceInfo]:
    """The devices that Vulkan offers. If there is no loader, driver or device, the error says what to install."""
    return _native.list_devices()


def inspect(path: ModelLike) -> ModelInfo:
    """Describes anything that `Model` opens. This needs no weights, and works for one that milrun cannot run."""
    path, _ = locate(path)
    return _native.inspect(encode_path(path))


def list_models(folder: PathLike) -> list[str]:
    """The names of the models at any depth in a folder, or in "hf:OWNER/REPO[/FOLDER][@REVISION]". None is fetched."""
    return [os.fsdecode(name) for name in _native.list_models(encode_path(folder))]


def convert(source: ModelLike, destination: PathLike, *, overwrite: bool = False) -> dict[str, str]:
    """Writes a model as a .mlpackage or a .mlmodelc, whichever `destination` ends in.

    `source` is anything that `Model` opens. The result appears whole or not at all. `overwrite` lets it replace a model
    that is at the destination; nothing else is ever replaced.

    A NeuralNetwork becomes an ML Program, whose names must be identifiers. The result gives the new name of each input
    or output that had to be renamed, by its old one.
    """
    source, _ = locate(source)
    return _native.convert(encode_path(source), encode_path(destination), bool(overwrite), False)


class Model(Summarized):
    """One function of a Core ML model, ready to run. Any number of threads may call it at once.

    `path` is a .mlpackage, .mlmodelc, .mlmodel, .mil, a zip or a folder with one of those, or a coremltools model.
    `threads` defaults to the CPUs that the process may use. `optimize=False` runs the program op by op, as written.
    `taps` names inner tensors, also by patterns such as "linear_*", that `predict` returns after the outputs. `device`
    is "cpu", "gpu" for the best real GPU, or the id of one of `devices()`. It pickles as its path and these options,
    or with its weights if it was made from a coremltools model that is only in memory.
    """

    def __init__(
        self,
        path: ModelLike,
        function: str | None = None,
        precision: Precision = "auto",
        threads: int | None = None,
        *,
        optimize: bool = True,
        taps: str | Iterable[str] = (),
        device: str = "cpu",
    ) -> None:
        check_options(precision, threads, device)
        path, function = locate(path, function)
        name = "" if function is None else check_name(function)
        patterns = [check_name(tap) for tap in ([taps] if isinstance(taps, str) else taps)]
        native, pinned = _native.open_model(
            encode_path(path), name, precision, int(threads or 0), bool(optimize), patterns, device
        )
        lasting = path if isinstance(path, TemporaryModel) else portable_name(os.fsdecode(pinned))
        self._adopt(native, lasting, (precision, threads, optimize, patterns, device))

    def _adopt(self, native: _native.Model, path: PathLike, options: _Options) -> None:
        self._native = native
        self._path = path
        self._options = options
        self._info = native.info()
        self._function = self._info.functions[native.function()]
        self._declared_inputs = self.inputs
        self._bound: dict[str, Any] = {}

    @property
    def path(self) -> Path:
        return Path(self._path)

    @property
    def _location(self) -> tuple[PathLike, str]:
        return self._path, self.function

    @property
    def info(self) -> ModelInfo:
        """The whole model, with all its functions."""
        return self._info

    @property
    def function(self) -> str:
        return self._function.name

    @property
    def inputs(self) -> Mapping[str, Feature]:
        return self._function.inputs

    @property
    def outputs(self) -> Mapping[str, Feature]:
        return self._function.outputs

    @property
    def states(self) -> Mapping[str, Feature]:
        return self._function.states

    @property
    def classes(self) -> Classes | None:
        return self._function.classes

    @property
    def takes_rows(self) -> bool:
        """True if `predict` also takes many rows at once."""
        return self._function.takes_rows

    @property
    def metadata(self) -> Mapping[str, str]:
        return self._info.metadata

    @property
    def threads(self) -> int:
        return self._native.threads()

    @property
    def device(self) -> str:
        """Where it runs: "cpu", or the id of a device, such as "vulkan:0"."""
        return self._native.device()

    def with_function(self, name: str) -> Model:
        """Another function of the same model, with the same options and sharing the same weights."""
        other = Model.__new__(Model)
        other._adopt(self._native.with_function(check_name(name)), self._path, self._options)
        return other

    def with_bound_inputs(
        self, inputs: Mapping[str, Any], *, resize: bool = False, scaling: Scaling | None = None
    ) -> Model:
        """This model with some inputs fixed. `predict` then takes only the others.

        The values are copied, and the work that depends on nothing else is done now, once.
        """
        arrays = copy.deepcopy(to_inputs(inputs, self._declared_inputs, choose_scaling(resize, scaling)))
        if gaps := gaps_in(arrays):
            raise InputError(f"input '{next(iter(gaps))}' is missing in some rows, so it cannot be bound")
        native = self._native.with_bound_inputs(arrays)
        bound = {name: from_native(value, self._declared_inputs.get(name)) for name, value in arrays.items()}
        other = Model.__new__(Model)
        vars(other).update(vars(self), _native=native, _bound=self._bound | bound)
        unbound = {name: feature for name, feature in self.inputs.items() if name not in arrays}
        other._function = dataclasses.replace(self._function, inputs=unbound)
        return other

    def make_state(self) -> State:
        """A state of zeros."""
        return State(self, self._native.make_state())

    def predict(
        self,
        inputs: Mapping[str, Any],
        state: State | None = None,
        *,
        resize: bool = False,
        scaling: Scaling | None = None,
        unread: Mapping[str, Index | list[Index]] | None = None,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """Runs the function, and returns its outputs in their declared order and types.

        An input is an array of any numeric type and layout, a nested list or a CPU torch tensor. An image input may
        also be a PIL image, pixels as [height, width, channels], or an image file or its path or contents. With
        `scaling`, one of another size is stretched, cropped to its centre or fitted. `resize` alone stretches it.
        Other features are a float, an int, a str, a dict or a list, as inputs and as outputs. A call that fails, or
        that Ctrl-C stops, leaves `state` unchanged. One that takes more than `timeout` seconds raises
        `CallTimeoutError`.

        If the model `takes_rows`, each input may be a column of values, and `inputs` may be a pandas DataFrame. Each
        output is then an array with a row for each, and a dictionary is a dict of such arrays.

        `unread` names the parts of outputs and states that the caller will never read, each by a range along one axis:
        `{"logits": np.s_[:, :-1]}`. They are left unspecified, and work that reaches nothing else is skipped.
        """
        if state is not None and not isinstance(state, State):
            raise TypeError(f"state must come from make_state(), not be a {type(state).__name__}")
        if timeout is not None and not timeout > 0:
            raise InputError(f"timeout is {timeout}; expected a positive number of seconds, or None")
        if type(inputs) is not dict and is_data_frame(inputs):
            inputs = columns_of(inputs, self._function)
        arrays = to_inputs(inputs, self._declared_inputs, choose_scaling(resize, scaling))
        regions = []
        if unread is not None:
            if not isinstance(unread, Mapping):
                raise TypeError(f"unread must be a dict of indices by name, not {type(unread).__name__}")
            regions = [region for name, index in unread.items() for region in to_regions(check_name(name), index)]
        native_state = None if state is None else state._native
        if self._function.takes_rows:
            seconds = _countdown(timeout)

            def call(given: Values) -> Values:
                results: Values = self._native.predict(given, native_state, regions, next(seconds))
                return results

            results = call_around_gaps(call, arrays, self._declared_inputs)
        elif gaps := gaps_in(arrays):
            raise InputError(f"input '{next(iter(gaps))}' is a column, and this model takes one row at a time")
        else:
            results = self._native.predict(arrays, native_state, regions, float(timeout or 0))
        outputs = {name: from_native(value, self._function.outputs.get(name)) for name, value in results.items()}
        if (classes := self._function.classes) and classes.label_output:
            outputs[classes.label_output] = classes.labels[outputs[classes.scores_output].argmax()]
        return outputs

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = (self._path, self.function, *self._options)
        return (_reopen_bound, (arguments, self._bound)) if self._bound else (_reopen, arguments)

    def __repr__(self) -> str:
        precision, *_, device = self._options
        placed = "" if device == "cpu" else f", device={device!r}"
        return f"milrun.Model({str(self.path)!r}, function={self.function!r}, precision={precision!r}{placed})"

    def _summary(self) -> Summary:
        return repr(self), self._info._rows(self._function)


class State(Summarized):
    """The tensors that a stateful model keeps between calls, from `Model.make_state`. One call may use it at a time."""

    def __init__(self, model: Model, native: _native.State) -> None:
        self._model = model
        self._native = native

    @property
    def names(self) -> list[str]:
        return list(self._model.states)

    def read(self, name: str) -> NDArray[Any]:
        """A copy of one tensor, in its declared type."""
        return self._native.read(check_name(name))

    def write(self, name: str, value: Any) -> None:
        """Replaces one tensor. `value` must have the declared shape, and is converted to the declared type."""
        self._native.write(check_name(name), to_array(value, "state", name))

    def reset(self) -> None:
        """Sets every tensor to zero."""
        self._native.reset()

    def copy(self) -> State:
        """An independent state with the same values."""
        return State(self._model, self._native.copy())

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> State:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_state, (self._model, {name: self.read(name) for name in self.names})

    def _summary(self) -> Summary:
        return f"State of {self._model!r}", feature_rows("tensors", self._model.states)


def _reopen(
    path: PathLike,
    function: str,
    precision: Precision,
    threads: int | None,
    optimize: bool,
    taps: list[str],
    device: str = "cpu",
) -> Model:
    return Model(path, function, precision, threads, optimize=optimize, taps=taps, device=device)


def _reopen_bound(arguments: tuple[Any, ...], bound: dict[str, Any]) -> Model:
    return _reopen(*arguments).with_bound_inputs(bound)


def _restore_state(model: Model, values: dict[str, NDArray[Any]]) -> State:
    state = model.make_state()
    for name, value in values.items():
        state.write(name, value)
    return state
