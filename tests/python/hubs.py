"""What the tests of the Hub share: a repository on loopback, and an empty cache."""

import os
import struct

import numpy as np
import pytest

import milrun
from mock_hub import MockHub, digest
from support import MILRUN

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
RUN = MILRUN, "run", NAME, "-i", "x=0"


def model_files(folder, value):
    header = struct.pack("<II56xIIQQ40x", 1, 2, 0xDEADBEEF, 2, 4 * COUNT, 128)
    weights = header + np.full(COUNT, value, np.float32).tobytes()
    files = {"model.mil": PROGRAM, "weights/weight.bin": weights, "analytics/coremldata.bin": b"unused"}
    return {folder + path: data for path, data in files.items()}


FILES = model_files("small/Net.mlmodelc/", 1) | model_files("large é #1/Net.mlmodelc/", 2) | {"README.md": b"Hello"}
DIGEST = digest(WEIGHTS, FILES[WEIGHTS])


@pytest.fixture(name="cache")
def empty_cache(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("MILRUN_HUB_MAX_WAIT", "0")
    return tmp_path / "home/hub"


@pytest.fixture(name="hub")
def running_hub(cache, monkeypatch):
    hub = MockHub()
    hub.commit(FILES)
    monkeypatch.setenv("HF_ENDPOINT", hub.api.url)
    yield hub
    hub.close()


@pytest.fixture(name="blob")
def weights_blob(cache):
    return cache / "models--owner--repo/blobs" / DIGEST


def weight_of(name):
    y = milrun.Model(name).predict({"x": [0]})["y"]
    assert (y == y[0]).all()
    return y[0]


def files_in(folder, prefix):
    return {f"{prefix}{path.relative_to(folder)}": path.read_bytes() for path in folder.rglob("*") if path.is_file()}
