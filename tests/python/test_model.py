import copy
import gc
import pickle
import re
from types import MappingProxyType

import numpy as np
import pytest

import milrun
from support import COUNTER, DOUBLE, MILRUN, run, run_python, write_program

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def double(tmp_path):
    return milrun.Model(write_program(tmp_path, DOUBLE))


@pytest.fixture
def counter(tmp_path):
    return milrun.Model(write_program(tmp_path, COUNTER))


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


FORMS = {
    **{
        code: X.astype(code)
        for code in ["e", "f", "d", "g", "b", "B", "h", "H", "i", "I", "l", "L", "q", "Q", ">f4", ">i8"]
    },
    "bool": X > 2,
    "Fortran order": np.asfortranarray(X),
    "strided": np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": X[::-1, ::-1],
    "broadcast": np.broadcast_to(X[0], (2, 3)),
    "unaligned": unaligned(X),
    "read-only": np.frombuffer(X.tobytes(), np.float32).reshape(2, 3),
    "subclass": np.ma.array(X),
    "list": X.tolist(),
    "tuple of arrays": tuple(X),
    "memoryview": memoryview(X),
}


@pytest.mark.parametrize("form", FORMS)
def test_takes_any_numeric_type_and_layout(double, form):
    y = double.predict({"x": FORMS[form]})["y"]
    assert y.dtype == np.float32
    np.testing.assert_array_equal(y, 2 * np.asarray(FORMS[form], np.float32))


@pytest.mark.torch
def test_takes_torch_tensors(double):
    import torch

    x = torch.tensor(X)
    for tensor in (x, x.bfloat16(), x.half(), x.long(), x.T.contiguous().T, x.clone().requires_grad_()):
        np.testing.assert_array_equal(double.predict({"x": tensor})["y"], 2 * X)
    for tensor, cause in ((x.to("meta"), "call .cpu"), (x.to_sparse(), "Sparse"), (x * 1j, "complex")):
        with pytest.raises(milrun.InputError, match=f"input 'x'.*{cause}"):
            double.predict({"x": tensor})


@pytest.mark.parametrize(
    "value",
    [
        None,
        "text",
        b"bytes",
        {"a": 1},
        object(),
        1.0,
        [],
        [[1, 2, 3], [4]],
        [[2**70] * 3] * 2,
        X * 1j,
        X.astype(object),
        X.astype("datetime64[s]"),
        np.zeros((2, 3), [("a", "f4")]),
        np.ma.masked_less(X, 1),
        X.T,
        X[:0],
        np.zeros((1,) * 32),
    ],
    ids=lambda value: type(value).__name__,
)
def test_refuses_other_values_by_name(double, value):
    with pytest.raises(milrun.InputError, match="'x'"):
        double.predict({"x": value})


def test_refuses_wrong_names_and_arguments(double, counter):
    for inputs, cause in (({}, "'x'"), ({"x": X, "z": X}, "'z'"), ({"x": X, "\udc80": X}, "udc80")):
        with pytest.raises(milrun.InputError, match=cause):
            double.predict(inputs)
    for arguments in ([X], [None], [{1: X}], [{"x": X}, "state"]):
        with pytest.raises(TypeError):
            double.predict(*arguments)
    with pytest.raises(milrun.InputError, match="state"):
        counter.predict({"x": [1, 2], "times": [1]}, double.make_state())
    assert "y" in double.predict(MappingProxyType({"x": X}))


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"precision": "fp8"}, milrun.InputError, "fp8"),
        ({"precision": None}, TypeError, "precision"),
        ({"threads": 0}, milrun.InputError, "threads is 0"),
        ({"threads": 2**40}, milrun.InputError, "threads"),
        ({"threads": 1.5}, TypeError, "float"),
        ({"function": "other"}, milrun.Error, "'other'.*'main'"),
        ({"function": 3}, TypeError, "int"),
    ],
)
def test_refuses_wrong_options(double, options, error, cause):
    with pytest.raises(error, match=cause):
        milrun.Model(double.path, **options)


def test_errors_are_those_of_the_command(tmp_path):
    path = write_program(tmp_path, DOUBLE.replace("add", "levitate"))
    for model, kind in ((path, milrun.ModelError), (tmp_path / "absent.mlpackage", milrun.Error)):
        with pytest.raises(kind) as raised:
            milrun.Model(model)
        assert run(MILRUN, "run", model, "--random-inputs", status=1) == f"error: {raised.value}\n"
    assert milrun.inspect(path).functions["main"].missing_ops == ("levitate",)


def test_odd_paths(tmp_path):
    (folder := tmp_path / "mod\udce8le é").mkdir()
    assert milrun.Model(str(write_program(folder, DOUBLE))).function == "main"
    with pytest.raises(milrun.Error, match=re.escape("mod\\xe8le é/absent")):
        milrun.Model(folder / "absent")
    with pytest.raises(milrun.InputError, match="null"):
        milrun.Model(f"{folder}/model.mil\0.zip")


def test_outputs_own_their_elements(tmp_path):
    program = """
    func main<ios18>(tensor<fp32, [2, 3]> x) {
        tensor<fp32, [2]> fixed = const()[val = tensor<fp32, [2]>([1, 2])];
        tensor<fp32, [3, 2]> view = reshape(x = x, shape = tensor<int32, [2]>([3, 2]));
        tensor<fp16, []> total = cast(x = fp32(7), dtype = string("fp16"));
    } -> (x, view, total, fixed);
    """
    model, x = milrun.Model(write_program(tmp_path, program)), X.copy()
    for array in model.predict({"x": x}).values():
        array[...] = -1
    outputs = model.predict({"x": x})
    x[...] = -1
    del model, x
    gc.collect()
    assert list(outputs) == ["x", "view", "total", "fixed"]
    assert [array.tolist() for array in outputs.values()] == [X.tolist(), [[0, 1], [2, 3], [4, 5]], 7, [1, 2]]
    assert outputs["total"].dtype == np.float16


def test_describes_itself_and_its_other_functions(tmp_path):
    halve = DOUBLE.replace("main", "halve").replace("add(x = x, y = x)", "mul(x = x, y = fp32(0.5))")
    model = milrun.Model(write_program(tmp_path, COUNTER + halve), threads=1)
    assert (model.function, list(model.info.functions), model.threads) == ("main", ["main", "halve"], 1)
    assert {name: (f.dtype, f.shape) for name, f in model.inputs.items()} == {
        "x": ("fp16", (2,)),
        "times": ("int32", (1,)),
    }
    assert (list(model.outputs), list(model.states), model.classes) == (["after"], ["total"], None)
    other = model.with_function("halve")
    for same in (other, pickle.loads(pickle.dumps(other))):
        np.testing.assert_array_equal(same.predict({"x": X})["y"], X / 2)
        assert (same.function, same.threads) == ("halve", 1)


def test_pickles_by_absolute_path(tmp_path, monkeypatch):
    write_program(tmp_path, DOUBLE)
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(milrun.Model("model.mil"))
    monkeypatch.chdir("/")
    np.testing.assert_array_equal(pickle.loads(pickled).predict({"x": X})["y"], 2 * X)


def test_state_is_read_written_and_reset(counter):
    state = counter.make_state()
    assert state.names == ["total"]
    counter.predict({"x": [1, 2], "times": [3]}, state)
    assert (state.read("total").tolist(), state.read("total").dtype) == ([3, 6], np.float16)
    state.write("total", [10, 20])
    assert counter.predict({"x": [1, 2], "times": [1]}, state)["after"].tolist() == [11, 22]
    state.reset()
    assert state.read("total").tolist() == [0, 0]


@pytest.mark.parametrize(
    "duplicate", [milrun.State.copy, copy.copy, copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s))]
)
def test_copies_of_a_state_are_independent(counter, duplicate):
    state = counter.make_state()
    state.write("total", [1, 2])
    other = duplicate(state)
    counter.predict({"x": [5, 5], "times": [1]}, other)
    assert (state.read("total").tolist(), other.read("total").tolist()) == ([1, 2], [6, 7])


def test_state_errors(counter):
    state = counter.make_state()
    for call, cause in (
        (lambda: counter.predict({"x": [1, 2], "times": [1]}), "state"),
        (lambda: counter.predict({"x": [1, 2], "times": [1.5]}, state), "'times'.*1.5"),
        (lambda: state.read("other"), "'other'.*'total'"),
        (lambda: state.write("total", [1, 2, 3]), r"\[3\]"),
        (lambda: state.write("total", "text"), "'total'"),
    ):
        with pytest.raises(milrun.InputError, match=cause):
            call()


def test_importing_needs_numpy_alone():
    code = """
    import sys, numpy
    before = set(sys.modules)
    import milrun
    print({name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names - {"numpy"})
    """
    assert run_python(code) == "{'milrun'}\n"
