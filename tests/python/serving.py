"""Starts `milrun serve` on a free port of loopback, and talks to it."""

import http.client
import json
import os
import socket
import subprocess
import time
from contextlib import closing

from prometheus_client.parser import text_string_to_metric_families
from tritonclient.http import InferInput
from tritonclient.utils import np_to_triton_dtype

from support import MILRUN

PATIENCE = 120
COUNT = "/v2/models/counter/infer"
FOREVER = 2**31 - 1


class Server:
    def __init__(self, *arguments, env=None, **options):
        command = [MILRUN, "serve", *map(str, arguments), "--port", "0"]
        self.process = subprocess.Popen(
            command, env=os.environ | (env or {}), stderr=subprocess.PIPE, text=True, **options
        )
        self.notes = ""
        for line in self.process.stderr:
            self.notes += line
            if line.startswith("note: listening on http://"):
                self.address = line.split("//")[1].strip()
                return
        raise AssertionError(self.notes)

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        with self.process:
            self.process.terminate()
            try:
                assert kind or self.process.wait(PATIENCE) == 0, self.process.stderr.read()
            finally:
                self.process.kill()

    def request(self, method, path, body=None, headers=None):
        """The status and the body."""
        with closing(http.client.HTTPConnection(self.address, timeout=PATIENCE)) as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return response.status, response.read()

    def post(self, path, body, headers=None):
        """The status and the parsed body."""
        status, answer = self.request("POST", path, json.dumps(body) if isinstance(body, dict) else body, headers)
        return status, json.loads(answer)

    def connect(self, data=b""):
        host, port = self.address.split(":")
        connection = socket.create_connection((host, int(port)), PATIENCE)
        connection.sendall(data)
        return connection

    def metric(self, name, headers=None, **labels):
        families = text_string_to_metric_families(self.request("GET", "/metrics", headers=headers)[1].decode())
        samples = [sample for family in families for sample in family.samples]
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    def wait_for(self, name, value):
        wait_until(lambda: self.metric(name) == value)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def tensor(name, data, shape=None, datatype="FP32"):
    return {"name": name, "datatype": datatype, "shape": [len(data)] if shape is None else shape, "data": data}


def inputs(binary=True, **arrays):
    return [
        InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array, binary)
        for name, array in arrays.items()
    ]


def raw_post(path, body, *headers):
    body = json.dumps(body).encode() if isinstance(body, dict) else body
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Length: {len(body)}", *headers, "", ""]
    return "\r\n".join(lines).encode() + body


def read_answer(connection):
    """The status and the parsed body."""
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, json.loads(response.read())


def count(sequence, times=1, **flags):
    """A request for support.COUNTER."""
    parameters = {"sequence_id": sequence, **flags}
    return {"parameters": parameters, "inputs": [tensor("x", [1, 1]), tensor("times", [times], datatype="INT32")]}


# It keeps a worker busy until it is cancelled.
ENDLESS = raw_post(COUNT, count("endless", FOREVER, sequence_start=True))
