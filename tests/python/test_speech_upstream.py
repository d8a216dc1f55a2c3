"""The front ends, Parakeet and Qwen3-ASR against transformers 5, on small models with random weights."""

import sys

import numpy as np
import pytest

import milrun
from support import ROOT, run

pytestmark = pytest.mark.upstream

RATE = 16000


@pytest.fixture(scope="module")
def models(request):
    folder = request.config.getoption("models").absolute()
    if not (folder / "parakeet-random").exists() or not (folder / "qwen3-asr-random").exists():
        run(sys.executable, "-m", "scripts.speech", folder, "parakeet-random", "qwen3-asr-random", cwd=ROOT)
    return folder


@pytest.fixture(scope="module")
def speech(corpus):
    return milrun.read_audio(corpus / "silero-256ms-v6.2.1/02_pyannote_sample.wav")


def clip_of(speech, count):
    """The end of the recording, as its start is quiet."""
    return speech[-count:]


@pytest.mark.parametrize("count", [401, 4800, 16000, 78433, 30 * RATE])
@pytest.mark.parametrize("bands", [80, 128])
def test_features(speech, bands, count):
    import transformers
    from transformers.audio_utils import mel_filter_bank, spectrogram, window_function

    clip = clip_of(speech, count)

    def assert_close(front_end, expected, tolerance):
        found = milrun.log_mel(clip, f"{front_end},bands={bands}", sample_rate=RATE)
        assert found.shape == expected.shape
        print(f"{front_end}, {bands} bands, {count} samples: {np.abs(found - expected).max():.1e}")
        np.testing.assert_allclose(found, expected, atol=tolerance, rtol=0)

    whisper = transformers.WhisperFeatureExtractor(bands)
    assert_close("whisper", whisper(clip, sampling_rate=RATE, padding="longest").input_features[0], 2e-4)
    if count > 401:  # The deviation of two frames can be next to nothing.
        parakeet = transformers.ParakeetFeatureExtractor(bands)(clip, sampling_rate=RATE)
        # In the nearly empty top bands, PyTorch's fp32 is itself 1.2e-3 from the result in fp64.
        assert_close("parakeet", parakeet.input_features[0][parakeet.attention_mask[0]].T.numpy(), 3e-3)
    if bands == 80:
        kaldi = transformers.SeamlessM4TFeatureExtractor()
        assert_close("kaldi", kaldi._extract_fbank_features(clip).T, 3e-3)
        filters = mel_filter_bank(513, bands, 100, 7000, RATE, mel_scale="htk")
        window = window_function(600, "hamming", periodic=False)
        power = spectrogram(clip, window, 600, 200, 1024, 2.0, mel_filters=filters, mel_floor=1e-6)[:, : count // 200]
        changes = "window=600,hop=200,fft=1024,shape=hamming,scale=htk,low=100,high=7000,log=max,floor=1e-6"
        assert_close(f"whisper,{changes},normalize=mean", np.log(power) - np.log(power).mean(1, keepdims=True), 2e-3)


@pytest.mark.parametrize("preprocessor", [True, False])
@pytest.mark.parametrize("encoder", ["Encoder", "EncoderWithoutLength"])
def test_parakeet(models, speech, tmp_path, encoder, preprocessor):
    import transformers

    from scripts.speech import parakeet

    made = models / "parakeet-random"
    for name in ["Decoder.mlpackage", "JointDecisionv3.mlpackage", "parakeet_vocab.json"]:
        (tmp_path / name).symlink_to(made / name)
    (tmp_path / "Encoder.mlpackage").symlink_to(made / f"{encoder}.mlpackage")
    if preprocessor:
        (tmp_path / "Preprocessor.mlpackage").symlink_to(made / "Preprocessor.mlpackage")
    transcriber, model = milrun.Transcriber(tmp_path), parakeet.upstream()
    extractor = transformers.ParakeetFeatureExtractor(parakeet.BANDS)

    compared, durations = [], set()
    for count in [4800, 20000, 78433, 161_281, 239_999, 240_000]:
        clip = clip_of(speech, count)
        result = model.generate(**extractor(clip, sampling_rate=RATE, return_tensors="pt"), max_new_tokens=600)
        ids, steps = result.sequences[0].numpy(), result.durations[0].numpy()
        spoken = ids != parakeet.BLANK
        transcript = transcriber.transcribe(clip, sample_rate=RATE, timestamps="word", reference_decoding=True)
        assert [token for segment in transcript.segments for token in segment.tokens] == ids[spoken].tolist()

        pieces = [parakeet.PIECES[token].replace("\u2581", " ").replace("<unk>", "") for token in ids[spoken]]
        assert transcript.text == "".join(pieces).strip()
        frames = [frame for frame, piece in zip((steps.cumsum() - steps)[spoken], pieces, strict=True) if piece]
        starts_word = [index == 0 or piece[0] == " " for index, piece in enumerate(filter(None, pieces))]
        starts = [word.start for segment in transcript.segments for word in segment.words]
        assert starts == pytest.approx(np.maximum(np.array(frames)[starts_word] - 1, 0) * 0.08)
        compared += ids[spoken].tolist()
        durations |= set(zip(spoken[1:], steps[1:], strict=True))
    print(f"{len(compared)} tokens of {len(set(compared))} kinds")
    assert len(set(compared)) > 15
    assert {(True, 0), (True, 1), (True, 2), (False, 1), (False, 2)} <= durations


@pytest.mark.parametrize(
    ("language", "prompt"), [(None, None), ("English", None), ("German", "Zürich, 東京 and the system user")]
)
def test_qwen(models, speech, language, prompt):
    import transformers
    from transformers.models.qwen3_asr.processing_qwen3_asr import _parse_single_output

    from scripts.speech import qwen

    folder = models / "qwen3-asr-random"
    tokenizer = qwen.tokenizer_in(folder)
    transcriber, model = milrun.Transcriber(folder), qwen.upstream(tokenizer)
    processor = transformers.Qwen3ASRProcessor(transformers.Qwen3ASRFeatureExtractor(), tokenizer)
    chat = (
        f"<|im_start|>system\n{prompt or ''}<|im_end|>\n"
        "<|im_start|>user\n<|audio_start|><|audio_pad|><|audio_end|><|im_end|>\n"
        f"<|im_start|>assistant\n{f'language {language}<asr_text>' if language else ''}"
    )

    class HalfCache(transformers.DynamicCache):
        """Core ML keeps state in fp16, which is enough to tip a close choice."""

        def update(self, keys, values, *rest, **options):
            return super().update(keys.half().float(), values.half().float(), *rest, **options)

    compared = []
    for count in [3000, 20000, 78433, 139_000, 300_000, 30 * RATE]:
        clip = clip_of(speech, count)
        inputs = processor(text=[chat], audio=[clip])
        features = milrun.log_mel(np.pad(clip, (0, max(8000 - count, 0))), "whisper,bands=128", sample_rate=RATE)
        np.testing.assert_allclose(features, inputs.input_features[0][:, inputs.input_features_mask[0] > 0], atol=2e-4)
        whole = model.generate(**inputs, past_key_values=HalfCache(), max_new_tokens=448, do_sample=False)
        written = whole[0, inputs.input_ids.shape[1] :].tolist()
        assert written.pop() in model.config.eos_token_id
        if not language and (start := tokenizer.convert_tokens_to_ids("<asr_text>")) in written:
            written = written[written.index(start) + 1 :]
        transcript = transcriber.transcribe(
            clip, sample_rate=RATE, language=language, prompt=prompt, reference_decoding=True
        )
        assert [token for segment in transcript.segments for token in segment.tokens] == written
        text = _parse_single_output(f"<asr_text>{tokenizer.decode(written, skip_special_tokens=True)}")["transcription"]
        assert [*filter(str.isalpha, transcript.text)] == [*filter(str.isalpha, text)]
        compared += written
    print(f"{len(compared)} tokens of {len(set(compared))} kinds")
    assert len(set(compared)) > 30
