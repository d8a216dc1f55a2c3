"""A Hub that is busy or out of reach, and downloads that break."""

import contextlib
import email.utils
import itertools
import os
import signal
import subprocess
import sys
import time

import pytest

import milrun
from hubs import DIGEST, FILES, NAME, RUN, WEIGHTS, empty_cache, model_files, running_hub, weight_of, weights_blob  # noqa: F401
from mock_hub import HANG_UP, Server
from support import MILRUN, run


def failing(*failures):
    """An edit that gives these answers first. None lets the real one through."""
    remaining = iter(failures)
    return lambda *answer: next(remaining, None) or answer


FAILURES = [HANG_UP, *((status, {}, b"") for status in (408, 429, 500, 503))]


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
