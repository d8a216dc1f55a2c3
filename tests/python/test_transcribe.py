"""`milrun transcribe` and `milrun.Transcriber`, whatever the family."""

import io
import json
import shutil
import signal
from contextlib import closing

import numpy as np
import pytest

import milrun
from mock_hub import MockHub
from support import MILRUN, run
from whisper_bundles import RATE, level, scene, write_scripted_bundle, write_wav

SRT = "1\n00:00:00,200 --> 00:00:00,800\nOne.\n\n2\n00:00:01,000 --> 00:00:01,500\nTwo.\n\n"
VTT = "WEBVTT\n\n00:00:00.200 --> 00:00:00.800\nOne.\n\n00:00:01.000 --> 00:00:01.500\nTwo.\n\n"


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    scenes = scene(0.2, " One.", 0.8, 1.0, " Two.", 1.5), scene(0.0, " Drei.", 1.0, language="de")
    return write_scripted_bundle(tmp_path_factory.mktemp("bundles") / "scripted", *scenes)


@pytest.fixture
def wav(tmp_path):
    return write_wav(tmp_path / "one.wav", level(1, 2))


@pytest.mark.parametrize(("name", "expected"), [("text", "One. Two.\n"), ("srt", SRT), ("vtt", VTT)])
def test_formats(bundle, wav, name, expected):
    assert run(MILRUN, "transcribe", bundle, wav, "--format", name) == expected


def test_json_of_standard_input(bundle, wav):
    with wav.open("rb") as file:
        result = json.loads(run(MILRUN, "transcribe", bundle, "-", "--json", "--timestamps", "word", stdin=file))
    first, _ = result.pop("segments")
    assert result == {"file": "-", "text": "One. Two.", "language": "en", "duration": 2}
    assert first["tokens"] == list(b" One.")
    assert first["words"] == [{"start": 0.2, "end": 1, "text": "One.", "probability": 1}]


def test_cues_cannot_be_broken():
    text = "a\n\n2\r\n00:00:05,000 --> 00:00:06,000\u2028<b>{\\an8}&\0"
    segments = milrun.Segment(3600, 3600, text), milrun.Segment(3600, 3601, " \n"), milrun.Segment(3600, 360000, "b")
    transcript = milrun.Transcript("", None, 0, segments)
    assert transcript.to_srt() == (
        "1\n01:00:00,000 --> 01:00:00,001\na 2 00:00:05,000 --\u203a 00:00:06,000 \u2039b\u203a\uff5b\\an8\uff5d&\n\n"
        "2\n01:00:00,001 --> 100:00:00,000\nb\n\n"
    )
    assert transcript.to_vtt().splitlines()[3:5] == ["a 2 00:00:05,000 --&gt; 00:00:06,000 &lt;b&gt;{\\an8}&amp;", ""]


def test_a_batch_goes_on_past_bad_audio(bundle, wav, tmp_path):
    (folder := tmp_path / "in/deep").mkdir(parents=True)
    shutil.copy(wav, folder.parent)
    write_wav(folder / "two.wav", level(2, 1))
    write_wav(folder / "empty.wav", [])
    (folder / "cut.wav").write_bytes(wav.read_bytes()[:9000])
    command = [MILRUN, "transcribe", bundle, folder.parent, "-o", tmp_path / "out", "--format", "text,srt", "--jobs", 2]
    messages = run(*command, status=1)
    assert "cut.wav" in messages
    assert "empty.wav: no speech in 0.00 s of audio" in messages
    written = {str(file.relative_to(tmp_path / "out")): file.read_text() for file in tmp_path.glob("out/**/*.wav.*")}
    assert written == {
        "one.wav.txt": "One. Two.\n",
        "one.wav.srt": SRT,
        "deep/two.wav.txt": "Drei.\n",
        "deep/two.wav.srt": "1\n00:00:00,000 --> 00:00:01,000\nDrei.\n\n",
        "deep/empty.wav.txt": "\n",
        "deep/empty.wav.srt": "",
    }
    assert "skipped 3 of 4" in run(*command, status=1)


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--format", "text,srt"], 2, "several formats need -o DIR"),
        (["--format", "pdf"], 2, "pdf"),
        (["--language", "xx"], 1, "does not know the language 'xx'"),
        (["--prompt", "\udcff"], 1, "the prompt: the text is not valid UTF-8: byte 1"),
    ],
)
def test_bad_options(bundle, wav, options, status, message):
    assert message in run(MILRUN, "transcribe", bundle, wav, *options, status=status)


def test_folders_that_are_no_bundle(bundle, wav, tmp_path):
    def error(folder):
        return run(MILRUN, "transcribe", folder, wav, status=1)

    assert "is not a speech bundle" in error(tmp_path)
    assert "name one of them: 'scripted'" in error(bundle.parent)
    assert "name the folder that holds it" in error(bundle / "TextDecoder.mlmodelc")
    broken = shutil.copytree(bundle, tmp_path / "broken")
    shutil.rmtree(broken / "TextDecoder.mlmodelc")
    assert "has no TextDecoder.mlmodelc" in error(broken)
    shutil.copytree(broken / "AudioEncoder.mlmodelc", broken / "TextDecoder.mlmodelc")
    assert "TextDecoder.mlmodelc has no input 'input_ids'" in error(broken)


def test_only_the_needed_parts_of_a_hub_bundle_are_fetched(bundle, wav, tmp_path):
    needed = {f"tiny/{file.relative_to(bundle)}": file.read_bytes() for file in bundle.rglob("*") if file.is_file()}
    with closing(MockHub()) as hub:
        hub.commit(needed | {"tiny/TextDecoderContextPrefill.mlmodelc/model.mil": b"", "base/tokenizer.json": b""})
        env = {"HF_ENDPOINT": hub.api.url, "HF_HUB_CACHE": str(tmp_path / "cache"), "no_proxy": "*"}
        assert run(MILRUN, "transcribe", "hf:owner/repo/tiny", wav, env=env).endswith("One. Two.\n")
        assert hub.downloads() == sorted(needed)
        assert "name one of them: 'tiny'" in run(MILRUN, "transcribe", "hf:owner/repo", wav, env=env, status=1)


def test_python_takes_paths_bytes_and_arrays(bundle, wav):
    transcriber = milrun.Transcriber(bundle)
    assert (transcriber.family, transcriber.languages) == ("WhisperKit", ["de", "en", "ja"])
    expected = transcriber.transcribe(wav)
    assert (expected.text, expected.to_srt(), expected.to_vtt()) == ("One. Two.", SRT, VTT)
    for audio in (str(wav), wav.read_bytes(), io.BytesIO(wav.read_bytes())):
        assert transcriber.transcribe(audio) == expected
    stereo = np.stack([level(0, 2), level(2, 2)])
    integers = (level(1, 2) * 32768).astype(np.int16), np.round(128 + level(1, 2) * 128).astype(np.uint8)
    for samples in (stereo, stereo.T, level(1, 2).tolist(), *integers):
        assert transcriber.transcribe(samples, sample_rate=RATE) == expected
    assert transcriber.transcribe(level(1, 2), sample_rate=4 * RATE).duration == 0.5


@pytest.mark.parametrize(
    ("audio", "rate", "message"),
    [
        ([0.5], None, "need their sample_rate"),
        ("one.wav", RATE, "a file states its own"),
        ([1, 2], RATE, "the samples are int64"),
        (np.zeros((80, 3000)), RATE, r"shape \[80, 3000\]"),
        ([float("nan")] * RATE, RATE, "finite|NaN"),
    ],
)
def test_python_refuses_doubtful_samples(bundle, audio, rate, message):
    with pytest.raises(milrun.InputError, match=message):
        milrun.Transcriber(bundle).transcribe(audio, sample_rate=rate)


def test_a_signal_stops_python(tmp_path):
    # Each window moves on by one frame, so that this would take minutes.
    creeping = milrun.Transcriber(write_scripted_bundle(tmp_path, scene(0.0, "a", 0.02, 0.02)))
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    samples = level(1, 600)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    try:
        with pytest.raises(KeyboardInterrupt):
            creeping.transcribe(samples, sample_rate=RATE // 4)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
