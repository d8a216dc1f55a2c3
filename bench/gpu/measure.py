"""Checks and times one case. A side whose result is wrong gets no time."""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.gpu.accuracy import PEER_DB, promised_db, snr_db
from bench.gpu.cases import Case
from bench.gpu.command import CommandError, Milrun, Word, output_of
from bench.results import Figures
from scripts.trained.case import load_calls

LEAST_DEVICE_SHARE = 0.95


@dataclass
class Result:
    # The accuracy and the device's share of each of milrun's calls. The first call is the one that is timed.
    calls: list[Figures] = field(default_factory=list)
    milrun: Figures = field(default_factory=dict)
    eager: Figures = field(default_factory=dict)
    graph: Figures = field(default_factory=dict)
    # Why PyTorch could not run as a CUDA graph. That is no failure of the benchmark.
    graph_error: str | None = None
    failures: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Peer:
    device: str
    dtype: str
    timeout: float | None = None

    def output(self, *options: Word) -> str:
        command = [sys.executable, "-m", "bench.gpu.peer", "--device", self.device, "--dtype", self.dtype]
        return output_of(*command, *options, timeout=self.timeout)


def check_milrun(milrun: Milrun, case: Case, result: Result) -> None:
    with TemporaryDirectory() as folder:
        for call, (_, expected) in enumerate(load_calls(case.folder)):
            # The calls share one state, which `bench` leaves as it is.
            options = [*case.options(call), "--state", Path(folder) / "state.npz"]
            share = milrun.bench(case.model, *options)["device_share"]
            found = snr_db(expected, milrun.run(case.model, *options))
            required = promised_db(case.name, case.fp16_snr_db[call])
            result.calls.append({"snr_db": found, "required_db": required, "device_share": share})
            if found < required:
                result.failures.append(f"milrun's call {call} has {found:.1f} dB, and must have {required:.1f}")
            if share < LEAST_DEVICE_SHARE and milrun.device != "cpu":
                result.failures.append(f"milrun's call {call} ran only {share:.1%} of its FLOPs on the device")


def time_milrun(milrun: Milrun, case: Case, result: Result, seconds: float) -> None:
    if not result.failures:
        result.milrun = milrun.bench(case.model, *case.options(0), seconds=seconds)


def time_peer(peer: Peer, case: Case, result: Result, seconds: float) -> None:
    try:
        output = peer.output(case.folder, f"--seconds={seconds}")
    except CommandError as error:
        if "median_ms" not in error.output:
            raise
        output, result.graph_error = error.output, str(error)
    # A library may print lines of its own.
    lines = [line for line in output.splitlines() if line.startswith('{"median_ms"')]
    for mode, figures, line in zip(("eager", "graph"), (result.eager, result.graph), lines, strict=False):
        figures |= json.loads(line)
        if (found := figures["snr_db"]) < PEER_DB:
            del figures["median_ms"]
            result.failures.append(f"PyTorch's {mode} result has {found:.1f} dB, and must have {PEER_DB:.1f}")
