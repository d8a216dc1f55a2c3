"""Measures milrun beside ONNX Runtime and OpenVINO, and rewrites those figures in the manual."""

import argparse
import json
from pathlib import Path

from bench.cases import all_cases
from bench.generation import limits, measure_generation
from bench.measure import measure
from bench.report import GENERATION, memory_row, speed_row, write_docs

# Quantizing activations to 8 bits is only worth comparing where matmuls take most of the time.
LARGE = ("parakeet-lut2", "qwen3-asr-decoder", "modernbert-nli")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--cases", type=Path, default=Path(".cache/cases"), help="where the reference cases are kept")
    parser.add_argument("--models", type=Path, default=Path(".cache/models"), help="the folder of `make models`")
    parser.add_argument("--only", nargs="*", metavar="NAME", help="measure these again, and keep the other results")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--quick", action="store_true", help="only the default precision, and leave the docs alone")
    args = parser.parse_args()

    cases = all_cases(args.cases, args.models)
    names = [*cases, GENERATION]
    if unknown := set(args.only or []) - set(names):
        parser.error(f"there is no case {', '.join(unknown)}; the cases are {names}")
    saved = args.build / "bench.json"
    results = json.loads(saved.read_text()) if args.only is not None and saved.exists() else {}
    for name in names if args.only is None else args.only:
        if name == GENERATION:
            results[name] = measure_generation(args.build, args.models / "smollm2-int4", args.rounds)
            print(name, results[name], flush=True)
        else:
            variants = ["milrun"] if args.quick else ["milrun", "fp32", "one thread", *["int8"] * (name in LARGE)]
            results[name] = measure(args.build / "milrun", cases[name](), variants, args.rounds)
            results[name]["limits"] = limits(args.build)
            print(" | ".join(speed_row(name, results[name]) + memory_row(name, results[name])[1:]), flush=True)
        if not args.quick:
            saved.write_text(json.dumps(results, indent=1))
    if not args.quick and set(names) <= set(results):
        write_docs({name: results[name] for name in cases}, results[GENERATION])


if __name__ == "__main__":
    main()
