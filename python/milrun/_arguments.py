"""Checks paths, names and texts, and turns them into what the native code takes.

The options of the tasks do not pass through here. Their classes hand `locals()` to the native code, which takes the
options that src/tasks/kinds.cpp declares, and checks them.
"""

import operator
import os
from pathlib import Path
from typing import Literal

from . import _native
from ._errors import InputError

Precision = Literal["auto", "fp32", "int8", "fp16"]
Scaling = Literal["stretch", "crop", "fit"]
PathLike = str | os.PathLike[str]

INT_MAX = 2**31 - 1


def check_options(precision: str, threads: int | None, device: str = "cpu") -> None:
    for keyword, value in (("precision", precision), ("device", device)):
        if not isinstance(value, str):
            raise TypeError(f"{keyword} must be a string, not {type(value).__name__}")
    _native.check_precision(check_name(precision))
    _native.check_device(check_name(device))
    if threads is not None and not 1 <= operator.index(threads) <= INT_MAX:
        raise InputError(f"threads is {threads}; expected a positive number, or None for every CPU")


def check_name(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a name must be a string, not {type(name).__name__}")
    # A lone surrogate has no UTF-8 form. Escaped, it reaches the runtime, which then says that the name is unknown.
    return name if name.isascii() else name.encode(errors="backslashreplace").decode()


def to_utf8(text: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"a text must be a string, not {type(text).__name__}")
    # A lone surrogate goes through, and is then reported like any invalid UTF-8.
    return text.encode(errors="surrogatepass")


def encode_path(path: PathLike) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise InputError(f"the path {os.fsdecode(path)!r} holds a null character")
    return encoded


def portable_name(path: PathLike) -> Path:
    """A name that opens the same model from any working folder, and for a model on the Hub, on any machine."""
    name = os.fsdecode(path)
    return Path(name) if name.startswith("hf:") else Path(name).absolute()
