"""`compare`, as the command of that name."""

from __future__ import annotations

import json
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import _native
from ._advice import for_python
from ._arguments import PathLike, Precision, Scaling, check_name, check_options, encode_path
from ._display import Summarized, Summary, counted, section
from ._errors import InputError
from ._locate import ModelLike, TemporaryModel, locate
from ._samples import Inputs, SampleFinder, saved_samples

_LAYER_SAMPLES = 8


@dataclass(frozen=True)
class Candidate:
    """One row of a comparison. A figure that has no meaning, or could not be measured, is None."""

    model: str
    size_bytes: int | None
    time_ms: float | None
    snr_db: float | None
    cosine: float | None
    agreement: float | None
    accuracy: float | None
    worst_input_set: str | None
    failures: list[str]
    """Why it does not pass `min_snr_db` or `min_agreement`."""
    config: str | None = field(repr=False)
    """Python for coremltools that spares the layers which cost most."""


@dataclass(frozen=True, repr=False)
class Comparison(Summarized):
    """What `compare` measured. `str` gives the command's text, `data` its JSON and `html` its page."""

    snr_db: dict[str, float | None]
    """Of the first candidate, by output or inner tensor. None stands for a NaN, an infinity or shapes that differ."""
    candidates: list[Candidate]
    data: dict[str, Any]
    html: str
    _text: str

    @property
    def passed(self) -> bool:
        """Whether every candidate passes `min_snr_db` and `min_agreement`."""
        return not any(candidate.failures for candidate in self.candidates)

    def __str__(self) -> str:
        return self._text

    def _summary(self) -> Summary:
        failures = [(each.model, failure) for each in self.candidates for failure in each.failures]
        return f"Comparison on {counted(self.data['input_sets'], 'input set')}; print it for the layers", [
            *section("reference", [self.data["baseline"]], _figures),
            *section("candidates", self.data["candidates"], _figures, most=12),
            *section("failed", failures, lambda failure: failure),
        ]


def compare(
    reference: ModelLike | Inputs,
    tested: ModelLike | Inputs | Sequence[ModelLike] | Mapping[str, ModelLike],
    inputs: Inputs,
    *,
    labels: Iterable[int | str | None] | bool = True,
    classes: Sequence[str] | None = None,
    min_snr_db: float | None = None,
    min_agreement: float | None = None,
    scaling: Scaling | None = None,
    layer_samples: int = _LAYER_SAMPLES,
    function: str | None = None,
    precision: Precision | None = None,
    reference_precision: Precision | None = None,
    device: str = "cpu",
    threads: int | None = None,
) -> Comparison:
    """Measures `tested` against `reference`: the outputs on all of `inputs`, and the layers on a few of them.

    Each is a model as for `check`, and `tested` may be a list of models, or a dict of them by name. One side may
    instead be a dict of arrays by name, or one such dict for each input set. `labels` has each sample's class, as a
    name or an index. By default, the subfolders of a folder of photos are its labels; False turns that off.
    Without a `precision`, the figures are of fp32 and the times of "auto".
    """
    for chosen in (precision, reference_precision):
        check_options("fp32" if chosen is None else chosen, threads, device)
    if operator.index(layer_samples) < 0:
        raise InputError(f"layer_samples is {layer_samples}; expected 0 or more")
    given = [("reference", reference, False), *_candidates_in(tested)]
    paths: dict[int, PathLike] = {}
    for position, (_, side, _) in enumerate(given):
        if _is_model(side):
            paths[position], function = locate(side, function)
    if not paths:
        raise InputError("both sides are tensors; one must be a model")
    first = next(iter(paths.values()))
    samples = SampleFinder([paths.get(position, first) for position in range(len(given))], function).find(
        inputs, scaling
    )

    sides: list[tuple[bytes, Any]] = []
    for position, (name, side, is_named) in enumerate(given):
        path = paths.get(position)
        if path is None:
            sides.append((b"the given tensors", saved_samples(side, samples.count)))
        else:
            sides.append(
                (encode_path(name if is_named or isinstance(path, TemporaryModel) else path), encode_path(path))
            )
    if labels is True and samples.labels is not None:
        labels = samples.labels
    settings = {
        "function": check_name(function or ""),
        "threads": int(threads or 0),
        "device": device,
        "precision": precision,
        "reference_precision": reference_precision,
        "labels": samples.folders if labels is True and any(samples.folders) else _label_texts(labels),
        "labels_are_folders": labels is True,
        "classes": _label_texts(False if classes is None else classes, "classes"),
        "has_photos": samples.has_photos,
        "min_snr_db": None if min_snr_db is None else float(min_snr_db),
        "min_agreement": None if min_agreement is None else float(min_agreement),
        "layer_samples": operator.index(layer_samples),
    }
    lines, text, html = _native.compare(sides, samples, settings)
    data = json.loads(text)
    rows = [row | {"config": (row["sparing"] or {}).get("config")} for row in data["candidates"]]
    candidates = [Candidate(**{key: row[key] for key in Candidate.__annotations__}) for row in rows]
    snr_db = {row["name"]: row["snr_db"] for row in rows[0]["tensors"] + rows[0]["outputs"]}
    return Comparison(snr_db, candidates, data, html, for_python("\n".join(lines)))


def _is_model(value: object) -> bool:
    if isinstance(value, str | bytes | os.PathLike):
        return True
    return not isinstance(value, Iterable) and not hasattr(value, "__getitem__")


def _candidates_in(tested: Any) -> list[tuple[str, Any, bool]]:
    """Each with a name for it, and whether the user chose that."""
    if isinstance(tested, Mapping):
        is_of_models = tested and all(_is_model(each) and not isinstance(each, int | float) for each in tested.values())
        return [(str(name), each, True) for name, each in tested.items()] if is_of_models else [("", tested, False)]
    if _is_model(tested):
        return [("candidate", tested, False)]
    items = list(tested)
    if not items or not all(map(_is_model, items)):
        return [("", items, False)]
    return [(f"candidate {index}", each, False) for index, each in enumerate(items)]


def _label_texts(labels: Any, role: str = "labels") -> list[str]:
    if isinstance(labels, bool) or labels is None:
        return []
    if isinstance(labels, str | bytes | os.PathLike | Mapping):
        raise TypeError(f"{role} must be a list or an array, not {type(labels).__name__}")
    texts = [_label_text(each, role) for each in labels]
    if not texts:
        raise InputError(f"the list of {role} is empty")
    return texts


def _label_text(label: Any, role: str) -> str:
    """pandas writes an empty cell as NaN, or as its own NA."""
    array = np.asarray(label)
    if array.size != 1:
        raise InputError(f"one of the {role} has the shape {list(array.shape)}; expected an index or a name")
    value = array.item()
    if value is None or repr(value) in ("nan", "<NA>"):
        return ""
    return check_name(
        value.decode() if isinstance(value, bytes) else str(int(value) if isinstance(value, bool) else value)
    )


def _figures(row: dict[str, Any]) -> tuple[str, str]:
    forms: dict[str, Callable[[float], str]] = {
        "size_bytes": lambda size: f"{size / 1e6:.3g} MB" if size < 1e9 else f"{size / 1e9:.3g} GB",
        "time_ms": lambda time: f"{time:.3g} ms" if time < 999 else f"{time / 1000:.3g} s",
        "snr_db": lambda snr_db: "exact" if snr_db >= 200 else f"{snr_db:.1f} dB",
        "cosine": "cosine {:.4f}".format,
        "agreement": "agreement {:.1%}".format,
        "accuracy": "accuracy {:.1%}".format,
    }
    return row["model"], ", ".join(show(row[key]) for key, show in forms.items() if row.get(key) is not None)
