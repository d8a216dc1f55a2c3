"""Runs the command `milrun`, and other programs."""

import json
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench.page import ROOT
from bench.results import Figures
from scripts.trained.case import Arrays

Word = str | Path

SMALLEST_PROGRAM = """program(1.3)
{
  func main<ios18>(tensor<fp16, [4]> x) {
    tensor<fp16, [4]> y = add(x = x, y = x);
  } -> (y);
}
"""


class CommandError(Exception):
    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        # What the program had printed before it failed.
        self.output = output


def output_of(*words: Word, environment: Mapping[str, str] | None = None, timeout: float | None = None) -> str:
    """The program runs in the checkout, so give it absolute paths."""
    command = " ".join(map(str, words))
    try:
        done = subprocess.run(words, capture_output=True, text=True, cwd=ROOT, env=environment, timeout=timeout)
    except subprocess.TimeoutExpired as error:
        raise CommandError(
            f"{command} took over {timeout:g} s; see --timeout", (error.stdout or b"").decode()
        ) from error
    except OSError as error:
        raise CommandError(f"cannot run {words[0]}: {error.strerror}") from error
    if done.returncode != 0:
        said = "\n".join(done.stderr.strip().splitlines()[-12:])
        raise CommandError(f"{command} ended with status {done.returncode}:\n{said}", done.stdout)
    return done.stdout


@dataclass(frozen=True)
class Milrun:
    path: Path
    device: str
    timeout: float | None = None

    def output(self, verb: str, model: Path, *options: Word) -> str:
        return output_of(self.path, verb, model, "--device", self.device, *options, timeout=self.timeout)

    def run(self, model: Path, *options: Word) -> Arrays:
        with TemporaryDirectory() as folder:
            self.output("run", model, *options, "-o", folder)
            return {file.stem: np.load(file) for file in Path(folder).glob("*.npy")}

    def bench(self, model: Path, *options: Word, seconds: float = 0) -> Figures:
        """With no seconds, it times one call."""
        length = f"--seconds={seconds}" if seconds else "--runs=1"
        return dict(json.loads(self.output("bench", model, *options, length, "--json")))

    def describe(self) -> str:
        """It opens the device, so that a missing driver shows before minutes go into making the cases."""
        with TemporaryDirectory() as folder:
            (model := Path(folder) / "model.mil").write_text(SMALLEST_PROGRAM)
            device = self.bench(model)["device"]
        return f"{output_of(self.path, '--version').strip()} on {device}"
