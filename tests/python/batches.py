"""What the tests of batches share: a small language model for rows, and a scripted Whisper for files."""

import csv
import io
import subprocess

import pytest

from support import MILRUN, run
from toy_language_model import continuation, write_model
from whisper_bundles import level, scene, write_scripted_bundle, write_wav

TEXTS = ["plain", 'a "b", c; d', "naïve €"]
TOO_LONG = "x" * 64


@pytest.fixture(scope="module", name="model")
def language_model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("language"))


@pytest.fixture(name="generate")
def generate_rows(model, tmp_path):
    def generate(*arguments, status=0, tokens=3, **options):
        command = [str(word) for word in (MILRUN, "generate", model, "--max-tokens", tokens, *arguments)]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60, **options)
        assert result.returncode == status, result.stderr
        return result

    return generate


def answers(texts):
    return [continuation(text, 3) for text in texts]


def table(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def read_table(path):
    return list(csv.DictReader(io.StringIO(path.read_bytes().decode("utf-8-sig"), newline="")))


@pytest.fixture(scope="module", name="bundle")
def speech_bundle(tmp_path_factory):
    scenes = [scene(0.0, f" {number}.", 1.0) for number in (1, 2, 3)]
    return write_scripted_bundle(tmp_path_factory.mktemp("speech") / "bundle", *scenes)


@pytest.fixture(name="transcribe")
def transcribe_files(bundle, tmp_path):
    """Of three recordings whose names differ only in their folder or their extension."""
    for number, name in enumerate(["in/a/x.wav", "in/a/x.WAV", "in/b/x.wav"], 1):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        write_wav(tmp_path / name, level(number, 1))
    return lambda *arguments, **options: run(MILRUN, "transcribe", bundle, *arguments, cwd=tmp_path, **options)


def outputs(folder):
    return {
        str(path.relative_to(folder)): path.read_text()
        for path in folder.rglob("*")
        if path.is_file() and path.suffix != ".mark"
    }
