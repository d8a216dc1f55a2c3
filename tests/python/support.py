import contextlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

import _milrun

ROOT = Path(__file__).resolve().parents[2]
MILRUN = Path(_milrun.__file__).parent / "bin" / "milrun"

DOUBLE = """
func main<ios18>(tensor<fp32, [2, 3]> x) {
    tensor<fp32, [2, 3]> y = add(x = x, y = x);
} -> (y);
"""

# Adds x to its state as many times as it is told, one step at a time.
COUNTER = """
func main<ios18>(state<tensor<fp16, [2]>> total, tensor<fp16, [2]> x, tensor<int32, [1]> times) {
    tensor<fp16, [2]> before = read_state(input = total);
    tensor<fp16, [2]> once = add(x = before, y = x);
    write_state(data = once, input = total);
    tensor<int32, []> limit = squeeze(x = times);
    tensor<int32, []> one = const()[val = int32(1)];
    tensor<int32, []> count, tensor<fp16, [2]> after = while_loop(loop_vars = (one, once))
        (tensor<int32, []> i, tensor<fp16, [2]> unused) {
            tensor<bool, []> more = less(x = i, y = limit);
        } -> (more)
        (tensor<int32, []> j, tensor<fp16, [2]> sum) {
            tensor<int32, []> next = add(x = j, y = one);
            tensor<fp16, [2]> larger = add(x = sum, y = x);
        } -> (next, larger);
    write_state(data = after, input = total);
} -> (after);
"""


def write_program(folder, functions):
    path = folder / "model.mil"
    path.write_text(f"program(1.3)\n{{{functions}}}\n")
    return path


def run(*command, status=0, env=None, timeout=600, **options):
    """Runs a command, checks its exit status, and returns what it printed on both streams."""
    result = subprocess.run(
        [str(word) for word in command],
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=timeout,
        **options,
    )
    assert result.returncode == status, result.stdout
    return result.stdout


def run_on_terminal(*command, env=None):
    """Returns what a command that succeeds writes to stderr, if that is a terminal."""
    ours, theirs = os.openpty()
    environment = os.environ | {"TERM": "xterm"} | (env or {})
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env=environment) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # Reading fails once the command has closed its end.
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)
    assert process.returncode == 0, shown
    return shown.decode()


def run_python(code, *arguments, **options):
    return run(sys.executable, "-c", textwrap.dedent(code), *arguments, **options)


def cosine(a, b):
    a, b = np.ravel(a).astype(np.float64), np.ravel(b).astype(np.float64)
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)
