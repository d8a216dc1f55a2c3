from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arguments import Precision, Scaling
from ._display import Summary, counted, section
from ._locate import ModelLike
from ._photos import Interpolation, Photo, is_one_photo, map_photos, to_photo
from ._pictures import Drawable, PhotoReference, refer_to
from ._task import Task


class Box(NamedTuple):
    """In the pixels of the upright photo."""

    left: float
    top: float
    right: float
    bottom: float


@dataclass(frozen=True, eq=False)
class Detection:
    """`corners` is [4, 2] for a rotated box. `keypoints` has a row of x, y and score for each point."""

    label: str
    class_index: int
    score: float
    box: Box
    corners: NDArray[np.float32] | None = field(repr=False)
    keypoints: NDArray[np.float32] | None = field(repr=False)
    _native: _native.Detections = field(repr=False)
    _index: int = field(repr=False)

    @property
    def mask(self) -> NDArray[np.bool_] | None:
        """As large as the photo, so it is made anew each time that it is read."""
        return self._native.mask(self._index)


class Detections(Drawable, Sequence[Detection]):
    """The objects in one photo, the best first; or its classes, the largest first; or its depth."""

    def __init__(self, native: _native.Detections, photo: PhotoReference) -> None:
        super().__init__(native, photo)
        self.width, self.height = native.size()
        self._found = [
            Detection(label, class_index, score, Box(*box), corners, keypoints, native, index)
            for index, (label, class_index, score, box, corners, keypoints) in enumerate(native.found())
        ]

    @property
    def depth(self) -> NDArray[np.float32] | None:
        """A depth model's value for each pixel of the photo. It is made anew each time that it is read."""
        return self._native.depth()

    def __len__(self) -> int:
        return len(self._found)

    @overload
    def __getitem__(self, index: int) -> Detection: ...
    @overload
    def __getitem__(self, index: slice) -> list[Detection]: ...
    def __getitem__(self, index: int | slice) -> Detection | list[Detection]:
        return self._found[index]

    def _summary(self) -> Summary:
        def show(found: Detection) -> tuple[str, str]:
            return found.label, f"{found.score:.2f} {[round(edge) for edge in found.box]}"

        depth = self._native.depth_range()
        contents = f"depth from {depth[0]:.4g} to {depth[1]:.4g}" if depth else counted(len(self), "object")
        title = f"Detections: {contents} in {self.width} x {self.height} pixels"
        return title, section("objects", self, show)


class Detector(Task):
    """Finds the objects in photos, as `milrun detect` does. Any number of threads may call it at once.

    `classes` replaces the names in the model or its config.json. `map` says what an output with a value for each pixel
    holds, if the model does not. The other options are as for `ImageClassifier`.
    """

    def __init__(
        self,
        model: ModelLike,
        *,
        classes: Iterable[str] | None = None,
        map: Literal["classes", "matte", "depth"] | None = None,
        scaling: Scaling | None = None,
        crop_fraction: float | None = None,
        interpolation: Interpolation | None = None,
        draft: bool = False,
        function: str | None = None,
        precision: Precision = "auto",
        device: str = "cpu",
        threads: int | None = None,
    ) -> None:
        self._native = self._open(_native.Detector, locals())

    @property
    def classes(self) -> list[str]:
        """In the model's order. It is empty if nothing names them."""
        return self._native.classes()

    @overload
    def detect(  # type: ignore[overload-overlap]
        self,
        photo: Photo,
        *,
        min_score: float | None = None,
        iou: float | None = None,
        max_detections: int | None = None,
        class_agnostic: bool = False,
        only: Iterable[str] | None = None,
    ) -> Detections: ...
    @overload
    def detect(
        self,
        photo: Iterable[Photo],
        *,
        min_score: float | None = None,
        iou: float | None = None,
        max_detections: int | None = None,
        class_agnostic: bool = False,
        only: Iterable[str] | None = None,
    ) -> list[Detections]: ...
    def detect(
        self,
        photo: Any,
        *,
        min_score: float | None = None,
        iou: float | None = None,
        max_detections: int | None = None,
        class_agnostic: bool = False,
        only: Iterable[str] | None = None,
    ) -> Detections | list[Detections]:
        """The objects in a photo; or for several photos, a list of those.

        Of two boxes of one class that overlap by more than `iou`, the worse is dropped, and `class_agnostic` does that
        across classes. `only` keeps these labels alone. What is left out is as the model expects.
        """
        if only is not None and not isinstance(only, str):
            only = list(only)  # Each photo reads it again.
        options = locals().copy()

        def detect_one(one: _native.Photo) -> _native.Detections:
            return self._native.detect(one, options)

        if is_one_photo(photo):
            # Kept until the next call, so that a notebook can show the result for an image that has no name.
            self._latest_photo = photo
            return Detections(detect_one(to_photo(photo)), refer_to(photo))
        references = []

        def each_photo() -> Iterator[Photo]:
            for one in photo:
                references.append(refer_to(one))
                yield one

        results = list(map_photos(detect_one, each_photo(), self._native.threads()))
        return [Detections(*pair) for pair in zip(results, references, strict=True)]
