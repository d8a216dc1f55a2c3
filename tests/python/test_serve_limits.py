"""The server as a process: its limits, its key, its signals, and clients that misbehave."""

import gzip
import json
import resource
import signal
import socket
from contextlib import ExitStack

import pytest

from serving import COUNT, ENDLESS, FOREVER, Server, count, raw_post, read_answer, tensor, wait_until
from support import COUNTER, DOUBLE, MILRUN, run, write_program

INFER = "/v2/models/double/infer"
GOOD = {"inputs": [tensor("x", [1, 2, 3, 4, 5, 6], [2, 3])]}
CHUNKED = f"POST {INFER} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
MAX_BODY = 128 << 10


def data_of(answer):
    status, body = answer
    assert status == 200, body
    return body["outputs"][0]["data"]


def is_doubled(answer):
    return data_of(answer) == [2, 4, 6, 8, 10, 12]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    programs = {"double": DOUBLE, "counter": COUNTER}
    return [f"{name}={write_program(tmp_path_factory.mktemp(name), text)}" for name, text in programs.items()]


@pytest.fixture(scope="module")
def server(models):
    with Server(*models, "--workers", 1, "--max-queue", 1, "--max-body", "128KB") as server:
        yield server


def test_it_listens_on_loopback(server):
    assert server.address.startswith("127.0.0.1:")


def test_the_size_of_a_body(server):
    for size, status in ((MAX_BODY, 200), (MAX_BODY + 1, 413), (MAX_BODY * 100, 413)):
        body = json.dumps(GOOD).encode().ljust(size)
        assert server.post(INFER, body)[0] == status
        assert server.post(INFER, (body[i : i + 5000] for i in range(0, size, 5000)))[0] == status
        assert server.post(INFER, gzip.compress(body), {"Content-Encoding": "gzip"})[0] == status


def test_codings(server):
    body = json.dumps(GOOD).encode()
    assert is_doubled(
        server.post(INFER, gzip.compress(body[:9]) + gzip.compress(body[9:]), {"Content-Encoding": "GZIP"})
    )
    for damaged in (b"", body, gzip.compress(body)[:-3], gzip.compress(body) + b"more"):
        assert "not valid gzip" in server.post(INFER, damaged, {"Content-Encoding": "gzip"})[1]["error"]
    assert server.post(INFER, body, {"Content-Encoding": "br"})[0] == 415


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"\x16\x03\x01 not http\r\n\r\n", 400),
        (b"GET /v2 HTTP/1.1\r\nHost", 400),
        (b"GET /v2 HTTP/1.1\r\nName: " + b"x" * 100_000 + b"\r\n\r\n", 431),
        (b"GET /v2 HTTP/1.1\r\n" + b"Name: x\r\n" * 20_000 + b"\r\n", 431),
        (b"GET /nothing HTTP/1.1\r\n\r\n", 404),
        (b"GET /v2/models/..%2Fmodel.mil%ff% HTTP/1.1\r\n\r\n", 404),
        (b"GET /v2/models/%64ouble/ready?x=1 HTTP/1.0\r\n\r\n", 200),
        (f"GET {INFER} HTTP/1.1\r\n\r\n".encode(), 405),
        (raw_post(INFER, GOOD), 200),
        (raw_post(INFER, GOOD)[:-1], 400),
        (raw_post(INFER, json.dumps(GOOD).encode()[:-1]) + b"}", 400),
        (raw_post(INFER, GOOD, "Content-Length: 1"), 400),
        (raw_post(INFER, GOOD, "Transfer-Encoding: chunked"), 400),
        (raw_post(INFER, GOOD, "Transfer-Encoding: gzip"), 400),
        (f"POST {INFER} HTTP/1.1\r\nContent-Length: -1\r\n\r\n".encode(), 400),
        (f"POST {INFER} HTTP/1.1\r\nContent-Length: {2**62}\r\n\r\n".encode(), 413),
        (CHUNKED + b"xyz\r\n", 400),
        (CHUNKED + b"ffffffffffffffffff\r\n", 400),
        (CHUNKED + b"7fffffffffffffff\r\n" + bytes(MAX_BODY + 1), 413),
        (CHUNKED + b"1;" + b"x" * 100_000, 400),
    ],
    ids=lambda value: str(value)[:60],
)
def test_raw_requests(server, data, status):
    with server.connect(data) as connection:
        connection.shutdown(socket.SHUT_WR)
        assert read_answer(connection)[0] == status
    assert is_doubled(server.post(INFER, GOOD))


def test_pipelines_heads_and_continues(server):
    last = b"GET /v2/health/ready HTTP/1.1\r\nConnection: close\r\n\r\n"
    with server.connect(raw_post(INFER, GOOD) + b"\r\nHEAD /v2/health/live HTTP/1.1\r\n\r\n" + last) as connection:
        answers = connection.makefile("rb").read().split(b"HTTP/1.1 200 OK")[1:]
    bodies = [answer.split(b"\r\n\r\n")[1] for answer in answers]
    assert is_doubled((200, json.loads(bodies[0])))
    assert bodies[1:] == [b"", b'{"ready":true}']

    head, body = raw_post(INFER, GOOD, "Expect: 100-continue").split(b"\r\n\r\n")
    with server.connect(head + b"\r\n\r\n") as connection:
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        assert is_doubled(read_answer(connection))


def test_slow_clients_hold_no_worker(server):
    request = raw_post(INFER, GOOD)
    with ExitStack() as stack:
        slow = [stack.enter_context(server.connect(request[:cut])) for cut in range(len(request))]
        assert is_doubled(server.post(INFER, GOOD))
        for cut, connection in enumerate(slow):
            connection.sendall(request[cut:])
            assert is_doubled(read_answer(connection))


def test_silent_clients_make_way(models):
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    with Server(*models, preexec_fn=few_files) as server, ExitStack() as stack:
        for _ in range(200):
            stack.enter_context(server.connect(b"POST /v2"))
        assert is_doubled(server.post(INFER, GOOD))


def test_large_bodies_share_a_budget(server):
    large = json.dumps(GOOD).encode().ljust(MAX_BODY)
    with ExitStack() as stack:
        for _ in range(16):
            stack.enter_context(server.connect(raw_post(INFER, large)[:-1]))
        wait_until(lambda: server.post(INFER, large)[0] == 503 or server.metric("milrun_requests_total", code="503"))
        assert is_doubled(server.post(INFER, GOOD))
    wait_until(lambda: server.post(INFER, large)[0] == 200)


def test_a_full_queue_and_dropped_connections(server):
    with server.connect(ENDLESS) as running:
        server.wait_for("milrun_requests_running", 1)
        with server.connect(raw_post(INFER, GOOD)):
            server.wait_for("milrun_requests_waiting", 1)
            assert server.post(INFER, GOOD) == (429, {"error": "the queue of 1 requests is full"})
            assert server.request("GET", "/v2/health/ready")[0] == 200
        server.wait_for("milrun_requests_waiting", 0)

        # One that has only finished sending still gets its answer.
        with server.connect(raw_post(INFER, GOOD)) as waiting:
            waiting.shutdown(socket.SHUT_WR)
            assert waiting.recv(1, socket.MSG_PEEK) == b"H"
            running.close()
            assert is_doubled(read_answer(waiting))
    assert server.metric("milrun_sequences") == 0
    assert server.metric("milrun_requests_total", route="infer", model="double", code="429") == 1


def test_the_time_of_a_request(models):
    with Server(*models, "--timeout", 1, "--workers", 1) as server:
        assert data_of(server.post(COUNT, count(1, sequence_start=True))) == [1, 1]
        endless = raw_post(COUNT, count(1, FOREVER))
        # Stuck in its head, stuck in its body, running, and waiting.
        connections = [server.connect(data) for data in (endless[:9], endless[:-1], endless, endless)]
        for connection in connections:
            with connection:
                assert read_answer(connection) == (408, {"error": "the request took more than the limit of 1 s"})
        assert data_of(server.post(COUNT, count(1))) == [2, 2]


def test_sequences_are_few_and_used_in_turn(models):
    with Server(*models, "--max-sequences", 2, "--workers", 2) as server, server.connect(ENDLESS):
        server.wait_for("milrun_sequences", 1)
        assert server.post(COUNT, count("endless"))[0] == 409
        assert server.post(COUNT, count(1, sequence_start=True))[0] == 200
        assert server.post(COUNT, count(2, sequence_start=True))[0] == 429
        assert server.post(COUNT, count(1, sequence_end=True))[0] == 200
        assert server.post(COUNT, count(2, sequence_start=True))[0] == 200


def test_sequences_expire(models):
    with Server(*models, "--sequence-timeout", 0.05) as server:
        assert server.post(COUNT, count(1, sequence_start=True))[0] == 200
        server.wait_for("milrun_sequences", 0)
        assert "idle for over 0.05 s" in server.post(COUNT, count(1))[1]["error"]


def test_sigterm_finishes_what_has_begun(models):
    request = raw_post(INFER, GOOD)
    with Server(*models, "--workers", 1) as server, server.connect(ENDLESS) as running, server.connect() as idle:
        server.wait_for("milrun_requests_running", 1)
        with server.connect(request[:-1]) as sending, server.connect(request) as waiting:
            server.wait_for("milrun_requests_waiting", 1)
            server.process.terminate()
            wait_until(lambda: server.request("GET", "/v2/health/ready")[0] == 503)
            assert server.request("GET", "/v2/health/live")[0] == 200
            assert server.post(INFER, GOOD) == (503, {"error": "the server is shutting down"})
            running.close()
            assert is_doubled(read_answer(waiting))
            sending.sendall(request[-1:])
            assert is_doubled(read_answer(sending))
        assert idle.recv(1) == b""
        assert server.process.wait() == 0


def test_a_second_signal_stops_it_at_once(models):
    server = Server(*models)
    with server.process as process, server.connect(ENDLESS):
        server.wait_for("milrun_requests_running", 1)
        process.send_signal(signal.SIGINT)
        assert "finishing" in process.stderr.readline()
        process.terminate()
        assert process.wait() == -signal.SIGTERM


@pytest.mark.parametrize(("flags", "variable"), [([], "secret"), (["--api-key", "secret"], "other")])
def test_the_key(models, flags, variable):
    with Server(*models, *flags, env={"MILRUN_API_KEY": variable}) as server:
        for wrong in ("", "secret", "Bearer", "Bearer other", "Bearer secre", "Bearer secrets", "Basic secret"):
            assert server.post(INFER, GOOD, {"Authorization": wrong})[0] == 401
        for path in ("/metrics", "/v2", "/v1/models", "/v2/models/unknown", "/v2/models/double/ready"):
            assert server.request("GET", path)[0] == 401
        assert server.request("GET", "/v2/health/ready")[0] == 200
        key = {"Authorization": "bearer secret"}
        assert is_doubled(server.post(INFER, GOOD, key))
        assert server.metric("milrun_requests_total", key, code="401") == 12
        assert server.metric("milrun_request_seconds_bucket", key, model="double", le="300") == 1


def test_it_does_not_start(models, server, tmp_path):
    for arguments in (
        [],
        ["model.mil"],
        ["a/b=model.mil"],
        ["a="],
        [*models, *models],
        [*models, "--port", 65536],
        [*models, "--timeout", "nan"],
        [*models, "--max-body", "-1"],
        [*models, "--max-queue", "-1"],
        [*models, "--api-key", ""],
        [*models, "--api-key", "key\n"],
    ):
        assert "see 'milrun serve --help'" in run(MILRUN, "serve", *arguments, status=2, timeout=60)
    assert "is set, but empty" in run(MILRUN, "serve", *models, env={"MILRUN_API_KEY": ""}, status=2, timeout=60)
    assert "absent.mlmodelc" in run(MILRUN, "serve", f"a={tmp_path}/absent.mlmodelc", "--port", 0, status=1)
    assert "in use" in run(MILRUN, "serve", *models, "--port", server.address.split(":")[1], status=1, timeout=60)
