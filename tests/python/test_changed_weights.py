"""A weight file that changes under a loaded model gives an error: never other answers, and never a crash."""

import os
import signal
import struct
import zipfile

import numpy as np
import pytest

import milrun
from serving import Server, tensor
from support import run_python, write_program

COUNT = 1 << 18
# Adds as many weights to its state as it is told, one step at a time.
PROGRAM = f"""
func main<ios18>(state<tensor<fp16, [1]>> total, tensor<int32, [1]> times) {{
    tensor<fp32, [{COUNT}]> w = const()[val = tensor<fp32, [{COUNT}]>(
        BLOBFILE(path = string("@model_path/weight.bin"), offset = uint64(64)))];
    tensor<fp16, [1]> before = read_state(input = total);
    tensor<fp32, [1]> start = cast(x = before, dtype = string("fp32"));
    tensor<int32, [1]> count, tensor<fp32, [1]> y = while_loop(loop_vars = (times, start))
        (tensor<int32, [1]> i, tensor<fp32, [1]> unused) {{
            tensor<int32, []> left = squeeze(x = i);
            tensor<bool, []> more = greater(x = left, y = int32(0));
        }} -> (more)
        (tensor<int32, [1]> j, tensor<fp32, [1]> sum) {{
            tensor<int32, [1]> next = sub(x = j, y = int32(1));
            tensor<int32, [1]> index = mod(x = j, y = int32({COUNT}));
            tensor<fp32, [1]> weight = gather(x = w, indices = index, axis = int32(0));
            tensor<fp32, [1]> larger = add(x = sum, y = weight);
        }} -> (next, larger);
    tensor<fp16, [1]> after = cast(x = y, dtype = string("fp16"));
    write_state(data = after, input = total);
}} -> (y);
"""


def weights(value):
    head = struct.pack("<II", 1, 2).ljust(64, b"\0") + struct.pack("<IIQQ", 0xDEADBEEF, 2, 4 * COUNT, 128)
    return head.ljust(128, b"\0") + np.full(COUNT, value, np.float32).tobytes()


@pytest.fixture
def file(tmp_path):
    write_program(tmp_path, PROGRAM)
    (tmp_path / "weight.bin").write_bytes(weights(1))
    os.utime(tmp_path / "weight.bin", (0, 0))
    return tmp_path / "weight.bin"


def rewrite(file):
    file.write_bytes(weights(2))


def change_one_value_and_keep_the_time(file):
    changed = file.stat().st_ctime_ns
    contents = weights(1)
    file.write_bytes(contents[:10_000] + bytes(4) + contents[10_004:])
    os.utime(file, (0, 0))
    while file.stat().st_ctime_ns == changed:  # The kernel's clock moves in ticks.
        os.utime(file, (0, 0))


def move_and_rewrite(file):
    rewrite(file.rename(file.with_name("moved")))


def truncate(file):
    os.truncate(file, 0)


@pytest.mark.parametrize("change", [rewrite, change_one_value_and_keep_the_time, move_and_rewrite, truncate])
def test_a_change_between_calls(file, change):
    model = milrun.Model(file.with_name("model.mil"))
    state = model.make_state()
    assert model.predict({"times": [1]}, state=state)["y"] == 1
    change(file)
    with pytest.raises(milrun.Error, match=r"weight\.bin was written to"):
        model.predict({"times": [1]}, state=state)
    assert state.read("total") == 1


def test_a_change_to_an_archive(file):
    def pack(value):
        with zipfile.ZipFile(file.with_name("m.zip"), "w") as archive:
            # With this name, the weights start at a multiple of 4, and so are not copied.
            archive.writestr("mm.mlmodelc/weight.bin", weights(value))
            archive.write(file.with_name("model.mil"), "mm.mlmodelc/model.mil")

    pack(1)
    os.utime(file.with_name("m.zip"), (0, 0))
    model = milrun.Model(file.with_name("m.zip"))
    pack(2)
    with pytest.raises(milrun.Error, match=r"m\.zip was written to"):
        model.predict({"times": [1]}, state=model.make_state())


def test_a_new_name_or_mode_is_no_change(file):
    model = milrun.Model(file.with_name("model.mil"))
    old = file.with_name("old")
    for change in lambda: file.chmod(0o400), lambda: file.rename(old), lambda: rewrite(file), old.unlink:
        change()
        assert model.predict({"times": [1]}, state=model.make_state())["y"] == 1
    model = milrun.Model(file.with_name("model.mil"))
    assert model.predict({"times": [1]}, state=model.make_state())["y"] == 2


def test_a_truncation_during_a_call(file):
    code = """
    import os, signal, sys, milrun
    model = milrun.Model(sys.argv[1])
    state = model.make_state()
    signal.signal(signal.SIGVTALRM, lambda *_: os.truncate(sys.argv[2], 0))
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
    try:
        while True:
            before = state.read("total")
            model.predict({"times": [1_000_000]}, state=state)
    except milrun.Error as error:
        print(error, state.read("total") == before)
    """
    printed = run_python(code, file.with_name("model.mil"), file)
    assert "weight.bin was written to" in printed
    assert printed.endswith("[ True]\n")


def test_a_bus_error_elsewhere_still_ends_the_process(file):
    code = """
    import mmap, resource, sys, tempfile, milrun
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    model = milrun.Model(sys.argv[1])
    with tempfile.TemporaryFile() as other:
        other.truncate(4096)
        mapped = mmap.mmap(other.fileno(), 0)
        other.truncate(0)
        print(mapped[0])
    """
    run_python(code, file.with_name("model.mil"), status=-signal.SIGBUS)


def test_the_server_answers_with_an_error_and_goes_on(file):
    request = {"inputs": [tensor("times", [1], datatype="INT32")]}
    request["parameters"] = {"sequence_id": 1, "sequence_start": True, "sequence_end": True}
    with Server(f"m={file.with_name('model.mil')}") as server:
        assert server.post("/v2/models/m/infer", request)[0] == 200
        truncate(file)
        status, answer = server.post("/v2/models/m/infer", request)
        assert (status, "was written to" in answer["error"]) == (500, True)
        assert server.request("GET", "/v2/health/live")[0] == 200
