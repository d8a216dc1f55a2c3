"""The trained Parakeet TDT v3 against transformers 5, on recorded speech. Run with -s to see the figures."""

import functools
import hashlib
import sys

import numpy as np
import pytest

import milrun
from scripts.trained.case import remembered
from scripts.trained.speech import RATE, monologue, word_edits, words_of
from support import MILRUN, ROOT, run

pytestmark = pytest.mark.upstream

FP16, SIX_BITS = "parakeet-v3", "parakeet-v3-lut6"
# In seconds. The talk starts at 6.7 s, so the first is nearly half silence.
WINDOWS = [(0, 15), (6.5, 21.5), (15, 30), (21.5, 29), (6.5, 8.2)]
MOST_WRONG = 0.03
FRAME = 1280  # The samples in a frame of the encoder.


@pytest.fixture(scope="module")
def models(request):
    folder = request.config.getoption("models").absolute()
    if not (folder / FP16).exists() or not (folder / SIX_BITS).exists():
        run(sys.executable, "-m", "scripts.speech", folder, FP16, SIX_BITS, cwd=ROOT, timeout=3600)
    return folder


@pytest.fixture(scope="module")
def conversation(corpus):
    return corpus / "silero-256ms-v6.2.1/02_pyannote_sample.wav"


@pytest.fixture(scope="module")
def windows(conversation):
    audio = milrun.read_audio(conversation)
    return [audio[int(start * RATE) : int(end * RATE)] for start, end in WINDOWS]


@pytest.fixture(scope="module")
def upstream(models):
    """What transformers hears in the whole of a clip, in fp32: its text, its tokens and the frames of its words."""
    import transformers

    from scripts.speech import parakeet_v3

    load = functools.cache(parakeet_v3.upstream)

    def hear(clip):
        processor, model = transformers.AutoProcessor.from_pretrained(parakeet_v3.REPO), load()
        inputs = processor.feature_extractor(clip, sampling_rate=RATE, return_tensors="pt")
        result = model.generate(**inputs, max_new_tokens=10 * len(clip) // FRAME)
        ids, steps = result.sequences[0], result.durations[0]
        spoken = ids != model.config.blank_token_id
        tokens, frames = ids[spoken].tolist(), (steps.cumsum(0) - steps)[spoken].tolist()
        pieces = processor.tokenizer.convert_ids_to_tokens(tokens)
        return {
            "text": processor.decode(ids, skip_special_tokens=True),
            "tokens": tokens,
            "word_frames": [frame for frame, piece in zip(frames, pieces, strict=True) if piece[0] == "\u2581"],
        }

    def upstream(clip):
        name = f"{transformers.__version__}-{hashlib.sha256(clip.tobytes()).hexdigest()[:16]}.json"
        return remembered(models / "parakeet-v3-upstream" / name, lambda: hear(clip))

    return upstream


def tokens_of(transcript):
    return [token for segment in transcript.segments for token in segment.tokens]


def common_start(a, b):
    return max(count for count in range(len(a) + 1) if a[:count] == b[:count])


def assert_near(label, texts, expected):
    edits = sum(word_edits(text, other) for text, other in zip(texts, expected, strict=True))
    words = len(words_of(" ".join(expected)))
    print(f"{label}: {edits} of {words} words differ")
    assert words > 50
    assert edits <= MOST_WRONG * words, (texts, expected)


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_a_window_has_the_same_tokens(models, upstream, windows, precision):
    transcriber = milrun.Transcriber(models / FP16, precision=precision)
    for clip in windows:
        got, expected = transcriber.transcribe(clip, sample_rate=RATE, timestamps="word"), upstream(clip)
        assert (got.text, tokens_of(got)) == (expected["text"], expected["tokens"])
        starts = [word.start for segment in got.segments for word in segment.words]
        assert starts == pytest.approx(np.maximum(np.array(expected["word_frames"]) - 1, 0) * FRAME / RATE)
    count = sum(len(upstream(clip)["tokens"]) for clip in windows)
    print(f"{precision}: the same {count} tokens")
    assert count > 200


def test_the_published_joint_and_our_own_features_give_the_same_tokens(models, upstream, windows, shared, tmp_path):
    from scripts.speech.parakeet_v3 import REPO
    from scripts.trained.published import fill_parakeet_joint

    for name in ("Encoder.mlpackage", "Decoder.mlpackage", "parakeet_vocab.json"):
        (tmp_path / name).symlink_to(models / FP16 / name)
    joint = "JointDecisionv3.mlmodelc"
    fill_parakeet_joint(shared / "published/parakeet-v3-joint" / joint, tmp_path / joint, REPO)
    transcriber = milrun.Transcriber(tmp_path)
    for clip in windows:
        assert tokens_of(transcriber.transcribe(clip, sample_rate=RATE)) == upstream(clip)["tokens"]


def test_six_bits_change_few_words_of_a_window(models, upstream, windows):
    transcriber = milrun.Transcriber(models / SIX_BITS)
    texts = [transcriber.transcribe(clip, sample_rate=RATE).text for clip in windows]
    assert_near(f"{SIX_BITS}, windows", texts, [upstream(clip)["text"] for clip in windows])


@pytest.mark.parametrize("name", [FP16, SIX_BITS])
def test_seams_change_few_words_of_a_long_recording(models, upstream, name):
    """transformers hears it in one piece."""
    audio = monologue()
    text = milrun.Transcriber(models / name).transcribe(audio, sample_rate=RATE).text
    assert_near(f"{name}, {len(audio) / RATE:.0f} s", [text], [upstream(audio)["text"]])


@pytest.mark.parametrize("name", [FP16, SIX_BITS])
def test_the_command_writes_the_words_of_the_conversation(models, upstream, conversation, name):
    text = run(MILRUN, "transcribe", models / name, conversation)
    assert "This is Diane in New Jersey." in text
    assert_near(f"{name}, the conversation", [text], [upstream(milrun.read_audio(conversation))["text"]])


def test_a_word_alone_in_a_long_silence_is_heard(models, conversation):
    audio = np.pad(milrun.read_audio(conversation)[107200:114400] * 4, (12 * RATE, RATE * 3 // 2))
    (segment,) = milrun.Transcriber(models / FP16).transcribe(audio, sample_rate=RATE).segments
    assert segment.text.lower().startswith("hello")
    assert segment.start == pytest.approx(12, abs=0.5)


def test_the_conversation_has_the_tokens_of_its_three_windows(models, upstream, conversation):
    """So where it differs from what transformers hears in one piece, the cause is the model's narrower context."""
    audio = milrun.read_audio(conversation)
    first, second, third = (upstream(audio[start * FRAME :][: 187 * FRAME])["tokens"] for start in (0, 146, 188))
    got = tokens_of(milrun.Transcriber(models / FP16).transcribe(conversation))
    head, tail = common_start(got, first), common_start(got[::-1], third[::-1])
    middle = got[head : len(got) - tail]
    print(f"{len(got)} tokens: {head} of the first window, {len(middle)} of the second, {tail} of the third")
    assert min(head, len(middle), tail) > 0
    assert any(second[start : start + len(middle)] == middle for start in range(len(second)))
