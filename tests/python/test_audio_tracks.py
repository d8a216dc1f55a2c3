"""A recording is heard as a player would play it: the right track, on the container's clock, in all its channels."""

import os
import shlex
import shutil

import numpy as np
import pytest

import milrun
from support import run
from test_audio import RATE, wav

VIDEO = "-f lavfi -i testsrc=s=176x144:r=25:d={}"
TONE = (0.3 * np.sin(np.arange(3 * RATE) / 7)).astype(np.float32)


@pytest.fixture
def make(tmp_path):
    """Runs ffmpeg beside `a.wav`, which lasts 3 s, with a tone from 2 s to 2.5 s, and `tone.wav`, which is all tone."""
    (tmp_path / "a.wav").write_bytes(wav(TONE * (np.arange(3 * RATE) // (RATE // 2) == 4)))
    (tmp_path / "tone.wav").write_bytes(wav(TONE))

    def make(command):
        run("ffmpeg", "-y", *shlex.split(command), cwd=tmp_path)
        return tmp_path / command.split()[-1]

    return make


def onsets(audio):
    loud = np.flatnonzero(np.abs(milrun.read_audio(audio)) > 0.1)
    return (loud[np.diff(loud, prepend=-RATE) > RATE // 10] / RATE).tolist()


def near(*times):
    return pytest.approx(times, abs=0.11)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.mpg"])
def test_late_start(make, name):
    assert onsets(make(f"{VIDEO.format(5)} -itsoffset 1.5 -i a.wav -c:v mpeg2video -ar 48000 {name}")) == near(3.5)


@pytest.mark.parametrize(
    ("first", "second", "ending"),
    [
        ("-ar 22050", "-ar 44100", "aac"),
        ("-ar 48000", "-ar 44100", "aac"),
        ("-ac 2", "-ac 1", "ogg"),
        ("-ac 1", "-ac 2", "ogg"),
        ("-ac 1", "-ac 1", "opus"),
    ],
)
def test_joined_streams_without_a_clock(make, first, second, ending):
    parts = [make(f"-i a.wav {options} a.{ending}").read_bytes() for options in (first, second)]
    assert len(milrun.read_audio(b"".join(parts))) == pytest.approx(
        sum(len(milrun.read_audio(p)) for p in parts), abs=800
    )
    assert onsets(b"".join(parts)) == pytest.approx([2, 5], abs=0.2)


def test_a_damaged_chain_of_ogg_streams(make):
    part = make("-i tone.wav -page_duration 200000 a.ogg").read_bytes()
    damaged = part[:-900] + bytes(100) + part[-800:]
    for chain in part + damaged, damaged + part:
        with pytest.raises(milrun.InputError, match="truncated or damaged"):
            milrun.read_audio(chain)


@pytest.mark.parametrize(("name", "gap"), [("a.webm", 0.3), ("a.webm", 100), ("a.ts", 20), ("a.flv", 5)])
def test_gap(make, name, gap):
    assert onsets(
        make(f"-i a.wav -af asetpts=PTS+gte(T\\\\,1)*{gap}/TB {'-c:a aac' * (name == 'a.flv')} {name}")
    ) == near(2 + gap)


def test_time_starts_with_the_earliest_track(make):
    assert onsets(make("-i a.wav -output_ts_offset 50000 a.ts")) == near(2)


def test_sound_that_outruns_its_clock(make):
    path = make("-stream_loop 19 -i a.wav -af asetpts=PTS*0.994 -c:a pcm_s16le a.mka")
    assert onsets(path) == near(*(0.994 * (2 + 3 * np.arange(20))))


@pytest.mark.parametrize("offsets", [(500, 0), (0, 20000)])
def test_joined_captures(make, offsets):
    joined = b"".join(make(f"-i a.wav -ar 48000 -output_ts_offset {at} a.ts").read_bytes() for at in offsets)
    assert onsets(joined) == near(2, 5)


def test_wild_timestamp(make):
    with pytest.raises(milrun.InputError, match=r"a\.mka: its clock jumps from 1\.\d+ s to 1000001\.\d+ s"):
        milrun.read_audio(make("-i a.wav -af asetpts=PTS+gte(T\\\\,1)*1e6/TB -c:a pcm_s16le a.mka"))


@pytest.mark.parametrize(
    ("name", "flags", "start"),
    [("a.mkv", "0 default", 2), ("a.mp4", "0 default", 2), ("a.mkv", "default default", 0), ("a.ts", "0 0", 0)],
)
def test_default_track_or_else_the_first(make, name, flags, start):
    marks = "-disposition:a:0 {} -disposition:a:1 {}".format(*flags.split())
    assert onsets(make(f"-i tone.wav -i a.wav -map 0 -map 1 -c:a aac -ar 48000 -ac:a:1 2 {marks} {name}")) == near(
        start
    )


def test_video_without_sound(make):
    with pytest.raises(milrun.InputError, match="has no audio track"):
        milrun.read_audio(make(f"{VIDEO.format(0.1)} -c:v mpeg4 a.mp4"))


@pytest.mark.parametrize("codec", ["mp2", "ac3", "aac"])
def test_capture_starts_and_stops_anywhere(make, codec):
    whole = make(f"{VIDEO.format(3)} -i tone.wav -ar 48000 -c:a {codec} a.ts").read_bytes()
    capture = whole[188 * 40 + 7 : -188 * 5 - 50]
    heard = np.abs(milrun.read_audio(capture)[: 5 * RATE // 2]).reshape(5, -1).mean(1)
    np.testing.assert_allclose(heard[1:], 0.6 / np.pi, rtol=0.05)
    packets = np.frombuffer(whole, np.uint8).reshape(-1, 188)
    audio = np.flatnonzero((packets[:, 1] == 1) & (packets[:, 2] == 1))  # PID 0x101, and not the start of a payload.
    with pytest.raises(milrun.InputError, match=r"damaged: sound is missing after 1\."):
        milrun.read_audio(np.delete(packets, audio[len(audio) // 2 :][:3], 0).tobytes())


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.flv", "a.wmv", "a.nut"])
def test_cut_video(make, name):
    whole = make(
        f"{VIDEO.format(3)} -i a.wav -ar 44100 -c:v {'flv' if name == 'a.flv' else 'mpeg4'} -movflags faststart {name}"
    )
    assert onsets(whole) == near(2)
    with pytest.raises(milrun.InputError, match="truncated"):
        milrun.read_audio(whole.read_bytes()[: whole.stat().st_size * 2 // 3])


@pytest.mark.parametrize("codec", ["flac", "ac3", "aac"])
def test_damage_in_the_middle(make, codec):
    contents = bytearray(make(f"-i tone.wav -ar 48000 -c:a {codec} a.mka").read_bytes())
    contents[len(contents) // 2 : len(contents) // 2 + 60] = np.random.default_rng(0).bytes(60)
    with pytest.raises(milrun.InputError, match="damaged"):
        milrun.read_audio(contents)


def test_complaints_about_whole_audio(make, tmp_path, monkeypatch):
    path = make("-i a.wav a.webm")
    expected = milrun.read_audio(path)
    (tmp_path / "ffmpeg").write_text(f"""#!/bin/sh
        echo 'ffmpeg: libtinfo.so.6: no version information available' >&2
        {shutil.which("ffmpeg")} "$@" || exit
        echo '[opus @ 0x55d0] [error] Error parsing Opus packet header.' >&2
        echo '[matroska,webm @ 0x55d0] [error] File ended prematurely' >&2""")
    (tmp_path / "ffmpeg").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("AV_LOG_FORCE_COLOR", "1")
    np.testing.assert_array_equal(milrun.read_audio(path), expected)


@pytest.mark.parametrize(
    ("gains", "level"),
    [((1, -1), 1), ((0.8, -1), 0.9), ((1, -1, 1, -1), 1), ((0, 0, 1, 0, 0, 0), 0.5), ((0,) * 31 + (1,), 0.5)],
)
def test_no_channel_is_lost(gains, level):
    samples = np.outer(TONE, np.float32(gains))
    for found in milrun.read_audio(samples, sample_rate=RATE), milrun.read_audio(wav(samples)):
        np.testing.assert_allclose(found, level * TONE, atol=1e-6)


def test_phase_may_change_and_offsets_do_not_hide_it():
    right = np.concatenate([TONE[:RATE], -TONE[RATE : 2 * RATE], TONE[2 * RATE :]])
    found = milrun.read_audio(np.stack([TONE + 0.5, right + 0.5]), sample_rate=RATE).reshape(3, -1)[:, 128:]
    np.testing.assert_allclose(found - [[0.5], [0], [0.5]], TONE.reshape(3, -1)[:, 128:], atol=1e-6)


@pytest.mark.parametrize("mixing", [[[1, 1], [0, 0]], [[1, 0], [0, 1]], [[1, 0], [0, 0]], [[1, -0.1], [-0.1, 1]]])
def test_ordinary_stereo_is_the_mean(mixing):
    stereo = np.float32(np.random.default_rng(0).uniform(-0.5, 0.5, (3 * RATE, 2)) @ mixing)
    np.testing.assert_array_equal(milrun.read_audio(stereo, sample_rate=RATE), np.float32(np.float64(stereo).mean(1)))
