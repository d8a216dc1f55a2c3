"""Timeouts, and the limits on a program's size."""

import signal

import numpy as np
import pytest

import milrun
from support import COUNTER, DOUBLE, MILRUN, run, run_python, write_program

FOREVER = {"x": [1, 1], "times": [2**31 - 1]}

# Neither block has a step.
EMPTY_LOOP = """
func main<ios18>(tensor<bool, []> x) {
    tensor<bool, []> y = while_loop(loop_vars = (x)) (tensor<bool, []> a) {} -> (a) (tensor<bool, []> b) {} -> (b);
} -> (y);
"""


def ints(*values):
    return f"tensor<int32, [{len(values)}]>({list(values)})"


def pool(*sizes):
    window = ints(*(size // 2 for size in sizes))
    return f'max_pool(x = x, kernel_sizes = {window}, strides = {ints(*(1 for _ in sizes))}, pad_type = string("same"))'


# Each is one step of a minute or more, on inputs of a few megabytes.
LONG_STEPS = {
    "pool_1d": ({"x": [1, 1, 2_000_000]}, pool(2_000_000)),
    "pool_2d": ({"x": [1, 1, 500_000, 4]}, pool(500_000, 2)),
    "depthwise": ({"x": [1, 1, 2000, 2000], "w": [1, 1, 1000, 1000]}, "conv(x = x, weight = w)"),
    "conv": ({"x": [1, 2, 1_000_000], "w": [8, 2, 200_000]}, "conv(x = x, weight = w)"),
    "conv_transpose": ({"x": [1, 1, 1_000_000], "w": [1, 1, 200_000]}, "conv_transpose(x = x, weight = w)"),
    "attention": ({"x": [2, 1_000_000, 1]}, "scaled_dot_product_attention(query = x, key = x, value = x)"),
    "local_norm": ({"x": [1, 1_000_000, 1, 1]}, "local_response_norm(x = x, size = int32(1000000))"),
    "suppression": (
        {"x": [1, 4, 300_000], "s": [1, 1, 300_000]},
        "non_maximum_suppression(boxes = x, scores = s, iou_threshold = fp32(2), max_boxes = int32(300000))",
    ),
}


def write_long_step(folder, name):
    shapes, op = LONG_STEPS[name]
    parameters = ", ".join(f"tensor<fp32, {shape}> {key}" for key, shape in shapes.items())
    results = f"tensor<fp32, [{', '.join('?' * len(shapes['x']))}]> y"
    if name == "suppression":
        results += ", tensor<fp32, [?, ?, ?]> best, tensor<int32, [?, ?]> indices"
    return write_program(folder, f"func main<ios18>({parameters}) {{ {results} = {op}; }} -> (y);")


def test_a_timeout_leaves_the_state_unchanged(tmp_path):
    model = milrun.Model(write_program(tmp_path, COUNTER))
    state = model.make_state()
    with pytest.raises(milrun.CallTimeoutError, match=r"model.mil: the call took more than its timeout of 0.01 s$"):
        model.predict(FOREVER, state, timeout=0.01)
    assert state.read("total").tolist() == [0, 0]
    assert model.predict({"x": [1, 1], "times": [2]}, state, timeout=600)["after"].tolist() == [2, 2]


def test_a_loop_without_steps_times_out(tmp_path):
    with pytest.raises(TimeoutError):
        milrun.Model(write_program(tmp_path, EMPTY_LOOP)).predict({"x": True}, timeout=0.01)


@pytest.mark.parametrize("timeout", [0, -1, float("nan")])
def test_what_is_no_timeout(tmp_path, timeout):
    path = write_program(tmp_path, DOUBLE)
    with pytest.raises(milrun.InputError, match="timeout is"):
        milrun.Model(path).predict({"x": np.ones((2, 3))}, timeout=timeout)
    assert "--timeout must be above 0" in run(MILRUN, "run", path, f"--timeout={timeout}", status=2)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", LONG_STEPS)
def test_a_timeout_stops_a_long_step(tmp_path, name, threads):
    """A step that ran to its end would be the last, so the call would succeed."""
    model = milrun.Model(write_long_step(tmp_path, name), threads=threads)
    inputs = {key: np.ones(shape, np.float32) for key, shape in LONG_STEPS[name][0].items()}
    with pytest.raises(milrun.CallTimeoutError):
        model.predict(inputs, timeout=0.02)


@pytest.mark.parametrize("method", ["predict", "with_bound_inputs"])
def test_ctrl_c_stops_a_long_step_and_a_handler_may_predict(tmp_path, method):
    code = """
    import signal, sys, milrun, numpy
    model, other = milrun.Model(sys.argv[1]), milrun.Model(sys.argv[2])
    def handle(*arguments):
        print(other.predict({"x": numpy.ones((2, 3))})["y"].sum())
        signal.raise_signal(signal.SIGINT)
    inputs = {"x": numpy.ones((1, 1, 2_000_000), "f")}
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGALRM, handle)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    getattr(model, sys.argv[3])(inputs)
    """
    (tmp_path / "other").mkdir()
    models = write_long_step(tmp_path, "pool_1d"), write_program(tmp_path / "other", DOUBLE)
    printed = run_python(code, *models, method, status=-signal.SIGINT, timeout=60).splitlines()
    assert {"12.0", "KeyboardInterrupt"} <= set(printed)


@pytest.mark.parametrize("command", ["run", "bench", "check", "compare"])
def test_the_commands_time_out(tmp_path, command):
    models = [write_long_step(tmp_path, "pool_1d")] * (2 if command == "compare" else 1)
    output = ["-o", tmp_path / "out"] if command == "run" else []
    printed = run(MILRUN, command, *models, *output, "--random-inputs", "--timeout", 0.05, status=1, timeout=60)
    assert printed.endswith("error: it took more than the limit of 0.05 s (--timeout)\n")
    assert not (tmp_path / "out").exists()
    run(MILRUN, "run", write_program(tmp_path, DOUBLE), "--random-inputs", "--timeout", "inf")


@pytest.mark.parametrize("repeats", [(1 << 20, 1 << 20), (1 << 30, 1)])
def test_a_view_is_held_to_the_limit_on_a_tensor(tmp_path, repeats):
    program = f"""
    func main<ios18>(tensor<fp32, [2, 1]> x) {{
        tensor<fp32, [?, ?]> many = tile(x = x, reps = {ints(*repeats)});
        tensor<fp32, []> y = reduce_sum(x = many);
    }} -> (y);
    """
    with pytest.raises(milrun.ModelError, match=r"tile 'many': .* is past the limit of 4294967296 elements"):
        milrun.Model(write_program(tmp_path, program)).predict({"x": [[1], [2]]})


def test_an_empty_input_is_held_to_the_limit_on_a_tensor(tmp_path):
    model = milrun.Model(write_program(tmp_path, DOUBLE.replace("2, 3", "?, ?")))
    with pytest.raises(milrun.InputError, match=r"input 'x': .* is past the limit"):
        model.predict({"x": np.empty((0, 2**40), np.float32)})


def test_the_limit_on_ops(tmp_path):
    def concat(count):
        values = ", ".join(["int32(1)"] * count)
        body = f"tensor<int32, [?]> y = concat(values = ({values}), axis = int32(0));"
        return write_program(tmp_path, f"func main<ios18>() {{ {body} }} -> (y);")

    assert "past the limit of 1000000 ops" in run(MILRUN, "inspect", concat(1_000_000), status=1)
    # The program itself counts against the limit on memory.
    assert "the limit is 1 MB" in run(MILRUN, "run", concat(10_000), "--max-memory", "1M", status=1)
