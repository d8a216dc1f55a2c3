"""Qwen3-ASR's pieces, languages and errors, on bundles that say what a test tells them to."""

import json

import numpy as np
import pytest

import milrun
from support import MILRUN, run, write_program
from whisper_bundles import write_tokenizer, write_wav

RATE = 16000
SPECIALS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|audio_start|>", "<|audio_end|>", "<asr_text>"]
SIZE = 256 + len(SPECIALS)
END, TEXT_START = 258, 261

ENCODER = """
func main<ios18>(tensor<fp32, [1, 128, 3000]> mel, tensor<int32, [1]> mel_length) {{
    tensor<fp32, [1, 384000]> flat = reshape(x = mel, shape = tensor<int32, [2]>([1, 384000]));
    tensor<fp32, [1, 399360]> padded = pad(x = flat, pad = tensor<int32, [2]>([0, 15360]));
    tensor<fp32, [1, 390, 1024]> audio_embeddings = reshape(x = padded, shape = tensor<int32, [3]>([1, 390, 1024]));
    tensor<int32, [1]> output_length = gather(x = tensor<int32, [3001]>({lengths}), indices = mel_length);
}} -> (audio_embeddings, output_length);"""
EMBEDDING = """
func main<ios18>(tensor<int32, [1, 1]> token_id) {{
    tensor<fp32, [1, 1]> id = cast(x = token_id, dtype = string("fp32"));
    tensor<fp32, [1, 1, 1024]> angles = mul(x = id, y = tensor<fp32, [1, 1, 1024]>([[{frequencies}]]));
    tensor<fp32, [1, 1, 1024]> embedding = cos(x = angles);
}} -> (embedding);"""
PART = """
func main<ios18>(tensor<fp32, [1, 128, 1024]> input_embeds, tensor<int32, [128]> positions,
        tensor<fp32, [1, 1, 128, 1024]> attention_mask, state<tensor<fp16, [1]>> calls) {{
    tensor<fp16, [1]> before = read_state(input = calls);
    {body}
}} -> ({output});"""
PASS_ON = "tensor<fp32, [1, 128, 1024]> hidden_state = identity(x = input_embeds);"
# A call with a single token, which has a spare row before it, moves on to the next token of the script.
SCRIPTED = """
    tensor<int32, [1]> other = gather(x = positions, indices = tensor<int32, [1]>([126]));
    tensor<bool, [1]> is_step = greater(x = other, y = int32(896));
    tensor<fp16, [1]> step = cast(x = is_step, dtype = string("fp16"));
    tensor<fp16, [1]> after = add(x = before, y = step);
    write_state(data = after, input = calls);
    tensor<int32, [1]> index = cast(x = after, dtype = string("int32"));
    tensor<int32, [1]> token = gather(x = tensor<int32, [{count}]>({script}), indices = index);
    tensor<int32, [1, {size}]> logits = one_hot(indices = token, one_hot_vector_size = int32({size}));"""
FREQUENCIES = np.linspace(0.1, 3, 1024).round(3)


def write_bundle(folder, second, first=PASS_ON):
    lengths = [frames // 100 * 13 + (frames % 100 + 7) // 8 for frames in range(3001)]
    programs = {
        "encoder": ENCODER.format(lengths=lengths),
        "embedding": EMBEDDING.format(frequencies=FREQUENCIES.tolist()),
        "decoder_part1": first and PART.format(body=first, output="hidden_state"),
        "decoder_part2": PART.format(body=second, output="logits"),
    }
    for name, program in programs.items():
        if program:
            (folder / f"{name}.mlmodelc").mkdir(parents=True)
            write_program(folder / f"{name}.mlmodelc", program)
    write_tokenizer(folder)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokenizer["added_tokens"] = [
        added | {"content": token} for added, token in zip(tokenizer["added_tokens"], SPECIALS, strict=False)
    ]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


def saying(folder, text):
    """'|' stands for <asr_text>."""
    script = [TEXT_START if byte == ord("|") else byte for byte in text.encode()] + [END]
    return write_bundle(folder, SCRIPTED.format(script=script, count=len(script), size=SIZE))


def noise(seconds):
    return np.random.default_rng(0).uniform(-0.3, 0.3, round(seconds * RATE))


@pytest.mark.parametrize(
    ("says", "language", "text", "found_language"),
    [
        ("language German|Grüß dich.", None, "Grüß dich.", "de"),
        ("language None|", None, "", None),
        ("No header.", None, "No header.", None),
        ("Bonjour.", "fr", "Bonjour.", "fr"),
        ("|So" + "o" * 30 + " " + "la " * 25 + "ha " * 3, None, "So la ha ha ha", None),
    ],
)
def test_replies(tmp_path, says, language, text, found_language):
    transcript = milrun.Transcriber(saying(tmp_path, says)).transcribe(noise(0.01), sample_rate=RATE, language=language)
    assert (transcript.text, transcript.language) == (text, found_language)


@pytest.mark.parametrize(
    ("says", "text"), [("language English|Hi.", "Hi. Hi. Hi."), ("language Chinese|好。", "好。" * 3)]
)
def test_cuts_at_quiet_points(tmp_path, says, text):
    audio = noise(70)
    for start in (10, 27, 31, 53.5):  # The first is too early for a cut, and the third too late.
        audio[round(start * RATE) : round((start + 0.1) * RATE)] = 0
    clip = write_wav(tmp_path / "a.wav", audio)
    found = json.loads(run(MILRUN, "transcribe", saying(tmp_path, says), clip, "--json"))
    assert found["text"] == text
    assert [(segment["start"], segment["end"]) for segment in found["segments"]] == [(0, 27), (27, 53.5), (53.5, 70)]


def test_silence_and_a_whole_piece(tmp_path):
    transcriber = milrun.Transcriber(saying(tmp_path, "Hi."))
    for audio, text in ([], ""), (np.zeros(40 * RATE), ""), (noise(30), "Hi."):
        assert transcriber.transcribe(audio, sample_rate=RATE).text == text


def test_a_text_that_does_not_end_is_split_and_marked(tmp_path):
    transcriber = milrun.Transcriber(saying(tmp_path, "no " * 200))
    audio = noise(9)
    audio[3 * RATE : 4 * RATE] = audio[6 * RATE : 7 * RATE] = 0
    # The prompt leaves room for about 300 tokens.
    transcript = transcriber.transcribe(audio, sample_rate=RATE, prompt="x" * 330)
    assert [(segment.start, segment.end) for segment in transcript.segments] == [(0, 3), (3, 6), (6, 9)]
    assert all(segment.text.startswith("no ") and segment.text.endswith("[…]") for segment in transcript.segments)
    assert len(transcript.text) < 30


@pytest.mark.parametrize(("seconds", "count"), [(4, 1), (10, 25)])
def test_repeats_stay_if_there_was_time_to_say_them(tmp_path, seconds, count):
    transcript = milrun.Transcriber(saying(tmp_path, "no " * 25)).transcribe(noise(seconds), sample_rate=RATE)
    assert transcript.text.split() == ["no"] * count


def test_errors(tmp_path):
    transcriber = milrun.Transcriber(saying(tmp_path, "Hi."))
    for options, message in [
        ({"prompt": "x" * 70000}, "at most 65536 bytes"),
        ({"prompt": "x" * 400}, "the prompt is 52 tokens too long"),
        ({"language": "Welsh"}, "does not know the language"),
        ({"timestamps": "word"}, "does not offer word timestamps"),
    ]:
        with pytest.raises(milrun.InputError, match=message):
            transcriber.transcribe(noise(1), sample_rate=RATE, **options)
    # An older export, which hears its padding.
    program = tmp_path / "encoder.mlmodelc/model.mil"
    program.write_text(program.read_text().replace("mel_length", "other"))
    with pytest.raises(milrun.ModelError, match="has no input 'mel_length'"):
        milrun.Transcriber(tmp_path)
    write_tokenizer(tmp_path)
    with pytest.raises(milrun.ModelError, match=r"tokenizer\.json has no token <\|im_start\|>"):
        milrun.Transcriber(tmp_path)


@pytest.mark.parametrize(
    "model_in_form", ["qwen", pytest.param("qwen3-asr-decoder", marks=pytest.mark.large)], indirect=True
)
def test_a_whole_decoder(model_in_form, recording, tmp_path):
    """On stand-in weights, against whole calls that are made by hand and skip nothing."""
    speech = recording[-10 * RATE :]
    before = [257, *b"system\n", END, *b"\n", 257, *b"user\n", 259]
    after = [260, END, *b"\n", 257, *b"assistant\n"]
    last = len(before) + 130 + len(after) + 7
    # The logits of the letters are the last row's first channels, until the end wins at a position.
    head = f"""
    tensor<fp32, [1, 1, 26]> letters = slice_by_size(x = input_embeds, begin = tensor<int32, [3]>([0, 127, 0]),
        size = tensor<int32, [3]>([1, 1, 26]));
    tensor<fp32, [1, 1, {SIZE}]> all = pad(x = letters, pad = tensor<int32, [2]>([97, {SIZE - 123}]),
        constant_val = fp32(-1e6));
    tensor<int32, [1]> position = gather(x = positions, indices = tensor<int32, [1]>([127]));
    tensor<bool, [1]> is_done = greater_equal(x = position, y = int32({last}));
    tensor<fp32, [1, 1, {SIZE}]> logits = select(cond = is_done, b = all,
        a = tensor<fp32, [{SIZE}]>({np.eye(SIZE)[END].tolist()}));"""
    write_bundle(tmp_path, head, first=None)
    (tmp_path / "decoder_part1.mlmodelc").symlink_to(model_in_form)
    text = milrun.Transcriber(tmp_path, precision="fp32").transcribe(speech, sample_rate=RATE).text

    model = milrun.Model(tmp_path / "decoder_part1.mlmodelc", precision="fp32")
    state, size = model.make_state(), 0

    def extend(rows):
        nonlocal size
        spare = 128 - len(rows)
        positions = np.r_[897 + np.arange(spare), size + np.arange(len(rows))]
        mask = np.where((np.arange(1024) <= positions[:, None]) & (positions[:, None] < 897), 0, -1e4)
        inputs = {"input_embeds": np.pad(rows, ((spare, 0), (0, 0)))[None], "attention_mask": mask[None, None]}
        size += len(rows)
        return 97 + model.predict(inputs | {"positions": positions}, state)["hidden_state"][0, -1, :26].argmax()

    def embed(tokens):
        return np.cos(np.float32(tokens)[:, None] * np.float32(FREQUENCIES))

    mel = np.pad(milrun.log_mel(speech, "whisper,bands=128", sample_rate=RATE), ((0, 0), (0, 2000)))
    rows = np.concatenate([embed(before), mel.ravel()[: 130 * 1024].reshape(130, 1024), embed(after)])
    extend(rows[:128])
    expected = [extend(rows[128:])]
    while size < last:
        expected.append(extend(embed(expected[-1:])))
    assert text == bytes(expected).decode()
    assert len(set(text)) > 1
