"""The server on trained models, through the real clients."""

import re

import numpy as np
import pytest
import tritonclient.http as triton

import milrun
from scripts.trained import speech
from scripts.trained.case import load_calls
from serving import Server, inputs
from support import run_python
from test_manual import blocks
from whisper_bundles import write_wav

pytestmark = pytest.mark.trained


def test_the_manual(converted, tmp_path):
    (minilm := tmp_path / "minilm").mkdir()
    (minilm / "model.mlpackage").symlink_to(converted("minilm") / "model.mlpackage")
    (minilm / "tokenizer.json").symlink_to(converted("minilm-tokens") / "tokenizer.json")
    recording = write_wav(tmp_path / "speech.wav", speech.speak(speech.SENTENCES[:1]).clip(-1, 1))
    code = "".join(blocks("serve.md", "python"))
    with Server(f"minilm={minilm}", f"whisper={converted('whisper-tiny')}") as server:
        printed = run_python(code.replace("127.0.0.1:8000", server.address), cwd=tmp_path).splitlines()
    text = milrun.Transcriber(converted("whisper-tiny")).transcribe(recording).text
    assert text
    assert printed == [*re.findall(r"print.*  # (.*)", code), text]


def test_two_conversations_in_turn(converted):
    folder = converted("smollm2-int4")
    model = milrun.Model(folder / "model.mlpackage")
    states = {"ahead": model.make_state(), "behind": model.make_state()}
    calls = [arrays for arrays, _ in load_calls(folder)][:5]
    steps = sorted((i + 1.5 * (name == "behind"), i, name) for name in states for i in range(len(calls)))
    with Server(f"lm={folder}") as server, triton.InferenceServerClient(server.address) as client:
        for _, i, name in steps:
            result = client.infer("lm", inputs(**calls[i]), sequence_id=name, sequence_start=i == 0)
            for output, expected in model.predict(calls[i], states[name]).items():
                np.testing.assert_array_equal(result.as_numpy(output), expected, strict=True)
