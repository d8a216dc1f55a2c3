"""What Whisper is given of a recording with pauses, noise and quiet speech, and which of its texts are believed."""

import json

import numpy as np
import pytest

import milrun
from support import MILRUN, run
from whisper_bundles import BACKGROUNDS, RATE, background, level, scene, syllables, write_scripted_bundle, write_wav

# Like Whisper, it has a text for any window, and stretches it over all of it.
ANYTHING = scene(0.0, " Words.")


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("anything")
    return write_scripted_bundle(folder, *[ANYTHING] * 16, silence=ANYTHING, seconds=30, alignment="other")


@pytest.fixture
def hear(tmp_path):
    def hear(audio, *scenes, **layout):
        folder = write_scripted_bundle(tmp_path, *scenes, **{"seconds": 30, "alignment": "other"} | layout)
        return milrun.Transcriber(folder).transcribe(audio, sample_rate=RATE)

    return hear


def times(transcript):
    return np.array([(segment.start, segment.end) for segment in transcript.segments])


def pause(number, seconds):
    """An offset alone is no sound, and picks a scene."""
    return np.full(round(seconds * RATE), number / 16)


def texts(transcript):
    return [segment.text for segment in transcript.segments]


@pytest.mark.parametrize("decibels", [-70, -40, -20])
@pytest.mark.parametrize("kind", BACKGROUNDS)
def test_a_background_is_not_decoded(bundle, kind, decibels):
    got = milrun.Transcriber(bundle).transcribe(background(kind, 45) * 10 ** (decibels / 20), sample_rate=RATE)
    assert got == milrun.Transcript("", None, 45, ())


@pytest.mark.parametrize("start", [0, 15, 19.5, 28, 29.9, 61])
@pytest.mark.parametrize(("kind", "noise", "voice"), [("zeros", 0, 1e-3), ("pink", 0.01, 0.02), ("hum", 0.003, 0.02)])
def test_a_cue_lies_on_its_sound(bundle, kind, noise, voice, start):
    audio = background(kind, 70) * noise + 1 / 4
    audio[round(start * RATE) :][: 4 * RATE] += syllables(4) * voice
    got = milrun.Transcriber(bundle).transcribe(audio, sample_rate=RATE)
    np.testing.assert_allclose(times(got), [(start, start + 4)], atol=0.25)


@pytest.mark.parametrize(
    ("sounds", "expected"),
    [
        pytest.param([(0, 2), (6, 8), (14, 16)], [(0, 8), (14, 16)], id="only a long pause ends a window"),
        pytest.param([(0, 24), (25, 35)], [(0, 24), (25, 35)], id="a sound is not cut if a pause is near"),
        pytest.param([(0, 10), (11, 35)], [(0, 30), (30, 35)], id="an early pause would waste the window"),
    ],
)
def test_where_windows_end(bundle, sounds, expected):
    audio = pause(1, 45)
    for start, end in sounds:
        audio[start * RATE : end * RATE] = level(1, end - start)
    got = milrun.Transcriber(bundle).transcribe(audio, sample_rate=RATE)
    np.testing.assert_allclose(times(got), expected, atol=0.25)


def test_reference_decoding_keeps_the_pauses(bundle, tmp_path):
    wav = write_wav(tmp_path / "a.wav", np.concatenate([pause(1, 15), level(1, 2), pause(1, 20)]))
    got = json.loads(run(MILRUN, "transcribe", bundle, wav, "--json", "--reference-decoding"))
    assert [(segment["start"], segment["end"]) for segment in got["segments"]] == [(0, 30), (30, 37)]


def test_a_quiet_recording_is_made_louder(hear):
    assert hear(level(1, 2) / 30, ANYTHING).text == "Words."


@pytest.mark.parametrize(("gain", "number"), [(1 / 4, 2), (1 / 30, 3)])
def test_a_sound_far_below_its_neighbour_is_raised_to_a_third_of_it(hear, gain, number):
    audio = np.concatenate([level(8, 2), pause(0, 1), level(8, 2) * gain])
    assert hear(audio, *[scene(0.0, str(n)) for n in range(1, 9)], probe=4).text == str(number)


def test_sound_after_the_last_segment_is_decoded(hear):
    audio = np.concatenate([level(1, 2), level(2, 2), level(3, 0.6)])
    got = hear(audio, scene(0.0, " One.", 2.0), scene(0.0, " Two.", 2.0), scene(0.0, " Too short to be more."))
    assert texts(got) == ["One.", "Two."]


def test_a_sound_between_two_segments_is_decoded_on_its_own(hear):
    audio = np.concatenate([level(1, 2), pause(2, 2), level(2, 2), pause(2, 0.5), pause(3, 1.5), level(3, 2)])
    first = scene(0.0, " One.", 2.0, 8.0, " Three.", 10.0)
    got = hear(audio, first, scene(0.0, " Two."), scene(0.0, " Three."))
    assert texts(got) == ["One.", "Two.", "Three."]
    np.testing.assert_allclose(times(got), [(0, 2), (4, 6), (8, 10)], atol=0.25)


def test_the_longest_sound_of_a_window_without_text_is_decoded_on_its_own(hear):
    audio = np.concatenate([level(1, 1.2), pause(2, 3), level(2, 2)])
    np.testing.assert_allclose(times(hear(audio, scene(0.0), ANYTHING)), [(4.2, 6.2)], atol=0.25)


def test_a_sure_text_is_doubted_if_the_model_heard_no_speech(hear):
    says = scene(0.0, " Thanks for watching.", 2.0, no_speech=True)
    assert hear(level(1, 2), says, silence=says).text == ""


def test_the_end_of_a_window_without_speech_is_heard_again(hear):
    got = hear(np.concatenate([level(1, 25), level(2, 4), level(3, 6)]), scene(0.0, no_speech=True), ANYTHING)
    np.testing.assert_allclose(times(got), [(25, 35)], atol=0.25)


def test_the_attention_corrects_a_stretched_cue(hear):
    # The text is in the last second; the timestamp and the first word take all before it.
    attended = [2] * 100 + [3] * 850 + [4] * 10 + [5] * 10 + [6] * 10 + [7] * 520
    got = hear(level(1, 20), scene(0.0, "a bc", 20.0), alignment="alignment_heads_weights", attended=attended)
    np.testing.assert_allclose(times(got), [(18.2, 20)], atol=0.05)


@pytest.mark.parametrize(("seconds", "language"), [(8, "ja"), (17, "de")])
def test_a_short_sound_takes_its_language_from_those_after_it(hear, seconds, language):
    # Scene 1 is the short sound with the pause before it, scene 2 is the sounds joined, and the later one has no text.
    audio = np.concatenate([pause(1, 1), pause(2, 0.4), level(2, 0.8), pause(2, 10), level(2, 4)])
    got = hear(audio[: seconds * RATE], scene(0.0, " Ja.", language="ja"), scene(0.0, language="de"))
    assert (got.text, got.language) == ("Ja.", language)


@pytest.mark.parametrize(("first", "language"), [(" Ja.", "de"), (" Yes, that is so.", "en")])
def test_only_a_text_of_some_length_settles_the_language(hear, first, language):
    audio = np.concatenate([level(1, 12), pause(2, 10), level(2, 12)])
    assert hear(audio, scene(0.0, first), scene(0.0, " Gut.", language="de")).language == language


def unsure(letters, odds):
    """Each letter is the likeliest choice, as "[" is suppressed, and has the log probability -`odds`."""
    return scene(0.0, *[{letter: 0, "[": np.log(np.expm1(odds)).item()} for letter in letters], 2.0)


@pytest.mark.parametrize(
    ("heard", "in_silence", "is_kept"),
    [
        pytest.param(0.01, 0.01, True, id="the model is sure"),
        pytest.param(1.0, 1.0, False, id="silence explains it as well"),
        pytest.param(1.0, 3.0, True, id="the audio explains it better"),
        pytest.param(4.0, 4.5, False, id="the model wanted to name a sound"),
    ],
)
def test_a_text_is_held_against_that_for_silence(hear, tmp_path, heard, in_silence, is_kept):
    (tmp_path / "generation_config.json").write_text(json.dumps({"suppress_tokens": [ord("[")]}))
    got = hear(level(1, 2), unsure("Thanks", heard), silence=unsure("Thanks", in_silence))
    assert (got.text, got.language) == (("Thanks", "en") if is_kept else ("", None))


def test_dots_are_no_text(hear):
    assert texts(hear(level(1, 2), scene(0.0, " ...", 1.0, 1.0, " So...", 2.0))) == ["So..."]
