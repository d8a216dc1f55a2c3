"""States on a GPU, and what becomes of a call when the device fails, memory runs out, or the caller stops it.

A mock of the loader makes the device fail. A process opens the loader once, so those tests have a process each.
"""

import copy
import ctypes
import inspect
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

import gpus
import milrun
from serving import COUNT, Server, count
from support import COUNTER, DOUBLE, MILRUN, run_python, write_program

OUT_OF_DEVICE_MEMORY, DEVICE_LOST = -2, -4

# Writes x to row `at` of its state. The CPU must then wait for the device, since cumsum has no kernel. After that come
# `turns` matmuls, a second write, and a gather whose index may be out of range.
CACHE = """
func main<ios18>(state<tensor<fp16, [8, 256]>> rows, tensor<fp16, [1, 256]> x, tensor<int32, [2]> at,
                 tensor<int32, []> turns, tensor<int32, [1]> pick) {
    tensor<int32, [2]> end = add(x = at, y = tensor<int32, [2]>([1, 256]));
    tensor<fp16, [8, 256]> before = read_state(input = rows);
    tensor<fp16, [8, 256]> updated = slice_update(x = before, update = x, begin = at, end = end);
    write_state(data = updated, input = rows);
    tensor<fp16, [8, 256]> written = read_state(input = rows);
    tensor<fp16, [8, 256]> sums = cumsum(x = written, axis = int32(0));
    tensor<fp16, [256, 256]> square = matmul(x = sums, y = sums, transpose_x = bool(true));
    tensor<int32, []> count, tensor<fp16, [256, 256]> last = while_loop(loop_vars = (int32(0), square))
        (tensor<int32, []> i, tensor<fp16, [256, 256]> unused) {
            tensor<bool, []> more = less(x = i, y = turns);
        } -> (more)
        (tensor<int32, []> j, tensor<fp16, [256, 256]> a) {
            tensor<int32, []> next = add(x = j, y = int32(1));
            tensor<fp16, [256, 256]> product = matmul(x = a, y = a);
            tensor<fp16, [256, 256]> bounded = tanh(x = product);
        } -> (next, bounded);
    tensor<fp16, [8, 256]> doubled = add(x = written, y = written);
    write_state(data = doubled, input = rows);
    tensor<fp16, [1, 256]> y = gather(x = last, indices = pick);
} -> (y);
"""


def call(model, state, row=1, turns=0, pick=0, **options):
    inputs = {
        "x": np.full((1, 256), 1 / 64),
        "at": np.int32([row, 0]),
        "turns": np.int32(turns),
        "pick": np.int32([pick]),
    }
    return model.predict(inputs, state, **options)["y"]


def after_calls(*rows):
    state = np.zeros((8, 256))
    for row in rows:
        state[row] = 1 / 64
        state *= 2
    return state


def warmed(folder, device):
    """A model, and a state whose only current copy is on the device."""
    model = milrun.Model(write_program(Path(folder), CACHE), device=device)
    state = model.make_state()
    call(model, state, 0)
    return model, state


def test_a_state_moves_between_devices_and_is_copied_read_and_written(gpu, tmp_path):
    model, state = warmed(tmp_path, gpu)
    twin = copy.copy(state)
    call(milrun.Model(tmp_path / "model.mil"), state, 1)
    call(model, state, 2)
    call(model, twin, 5)
    np.testing.assert_array_equal(state.read("rows"), after_calls(0, 1, 2))
    np.testing.assert_array_equal(twin.read("rows"), after_calls(0, 5))
    call(model, state, 3)
    state.write("rows", after_calls(7))
    call(model, state, 4)
    np.testing.assert_array_equal(state.read("rows"), after_calls(7, 4))
    call(model, twin, 3)
    twin.reset()
    call(model, twin, 6)
    del model
    np.testing.assert_array_equal(twin.read("rows"), after_calls(6))


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"pick": 256}, "index 256 is out of range"),
        ({"row": 8}, "the update has shape"),
        ({"turns": 3000, "timeout": 0.5}, "timeout"),
        ({"turns": 10**7, "timeout": 0.5}, "timeout"),
    ],
)
def test_a_failed_call_leaves_the_state_unchanged(gpu, tmp_path, options, error):
    model, state = warmed(tmp_path, gpu)
    with pytest.raises(milrun.Error, match=error):
        call(model, state, **options)
    call(model, state, 2)
    np.testing.assert_array_equal(state.read("rows"), after_calls(0, 2))


def test_a_loop_of_more_launches_than_one_run_takes(gpu, tmp_path):
    model = milrun.Model(write_program(tmp_path, COUNTER), device=gpu)
    state = model.make_state()
    assert model.predict({"x": [1, -0.5], "times": [20_000]}, state)["after"].tolist() == [20_000, -10_000]
    assert state.read("total").tolist() == [20_000, -10_000]


class Mock:
    def __init__(self):
        self.library = ctypes.CDLL("libvulkan.so.1")

    def fail(self, function, result, skipped=0, times=10**6):
        self.library.mock_fail(function.encode(), skipped, times, result)

    def calls(self, function):
        return self.library.mock_calls(function.encode())


def with_mock(*modes):
    """Runs a test in a process that has the mock. The test takes the mock, a folder, the device and its parameters."""

    def decorate(check):
        def test(gpu, tmp_path, **parameters):
            arguments = f"t.Mock(), {str(tmp_path)!r}, {gpu!r}, **{parameters}"
            code = f"import {__name__} as t; t.{check.__name__}.check({arguments})"
            gpus.check_in_another_process(code, env=gpus.mock_environment(*modes))

        names = ["gpu", "tmp_path", *list(inspect.signature(check).parameters)[3:]]
        test.__signature__ = inspect.Signature(
            [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
        )
        test.check = check
        return test

    return decorate


@with_mock()
def test_calls_with_the_same_shapes_replay_one_recording(mock, folder, device):
    """The row that is written differs, and so does the state."""
    model, state = warmed(folder, device)
    other = model.make_state()
    call(model, other, 0)
    functions = ["vkAllocateMemory", "vkBeginCommandBuffer", "vkCreateComputePipelines", "vkQueueSubmit"]
    before = [mock.calls(function) for function in functions]
    for row in range(1, 6):
        call(model, state if row % 2 else other, row)
    # Each call waits once for the cumsum and once for its result. No state is copied.
    assert [mock.calls(function) - calls for function, calls in zip(functions, before, strict=True)] == [0, 0, 0, 10]
    np.testing.assert_array_equal(state.read("rows"), after_calls(0, 1, 3, 5))


@pytest.mark.parametrize(
    "function", ["vkAllocateMemory", "vkBeginCommandBuffer", "vkCreateComputePipelines", "vkQueueSubmit"]
)
@with_mock()
def test_full_memory_at_any_point_gives_an_error_or_the_right_result(mock, folder, device, function):
    failures = 0
    for skipped in range(1000):
        model = milrun.Model(write_program(Path(folder), CACHE), device=device)
        state = model.make_state()
        state.write("rows", after_calls(0))
        mock.fail(function, OUT_OF_DEVICE_MEMORY, skipped)
        try:
            call(model, state, 1, turns=1)
            break
        except milrun.Error as error:
            message = str(error)
        assert "out of memory" in message
        assert f"{folder}/model.mil" in message
        failures += 1
        mock.fail(function, 0, times=0)
        call(model, state, 2)
        np.testing.assert_array_equal(state.read("rows"), after_calls(0, 2))
    mock.fail(function, 0, times=0)
    np.testing.assert_array_equal(state.read("rows"), after_calls(0, 1))
    assert failures >= 1


# Writes its state and waits for the device. Only then does it need memory, 20 bytes for each row of `reps`.
GROWING = """
func main<ios18>(state<tensor<fp32, [1, 4]>> total, tensor<fp32, [1, 4]> x, tensor<int32, [2]> reps) {
    tensor<fp32, [1, 4]> before = read_state(input = total);
    tensor<fp32, [1, 4]> after = add(x = before, y = x);
    write_state(data = after, input = total);
    tensor<fp32, [1, 4]> written = read_state(input = total);
    tensor<fp32, [1, 4]> sums = cumsum(x = written, axis = int32(1));
    tensor<fp32, [?, 4]> rows = tile(x = sums, reps = reps);
    tensor<fp32, [?, 4]> sizes = abs(x = rows);
    tensor<fp32, [?]> tops = reduce_max(x = sizes, axes = tensor<int32, [1]>([1]));
    tensor<fp32, [1]> y = slice_by_size(x = tops, begin = tensor<int32, [1]>([0]), size = tensor<int32, [1]>([1]));
} -> (y);
"""


def grow(model, state, megabytes):
    return model.predict({"x": np.ones((1, 4)), "reps": np.int32([(megabytes << 20) // 20, 1])}, state)["y"]


@with_mock()
def test_a_state_that_only_the_device_has_outlasts_full_memory(mock, folder, device):
    model = milrun.Model(write_program(Path(folder), GROWING), device=device)
    grow(model, state := model.make_state(), 1)
    mock.fail("vkAllocateMemory", OUT_OF_DEVICE_MEMORY)
    with pytest.raises(milrun.Error, match="out of memory"):
        grow(model, state, 10)
    mock.fail("vkAllocateMemory", 0, times=0)
    assert grow(model, state, 10).tolist() == [8]


@with_mock("NO_WORK")
def test_the_arena_grows_by_no_more_than_there_is(mock, folder, device):
    """With a quarter to spare, it would pass the limit."""
    milrun.set_max_memory("240M")
    model = milrun.Model(write_program(Path(folder), GROWING), device=device)
    assert grow(model, model.make_state(), 200).shape == (1,)
    with pytest.raises(milrun.Error, match="out of memory"):
        grow(model, model.make_state(), 250)


@with_mock()
def test_a_state_that_cannot_be_restored_gives_an_error_and_not_its_changed_rows(mock, folder, device):
    model, state = warmed(folder, device)
    mock.fail("vkQueueSubmit", OUT_OF_DEVICE_MEMORY, skipped=1)
    with pytest.raises(milrun.Error):
        call(model, state)
    mock.fail("vkQueueSubmit", 0, times=0)
    for use in (lambda: state.read("rows"), lambda: call(model, state), lambda: copy.copy(state)):
        with pytest.raises(milrun.Error, match="reset the state"):
            use()
    state.reset()
    call(model, state, 3)
    np.testing.assert_array_equal(state.read("rows"), after_calls(3))


@pytest.mark.parametrize("skipped", [0, 1])
@with_mock()
def test_a_lost_device_gives_an_error_and_can_be_opened_again(mock, folder, device, skipped):
    model, state = warmed(folder, device)
    mock.fail("vkQueueSubmit", DEVICE_LOST, skipped, times=1)
    for use in (lambda: call(model, state), lambda: call(model, model.make_state()), lambda: state.read("rows")):
        with pytest.raises(milrun.Error, match=f"the device {device} .* was lost"):
            use()
    state.reset()
    call(milrun.Model(Path(folder, "model.mil"), device=device), state, 3)
    np.testing.assert_array_equal(state.read("rows"), after_calls(3))


@with_mock()
def test_a_device_that_is_lost_during_a_wait_gives_an_error(mock, folder, device):
    model, state = warmed(folder, device)
    mock.fail("vkWaitSemaphores", DEVICE_LOST, times=1)
    with pytest.raises(milrun.Error, match="was lost"):
        call(model, state)


@with_mock("DISCRETE")
def test_gpu_means_a_real_device_and_uses_its_matrix_units(mock, folder, device):
    path = write_program(Path(folder), CACHE)
    np.savez(inputs := Path(folder, "in.npz"), at=np.int32([0, 0]), turns=np.int32(1))
    report = gpus.bench(path, "gpu", "-i", inputs)
    assert report["device"] == device
    assert any(step.get("method") == "gemm_matrix" for step in report["steps"]) == gpus.has_matrix_units(device)


def test_a_server_whose_device_is_lost_fails_its_probes(gpu, tmp_path):
    model = f"counter={write_program(tmp_path, COUNTER)}"
    with Server(model, "--device", gpu, env=gpus.mock_environment("LOST")) as server:
        assert server.request("GET", "/v2/health/live")[0] == 200
        assert server.post(COUNT, count("a", 3, sequence_start=True))[0] == 500
        for probe in ("live", "ready"):
            status, body = server.request("GET", f"/v2/health/{probe}")
            assert (status, f"{gpu} was lost" in body.decode()) == (503, True)


FORKING = """
    import os, sys, milrun, test_gpu_failures as t
    model, state = t.warmed(sys.argv[1], sys.argv[2])
    if os.fork() == 0:
        old_uses = lambda: t.call(model, state), lambda: state.read("rows")
        for use in (*old_uses, lambda: t.warmed(*sys.argv[1:]), milrun.devices):
            try:
                use()
            except milrun.Error as error:
                print("forked" in str(error))
        state.reset()
        t.call(milrun.Model(f"{sys.argv[1]}/model.mil"), state, 4)
        print((state.read("rows") == t.after_calls(4)).all())
        del model, state
        sys.exit(0)
    print(os.wait()[1])
    t.call(model, state, 1)
    print((state.read("rows") == t.after_calls(0, 1)).all())
"""


def test_a_forked_child_gets_an_error_and_leaves_its_parent_alone(gpu, tmp_path):
    # When the child exits, the layer would abort over a thread that only the parent has.
    env = gpus.WITHOUT_LAYER | {"PYTHONWARNINGS": "ignore"}
    printed = run_python(FORKING, tmp_path, gpu, cwd=Path(__file__).parent, timeout=120, env=env)
    assert printed.split() == [*["True"] * 5, "0", "True"]


def test_the_validation_layer_would_end_a_test(request, gpu, tmp_path):
    if request.config.getoption("gpu"):
        pytest.skip("a real device runs without the layer")
    command = [MILRUN, "bench", write_program(tmp_path, DOUBLE), "--device", gpu]
    result = subprocess.run(
        command, env=os.environ | gpus.mock_environment("NO_FEATURES"), capture_output=True, text=True
    )
    assert result.returncode == -signal.SIGTRAP, result.stderr
