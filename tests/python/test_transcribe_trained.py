"""Trained Whisper in WhisperKit's layout and programs, against OpenAI's PyTorch code. -s shows the figures."""

import json
import sys
from collections import Counter

import numpy as np
import pytest

import milrun
from scripts.trained import speech
from scripts.trained.case import creating, remembered
from support import run
from whisper_bundles import BACKGROUNDS, background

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
    got = transcriber.transcribe(clips[clip], sample_rate=16000, temperature=0, reference_decoding=True, **ours)
    expected = upstream(clips[clip], temperature=0, **theirs)
    print(f"{clip} {ours}: {got.language}, {got.text}")
    assert_same(got, expected)


def test_the_model_for_english_alone(converted, upstream, clips):
    transcriber = milrun.Transcriber(converted("whisper-tiny.en"))
    got = transcriber.transcribe(clips["conversation"], sample_rate=16000, temperature=0, reference_decoding=True)
    assert_same(got, upstream(clips["conversation"], "en", "whisper-tiny.en", temperature=0))
    assert transcriber.languages == ["en"]
    with pytest.raises(milrun.InputError, match="does not offer translation"):
        transcriber.transcribe([], sample_rate=16000, translate=True)


@pytest.mark.parametrize("clip", ["conversation", "english"])
def test_word_times_are_near_upstream(transcriber, upstream, clips, clip):
    """They cannot be equal: upstream scales each head's attention, and a bundle gives only the mean of the heads."""
    got = transcriber.transcribe(clips[clip], sample_rate=16000, timestamps="word", reference_decoding=True)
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
        one.transcribe(clips["conversation"], sample_rate=16000, reference_decoding=True)
        for one in (transcriber, milrun.Transcriber(tmp_path))
    )
    assert "This is Diane in New Jersey." in theirs.text == ours.text


@pytest.mark.parametrize("clip", ["conversation", "monologue", "english"])
def test_ordinary_speech_keeps_the_words_of_the_reference(transcriber, clips, clip):
    ours, theirs = (
        transcriber.transcribe(clips[clip], sample_rate=16000, reference_decoding=is_reference).text
        for is_reference in (False, True)
    )
    lost = Counter(speech.words_of(theirs)) - Counter(speech.words_of(ours))
    print(f"{clip}: {speech.word_edits(ours, theirs)} of {len(speech.words_of(theirs))} words differ; lost: {lost}")
    assert lost.total() <= 0.1 * len(speech.words_of(theirs))


SENTENCE = "you are currently the only person in this conference"


@pytest.fixture(scope="module")
def sentence():
    """3 s of a recorded voice, with a power of 1."""
    samples = speech.decode((speech.PROMPTS / "conf-onlyperson.g722").read_bytes(), "-f", "g722")
    return samples / samples.std()


def mix(kind, decibels, seconds, *parts):
    """Each part is samples and the time at which they start."""
    audio = background(kind, seconds) * 10 ** (decibels / 20)
    for samples, start in parts:
        audio[start * 16000 :][: len(samples)] += samples
    return audio


@pytest.mark.parametrize("decibels", [-60, -30])
@pytest.mark.parametrize("kind", [*BACKGROUNDS, "knocks"])
def test_no_text_is_invented(transcriber, kind, decibels):
    assert transcriber.transcribe(mix(kind, decibels, 10), sample_rate=16000).text == ""


@pytest.mark.parametrize(
    ("kind", "noise", "voice", "start"),
    [
        ("zeros", 0, -22, 15),
        ("zeros", 0, -22, 28),
        ("white", -60, -22, 29),
        ("hum", -40, -22, 28),
        ("clicks", -45, -22, 59),
        ("white", -85, -60, 15),
        ("pink", -35, -25, 28),
    ],
)
def test_speech_among_pauses_keeps_its_words_and_times(transcriber, sentence, kind, noise, voice, start):
    audio = mix(kind, noise, start + 15, (sentence * 10 ** (voice / 20), start))
    got = transcriber.transcribe(audio, sample_rate=16000)
    assert (speech.words_of(got.text), got.language) == (SENTENCE.split(), "en")
    assert (got.segments[0].start, got.segments[-1].end) == pytest.approx((start, start + 3), abs=0.5)


@pytest.mark.parametrize("start", [28, 29, 60])
def test_german_after_a_long_silence(transcriber, clips, start):
    got = transcriber.transcribe(mix("zeros", 0, start + 10, (clips["german"], start)), sample_rate=16000)
    assert (speech.words_of(got.text)[:2], got.language) == (["guten", "morgen"], "de")
    assert got.segments[0].start == pytest.approx(start, abs=0.3)


@pytest.mark.parametrize("start", [4, 10])
def test_quiet_speech_after_loud_speech(transcriber, sentence, start):
    loud = speech.speak(speech.SENTENCES[:1])
    got = transcriber.transcribe(mix("white", -85, 20, (loud, 0), (sentence / 1000, start)), sample_rate=16000)
    words = speech.words_of(got.text)
    assert (words[:2], words[-9:]) == (["good", "morning"], SENTENCE.split())


def test_a_word_takes_the_language_of_what_follows(transcriber, clips):
    audio = mix("white", -60, 25, (speech.speak(["Ja."], "de"), 2), (clips["german"], 15))
    assert speech.words_of(transcriber.transcribe(audio, sample_rate=16000).text)[:3] == ["ja", "guten", "morgen"]


def test_a_real_thank_you_stays(transcriber):
    thanks = speech.decode((speech.PROMPTS / "auth-thankyou.g722").read_bytes(), "-f", "g722")
    assert transcriber.transcribe(mix("pink", -50, 20, (thanks, 9)), sample_rate=16000).text == "Thank you."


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
    got = published_tiny.transcribe(clips[clip], sample_rate=16000, temperature=0, reference_decoding=True)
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

    got = milrun.Transcriber(folder).transcribe(clip, sample_rate=16000, temperature=0, reference_decoding=True)
    edits, words = speech.word_edits(got.text, original), len(speech.words_of(original))
    print(f"published turbo: {edits} of {words} words differ from those of the original weights: {got.text}")
    assert_same(got, json.loads((folder / "upstream/rounded.json").read_text()))
    assert edits <= 0.03 * words
