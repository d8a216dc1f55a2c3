from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from . import _native
from ._arguments import PathLike, Precision, to_utf8
from ._locate import ModelLike
from ._task import Task


class Classifier(Task):
    """Classifies texts or pairs of texts. Any number of threads may call it at once.

    `model` is a model, its folder, or an "hf:" name. The tokenizer is `tokenizer`, or else the one beside the model, or
    else it is fetched. `classes` replaces the id2label of config.json. A text that is too long raises InputError,
    unless `truncate` is set. Without `function`, each text gets the smallest that fits. `tokenizer_class`, `pad_id`
    and `first_position` replace what the model's files say, and are needed where those do not.
    """

    def __init__(
        self,
        model: ModelLike,
        *,
        tokenizer: PathLike | None = None,
        tokenizer_class: str | None = None,
        pad_id: int | None = None,
        first_position: int | None = None,
        classes: Iterable[str] | None = None,
        truncate: bool = False,
        function: str | None = None,
        precision: Precision = "auto",
        device: str = "cpu",
        threads: int | None = None,
    ) -> None:
        self._native = self._open(_native.Classifier, locals())

    @property
    def classes(self) -> list[str]:
        """In the model's order."""
        return self._native.classes()

    def classify(self, text: str, pair: str | None = None) -> dict[str, float]:
        """The score of each class, the best first."""
        return self._native.classify(to_utf8(text), None if pair is None else to_utf8(pair))

    def zero_shot(
        self, text: str, labels: Iterable[str], *, hypothesis: str = "This example is {}.", multi_label: bool = False
    ) -> dict[str, float]:
        """The score of each label, the best first, from a model that has a class named entailment.

        The scores add up to 1, unless `multi_label` has each label judged alone.
        """
        return self._native.zero_shot(to_utf8(text), locals())


@dataclass(frozen=True)
class Phonemes:
    """`finished` is False if the limit on tokens truncated the result."""

    text: str
    tokens: tuple[int, ...]
    finished: bool


class Phonemizer(Task):
    """Turns spelling into IPA. Any number of threads may call it at once.

    `model` is the folder of an encoder and a decoder, or its "hf:" name. ByT5 needs no tokenizer. A word that is too
    long raises InputError, unless `truncate` is set.
    """

    def __init__(
        self,
        model: PathLike,
        *,
        tokenizer: PathLike | None = None,
        tokenizer_class: str | None = None,
        truncate: bool = False,
        precision: Precision = "auto",
        device: str = "cpu",
        threads: int | None = None,
    ) -> None:
        self._native = self._open(_native.Phonemizer, locals())

    def phonemize(
        self,
        text: str,
        *,
        language: str | None = None,
        max_tokens: int | None = None,
        use_generation_config: bool = True,
    ) -> Phonemes:
        """Reads each word alone, by default as eng-us. With a tokenizer and no `language`, it reads the whole text."""
        phonemes, tokens, finished = self._native.phonemize(to_utf8(text), locals())
        return Phonemes(phonemes, tuple(tokens), finished)
