"""Small WhisperKit bundles: one with random weights, and ones that say what a test tells them to."""

import json
import sys
import wave
from pathlib import Path

import numpy as np
from scipy.special import ndtr, softmax

from support import write_program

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


def reference_logits(weights, encoded, tokens, heads=2):
    """What follows `tokens`, by Whisper's decoder in NumPy, without a cache. `encoded` is [frames, width]."""

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def attend(x, memory, name, mask=0):
        query, keys, values = (
            linear(y, f"{name}.{part}_proj").reshape(len(y), heads, -1).swapaxes(0, 1)
            for y, part in ((x, "q"), (memory, "k"), (memory, "v"))
        )
        shares = softmax(query @ keys.swapaxes(1, 2) / np.sqrt(query.shape[-1]) + mask, axis=-1)
        return linear((shares @ values).swapaxes(0, 1).reshape(x.shape), f"{name}.out_proj")

    table = weights["decoder.embed_tokens.weight"]
    x = table[tokens] + weights["decoder.embed_positions.weight"][: len(tokens)]
    for layer in ("decoder.layers.0", "decoder.layers.1"):
        normed = norm(x, f"{layer}.self_attn_layer_norm")
        x = x + attend(normed, normed, f"{layer}.self_attn", np.triu(np.full((len(x), len(x)), -np.inf), 1))
        x = x + attend(norm(x, f"{layer}.encoder_attn_layer_norm"), encoded, f"{layer}.encoder_attn")
        inner = linear(norm(x, f"{layer}.final_layer_norm"), f"{layer}.fc1")
        x = x + linear(inner * ndtr(inner), f"{layer}.fc2")
    return table @ norm(x[-1], "decoder.layer_norm")


# In a scripted bundle, one sample of a window, in sixteenths, picks a scene, and the decoder's position picks one of
# that scene's steps. By default, the third step, after the task, attends to the first 0.2 s, and so on.
SLOTS = 64
CHOICES = 4
SCRIPTED = {
    "MelSpectrogram": """
func main<ios18>(tensor<fp32, [{samples}]> audio) {{
    tensor<fp32, [1]> melspectrogram_features = gather(x = audio, indices = tensor<int32, [1]>([{probe}]));
}} -> (melspectrogram_features);""",
    "AudioEncoder": """
func main<ios18>(tensor<fp32, [1]> melspectrogram_features) {{
    tensor<fp32, [1]> level = mul(x = melspectrogram_features, y = fp32(16));
    tensor<fp32, [1]> encoder_output_embeds = round(x = level);
}} -> (encoder_output_embeds);""",
    "TextDecoder": """
func main<ios18>(tensor<int32, [1]> input_ids, tensor<int32, [1]> cache_length,
        tensor<fp16, [1, 1, 1, {slots}]> key_cache, tensor<fp16, [1, 1, 1, {slots}]> value_cache,
        tensor<fp16, [1, {slots}]> kv_cache_update_mask, tensor<fp16, [1, {slots}]> decoder_key_padding_mask,
        tensor<int32, [1]> encoder_output_embeds) {{
    tensor<int32, [1]> first = mul(x = encoder_output_embeds, y = int32({slots}));
    tensor<int32, [1]> row = add(x = first, y = cache_length);
    tensor<int32, [1, {choices}]> ids = gather(x = tensor<int32, [{rows}, {choices}]>({ids}), indices = row);
    tensor<fp32, [1, {choices}]> values = gather(x = tensor<fp32, [{rows}, {choices}]>({values}), indices = row);
    tensor<fp32, [1, {size}]> rest = fill(shape = tensor<int32, [2]>([1, {size}]), value = fp32(-60));
    tensor<fp32, [1, {size}]> logits = scatter_along_axis(data = rest, indices = ids, updates = values,
        axis = int32(1), mode = string("max"));
    tensor<fp16, [1]> key_cache_updates = cast(x = input_ids, dtype = string("fp16"));
    tensor<fp16, [1]> value_cache_updates = cast(x = row, dtype = string("fp16"));
    tensor<bool, [{frames}]> {alignment} = equal(x = tensor<int32, [{frames}]>({attended}), y = cache_length);
}} -> (logits, key_cache_updates, value_cache_updates, {alignment});""",
}


def to_id(token):
    """A float is a timestamp in seconds."""
    if isinstance(token, float):
        return FIRST_TIME + round(token * 50)
    return token if isinstance(token, int) else ID.get(token) or ord(token)


def scene(*parts, language="en", no_speech=False):
    """A part is a time, a text, or a dictionary of the logits of one step. The end of text follows the last."""
    steps = [{language: 0, "nospeech": 5 if no_speech else -5}, {}]
    for part in parts:
        if isinstance(part, str):
            steps += [{byte: 0} for byte in part.encode(errors="surrogateescape")]
        else:
            steps.append(part if isinstance(part, dict) else {part: 0})
    return steps


def syllables(seconds):
    """A tone that swells every 0.4 s, as speech does. It is zero wherever a window can start."""
    times = np.arange(round(seconds * RATE)) / RATE
    return (np.sin(2 * np.pi * 500 * times) * np.sin(np.pi * 2.5 * times) ** 2).astype(np.float32)


BACKGROUNDS = ["zeros", "white", "pink", "brown", "hum", "clicks", "swell", "switched"]


def background(kind, seconds):
    """What a room has when nobody speaks, with a power of 1 unless it is zeros."""
    times = np.arange(round(seconds * RATE)) / RATE
    white = np.random.default_rng(0).normal(size=len(times))

    def coloured(slope):
        hertz = np.fft.rfftfreq(len(times), 1 / RATE).clip(20)
        return np.fft.irfft(np.fft.rfft(white) / hertz**slope, len(times))

    samples = {
        "zeros": lambda: 0 * white,
        "white": lambda: white,
        "pink": lambda: coloured(0.5),
        "brown": lambda: coloured(1),
        "hum": lambda: times * 59.97 % 1 - 0.5 + white / 100,
        "clicks": lambda: white * (0.01 + np.exp(-(times % 0.7) / 0.002)),
        "swell": lambda: white * 2 ** np.sin(times / 4),
        "switched": lambda: white * (times % 7 > 3),
        "knocks": lambda: coloured(1) * (0.01 + np.exp(-(times % 1.3) / 0.04)),
    }[kind]()
    return samples / (samples.std() or 1)


def level(number, seconds):
    """A sound that picks the scene with this number, counted from 1."""
    return np.float32(number / 16) + syllables(seconds) / 64


def write_scripted_bundle(
    folder, *scenes, alignment="alignment_heads_weights", silence=(), seconds=2, probe=0, attended=None
):
    """`silence` is scene 0, `probe` is the time of the sample that picks, and `attended` has a step for each frame."""
    ids, values = [], []
    for steps in (list(silence), *scenes):
        for step in (steps + [{}] * SLOTS)[:SLOTS]:
            choices = (list(step.items()) + [("endoftext", -30)] * CHOICES)[:CHOICES]
            ids.append([to_id(token) for token, _ in choices])
            values.append([logit for _, logit in choices])
    sizes = {"slots": SLOTS, "choices": CHOICES, "rows": len(ids), "size": FIRST_TIME + 50 * seconds + 1}
    sizes |= {"samples": seconds * RATE, "frames": 50 * seconds, "probe": round(probe * RATE)}
    attended = attended or [2 + frame // 10 for frame in range(50 * seconds)]
    for name, program in SCRIPTED.items():
        (folder / f"{name}.mlmodelc").mkdir(parents=True)
        text = program.format(ids=ids, values=values, alignment=alignment, attended=attended, **sizes)
        write_program(folder / f"{name}.mlmodelc", text)
    write_tokenizer(folder)
    return folder


if __name__ == "__main__":
    # With the usual window of 30 s, for `python -m bench.speech length`.
    (target := Path(sys.argv[1])).mkdir(parents=True)
    write_random_bundle(target, random_weights(frames=1500))
