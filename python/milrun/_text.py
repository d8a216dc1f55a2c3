from __future__ import annotations

import operator
import warnings
from collections.abc import Iterable
from dataclasses import dataclass

from . import _native
from ._arguments import INT_MAX, PathLike, Precision, check_name, check_options, encode_path
from ._errors import InputError
from ._tokenizer import to_utf8


class Classifier:
    """Classifies texts or pairs of texts. Any number of threads may call it at once.

    `model` is a model, its folder, or an "hf:" name. The tokenizer is `tokenizer`, or else the one beside the model, or
    else it is fetched. `classes` replaces the id2label of config.json. A text that is too long raises InputError,
    unless `truncate` is set. Without `function`, each text gets the smallest that fits. `tokenizer_class`, `pad_id`
    and `first_position` replace what the model's files say, and are needed where those do not.
    """

    def __init__(
        self,
        model: PathLike,
        *,
        tokenizer: PathLike | None = None,
        tokenizer_class: str | None = None,
        pad_id: int | None = None,
        first_position: int | None = None,
        classes: Iterable[str] | None = None,
        truncate: bool = False,
        function: str | None = None,
        precision: Precision = "auto",
        threads: int | None = None,
    ) -> None:
        bundle = text_bundle(
            model, tokenizer, truncate, function, precision, threads, tokenizer_class, pad_id, first_position
        )
        self._native = _native.open_text_classifier(bundle, [] if classes is None else _to_names(classes))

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
        return self._native.zero_shot(to_utf8(text), _to_names(labels), to_utf8(hypothesis), bool(multi_label))


@dataclass(frozen=True)
class Phonemes:
    """`finished` is False if the limit on tokens cut the result off."""

    text: str
    tokens: tuple[int, ...]
    finished: bool


class Phonemizer:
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
        threads: int | None = None,
    ) -> None:
        self._native = _native.open_phonemizer(
            text_bundle(model, tokenizer, truncate, None, precision, threads, tokenizer_class)
        )

    def phonemize(
        self,
        text: str,
        *,
        language: str | None = None,
        max_tokens: int | None = None,
        use_generation_config: bool = True,
    ) -> Phonemes:
        """Reads each word alone, by default as eng-us. With a tokenizer and no `language`, it reads the whole text."""
        if max_tokens is not None and not 1 <= operator.index(max_tokens) <= INT_MAX:
            raise InputError(f"max_tokens is {max_tokens}; expected a positive number, or None")
        options = check_name(language or ""), int(max_tokens or 0), bool(use_generation_config)
        if warning := self._native.check(*options):
            warnings.warn(warning, stacklevel=2)
        phonemes, tokens, finished = self._native.phonemize(to_utf8(text), *options)
        return Phonemes(phonemes, tuple(tokens), finished)


def text_bundle(
    model: PathLike,
    tokenizer: PathLike | None,
    truncate: bool,
    function: str | None,
    precision: Precision,
    threads: int | None,
    tokenizer_class: str | None = None,
    pad_id: int | None = None,
    first_position: int | None = None,
) -> _native.TextBundle:
    check_options(precision, threads)
    paths = encode_path(model), encode_path(tokenizer or "")
    return _native.TextBundle(
        *paths,
        bool(truncate),
        check_name(function or ""),
        precision,
        int(threads or 0),
        check_name(tokenizer_class or ""),
        _to_index("pad_id", pad_id),
        _to_index("first_position", first_position),
    )


def _to_index(name: str, value: int | None) -> int | None:
    if value is not None and not 0 <= operator.index(value) <= INT_MAX:
        raise InputError(f"{name} is {value}; expected a number from 0 to {INT_MAX}, or None")
    return None if value is None else int(value)


def _to_names(names: Iterable[str]) -> list[bytes]:
    if isinstance(names, str):
        raise TypeError(f"expected a list of names, not the one string {names!r}")
    return [to_utf8(name) for name in names]
