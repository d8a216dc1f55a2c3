"""Stages for Ray Data. Each worker loads the model once; Ray shares out the rows, and redoes lost ones."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import numpy as np

from . import _native
from ._arguments import PathLike, Precision, Scaling, check_options, encode_path, portable_name
from ._errors import Error, InputError
from ._images import choose_scaling
from ._info import Feature
from ._locate import ModelLike, TemporaryModel, locate
from ._model import Model
from ._transcriber import Transcriber

try:
    from ray.data import ActorPoolStrategy, Dataset
except ImportError as error:
    raise ImportError("milrun.ray needs Ray Data; run: pip install 'milrun[ray]'") from error

__all__ = ["predict", "transcribe"]

_Row = dict[str, Any]


def predict(
    dataset: Dataset,
    model: ModelLike,
    *,
    columns: Mapping[str, str] | None = None,
    resize: bool = False,
    scaling: Scaling | None = None,
    function: str | None = None,
    precision: Precision = "auto",
    device: str = "cpu",
    threads: int = 1,
    workers: int | None = None,
    **ray_options: Any,
) -> Dataset:
    """Calls the model once for each row, and adds a column for each output.

    An input takes the column of its name, or the one that `columns` gives for that name. The value may lack leading
    axes of size 1. An image input also takes pixels as [height, width, channels], or a file's bytes or path; `resize`
    and `scaling` are as in `Model.predict`. A stateful model starts each row from zeros.

    Each worker asks Ray for `threads` CPUs. There are `workers` of them, or by default as many as Ray finds useful.
    Each looks for `device` on its own node. `ray_options` go to `Dataset.map`.
    """
    check_options(precision, threads, device)
    path, function = locate(model, function)
    loading = {
        "path": path if isinstance(path, TemporaryModel) else _name_for_workers(path),
        "function": function,
        "precision": precision,
        "device": device,
        "threads": threads,
    }
    arguments = (loading, dict(columns or {}), choose_scaling(resize, scaling))
    return _add_stage(dataset, _Predict, arguments, threads, workers, ray_options)


def transcribe(
    dataset: Dataset,
    model: PathLike,
    *,
    column: str = "bytes",
    sample_rate: float | None = None,
    keep_going: bool = False,
    language: str | None = None,
    prompt: str | None = None,
    translate: bool = False,
    timestamps: Literal["auto", "none", "segment", "word"] = "auto",
    temperature: float | None = None,
    reference_decoding: bool = False,
    tokenizer: PathLike | None = None,
    precision: Precision = "auto",
    device: str = "cpu",
    threads: int = 1,
    workers: int | None = None,
    **ray_options: Any,
) -> Dataset:
    """Transcribes each row's recording, and adds the columns text, language, duration and segments.

    `column` holds the bytes of a file, a path, or samples at `sample_rate`. With `keep_going`, a recording that cannot
    be read does not end the job: the column error has its message, and is empty in the other rows. The rest is as in
    `milrun.Transcriber` and `predict`.
    """
    check_options(precision, threads, device)
    loading = {
        "model": _name_for_workers(model),
        "tokenizer": tokenizer and _name_for_workers(tokenizer),
        "precision": precision,
        "device": device,
        "threads": threads,
    }
    given = locals()
    _, call_options = _native.task_kinds()["transcribe"]
    options = {keyword: given[keyword] for keyword in ["sample_rate", *call_options]}
    return _add_stage(dataset, _Transcribe, (loading, column, options, keep_going), threads, workers, ray_options)


class _Predict:
    def __init__(self, loading: dict[str, Any], columns: dict[str, str], scaling: Scaling | None) -> None:
        self._model = Model(**loading)
        self._columns = columns
        self._scaling = scaling
        if unknown := sorted(columns.keys() - self._model.inputs.keys()):
            raise InputError(f"columns names {unknown}, but the model's inputs are {list(self._model.inputs)}")

    def __call__(self, row: _Row) -> _Row:
        inputs = {
            name: _to_input(_value_of(row, self._columns.get(name, name), _may_be_null(feature)), feature)
            for name, feature in self._model.inputs.items()
            if feature.default_value is None or name in row or name in self._columns
        }
        state = self._model.make_state() if self._model.states else None
        outputs = self._model.predict(inputs, state, scaling=self._scaling)
        return _join(row, {name: _to_cell(value) for name, value in outputs.items()})


class _Transcribe:
    def __init__(self, loading: dict[str, Any], column: str, options: dict[str, Any], keep_going: bool) -> None:
        self._transcriber = Transcriber(**loading)
        self._column = column
        self._options = options
        self._keep_going = keep_going
        # An option that the bundle lacks must end the job, not fail each row in turn.
        trial: dict[str, Any] = options | {"sample_rate": 16000}
        self._transcriber.transcribe(np.zeros(0), **trial)

    def __call__(self, row: _Row) -> _Row:
        audio = _value_of(row, self._column, may_be_null=True)
        try:
            if audio is None:
                raise InputError(f"the column {self._column!r} is null")
            transcript = self._transcriber.transcribe(audio, **self._options)
        except Error as error:
            if not self._keep_going:
                raise
            return _join(row, {"text": "", "language": "", "duration": 0.0, "segments": [], "error": str(error)})
        added = {
            "text": transcript.text,
            "language": transcript.language or "",
            "duration": float(transcript.duration),
            "segments": [
                {"start": s.start, "end": s.end, "text": s.text, "words": [asdict(word) for word in s.words]}
                for s in transcript.segments
            ],
        }
        return _join(row, added | {"error": ""} if self._keep_going else added)


def _name_for_workers(path: PathLike) -> Path:
    """On the Hub it names a commit, since a branch may move before the last worker starts."""
    return portable_name(os.fsdecode(_native.pinned_name(encode_path(path))))


def _add_stage(
    dataset: Dataset,
    stage: type,
    arguments: tuple[Any, ...],
    threads: int,
    workers: int | None,
    options: dict[str, Any],
) -> Dataset:
    pool = ActorPoolStrategy() if workers is None else ActorPoolStrategy(size=workers)
    return dataset.map(stage, fn_constructor_args=arguments, **{"compute": pool, "num_cpus": threads} | options)


def _value_of(row: _Row, column: str, may_be_null: bool = False) -> Any:
    if column not in row:
        raise InputError(f"there is no column {column!r}; the dataset has {list(row)}")
    if row[column] is None and not may_be_null:
        raise InputError(f"the column {column!r} is null")
    return row[column]


def _may_be_null(feature: Feature) -> bool:
    return feature.kind == "scalar" and (feature.dtype == "fp64" or feature.default_value is not None)


def _to_cell(value: Any) -> Any:
    """Arrow has no arrays without an axis, and names the fields of a struct by strings."""
    if isinstance(value, dict):
        return {str(key): number for key, number in value.items()}
    return value[()] if isinstance(value, np.ndarray) else value


def _from_struct(value: Any, feature: Feature) -> dict[Any, Any]:
    """A struct has the fields of all the rows, and those that this row lacks are null. A map is a list of pairs."""
    try:
        key_type = str if feature.key_dtype == "string" else int
        return {key_type(key): number for key, number in dict(value).items() if number is not None}
    except (TypeError, ValueError) as error:
        raise InputError(f"input '{feature.name}' is not a dictionary with {feature.key_dtype} keys: {error}") from None


def _to_input(value: Any, feature: Feature) -> Any:
    if feature.kind != "array":
        return _from_struct(value, feature) if feature.kind == "dictionary" else value
    # A pixel has at most four channels, so a longer last axis is the width of a tensor without its batch axis.
    shape: tuple[int, ...] = () if isinstance(value, bytes | str) else np.shape(value)
    is_tensor = len(shape) > 3 or (len(shape) == 3 and (shape[-1] > 4 or shape == tuple(feature.shape[1:])))
    if feature.color and isinstance(value, bytes | str):
        return value
    if feature.color and not is_tensor:
        from PIL import Image

        return Image.fromarray(np.asarray(value))
    return np.array(value, ndmin=len(feature.shape))


def _join(row: _Row, added: _Row) -> _Row:
    if taken := sorted(row.keys() & added.keys()):
        raise InputError(f"the results would replace the columns {taken}; rename those with Dataset.rename_columns")
    return row | added
