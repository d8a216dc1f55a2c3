"""Makes the cases. Each is a folder in the form of scripts/trained/case.py, with a model.mlmodelc and a case.json."""

import json
import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.gpu.accuracy import snr_db
from bench.gpu.command import Milrun, output_of
from scripts.trained.case import creating, save_calls

TURBO = "turbo-encoder"
NAMES = ["parakeet-lut2", "modernbert-nli", "qwen3-asr-decoder", "conformer-int8", "byt5-decoder", TURBO]
# A little more than the making of the largest case takes.
BYTES_PER_JOB = 8 * 2**30


@dataclass(frozen=True)
class Case:
    folder: Path
    function: str
    # For each call, the accuracy that rounding every fp16-typed result gives.
    fp16_snr_db: list[float]

    @classmethod
    def load(cls, folder: Path) -> "Case":
        summary = json.loads((folder / "case.json").read_text())
        return cls(folder, summary["function"], summary["fp16_snr_db"])

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def model(self) -> Path:
        return self.folder / "model.mlmodelc"

    def options(self, call: int) -> list[str | Path]:
        return ["--function", self.function, "-i", self.folder / f"in/{call}"]


def is_made(folder: Path) -> bool:
    return (folder / "case.json").exists()


def affordable_jobs() -> int:
    memory = 1024 * int(re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[0])
    if (limit := Path("/sys/fs/cgroup/memory.max")).exists() and limit.read_text().strip().isdigit():
        memory = min(memory, int(limit.read_text()))
    return max(1, min(len(os.sched_getaffinity(0)), memory // BYTES_PER_JOB))


def make_turbo(folder: Path, shared: Path, command: Path, threads: int) -> None:
    """No interpreter of the reference material reads this program, so milrun on the CPU gives the right answer."""
    with creating(folder) as unfinished:
        bundle, model = unfinished / "bundle", unfinished / "model.mlmodelc"
        output_of(sys.executable, "-B", shared / "published/fill_weights.py", "whisperkit-turbo", bundle)
        (bundle / "AudioEncoder.mlmodelc").rename(model)
        shutil.rmtree(bundle)

        mel = np.random.default_rng(0).normal(0, 0.5, (1, 128, 1, 3000)).astype(np.float16)
        np.save(mel_file := unfinished / "mel.npy", mel)
        options = ["-i", f"melspectrogram_features={mel_file}", f"--threads={threads}"]
        exact, rounded = (Milrun(command, "cpu").run(model, *options, "--precision", to) for to in ("fp32", "fp16"))
        mel_file.unlink()
        save_calls(unfinished, [({"melspectrogram_features": mel}, exact)])
        summary = {"function": "main", "calls": 1, "fp16_snr_db": [round(snr_db(exact, rounded), 1)]}
        (unfinished / "case.json").write_text(json.dumps(summary))


def make_case(folder: Path, shared: Path, command: Path, threads: int) -> None:
    if folder.name == TURBO:
        make_turbo(folder, shared, command, threads)
    else:
        environment = {"OMP_NUM_THREADS": str(threads)} | dict(os.environ)
        output_of(sys.executable, "-B", shared / "reference/make_case.py", folder.name, folder, environment=environment)
