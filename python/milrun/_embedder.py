from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arguments import PathLike, Precision, to_utf8
from ._audio import Audio, to_audio
from ._errors import Error
from ._locate import ModelLike
from ._task import Task


class Embedder(Task):
    """Turns texts into vectors. Any number of threads may call it at once.

    `pooling`, `normalize` and `prompt` replace what the model's sentence-transformers files say. Without such files, a
    vector is scaled to length 1, and a model that gives a row for each token needs a `pooling`. The other options are
    as for `Classifier`.
    """

    def __init__(
        self,
        model: ModelLike,
        *,
        tokenizer: PathLike | None = None,
        tokenizer_class: str | None = None,
        pad_id: int | None = None,
        first_position: int | None = None,
        pooling: Literal["mean", "cls", "max", "last"] | None = None,
        normalize: bool | None = None,
        prompt: str | None = None,
        truncate: bool = False,
        function: str | None = None,
        precision: Precision = "auto",
        device: str = "cpu",
        threads: int | None = None,
    ) -> None:
        self._native = self._open(_native.Embedder, locals())

    def embed(self, text: str | Iterable[str]) -> NDArray[np.float32]:
        """A vector for one text, or a row for each of several."""
        if isinstance(text, (str, bytes)):
            return self._native.embed(to_utf8(text))
        rows: list[NDArray[np.float32]] = []
        for each in text:
            try:
                rows.append(self._native.embed(to_utf8(each)))
            except Error as error:
                raise type(error)(f"text {len(rows)}: {error}") from None
        return np.stack(rows) if rows else np.empty((0, len(self.embed("a"))), np.float32)


class AudioEmbedder(Task):
    """Turns recordings into vectors, with a model that takes features or samples. Any number of threads may call it.

    `front_end` is as for `milrun embed`, such as "kaldi,normalize=mean". It is needed unless the model's
    preprocessor_config.json settles it. `normalize` scales the vector to length 1.
    """

    def __init__(
        self,
        model: ModelLike,
        *,
        front_end: str | None = None,
        pooling: Literal["mean", "max"] | None = None,
        normalize: bool = True,
        function: str | None = None,
        precision: Precision = "auto",
        device: str = "cpu",
        threads: int | None = None,
    ) -> None:
        self._native = self._open(_native.AudioEmbedder, locals())

    def embed(self, audio: Audio, *, sample_rate: float | None = None) -> NDArray[np.float32]:
        """`audio` and `sample_rate` are as for `read_audio`."""
        return self._native.embed(to_audio(audio, sample_rate))
