"""Seeds for the target that reads recordings. ffmpeg encodes them, but the target does not start it."""

import struct
import subprocess

import numpy as np

from test_audio import wav

# A file's name, and ffmpeg's options for it.
FORMS = {
    **{f"{codec}.wav": f"-c:a pcm_{codec}" for codec in ("u8", "s16le", "s24le", "f32le", "f64le", "alaw", "mulaw")},
    "ima.wav": "-c:a adpcm_ima_wav",
    "ms.wav": "-c:a adpcm_ms",
    "mp3.wav": "-c:a mp3",
    "six.wav": "-ac 6",
    "rf64.wav": "-rf64 always",
    "a.w64": "",
    "a.aiff": "",
    "float.aiff": "-c:a pcm_f32be",
    "a.au": "",
    "a.caf": "",
    "a.voc": "",
    "a.flac": "-metadata_header_padding 0",
    "a.ogg": "-c:a libvorbis",
    "a.opus": "",
    "flac.oga": "-c:a flac",
    "a.mp3": "",
    "bare.mp3": "-write_xing 0 -id3v2_version 0 -ar 44100",
    "a.mp2": "-ar 32000",
    # Of these, the reader checks the stated size.
    "a.avi": "",
    "a.wma": "",
    "a.flv": "-ar 11025",
}


def audio(folder):
    tone = (9000 * np.sin(np.arange(400) / 3)).astype(np.int16)
    (folder / "source.wav").write_bytes(wav(np.stack([tone, tone // 2], 1), 8000))
    outputs = [word for name, options in FORMS.items() for word in (*options.split(), "-fflags", "bitexact", name)]
    subprocess.run(["ffmpeg", "-v", "error", "-i", "source.wav", *outputs], cwd=folder, check=True)
    saved = {name: (folder / name).read_bytes() for name in FORMS}
    seeds = list(saved.values())
    for name in "s16le.wav", "a.flac", "a.ogg", "a.mp3":
        seeds += [saved[name] * 2, b"ID3\3\0\0\0\0\0\x08" + bytes(8) + saved[name] + b"TAG" + bytes(125)]
    seeds += [wav(tone, stated=size) for size in (0, 100, 0xFFFFFFFF)]
    chunk = b"LIST" + struct.pack("<I", 5) + bytes(6)
    seeds += [wav(tone, before=chunk, after=chunk), wav(tone / 32768, 384000)]
    # At the lowest rate, these fill several blocks, in which the mix of the channels changes.
    for gains in [(1, 1), (1, -1), (0, 0), (-1, 1)], [(1, 0, 0, 0), (1, -1, 1, -1), (1, 1, 1, 1)]:
        seeds.append(wav(np.concatenate([np.outer(tone, np.int16(each)) for each in gains]), 1000))
    for contents in seeds:
        yield {"audio": contents}
