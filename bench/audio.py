"""Prints the memory and time that `vad` takes for one hour of audio, and for ten."""

import argparse
from pathlib import Path

from .speech import stream


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.audio", description=__doc__)
    parser.add_argument("model", type=Path, help="a Silero model")
    parser.add_argument("--build", type=Path, default=Path("build"))
    args = parser.parse_args()
    for hours in (1, 10):
        seconds, peak, _ = stream([args.build / "milrun", "vad", args.model, "--threads", "1"], hours)
        print(f"{hours} h: {seconds:.1f} s of CPU, peak {peak:.1f} MB")


if __name__ == "__main__":
    main()
