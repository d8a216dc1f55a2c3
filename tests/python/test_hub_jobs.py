"""What a whole command or pipeline asks of the Hub."""

import collections
import json
import pickle

import pytest

import milrun
from hubs import NAME, empty_cache, files_in, model_files, running_hub  # noqa: F401
from mock_hub import HANG_UP
from serving import Server
from support import MILRUN, run
from text_models import write_cipher, write_encoder
from toy_language_model import write_model
from whisper_bundles import level, scene, write_scripted_bundle, write_wav


@pytest.fixture
def bundles(hub, tmp_path):
    folder = tmp_path / "repository"
    write_encoder(folder / "classifier", id2label={0: "a", 1: "b", 2: "c"})
    write_encoder(folder / "embedder", "last_hidden_state")
    (folder / "embedder/1_Pooling").mkdir()
    (folder / "embedder/1_Pooling/config.json").write_text('{"pooling_mode_mean_tokens": true}')
    write_cipher(folder / "cipher")
    write_model(folder / "language")
    write_scripted_bundle(folder / "speech", scene(0.0, " One.", 1.0))
    write_wav(tmp_path / "a.wav", level(1, 1))
    hub.commit(files_in(folder, ""))


def repeated_requests(hub):
    counts = collections.Counter(request.path for request in hub.api.requests)
    assert counts["/api/models/owner/repo/revision/main"] > 0
    hub.api.requests.clear()
    return {path: count for path, count in counts.items() if count > 1}


JOBS = [
    ("classify", "classifier", "good", milrun.Classifier),
    ("embed", "embedder", "good", milrun.Embedder),
    ("phonemize", "cipher", "cat", milrun.Phonemizer),
    ("generate", "language", "x", milrun.TextGenerator),
    ("transcribe", "speech", "a.wav", milrun.Transcriber),
]


@pytest.mark.parametrize(("command", "folder", "item", "pipeline"), JOBS, ids=[job[0] for job in JOBS])
def test_nothing_is_asked_for_twice(hub, bundles, tmp_path, command, folder, item, pipeline):
    name = f"hf:owner/repo/{folder}"
    run(MILRUN, command, name, item, cwd=tmp_path)
    assert repeated_requests(hub) == {}
    pipeline(name, tokenizer=None if command == "phonemize" else name)
    assert len(hub.api.requests) == 1


def test_the_server_asks_once_for_all_its_models(hub, bundles):
    with Server(*(f"{name}=hf:owner/repo/{name}" for name in ("classifier", "embedder", "speech"))):
        assert repeated_requests(hub) == {}


def test_a_second_load_sees_a_new_commit(hub, tmp_path):
    loaded = []
    for names in ("abc", "xyz"):
        write_encoder(tmp_path / names, id2label=dict(enumerate(names)))
        hub.commit(files_in(tmp_path / names, ""))
        loaded.append(milrun.Classifier("hf:owner/repo"))
    assert ["".join(classifier.classes) for classifier in loaded] == ["abc", "xyz"]


def test_a_pickle_keeps_its_commit(hub, tmp_path, monkeypatch):
    pickled = pickle.dumps(milrun.Model(NAME))
    assert repeated_requests(hub) == {}
    hub.commit(model_files("small/Net.mlmodelc/", 7))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "elsewhere"))
    assert pickle.loads(pickled).predict({"x": [0]})["y"][0] == 1


def test_a_cached_tokenizer_does_not_wait_for_a_likelier_one(hub, tmp_path):
    model = write_encoder(tmp_path / "model", _name_or_path="repo")
    hub.commit({"vocab.txt": (vocabulary := model.parent / "vocab.txt").read_bytes()})
    vocabulary.unlink()
    wanted = run(MILRUN, "classify", model, "good")
    metadata = {"userDefinedMetadata": {"co.huggingface.exporters.name": "output/checkpoint-500"}}
    (model / "metadata.json").write_text(json.dumps([metadata]))
    hub.edit_answer = lambda *answer: HANG_UP
    output = run(MILRUN, "classify", model, "good")
    assert output.endswith(wanted)
    assert "retry" not in output
