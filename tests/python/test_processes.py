"""Threads, forks and signals."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import milrun
from support import COUNTER, run_python, write_program

# Large enough to be shared among threads.
SQUARE = """
func main<ios18>(tensor<fp32, [256, 256]> x) {
    tensor<fp32, [256, 256]> y = matmul(x = x, y = x);
} -> (y);
"""

# A call that lasts for minutes unless it is stopped.
ENDLESS = """
    import os, signal, sys, threading, time
    import milrun
    model = milrun.Model(sys.argv[1])
    state = model.make_state()
    def endless():
        model.predict({"x": [1, 1], "times": [2**31 - 1]}, state)
    def wait_for_call():
        while True:
            try:
                state.read("total")
            except milrun.InputError as error:
                return error
            time.sleep(0.01)
"""

inherited = None


def corner(model, value):
    return (model or inherited).predict({"x": np.full((256, 256), value)})["y"][0, 0]


@pytest.fixture
def square(tmp_path):
    return milrun.Model(write_program(tmp_path, SQUARE), threads=2)


def test_threads_share_a_model(square):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda value: corner(square, value), range(40))) == [256 * v * v for v in range(40)]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(("method", "pickled"), [("fork", False), ("fork", True), ("spawn", True)])
def test_child_processes_predict_after_the_parent_has(square, method, pickled, monkeypatch):
    monkeypatch.setitem(globals(), "inherited", square)
    assert corner(square, 1) == 256
    with multiprocessing.get_context(method).Pool(2) as pool:
        results = pool.starmap_async(corner, [(square if pickled else None, value) for value in (2, 3)])
        assert results.get(timeout=120) == [1024, 2304]
    assert corner(square, 4) == 4096


def test_a_child_predicts_though_other_threads_were_in_a_call_at_the_fork(tmp_path):
    code = """
    import os, signal, sys, threading, warnings
    import milrun, numpy
    warnings.simplefilter("ignore")
    model, x = milrun.Model(sys.argv[1], threads=2), numpy.ones((256, 256))
    def work():
        while True:
            model.predict({"x": x})
    for _ in range(2):
        threading.Thread(target=work, daemon=True).start()
    for _ in range(50):
        if os.fork() == 0:
            signal.alarm(30)
            os._exit(0 if (model.predict({"x": x})["y"] == 256).all() else 1)
        assert os.wait()[1] == 0
    """
    run_python(code, write_program(tmp_path, SQUARE))


def test_ctrl_c_stops_a_call_and_leaves_the_state_unchanged(tmp_path):
    code = f"""{ENDLESS}
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=lambda: wait_for_call() and os.kill(os.getpid(), signal.SIGINT)).start()
    state.write("total", [3, 4])
    try:
        endless()
    except KeyboardInterrupt:
        print(state.read("total"), model.predict({{"x": [1, 1], "times": [2]}}, state)["after"])
    """
    assert run_python(code, write_program(tmp_path, COUNTER), timeout=60) == "[3. 4.] [5. 6.]\n"


def test_a_call_releases_the_gil_and_holds_its_state(tmp_path):
    code = f"""{ENDLESS}
    threading.Thread(target=endless, daemon=True).start()
    print(wait_for_call())
    """
    assert "in use by another call" in run_python(code, write_program(tmp_path, COUNTER), timeout=60)


def test_python_exits_cleanly_while_daemon_threads_predict(tmp_path):
    code = """
    import sys, threading
    import milrun, numpy
    model, started = milrun.Model(sys.argv[1], threads=2), threading.Semaphore(0)
    def work():
        while True:
            model.predict({"x": numpy.ones((256, 256))})
            started.release()
    for _ in range(3):
        threading.Thread(target=work, daemon=True).start()
    for _ in range(20):
        started.acquire()
    """
    for _ in range(5):
        assert run_python(code, write_program(tmp_path, SQUARE), timeout=60) == ""
