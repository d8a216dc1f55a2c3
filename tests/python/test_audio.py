"""The same sound gives the same samples however it is saved, and a broken file gives an error that says why."""

import io
import socket
import struct
import subprocess
import threading

import numpy as np
import pytest

import milrun
from support import run

RATE = 16000
SECONDS = 3
# A file's name, ffmpeg's options for it, and the least ratio of the sound to the error, in dB.
FORMS = {
    "16.wav": ("", 85),
    "24.wav": ("-c:a pcm_s24le", 85),
    "32.wav": ("-c:a pcm_s32le -ar 96000", 70),
    "8.wav": ("-c:a pcm_u8", 30),
    "double.wav": ("-c:a pcm_f64le -ar 22050", 70),
    "six.wav": ("-af pan=5.1|c0=c0|c1=c1|c2=c0|c3=c1|c4=c0|c5=c1", 85),
    "phone.wav": ("-c:a pcm_mulaw -ar 8000", 30),
    "adpcm.wav": ("-c:a adpcm_ima_wav", 20),
    "rf64.wav": ("-rf64 always", 85),
    "a.w64": ("", 85),
    "a.aiff": ("", 85),
    "a.au": ("", 85),
    "a.caf": ("", 85),
    "a.flac": ("", 85),
    "a.ogg": ("-c:a libvorbis -q:a 8", 25),
    "a.opus": ("-b:a 192k", 20),
    "flac.oga": ("-c:a flac", 85),
    "a.mp3": ("-b:a 192k", 25),
    "mono.mp3": ("-ar 16000 -af pan=mono|c0=0.5*c0+0.5*c1 -q:a 2", 25),
    "index-first.m4a": ("-b:a 192k -movflags +faststart", 20),
    "alac.m4a": ("-c:a alac", 85),
    "a.mka": ("-c:a flac", 85),
}


def sound(rate):
    time = np.arange(SECONDS * rate) / rate
    return 0.3 * np.sin(np.pi * time / SECONDS) ** 2 * np.sin(2 * np.pi * (200 + 300 * time) * time)


def wav(samples, rate=RATE, stated=None, before=b"", after=b""):
    samples = np.asarray(samples)
    channels, size, data = samples.shape[1] if samples.ndim > 1 else 1, samples.itemsize, samples.tobytes()
    kind = 3 if samples.dtype.kind == "f" else 1
    form = struct.pack("<IHHIIHH", 16, kind, channels, rate, rate * channels * size, channels * size, 8 * size)
    body = b"WAVEfmt " + form + before + b"data" + struct.pack("<I", len(data) if stated is None else stated) + data
    return b"RIFF" + struct.pack("<I", len(body + after)) + body + after


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audio")
    other = 0.1 * np.sin(np.arange(SECONDS * 44100) / 9) * np.hanning(SECONDS * 44100)  # The channels' mean lacks it.
    stereo = np.stack([sound(44100) + other, sound(44100) - other], 1).astype(np.float32)
    (folder / "source.wav").write_bytes(wav(stereo, 44100))
    outputs = [word for name, (options, _) in FORMS.items() for word in (*options.split(), name)]
    run("ffmpeg", "-i", "source.wav", *outputs, cwd=folder)
    return folder


def piped(contents):
    """Reads through a pipe, which cannot seek."""
    with subprocess.Popen("cat", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as cat:
        writer = threading.Thread(target=lambda: (cat.stdin.write(contents), cat.stdin.close()))
        writer.start()
        try:
            return milrun.read_audio(f"/dev/fd/{cat.stdout.fileno()}")
        finally:
            cat.stdout.read()
            writer.join()


def streamed(source, *options):
    """What ffmpeg writes if it cannot go back to fill in the length."""
    return subprocess.run(["ffmpeg", "-i", source, *options, "-"], capture_output=True, check=True).stdout


def decibels(found):
    expected = sound(RATE)
    return 10 * np.log10((expected**2).sum() / ((found[: len(expected)] - expected) ** 2).sum())


@pytest.mark.parametrize("name", FORMS)
def test_every_form(saved, name):
    found = milrun.read_audio(saved / name)
    padding = 400 if name in ("adpcm.wav", "index-first.m4a") else 0  # They end on a whole block.
    assert 0 <= len(found) - SECONDS * RATE <= padding
    assert decibels(found) >= FORMS[name][1]
    contents = (saved / name).read_bytes()
    np.testing.assert_array_equal(milrun.read_audio(contents), found)
    np.testing.assert_array_equal(piped(contents), found)


def test_lossless_forms_are_identical(saved, tmp_path):
    expected = milrun.read_audio(saved / "16.wav")
    run("ffmpeg", "-i", saved / "16.wav", "a.flac", "a.aiff", "-c:a", "alac", "a.m4a", cwd=tmp_path)
    for name in ("a.flac", "a.aiff", "a.m4a"):
        misnamed = (tmp_path / name).rename(tmp_path / f"-concat:{name}.wav")
        np.testing.assert_array_equal(milrun.read_audio(misnamed), expected)
    for form in ("wav", "flac", "aiff", "au", "w64"):
        np.testing.assert_array_equal(piped(streamed(saved / "16.wav", "-f", form)), expected, form)


@pytest.mark.parametrize("name", FORMS)
def test_truncated(saved, name, tmp_path, capfd):
    contents = (saved / name).read_bytes()
    (tmp_path / name).write_bytes(contents[: len(contents) * 2 // 3])
    with pytest.raises(milrun.InputError, match=f"{name}: is .*truncated"):
        milrun.read_audio(tmp_path / name)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", ["16.wav", "a.flac", "a.mp3"])
def test_tags(saved, name):
    tagged = b"ID3\3\0\0\0\0\1\0" + bytes(128) + (saved / name).read_bytes() + b"TAG" + bytes(125)
    np.testing.assert_array_equal(milrun.read_audio(tagged), milrun.read_audio(saved / name))


def test_wav_lengths():
    samples = np.round(sound(RATE) * 32768).astype(np.int16)
    chunk = b"LIST" + struct.pack("<I", 20001) + bytes(20002)
    whole = [wav(samples, stated=size) for size in (0, 0x7FFFF000, 0xFFFFFFFF)]
    whole += [wav(samples, before=chunk), wav(samples, after=chunk), wav(samples) + b"TAG" + bytes(125)]
    for index, contents in enumerate(whole):
        np.testing.assert_array_equal(milrun.read_audio(contents), samples / 32768, str(index))
        np.testing.assert_array_equal(piped(contents), samples / 32768, str(index))
    understated = wav(samples, stated=8000)  # The recorder was killed after its first write.
    np.testing.assert_array_equal(milrun.read_audio(understated), samples / 32768)
    with pytest.raises(milrun.InputError, match="more samples than its header states"):
        piped(understated)
    for read in (milrun.read_audio, piped):
        with pytest.raises(milrun.InputError, match=r"truncated or damaged: it holds 2\.000 s of the 3\.000 s"):
            read(wav(samples)[: -2 * RATE])
        with pytest.raises(milrun.InputError, match="several WAV files"):
            read(wav(samples) * 2)


def test_files_that_do_not_state_their_whole_length(saved, tmp_path):
    for name in ("a.mp3", "a.ogg"):
        assert 2 * SECONDS <= len(milrun.read_audio((saved / name).read_bytes() * 2)) / RATE < 2 * SECONDS + 0.1
    with pytest.raises(milrun.InputError, match="several FLAC files"):
        milrun.read_audio((saved / "a.flac").read_bytes() * 2)
    assert (
        SECONDS <= len(milrun.read_audio(streamed(saved / "16.wav", "-c:a", "mp3", "-f", "wav"))) / RATE < SECONDS + 0.1
    )
    # The first frames are the largest, so a length that is estimated from them is far too short.
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, RATE // 2)
    (tmp_path / "a.wav").write_bytes(wav(np.pad(noise, (0, 4 * RATE))))
    assert 4.5 <= len(milrun.read_audio(streamed(tmp_path / "a.wav", "-q:a", "0", "-f", "mp3"))) / RATE < 4.7


def test_arrays():
    assert decibels(milrun.read_audio(sound(48000), sample_rate=48000)) > 100
    stereo = np.stack([2 * sound(RATE), 0 * sound(RATE)])
    for array in (stereo, stereo.T, stereo.tolist(), (stereo * 2**31).astype(np.int32)):
        assert decibels(milrun.read_audio(array, sample_rate=RATE)) > 120
    assert milrun.read_audio(np.uint8([0, 128, 192]), sample_rate=RATE).tolist() == [-1, 0, 0.5]
    assert milrun.read_audio(io.BytesIO(wav(np.int16([-16384])))).tolist() == [-0.5]
    assert milrun.read_audio([], sample_rate=44100).shape == milrun.read_audio(wav(np.int16([]), 44100)).shape == (0,)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is empty"),
        (b"Dear all,\nthe recording is attached.\n", "is not audio"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (wav(np.int16([1, 2]))[:30], "truncated"),
        (wav(np.int16([1, 2]), rate=3), "has 3 samples a second"),
        (wav(np.float32([0] * 8000 + [np.nan])), r"a sample of NaN at 0\.500 s"),
        (wav(np.float32([0, -np.inf])), "a sample of -inf"),
        (wav(np.float32([0, 20000])), "a sample of 20000 .* full scale at 1"),
    ],
    ids=range(8),
)
def test_bad_contents(contents, message):
    with pytest.raises(milrun.InputError, match=f"^audio: .*{message}"):
        milrun.read_audio(contents)


def test_bad_paths(tmp_path):
    with pytest.raises(milrun.Error, match=r"none\.wav: cannot be opened: No such file"):
        milrun.read_audio(tmp_path / "none.wav")
    with pytest.raises(milrun.InputError, match="is a folder"):
        milrun.read_audio(tmp_path)


def test_without_ffmpeg(saved, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("16.wav", "rf64.wav", "a.flac", "a.ogg", "a.opus", "a.mp3", "a.aiff"):
        assert len(milrun.read_audio(saved / name)) == SECONDS * RATE
    with pytest.raises(milrun.InputError, match=r"alac\.m4a: .* need ffmpeg, which is not installed"):
        milrun.read_audio(saved / "alac.m4a")


def test_playlists_are_not_followed(saved):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for target in (saved / "a.mp3", f"http://127.0.0.1:{listener.getsockname()[1]}/a.mp3"):
            hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:3,\n{target}\n#EXT-X-ENDLIST\n"
            for playlist in (hls, f"ffconcat version 1.0\nfile '{target}'\n"):
                with pytest.raises(milrun.InputError, match="is not audio"):
                    milrun.read_audio(playlist.encode())
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_log_mel_matches_whisperkit(corpus):
    speech = milrun.read_audio(corpus / "silero-256ms-v6.2.1/02_pyannote_sample.wav")
    model = milrun.Model(corpus / "whisper-tiny-mel/MelSpectrogram.mlmodelc", precision="fp32")
    expected = model.predict({"audio": speech})["melspectrogram_features"][0, :, 0]
    loud = expected > 0  # The model adds 2**-24 to each power, which shows in the quiet ones.
    assert loud.mean() > 0.1
    assert np.abs(milrun.log_mel(speech, "whisper", sample_rate=RATE) - expected)[loud].max() < 2e-3


@pytest.mark.parametrize("front_end", ["whisper", "parakeet", "kaldi"])
def test_log_mel_of_next_to_nothing(front_end):
    for count in (0, 1, 160, 161, 400):
        for value in (0, 0.5):
            features = milrun.log_mel(np.full(count, value, np.float32), front_end, sample_rate=RATE)
            assert features.shape == (80, count // 400 if front_end == "kaldi" else count // 160)
            assert np.isfinite(features).all()


@pytest.mark.parametrize(
    ("front_end", "message"),
    [
        ("mfcc", "starts with 'kaldi'"),
        ("kaldi,hops=1", "no setting 'hops'; it has 'window', 'hop'"),
        ("kaldi,hop", "not KEY=VALUE"),
        ("kaldi,hop=1.5", "not a whole number"),
        ("kaldi,hop=0", "hop must be from 1"),
        ("kaldi,window=600", "window must be from 2 to its fft, which is 512"),
        ("kaldi,shape=square", "not one of 'hann'"),
        ("kaldi,high=nan", "low and high must rise"),
    ],
)
def test_bad_front_ends(front_end, message):
    with pytest.raises(milrun.InputError, match=message):
        milrun.log_mel([0.0], front_end, sample_rate=RATE)
