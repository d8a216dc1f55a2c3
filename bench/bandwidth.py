"""Measures how much of the memory bandwidth a decode step of a stateful language model uses."""

import json
import statistics
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.engines import THREADS
from bench.measure import Command
from bench.results import Figures


def limits(build: Path) -> Figures:
    return dict(json.loads(subprocess.check_output([build / "milrun_limits", str(THREADS)])))


def measure_bandwidth(build: Path, folder: Path, rounds: int) -> Figures:
    """Times the last of the model's calls, which is one token, from the state that the others leave."""
    model = folder / "model.mlpackage"
    calls = sorted((folder / "in").iterdir(), key=lambda call: int(call.name))
    with TemporaryDirectory() as name:
        arguments: Command = [model, "--threads", str(THREADS), "--state", Path(name) / "state.npz", "-i"]
        for call in calls[:-1]:
            subprocess.run([build / "milrun", "run", *arguments, call], check=True, capture_output=True)
        bench: Command = [build / "milrun", "bench", *arguments, calls[-1], "--json", "--seconds", "1"]
        steps = json.loads(subprocess.check_output([*bench, "--profile"]))["steps"]
        gigabytes = sum(step["gb_per_s"] * step["ms"] / 1000 for step in steps if step["op"].endswith("linear"))
        turns = []
        for _ in range(rounds):
            rate = gigabytes / json.loads(subprocess.check_output(bench))["median_ms"] * 1000
            peaks = limits(build)
            turns.append(peaks | {"share": rate / peaks["gb_per_s"]})
    medians = {key: statistics.median(turn[key] for turn in turns) for key in ("gflop_per_s", "gb_per_s", "share")}
    return medians | {"gigabytes": gigabytes}
