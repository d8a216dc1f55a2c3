import json
import math

import numpy as np
import pytest

import milrun
from support import MILRUN, run, write_program
from whisper_bundles import level, scene, write_scripted_bundle, write_wav

RATE = 16000
STEP = 0.032

# The chance of speech is the step's last sample.
ECHO = """
func main<ios18>(tensor<fp32, [1, 576]> audio_input, tensor<fp32, [1, 128]> hidden_state,
        tensor<fp32, [1, 128]> cell_state) {
    tensor<fp32, [1, 1]> vad_output = gather(x = audio_input, indices = tensor<int32, [1]>([575]), axis = int32(1));
    tensor<fp32, [1, 128]> new_hidden_state = identity(x = hidden_state);
    tensor<fp32, [1, 128]> new_cell_state = identity(x = cell_state);
} -> (vad_output, new_hidden_state, new_cell_state);
"""


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    return write_program(tmp_path_factory.mktemp("echo"), ECHO)


@pytest.fixture(scope="module")
def clip(corpus):
    return corpus / "silero-256ms-v6.2.1/02_pyannote_sample.wav"


def steps(*runs):
    """Each run is a chance and a count of steps."""
    return np.concatenate([np.full(count * 512, chance, np.float32) for chance, count in runs])


@pytest.mark.parametrize(
    "model",
    [
        "silero-256ms-v6.2.1",
        "silero-32ms/silero-vad-unified-v6.0.0.mlmodelc",
        "silero-32ms-int8/unified_int8.mlpackage",
    ],
)
def test_finds_the_speech(corpus, clip, model):
    """The call in the clip starts after 6.7 s, and goes on to the end."""
    with clip.open("rb") as file:
        found = json.loads(run(MILRUN, "vad", corpus / model, "-", "--json", stdin=file))
    spans = [(segment["start"], segment["end"]) for segment in found["segments"]]
    assert 6.3 < spans[0][0] < 6.8
    assert spans[-1][1] == found["duration"] == 30
    assert all(0 < end - start <= 14 for start, end in spans)
    assert sum(end - start for start, end in spans) > 22
    detector = milrun.VoiceDetector(corpus / model)
    assert detector.detect(clip).segments == spans
    noise = np.random.default_rng(0).normal(0, 0.02, 3 * RATE)
    for nothing in ([], [0.5], np.zeros(RATE), noise):
        assert detector.detect(nothing, sample_rate=RATE).segments == []


def test_probabilities_are_those_of_core_ml(corpus, clip):
    recorded = [chunk["probability"] for chunk in json.loads(clip.with_suffix(".json").read_text())["chunks"]]
    found = json.loads(run(MILRUN, "vad", clip.parent, clip, "--json", "--probabilities"))
    assert found["step"] == 0.256
    differences = np.abs(np.subtract(found["probabilities"], recorded))
    assert differences.mean() < 0.001
    assert differences.max() < 0.03


@pytest.mark.parametrize(
    ("runs", "options", "expected"),
    [
        ([(0, 10), (1, 10), (0, 40), (1, 10)], {}, [(10, 20), (60, 70)]),
        ([(1, 10), (0, 20), (1, 10), (0, 5)], {}, [(0, 40)]),
        ([(1, 10), (0, 20), (1, 10)], {"min_silence": 0.5}, [(0, 10), (30, 40)]),
        ([(0.4, 10), (0.6, 10), (0.4, 40), (0.3, 40)], {}, [(10, 60)]),
        ([(0.6, 10), (0.9, 10)], {"threshold": 0.8}, [(10, 20)]),
        ([(1, 4), (0, 40), (1, 5), (0, 40)], {}, [(44, 49)]),
        ([(1, 2), (0, 3), (1, 8), (0, 2), (1, 8)], {"min_silence": 0, "padding": 2 * STEP}, [(3, 14), (14, 23)]),
        ([(1, 70), (0.6, 1), (1, 60)], {"max_speech": 100.5 * STEP}, [(0, 70), (70, 131)]),
        ([(1, 3), (0.9, 1), (1, 1)], {"max_speech": 4.5 * STEP}, [(0, 3), (3, 5)]),
        ([(1, 90), (0, 15), (1, 20)], {"max_speech": 100.5 * STEP}, [(0, 90), (90, 125)]),
        ([(1, 500)], {"max_speech": math.inf}, [(0, 500)]),
    ],
)
def test_segments(echo, runs, options, expected):
    found = milrun.VoiceDetector(echo).detect(steps(*runs), sample_rate=RATE, **{"padding": 0} | options)
    np.testing.assert_allclose(found.segments, np.array(expected) * STEP)


def test_command(echo, tmp_path):
    write_wav(tmp_path / "a.wav", steps((0, 10), (1, 10), (0, 40)))
    write_wav(tmp_path / "quiet.wav", steps((0, 10)))
    (tmp_path / "empty.wav").touch()
    assert run(MILRUN, "vad", echo, "a.wav", cwd=tmp_path) == "0.220\t0.740\n"
    assert run(MILRUN, "vad", echo, "quiet.wav", cwd=tmp_path) == "note: quiet.wav: no speech in 0.32 s of audio\n"
    assert "empty.wav: is empty" in run(MILRUN, "vad", echo, ".", "--json", "-o", "out", cwd=tmp_path, status=1)
    assert json.loads((tmp_path / "out/a.wav.json").read_text())["segments"] == [{"start": 0.22, "end": 0.74}]
    for option in ("--threshold=0", "--threshold=nan", "--padding=-1", "--max-speech=0.2", "--probabilities"):
        run(MILRUN, "vad", echo, "a.wav", option, cwd=tmp_path, status=2)


def test_a_folder_of_videos(echo, tmp_path):
    recording = write_wav(tmp_path / "a.wav", steps((0.9, 20)))
    names = ["a.AVI", "a.m4v", "a.mts", "a.ts", "a.wmv"]
    for name in names:
        (tmp_path / name).write_bytes(recording.read_bytes())
    (tmp_path / "player.ts").write_text("export const volume = 1;\n")
    found = [json.loads(line)["file"] for line in run(MILRUN, "vad", echo, tmp_path, "--json").splitlines()]
    assert sorted(found) == [str(tmp_path / name) for name in sorted([*names, "a.wav"])]


def test_a_folder_in_brackets(echo, tmp_path):
    (tmp_path / "[a,b]").mkdir()
    write_wav(tmp_path / "[a,b]/a.wav", steps((0, 10), (1, 10), (0, 40)))
    assert run(MILRUN, "vad", echo, "[a,b]", cwd=tmp_path) == "0.220\t0.740\n"


@pytest.mark.usefixtures("extended_attributes")
def test_a_transcript_is_not_replaced(echo, tmp_path):
    bundle = write_scripted_bundle(tmp_path / "bundle", scene(0.0, "One.", 1.0))
    arguments = write_wav(tmp_path / "a.wav", level(1, 2)), "-o", tmp_path / "out"
    run(MILRUN, "transcribe", bundle, *arguments)
    assert "holds a result of 'milrun transcribe'" in run(MILRUN, "vad", echo, *arguments, status=1)
    assert (tmp_path / "out/a.wav.txt").read_text() == "One.\n"
    run(MILRUN, "vad", echo, *arguments, "--overwrite")
    assert (tmp_path / "out/a.wav.txt").read_text() == ""


def test_other_models(small_model):
    with pytest.raises(milrun.ModelError, match="not a whole Silero model: it has no input 'audio_input'"):
        milrun.VoiceDetector(small_model("conformer").path.parent)


def test_another_function(tmp_path):
    negated = ECHO.replace("main", "negated").replace("gather(x = audio_input", "gather(x = opposite")
    negated = negated.replace("{\n", "{ tensor<fp32, [1, 576]> opposite = sub(x = fp32(1), y = audio_input);\n", 1)
    detector = milrun.VoiceDetector(write_program(tmp_path, ECHO + negated), function="negated")
    found = detector.detect(steps((0, 10), (1, 40)), sample_rate=RATE, padding=0)
    np.testing.assert_allclose(found.segments, [(0, 10 * STEP)])
