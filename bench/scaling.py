"""Measures how time and memory grow with a program's ops, with the sequence length, and over many calls.

Times are the least of several runs of `milrun bench` on one thread. Memory is the peak resident size, less that of a
program of one op. A larger program also falls out of the CPU's caches, so valgrind counts its instructions too.
The exit status is 1 if instructions or memory outgrow the work, or the calls leak. Times are shown, and not judged.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

import milrun

from .programs import FORMS, Encoder, Writer, chain

# As many as a function of ModernBERT-large has, constants apart.
USUAL_OPS = 1144
USUAL_LENGTH = 128
# Room for sorting, and for vectors that have just doubled.
SLACK = 1.25
FLAT_MB = 1

Figures = dict[str, float]


class Bench:
    def __init__(self, build: Path, folder: Path, repeats: int) -> None:
        self.command = [str(build / "milrun"), "bench", "--json", "--random-weights", "--threads=1"]
        self.path = folder / "model.mil"
        self.repeats = repeats
        writer = Writer()
        self.path.write_text(writer.finish(chain(writer, 1)))
        self.base_mb = self.least()["peak_rss_mb"]
        self.smallest = self.path.read_text()

    def least(self, *options: str) -> Figures:
        command = [*self.command, str(self.path), "--runs=5", *options]
        runs = [
            json.loads(subprocess.run(command, capture_output=True, check=True).stdout) for _ in range(self.repeats)
        ]
        return {key: min(run[key] for run in runs) for key in ("load_ms", "first_call_ms", "min_ms", "peak_rss_mb")}

    def measure(self, program: str) -> Figures:
        self.path.write_text(program)
        figures = self.least()
        return figures | {"peak_rss_mb": figures["peak_rss_mb"] - self.base_mb}

    def measure_passes_too(self, program: str) -> Figures:
        figures = self.measure(program)
        return {"plain_load_ms": self.least("--no-optimize")["load_ms"]} | figures

    def count(self, program: str) -> Figures:
        """Millions of instructions."""
        self.path.write_text(program)
        dump = self.path.with_name("counts")
        predict = "milrun::Model::predict(milrun::TensorMap const&, milrun::CallOptions const&) const"
        valgrind = ["valgrind", "--tool=callgrind", f"--callgrind-out-file={dump}", f"--dump-before={predict}"]
        subprocess.run([*valgrind, *self.command, str(self.path), "--runs=2"], capture_output=True, check=True)
        parts = {"load": 1, "first_call": 2, "later_call": 3}
        texts = {key: dump.with_suffix(f".{part}").read_text() for key, part in parts.items()}
        return {key: int(re.findall(r"^totals: (\d+)", text, re.MULTILINE)[0]) / 1e6 for key, text in texts.items()}


def show_row(name: str, work: float, small: Figures, large: Figures) -> bool:
    """Prints each large figure and its growth, and returns whether all but times keep to that of the work."""
    growth = {key: large[key] / small[key] for key in large}
    cells = [f"{large[key]:.{3 if large[key] < 1000 else 4}g} ({growth[key]:.1f}x)" for key in large]
    print(f"| {name} | {work:.1f}x | {' | '.join(cells)} |", flush=True)
    return all(growth[key] <= SLACK * work for key in growth if not key.endswith("_ms"))


def show_header(*titles: str) -> None:
    print(f"\n| {' | '.join(titles)} |\n|{' --- |' * len(titles)}")


def grow_ops(ops: int, measure: Callable[[str], Figures]) -> bool:
    holds = True
    for form in FORMS:
        small, large = Writer(), Writer()
        figures = [measure(w.finish(form(w, count))) for w, count in ((small, ops), (large, 10 * ops))]
        holds &= show_row(form.__name__, large.ops / small.ops, *figures)
    return holds


def time_ops(bench: Bench, ops: int) -> bool:
    show_header(f"{10 * ops} ops", "Work", "Load, no passes, ms", "Load, ms", "First call, ms", "Later calls, ms", "MB")
    return grow_ops(ops, bench.measure_passes_too)


def count_instructions(bench: Bench, ops: int) -> bool:
    show_header("Millions of instructions", "Work", "Load", "First call", "Later calls")
    base = bench.count(bench.smallest)
    return grow_ops(ops, lambda program: {key: value - base[key] for key, value in bench.count(program).items()})


def grow_length(bench: Bench) -> bool:
    show_header(f"{10 * USUAL_LENGTH} tokens", "Work", "Load, ms", "First call, ms", "Later calls, ms", "MB")
    width = 1024
    flops, figures = [], []
    for length in (USUAL_LENGTH, 10 * USUAL_LENGTH):
        writer = Writer()
        figures.append(bench.measure(writer.finish(Encoder(width, 16, length).write(writer, 1))))
        flops.append(2 * length * width * (7 * width + 2 * length))
    return show_row(f"one layer, {width} wide", flops[1] / flops[0], *figures)


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def call_often(path: Path, calls: int) -> bool:
    """The sizes of five axes are drawn anew for each call, so that few calls repeat another's shapes."""
    writer = Writer(literal_weights=True)
    encoded = Encoder(length="?").write(writer, 1)
    doubled = writer.op("add", ["?"] * 4, x=writer.input("other", ["?"] * 4), y="other")
    path.write_text(writer.finish(encoded, doubled))
    model = milrun.Model(path, threads=1)
    values = np.zeros(12**4, np.float16)
    random = np.random.default_rng(0)
    sizes = []
    for _ in range(100):
        for length, *other in random.integers(1, [49, 13, 13, 13, 13], (calls // 100, 5)).tolist():
            shapes = {"x": (1, length, 16), "mask": (1, 1, 1, length), "cos": (length, 8), "sin": (length, 8)}
            shapes["other"] = other
            model.predict({name: np.ndarray(shape, np.float16, values) for name, shape in shapes.items()})
        sizes.append(resident_mb())
    print(
        f"\n{calls} calls: {sizes[0]:.1f} MB after a hundredth, {sizes[9]:.1f} after a tenth, {sizes[-1]:.1f} at last"
    )
    return sizes[-1] - sizes[9] <= FLAT_MB


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="ops, instructions, length or calls (default: all)")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--ops", type=int, default=USUAL_OPS, help="of the smaller program")
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args.build, Path(folder), args.repeats)
        parts = {
            "ops": lambda: time_ops(bench, args.ops),
            "instructions": lambda: count_instructions(bench, args.ops),
            "length": lambda: grow_length(bench),
            "calls": lambda: call_often(bench.path, args.calls),
        }
        if unknown := set(args.parts) - set(parts):
            parser.error(f"there is no part {unknown.pop()!r}")
        missed = [part for part in args.parts or parts if not parts[part]()]
    if missed:
        print(f"grows too fast: {', '.join(missed)}", file=sys.stderr)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
