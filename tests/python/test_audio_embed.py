import json

import numpy as np
import pytest

import milrun
from support import MILRUN, cosine, run, write_program
from whisper_bundles import write_wav

RATE = 16000


def noise(count):
    """It gets louder, so that no two windows are alike."""
    return (np.random.default_rng(0).uniform(-0.5, 0.5, count) * np.linspace(0.01, 1, count)).astype(np.float32)


def identity(folder, shape, more=""):
    return write_program(
        folder,
        f"func main<ios18>(tensor<fp32, {shape}> x{more}) {{ tensor<fp32, {shape}> y = identity(x = x); }} -> (y);",
    )


@pytest.mark.parametrize("shape", [[98, 8], [1, 8, 1, 98]])
@pytest.mark.parametrize("frames", [1, 40, 98])
def test_pools_only_the_real_frames(tmp_path, shape, frames):
    audio = noise(400 + 160 * (frames - 1))
    features = milrun.log_mel(audio, "kaldi,bands=8", sample_rate=RATE)
    model = identity(tmp_path, shape)
    mean = milrun.AudioEmbedder(model, front_end="kaldi", normalize=False).embed(audio, sample_rate=RATE)
    np.testing.assert_allclose(mean, features.mean(1), rtol=1e-5)
    most = milrun.AudioEmbedder(model, front_end="kaldi", pooling="max").embed(audio, sample_rate=RATE)
    np.testing.assert_allclose(most, features.max(1) / np.linalg.norm(features.max(1)), rtol=1e-5)


def test_each_sample_of_a_long_recording_counts_once(tmp_path):
    model = write_program(
        tmp_path,
        """func main<ios18>(tensor<fp32, [1, 16000]> x) {
            tensor<fp32, [1, 4000, 4]> y = reshape(x = x, shape = tensor<int32, [3]>([1, 4000, 4]));
        } -> (y);""",
    )
    for count in (400, 16000, 16004, 41000):
        audio = np.abs(noise(count))
        found = milrun.AudioEmbedder(model, front_end="samples", pooling="mean", normalize=False).embed(
            audio, sample_rate=RATE
        )
        np.testing.assert_allclose(found, audio.reshape(-1, 4).mean(0), rtol=1e-5)


def test_length_input(tmp_path):
    model = write_program(
        tmp_path,
        """func main<ios18>(tensor<fp32, [1, 8, 100]> x, tensor<fp32, [1]> mel_length) {
            tensor<fp32, [1, 8]> sum = reduce_sum(x = x, axes = tensor<int32, [1]>([2]));
            tensor<fp32, [1, 8]> embedding = real_div(x = sum, y = mel_length);
        } -> (sum, embedding);""",
    )
    found = milrun.AudioEmbedder(model, front_end="whisper", normalize=False).embed(noise(5000), sample_rate=RATE)
    np.testing.assert_allclose(found, milrun.log_mel(noise(5000), "whisper,bands=8", sample_rate=RATE).mean(1), 1e-5)


def test_flexible_length(ct, tmp_path):
    from coremltools.converters.mil import Builder
    from coremltools.converters.mil.mil import get_new_symbol

    @Builder.program([Builder.TensorSpec((1, get_new_symbol(), 8))])
    def program(x):
        return Builder.reduce_mean(x=x, axes=[1])

    inputs = [ct.TensorType("x", (1, ct.RangeDim(1, 500), 8))]
    converted = ct.convert(program, inputs=inputs, compute_precision=ct.precision.FLOAT32, skip_model_load=True)
    converted.save(str(tmp_path / "mean.mlpackage"))
    found = milrun.AudioEmbedder(tmp_path, front_end="kaldi", normalize=False).embed(noise(20000), sample_rate=RATE)
    np.testing.assert_allclose(found, milrun.log_mel(noise(20000), "kaldi,bands=8", sample_rate=RATE).mean(1), 1e-5)


@pytest.mark.parametrize(
    ("model_in_form", "width"), [("conformer", 96), ("conformer-int8", 144)], indirect=["model_in_form"]
)
def test_conformer(model_in_form, width, recording, tmp_path):
    model, speech = model_in_form, recording[-2 * 31920 :]
    front_end = "kaldi,normalize=mean"
    direct = milrun.Model(model)
    frames = [
        direct.predict({"input_wav": milrun.log_mel(half, f"{front_end},bands=40", sample_rate=RATE).T})[
            "enc_3d_output"
        ]
        for half in np.split(speech, 2)
    ]
    clip = write_wav(tmp_path / "a.wav", speech * (32768 / 32767))
    row = json.loads(run(MILRUN, "embed", model, clip, "--front-end", front_end, "--json"))
    assert row["duration"] == 3.99
    assert cosine(row["embedding"], np.float64(frames).mean((0, 1, 2))) > 1 - 1e-9
    np.testing.assert_array_equal(
        milrun.AudioEmbedder(model, front_end=front_end).embed(clip), np.float32(row["embedding"])
    )
    assert (
        len(run(MILRUN, "embed", model, write_wav(tmp_path / "silent.wav", [0.0]), "--front-end", "kaldi").split())
        == width
    )


def test_padding_does_not_distort_normalized_features(tmp_path):
    embedder = milrun.AudioEmbedder(identity(tmp_path, [300, 8]), front_end="parakeet", pooling="max", normalize=False)
    expected = milrun.log_mel(noise(8000), "parakeet,bands=8", sample_rate=RATE).max(1)
    np.testing.assert_allclose(embedder.embed(noise(8000), sample_rate=RATE), expected, 1e-5)


def flattening(folder, shape):
    """A model whose vector is its input."""
    size = np.prod(shape)
    return write_program(
        folder,
        f"""func main<ios18>(tensor<fp32, {shape}> x) {{
            tensor<fp32, [{size}]> y = reshape(x = x, shape = tensor<int32, [1]>([{size}]));
        }} -> (y);""",
    )


@pytest.mark.parametrize(
    ("kind", "settings", "front_end"),
    [
        ("Whisper", {"feature_size": 8, "n_fft": 320}, "whisper,window=320,fft=320"),
        ("Parakeet", {"feature_size": 8, "preemphasis": 0.5}, "parakeet,preemphasis=0.5"),
        ("Parakeet", {"feature_size": 8, "preemphasis": None}, "parakeet,preemphasis=0"),
    ],
)
@pytest.mark.parametrize("file", ["preprocessor_config.json", "processor_config.json"])
def test_front_end_from_the_files(tmp_path, kind, settings, front_end, file):
    model = flattening(tmp_path, [8, 50])
    settings = {"feature_extractor_type": f"{kind}FeatureExtractor", **settings}
    (tmp_path / file).write_text(json.dumps(settings if file.startswith("pre") else {"feature_extractor": settings}))
    expected = milrun.log_mel(noise(8000), f"{front_end},bands=8", sample_rate=RATE).ravel()
    for name in model, tmp_path:
        found = milrun.AudioEmbedder(name, normalize=False).embed(noise(8000), sample_rate=RATE)
        np.testing.assert_allclose(found, expected, 1e-5)


def test_samples_from_the_files(tmp_path):
    model, audio = flattening(tmp_path, [1, 1000]), noise(800) + 0.1

    def embed(kind="Wav2Vec2FeatureExtractor", **settings):
        (tmp_path / "preprocessor_config.json").write_text(json.dumps({"feature_extractor_type": kind, **settings}))
        return milrun.AudioEmbedder(model, normalize=False).embed(audio, sample_rate=RATE)

    np.testing.assert_allclose(embed(), np.pad((audio - audio.mean()) / audio.std(), (0, 200)), atol=1e-4)
    np.testing.assert_array_equal(embed(None, feature_size=1, do_normalize=True), embed())
    np.testing.assert_array_equal(embed(do_normalize=False), np.pad(audio, (0, 200)))
    with pytest.raises(milrun.InputError, match=r"preprocessor_config\.json: the model takes 24000 samples a second"):
        embed(sampling_rate=24000)
    with pytest.raises(milrun.InputError, match="does not know the feature extractor 'Other'; set front_end="):
        embed("Other")


@pytest.mark.upstream
def test_front_ends_that_transformers_saves(tmp_path):
    import transformers

    audio = noise(8000)
    for extractor, shape, tolerance in [
        (transformers.WhisperFeatureExtractor(128, chunk_length=1), [128, 100], 2e-4),
        (transformers.ParakeetFeatureExtractor(20, preemphasis=0.9), [51, 20], 3e-3),
        (transformers.Wav2Vec2FeatureExtractor(), [8000], 1e-5),
    ]:
        extractor.save_pretrained(tmp_path)
        expected = extractor(audio, sampling_rate=RATE, return_tensors="np")[extractor.model_input_names[0]]
        found = milrun.AudioEmbedder(flattening(tmp_path, shape), normalize=False).embed(audio, sample_rate=RATE)
        np.testing.assert_allclose(found, np.ravel(expected), atol=tolerance, rtol=0)


def test_pooling_from_the_files(tmp_path):
    model = identity(tmp_path, [98, 8])
    (tmp_path / "1_Pooling").mkdir()

    def embed(settings, **options):
        (tmp_path / "1_Pooling/config.json").write_text(json.dumps(settings))
        return milrun.AudioEmbedder(model, front_end="kaldi", **options).embed(noise(8000), sample_rate=RATE)

    for settings in {"pooling_mode": "max"}, {"pooling_mode_mean_tokens": False, "pooling_mode_max_tokens": True}:
        np.testing.assert_array_equal(embed(settings), embed({}, pooling="max"))
    with pytest.raises(milrun.InputError, match=r"config\.json: .* set pooling="):
        embed({"pooling_mode": "cls"})


def test_rows_that_are_not_frames_need_a_pooling(tmp_path):
    model = write_program(
        tmp_path,
        """func main<ios18>(tensor<fp32, [100, 30]> x) {
            tensor<fp32, [40, 75]> y = reshape(x = x, shape = tensor<int32, [2]>([40, 75]));
        } -> (y);""",
    )
    with pytest.raises(milrun.InputError, match=r"shape \[40, 75\].* set pooling="):
        milrun.AudioEmbedder(model, front_end="kaldi")


def test_errors(tmp_path):
    model = identity(tmp_path, [98, 8])
    for options, message in [
        ({"front_end": "samples"}, r"shape \[98, 8\], so it takes features"),
        ({"front_end": "kaldi,bands=40"}, "does not take 40 bands"),
        ({"front_end": "samples,gain=2"}, "a front end of samples is"),
        ({}, "no preprocessor_config.json beside it .* set front_end="),
        ({"pooling": "cls"}, "'mean' or 'max'"),
    ]:
        with pytest.raises(milrun.InputError, match=message):
            milrun.AudioEmbedder(model, **options)
    assert "a.wav: has no samples" in run(
        MILRUN, "embed", model, write_wav(tmp_path / "a.wav", []), "--front-end", "kaldi", status=1
    )
    assert "are for text" in run(MILRUN, "embed", model, tmp_path / "a.wav", "--truncate", status=1)
    with pytest.raises(milrun.ModelError, match="its input 'mask' is not the features"):
        milrun.AudioEmbedder(identity(tmp_path, [98, 8], ", tensor<fp32, [3, 5]> mask"))
