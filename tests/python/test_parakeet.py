"""Parakeet's windows, words and errors, on a bundle that reads its tokens from the samples."""

import json
import string

import numpy as np
import pytest

import milrun
from support import MILRUN, run, write_program
from whisper_bundles import syllables, write_wav

RATE = 16000
FRAME = 1280
PIECES = ["<unk>", ".", "<0xC3>", "<0xA9>", *string.ascii_lowercase, *(f"\u2581{c}" for c in string.ascii_letters)]
BLANK = len(PIECES)

# The first sample of a frame, in 128ths, is one more than its token; 0 is the blank. As a real encoder may, this one
# gets the first and the last two frames of a full window wrong.
PROGRAMS = {
    "Preprocessor": """
func main<ios18>(tensor<fp32, [1, 240000]> audio_signal, tensor<int32, [1]> audio_length) {{
    tensor<fp32, [1, 240160]> padded = pad(x = audio_signal, pad = tensor<int32, [2]>([0, 160]));
    tensor<fp32, [1, 1501, 160]> hops = reshape(x = padded, shape = tensor<int32, [3]>([1, 1501, 160]));
    tensor<fp32, [1, 1501, 1]> firsts = gather(x = hops, indices = tensor<int32, [1]>([0]), axis = int32(2));
    tensor<fp32, [1, 1, 1501]> mel = reshape(x = firsts, shape = tensor<int32, [3]>([1, 1, 1501]));
    tensor<int32, [1]> mel_length = floor_div(x = audio_length, y = int32(160));
}} -> (mel, mel_length);""",
    "Encoder": """
func main<ios18>(tensor<fp32, [1, 1, 1501]> mel, tensor<int32, [1]> mel_length) {{
    tensor<fp32, [1, 1, 188]> firsts = gather(x = mel, indices = tensor<int32, [188]>({firsts}), axis = int32(2));
    tensor<fp32, [1, 1, 188]> encoder = mul(x = firsts, y = tensor<fp32, [188]>({gains}));
}} -> (encoder);""",
    "Decoder": """
func main<ios18>(tensor<int32, [1, 1]> targets, tensor<fp32, [1, 1, 1]> h_in, tensor<fp32, [1, 1, 1]> c_in) {{
    tensor<fp32, [1, 1, 1]> decoder = identity(x = h_in);
    tensor<fp32, [1, 1, 1]> h_out = identity(x = h_in);
    tensor<fp32, [1, 1, 1]> c_out = identity(x = c_in);
}} -> (decoder, h_out, c_out);""",
    "JointDecision": """
func main<ios18>(tensor<fp32, [1, {width}, 1]> encoder_step, tensor<fp32, [1, 1, 1]> decoder_step) {{
    {choice}
    tensor<fp32, [1, 1, 1]> token_prob = add(x = decoder_step, y = fp32({probability}));
    tensor<int32, [1]> duration = identity(x = tensor<int32, [1]>([{duration}]));
}} -> (token_id, token_prob, duration);""",
}
SPELLED = f"""
    tensor<fp32, [1, 1, 1]> rounded = round(x = encoder_step);
    tensor<int32, [1, 1, 1]> level = cast(x = rounded, dtype = string("int32"));
    tensor<int32, [1, 1, 1]> token_id = gather(x = tensor<int32, [{BLANK + 1}]>({[BLANK, *range(BLANK)]}),
        indices = level);
"""


def write_bundle(folder, duration=1, width=1, choice=SPELLED, parts=PROGRAMS, deaf=(), probability=0.5):
    gains = [0 if frame in deaf else gain for frame, gain in enumerate([64, 64, *[128] * 183, 64, 64, 64])]
    for name in parts:
        (folder / f"{name}.mlmodelc").mkdir()
        values = {"firsts": list(range(0, 1501, 8)), "gains": gains, "duration": duration, "width": width}
        write_program(
            folder / f"{name}.mlmodelc", PROGRAMS[name].format(choice=choice, probability=probability, **values)
        )
    (folder / "parakeet_vocab.json").write_text(json.dumps(PIECES))
    return folder


def spoken(text):
    """A frame for each character, after two of silence. A space is silence too, and starts a word."""
    levels = [0, 0]
    for before, character in zip(" " + text, text, strict=False):
        if character == "é":
            levels += [3, 4]
        else:
            levels.append(0 if character == " " else 1 + PIECES.index("\u2581" * (before == " ") + character))
    samples = np.repeat(np.float32(levels) / 128, FRAME)
    tone = np.sin(np.arange(len(samples)) * np.pi / 16).astype(np.float32)  # Zero where a frame starts.
    return samples + tone / 16 * (samples > 0)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return write_bundle(tmp_path_factory.mktemp("parakeet"))


def test_words_and_sentences(bundle, tmp_path):
    clip = write_wav(tmp_path / "a.wav", spoken("A café. Yes" + " " * 30 + "no"))
    found = json.loads(run(MILRUN, "transcribe", bundle, clip, "--json", "--timestamps=word"))
    assert found["text"] == "A café. Yes no"
    spans = [(segment["text"], segment["start"], segment["end"]) for segment in found["segments"]]
    assert spans == [("A café.", 0.08, 0.64), ("Yes", 0.8, 1.04), ("no", 3.44, 3.6)]
    assert found["segments"][0]["words"][1] == {"start": 0.24, "end": 0.64, "text": "café.", "probability": 0.5}


@pytest.mark.parametrize("seed", range(12))
def test_long_audio_loses_and_repeats_nothing(bundle, seed):
    random = np.random.default_rng(seed)
    # Few letters give many false matches in an overlap.
    letters, pauses = "abc" if seed % 2 else string.ascii_lowercase, [1, 1, 1, 2, 5, 40][: 3 + seed % 4]
    text = ""
    while len(text) < 190 + 97 * seed:
        text += "".join(random.choice(list(letters), random.integers(1, 9))) + " " * random.choice(pauses)
    audio = spoken(text + "   ")
    audio[audio == 0] = 1e-3  # Louder than silence, and still the blank.
    transcript = milrun.Transcriber(bundle).transcribe(audio, sample_rate=RATE, timestamps="word")
    assert transcript.text.split() == text.split()
    starts = [word.start for segment in transcript.segments for word in segment.words]
    expected = [(at + 1) * 0.08 for at, character in enumerate(text) if character != " " and (" " + text)[at] == " "]
    assert starts == pytest.approx(expected)


@pytest.mark.parametrize(
    ("middle", "probability", "text"),
    [("de fg hi", 0.9, "ab de fg hi xy"), ("de fg hi", 0.5, "ab xy"), ("d", 0.9, "ab xy")],
)
def test_a_sound_without_text_is_decoded_again_on_its_own(tmp_path, middle, probability, text):
    transcriber = milrun.Transcriber(write_bundle(tmp_path, deaf=range(50, 90), probability=probability))
    audio = spoken(("ab".ljust(60) + middle).ljust(120) + "xy ")
    audio[62 * FRAME : 72 * FRAME] += syllables(0.8) / 8
    got = transcriber.transcribe(audio, sample_rate=RATE, timestamps="word")
    assert got.text == text
    starts = {word.text: word.start for segment in got.segments for word in segment.words}
    assert starts.get("de", 4.88) == 4.88
    assert transcriber.transcribe(audio, sample_rate=RATE, reference_decoding=True).text == "ab xy"


@pytest.mark.parametrize(("said", "text"), [("uh", ""), ("six of us", "six of us")])
def test_an_unsure_word_on_its_own_is_dropped(tmp_path, said, text):
    transcriber = milrun.Transcriber(write_bundle(tmp_path, probability=0.3))
    assert transcriber.transcribe(spoken(said), sample_rate=RATE).text == text


def test_a_word_without_a_sound_is_dropped(bundle):
    transcriber, audio = milrun.Transcriber(bundle), spoken(" " * 20 + "a" + " " * 20)
    assert transcriber.transcribe(audio, sample_rate=RATE).text == "a"
    click = audio * (np.arange(len(audio)) % FRAME == 0)
    assert transcriber.transcribe(click, sample_rate=RATE).text == ""
    assert transcriber.transcribe(click, sample_rate=RATE, reference_decoding=True).text == "a"


def test_next_to_nothing(bundle):
    transcriber = milrun.Transcriber(bundle)
    for count in (0, 1, 100, 40 * RATE):
        transcript = transcriber.transcribe(np.zeros(count), sample_rate=RATE)
        assert (transcript.text, transcript.duration) == ("", pytest.approx(count / RATE, abs=1e-3))
    assert transcriber.transcribe(spoken("a")[: 2 * FRAME + 1], sample_rate=RATE, reference_decoding=True).text == "a"


def test_leaves_a_frame_after_ten_tokens(tmp_path):
    transcriber = milrun.Transcriber(write_bundle(tmp_path, duration=0))
    assert transcriber.transcribe(spoken("ab"), sample_rate=RATE).text == "a " * 9 + "a" + "b" * 10


def test_vocabularies(bundle, tmp_path):
    def transcribe(vocabulary):
        (tmp_path / "v.json").write_text(json.dumps(vocabulary))
        return milrun.Transcriber(bundle, tokenizer=tmp_path / "v.json").transcribe(spoken("ab"), sample_rate=RATE).text

    assert transcribe(dict(reversed(list(enumerate(PIECES))))) == transcribe([*PIECES, "<blank>"]) == "ab"
    with pytest.raises(milrun.ModelError, match=r"wrote token \d+, so .*v\.json, with 20 pieces, is not"):
        transcribe(PIECES[:20])
    with pytest.raises(milrun.ModelError, match=r"v\.json: has the key 'a'"):
        transcribe({"a": 0})


def test_missing_parts(tmp_path):
    write_bundle(tmp_path, parts=["JointDecision", "Decoder"])
    assert "has no Encoder.mlmodelc" in run(MILRUN, "transcribe", tmp_path, write_wav(tmp_path / "a.wav", []), status=1)
    (tmp_path / "parakeet_vocab.json").unlink()
    assert "has no parakeet_vocab.json" in run(MILRUN, "transcribe", tmp_path, tmp_path / "a.wav", status=1)


@pytest.mark.parametrize(
    "model_in_form", ["parakeet", pytest.param("parakeet-lut2", marks=pytest.mark.large)], indirect=True
)
def test_a_whole_encoder(model_in_form, recording, tmp_path):
    """Its weights are stand-ins. The joint picks the channel that is furthest above its mean."""
    encoder, speech = model_in_form, recording
    mel = np.pad(milrun.log_mel(speech[-5 * RATE :], "parakeet,bands=128", sample_rate=RATE), ((0, 0), (0, 1001)))
    outputs = milrun.Model(encoder, precision="fp32").predict({"mel": mel[None], "mel_length": [500]})
    channels = outputs["encoder"][0, :BLANK, :63]
    means = channels.mean(1, keepdims=True)
    expected = (channels - means).argmax(0).tolist()
    assert len(set(expected)) > 5

    choice = f"""
    tensor<fp32, [1, {BLANK}, 1]> channels = slice_by_size(x = encoder_step, begin = tensor<int32, [3]>([0, 0, 0]),
        size = tensor<int32, [3]>([1, {BLANK}, 1]));
    tensor<fp32, [1, {BLANK}, 1]> logits = sub(x = channels, y = tensor<fp32, [{BLANK}, 1]>({means.tolist()}));
    tensor<int32, [1, 1]> token_id = reduce_argmax(x = logits, axis = int32(1));"""
    write_bundle(tmp_path, width=outputs["encoder"].shape[1], choice=choice, parts=["Decoder", "JointDecision"])
    (tmp_path / "Encoder.mlmodelc").symlink_to(encoder)
    transcript = milrun.Transcriber(tmp_path, precision="fp32").transcribe(speech[-5 * RATE :], sample_rate=RATE)
    assert [token for segment in transcript.segments for token in segment.tokens] == expected
    assert milrun.Transcriber(tmp_path).transcribe(speech, sample_rate=RATE).segments[-1].end > 29
