"""Times `milrun check` on one call of a reference case, and `milrun compare` of its model with itself."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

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
    parser.add_argument("case", type=Path, help="such as .cache/cases/parakeet-lut2, which `make test-cases` makes")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--threads", default="2")
    args = parser.parse_args()

    model = args.case / "model.mlmodelc"
    is_within_limits = True
    for name, models in (("check", [model]), ("compare", [model, model])):
        seconds, megabytes = measure(
            [args.build / "milrun", name, *models, "-i", args.case / "in/0", "--threads", args.threads]
        )
        print(f"{name}: {seconds:.1f} s, {megabytes:.0f} MB; the limits are {LIMIT_SECONDS} s and {LIMIT_MB} MB")
        is_within_limits = is_within_limits and seconds < LIMIT_SECONDS and megabytes < LIMIT_MB
    return 0 if is_within_limits else 1


if __name__ == "__main__":
    sys.exit(main())
