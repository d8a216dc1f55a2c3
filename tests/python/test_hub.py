"""Models named "hf:...", against a Hub on loopback."""

import contextlib
import email.utils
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
import time
from pathlib import Path

import numpy as np
import pytest

import milrun
from mock_hub import HANG_UP, MockHub, Server, digest, is_lfs
from support import MILRUN, run, run_on_terminal, run_python
from toy_language_model import continuation, write_model
from whisper_bundles import level, scene, write_scripted_bundle, write_tokenizer, write_wav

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
    monkeypatch.setenv("MILRUN_HUB_MAX_WAIT", "0")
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


def failing(*failures):
    """An edit that gives these answers first. None lets the real one through."""
    remaining = iter(failures)
    return lambda *answer: next(remaining, None) or answer


FAILURES = [HANG_UP, *((status, {}, b"") for status in (408, 429, 500, 503))]
RUN = MILRUN, "run", NAME, "-i", "x=0"


def test_each_request_is_retried_five_times(hub):
    answers = itertools.cycle([*FAILURES, None])
    hub.edit_answer = lambda *answer: next(answers) or answer
    assert weight_of(NAME) == 1


@pytest.mark.parametrize("server", ["api", "storage"])
@pytest.mark.parametrize(("failure", "tries"), [(HANG_UP, 6), ((503, {}, b""), 6), ((403, {}, b""), 1)])
def test_retries_end(hub, server, failure, tries):
    setattr(hub, "edit_answer" if server == "api" else "edit_download", lambda *answer: failure)
    assert run(*RUN, status=1).count("; retry ") == tries - 1
    assert len(getattr(hub, server).requests) == tries


@contextlib.contextmanager
def started(*command, max_wait=""):
    environment = os.environ | {"MILRUN_HUB_MAX_WAIT": max_wait, "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield process
        finally:
            process.kill()


def test_the_waits_grow(hub):
    hub.edit_answer = lambda *answer: HANG_UP
    with started(*RUN) as process:
        waits = [process.stderr.readline().split("; ")[-1] for _ in range(3)]
    assert waits == ["retry 1 of 5 in 1 s\n", "retry 2 of 5 in 2 s\n", "retry 3 of 5 in 4 s\n"]


@pytest.mark.parametrize("edit", ["edit_answer", "edit_download"])
@pytest.mark.parametrize(
    ("status", "headers", "said"),
    [
        (429, {"RateLimit": '"api";r=0;t=300'}, " and asks for a wait of 300 s; retry 1 of 5 in 301 s"),
        (429, {"RateLimit": '"a";r=5;t=99, "b"; t=55; r=0'}, " and asks for a wait of 55 s; retry 1 of 5 in 56 s"),
        (503, {"RateLimit": '"api";r=10;t=55'}, "; retry 1 of 5 in 1 s"),
        (503, {"Retry-After": 120}, " and asks for a wait of 120 s; retry 1 of 5 in 121 s"),
        (429, {"Retry-After": "soon", "RateLimit": ";r=0;t=-5"}, "; retry 1 of 5 in 1 s"),
    ],
)
def test_the_server_may_ask_for_a_longer_wait(hub, edit, status, headers, said):
    setattr(hub, edit, lambda *answer: (status, headers, b""))
    with started(*RUN) as process:
        note = process.stderr.readline()
    assert note.startswith("note: hf:owner/repo")
    assert note.endswith(f"answered HTTP {status}{said}\n")


@pytest.mark.parametrize(
    "headers",
    [
        {"Retry-After": 361},
        {"Retry-After": email.utils.formatdate(time.time() + 86_400, usegmt=True)},
        {"RateLimit": '"api";r=0;t=' + "9" * 30},
    ],
    ids=["seconds", "date", "huge"],
)
def test_too_long_a_wait_is_an_error(hub, headers):
    hub.edit_answer = lambda *answer: (429, headers, b"")
    assert "more than the 360 s of MILRUN_HUB_MAX_WAIT" in run(*RUN, status=1, env={"MILRUN_HUB_MAX_WAIT": ""})
    assert len(hub.api.requests) == 1
    assert "expected a whole number of seconds" in run(*RUN, status=1, env={"MILRUN_HUB_MAX_WAIT": "5m"})


def test_ctrl_c_stops_a_wait(hub):
    hub.edit_answer = lambda *answer: (429, {"Retry-After": 300}, b"")
    code = f"import milrun, signal; signal.signal(signal.SIGINT, signal.default_int_handler); milrun.Model({NAME!r})"
    with started(sys.executable, "-c", code) as process:
        assert "in 301 s" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1].endswith("KeyboardInterrupt\n")


def test_a_proxy_that_refuses_is_not_asked_again(cache):
    with contextlib.closing(Server(lambda request: (403, {}, b""))) as proxy:
        env = {"https_proxy": proxy.url, "HF_ENDPOINT": proxy.url.replace("http:", "https:")}
        assert "403" in run(*RUN, status=1, env=env)
    assert len(proxy.requests) == 1


@pytest.mark.parametrize(
    ("failure", "tries"), [(HANG_UP, 2), ((503, {}, b""), 2), ((429, {"RateLimit": '"api";r=0;t=55'}, b""), 1)]
)
def test_a_cached_model_does_not_wait(hub, failure, tries):
    assert weight_of(NAME) == 1
    hub.downloads()
    hub.edit_answer = lambda *answer: failure
    output = run(*RUN, env={"MILRUN_HUB_MAX_WAIT": "", "HF_HUB_DISABLE_PROGRESS_BARS": "1"})
    assert f"using the cached copy of hf:owner/repo, at commit {hub.revisions['main'][:7]}" in output
    assert "retry" not in output
    assert len(hub.api.requests) == tries


@pytest.mark.parametrize("failures", [[HANG_UP], [None, *FAILURES]], ids=["first request", "listing"])
def test_a_passing_failure_does_not_bring_back_the_old_commit(hub, failures):
    assert weight_of(NAME) == 1
    hub.commit(model_files("small/Net.mlmodelc/", 7))
    hub.edit_answer = failing(*failures)
    assert weight_of(NAME) == 7


@pytest.mark.parametrize(("name", "weight"), [(NAME, 1), ("hf:owner/repo/large é #1", 2)])
def test_what_the_cache_lacks_is_waited_for(hub, name, weight):
    milrun.inspect(NAME)
    hub.edit_answer = failing(*FAILURES)
    assert weight_of(name) == weight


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


def damage(blob, data):
    modified = blob.stat().st_mtime_ns
    blob.write_bytes(data)
    os.utime(blob, ns=(modified, modified + 10**9))  # The clock may not have ticked yet.


OTHER_WEIGHTS = model_files("", 9)["weights/weight.bin"]


@pytest.mark.parametrize("data", [b"short", OTHER_WEIGHTS], ids=["cut", "same size"])
def test_a_cached_file_that_has_changed_is_fetched_again(hub, blob, data):
    run(*RUN)
    damage(blob, data)
    assert "weight.bin has been changed or damaged in the cache" in run(*RUN, status=1, env={"HF_HUB_OFFLINE": "1"})
    assert weight_of(NAME) == 1
    assert [path.read_bytes() for path in blob.parents[1].glob(".milrun/changed/*/weight.bin")] == [data]


def write_unchecked_cache(cache, files, listing, absent=()):
    """As milrun 0.1 leaves it, or huggingface_hub with or without its own listing."""
    folder, commit = cache / "models--owner--repo", "c" * 40
    present = {path: data for path, data in files.items() if path not in absent}
    written = {f"blobs/{digest(path, data)}": data for path, data in present.items()} | {"refs/main": commit.encode()}
    ours, theirs = [], {}
    for path, data in files.items():
        oid, size = digest(path, data), len(data)
        blob = {"oid": oid, "size": size}
        ours.append({"path": path, "type": "file"} | ({"lfs": blob} if is_lfs(path) else blob))
        pointer = {"blob_id": "1" * 40, "lfs_sha256": oid, "lfs_size": size}
        theirs[path] = {"size": size} | (pointer if is_lfs(path) else {"blob_id": oid})
    if listing:
        contents = {".milrun": ours, "trees": {"format_version": 1, "files": theirs}}[listing]
        written[f"{listing}/{commit}.json"] = json.dumps(contents).encode()
    for path, data in written.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
    for path, data in present.items():
        (link := folder / "snapshots" / commit / path).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(folder / "blobs" / digest(path, data), link.parent))


@pytest.mark.parametrize("listing", [".milrun", "trees", None])
def test_a_cache_from_elsewhere_opens_and_is_checked(cache, blob, monkeypatch, listing):
    write_unchecked_cache(cache, FILES, listing)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert weight_of(NAME) == 1
    assert (blob.parents[1] / ".milrun/checked" / DIGEST).stat().st_mtime_ns == blob.stat().st_mtime_ns
    damage(blob, OTHER_WEIGHTS)
    assert "changed or damaged" in run(*RUN, status=1)


@pytest.fixture
def tokenizer_files(tmp_path, monkeypatch, cache):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    write_tokenizer(tmp_path)
    return {
        "tokenizer.json": (tmp_path / "tokenizer.json").read_bytes(),
        "tokenizer_config.json": b'{"tokenizer_class": "WhisperTokenizer", "added_tokens_decoder": {}}',
        "added_tokens.json": b"{}",
        "config.json": b'{"model_type": "whisper"}',
    }


def test_a_tokenizer_that_version_0_1_cached_opens_offline(cache, tokenizer_files):
    write_unchecked_cache(cache, tokenizer_files, ".milrun", absent=["added_tokens.json", "config.json"])
    assert milrun.Tokenizer("hf:owner/repo").encode("a", add_special_tokens=False) == [ord("a")]


def test_settings_that_huggingface_hub_left_out_are_missed_offline(cache, tokenizer_files):
    write_unchecked_cache(cache, tokenizer_files, "trees", absent=["tokenizer_config.json"])
    with pytest.raises(milrun.Error, match=r"tokenizer_config\.json is not in the cache"):
        milrun.Tokenizer("hf:owner/repo")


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
