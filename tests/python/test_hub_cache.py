"""The cache that milrun shares with huggingface_hub and with its own earlier release."""

import fcntl
import json
import os
import subprocess

import pytest

import milrun
from hubs import DIGEST, FILES, NAME, RUN, WEIGHTS, empty_cache, model_files, running_hub, weight_of, weights_blob  # noqa: F401
from mock_hub import digest, is_lfs
from support import MILRUN, run, run_python
from whisper_bundles import write_tokenizer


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
