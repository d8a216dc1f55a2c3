"""Loads `milrun serve` on loopback, checks every answer, and compares its throughput with the library's.

Without --model, it serves MiniLM and rewrites its section of docs/performance.md. Another model must take input_ids
and attention_mask in enumerated shapes, and have one output.
"""

import argparse
import itertools
import json
import os
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import _milrun
import milrun
from bench.page import table, write_section

MODEL = Path(".cache/models/minilm/model.mlpackage")
MILRUN = Path(_milrun.__file__).parent / "bin" / "milrun"
CPUS = len(os.sched_getaffinity(0))
HEAD = b"POST /v2/models/model/infer HTTP/1.1\r\nHost: localhost\r\n"
LENGTH = b"Content-Length: "


@dataclass
class Call:
    inputs: dict[str, Any]
    request: bytes
    output: bytes


def make_calls(model: milrun.Model) -> list[Call]:
    """Sixteen texts of random tokens for each length, with the bytes that the library gives for them."""
    random = np.random.default_rng(0)
    calls = []
    for shape in list(model.inputs["input_ids"].enumerated_shapes) * 16:
        inputs = {"input_ids": random.integers(1000, 30000, shape), "attention_mask": np.ones(shape, np.int64)}
        tensors = [
            {"name": name, "datatype": "INT64", "shape": shape, "parameters": {"binary_data_size": array.nbytes}}
            for name, array in inputs.items()
        ]
        text = json.dumps({"inputs": tensors, "parameters": {"binary_data_output": True}}).encode()
        body = text + b"".join(array.tobytes() for array in inputs.values())
        head = HEAD + b"Inference-Header-Content-Length: %d\r\n%s%d\r\n\r\n" % (len(text), LENGTH, len(body))
        (output,) = model.predict(inputs).values()
        calls.append(Call(inputs, head + body, output.tobytes()))
    return calls


def until(calls: list[Call], first: int, deadline: float) -> Iterator[Call]:
    endless = itertools.islice(itertools.cycle(calls), first, None)
    return itertools.takewhile(lambda _: time.monotonic() < deadline, endless)


def tally(workers: int, work: Callable[[int], Counter[str]]) -> tuple[Counter[str], float]:
    """What became of the calls, and the right answers a second."""
    start = time.monotonic()
    with ThreadPoolExecutor(workers) as pool:
        outcomes = sum(pool.map(work, range(workers)), Counter[str]())
    return outcomes, outcomes["right"] / (time.monotonic() - start)


def library_rate(path: Path, calls: list[Call], callers: int, seconds: float) -> float:
    model = milrun.Model(path, threads=CPUS // callers)
    for call in calls[:8]:
        model.predict(call.inputs)
    deadline = time.monotonic() + seconds
    return tally(
        callers, lambda i: Counter("right" for call in until(calls, i, deadline) if model.predict(call.inputs))
    )[1]


@contextmanager
def serving(path: Path, *flags: str) -> Iterator[tuple[int, int]]:
    """The port, and the process."""
    command = [str(MILRUN), "serve", f"model={path}", "--port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr is not None
            yield int(process.stderr.readline().rsplit(":", 1)[1]), process.pid
        finally:
            process.terminate()
            status = process.wait()
    if status != 0:
        sys.exit(f"error: the server ended with status {status}")


def exchange(connection: socket.socket, call: Call) -> str:
    """As little work as a client can do, since it shares the CPUs with the server."""
    connection.sendall(call.request)
    answer, size = b"", sys.maxsize
    while len(answer) < size:
        if not (more := connection.recv(1 << 16)):
            return "truncated"
        answer += more
        if (end := answer.find(b"\r\n\r\n")) >= 0:
            size = end + 4 + int(answer[:end].split(LENGTH)[1].split(b"\r")[0])
    status = int(answer[9:12])
    if status == 200:
        return "right" if answer.endswith(call.output) else "wrong"
    time.sleep(0.1)
    return "refused" if status in (429, 503) and "error" in json.loads(answer[end:]) else f"status {status}"


def server_rate(port: int, calls: list[Call], clients: int, seconds: float) -> tuple[Counter[str], float]:
    deadline = time.monotonic() + seconds

    def client(first: int) -> Counter[str]:
        with socket.create_connection(("127.0.0.1", port), 60) as connection:
            return Counter(exchange(connection, call) for call in until(calls, first, deadline))

    return tally(clients, client)


def misbehave(port: int, call: Call, seconds: float) -> int:
    """Five times a second: a malformed body, a false length, a stalled request or a dropped one."""
    faults = [
        HEAD + LENGTH + b'9\r\n\r\n{"inputs"',
        HEAD + LENGTH + b"99999999999\r\n\r\n",
        HEAD + LENGTH + b"60000000\r\n\r\n{}",
        call.request[:30],
        call.request,
    ]
    deadline = time.monotonic() + seconds
    count = 0
    while time.monotonic() < deadline:
        fault = faults[count % len(faults)]
        with socket.create_connection(("127.0.0.1", port), 60) as connection:
            connection.sendall(fault)
            time.sleep(0 if fault == call.request else 0.25)
        count += 1
    return count


def watch_memory(process: int, seconds: float) -> list[float]:
    """Resident MB at ten even times."""
    sizes = []
    for _ in range(10):
        time.sleep(seconds / 10)
        pages = int(Path(f"/proc/{process}/statm").read_text().split()[1])
        sizes.append(round(pages * os.sysconf("SC_PAGESIZE") / 1e6, 1))
    return sizes


def compare(title: str, path: Path, calls: list[Call], clients: int, seconds: float) -> tuple[list[str], bool]:
    """Returns a row of the table, and whether the server met its targets.

    The library is timed before and after the server, so that a machine whose speed drifts favours neither.
    """
    ways = {"one caller": 1, "a caller a CPU": CPUS}
    share = max(seconds / 20, 1.5)
    before = {way: library_rate(path, calls, callers, share) for way, callers in ways.items()}
    with serving(path) as (port, process), ThreadPoolExecutor(2) as pool:
        server_rate(port, calls, clients, 0.5)
        faults, memory = pool.submit(misbehave, port, calls[0], seconds), pool.submit(watch_memory, process, seconds)
        outcomes, rate = server_rate(port, calls, clients, seconds)
        print(f"{title}, {seconds:g} s: {dict(outcomes)}, beside {faults.result()} bad requests")
        print(f"  resident MB: {(sizes := memory.result())}")
    direct = {way: (before[way] + library_rate(path, calls, callers, share)) / 2 for way, callers in ways.items()}
    ratio = rate / max(direct.values())
    print(f"  calls a second: server {rate:.0f}; library", ", ".join(f"{direct[way]:.0f} with {way}" for way in ways))
    print(f"  the server reaches {ratio:.0%} of the faster")
    row = [title, f"{seconds:g} s", f"{rate:.0f}", f"{max(direct.values()):.0f}", f"{max(sizes):.0f} MB"]
    return row, outcomes.keys() <= {"right", "refused"} and ratio >= 0.85 and sizes[-1] <= 1.05 * sizes[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", type=Path, default=MODEL)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=40)
    options = parser.parse_args()
    calls = make_calls(milrun.Model(options.model))
    least = min(len(call.request) for call in calls)
    shortest = [call for call in calls if len(call.request) == least]

    results = [
        compare("All lengths", options.model, calls, options.clients, options.seconds),
        compare("The shortest length", options.model, shortest, options.clients, options.seconds / 4),
    ]
    if options.model == MODEL:
        headings = ["Texts", "Duration", "Server, calls/s", "Library, calls/s", "Server's memory"]
        write_section("serve", table(headings, [row for row, _ in results]))
    with serving(options.model, "--max-queue", "4") as (port, _):
        outcomes, rate = server_rate(port, calls, options.clients, options.seconds / 8)
    print(f"a queue of 4: {dict(outcomes)}, {rate:.0f} calls a second")
    if not all(holds for _, holds in results) or outcomes.keys() != {"right", "refused"}:
        sys.exit("error: an answer was wrong, memory grew by over 5%, or throughput was below 85%")


if __name__ == "__main__":
    main()
