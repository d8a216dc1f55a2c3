from __future__ import annotations

import operator
from collections.abc import Iterable

from . import _native
from ._arguments import INT_MAX, PathLike, check_name, encode_path, to_utf8


class Tokenizer:
    """Gives the ids that transformers gives, but never truncates or pads. Threads may share it.

    `path` is a tokenizer.json, a vocab.json with merges.txt beside it, a vocab.txt, their folder, or an "hf:" name.
    `tokenizer_class`, such as "roberta", is needed for a vocabulary whose rules no file gives.
    """

    def __init__(self, path: PathLike, *, tokenizer_class: str | None = None) -> None:
        self._native = _native.open_tokenizer(encode_path(path), check_name(tokenizer_class or ""))

    def encode(self, text: str, pair: str | None = None, *, add_special_tokens: bool = True) -> list[int]:
        return self._native.encode(to_utf8(text), None if pair is None else to_utf8(pair), bool(add_special_tokens))

    def decode(self, ids: Iterable[int], *, skip_special_tokens: bool = True) -> str:
        """Ids that have no token are left out."""
        return self._native.decode([_to_id(value) for value in ids], bool(skip_special_tokens))

    def token_to_id(self, token: str) -> int | None:
        return self._native.find(to_utf8(token))

    def id_to_token(self, id: int) -> str | None:
        return self._native.token(_to_id(id)) or None

    def __repr__(self) -> str:
        return f"<milrun.Tokenizer of {len(self):,} tokens>"

    def __len__(self) -> int:
        """One more than the largest id."""
        return self._native.size()


def _to_id(value: int) -> int:
    return min(max(operator.index(value), -1), INT_MAX)
