"""Trained Whisper in WhisperKit's layout and programs, against OpenAI's PyTorch code. -s shows the figures."""

import json
import sys

import numpy as np
import pytest

import milrun
from scripts.trained import speech
from scripts.trained.case import creating, remembered
from support import run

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
        "monologue": speech.monologue(),
        "english": speech.speak(speech.SENTENCES[:3]),
        "german": speech.speak(["Guten Morgen. Ich habe heute keine Zeit.", "Das Wetter ist sehr schön."], "de"),
        "long": np.concatenate([speech.speak(speech.SENTENCES), conversation]),
    }


@pytest.fixture(scope="module")
def upstream():
    from scripts.trained.whisper import load_upstream, transcribe

    return lambda audio, language=None, name="whisper-tiny", **options: transcribe(
        load_upstream(f"openai/{name}"), audio, language, **options
    )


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


@pytest.fixture(scope="module")
def published_tiny(request, shared, bundle):
    folder = request.config.getoption("models").absolute() / "filled-whisperkit-tiny"
    if not folder.exists():
        with creating(folder) as partial:
            partial.rmdir()
            run(sys.executable, "-B", shared / "published/fill_weights.py", "whisperkit-tiny", partial, bundle)
    return milrun.Transcriber(folder, tokenizer=bundle / "tokenizer.json")


@pytest.mark.parametrize("clip", ["conversation", "monologue", "german"])
def test_the_published_tiny_programs(published_tiny, upstream, clips, clip):
    got = published_tiny.transcribe(clips[clip], sample_rate=16000, temperature=0)
    print(f"published tiny, {clip}: {got.language}, {len(speech.words_of(got.text))} words")
    assert_same(got, upstream(clips[clip], temperature=0, published=True))


def test_the_published_turbo_programs(request, shared, clips):
    """Our own compression fills them, so PyTorch is given the same rounded weights, and also the original ones."""
    from scripts.trained.published import TURBO, fill_whisper_turbo
    from scripts.trained.whisper import load_upstream, transcribe

    folder, clip = request.config.getoption("models").absolute() / "filled-whisperkit-turbo", clips["conversation"]

    def hear(weights=None, **options):
        return transcribe(load_upstream(TURBO, weights), clip, "en", temperature=0, **options)

    if not folder.exists():
        with creating(folder) as partial:
            source = shared / "published/whisperkit-turbo"
            remembered(
                partial / "upstream/rounded.json", lambda: hear(fill_whisper_turbo(source, partial), published=True)
            )
    original = remembered(folder / "upstream/original.json", hear)["text"]

    got = milrun.Transcriber(folder).transcribe(clip, sample_rate=16000, temperature=0)
    edits, words = speech.word_edits(got.text, original), len(speech.words_of(original))
    print(f"published turbo: {edits} of {words} words differ from those of the original weights: {got.text}")
    assert_same(got, json.loads((folder / "upstream/rounded.json").read_text()))
    assert edits <= 0.03 * words
