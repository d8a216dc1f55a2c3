"""Times milrun's tokenizer beside Hugging Face `tokenizers`, on one thread: loading, and a text of two lengths.

The text is the manual, repeated.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tokenizers
from huggingface_hub import hf_hub_download

import milrun

NAMES = ["openai-community/gpt2", "google-bert/bert-base-uncased", "FacebookAI/xlm-roberta-base"]
MB = 1_000_000


def milliseconds(work: Callable[..., Any], argument: Any) -> float:
    """The least processor time of three calls."""
    times = []
    for _ in range(3):
        start = time.process_time()
        result = work(argument)
        times.append(time.process_time() - start)
        del result
    return min(times) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.tokenizer", description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, metavar="REPOSITORY")
    manual = "".join(page.read_text() for page in sorted((Path(__file__).parents[1] / "docs").glob("*.md")))
    long = (manual * (10 * MB // len(manual) + 1))[: 10 * MB]
    short = long[:MB]
    print("| Tokenizer | Load | 1 MB | 10 MB | `tokenizers`: load | 1 MB |")
    for name in parser.parse_args().names:
        path = hf_hub_download(name, "tokenizer.json")
        ours, theirs = milrun.Tokenizer(path), tokenizers.Tokenizer.from_file(path)
        assert ours.encode(short) == theirs.encode(short).ids
        times = [
            milliseconds(milrun.Tokenizer, path),
            milliseconds(ours.encode, short),
            milliseconds(ours.encode, long),
            milliseconds(tokenizers.Tokenizer.from_file, path),
            milliseconds(theirs.encode_batch_fast, [short]),
        ]
        print(f"| {name} | " + " | ".join(f"{each:.0f} ms" for each in times) + " |")


if __name__ == "__main__":
    main()
