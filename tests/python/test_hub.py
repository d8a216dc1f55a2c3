"""Models named "hf:...", against a Hub on loopback."""

import fcntl
import itertools
import json
import os
import pickle
import signal
import ssl
import struct
import subprocess
import sys
import threading

import numpy as np
import pytest

import milrun
from mock_hub import MockHub, digest
from support import MILRUN, run, run_on_terminal, run_python
from toy_language_model import continuation, write_model
from whisper_bundles import level, scene, write_scripted_bundle, write_wav

COUNT = 4096
PROGRAM = f"""program(1.3)
{{ func main<ios18>(tensor<fp32, [1]> x) {{
    tensor<fp32, [{COUNT}]> w = const()[val = tensor<fp32, [{COUNT}]>(
        BLOBFILE(path = string("@model_path/weights/weight.bin"), offset = uint64(64)))];
    tensor<fp32, [{COUNT}]> y = add(x = x, y = w);
}} -> (y); }}
""".encode()
NAME = "hf:owner/repo/small/Net.mlmodelc"
WEIGHTS = "small/Net.mlmodelc/weights/weight.bin"


def model_files(folder, value):
    header = struct.pack("<II56xIIQQ40x", 1, 2, 0xDEADBEEF, 2, 4 * COUNT, 128)
    weights = header + np.full(COUNT, value, np.float32).tobytes()
    files = {"model.mil": PROGRAM, "weights/weight.bin": weights, "analytics/coremldata.bin": b"unused"}
    return {folder + path: data for path, data in files.items()}


FILES = model_files("small/Net.mlmodelc/", 1) | model_files("large é #1/Net.mlmodelc/", 2) | {"README.md": b"Hello"}
DIGEST = digest(WEIGHTS, FILES[WEIGHTS])


@pytest.fixture
def cache(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    return tmp_path / "home/hub"


@pytest.fixture
def hub(cache, monkeypatch):
    hub = MockHub()
    hub.commit(FILES)
    monkeypatch.setenv("HF_ENDPOINT", hub.api.url)
    yield hub
    hub.close()


@pytest.fixture
def blob(cache):
    return cache / "models--owner--repo/blobs" / DIGEST


def weight_of(name):
    y = milrun.Model(name).predict({"x": [0]})["y"]
    assert (y == y[0]).all()
    return y[0]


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
    assert "HTTP 404" in run(MILRUN, "run", f"hf:owner/repo@{unlisted}", status=1)


def test_a_branch_that_moves_while_it_is_listed(hub, cache):
    def move(entries):
        hub.commit(model_files("small/Net.mlmodelc/", 7))
        return entries

    hub.lists_commits, hub.edit_listing = False, move
    assert "'main' moved while its files were listed" in run(MILRUN, "run", NAME, status=1)
    assert not [path for path in cache.rglob("*") if path.is_file()]
    assert weight_of(NAME) == 7


def files_in(folder, prefix):
    return {f"{prefix}{path.relative_to(folder)}": path.read_bytes() for path in folder.rglob("*") if path.is_file()}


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
    ("name", "message"),
    [
        ("hf:owner", "expected hf:OWNER/REPO"),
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


def test_a_busy_hub_is_asked_again(hub):
    statuses = itertools.cycle([429, None, 503, None])
    hub.edit_answer = lambda *answer: (status, {}, b"") if (status := next(statuses)) else answer
    assert weight_of(NAME) == 1


def test_a_broken_connection_is_resumed(hub):
    hub.edit_download = lambda status, headers, body: (status, headers | {"Content-Length": len(body)}, body[:6000])
    assert weight_of(NAME) == 1
    assert [request.headers.get("Range") for request in hub.storage.requests] == [None, "bytes=6000-", "bytes=12000-"]


@pytest.mark.parametrize(
    ("left", "honours_ranges", "ranges"),
    [
        (FILES[WEIGHTS][:100], True, ["bytes=100-"]),
        (FILES[WEIGHTS][:100], False, ["bytes=100-"]),
        (b"wrong", True, ["bytes=5-", None]),
        (FILES[WEIGHTS], True, []),
        (FILES[WEIGHTS] + b"more", True, [None]),
    ],
    ids=["start", "no ranges", "damaged", "whole", "too long"],
)
def test_what_an_earlier_run_left_is_used_if_right(hub, blob, left, honours_ranges, ranges):
    blob.parent.mkdir(parents=True)
    blob.with_suffix(".incomplete").write_bytes(left)
    hub.honours_ranges = honours_ranges
    assert weight_of(NAME) == 1
    assert [request.headers.get("Range") for request in hub.storage.requests] == ranges
    assert not blob.with_suffix(".incomplete").exists()


@pytest.mark.parametrize(
    ("edit", "message"), [(lambda body: body[:-1] + b"!", "checksum"), (lambda body: body + b"!", "more than the")]
)
def test_a_wrong_download_is_discarded(hub, blob, edit, message):
    hub.edit_download = lambda status, headers, body: (status, headers, edit(body))
    output = run(MILRUN, "run", NAME, status=1)
    assert message in output
    assert WEIGHTS in output
    assert list(blob.parent.glob(f"{DIGEST}*")) == []


def test_a_small_file_is_verified_too(hub):
    hub.edit_listing = lambda entries: [entry | {"oid": "2" * 40} for entry in entries]
    assert "model.mil: what arrived does not have the checksum" in run(MILRUN, "inspect", NAME, status=1)


def test_a_cached_file_that_was_cut_is_fetched_again(hub, blob):
    run(MILRUN, "run", NAME, "-i", "x=0")
    blob.write_bytes(b"short")
    assert weight_of(NAME) == 1


@pytest.mark.parametrize("source", ["HF_TOKEN", "file"])
def test_the_token_goes_to_the_hub_alone(hub, cache, monkeypatch, source):
    hub.token = "made-up"
    cache.mkdir(parents=True)
    (cache.parent / "token").write_text("made-up\n") if source == "file" else monkeypatch.setenv(source, "made-up")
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


@pytest.mark.parametrize(
    ("variables", "folder"),
    [
        ({"HOME": "{}"}, ".cache/huggingface/hub"),
        ({"XDG_CACHE_HOME": "{}/x"}, "x/huggingface/hub"),
        ({"HOME": "{}", "HF_HOME": "~/h"}, "h/hub"),
        ({"BASE": "{}", "HF_HUB_CACHE": "$BASE/c", "HUGGINGFACE_HUB_CACHE": "{}/old"}, "c"),
    ],
)
def test_where_the_cache_is(hub, tmp_path, monkeypatch, variables, folder):
    monkeypatch.delenv("HF_HOME")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    run(MILRUN, "inspect", NAME, env={name: value.format(tmp_path) for name, value in variables.items()})
    assert (tmp_path / folder / "models--owner--repo/refs/main").is_file()


def test_it_waits_for_the_holder_of_the_lock(hub, cache, blob):
    (locks := cache / ".locks/models--owner--repo").mkdir(parents=True)
    with (locks / f"{DIGEST}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = subprocess.Popen([MILRUN, "run", NAME, "-i", "x=0"], stderr=subprocess.PIPE, text=True)
        assert "waiting for another process" in process.stderr.readline()
        blob.write_bytes(FILES[WEIGHTS])
    process.communicate()
    assert process.returncode == 0
    assert hub.storage.requests == []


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


@pytest.mark.torch
def test_huggingface_hub_reads_what_milrun_fetched(hub):
    assert weight_of(NAME) == 1
    code = """
        import sys, huggingface_hub as hf
        assert open(hf.hf_hub_download("owner/repo", sys.argv[1]), "rb").read(4) == bytes([1, 0, 0, 0])
        cache = hf.scan_cache_dir()
        assert not cache.warnings and [(repo.nb_files, list(repo.refs)) for repo in cache.repos] == [(2, ["main"])]
    """
    for offline in "01":
        run_python(code, WEIGHTS, env={"HF_HUB_OFFLINE": offline})
    assert len(hub.storage.requests) == 1


@pytest.mark.torch
def test_a_listing_alone_is_no_damage_to_huggingface_hub(hub):
    assert len(milrun.list_models(f"hf:owner/repo@{hub.revisions['main']}")) == 2
    run_python("import huggingface_hub as hf; cache = hf.scan_cache_dir(); assert cache.repos and not cache.warnings")


@pytest.mark.torch
def test_milrun_reads_what_huggingface_hub_fetched(hub, monkeypatch):
    run_python("import huggingface_hub as hf; hf.snapshot_download('owner/repo', allow_patterns='small/*')")
    hub.downloads()
    for offline in "10":
        monkeypatch.setenv("HF_HUB_OFFLINE", offline)
        assert weight_of(NAME) == 1
    assert hub.downloads() == []
