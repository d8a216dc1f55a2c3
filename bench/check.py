"""Times `milrun check` on one call of a reference case, and `milrun compare` of its model with itself.

Without --case, it times parakeet-lut2 and rewrites its section of docs/performance.md.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

from bench.page import table, write_section

CASE = Path(".cache/cases/parakeet-lut2")
LIMIT_SECONDS = 60
LIMIT_MB = 2000


def measure(command: list[str | Path]) -> tuple[float, float]:
    """The seconds and the peak resident MB."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", type=Path, default=CASE, help="a case that `make test-cases` has made")
    parser.add_argument("--build", type=Path, default=Path("build"))
    args = parser.parse_args()

    model = args.case / "model.mlmodelc"
    is_within_limits = True
    rows = []
    for name, models in (("check", [model]), ("compare", [model, model])):
        seconds, megabytes = measure([args.build / "milrun", name, *models, "-i", args.case / "in/0", "--threads", "2"])
        print(f"{name}: {seconds:.1f} s, {megabytes:.0f} MB; the limits are {LIMIT_SECONDS} s and {LIMIT_MB} MB")
        is_within_limits = is_within_limits and seconds < LIMIT_SECONDS and megabytes < LIMIT_MB
        rows.append([f"`{name}`", f"{seconds:.1f} s", f"{megabytes:.0f} MB"])
    if args.case == CASE:
        write_section("check", table(["Command", "Time", "Peak memory"], rows))
    return 0 if is_within_limits else 1


if __name__ == "__main__":
    sys.exit(main())
