"""Models named "hf:...", against a Hub on loopback."""

import json
import os
import pickle
import signal
import ssl
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import milrun
from hubs import DIGEST, FILES, NAME, WEIGHTS, empty_cache, files_in, model_files, running_hub, weight_of, weights_blob  # noqa: F401
from mock_hub import MockHub
from support import MILRUN, run, run_on_terminal
from toy_language_model import continuation, write_model
from whisper_bundles import level, scene, write_scripted_bundle, write_wav


def test_only_the_named_model_is_fetched_and_only_once(hub, cache, blob, tmp_path):
    run(MILRUN, "run", NAME, "-i", "x=2", "-o", tmp_path / "out")
    assert (np.load(tmp_path / "out/y.npy") == 3).all()
    assert hub.downloads() == ["small/Net.mlmodelc/model.mil", WEIGHTS]
    commit = (blob.parents[1] / "refs/main").read_text()
    assert commit == hub.revisions["main"]
    assert str((blob.parents[1] / "snapshots" / commit / WEIGHTS).readlink()) == f"../../../../../blobs/{DIGEST}"
    assert weight_of("hf:owner/repo/small/") == 1
    assert hub.downloads() == []
    assert weight_of("hf:owner/repo/large é #1") == 2
    assert hub.downloads() == ["large é #1/Net.mlmodelc/weights/weight.bin"]


def test_a_mirror_that_lists_only_branches(hub):
    hub.lists_commits = False
    hub.commit(model_files("", 5), "refs/pr/1")
    assert weight_of(NAME) == 1
    assert weight_of("hf:owner/repo@refs/pr/1") == 5
    unlisted = hub.commit(model_files("", 6))
    assert weight_of(f"hf:owner/repo@{hub.commit(model_files('', 7))}") == 7
    assert "HTTP 404" in run(MILRUN, "run", f"hf:owner/repo@{unlisted}", status=1)


def test_a_branch_that_moves_while_it_is_listed(hub, cache):
    def move(entries):
        hub.commit(model_files("small/Net.mlmodelc/", 7))
        return entries

    hub.lists_commits, hub.edit_listing = False, move
    assert "'main' moved while its files were listed" in run(MILRUN, "run", NAME, status=1)
    assert not [path for path in cache.rglob("*") if path.is_file()]
    assert weight_of(NAME) == 7


def test_every_command_takes_a_name(hub, tmp_path):
    language = files_in(write_model(tmp_path / "language"), "language/")
    speech = files_in(write_scripted_bundle(tmp_path / "speech", scene(0.0, " One.", 1.0)), "speech/")
    hub.commit(FILES | language | speech | {"speech/TextDecoderContextPrefill.mlmodelc/weights/weight.bin": b"unused"})
    assert run(MILRUN, "generate", "hf:owner/repo/language", "x", "--max-tokens", 3) == continuation("x", 3) + "\n"
    assert hub.downloads() == sorted(language)
    assert run(MILRUN, "transcribe", "hf:owner/repo/speech", write_wav(tmp_path / "a.wav", level(1, 1))) == "One.\n"
    assert hub.downloads() == sorted(speech)
    run(MILRUN, "bench", NAME, "--runs", 1)
    run(MILRUN, "check", NAME, "-i", "x=1")
    run(MILRUN, "convert", NAME, tmp_path / "copy.mlpackage")
    run(MILRUN, "compare", NAME, tmp_path / "copy.mlpackage", "-i", "x=1")


def test_a_repository_may_be_one_model(hub):
    hub.commit(model_files("", 5) | {"original.safetensors": b"large"})
    assert weight_of("hf:owner/repo") == 5
    assert weight_of("hf:owner/repo/model.mil") == 5
    assert hub.downloads() == ["model.mil", "weights/weight.bin"]


def test_inspect_fetches_no_weights(hub):
    names = ["hf:owner/repo/large é #1/Net.mlmodelc", NAME]
    size = sum(map(len, model_files("", 0).values()))
    listed = json.loads(run(MILRUN, "inspect", "hf:owner/repo", "--json"))
    assert listed == {"models": [{"name": name, "bytes": size} for name in names]}
    assert milrun.list_models("hf:owner/repo") == names
    assert hub.downloads() == []
    assert "fp32 [4096]" in run(MILRUN, "inspect", NAME)
    assert list(milrun.inspect(NAME).functions) == ["main"]
    run(MILRUN, "run", NAME, "--random-weights", "--random-inputs")
    assert hub.downloads() == ["small/Net.mlmodelc/model.mil"]


def test_inspect_lists_a_local_folder(tmp_path):
    for path, data in FILES.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_bytes(data)
    (tmp_path / "small/circle").symlink_to(tmp_path)
    lines = run(MILRUN, "inspect", ".", cwd=tmp_path).splitlines()
    assert [line.split("  ")[0] for line in lines] == ["./large é #1/Net.mlmodelc", "./small/Net.mlmodelc"]
    assert "function main" in run(MILRUN, "inspect", tmp_path / "large é #1")


def test_revisions(hub):
    first = hub.revisions["main"]
    assert weight_of(NAME) == 1
    hub.commit(model_files("small/Net.mlmodelc/", 7))
    hub.commit(model_files("small/Net.mlmodelc/", 8), "refs/pr/1")
    assert [weight_of(NAME), weight_of(f"{NAME}@refs/pr/1")] == [7, 8]
    hub.downloads()
    assert weight_of(f"{NAME}@{first}") == 1
    assert hub.api.requests == []


@pytest.mark.parametrize(
    ("name", "weight"),
    [
        ("hf://owner/repo/small", 1),
        ("hf://models/owner/repo/large é #1/", 2),
        ("hf://owner/repo@v2/small/Net.mlmodelc", 3),
        ("hf://owner/repo/small@v2", 3),
        ("hf://models/owner/repo@v2", 3),
        ("hf://owner/repo@refs/pr/1/small", 4),
        ("hf://owner/repo@refs%2Fpr%2F1/small", 4),
        ("hf:owner/repo/small@refs%2Fpr%2F1", 4),
        ("hf://owner/repo@fix%2Fa%40b/small@2x", 5),
        ("hf:owner/repo@fix/a%40b", 5),
        ("hf:repo@v2", 3),
        ("hf://repo@main/small", 1),
        ("hf://models/repo@refs/pr/1/small", 4),
    ],
)
def test_each_form_of_name(hub, name, weight):
    hub.commit(model_files("small/Net.mlmodelc/", 3), "v2")
    hub.commit(model_files("small/Net.mlmodelc/", 4), "refs/pr/1")
    hub.commit(model_files("small@2x/Net.mlmodelc/", 5), "fix/a@b")
    (listed,) = milrun.list_models(name)
    assert [weight_of(name), weight_of(Path(name)), weight_of(listed)] == [weight] * 3


def test_a_name_with_no_owner_is_cached_as_it_is_given(hub, cache):
    hub.commit(model_files("", 5))
    assert weight_of("hf:repo") == 5
    assert (cache / "models--repo/refs/main").read_text() == hub.revisions["main"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hf:", "expected hf:OWNER/REPO"),
        ("hf://models", "expected hf:OWNER/REPO"),
        ("hf://owner/repo@/small", "expected hf:OWNER/REPO"),
        ("hf://owner/repo@main/../x", "expected hf:OWNER/REPO"),
        ("hf://owner/repo@..%2F..%2Fx/small", "is not a branch"),
        ("hf://datasets/owner/repo", "only model repositories, not datasets"),
        ("hf:..", "is not a repository's name"),
        ("hf:owner", "check the name"),
        ("hf:owner/repo/../x", "expected hf:OWNER/REPO"),
        ("hf:owner/repo@../../x", "is not a branch"),
        ("hf:owner/re?po", "is not a repository's name"),
        ("hf:owner/other", "check the name, and if the repository is private or gated, set HF_TOKEN"),
        ("hf:owner/repo@v9", "no such branch, tag or commit"),
        ("hf:owner/repo/small/Nat.mlmodelc", "hf:owner/repo/small holds 'Net.mlmodelc'"),
        ("hf:owner/repo", "holds 2 models"),
    ],
)
def test_a_wrong_name_is_explained(hub, name, message):
    assert message in run(MILRUN, "run", name, status=1)
    assert hub.downloads() == []


@pytest.mark.parametrize("variable", ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", None])
def test_offline(hub, monkeypatch, variable):
    assert weight_of(NAME) == 1
    hub.downloads()
    monkeypatch.setenv(variable, "1") if variable else hub.api.close()
    assert weight_of(NAME) == 1
    with pytest.raises(
        milrun.Error, match=r"hf:owner/repo/large é #1/Net.mlmodelc/weights/weight.bin is not in the cache"
    ):
        weight_of("hf:owner/repo/large é #1")
    assert hub.api.requests == []


def test_the_old_commit_serves_offline_while_the_new_one_is_unfinished(hub, monkeypatch):
    assert weight_of(NAME) == 1
    hub.commit(model_files("small/Net.mlmodelc/", 7))
    hub.edit_download = lambda *response: (403, {}, b"")
    assert "HTTP 403" in run(MILRUN, "run", NAME, status=1)
    monkeypatch.setenv("HF_HUB_OFFLINE", "yes")
    assert weight_of(NAME) == 1


@pytest.mark.parametrize(
    "links",
    [
        {"Link": "<{}>; rel=next"},
        {"Link": '<{}>; title="a"; Rel = "next", <none>; rel="next-archive"'},
        {"Link": '<{}>; rel="next"', "link": '<none>; rel="canonical"'},
    ],
)
def test_each_form_of_link_leads_to_the_next_page(hub, links):
    def edit(status, headers, body):
        url = headers.get("Link", "").split(">")[0][1:]
        return status, {name: value.format(url) for name, value in links.items()} if url else headers, body

    hub.edit_answer = edit
    assert len(milrun.list_models("hf:owner/repo")) == 2
    assert weight_of("hf:owner/repo/large é #1") == 2


@pytest.mark.parametrize("source", ["HF_TOKEN", "file"])
def test_the_token_goes_to_the_hub_alone(hub, cache, monkeypatch, source):
    hub.token = "made-up"
    cache.mkdir(parents=True)
    (cache.parent / "token").write_bytes(b"\xef\xbb\xbfmade-up\r\n" if source == "file" else b"wrong")
    monkeypatch.setenv("HF_TOKEN", "" if source == "file" else "made-up")
    assert "set HF_TOKEN" in run(MILRUN, "run", NAME, status=1, env={"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"})
    assert weight_of(NAME) == 1
    assert ["Authorization" in request.headers for request in hub.storage.requests] == [False]


@pytest.mark.parametrize(
    "change",
    [
        {"path": "small/Net.mlmodelc/../../../../../../../escaped"},
        {"path": "{folder}/escaped"},
        {"oid": "../../../../escaped"},
        {"size": -1},
        {"size": "many"},
    ],
)
def test_a_listing_cannot_reach_outside_the_cache(hub, tmp_path, change):
    change = json.loads(json.dumps(change).replace("{folder}", str(tmp_path)))
    hub.edit_listing = lambda entries: [e | change if e["path"].endswith("model.mil") else e for e in entries]
    assert "error:" in run(MILRUN, "run", NAME, status=1)
    assert hub.downloads() == []
    assert list(tmp_path.rglob("escaped*")) == []


def test_a_redirect_cannot_lead_to_a_local_file(hub, tmp_path):
    (tmp_path / "local").write_bytes(FILES[WEIGHTS])
    hub.edit_download = lambda *response: (302, {"Location": (tmp_path / "local").as_uri()}, b"")
    assert "is not an http or https address" in run(MILRUN, "run", NAME, status=1)


def test_https_needs_a_trusted_certificate_and_stays_https(cache, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    run(*request.split(), "-keyout", key, "-out", certificate)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    hub = MockHub(context)
    hub.commit(FILES)
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_ENDPOINT", hub.api.url)
    assert "SSL_CERT_FILE can name" in run(MILRUN, "inspect", NAME, status=1)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert "function main" in run(MILRUN, "inspect", NAME)
    assert "is not an https address" in run(MILRUN, "run", NAME, status=1)
    hub.close()


def test_progress_is_shown_on_a_terminal(hub, tmp_path):
    assert "% " in run_on_terminal(MILRUN, "run", NAME, "-i", "x=0")
    quiet = {"HF_HUB_CACHE": str(tmp_path / "other"), "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    assert run_on_terminal(MILRUN, "run", NAME, "-i", "x=0", env=quiet) == ""


def test_ctrl_c_stops_a_download_in_python(hub):
    asked, released = threading.Event(), threading.Event()
    hub.edit_download = lambda *response: (asked.set(), released.wait(), response)[-1]
    code = f"import milrun, signal; signal.signal(signal.SIGINT, signal.default_int_handler); milrun.Model({NAME!r})"
    environment = os.environ | {"HF_HUB_DOWNLOAD_TIMEOUT": "600"}
    process = subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE, text=True, env=environment)
    assert asked.wait(60)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60)[1].endswith("KeyboardInterrupt\n")
    released.set()


def test_a_pickle_is_fetched_where_it_is_loaded(hub, tmp_path, monkeypatch):
    pickled = pickle.dumps(milrun.Model(NAME))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "elsewhere"))
    assert pickle.loads(pickled).predict({"x": [1]})["y"][0] == 2
    assert len(hub.storage.requests) == 2
