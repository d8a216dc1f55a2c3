import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import pytest

import milrun
from sequences import ENDINGS, LAYERS, WIDTH, Program
from support import COUNTER, write_program


@pytest.fixture
def decoder(tmp_path):
    """Attends from x to `memory`, whose length is flexible."""
    p = Program()
    x, memory, mask = p.input("x", (1, 3, WIDTH)), p.input("memory", (1, None, WIDTH)), p.input("mask", (1, None))
    query, key, value = (p.heads(p.linear(source)) for source in (x, memory, memory))
    return p.save(tmp_path, y=p.attend(query, key, value, p.key_mask(mask, -1e4)), keys=key)


def decoder_inputs(length):
    random = np.random.default_rng(length)
    fixed = {"memory": random.normal(size=(1, length, WIDTH)).astype(np.float32), "mask": np.arange(length)[None] < 5}
    return fixed, {"x": random.normal(size=(1, 3, WIDTH))}


def assert_same(got, expected):
    assert list(got) == list(expected)
    for name in got:
        np.testing.assert_array_equal(got[name], expected[name], strict=True)


def test_any_inputs_of_any_program_may_be_bound(tmp_path):
    for seed in range(40):
        p = Program(seed)
        mask = p.input("mask", (2, 9))
        a, b = (p.pick(*LAYERS)(p, p.input(name, (2, 9, WIDTH)), mask) for name in "ab")
        model, _ = p.open(tmp_path, y=p.pick(*ENDINGS)(p, p.pick(*LAYERS)(p, p.op("add", x=a, y=b), mask), mask), z=a)
        inputs = {name: p.random.normal(size=(2, 9, WIDTH)) for name in "ab"} | {"mask": [np.arange(9) < 5] * 2}
        for names in (names for count in range(4) for names in combinations(inputs, count)):
            bound = model.with_bound_inputs({name: inputs[name] for name in names})
            assert_same(bound.predict({name: inputs[name] for name in bound.inputs}), model.predict(inputs))


@pytest.mark.parametrize("options", [{}, {"optimize": False}, {"precision": "fp16"}])
def test_bindings_of_different_shapes_run_side_by_side(decoder, options):
    model = milrun.Model(decoder, **options)

    def check(length):
        fixed, rest = decoder_inputs(length)
        bound = model.with_bound_inputs(fixed)
        for _ in range(5):
            assert_same(bound.predict(rest), model.predict(fixed | rest))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(1, 40)))


def test_a_binding_is_a_copy_that_outlives_the_model(decoder):
    fixed, rest = decoder_inputs(7)
    expected = milrun.Model(decoder).predict(fixed | rest)
    bound = milrun.Model(decoder).with_bound_inputs({"memory": fixed["memory"]})
    fixed["memory"][:] = 0
    twice = bound.with_bound_inputs({"mask": fixed["mask"]})
    assert (list(bound.inputs), list(twice.inputs)) == (["x", "mask"], ["x"])
    assert_same(twice.predict(rest), expected)
    assert_same(pickle.loads(pickle.dumps(twice)).predict(rest), expected)


def test_a_bound_model_skips_what_is_unread(decoder):
    fixed, rest = decoder_inputs(7)
    bound = milrun.Model(decoder).with_bound_inputs(fixed)
    got = bound.predict(rest, unread={"y": np.s_[:, :-1]})["y"]
    np.testing.assert_allclose(got[:, -1], bound.predict(rest)["y"][:, -1], atol=1e-5)
    assert not got[:, :-1].any()


def test_states_loops_and_random_numbers_are_not_bound(tmp_path):
    model = milrun.Model(write_program(tmp_path, COUNTER)).with_bound_inputs({"x": [1, 2], "times": [3]})
    state = model.make_state()
    assert [model.predict({}, state)["after"].tolist() for _ in range(2)] == [[3, 6], [6, 12]]

    p = Program()
    draws = p.op("random_normal", (None,), shape=p.input("size", (1,), "int32"))
    model = milrun.Model(p.save(tmp_path, y=draws)).with_bound_inputs({"size": [16]})
    assert not np.array_equal(model.predict({})["y"], model.predict({})["y"])


def test_the_bound_work_is_done_when_binding(tmp_path):
    p = Program()
    row = p.op("gather", (1,), x=[1.0, 2.0], indices=p.input("at", (1,), "int32"))
    model = milrun.Model(p.save(tmp_path, y=p.op("add", x=p.input("x", (1,)), y=row)))
    with pytest.raises(milrun.InputError, match="gather"):
        model.with_bound_inputs({"at": [2]})


def test_bad_bindings_are_refused(decoder):
    model = milrun.Model(decoder)
    fixed, rest = decoder_inputs(7)
    with pytest.raises(milrun.InputError, match="there is no input 'other'"):
        model.with_bound_inputs({"other": [1]})
    with pytest.raises(milrun.InputError, match=r"input 'x' has shape \[1\]"):
        model.with_bound_inputs({"x": [1]})
    with pytest.raises(milrun.InputError, match="input 'memory' is bound"):
        model.with_bound_inputs(fixed).predict(fixed | rest)
