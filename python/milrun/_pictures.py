"""Draws a detector's results on their photo."""

from __future__ import annotations

import base64
import os
import weakref
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arguments import PathLike, encode_path
from ._display import Summarized
from ._errors import Error, InputError
from ._images import is_image
from ._photos import Photo, to_photo

PhotoReference = Callable[[], Photo | None]

_LONGEST_SHOWN_SIDE = 1024


def refer_to(photo: Photo) -> PhotoReference:
    """Holds no pixels, so that the results for a long video do not keep all its frames in memory."""
    if isinstance(photo, str | os.PathLike):
        path = Path(photo).absolute()
        return lambda: path
    if isinstance(photo, bytes | bytearray):
        return lambda: photo
    return weakref.ref(photo) if is_image(photo) or isinstance(photo, np.ndarray) else lambda: None


class Drawable(Summarized):
    def __init__(self, native: _native.Detections, photo: PhotoReference) -> None:
        self._native = native
        self._photo = photo

    def draw(self, photo: Photo | None = None) -> NDArray[np.uint8]:
        """The photo with the results drawn on it, as [height, width, 3] in RGB.

        Give the photo again if it came as an open file, or as pixels that have since been changed or dropped.
        """
        return self._native.draw(to_photo(self._given_or_own(photo)))

    def save(self, path: PathLike, photo: Photo | None = None) -> None:
        """Writes what `draw` gives as a .jpg or .png file, without the photo's metadata."""
        target = Path(path)
        if target.suffix.lower() not in (".jpg", ".jpeg", ".png"):
            raise InputError(f"cannot tell the format of {target}; end its name in .jpg or .png")
        for source in (photo, self._photo()):
            if isinstance(source, str | os.PathLike) and _is_same_file(target, Path(source)):
                raise InputError(f"the picture {target} would replace its photo")
        self._native.save(to_photo(self._given_or_own(photo)), encode_path(path), target.suffix.lower() == ".png")

    def _given_or_own(self, photo: Photo | None) -> Photo:
        if photo is None and (photo := self._photo()) is None:
            raise InputError("the photo is no longer at hand; pass it as photo=")
        return photo

    def _repr_html_(self) -> str:
        width, height = self._native.size()
        scale = min(_LONGEST_SHOWN_SIDE / max(width, height), 1)
        try:
            photo = to_photo(self._given_or_own(None))
            jpeg = self._native.jpeg(photo, max(round(width * scale), 1), max(round(height * scale), 1))
        except Error:
            return super()._repr_html_()
        return f'<img src="data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}">{super()._repr_html_()}'


def _is_same_file(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and first.samefile(second)
