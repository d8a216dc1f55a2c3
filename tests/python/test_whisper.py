"""The WhisperKit pipeline: its use of the models on random weights, and its rules on decoders that follow a script."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.special import log_softmax

import milrun
import whisper_bundles as bundles
from whisper_bundles import ID, RATE, level, scene, syllables

WEIGHTS = bundles.random_weights(frames=100)
NOISE = np.random.default_rng(1).uniform(-0.5, 0.5, 5 * RATE).astype(np.float32) * syllables(5)


@pytest.fixture(scope="module")
def random_bundle(tmp_path_factory):
    return bundles.write_random_bundle(tmp_path_factory.mktemp("random"), WEIGHTS)


@pytest.fixture
def hear(tmp_path):
    def hear(scenes, audio=None, **options):
        transcriber = milrun.Transcriber(bundles.write_scripted_bundle(tmp_path, *scenes))
        return transcriber.transcribe(level(1, 2) if audio is None else audio, sample_rate=RATE, **options)

    return hear


def spans(items):
    return [(item.start, item.end, item.text) for item in items]


@pytest.mark.parametrize(
    ("options", "before", "task"),
    [
        ({}, [], "transcribe"),
        ({"language": "Japanese", "translate": True}, [], "translate"),
        ({"prompt": "Hi <|de|>\n"}, [ID["startofprev"], *b" Hi <|de|>"], "transcribe"),
        ({"prompt": "é" * 9999 + "x" * 30 + "yz "}, [ID["startofprev"], *b"x" * 21, *b"yz"], "transcribe"),
    ],
)
def test_steps_with_a_cache_equal_the_whole_sequence(random_bundle, options, before, task):
    audio = NOISE[:RATE]
    features = milrun.Model(random_bundle / "MelSpectrogram.mlpackage").predict({"audio": np.pad(audio, (0, RATE))})
    (encoded,) = milrun.Model(random_bundle / "AudioEncoder.mlpackage").predict(features).values()
    encoded = encoded[0, :, 0].T.astype(np.float64)
    first = bundles.reference_logits(WEIGHTS, encoded, [ID["startoftranscript"]])
    language = "ja" if "language" in options else max(bundles.LANGUAGES, key=lambda code: first[ID[code]])

    got = milrun.Transcriber(random_bundle).transcribe(
        audio, sample_rate=RATE, temperature=0, reference_decoding=True, **options
    )
    assert got.language == language
    start = [*before, ID["startoftranscript"]]
    no_speech = log_softmax(bundles.reference_logits(WEIGHTS, encoded, start))[ID["nospeech"]]
    assert got.segments[0].no_speech_prob == pytest.approx(np.exp(no_speech), abs=1e-3)
    tokens = [*start, ID[language], ID[task], bundles.to_id(got.segments[0].start)]
    assert len(got.segments[0].tokens) >= 3
    for token in got.segments[0].tokens:
        assert token == bundles.reference_logits(WEIGHTS, encoded, tokens)[:256].argmax()
        tokens.append(token)


def test_threads_share_a_transcriber_and_sampling_repeats(random_bundle):
    transcriber = milrun.Transcriber(random_bundle)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: transcriber.transcribe(NOISE, sample_rate=RATE, temperature=1), range(3)))
    assert results[0] == results[1] == results[2] != transcriber.transcribe(NOISE, sample_rate=RATE, temperature=0)


def test_the_next_window_starts_after_the_last_whole_segment(hear):
    first = scene(0.2, " One.", 0.6, 0.8, " Two.", 1.5, 1.6, " Thr", language="de")
    audio = np.concatenate([level(1, 1.5), level(2, 2), level(3, 0.5)])
    got = hear([first, scene(0.1, " Three.", 1.0), scene(0.0, "Four", 1.9)], audio, reference_decoding=True)
    assert spans(got.segments) == [(0.2, 0.6, "One."), (0.8, 1.5, "Two."), (1.6, 2.5, "Three."), (3.5, 4, "Four")]
    assert (got.text, got.language, got.duration) == ("One. Two. Three.Four", "de", 4)


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        pytest.param([{"x": 9, 1.5: 5, 0.4: 0}, "a", 1.0], [(0.4, 1, "a")], id="a timestamp within 1 s comes first"),
        pytest.param([0.4, {0.6: 9, "a": 0}, 1.0], [(0.4, 1, "a")], id="text follows an opening"),
        pytest.param([0.4, "a", {0.2: 9, 0.4: 9, 0.8: 0}], [(0.4, 0.8, "a")], id="time goes on"),
        pytest.param([0.0, "a", 0.8, {"b": 9, "endoftext": 0}], [(0, 0.8, "a")], id="no text follows a closing"),
        pytest.param([0.0, "a", {"b": 0, 0.6: -0.4, 0.8: -0.5}], [(0, 0.6, "a")], id="timestamps count together"),
        pytest.param([0.0, {"de": 9, "notimestamps": 9, "a": 0}, 1.0], [(0, 1, "a")], id="no special tokens"),
        pytest.param([0.5, "a"], [(0.5, 2, "a")], id="an open segment lasts to the end"),
    ],
)
def test_timestamp_rules(hear, parts, expected):
    assert spans(hear([scene(*parts)], reference_decoding=True).segments) == expected


def test_suppressed_tokens(hear, tmp_path):
    (tmp_path / "generation_config.json").write_text(json.dumps({"suppress_tokens": [ord("["), -1, 10**6]}))
    assert hear([scene(0.0, {"[": 9, "a": 0}, 1.0)]).text == "a"


def test_without_timestamps_only_the_last_window_has_none(hear):
    # The task is followed by the token that says so, and then by neither a blank nor the end.
    last = scene({}, {" ": 9, "endoftext": 9, "c": 0}, {1.0: 9, "d": 0})
    got = hear([scene(0.0, "a", 1.0, 1.0, "b"), last], np.concatenate([level(1, 1), level(2, 2)]), timestamps="none")
    assert spans(got.segments) == [(0, 1, "a"), (1, 3, "cd")]


@pytest.mark.parametrize("temperature", [None, 0])
def test_a_result_that_repeats_itself_is_tried_hotter(hear, temperature):
    (segment,) = hear([scene(0.0, *[{"a": 0, "b": -0.01}] * 50, 1.0)], temperature=temperature).segments
    expected = (0.2, False, {"a", "b"}) if temperature is None else (0, True, {"a"})
    assert (segment.temperature, segment.compression_ratio > 2.4, set(segment.text)) == expected


UNSURE = [dict.fromkeys(letters, 0) | {letters[0]: 0.01} for letters in ("abcd", "efgh", "ijkl", "mnop")] * 3


def test_the_likeliest_is_kept_if_all_are_poor(hear):
    (segment,) = hear([scene(0.0, *UNSURE, 1.0)]).segments
    assert (segment.text, segment.temperature) == ("aeim" * 3, 0)
    assert segment.avg_logprob == pytest.approx(12 * log_softmax([0.01, 0, 0, 0])[0] / 15, abs=1e-3)


def test_no_speech_counts_only_if_the_text_is_improbable_or_very_short(hear):
    texts = [(UNSURE, "en"), (["you"], "en"), (["Nein"], "de")]
    scenes = [scene(0.0, *text, 1.0, no_speech=True, language=language) for text, language in texts]
    got = hear(scenes, np.concatenate([level(1, 2), level(2, 2), level(3, 2)]), reference_decoding=True)
    assert (spans(got.segments), got.language) == ([(4, 5, "Nein")], "de")


@pytest.mark.parametrize(("text", "kept"), [("you", ""), ("Nein", "Nein")])
def test_a_filler_is_as_short_without_timestamps(hear, text, kept):
    assert hear([scene({}, text, no_speech=True)], timestamps="none").text == kept


@pytest.mark.parametrize("reference_decoding", [False, True])
@pytest.mark.parametrize("audio", [level(1, 0), level(1, 0.05), np.zeros(5 * RATE), np.full(3 * RATE, 6e-5)])
def test_empty_short_and_silent_audio_has_no_text(tmp_path, audio, reference_decoding):
    says = scene(0.0, "you", 1.0)
    transcriber = milrun.Transcriber(bundles.write_scripted_bundle(tmp_path, says, silence=says))
    got = transcriber.transcribe(audio, sample_rate=RATE, reference_decoding=reference_decoding)
    assert got == milrun.Transcript("", None, len(audio) / RATE, ())


def test_text_that_outgrows_the_cache_is_not_lost(hear):
    letters = "The quick brown fox jumps over a lazy dog, and runs home to"
    audio = np.concatenate([level(1, 0.5), level(2, 1.5)])
    got = hear([scene(0.0, letters + ".", 0.5, 0.5, "more"), scene(0.0, " Rest.", 1.0)], audio)
    assert spans(got.segments) == [(0, 0.5, letters + "."), (0.5, 1.5, "Rest.")]


def test_a_segment_that_outgrows_the_cache_halves_the_window(hear):
    endless = "Sphinx of black quartz, judge my vow; pack five dozen liquor jugs"
    got = hear([scene(0.0, endless), scene(0.0, " Rest.", 1.0)], np.concatenate([level(1, 1), level(2, 1)]))
    assert spans(got.segments)[1:] == [(1, 2, "Rest.")]


@pytest.mark.parametrize(
    ("language", "text", "words"),
    [("en", " a, é", [(0.2, 0.6, "a,"), (0.8, 1.4, "é")]), ("ja", "日.本", [(0.2, 0.8, "日."), (1, 1.6, "本")])],
)
def test_words_follow_the_attention(hear, language, text, words):
    (segment,) = hear([scene(0.0, text, 1.9, language=language)], timestamps="word").segments
    assert spans(segment.words) == words
    assert (segment.start, segment.end) == (words[0][0], words[-1][1])


def test_text_is_one_line_of_valid_utf8(hear):
    assert hear([scene(0.0, " a\r\n\n\x1bb\udcff ", 1.0)]).text == "a b\ufffd"


def test_logits_that_are_not_finite(hear):
    with pytest.raises(milrun.ModelError, match="not finite"):
        hear([scene(0.0, {"a": float("inf")})])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"language": "French"}, "does not know the language 'French'; it takes de, en, ja"),
        ({"language": "Elvish"}, "does not know the language 'Elvish'"),
        ({"timestamps": "word"}, "does not offer word timestamps"),
        ({"timestamps": "letter"}, "not 'letter'"),
        ({"temperature": float("nan")}, "the temperature is nan"),
    ],
)
def test_options_that_are_not_offered(tmp_path, options, message):
    transcriber = milrun.Transcriber(bundles.write_scripted_bundle(tmp_path, alignment="other"))
    with pytest.raises(milrun.InputError, match=message):
        transcriber.transcribe([], sample_rate=RATE, **options)


def test_a_tokenizer_of_another_model_is_refused(tmp_path):
    other = json.loads((bundles.write_scripted_bundle(tmp_path) / "tokenizer.json").read_text())
    other["added_tokens"].insert(2, other["added_tokens"][2] | {"content": "<|yue|>"})
    for index, token in enumerate(other["added_tokens"]):
        token["id"] = 256 + index
    (tmp_path / "other.json").write_text(json.dumps(other))
    with pytest.raises(
        milrun.ModelError, match=r"other\.json does not fit .* for 369 logits, and TextDecoder gives 368"
    ):
        milrun.Transcriber(tmp_path, tokenizer=tmp_path / "other.json")
