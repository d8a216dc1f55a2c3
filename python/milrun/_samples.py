"""The samples of `check` and `compare`, each of which is converted when its turn comes."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from . import _native
from ._arguments import PathLike, Scaling, check_name, encode_path
from ._errors import Error, InputError
from ._features import Native, columns_of, is_data_frame, to_inputs
from ._images import choose_scaling, contents_of, is_image, is_image_file
from ._photos import find_photos, to_photo

Inputs = Mapping[str, Any] | Iterable[Any] | PathLike
"""A dict as for `predict` or a list of them, stacked arrays, a folder of photos or a list of them."""

_LIST_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".jsonl", ".ndjson")


@dataclass(frozen=True)
class Samples:
    count: int
    name: Callable[[int], str]
    read: Callable[[int, int], dict[str, Native]]
    """Takes the sample's index, and that of the side, which is 0 for the reference."""
    has_photos: bool = False
    folders: list[str] = field(default_factory=list)
    """Of each photo, below the folder that was given."""
    labels: Any = None
    """The array of that name among the stacks."""


class SampleFinder:
    """For the models of one comparison. `paths` has one for each side, and the first names the inputs."""

    def __init__(self, paths: Sequence[PathLike], function: str | None) -> None:
        self._paths = [encode_path(path) for path in paths]
        self._function = check_name(function or "")
        self._interface = _native.Interface(self._paths[0], self._function)
        (self._described,) = self._interface.describe().functions.values()
        self._features = self._described.inputs

    def find(self, inputs: Inputs, scaling: Scaling | None = None) -> Samples:
        scaling = choose_scaling(False, scaling)
        if isinstance(inputs, str | os.PathLike) and Path(inputs).is_dir():
            photos = find_photos(inputs)
            folders = [check_name("/".join(photo.relative_to(inputs).parts[:-1])) for photo in photos]
            return self._of_photos(photos, scaling, folders)
        suffix = Path(inputs).suffix.lower() if isinstance(inputs, str | os.PathLike) else ""
        if suffix in (".npy", ".npz"):
            return self.find(np.load(inputs, mmap_mode="r"), scaling)  # type: ignore[arg-type]
        if suffix in _LIST_SUFFIXES:
            raise InputError(f"{inputs} is a list, which only the command reads; pass its paths, or a DataFrame")
        if is_image(inputs) or is_image_file(inputs):
            return self._of_photos([inputs], scaling)
        if isinstance(inputs, Mapping):
            arrays = dict(inputs)
            labels = arrays.pop("labels", None) if len(arrays) > 1 and "labels" not in self._features else None
            # np.savez gives an array a name of its own.
            if (
                isinstance(inputs, np.lib.npyio.NpzFile)
                and len(arrays) == 1
                and arrays.keys().isdisjoint(self._features)
            ):
                arrays = {self._only_input(): arrays.popitem()[1]}
            return replace(self._of_stack(arrays, scaling), labels=labels)
        if is_data_frame(inputs):
            return self._of_stack(columns_of(inputs, self._described), scaling)
        if hasattr(inputs, "__array__"):
            return self._of_stack({self._only_input(): inputs}, scaling)
        items = _listed(inputs)
        if not isinstance(items[0], Mapping):
            return self._of_photos(items, scaling)
        return _of_dicts(items, "inputs", lambda each: to_inputs(each, self._features, scaling))

    def _only_input(self) -> str:
        required = [name for name, feature in self._features.items() if feature.default_value is None]
        if len(required) != 1:
            raise InputError(f"the model needs the inputs {required}, so pass a dict of arrays by name")
        return required[0]

    def _of_stack(self, arrays: dict[str, Any], scaling: Scaling | None) -> Samples:
        shapes: dict[str, list[int]] = {}
        for name, array in arrays.items():
            shape = list(getattr(array, "shape", ()))
            feature = self._features.get(name)
            if (sample := self._interface.shape_in_stack(check_name(name), shape)) is not None:
                shapes[name] = sample
            elif feature and feature.color and len(shape) == 4 and shape[1] > 4 and shape[3] <= 4:
                if len(arrays) == 1:
                    return self._of_photos(array, scaling, input_name=name)
                shapes[name] = shape[1:]
        counts = {name: len(arrays[name]) for name in shapes}
        if len(set(counts.values())) > 1:
            raise InputError(f"the stacks must have equally many samples, but they have {counts}")

        def sample_at(index: int) -> dict[str, Native]:
            rows = {name: arrays[name][index : index + 1].reshape(shape) for name, shape in shapes.items()}
            return to_inputs(arrays | rows, self._features, scaling)

        return Samples(max(counts.values(), default=1), "inputs[{}]".format, _for_all_sides(sample_at))

    def _of_photos(
        self, photos: Any, scaling: Scaling | None, folders: Sequence[str] = (), input_name: str = ""
    ) -> Samples:
        feed = _native.PhotoFeed(self._paths, self._function, check_name(input_name), scaling or "")
        # A file object can be read only once, and a photo may be needed again.
        files = (
            {i: contents_of(each) for i, each in enumerate(photos) if hasattr(each, "read")}
            if isinstance(photos, list)
            else {}
        )

        def name_of(index: int) -> str:
            photo = photos[index]
            return os.fsdecode(photo) if isinstance(photo, str | os.PathLike) else f"inputs[{index}]"

        @lru_cache(maxsize=1)
        def prepared(index: int) -> list[Any]:
            photo = files[index] if index in files else photos[index]
            try:
                return feed.prepare(to_photo(photo))
            except Error as error:
                raise (
                    error if isinstance(photo, str | os.PathLike) else type(error)(f"inputs[{index}]: {error}")
                ) from None

        return Samples(
            len(photos), name_of, lambda index, side: {feed.input(): prepared(index)[side]}, True, [*folders]
        )


def saved_samples(saved: Any, count: int) -> Samples:
    """Arrays by name, stacked if there are several samples; or such a dict for each."""
    if not isinstance(saved, Mapping):
        return _of_dicts(_listed(saved), "tensors", lambda each: to_inputs(each, {}))
    arrays: dict[str, Any] = to_inputs(saved, {})
    if count == 1 or any(array.shape[:1] != (count,) for array in arrays.values()):
        return Samples(1, str, lambda _index, _side: arrays)
    return Samples(count, str, lambda index, _side: {name: array[index : index + 1] for name, array in arrays.items()})


def _listed(items: Any) -> Any:
    """What has a length and can be indexed, such as a Dataset of PyTorch, is not copied."""
    if not (hasattr(items, "__len__") and hasattr(items, "__getitem__")):
        if not isinstance(items, Iterable):
            raise TypeError(f"expected a dict of arrays by name, or a list of them, not {type(items).__name__}")
        items = list(items)
    if len(items) == 0:
        raise InputError("the list of dicts is empty")
    return items


def _of_dicts(dicts: Any, role: str, convert: Callable[[Any], dict[str, Native]]) -> Samples:
    def sample_at(index: int) -> dict[str, Native]:
        try:
            return convert(dicts[index])
        except Error as error:
            raise (type(error)(f"{role}[{index}]: {error}") if len(dicts) > 1 else error) from None

    return Samples(len(dicts), f"{role}[{{}}]".format, _for_all_sides(sample_at))


def _for_all_sides(sample_at: Callable[[int], dict[str, Native]]) -> Callable[[int, int], dict[str, Native]]:
    last = lru_cache(maxsize=1)(sample_at)
    return lambda index, _side: last(index)
