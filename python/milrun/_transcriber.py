from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, Literal

from . import _native
from ._arguments import PathLike, Precision, check_name
from ._audio import Audio, to_audio
from ._display import Summarized, Summary, section
from ._errors import InputError
from ._task import Task

_LATEST_SECOND = 1e9


@dataclass(frozen=True)
class Word:
    start: float
    end: float
    text: str
    probability: float


@dataclass(frozen=True)
class Segment:
    """About a sentence. Times are in seconds. Only Whisper gives the last four fields."""

    start: float
    end: float
    text: str
    tokens: tuple[int, ...] = ()
    words: tuple[Word, ...] = ()
    temperature: float | None = None
    avg_logprob: float | None = None
    compression_ratio: float | None = None
    no_speech_prob: float | None = None


@dataclass(frozen=True, repr=False)
class Transcript(Summarized):
    text: str
    language: str | None
    duration: float
    segments: tuple[Segment, ...]

    def to_srt(self) -> str:
        return self._format("srt")

    def to_vtt(self) -> str:
        return self._format("vtt")

    def _summary(self) -> Summary:
        title = f"Transcript: {self.duration:.1f} s" + (f" in {self.language!r}" if self.language else "")
        return title, section(
            "segments", self.segments, lambda each: (f"{each.start:.2f} to {each.end:.2f}", each.text)
        )

    def _format(self, name: str) -> str:
        cues = [(float(segment.start), float(segment.end), check_name(segment.text)) for segment in self.segments]
        for start, end, text in cues:
            if not 0 <= start <= end <= _LATEST_SECOND:
                raise InputError(f"the segment {text!r} lasts from {start} to {end} s")
        return _native.format_cues(cues, name)


class Transcriber(Task):
    """Speech to text with a WhisperKit, Parakeet TDT or Qwen3-ASR bundle. Any number of threads may call it at once.

    `model` is the bundle's folder, or its "hf:" name. The tokenizer is `tokenizer`, or else the one beside the bundle,
    or else it is fetched.
    """

    def __init__(
        self,
        model: PathLike,
        *,
        tokenizer: PathLike | None = None,
        precision: Precision = "auto",
        device: str = "cpu",
        threads: int | None = None,
    ) -> None:
        self._native = self._open(_native.Transcriber, locals())

    @property
    def family(self) -> str:
        return self._native.family()

    @property
    def languages(self) -> list[str]:
        """The codes that may be chosen."""
        return self._native.languages()

    def transcribe(
        self,
        audio: Audio,
        *,
        sample_rate: float | None = None,
        language: str | None = None,
        prompt: str | None = None,
        translate: bool = False,
        timestamps: Literal["auto", "none", "segment", "word"] = "auto",
        temperature: float | None = None,
        reference_decoding: bool = False,
    ) -> Transcript:
        """`audio` is a path, the bytes of a file, a binary file object, or an array of samples with its `sample_rate`.

        The shorter axis of a 2-D array is its channels. An option that the bundle does not offer raises InputError.
        `reference_decoding` decodes as the model's reference code does, without the handling of pauses and noise.
        """
        result = json.loads(self._native.transcribe(to_audio(audio, sample_rate), locals()))
        return Transcript(**result | {"segments": tuple(map(_to_segment, result["segments"]))})


def _to_segment(fields: dict[str, Any]) -> Segment:
    fields["tokens"] = tuple(fields["tokens"])
    fields["words"] = tuple(Word(**word) for word in fields.get("words", []))
    return Segment(**fields)
