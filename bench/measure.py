"""Times the engines in turn, round after round, so that a machine that drifts slows them alike."""

import json
import signal
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from bench.cases import SHARED, Case
from bench.int8_accuracy import hidden_snr_db, pooled_snr_db

Figures = dict[str, Any]
Timer = Callable[[], Figures]
Command = list[str | Path]

THREADS = 2
SECONDS = 0.4
PEERS = ("onnxruntime", "openvino")
VARIANTS = {"milrun": [], "fp32": ["--precision", "fp32"], "int8": ["--precision", "int8"], "one thread": []}


def snr_db(case: Case, output: Path) -> float | None:
    if case.expected is None:
        return None
    expected, got = np.load(case.expected).astype(np.float64), np.load(output)
    return float(10 * np.log10(np.sum(expected**2) / np.sum((expected - got.reshape(expected.shape)) ** 2)))


@contextmanager
def peer(engine: str, model: Path, case: Case, folder: Path) -> Iterator[Timer | None]:
    """None if the engine cannot read the model."""
    command = [sys.executable, "-m", "bench.peer", engine, str(model), str(folder / "feed.npz"), str(THREADS)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def answer() -> Figures:
            assert process.stdout is not None
            if not (line := process.stdout.readline()):
                raise RuntimeError(f"{engine} failed on {model}")
            # Its idle threads would otherwise spin through the next engine's turn.
            process.send_signal(signal.SIGSTOP)
            return dict(json.loads(line))

        def time_once() -> Figures:
            process.send_signal(signal.SIGCONT)
            print(SECONDS, file=process.stdin, flush=True)
            return facts | answer()

        try:
            if "refused" in (facts := answer()):
                print(f"note: {engine} cannot read {model.name}: {facts['refused']}", file=sys.stderr)
                yield None
            else:
                facts["snr_db"] = snr_db(case, folder / "peer_output.npy")
                yield time_once
        finally:
            process.kill()


def milrun_timer(milrun: Path, variant: str, case: Case, folder: Path) -> Timer:
    threads = 1 if variant == "one thread" else THREADS
    arguments: Command = [case.model, "-i", folder / "in", "--threads", str(threads), *case.flags, *VARIANTS[variant]]
    run = partial(subprocess.run, check=True, capture_output=True)
    facts: Figures = {}
    if case.expected is not None and threads == THREADS:
        run([milrun, "run", *arguments, "-o", folder / variant])
        facts["snr_db"] = snr_db(case, folder / variant / case.expected.name)
    return lambda: facts | json.loads(run([milrun, "bench", *arguments, "--json", "--seconds", str(SECONDS)]).stdout)


def gflop(milrun: Path, case: Case, folder: Path) -> float:
    """The work of the program's matmuls and convolutions as written, before any pass reduces it."""
    command: Command = [
        milrun,
        "bench",
        case.model,
        "-i",
        folder / "in",
        *case.flags,
        "--no-optimize",
        "--profile",
        "--json",
    ]
    steps = json.loads(subprocess.run([*command, "--runs", "1"], check=True, capture_output=True).stdout)["steps"]
    matmuls = [step for step in steps if "method" in step or step["op"].endswith("attention")]
    return float(sum(step["gflop_per_s"] * step["ms"] / 1000 for step in matmuls))


def dynamic_int8(case: Case) -> Path:
    """ONNX Runtime's int8 form of a reference case, as the reference material makes it."""
    quantized = case.onnx.with_name("model.int8.onnx")
    if not quantized.exists():
        script = SHARED / "reference/time_peer.py"
        subprocess.run(
            [sys.executable, script, "onnxruntime", case.onnx.parent, "--int8", "--seconds", "0"], check=True
        )
    return quantized


def summarize(rounds: list[dict[str, Figures]]) -> Figures:
    """Medians over the rounds. Each ratio is taken within a round first."""

    def ratios(slow: Callable[[dict[str, Figures]], float], fast: str) -> list[float]:
        return sorted(slow(figures) / figures[fast]["median_ms"] for figures in rounds)

    def time_of(engine: str) -> Callable[[dict[str, Figures]], float]:
        return lambda figures: float(figures[engine]["median_ms"])

    summary: Figures = {}
    for engine, last in rounds[-1].items():
        medians = {
            key: statistics.median(figures[engine][key] for figures in rounds) for key in ("median_ms", "load_ms")
        }
        summary[engine] = last | medians
    faster_peer = min(summary.keys() & PEERS, key=lambda engine: summary[engine]["median_ms"])
    pairs = {"milrun": faster_peer, "fp32": faster_peer, "int8": "onnxruntime int8"}
    for variant, other in pairs.items():
        if variant in summary:
            summary[variant]["speedups"] = ratios(time_of(other), variant)
    if "one thread" in summary:
        summary["one thread"]["speedups"] = ratios(time_of("one thread"), "milrun")
    return summary


def measure(milrun: Path, case: Case, variants: list[str], rounds: int) -> Figures:
    with TemporaryDirectory() as name, ExitStack() as stack:
        folder = Path(name)
        np.savez(folder / "feed.npz", **case.feed)  # type: ignore[arg-type]
        (folder / "in").mkdir()
        for key, array in case.inputs.items():
            np.save(folder / "in" / key, array)
        timers = {engine: stack.enter_context(peer(engine, case.onnx, case, folder)) for engine in PEERS}
        timers |= {variant: milrun_timer(milrun, variant, case, folder) for variant in variants}
        if "int8" in variants:
            timers["onnxruntime int8"] = stack.enter_context(peer("onnxruntime", dynamic_int8(case), case, folder))
        summary = summarize([{engine: timer() for engine, timer in timers.items() if timer} for _ in range(rounds)])
        if "int8" in variants and "input_ids" in case.inputs:
            for engine, snr in pooled_snr_db(milrun, case, dynamic_int8(case), folder).items():
                summary[engine]["snr_db"] = snr
            for engine, snr in hidden_snr_db(milrun, case, dynamic_int8(case), folder).items():
                summary[engine]["hidden_snr_db"] = snr
        return summary | {"gflop": gflop(milrun, case, folder), "weights": case.weights}
