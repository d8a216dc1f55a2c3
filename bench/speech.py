"""Times `milrun transcribe` on much audio. The first command rewrites its section of docs/performance.md.

batch    hours of audio an hour, on 200 clips in mixed formats
length   the memory and time that one hour and ten hours take
"""

import argparse
import json
import random
import struct
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench.cases import CONVERSATION
from bench.engines import THREADS
from bench.page import write_section
from scripts.trained.case import creating
from scripts.trained.speech import RATE, SENTENCES, decode, speak

# Extension, sample rate and channels.
FORMS = [("wav", 16000, 1), ("m4a", 44100, 2), ("mp3", 44100, 2), ("flac", 48000, 1), ("ogg", 22050, 1)]


def write_clips(folder: Path) -> None:
    """Half are a part of the conversation, and half are some sentences of espeak-ng."""
    choice = random.Random(0)
    conversation = decode(CONVERSATION.read_bytes())
    sentences = [speak([sentence]) for sentence in SENTENCES]
    for index in range(200):
        if index % 2:
            audio = np.concatenate(choice.sample(sentences, choice.randint(1, len(sentences))))
        else:
            audio = conversation[choice.randint(0, 25 * RATE) :]
        extension, rate, channels = FORMS[index % len(FORMS)]
        command = ["ffmpeg", "-v", "error", "-f", "f32le", "-ar", str(RATE), "-i", "-", "-ar", str(rate), "-ac"]
        subprocess.run([*command, str(channels), folder / f"{index:03}.{extension}"], input=audio.tobytes(), check=True)


def batch(args: argparse.Namespace) -> None:
    if not (clips := args.models / "speech-clips").exists():
        with creating(clips) as folder:
            write_clips(folder)
    command = [args.build / "milrun", "transcribe", args.models / "whisper-tiny", clips, "--json"]
    sentences = []
    for jobs in args.jobs:
        start = time.perf_counter()
        results = [json.loads(line) for line in subprocess.check_output([*command, "--jobs", str(jobs)]).splitlines()]
        seconds = time.perf_counter() - start
        audio = sum(result["duration"] for result in results)
        retried = sum(any(segment["temperature"] for segment in result["segments"]) for result in results)
        print(f"{len(results)} clips, {audio / 60:.1f} min, {retried} retried hotter; --jobs {jobs}: {seconds:.1f} s,")
        print(f"  {audio / seconds:.1f} hours of audio an hour")
        sentences.append(
            f"With `--jobs {jobs}`, {len(results)} clips of {audio / 60:.0f} minutes in all take {seconds:.0f} s, "
            f"which is **{audio / seconds:.0f} hours of audio an hour**."
        )
    write_section("batch", "\n".join(sentences))


def stream(command: list[str | Path], hours: int) -> tuple[float, float, float]:
    """Seconds of CPU, megabytes at the peak and megabytes of JSON, for speech that comes as WAV through a pipe."""
    minute = (np.resize(speak(SENTENCES), 60 * RATE) * 32767).astype("<i2").tobytes()
    size = len(minute) * 60 * hours
    fields = (b"RIFF", size + 36, b"WAVEfmt ", 16, 1, 1, RATE, 2 * RATE, 2, 16, b"data", size)
    with TemporaryDirectory() as name:
        folder = Path(name)
        # A child process inherits its parent's peak memory, so the command is started from a small one.
        timed = ["/usr/bin/time", "-f", "%U %S %M", "-o", folder / "usage", *command, "-", "--json", "-o", folder]
        with subprocess.Popen(timed, stdin=subprocess.PIPE) as process:
            assert process.stdin is not None
            process.stdin.write(struct.pack("<4sI8sIHHIIHH4sI", *fields))
            for _ in range(60 * hours):
                process.stdin.write(minute)
        transcript = (folder / "stdin.json").read_bytes()
        if (duration := json.loads(transcript)["duration"]) != 3600 * hours:
            raise RuntimeError(f"{duration} s of {hours} hours were transcribed")
        user, system, kilobytes = map(float, (folder / "usage").read_text().split())
    return user + system, kilobytes / 1000, len(transcript) / 1e6


def length(args: argparse.Namespace) -> None:
    for bundle in args.bundles:
        for hours in (1, 10):
            command = [args.build / "milrun", "transcribe", bundle, "--threads", "1", "--temperature", "0"]
            seconds, peak, transcript = stream(command, hours)
            print(f"{bundle.name}, {hours} h: {seconds:.1f} s of CPU, peak {peak:.1f} MB, JSON {transcript:.2f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m bench.speech", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--models", type=Path, default=Path(".cache/models"), help="as scripts.trained fills it")
    commands = parser.add_subparsers(required=True)
    for function in (batch, length):
        commands.add_parser(function.__name__).set_defaults(function=function)
    commands.choices["batch"].add_argument("--jobs", type=int, nargs="*", default=[THREADS])
    commands.choices["length"].add_argument("bundles", type=Path, nargs="+", metavar="BUNDLE")
    args = parser.parse_args()
    args.function(args)


if __name__ == "__main__":
    main()
