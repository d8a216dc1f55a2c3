"""A scatter or a slice update changes its operand in place, but only if nothing else can see that."""

import json

import numpy as np
import pytest

import milrun
from support import MILRUN, run, write_program

MODES = [{}, {"precision": "fp16"}, {"optimize": False}]
UPDATES = {
    "scatter": 'scatter(data = DATA, indices = at, updates = new, axis = int32(0), mode = string("update"))',
    "slice_update": "slice_update(x = DATA, update = new, begin = at, end = next)",
}


ADDING = UPDATES["scatter"].replace('"update"', '"add"')


def recurrence(folder, update, size):
    """Each turn reads one element and writes the next, between two casts, as coremltools writes `nn.GRU`.

    A decision follows, so the elements are rounded.
    """
    whole, wide = f"tensor<fp16, [{size}]>", f"tensor<fp32, [{size}]>"
    program = f"""
    func main<ios18>(tensor<int32, [1]> turns, tensor<fp32, [1]> given) {{
        tensor<int32, [1]> zero = sub(x = turns, y = turns);
        tensor<int32, [1]> size = add(x = zero, y = int32({size}));
        {wide} start = fill(shape = size, value = fp32(0));
        tensor<int32, [1]> count, {wide} filled = while_loop(loop_vars = (zero, start))
            (tensor<int32, [1]> i, {wide} unused) {{ tensor<bool, [1]> more = less(x = i, y = turns); }} -> (more)
            (tensor<int32, [1]> j, {wide} all) {{
                {whole} narrow = cast(x = all, dtype = string("fp16"));
                tensor<fp16, [1]> old = gather(x = narrow, indices = j, axis = int32(0));
                tensor<fp16, [1]> step = cast(x = given, dtype = string("fp16"));
                tensor<fp16, [1]> new = add(x = old, y = step);
                tensor<int32, [1]> at = add(x = j, y = int32(1));
                tensor<int32, [1]> next = add(x = j, y = int32(2));
                {whole} changed = {update.replace("DATA", "narrow")};
                {wide} widened = cast(x = changed, dtype = string("fp32"));
            }} -> (at, widened);
        {whole} last = cast(x = filled, dtype = string("fp16"));
        tensor<fp16, [200]> first = slice_by_size(x = last, begin = zero, size = tensor<int32, [1]>([200]));
        tensor<fp16, [200]> whole = ceil(x = first);
        tensor<fp32, [200]> wide = cast(x = whole, dtype = string("fp32"));
        tensor<fp32, []> y = reduce_sum(x = wide);
    }} -> (y);
    """
    return write_program(folder, program)


@pytest.mark.parametrize("options", MODES)
@pytest.mark.parametrize("update", [*UPDATES.values(), ADDING], ids=[*UPDATES, "add"])
def test_each_turn_sees_what_the_last_one_wrote(tmp_path, update, options):
    model = milrun.Model(recurrence(tmp_path, update, 200), **options)
    for turns in (100, 3):
        assert model.predict({"turns": [turns], "given": [1]})["y"] == turns * (turns + 1) / 2


@pytest.mark.parametrize("update", [*UPDATES.values(), ADDING], ids=[*UPDATES, "add"])
def test_a_loop_copies_its_tensor_once(tmp_path, update):
    """The limit has room for the first value and one copy. A copy for each turn would need a third buffer."""
    path = recurrence(tmp_path, update, 25_000_000)
    np.savez(tmp_path / "in.npz", turns=[9], given=[1.0])
    assert " 45" in run(MILRUN, "run", path, "-i", tmp_path / "in.npz", "--max-memory=250M")


def test_a_cast_of_an_outer_value_runs_before_the_loop(tmp_path):
    np.savez(tmp_path / "in.npz", turns=[9], given=[1.0])
    command = [MILRUN, "bench", recurrence(tmp_path, ADDING, 200), "-i", tmp_path / "in.npz", "--precision=fp16"]
    names = [step["name"] for step in json.loads(run(*command, "--runs=1", "--profile", "--json"))["steps"]]
    assert names.index("step") < names.index("more")


@pytest.mark.parametrize("options", MODES)
@pytest.mark.parametrize("data", ["x", "copy", "view", "constant"])
@pytest.mark.parametrize("update", UPDATES.values(), ids=UPDATES)
def test_an_operand_that_is_still_seen_keeps_its_values(tmp_path, update, data, options):
    program = f"""
    func main<ios18>(tensor<fp32, [3]> x, tensor<fp32, [1]> new, tensor<int32, [1]> at, tensor<int32, [1]> next) {{
        tensor<fp32, [3]> constant = const()[val = tensor<fp32, [3]>([1, 2, 3])];
        tensor<fp32, [3]> copy = abs(x = x);
        tensor<fp32, [1, 3]> row = expand_dims(x = copy, axes = tensor<int32, [1]>([0]));
        tensor<fp32, [3]> view = squeeze(x = row);
        tensor<fp32, [3]> y = {update.replace("DATA", data)};
        tensor<fp32, [1, 3]> later = add(x = row, y = y);
    }} -> (y, later);
    """
    model = milrun.Model(write_program(tmp_path, program), **options)
    x = np.float32([1, 2, 3])
    for at, expected in enumerate([[9, 2, 3], [1, 9, 3]]):
        outputs = model.predict({"x": x, "new": [9], "at": [at], "next": [at + 1]})
        assert outputs["y"].tolist() == expected
        assert (outputs["later"][0] - expected).tolist() == x.tolist() == [1, 2, 3]


def test_a_sum_that_is_scattered_in_place_is_rounded_in_fp16(tmp_path):
    program = """
    func main<ios18>(tensor<fp16, [2]> x, tensor<int32, [1]> at) {
        tensor<fp16, [2]> copy = abs(x = x);
        tensor<fp16, [2]> sum = scatter(data = copy, indices = at, updates = tensor<fp16, [1]>([0.25]), axis = int32(0),
                                        mode = string("add"));
        tensor<fp16, [2]> y = sub(x = sum, y = x);
    } -> (y);
    """
    path, inputs = write_program(tmp_path, program), {"x": [2048, 1], "at": [0]}
    assert milrun.Model(path).predict(inputs)["y"].tolist() == [0.25, 0]
    assert milrun.Model(path, precision="fp16").predict(inputs)["y"].tolist() == [0, 0]


def test_a_branch_in_a_loop_follows_shapes_that_changed_while_it_was_not_taken(tmp_path):
    program = """
    func main<ios18>(tensor<fp32, [?]> x, tensor<int32, [1]> turns, tensor<int32, [1]> taken) {
        tensor<int32, [1]> count, tensor<fp32, [?]> y = while_loop(loop_vars = (tensor<int32, [1]>([0]), x))
            (tensor<int32, [1]> i, tensor<fp32, [?]> a) {
                tensor<bool, [1]> goes_on = less(x = i, y = turns);
            } -> (goes_on)
            (tensor<int32, [1]> j, tensor<fp32, [?]> b) {
                tensor<bool, [1]> is_taken = equal(x = j, y = taken);
                tensor<fp32, [?]> c = cond(pred = is_taken) {
                    tensor<fp32, [?]> reversed = reverse(x = b);
                    tensor<fp32, [?]> doubled = concat(values = (reversed, b), axis = int32(0));
                } -> (doubled) {
                    tensor<fp32, [?]> raised = add(x = b, y = fp32(1));
                } -> (raised);
                tensor<int32, [1]> next = add(x = j, y = int32(1));
            } -> (next, c);
    } -> (y);
    """
    model = milrun.Model(write_program(tmp_path, program))
    random = np.random.default_rng(0)
    for size, turns, taken in random.integers(1, 5, (200, 3)) - [0, 0, 1]:
        expected = x = random.normal(size=size).astype(np.float32)
        for turn in range(turns):
            expected = np.concatenate([expected[::-1], expected]) if turn == taken else expected + 1
        np.testing.assert_array_equal(model.predict({"x": x, "turns": [turns], "taken": [taken]})["y"], expected)
