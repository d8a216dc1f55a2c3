"""Recordings: the forms in which one may be given, and the samples and features that the pipelines make of it."""

from __future__ import annotations

import os
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arguments import PathLike, check_name, encode_path
from ._errors import InputError

Audio = PathLike | bytes | BinaryIO | ArrayLike

_MOST_CHANNELS = 64


def read_audio(audio: Audio, *, sample_rate: float | None = None) -> NDArray[np.float32]:
    """The 16 kHz mono samples that the pipelines take from `audio`.

    `audio` is a path, the contents of a file, a binary file, or samples with their `sample_rate`. Samples are floats
    with full scale at 1, or integers of 8 to 32 bits, shaped [time], [time, channels] or [channels, time].
    """
    return _native.read_audio(to_audio(audio, sample_rate))


def log_mel(audio: Audio, front_end: str, *, sample_rate: float | None = None) -> NDArray[np.float32]:
    """Features shaped [bands, frames]. `front_end` is as for `milrun embed`, such as "whisper,bands=128"."""
    return _native.log_mel(to_audio(audio, sample_rate), check_name(front_end))


def to_audio(audio: Audio, sample_rate: float | None) -> tuple[str, Any, float]:
    """The kind, the data and the rate, for the native code."""
    if hasattr(audio, "read"):
        audio = audio.read()
    if not isinstance(audio, str | os.PathLike | bytes | bytearray):
        if sample_rate is None:
            raise InputError("samples need their sample_rate, such as sample_rate=16000")
        return "samples", _to_frames(np.asarray(audio)), float(sample_rate)
    if sample_rate is not None:
        raise InputError("sample_rate is for an array of samples; a file states its own")
    return ("bytes", bytes(audio), 0) if isinstance(audio, bytes | bytearray) else ("path", encode_path(audio), 0)


def _to_frames(samples: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """[frames, channels] in float32, with full scale at 1."""
    if samples.ndim == 1 or (samples.ndim == 2 and samples.size == 0):
        samples = samples.reshape(-1, 1)
    if samples.ndim != 2 or min(samples.shape) > _MOST_CHANNELS:
        raise InputError(f"the samples have shape {list(samples.shape)}; expected one axis, or one more for channels")
    if 0 < samples.shape[0] < samples.shape[1]:
        samples = samples.T
    if samples.dtype.kind not in "fiu" or (samples.dtype.kind != "f" and samples.itemsize > 4):
        raise InputError(f"the samples are {samples.dtype}; expected floats from -1 to 1, or integers of 8 to 32 bits")
    frames = np.ascontiguousarray(samples, np.float32)
    if samples.dtype.kind != "f":
        frames /= 2 ** (8 * samples.itemsize - 1)
        frames -= samples.dtype.kind == "u"
    return frames
