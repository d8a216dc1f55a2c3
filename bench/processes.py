"""Measures the memory of several processes that run one model: the sum of their PSS, which counts a shared page once.

Each is the command `milrun bench`. The figure is the highest sum seen while all of them are calling the model.
Without --model, it measures modernbert-nli and rewrites its section of docs/performance.md.
"""

import argparse
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from bench.page import write_section

MODEL = Path(".cache/cases/modernbert-nli/model.mlmodelc")
MB = 1e6
SHARED_FACTOR = 1.3
MB_EACH = 150


def kilobytes(process: subprocess.Popen[bytes], field: str) -> int:
    found = re.search(rf"^{field}:\s+(\d+)", Path(f"/proc/{process.pid}/smaps_rollup").read_text(), re.MULTILINE)
    return int(found[1]) if found else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, default=MODEL, help="a .mlmodelc or .mlpackage")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--processes", type=int, default=4)
    parser.add_argument("--runs", default="10", help="calls that each process times")
    args, options = parser.parse_known_args()

    command = [args.build / "milrun", "bench", args.model, "--threads", "1", "--runs", args.runs, *options]
    peaks = {"Pss": 0.0, "Pss_Anon": 0.0, "Rss": 0.0}
    with ExitStack() as stack:
        processes = [
            stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL)) for _ in range(args.processes)
        ]
        while all(process.poll() is None for process in processes):
            try:
                for field, peak in peaks.items():
                    peaks[field] = max(peak, sum(kilobytes(process, field) for process in processes) * 1024 / MB)
            except ProcessLookupError:
                break
            time.sleep(0.2)
    if any(process.returncode != 0 for process in processes):
        return 1

    weights = sum(file.stat().st_size for file in args.model.glob("**/weights/*")) / MB
    limit = SHARED_FACTOR * weights + MB_EACH * args.processes
    print(f"{args.processes} processes, {weights:.0f} MB of weights")
    print(
        f"sum of PSS {peaks['Pss']:.0f} MB, of which {peaks['Pss_Anon']:.0f} MB is not a file's; limit {limit:.0f} MB"
    )
    print(f"sum of RSS {peaks['Rss']:.0f} MB")
    if args.model == MODEL:
        write_section(
            "processes",
            f"{args.processes} processes that run modernbert-nli, with {weights:.0f} MB of stand-in weights, "
            f"use {peaks['Pss']:.0f} MB together.",
        )
    return 0 if peaks["Pss"] < limit else 1


if __name__ == "__main__":
    sys.exit(main())
