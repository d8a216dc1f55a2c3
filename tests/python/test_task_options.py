"""The table of task kinds in src/tasks/kinds.cpp: Python's signatures follow it, and the marks of jobs outlive it."""

import inspect
import os
import runpy
import sys
import typing
from unittest import mock

import numpy as np
import pytest

import milrun
from milrun import _native
from support import DOUBLE, MILRUN, ROOT, run, write_program
from test_vad import ECHO
from text_models import write_cipher, write_encoder
from toy_language_model import write_model
from whisper_bundles import level, scene, write_scripted_bundle, write_wav

# Each kind's class, and the method that takes its options for a call.
CLASSES = {
    "transcribe": (milrun.Transcriber, "transcribe"),
    "vad": (milrun.VoiceDetector, "detect"),
    "embed_audio": (milrun.AudioEmbedder, "embed"),
    "embed_text": (milrun.Embedder, "embed"),
    "classify": (milrun.Classifier, "zero_shot"),
    "classify_image": (milrun.ImageClassifier, "classify"),
    "detect": (milrun.Detector, "detect"),
    "embed_image": (milrun.ImageEmbedder, "embed"),
    "phonemize": (milrun.Phonemizer, "phonemize"),
    "generate": (milrun.TextGenerator, "generate"),
}
ONLY_IN_PYTHON = {"sample_rate", "stream"}


def choices_in(hint):
    if typing.get_origin(hint) is typing.Literal:
        return list(typing.get_args(hint))
    return [choice for part in typing.get_args(hint) for choice in choices_in(part)]


def options_in(function):
    """As the table gives them: the default and the choices of each parameter after `self` and the model or input."""
    hints = typing.get_type_hints(function)
    return {
        name: (None if parameter.default in ((), parameter.empty) else parameter.default, choices_in(hints[name]))
        for name, parameter in list(inspect.signature(function).parameters.items())[2:]
        if name not in ONLY_IN_PYTHON
    }


@pytest.mark.parametrize("kind", _native.task_kinds())
def test_the_signatures_have_the_keywords_defaults_and_choices_of_the_table(kind):
    task, method = CLASSES[kind]
    assert (options_in(task.__init__), options_in(getattr(task, method))) == _native.task_kinds()[kind]


def test_the_ray_stage_takes_and_passes_on_the_options_of_transcribe(monkeypatch):
    for name in "ray", "ray.data":
        monkeypatch.setitem(sys.modules, name, mock.Mock())
    dataset = mock.Mock()
    runpy.run_path(ROOT / "python/milrun/ray.py", run_name="milrun.ray_on_a_mock")["transcribe"](
        dataset, "bundle", language="de"
    )
    _, _, options, _ = dataset.map.call_args.kwargs["fn_constructor_args"]
    defaults = {keyword: default for keyword, (default, _) in _native.task_kinds()["transcribe"][1].items()}
    assert options == defaults | {"language": "de", "sample_rate": None}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp
    classes = {"0": "entailment", "1": "neutral", "2": "contradiction"}
    return {
        "transcribe": write_scripted_bundle(folder("speech") / "bundle", scene(0.0, " One.", 1.0)),
        "vad": write_program(folder("vad"), ECHO),
        "embed": write_encoder(folder("embed"), "last_hidden_state"),
        "classify": write_encoder(folder("classify"), id2label=classes),
        "phonemize": write_cipher(folder("phonemize")),
        "generate": write_model(folder("generate")),
    }


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"threads": 0}, milrun.InputError, "threads is 0; expected a positive number, or None for every CPU"),
        ({"threads": 1.5}, TypeError, "'float' object cannot be interpreted as an integer"),
        ({"pad_id": -1}, milrun.InputError, "pad_id is -1; expected a number from 0 to 2147483647, or None"),
        ({"pad_id": 2**70}, milrun.InputError, f"pad_id is {2**70}; expected a number from 0 to"),
        ({"precision": None}, TypeError, "precision must be a string, not NoneType"),
        ({"precision": "fp8"}, milrun.InputError, "there is no precision 'fp8'"),
        ({"classes": [1]}, TypeError, "each item of classes must be a string, not int"),
        ({"classes": "abc"}, TypeError, "not the one string 'abc'"),
        ({"tokenizer": "a\0b"}, milrun.InputError, "holds a null character"),
    ],
)
def test_bad_keywords(models, options, error, message):
    with pytest.raises(error, match=message):
        milrun.Classifier(models["classify"], **options)


def test_the_options_of_a_call_do_not_outlast_it(models):
    generator = milrun.TextGenerator(models["generate"], threads=np.int64(1))
    whole = generator.generate("x", max_tokens=2**70).text
    assert generator.generate("x", max_tokens=np.uint8(2), stop=iter(["?"])).text == whole[:2]
    assert generator.generate("x").text == whole != whole[:2]


# Each command with options that change its results, and the start of their digest in the marks of existing outputs.
STORED_DIGESTS = [
    (
        "transcribe a.wav --no-optimize --precision fp32 --reference-decoding --temperature 0 --timestamps auto "
        "--translate --prompt One --language en",
        "31b3176ccb912928",
    ),
    (
        "vad a.wav --precision auto --function main --padding 0 --max-speech inf --min-silence 1 --min-speech 0 "
        "--threshold 0.5 --probabilities --json",
        "1abbcab55ec36dc4",
    ),
    (
        "embed cat --precision fp32 --truncate --tokenizer-class bert --first-position 0 --pad-id 0 --prompt a "
        "--no-normalize --pooling max",
        "105ec4b296ad1621",
    ),
    (
        "classify cat --truncate --classes entailment,b,c --multi-label --hypothesis {} --labels cat,good",
        "d5b8ca9f02845c91",
    ),
    (
        "phonemize a --precision fp32 --truncate --no-generation-config --max-tokens 3 --language spa",
        "3faa9d8e11c8603e",
    ),
    (
        "generate a --precision fp32 --no-generation-config --seed 0 --repetition-penalty 1 --min-p 0 --top-p 1 "
        "--top-k 1 --temperature 0 --stop y --stop z --max-tokens 2 --system s --chat --function main",
        "a8a9b604547241fb",
    ),
]


@pytest.mark.parametrize(("words", "digest"), STORED_DIGESTS, ids=[words.split()[0] for words, _ in STORED_DIGESTS])
def test_a_job_keeps_its_digest_so_that_an_earlier_batch_resumes(models, tmp_path, words, digest):
    command, *arguments = words.split()
    write_wav(tmp_path / "a.wav", level(1, 1))
    run(MILRUN, command, models[command], *arguments, "--threads", 1, "--jobs", 2, "-o", "out/all.txt", cwd=tmp_path)
    files = sorted(path for path in (tmp_path / "out").rglob("*") if path.is_file())
    mark = files[0].read_text() if files[0].suffix == ".mark" else os.getxattr(files[0], "user.milrun.job").decode()
    assert mark.startswith(f'"{command}"\n"{digest}')


def test_an_integer_that_overflows_is_refused_and_not_clamped(tmp_path):
    command = [MILRUN, "run", write_program(tmp_path, DOUBLE), "--random-inputs", "--seed"]
    run(*command, str(2**63 - 1))
    assert "--seed" in run(*command, str(2**63), status=2)
