from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arguments import Precision
from ._audio import Audio, to_audio
from ._display import Summarized, Summary, counted, section
from ._locate import ModelLike
from ._task import Task


class SpeechSpan(NamedTuple):
    """In seconds."""

    start: float
    end: float


@dataclass(frozen=True, eq=False, repr=False)
class VoiceActivity(Summarized):
    """`probabilities`, if asked for, has the chance of speech in each `step` seconds."""

    segments: list[SpeechSpan]
    duration: float
    step: float
    probabilities: NDArray[np.float32] | None

    def _summary(self) -> Summary:
        speech = sum(span.end - span.start for span in self.segments)
        title = f"VoiceActivity: {speech:.1f} of {self.duration:.1f} s, in {counted(len(self.segments), 'segment')}"
        return title, section("segments", self.segments, lambda span: (f"{span.start:.2f} to {span.end:.2f}", ""))


class VoiceDetector(Task):
    """Finds the speech in recordings with a Silero model, as `milrun vad` does. Any number of threads may call it."""

    def __init__(
        self,
        model: ModelLike,
        *,
        function: str | None = None,
        precision: Precision = "auto",
        device: str = "cpu",
        threads: int | None = None,
    ) -> None:
        self._native = self._open(_native.VoiceDetector, locals())

    def detect(
        self,
        audio: Audio,
        *,
        sample_rate: float | None = None,
        threshold: float | None = None,
        min_speech: float = 0.15,
        min_silence: float = 0.75,
        max_speech: float = 14,
        padding: float = 0.1,
        probabilities: bool = False,
    ) -> VoiceActivity:
        """`audio` and `sample_rate` are as for `read_audio`, and lengths are in seconds.

        Speech starts at a probability of `threshold`: by default 0.5 for a model that steps by 32 ms, and else 0.85.
        """
        spans, duration, step, chances = self._native.detect(to_audio(audio, sample_rate), locals())
        return VoiceActivity([SpeechSpan(*span) for span in spans], duration, step, chances if probabilities else None)
