"""Times calls with padding or bound inputs beside the full calls, and rewrites its section of docs/performance.md."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import milrun
from bench.cases import noise
from bench.page import number, table, times, write_section

Call = Callable[[], dict[str, NDArray[Any]]]
Pair = tuple[str, Call, Call]
"""A title, the full call, and the one that may skip work."""


def qwen(model: milrun.Model) -> Iterator[Pair]:
    """Real tokens take the last rows. The others write to scratch slots at the end of the caches."""
    rows, scratch, slots = 128, 897, 1024
    state = model.make_state()

    def inputs_for(start: int, count: int) -> dict[str, NDArray[Any]]:
        positions = np.concatenate([scratch + np.arange(rows - count), start + np.arange(count)]).astype(np.int32)
        is_open = (np.arange(slots) <= positions[:, None]) & (positions[:, None] < scratch)
        mask = np.where(is_open, 0, -1e4).astype(np.float32)[None, None]
        return {"input_embeds": noise(1, rows, 1024), "positions": positions, "attention_mask": mask}

    full = partial(model.predict, inputs_for(0, rows), state)
    for title, start, count in [("a decode step", rows, 1), ("a prompt of 32 tokens", 0, 32)]:
        unread = dict.fromkeys(model.states, np.s_[:, :, scratch:]) | {"hidden_state": np.s_[:, :-count]}
        yield (
            f"Qwen3-ASR decoder, {title}",
            full,
            partial(model.predict, inputs_for(start, count), state, unread=unread),
        )


def encoder(title: str, model: milrun.Model) -> Iterator[Pair]:
    def text_of(tokens: int) -> Call:
        mask = (np.arange(128) < tokens).astype(np.int32)[None]
        return partial(
            model.predict, {"input_ids": (1000 + np.arange(128, dtype=np.int32)) * mask, "attention_mask": mask}
        )

    for tokens in (32, 96):
        yield f"{title}, {tokens} tokens of 128", text_of(128), text_of(tokens)


def parakeet(model: milrun.Model) -> Iterator[Pair]:
    full = partial(model.predict, {"mel": noise(1, 128, 1501), "mel_length": [1501]})
    inputs = {"mel": noise(1, 128, 1501), "mel_length": [400]}
    yield (
        "Parakeet encoder, 4 s of 15",
        full,
        partial(model.predict, inputs, unread={"encoder": np.s_[..., 400 // 8 :]}),
    )


def bound(
    title: str, model: milrun.Model, fixed: dict[str, Any], rest: dict[str, Any], **options: Any
) -> Iterator[Pair]:
    full = partial(model.predict, fixed | rest)
    yield title, full, partial(model.with_bound_inputs(fixed).predict, rest, **options)
    yield (
        "The same, with a new binding for each call",
        full,
        lambda: model.with_bound_inputs(fixed).predict(rest, **options),
    )


def byt5(model: milrun.Model) -> Iterator[Pair]:
    fixed = {"encoder_hidden_states": noise(1, 20, 256), "encoder_attention_mask": np.ones((1, 20), np.int32)}
    rest = {"decoder_input_ids": np.arange(8, dtype=np.int32)[None]}
    return bound("ByT5 decoder, 8 tokens, bound, last row read", model, fixed, rest, unread={"logits": np.s_[:, :-1]})


def whisper(model: milrun.Model) -> Iterator[Pair]:
    rest = {
        name: noise(*(size or 1 for size in feature.shape)).astype(feature.dtype.replace("fp", "float"))
        for name, feature in model.inputs.items()
    }
    fixed = {"encoder_output_embeds": rest.pop("encoder_output_embeds")}
    return bound("whisper-tiny decode step, bound", model, fixed, rest)


def milliseconds(call: Call) -> float:
    """The median time of several calls in a row, as a loop would make them."""
    seconds: list[float] = []
    while sum(seconds) < 0.1:
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=Path, default=Path(".cache/cases"), help="has the reference programs")
    parser.add_argument("--models", type=Path, default=Path(".cache/models"), help="has the converted models")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", default="", help="a part of a model's path; the page is then left alone")
    options = parser.parse_args()
    benchmarks: dict[Path, Callable[[milrun.Model], Iterator[Pair]]] = {
        options.cases / "qwen3-asr-decoder/model.mlmodelc": qwen,
        options.cases / "modernbert-nli/model.mlmodelc": partial(encoder, "ModernBERT"),
        options.models / "minilm/model.mlpackage": partial(encoder, "MiniLM"),
        options.cases / "parakeet-lut2/model.mlmodelc": parakeet,
        options.cases / "byt5-decoder/model.mlmodelc": byt5,
        options.models / "whisper-tiny/TextDecoder.mlpackage": whisper,
    }
    rows = []
    for path, pairs in benchmarks.items():
        if options.only not in str(path):
            continue
        for title, *calls in pairs(milrun.Model(path, threads=options.threads)):
            rounds = [[milliseconds(call) for call in calls] for _ in range(1 + options.rounds)]
            full, short = map(statistics.median, zip(*rounds[1:], strict=True))
            weights = "Stand-in" if path.is_relative_to(options.cases) else "Trained"
            rows.append([title, weights, number(full), number(short), times(full / short)])
            print(" | ".join(rows[-1]), flush=True)
    if not options.only:
        write_section("padding", table(["Call", "Weights", "Full call, ms", "This call, ms", "Speed-up"], rows))


if __name__ == "__main__":
    main()
