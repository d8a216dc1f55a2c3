from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, cast

from . import _native
from ._arguments import PathLike, Precision
from ._errors import InputError
from ._locate import ModelLike
from ._task import Task

Messages = Sequence[Mapping[str, str]]
FinishReason = Literal["stop", "length", "context"]


class Generation:
    """The continuation of one prompt. Iterating it makes the tokens, and yields their text in whole characters."""

    def __init__(self, native: _native.Generation) -> None:
        self._native = native
        self._lock = threading.RLock()

    def __iter__(self) -> Generation:
        return self

    def __next__(self) -> str:
        with self._lock:
            while (piece := self._native.next()) is not None:
                if piece:
                    return piece
        raise StopIteration

    @property
    def text(self) -> str:
        """All that has been yielded."""
        with self._lock:
            return self._native.text()

    @property
    def tokens(self) -> list[int]:
        """The new ids so far, with the end token if one came."""
        with self._lock:
            return self._native.tokens()

    @property
    def prompt_tokens(self) -> list[int]:
        return self._native.prompt()

    @property
    def finish_reason(self) -> FinishReason | None:
        """Why it ended: a "stop" token or text, the "length" asked for, or a full "context"."""
        with self._lock:
            return cast(FinishReason | None, self._native.finish_reason() or None)

    def __repr__(self) -> str:
        return f"milrun.Generation(text={self.text!r}, finish_reason={self.finish_reason!r})"


class TextGenerator(Task):
    """A language model that keeps its keys and values in Core ML state. Any number of threads may call it at once.

    `model` is a path or an "hf:" name. The tokenizer is `tokenizer`, or else the one beside the model, or else it is
    fetched from the repository that the model names. `tokenizer_class` is as for `Tokenizer`.
    """

    def __init__(
        self,
        model: ModelLike,
        *,
        tokenizer: PathLike | None = None,
        tokenizer_class: str | None = None,
        function: str | None = None,
        precision: Precision = "auto",
        device: str = "cpu",
        threads: int | None = None,
    ) -> None:
        self._native = self._open(_native.TextGenerator, locals())

    @property
    def context(self) -> int:
        """The most tokens that the model attends to."""
        return self._native.context()

    def chat_prompt(self, messages: Messages) -> str:
        """The text that the model is given for these messages."""
        return self._native.chat_prompt(_to_pairs(messages))

    def generate(
        self,
        prompt: str | Messages,
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        seed: int = 0,
        stop: str | Iterable[str] = (),
        use_generation_config: bool = True,
        stream: bool = False,
    ) -> Generation:
        """Continues a text, or answers a chat given as [{"role": "user", "content": ...}, ...].

        What is not given comes from the model's generation_config.json. A temperature of 0 takes the likeliest token,
        which is the default unless either asks for sampling. With `stream`, no token is made until the result is
        iterated.
        """
        if isinstance(prompt, str):
            generation = Generation(self._native.continue_text(_check_text(prompt), locals()))
        else:
            generation = Generation(self._native.answer(_to_pairs(prompt), locals()))
        if not stream:
            for _ in generation:
                pass
        return generation


def _check_text(text: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"a text must be a string, not {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"character {error.start} of the text is a lone surrogate") from None
    return text


def _to_pairs(messages: Messages) -> list[tuple[str, str]]:
    if not isinstance(messages, Sequence) or not all(
        isinstance(message, Mapping) and {"role", "content"} <= message.keys() for message in messages
    ):
        raise TypeError('a chat is a list of messages, such as [{"role": "user", "content": "Hello"}]')
    return [(_check_text(message["role"]), _check_text(message["content"])) for message in messages]
