"""Two reference programs keep each precision's promise on trained weights and real inputs. -s shows the figures."""

import functools
import hashlib
import importlib
import sys

import numpy as np
import pytest

import milrun
from scripts.trained.case import creating, load_calls, save_calls
from support import run

pytestmark = pytest.mark.trained

# The arguments of the script that fills each, and the program in the folder that it makes.
PROGRAMS = {
    "modernbert": (["modernbert"], "model.mlmodelc"),
    "parakeet-lut2": (["parakeet", "--bits=2"], "Encoder.mlmodelc"),
    "parakeet-lut4": (["parakeet", "--bits=4"], "Encoder.mlmodelc"),
}
# The class layer of ModernBERT is not trained, and three logits are too few to measure.
HIDDEN = "hidden_cast_fp16"
TEXT = """It was the best of times, it was the worst of times, it was the age of wisdom, it was the age of foolishness,
it was the epoch of belief, it was the epoch of incredulity, it was the season of Light, it was the season of Darkness,
it was the spring of hope, it was the winter of despair, we had everything before us, we had nothing before us, we were
all going direct to Heaven, we were all going direct the other way. There were a king with a large jaw and a queen with
a plain face, on the throne of England; there were a king with a large jaw and a queen with a fair face, on the throne
of France.""".replace("\n", " ")  # Dickens, A Tale of Two Cities
PAIRS = [
    ("len128", TEXT, "England and France each had a king."),
    ("len128", "A man is playing a guitar.", "Someone is making music."),
    ("len192", TEXT, "The times were neither good nor bad, and nobody had any hope."),
    ("len224", "def mean(x):\n    return sum(x) / len(x)  # 3.14, naïve, 東京", "The function averages a list."),
]
SECONDS = [(6.5, 21.5), (21.5, 29)]  # A whole window of the conversation, and one that is half padding.


def functions_of(name):
    return [function for function, _, _ in PAIRS] if name == "modernbert" else ["main"] * len(SECONDS)


def text_inputs(folder):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    for function, *pair in PAIRS:
        length = int(function.removeprefix("len"))
        tokenizer.enable_truncation(length)
        tokenizer.enable_padding(length=length, pad_id=tokenizer.token_to_id("[PAD]"))
        encoded = tokenizer.encode(*pair)
        yield {"input_ids": np.int32([encoded.ids]), "attention_mask": np.int32([encoded.attention_mask])}


def speech_inputs(corpus):
    audio = milrun.read_audio(corpus / "silero-256ms-v6.2.1/02_pyannote_sample.wav")
    for start, end in SECONDS:
        mel = milrun.log_mel(audio[int(start * 16000) : int(end * 16000)], "parakeet,bands=128", sample_rate=16000)
        mel = mel.astype(np.float16).astype(np.float32)  # The interpreter rounds at a cast, and milrun need not.
        yield {"mel": np.pad(mel, [(0, 0), (0, 1501 - mel.shape[1])])[None], "mel_length": np.int32([mel.shape[1]])}


def interpreted(shared, model, functions, inputs):
    """The calls, with what the reference interpreter gives in fp32, and as NAME.fp16 with each result rounded."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(shared / "reference")
        patch.setattr(sys, "dont_write_bytecode", True)
        mil, weights, interpret = map(importlib.import_module, ("mil", "weights", "interpret"))

        def read(file, blob, others=weights.read):
            if blob.type.dtype != "uint4":  # The interpreter knows only the published width.
                return others(file, blob)
            packed = np.asarray(file[blob.offset + 64 :][: np.prod(blob.type.shape) // 2])
            return np.stack([packed & 15, packed >> 4], 1).reshape(blob.type.shape)

        patch.setattr(weights, "read", read)
        program, file = mil.parse(model / "model.mil"), np.memmap(model / "weights/weight.bin", np.uint8, "r")
        for function in program.values():
            function.returns += [HIDDEN] if "logits" in function.returns else []
        calls = []
        for function, call in zip(functions, inputs, strict=True):
            exact, half = (interpret.run(program[function], file, call, {}, rounds) for rounds in (False, True))
            calls.append((call, exact | {f"{name}.fp16": value for name, value in half.items()}))
        return calls


@pytest.fixture(scope="module")
def filled(request, shared):
    """A program's path and its calls. Both are kept with the converted models."""

    def filled(name):
        arguments, program = PROGRAMS[name]
        folder = request.config.getoption("models").absolute() / f"filled-{name}"
        if not folder.exists():
            with creating(folder) as partial:
                run(sys.executable, "-B", shared / "reference/trained.py", *arguments, partial, timeout=3600)
        calls = folder / f"calls-{hashlib.sha256(repr((PAIRS, SECONDS)).encode()).hexdigest()[:8]}"
        if not calls.exists():
            inputs = text_inputs(folder) if name == "modernbert" else speech_inputs(shared / "corpus")
            with creating(calls) as partial:
                save_calls(partial, interpreted(shared, folder / program, functions_of(name), inputs))
        return folder / program, load_calls(calls)

    return filled


@pytest.fixture(scope="module")
def results(filled):
    """For each call: milrun's result, the exact one, and the interpreter's in fp16, as [real rows, channels]."""

    @functools.cache
    def results(name, precision, output):
        path, calls = filled(name)
        found = []
        for function, (inputs, expected) in zip(functions_of(name), calls, strict=True):
            model = milrun.Model(path, function=function, precision=precision, taps=[HIDDEN] * (output == HIDDEN))
            arrays = model.predict(inputs)[output], expected[output], expected[f"{output}.fp16"]
            found.append([rows_of(array.astype(np.float64), output, inputs) for array in arrays])
        return found

    return results


def rows_of(array, output, inputs):
    if output == "encoder":
        return array[0].T[: (inputs["mel_length"][0] + 7) // 8]
    return array[0, inputs["attention_mask"][0] > 0] if output == HIDDEN else array


def snr_db(got, exact):
    return 10 * np.log10(np.sum(exact**2) / max(np.sum((got - exact) ** 2), 1e-30))


def main_output(name):
    return HIDDEN if name == "modernbert" else "encoder"


@pytest.mark.parametrize("precision", ["auto", "fp32"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_each_call_keeps_the_promise(results, name, precision):
    calls = results(name, precision, main_output(name))
    found, fp16 = np.array([(snr_db(got, exact), snr_db(half, exact)) for got, exact, half in calls]).T
    print(f"{name} {precision}: {found.round(1)} dB; the interpreter in fp16 has {fp16.round(1)}")
    assert np.all(fp16 > 20)  # An overflow would make the promise an empty one.
    assert np.all(found >= (fp16 - 3 if precision == "auto" else 60))


@pytest.mark.parametrize("precision", ["auto", "fp32"])
def test_the_logits_keep_the_promise(results, precision):
    """Without the tap, milrun is free to skip the padded rows. The calls are taken together, to have enough values."""
    got, exact, half = np.concatenate(results("modernbert", precision, "logits"), 1)
    print(f"logits {precision}: {snr_db(got, exact):.1f} dB; the interpreter in fp16 has {snr_db(half, exact):.1f}")
    assert snr_db(got, exact) >= (snr_db(half, exact) - 3 if precision == "auto" else 60)


@pytest.mark.parametrize("name", PROGRAMS)
def test_auto_is_as_accurate_as_fp16_in_each_channel(results, name):
    """The bar is the better of milrun's fp16 and the interpreter's."""
    auto, exact, half = np.concatenate(results(name, "auto", main_output(name)), 1)
    ours, _, _ = np.concatenate(results(name, "fp16", main_output(name)), 1)
    auto_noise, half_noise, our_noise = (np.sum((got - exact) ** 2, 0) for got in (auto, half, ours))
    lead = 10 * np.log10(np.minimum(half_noise, our_noise) / auto_noise)
    print(f"{name}: auto leads fp16 by {lead.min():.1f} dB in its worst channel, {np.median(lead):.1f} in the median")
    assert lead.shape == (1024,)
    assert np.all(np.isfinite(lead) & (lead >= 0))
