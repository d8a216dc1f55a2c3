"""Small WhisperKit bundles: one with random weights, and ones that say what a test tells them to."""

import json
import wave

import numpy as np

RATE = 16000
LANGUAGES = ["en", "de", "ja"]
SPECIALS = [
    "endoftext",
    "startoftranscript",
    *LANGUAGES,
    "translate",
    "transcribe",
    "startoflm",
    "startofprev",
    "nospeech",
    "notimestamps",
]
# Ids below 256 are bytes, and the timestamps follow these.
ID = {name: 256 + index for index, name in enumerate(SPECIALS)}
FIRST_TIME = 256 + len(SPECIALS)


def write_wav(path, samples):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(np.round(np.asarray(samples) * 32767).astype("<i2").tobytes())
    return path


def write_tokenizer(folder):
    """Byte-level BPE without merges."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    vocabulary = {chr(byte): byte for byte in printable} | {chr(256 + at): byte for at, byte in enumerate(others)}
    flags = {"special": True, "single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    tokenizer = {
        "added_tokens": [{"id": token, "content": f"<|{name}|>", **flags} for name, token in ID.items()],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def random_weights(frames, width=16, bands=8, slots=48, layers=2):
    """By the names that transformers gives them."""
    shapes = {
        "encoder.conv1": (width, bands, 3),
        "encoder.conv2": (width, width, 3),
        "encoder.embed_positions": (frames, width),
        "decoder.embed_positions": (slots, width),
        "decoder.embed_tokens": (FIRST_TIME + frames + 1, width),
    }
    for part, count, blocks in (("encoder", 1, ["self_attn"]), ("decoder", layers, ["self_attn", "encoder_attn"])):
        shapes[f"{part}.layer_norm"] = (width,)
        for layer in (f"{part}.layers.{index}" for index in range(count)):
            shapes |= {f"{layer}.{name}": (width, width) for name in ("fc1", "fc2")}
            shapes |= {f"{layer}.{name}_layer_norm": (width,) for name in ("final", *blocks)}
            shapes |= {f"{layer}.{block}.{x}_proj": (width, width) for block in blocks for x in ("q", "k", "v", "out")}
    random = np.random.default_rng(0)
    weights = {}
    for name, shape in shapes.items():
        weights[f"{name}.weight"] = random.normal("norm" in name, 1 if "embed" in name else 0.4, shape)
        if "embed" not in name and "k_proj" not in name:
            weights[f"{name}.bias"] = random.normal(0, 0.1, shape[0])
    return {name: value.astype(np.float16).astype(np.float64) for name, value in weights.items()}


def write_random_bundle(folder, weights):
    from scripts.trained.whisperkit import Whisper

    bands = weights["encoder.conv1.weight"].shape[1]
    Whisper(weights, np.eye(bands).repeat(26, axis=1)[:, :201] / 26, heads=2, alignment_heads=[[1, 0]]).save(folder)
    write_tokenizer(folder)
    return folder
