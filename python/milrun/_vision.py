from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arguments import Precision, Scaling
from ._locate import ModelLike
from ._photos import Interpolation, Photo, is_one_photo, map_photos, to_photo
from ._task import Task


class ImageClassifier(Task):
    """Classifies photos. Any number of threads may call it at once.

    `classes` replaces the names in the model or its config.json. A photo is prepared as the model expects, unless
    `scaling`, `crop_fraction` or `interpolation` say otherwise. `draft` decodes a large JPEG file at a smaller size,
    which is quicker but not exact.
    """

    def __init__(
        self,
        model: ModelLike,
        *,
        classes: Iterable[str] | None = None,
        scaling: Scaling | None = None,
        crop_fraction: float | None = None,
        interpolation: Interpolation | None = None,
        draft: bool = False,
        function: str | None = None,
        precision: Precision = "auto",
        device: str = "cpu",
        threads: int | None = None,
    ) -> None:
        self._native = self._open(_native.ImageClassifier, locals())

    @property
    def classes(self) -> list[str]:
        """In the model's order."""
        return self._native.classes()

    @overload
    def classify(self, photo: Photo, *, top: int | None = None) -> dict[str, float]: ...  # type: ignore[overload-overlap]
    @overload
    def classify(self, photo: Iterable[Photo], *, top: int | None = None) -> list[dict[str, float]]: ...
    def classify(self, photo: Any, *, top: int | None = None) -> dict[str, float] | list[dict[str, float]]:
        """The scores of the `top` classes, the best first; or for several photos, a list of those.

        By default they are all the classes of a model that has up to 20, and otherwise the best 5.
        """

        def classify_one(one: _native.Photo) -> dict[str, float]:
            return self._native.classify(one, {"top": top})

        if is_one_photo(photo):
            return classify_one(to_photo(photo))
        return list(map_photos(classify_one, photo, self._native.threads()))


class ImageEmbedder(Task):
    """Turns photos into vectors. Any number of threads may call it at once.

    `pooling` is for a model that gives a row for each patch, or a feature map. `normalize` scales the vector to length
    1. The other options are as for `ImageClassifier`.
    """

    def __init__(
        self,
        model: ModelLike,
        *,
        pooling: Literal["cls", "mean", "max"] | None = None,
        normalize: bool = True,
        scaling: Scaling | None = None,
        crop_fraction: float | None = None,
        interpolation: Interpolation | None = None,
        draft: bool = False,
        function: str | None = None,
        precision: Precision = "auto",
        device: str = "cpu",
        threads: int | None = None,
    ) -> None:
        self._native = self._open(_native.ImageEmbedder, locals())

    def embed(self, photo: Photo | Iterable[Photo]) -> NDArray[np.float32]:
        """A vector for one photo, or a row for each of several."""
        if is_one_photo(photo):
            return self._native.embed(to_photo(photo))
        assert isinstance(photo, Iterable)
        rows = list(map_photos(self._native.embed, photo, self._native.threads()))
        return np.stack(rows) if rows else np.empty((0, len(self.embed(np.zeros((8, 8), np.uint8)))), np.float32)
