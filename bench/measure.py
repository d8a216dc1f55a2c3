"""Times the engines in turn, round after round, so that a machine that drifts slows them alike."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.cases import Case, turbo_encoder
from bench.engines import BASELINE, FP32, INT8, MILRUN, ONNX_RUNTIME, THREADS, Milrun, Peer, engines_of
from bench.results import Figures, Race
from scripts.trained.case import creating

Command = list[str | Path]

SECONDS = 0.2
# These variables turn off the telemetry of OpenVINO and NNCF.
PEER_ENVIRONMENT = os.environ | {"CI": "true", "NNCF_CI": "1"}


@dataclass
class Entrant:
    answer: NDArray[Any]
    # Takes one turn, and returns its figures. An entrant without it is only judged for accuracy.
    take_turn: Callable[[], Figures] | None


def snr_db(expected: NDArray[Any], got: NDArray[Any]) -> float:
    right = expected.astype(np.float64)
    with np.errstate(divide="ignore"):
        return float(10 * np.log10(np.sum(right**2) / np.sum((right - got.reshape(right.shape)) ** 2)))


def quantized(model: Path, form: str) -> Path:
    """Made once, in a process that gives its gigabytes back."""
    name = "model.xml" if form.startswith("nncf") else "model.onnx"
    if not (folder := model.with_name(form)).exists():
        with creating(folder) as unfinished:
            command: Command = [sys.executable, "-m", "bench.quantize", form, model, unfinished / name]
            subprocess.run(command, check=True, env=PEER_ENVIRONMENT)
    return folder / name


@contextmanager
def enter_peer(peer: Peer, case: Case, folder: Path) -> Iterator[Entrant | None]:
    """None if the engine cannot read the model."""
    assert case.onnx is not None
    model = quantized(case.onnx, peer.form) if peer.form else case.onnx
    command: Command = [sys.executable, "-m", "bench.peer", peer.library, model, folder / "feed.npz", str(THREADS)]
    command += [peer.precision] if peer.precision else []
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=PEER_ENVIRONMENT) as process:

        def read_figures() -> Figures:
            assert process.stdout is not None
            if not (line := process.stdout.readline()):
                raise RuntimeError(f"{peer.library} failed on {model}")
            # Its idle threads would otherwise spin through the next engine's turn.
            process.send_signal(signal.SIGSTOP)
            return dict(json.loads(line))

        def take_turn() -> Figures:
            process.send_signal(signal.SIGCONT)
            print(SECONDS, file=process.stdin, flush=True)
            return facts | read_figures()

        try:
            if "refused" in (facts := read_figures()):
                print(f"note: {peer.library} cannot read {model.name}: {facts['refused']}", file=sys.stderr)
                yield None
            else:
                yield Entrant(np.load(folder / "peer_output.npy"), take_turn)
        finally:
            process.kill()


def enter_milrun(program: Path, settings: Milrun, case: Case, folder: Path, *length: str) -> Entrant:
    """Each turn is a new process, whose first call is timed apart. `length` has the options that end a turn."""
    arguments: Command = [case.model, "-i", folder / "in.npz", *case.flags]
    arguments += ["--precision", settings.precision, "--threads", str(settings.threads)]
    tap = ["--tap", case.output] if case.is_tapped else []
    with TemporaryDirectory() as outputs:
        subprocess.check_output([program, "run", *arguments, *tap, "-o", outputs])
        answer = np.load(f"{outputs}/{case.output}.npy")
    bench: Command = [program, "bench", *arguments, "--json", *length]
    return Entrant(
        answer.squeeze().T if case.is_bc1s else answer,
        (lambda: dict(json.loads(subprocess.check_output(bench)))) if length else None,
    )


@contextmanager
def staged(case: Case) -> Iterator[Path]:
    """A temporary folder with the inputs of both sides."""
    with TemporaryDirectory() as name:
        np.savez(Path(name) / "in.npz", **case.inputs)  # type: ignore[arg-type]
        np.savez(Path(name) / "feed.npz", **(case.feed or case.inputs))  # type: ignore[arg-type]
        yield Path(name)


def run_rounds(entrants: Mapping[str, Entrant], case: Case, rounds: int) -> Race:
    expected = entrants[ONNX_RUNTIME].answer if case.expected is None else case.expected
    race: Race = {
        name: {"weights": case.weights, "snr_db": snr_db(expected, entrant.answer), "rounds": []}
        for name, entrant in entrants.items()
    }
    for _ in range(rounds):
        for name, entrant in entrants.items():
            if entrant.take_turn:
                race[name]["rounds"].append(entrant.take_turn())
    return race


def race_peers(program: Path, name: str, case: Case, rounds: int) -> Race:
    with staged(case) as folder, ExitStack() as stack:
        entrants = {}
        for title, engine in engines_of(name).items():
            if isinstance(engine, Milrun):
                entrants[title] = enter_milrun(program, engine, case, folder, "--seconds", str(SECONDS))
            elif entrant := stack.enter_context(enter_peer(engine, case, folder)):
                entrants[title] = entrant
        # docs/verification.md gives the accuracy of the reference programs in each precision.
        if case.weights == "Stand-in":
            for title, precision in ((FP32, "fp32"), (INT8, "int8")):
                if title not in entrants:
                    entrants[title] = enter_milrun(program, Milrun(precision), case, folder)
        return run_rounds(entrants, case, rounds)


def race_turbo(program: Path, baseline: Path | None, models: Path, rounds: int) -> Race:
    """A call takes seconds, so a turn is the first call and one more."""
    case = turbo_encoder(program, models)
    programs = {MILRUN: program} | ({BASELINE: baseline} if baseline else {})
    with staged(case) as folder:
        entrants = {name: enter_milrun(path, Milrun(), case, folder, "--runs", "1") for name, path in programs.items()}
        return run_rounds(entrants, case, rounds)
