"""`check`, as the command of that name."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, Literal

from . import _native
from ._arguments import PathLike, Scaling, check_name, check_options, encode_path
from ._display import Summarized, Summary, counted, section
from ._locate import ModelLike, locate
from ._model import State
from ._samples import Inputs, SampleFinder

_MIN_SNR_DB = 10.0


@dataclass(frozen=True)
class Finding:
    """One thing that `check` found, at the op of kind `op` that makes the tensor `name`."""

    severity: Literal["fault", "warning", "note"]
    kind: str
    op: str
    name: str
    line: int | None
    scope: str | None
    message: str
    remedy: str


@dataclass(frozen=True, repr=False)
class Report(Summarized):
    """What `check` found. `str` gives the command's text, `data` its JSON and `html` its page."""

    findings: list[Finding]
    data: dict[str, Any]
    html: str
    _text: str

    @property
    def faults(self) -> list[Finding]:
        """In the program's order."""
        return [finding for finding in self.findings if finding.severity == "fault"]

    def __str__(self) -> str:
        return self._text

    def _summary(self) -> Summary:
        def of_output(output: dict[str, Any]) -> tuple[str, str]:
            accuracy = "not finite" if output["snr_db"] is None else f"{output['snr_db']:.1f} dB"
            worst = output["worst_input_set"]
            return output["name"], f"{accuracy}, worst with {worst}" if worst else accuracy

        def of_finding(finding: Finding) -> tuple[str, str]:
            return finding.name, f"{finding.kind} in {finding.op}"

        warnings = [finding for finding in self.findings if finding.severity == "warning"]
        verdict = f"{counted(len(self.faults), 'fault')} and {counted(len(warnings), 'warning')}"
        return f"Report: {verdict} in {counted(self.data['input_sets'], 'input set')}; print it for more", [
            *section("faults", self.faults, of_finding, most=5),
            *section("warnings", warnings, of_finding, most=3),
            *section("outputs", self.data["outputs"], of_output, most=5),
        ]


def check(
    model: ModelLike,
    inputs: Inputs,
    *,
    function: str | None = None,
    state: State | None = None,
    min_snr_db: float = _MIN_SNR_DB,
    scaling: Scaling | None = None,
    threads: int | None = None,
) -> Report:
    """Runs a model in fp16 beside fp32, and reports what fp16 breaks.

    `model` is a path, a Model, or a coremltools model; one that `ct.convert` has just made knows the source's scope of
    each op. `inputs` is one dict as for `predict`, or several; arrays that are stacked along a first axis; or a folder
    or a list of photos, which are scaled as the model expects. The calls of a stateful model follow one another, from
    `state`, which is not changed, or from zeros. An output that is less accurate than `min_snr_db` is a fault.
    """
    path, function = locate(model, function)
    return Checker(path, function, threads).check(inputs, state, min_snr_db, _source_scopes(model, function), scaling)


class Checker:
    """A model that is open for any number of checks."""

    def __init__(self, path: PathLike, function: str | None, threads: int | None) -> None:
        check_options("fp16", threads)
        self._native = _native.Checker(encode_path(path), check_name(function or ""), int(threads or 0))
        self._samples = SampleFinder([path], function)

    def check(
        self,
        inputs: Inputs,
        state: State | None,
        min_snr_db: float = _MIN_SNR_DB,
        scopes: dict[str, str] | None = None,
        scaling: Scaling | None = None,
    ) -> Report:
        if state is not None and not isinstance(state, State):
            raise TypeError(f"state must come from make_state(), not be a {type(state).__name__}")
        start = {name: state.read(name) for name in state.names} if state else {}
        lines, text, html = self._native.check(
            self._samples.find(inputs, scaling), start, float(min_snr_db), scopes or {}
        )
        data = json.loads(text)
        findings = [Finding(**{key: each[key] for key in Finding.__annotations__}) for each in data["findings"]]
        return Report(findings, data, html, "\n".join(lines))


def _source_scopes(model: Any, function: str | None) -> dict[str, str]:
    """By tensor. coremltools knows them only in the process that converts: it does not save them."""
    program = getattr(model, "_mil_program", None)
    if program is None or (function or "main") not in program.functions:
        return {}
    scopes = {}
    for op in program.functions[function or "main"].operations:
        known = {source.name: data for source, data in op.scopes.items()}
        modules = known.get("TORCHSCRIPT_MODULE_NAME", [])[:-1]
        trace = (known.get("EXIR_STACK_TRACE") or [None])[0] or ""
        frames = [line.strip() for line in trace.splitlines() if line.strip().startswith("File ")]
        if scope := ".".join(modules) or "".join(frames[-1:]):
            scopes.update({output.name: check_name(scope) for output in op.outputs})
    return scopes
