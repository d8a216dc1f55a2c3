"""The photos that the tasks take: one or many, as files, PIL images or arrays."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, Literal, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arguments import PathLike, encode_path
from ._errors import Error, InputError
from ._images import contents_of, is_image, is_image_file, to_pixels
from ._info import Feature


class _PilImage(Protocol):
    def getbands(self) -> tuple[str, ...]: ...


Photo = PathLike | bytes | IO[bytes] | NDArray[Any] | _PilImage
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos", "opencv"]

_Result = TypeVar("_Result")

_ANY_PHOTO = Feature(
    name="photo",
    dtype="fp32",
    shape=(1, 3, 1, 1),
    description="",
    ranges=(),
    enumerated_shapes=(),
    default_value=None,
    color="rgb",
)


def find_photos(folder: PathLike) -> list[Path]:
    """The photos in a folder at any depth, in order of name, without hidden files."""
    return [Path(os.fsdecode(path)) for path in _native.find_photos(encode_path(folder))]


def is_one_photo(value: object) -> bool:
    """An array of four axes is a stack of photos."""
    return is_image(value) or is_image_file(value) or getattr(value, "ndim", 4) < 4 or not isinstance(value, Iterable)


def to_photo(photo: Any) -> _native.Photo:
    if isinstance(photo, str | os.PathLike):
        if Path(photo).is_dir():
            raise InputError(f"{os.fsdecode(photo)} is a folder; pass milrun.find_photos(folder)")
        # To the native code, "-" is standard input.
        return _native.photo_from_file(encode_path("./-" if os.fspath(photo) == "-" else photo))
    if is_image_file(photo):
        return _native.photo_from_bytes(contents_of(photo))
    if not is_image(photo):
        if not hasattr(photo, "__array__") or np.ndim(photo) not in (2, 3):
            raise TypeError(
                "a photo is a path, the bytes of a file, a PIL image or an array of [height, width, channels], not "
                + (f"one of {list(np.shape(photo))}" if hasattr(photo, "__array__") else type(photo).__name__)
            )
        photo = np.asarray(photo)
        if photo.ndim == 3 and photo.shape[0] == 3 and photo.shape[2] not in (1, 3, 4):
            raise InputError(f"the shape {list(photo.shape)} has its channels first; pass np.moveaxis(photo, 0, -1)")
    try:
        return _native.photo_from_image(to_pixels(photo, _ANY_PHOTO))
    except InputError as error:
        # Only a model's input takes a tensor in the place of pixels.
        raise InputError(str(error).partition(", or for exact values")[0]) from error.__cause__


def map_photos(work: Callable[[_native.Photo], _Result], photos: Iterable[Any], threads: int) -> Iterator[_Result]:
    """In order. Only a few photos are taken ahead, so a generator of large ones needs little memory."""
    waiting: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for index, photo in enumerate(photos):
            # Taken here, since a generator may close its file or fill its array again before a thread gets to it.
            waiting.append(pool.submit(_numbered, index, work, _numbered(index, to_photo, photo)))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def _numbered(index: int, work: Callable[[Any], _Result], photo: Any) -> _Result:
    try:
        return work(photo)
    except Error as error:
        raise type(error)(f"photo {index}: {error}") from None
