"""What the pipelines make of a recording before a model sees it."""

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arguments import check_name
from ._audio import Audio, to_audio


def read_audio(audio: Audio, *, sample_rate: float | None = None) -> NDArray[np.float32]:
    """The 16 kHz mono samples that the pipelines take from `audio`.

    `audio` is a path, the contents of a file, a binary file, or samples with their `sample_rate`. Samples are floats
    with full scale at 1, or integers of 8 to 32 bits, shaped [time], [time, channels] or [channels, time].
    """
    return _native.read_audio(to_audio(audio, sample_rate))


def log_mel(audio: Audio, front_end: str, *, sample_rate: float | None = None) -> NDArray[np.float32]:
    """Features shaped [bands, frames]. `front_end` is as for `milrun embed`, such as "whisper,bands=128"."""
    return _native.log_mel(to_audio(audio, sample_rate), check_name(front_end))
