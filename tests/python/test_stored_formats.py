"""What the first release stored. It must open in every later one, so the bytes here never change."""

import pickle
import zipfile

import numpy as np
import pytest

from support import MILRUN, run, write_program

STEPPER = """
func main<ios18>(state<tensor<fp16, [2]>> total) {
    tensor<fp16, [2]> step = const()[val = tensor<fp16, [2]>([1, 2])];
    tensor<fp16, [2]> before = read_state(input = total);
    tensor<fp16, [2]> after = add(x = before, y = step);
    write_state(data = after, input = total);
} -> (after);
"""

# A state, and in it a model. This is pickle's text protocol.
PICKLED_STATE = (
    b"cmilrun._model\n_restore_state\n("
    b"cmilrun._model\n_reopen\n(cpathlib\nPosixPath\n(Vmodel.mil\ntRVmain\nVfp32\nI2\nI01\n(ltR"
    b"(Vtotal\n(I10\nI20\nldtR."
)


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_program(tmp_path, STEPPER)


def test_a_state_file(model):
    np.savez("state.npz", total=np.array([10, 20], np.float16))
    with zipfile.ZipFile("state.npz", "a") as archive:
        archive.comment = b"milrun state of model a9c3fd04e3233082"
    run(MILRUN, "run", model, "--state", "state.npz")
    assert np.load("state.npz")["total"].tolist() == [11, 22]


def test_a_pickle(model):
    assert pickle.loads(PICKLED_STATE).read("total").tolist() == [10, 20]
