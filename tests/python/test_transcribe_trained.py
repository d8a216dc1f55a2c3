"""Trained whisper-tiny in the WhisperKit layout, against OpenAI's own PyTorch code. Run with -s to see the figures."""

import numpy as np
import pytest

import milrun
from scripts.trained import speech

pytestmark = pytest.mark.trained


@pytest.fixture(scope="module")
def bundle(converted):
    return converted("whisper-tiny")


@pytest.fixture(scope="module")
def transcriber(bundle):
    return milrun.Transcriber(bundle)


@pytest.fixture(scope="module")
def clips(corpus):
    conversation = speech.decode((corpus / "silero-256ms-v6.2.1/02_pyannote_sample.wav").read_bytes())
    return {
        "conversation": conversation,
        "english": speech.speak(speech.SENTENCES[:3]),
        "german": speech.speak(["Guten Morgen. Ich habe heute keine Zeit.", "Das Wetter ist sehr schön."], "de"),
        "long": np.concatenate([speech.speak(speech.SENTENCES), conversation]),
    }


@pytest.fixture(scope="module")
def upstream():
    """OpenAI's `transcribe`. As in WhisperKit, each window has its own spectrogram, and no text carries over."""
    import importlib

    import whisper

    from scripts.trained.whisper import load_upstream

    class Spectrogram:
        def __init__(self, audio, bands, padding):
            self.audio, self.shape = audio, (bands, (len(audio) + padding) // 160)

        def __getitem__(self, index):
            return whisper.log_mel_spectrogram(whisper.pad_or_trim(self.audio[index[1].start * 160 :]))

    module = importlib.import_module("whisper.transcribe")

    def transcribe(audio, language=None, name="whisper-tiny", **options):
        model = load_upstream(f"openai/{name}")
        if language is None:
            _, odds = model.detect_language(whisper.log_mel_spectrogram(whisper.pad_or_trim(audio)))
            language = max(odds, key=odds.get)
        options |= {"condition_on_previous_text": False, "carry_initial_prompt": True, "fp16": False}
        return module.transcribe(model, audio, language=language, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "log_mel_spectrogram", Spectrogram)
        yield transcribe


def assert_same(got, expected):
    assert (got.language, got.text) == (expected["language"], expected["text"].strip())
    for segment, reference in zip(got.segments, expected["segments"], strict=True):
        assert list(segment.tokens) == [token for token in reference["tokens"] if token < 50257]
        assert segment.start == pytest.approx(reference["start"], abs=0.011)
        assert segment.end == pytest.approx(min(reference["end"], got.duration), abs=0.011)
        for score in ("avg_logprob", "no_speech_prob", "compression_ratio"):
            assert getattr(segment, score) == pytest.approx(reference[score], abs=0.02)


@pytest.mark.parametrize(
    ("clip", "ours", "theirs"),
    [
        ("conversation", {}, {}),
        ("conversation", {"timestamps": "none"}, {"without_timestamps": True}),
        ("conversation", {"prompt": "Diane calls Sheila."}, {"initial_prompt": "Diane calls Sheila."}),
        ("english", {}, {}),
        ("german", {}, {}),
        ("german", {"language": "German", "translate": True}, {"language": "de", "task": "translate"}),
        ("long", {}, {}),
    ],
)
def test_same_answers_as_pytorch(transcriber, upstream, clips, clip, ours, theirs):
    got = transcriber.transcribe(clips[clip], sample_rate=16000, temperature=0, **ours)
    expected = upstream(clips[clip], temperature=0, **theirs)
    print(f"{clip} {ours}: {got.language}, {got.text}")
    assert_same(got, expected)


def test_the_model_for_english_alone(converted, upstream, clips):
    transcriber = milrun.Transcriber(converted("whisper-tiny.en"))
    got = transcriber.transcribe(clips["conversation"], sample_rate=16000, temperature=0)
    assert_same(got, upstream(clips["conversation"], "en", "whisper-tiny.en", temperature=0))
    assert transcriber.languages == ["en"]
    with pytest.raises(milrun.InputError, match="does not offer translation"):
        transcriber.transcribe([], sample_rate=16000, translate=True)


@pytest.mark.parametrize("clip", ["conversation", "english"])
def test_word_times_are_near_upstream(transcriber, upstream, clips, clip):
    """They cannot be equal: upstream scales each head's attention, and a bundle gives only the mean of the heads."""
    got = transcriber.transcribe(clips[clip], sample_rate=16000, timestamps="word")
    words = [word for segment in got.segments for word in segment.words]
    expected = [
        word for segment in upstream(clips[clip], word_timestamps=True)["segments"] for word in segment["words"]
    ]
    assert [word.text for word in words] == [word["word"].strip() for word in expected]
    gaps = np.abs([(a.start - b["start"], a.end - b["end"]) for a, b in zip(words, expected, strict=True)])
    print(f"{clip}: {len(words)} words, median {np.median(gaps):.3f} s apart, {np.mean(gaps <= 0.1):.0%} within 0.1 s")
    assert np.median(gaps) <= 0.04
    assert np.mean(gaps <= 0.2) >= 0.85


def test_the_published_spectrogram_gives_the_same_text(bundle, transcriber, corpus, clips, tmp_path):
    """As in the published bundles, the tokenizer is not there, and is fetched."""
    for part in bundle.iterdir():
        if part.name not in ("MelSpectrogram.mlpackage", "tokenizer.json"):
            (tmp_path / part.name).symlink_to(part)
    (tmp_path / "MelSpectrogram.mlmodelc").symlink_to(corpus / "whisper-tiny-mel/MelSpectrogram.mlmodelc")
    ours, theirs = (
        one.transcribe(clips["conversation"], sample_rate=16000) for one in (transcriber, milrun.Transcriber(tmp_path))
    )
    assert "This is Diane in New Jersey." in theirs.text == ours.text


def test_speech_after_a_long_silence_keeps_its_language_and_time(transcriber, clips):
    got = transcriber.transcribe(np.concatenate([np.zeros(16000 * 60), clips["german"]]), sample_rate=16000)
    assert got.language == "de"
    assert 60 <= got.segments[0].start <= 61


def test_faint_noise_has_no_text_and_one_word_has(transcriber, clips):
    noise = np.random.default_rng(0).uniform(-0.0005, 0.0005, 160000)
    for quiet in (noise, clips["conversation"][:32000]):
        assert transcriber.transcribe(quiet, sample_rate=16000).text == ""
    assert transcriber.transcribe(clips["conversation"][107200:114400], sample_rate=16000).text == "Hello."
