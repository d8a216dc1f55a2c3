"""Pipelines on folders whose models or settings are not what their kind has."""

import json

import pytest

import test_parakeet as parakeet
import test_qwen as qwen
import whisper_bundles as whisper
from support import MILRUN, run, write_program
from test_vad import ECHO
from text_models import write_encoder
from toy_language_model import continuation, write_model

LOGITS = (
    "tensor<int32, [1, 262]> logits = one_hot(indices = tensor<int32, [1]>([258]), one_hot_vector_size = int32(262));"
)


@pytest.fixture
def audio(tmp_path):
    whisper.write_wav(path := tmp_path / "a.wav", qwen.noise(1))
    return path


def edit(part, changes):
    text = (part / "model.mil").read_text()
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    (part / "model.mil").write_text(text)


def refusal(*command):
    return run(MILRUN, *command, "--max-memory=256M", status=1)


def small_qwen(folder, slots, logits=LOGITS):
    """It hears one second, and takes one token at a time."""
    qwen.saying(folder, "Hi.")
    sizes = {"[1, 128, 3000]": "[1, 128, 100]", "384000": "12800", "399360": "13312", "15360": "512", "390": "13"}
    edit(folder / "encoder.mlmodelc", sizes)
    inputs = f"""tensor<fp32, [1, 1, 1024]> input_embeds, tensor<int32, [1]> positions,
        tensor<fp32, [1, 1, 1, {slots}]> attention_mask, state<tensor<fp16, [1]>> cache"""
    passed = "tensor<fp32, [1, 1, 1024]> hidden_state = identity(x = input_embeds);"
    for part, body, output in (1, passed, "hidden_state"), (2, logits, "logits"):
        write_program(
            folder / f"decoder_part{part}.mlmodelc", f"func main<ios18>({inputs}) {{ {body} }} -> ({output});"
        )
    return folder


def test_a_qwen_cache_without_room_for_the_language(tmp_path, audio):
    run(MILRUN, "transcribe", small_qwen(tmp_path, 45), audio)
    assert "no room to name the language" in refusal("transcribe", tmp_path, audio, "--language=Portuguese")


def test_a_qwen_encoder_that_gives_one_number(tmp_path, audio):
    small_qwen(tmp_path, 100)
    scalar = "fp32 audio_embeddings = reduce_sum(x = padded); tensor<fp32, [1, 13, 1024]> unused ="
    edit(tmp_path / "encoder.mlmodelc", {"tensor<fp32, [1, 13, 1024]> audio_embeddings =": scalar})
    assert "embeddings of 1 elements" in refusal("transcribe", tmp_path, audio)


def test_infinite_logits(tmp_path, audio):
    logits = "tensor<fp32, [1, 262]> logits = fill(shape = tensor<int32, [2]>([1, 262]), value = fp32(inf));"
    assert "has a NaN or an infinity" in refusal("transcribe", small_qwen(tmp_path, 100, logits), audio)


@pytest.mark.parametrize("lengths", [[100] * 3 + [0] * 61, [0] * 64], ids=["changing", "empty"])
def test_an_alignment_without_one_value_a_frame(tmp_path, audio, lengths):
    whisper.write_scripted_bundle(tmp_path, whisper.scene(0.0, " hello there", 1.0), alignment="unused")
    ending = "} -> (logits, key_cache_updates, value_cache_updates, "
    alignment = f"""tensor<int32, [1]> length = gather(x = tensor<int32, [64]>({lengths}), indices = cache_length);
        tensor<fp32, [?]> alignment_heads_weights = fill(shape = length, value = fp32(1));"""
    edit(tmp_path / "TextDecoder.mlmodelc", {f"{ending}unused": f"{alignment}{ending}alignment_heads_weights"})
    whisper.write_wav(audio, whisper.level(1, 1.5))
    assert "TextDecoder's alignment has" in refusal("transcribe", tmp_path, audio, "--timestamps=word")


def test_a_negative_length(tmp_path, audio):
    parakeet.write_bundle(tmp_path)
    edit(tmp_path / "Preprocessor.mlmodelc", {"y = int32(160)": "y = int32(-160)"})
    assert "which is no length" in refusal("transcribe", tmp_path, audio)


def test_an_infinite_probability(tmp_path, audio):
    ending = "tensor<fp32, [1, 1]> vad_output = add(x = heard, y = fp32(-inf)); } ->"
    model = write_program(tmp_path, ECHO.replace("vad_output =", "heard =").replace("} ->", ending))
    assert "gave no probability" in refusal("vad", model, audio)


def test_the_window_of_a_model_must_fit_in_memory(tmp_path, audio):
    for name in "qwen", "parakeet", "vad.mlmodelc":
        (tmp_path / name).mkdir()
    small_qwen(tmp_path / "qwen", 500_000_000)
    parakeet.write_bundle(tmp_path / "parakeet", parts=["Encoder", "Decoder", "JointDecision"])
    edit(tmp_path / "parakeet/Encoder.mlmodelc", {"1501": "3200001"})
    write_program(tmp_path / "vad.mlmodelc", ECHO.replace("576", str(64 + 512_000_000)))
    for command, name in ("transcribe", "qwen"), ("transcribe", "parakeet"), ("vad", "vad.mlmodelc"):
        assert "the limit is 256 MB" in refusal(command, tmp_path / name, audio)


def test_no_output_replaces_a_recording(tmp_path, audio):
    before = audio.read_bytes()
    (tmp_path / "list.jsonl").write_text(json.dumps({"path": "a.wav\0x"}))
    command = ["vad", write_program(tmp_path, ECHO), "-i", tmp_path / "list.jsonl", "-o", tmp_path, "--overwrite"]
    assert "the path has a NUL" in refusal(*command)
    embedder = "func main<ios18>(tensor<fp32, [1, 16000]> x) { tensor<fp32, [1, 16000]> y = abs(x = x); } -> (y);"
    command = ["embed", write_program(tmp_path, embedder), audio, "-o", audio, "--format=text", "--front-end=samples"]
    assert "would replace the input" in refusal(*command)
    assert audio.read_bytes() == before


def test_an_end_token_past_32_bits_ends_nothing(tmp_path):
    text = continuation("hi", 6)
    write_model(tmp_path)
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [2**32 + ord(text[2])]}))
    assert text in run(MILRUN, "generate", tmp_path, "hi", "--max-tokens=6")


@pytest.mark.parametrize("config", [{"vocab_size": "x"}, {"id2label": [1]}])
def test_a_bad_setting_names_its_file(tmp_path, config):
    write_encoder(tmp_path, **config)
    assert f"config.json: '{next(iter(config))}' holds" in refusal("classify", tmp_path, "good")


def test_a_negative_limit_is_none(tmp_path):
    write_encoder(tmp_path)
    expected = run(MILRUN, "classify", tmp_path, "good")
    (tmp_path / "config.json").write_text(json.dumps({"vocab_size": -1, "max_position_embeddings": -1}))
    assert run(MILRUN, "classify", tmp_path, "good") == expected
