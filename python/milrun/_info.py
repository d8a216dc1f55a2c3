"""What a model or a device says about itself. The extension module fills these in."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from ._display import Row, Summarized, Summary, counted, first_few, section


@dataclass(frozen=True, kw_only=True, repr=False)
class Feature(Summarized):
    """An input, an output or a state."""

    name: str
    dtype: str
    """MIL's spelling, such as "fp16"."""
    shape: tuple[int | None, ...]
    """The default shape. None stands for a dimension that is known only after a call."""
    description: str
    ranges: tuple[tuple[int, int | None], ...]
    """The least and greatest size of each dimension, if the input takes a range of shapes. None is no limit."""
    enumerated_shapes: tuple[tuple[int, ...], ...]
    """The allowed shapes, if the input takes a list of them."""
    default_value: float | None
    """What fills the input if it is left out. None if it is required."""
    color: Literal["gray", "rgb", "bgr", "gray_float"] | None
    """Set for an image, whose tensor is [1, channels, height, width]."""
    kind: Literal["array", "scalar", "dictionary", "sequence"] = "array"
    """An image is an array. A scalar is one float, int or str, as `dtype` says."""
    key_dtype: Literal["string", "int64"] | None = None
    """Set for a dictionary."""

    def _type(self) -> str:
        if self.kind != "array":
            forms = {"dictionary": f"dictionary from {self.key_dtype} to ", "sequence": "sequence of "}
            text = forms.get(self.kind, "") + self.dtype
        else:
            text = f"{f'{self.color} image' if self.color else self.dtype} {_shape_text(self.shape)}"
        if self.ranges:
            sizes = (low if low == high else f"{low}..{'' if high is None else high}" for low, high in self.ranges)
            text += f", takes {_shape_text(sizes)}"
        if self.enumerated_shapes:
            text += f", takes {first_few(self.enumerated_shapes, 3, _shape_text)}"
        return text if self.default_value is None else f"{text}, optional"

    def _summary(self) -> Summary:
        return f"Feature({self.name!r}: {self._type()})", []


@dataclass(frozen=True, kw_only=True, repr=False)
class Classes(Summarized):
    """What a classifier or a detector tells apart."""

    labels: tuple[str, ...] | tuple[int, ...]
    scores_output: str
    """The output that has a score per label."""
    label_output: str | None
    """The output that is a classifier's best label. None for a detector."""

    def _summary(self) -> Summary:
        return f"Classes({counted(len(self.labels), 'label')} for {self.scores_output!r}: {first_few(self.labels)})", []


@dataclass(frozen=True, kw_only=True, repr=False)
class FunctionInfo(Summarized):
    name: str
    opset: str
    inputs: dict[str, Feature]
    outputs: dict[str, Feature]
    states: dict[str, Feature]
    classes: Classes | None
    op_counts: dict[str, int]
    missing_ops: tuple[str, ...]
    """The ops that milrun cannot run."""
    takes_rows: bool = False
    """True if a call may give many rows. Every input and output then has one more axis, the first."""
    takes_sequences: bool = False
    """True for a NeuralNetwork whose arrays may also have a sequence axis and a batch axis."""

    def _rows(self) -> list[Row]:
        rows = feature_rows("inputs", self.inputs) + feature_rows("outputs", self.outputs)
        rows += feature_rows("states", self.states)
        if self.classes:
            rows.append(("classes", f"{len(self.classes.labels):,}", first_few(self.classes.labels)))
        if counts := sorted(self.op_counts.items(), key=lambda entry: -entry[1]):
            commonest = first_few(counts, show=lambda entry: f"{entry[1]:,} {entry[0]}")
            rows.append(("ops", f"{sum(self.op_counts.values()):,}", commonest))
        if self.missing_ops:
            rows.append(("cannot run", "", first_few(self.missing_ops, show=str)))
        return rows

    def _summary(self) -> Summary:
        return f"FunctionInfo: {self.name}" + (f" ({self.opset})" if self.opset else ""), self._rows()


@dataclass(frozen=True, kw_only=True)
class StageInfo:
    """A model, or a stage of a pipeline."""

    depth: int
    """How many pipelines it lies in."""
    name: str
    """Empty for the whole model."""
    kind: str
    """Such as "ML Program" or "tree ensemble regressor"."""
    summary: str


@dataclass(frozen=True, kw_only=True, repr=False)
class ModelInfo(Summarized):
    functions: dict[str, FunctionInfo]
    """The default function comes first."""
    metadata: dict[str, str]
    weight_bytes: dict[str, int]
    """Bytes of constants per storage form."""
    stages: tuple[StageInfo, ...] = ()
    """The whole model first. The stages of a pipeline follow it, depth first."""
    refusal: str | None = None
    """The stage that milrun cannot run, and why."""

    def _rows(self, function: FunctionInfo | None) -> list[Row]:
        """Only one function is described."""
        rows: list[Row] = [("cannot run", "", self.refusal)] if self.refusal else []
        if function and len(self.functions) > 1:
            others = [name for name in self.functions if name != function.name]
            rows += section("function", [function.name], lambda name: (name, f"also {first_few(others)}"))
        rows += function._rows() if function else []
        rows += section("stages", self.stages[1:], lambda stage: (stage.name, stage.kind), most=5)
        if sizes := sorted(self.weight_bytes.items(), key=lambda entry: -entry[1]):
            forms = first_few([form for form, _ in sizes], show=str)
            rows.append(("weights", _size_text(sum(self.weight_bytes.values())), forms))
        return rows + section("metadata", self.metadata.items(), lambda entry: entry, most=6)

    def _summary(self) -> Summary:
        function = next(iter(self.functions.values()), None)
        kind = [stage.kind for stage in self.stages[:1]] + ([function.opset] if function and function.opset else [])
        return f"ModelInfo: {', '.join(kind)}", self._rows(function)


@dataclass(frozen=True, kw_only=True)
class DeviceInfo:
    """A device that Vulkan offers."""

    id: str
    """What `device` calls it, such as "vulkan:0"."""
    name: str
    driver: str
    kind: Literal["discrete", "integrated", "virtual", "software"]
    memory_bytes: int
    has_matrix_units: bool
    missing: str | None
    """None if milrun can use the device. Otherwise it is a feature that the device lacks."""


def feature_rows(heading: str, features: Mapping[str, Feature]) -> list[Row]:
    return section(heading, features.values(), lambda feature: (feature.name, feature._type()))


def _shape_text(sizes: Iterable[object]) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in sizes)}]"


def _size_text(size: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return counted(size, "byte")
