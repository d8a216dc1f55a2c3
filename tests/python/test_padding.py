"""Calls that skip padding, against the same program run op by op.

What is not computed is zero, and an index that is out of range does no harm in a row that is skipped. That is how these
tests see what was skipped.
"""

from functools import partial

import numpy as np
import pytest

import milrun
from sequences import ENDINGS, HEADS, LAYERS, WIDTH, Program
from support import COUNTER, DOUBLE, write_program

ROWS = 16
SLOTS = 48


def assert_close(got, expected, atol=1e-4):
    np.testing.assert_allclose(got, expected, rtol=1e-3, atol=atol)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def probed(p, x):
    """`x`, as a value whose rows cannot be computed where the input `probe` is 1."""
    probe = p.input("probe", x.shape[:2], "int32")
    return p.op("add", x=x, y=p.op("gather", x.shape, x=np.zeros((1, WIDTH)), indices=probe, axis=0))


def some_range(random, size):
    cut = int(random.integers(size + 1))
    return [slice(cut), slice(cut, None), slice(cut - size - 1), slice(cut // 2, cut)][random.integers(4)]


@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_what_is_read_is_as_in_the_full_call(tmp_path, first_seed):
    calls_that_skipped = 0
    for seed in range(first_seed, first_seed + 100):
        p = Program(seed)
        batch, rows = p.pick(1, 1, 2, 3), p.pick(6, 9, 16, 40)
        mask = p.input("mask", (batch, rows))
        inner = [p.linear(p.input("x", (batch, rows, WIDTH)))]
        for _ in range(p.pick(1, 2, 3, 4)):
            inner.append(p.pick(*LAYERS)(p, inner[-1], mask))
        model, plain = p.open(tmp_path, y=p.pick(*ENDINGS)(p, inner[-1], mask), z=p.pick(*inner))
        for call in range(6):
            inputs = {"x": p.random.normal(size=(batch, rows, WIDTH)), "mask": np.ones((batch, rows))}
            # This leaves NaN in every buffer that the next call could read by mistake.
            model.predict(inputs | {"x": inputs["x"] * np.nan})
            for row in inputs["mask"]:
                row[some_range(p.random, rows)] = 0
            if call >= 4:
                inputs["x"][p.random.integers(batch), p.random.integers(rows), 0] = np.nan
            expected = plain.predict(inputs)
            unread = {"y": [], "z": [p.pick(..., ..., np.s_[:, 1:])]}
            for axis in p.random.integers(expected["y"].ndim, size=p.pick(0, 1, 2)):
                unread["y"].append((slice(None),) * axis + (some_range(p.random, expected["y"].shape[axis]),))
            for name, got in model.predict(inputs, unread=unread).items():
                is_unread = np.zeros(got.shape, bool)
                for index in unread[name]:
                    is_unread[index] = True
                # A row whose every key is masked by -1e4 has scores that fp32 holds to a thousandth.
                is_right = np.isclose(got, expected[name], rtol=1e-2, atol=1e-2, equal_nan=True)
                assert np.all(is_right | is_unread & (got == 0)), f"seed {seed}, output {name}"
                calls_that_skipped += call < 4 and name == "z" and not np.all(is_right)
    assert calls_that_skipped > 200


def encoder(folder, low, rows=ROWS, **options):
    p = Program()
    x, mask = probed(p, p.input("x", (1, rows, WIDTH))), p.input("mask", (1, rows))
    key_mask = p.key_mask(mask, low)
    for _ in range(2):
        x = p.encoder_layer(x, key_mask, **options)
    return p.open(folder, y=p.masked_sum(x, mask), rows=x)


def padded(length, filler=None, rows=ROWS, probes=False):
    x = noise(1, rows, WIDTH)
    if filler is not None:
        x[:, length:] *= filler
    mask = np.arange(rows)[None] < length
    return {"x": x, "mask": mask, "probe": ~mask & probes}


@pytest.mark.parametrize("low", [None, -np.inf, -3e38, -1e4])
@pytest.mark.parametrize("length", [1, 5])
def test_masked_rows_of_an_encoder_are_not_computed(tmp_path, low, length):
    model, plain = encoder(tmp_path, low)
    got = model.predict(padded(length, probes=True), unread={"rows": np.s_[:, length:]})
    with pytest.raises(milrun.InputError, match="gather"):
        plain.predict(padded(length, probes=True))
    expected = plain.predict(padded(length))
    assert_close(got["y"], expected["y"])
    assert_close(got["rows"][:, :length], expected["rows"][:, :length])
    assert not got["rows"][:, length:].any()


def test_a_large_model_needs_no_hint(tmp_path):
    rows = 512
    p = Program()
    x, mask = probed(p, p.input("x", (1, rows, WIDTH))), p.input("mask", (1, rows))
    for width in (256, 256, WIDTH):
        x = p.linear(x, width)
    model, plain = p.open(tmp_path, y=p.masked_sum(x, mask))
    assert_close(model.predict(padded(9, rows=rows, probes=True))["y"], plain.predict(padded(9, rows=rows))["y"])


@pytest.mark.parametrize(
    ("options", "filler"), [({"normed": False}, 1e5), ({"key_gain": 1e5}, 1)], ids=["large rows", "large weights"]
)
def test_a_key_that_outweighs_its_mask_counts(tmp_path, options, filler):
    model, plain = encoder(tmp_path, -1e4, **options)
    inputs = padded(3, filler)
    expected = plain.predict(inputs)["y"]
    assert not np.allclose(expected, encoder(tmp_path, -np.inf, **options)[1].predict(inputs)["y"], rtol=0.1)
    assert_close(model.predict(inputs, unread={"rows": ...})["y"], expected)


def test_a_fully_masked_row_attends_to_every_key(tmp_path):
    model, plain = encoder(tmp_path, -1e4)
    got = model.predict(padded(0), unread={"rows": np.s_[:, 1:]})["rows"]
    assert_close(got[:, 0], plain.predict(padded(0))["rows"][:, 0], atol=1e-2)


def decoder(folder, by_slices):
    """Two layers with caches. Its queries are multiplied by the input `gain`."""
    p = Program()
    x, mask, gain = p.input("x", (1, ROWS, WIDTH)), p.input("mask", (1, 1, ROWS, SLOTS)), p.input("gain", (1,))
    x = probed(p, x)
    cache_shape = (1, HEADS, SLOTS, WIDTH // HEADS)
    if by_slices:
        bounds = {name: p.input(name, (4,), "int32") for name in ("begin", "end")}
    else:
        positions = p.input("positions", (ROWS,), "int32")
        hot = p.op("one_hot", (ROWS, SLOTS), "int32", indices=positions, one_hot_vector_size=SLOTS)
        hot = p.op("cast", x=hot, dtype="fp32")
        hits = p.reshape(p.op("reduce_sum", (SLOTS,), x=hot, axes=[0]), 1, 1, SLOTS, 1)
        kept = p.op("sub", hits.shape, x=1.0, y=hits)

    def cached(name, rows):
        state = p.input(name, cache_shape, state=True)
        read = partial(p.op, "read_state", cache_shape, input=state)
        if by_slices:
            p.op("write_state", (), input=state, data=p.op("slice_update", x=read(), update=p.heads(rows), **bounds))
            return read()
        p.op("write_state", (), input=state, data=p.op("mul", x=read(), y=kept))
        slots = p.op("matmul", (SLOTS, WIDTH), x=hot, y=p.reshape(rows, ROWS, WIDTH), transpose_x=True)
        slots = p.transpose(p.reshape(slots, SLOTS, 1, HEADS, WIDTH // HEADS), 1, 2, 0, 3)
        p.op("write_state", (), input=state, data=p.op("add", x=read(), y=slots))
        return read()

    for layer in range(2):
        normed = p.norm(x)
        query = p.heads(p.op("mul", x=p.linear(normed), y=gain))
        key, value = (cached(f"{name}{layer}", p.linear(normed)) for name in "kv")
        x = p.op("add", x=p.linear(p.attend(query, key, value, mask)), y=x)
    return p.open(folder, y=x)


def decoder_call(by_slices, start, count, gain=1.0):
    """The inputs for `count` real rows, what is unread, and which rows are real."""
    positions = start + np.arange(ROWS)
    inputs = {"x": noise(1, ROWS, WIDTH, seed=start), "gain": [gain], "probe": np.zeros((1, ROWS), np.int32)}
    real = slice(count)
    if by_slices:
        inputs |= {"begin": [0, 0, start, 0], "end": [1, HEADS, start + ROWS, WIDTH // HEADS]}
        unread = {"y": np.s_[:, count:]} | dict.fromkeys(["k0", "v0", "k1", "v1"], np.s_[:, :, start + count :])
    else:
        real = slice(ROWS - count, None)
        inputs["positions"] = positions = np.roll(
            np.where(positions < start + count, positions, SLOTS - 1 - positions + start), -count
        )
        unread = {"y": np.s_[:, :-count]} | dict.fromkeys(["k0", "v0", "k1", "v1"], np.s_[..., SLOTS - ROWS :, :])
    inputs["mask"] = np.full((1, 1, ROWS, SLOTS), -1e4)
    inputs["mask"][0, 0, real] = np.where(np.arange(SLOTS) <= positions[real, None], 0, -1e4)
    return inputs, unread, real


@pytest.mark.parametrize("by_slices", [False, True])
def test_a_decoder_computes_only_its_real_rows(tmp_path, by_slices):
    model, plain = decoder(tmp_path, by_slices)
    state, plain_state = model.make_state(), plain.make_state()
    for start, count in [(0, 7), (7, 1), (8, 1), (9, 3)]:
        inputs, unread, real = decoder_call(by_slices, start, count)
        expected = plain.predict(inputs, plain_state)["y"]
        inputs["probe"][unread["y"]] = 1
        assert_close(model.predict(inputs, state, unread=unread)["y"][:, real], expected[:, real])
        for name in state.names:
            assert_close(state.read(name)[:, :, : start + count], plain_state.read(name)[:, :, : start + count])
            assert not state.read(name)[:, :, start + count :].any()


@pytest.mark.parametrize("by_slices", [False, True])
def test_a_query_that_outweighs_the_mask_gets_the_literal_result(tmp_path, by_slices):
    model, plain = decoder(tmp_path, by_slices)
    state, plain_state = model.make_state(), plain.make_state()
    inputs, unread, real = decoder_call(by_slices, 0, 1, gain=1e6)
    expected = plain.predict(inputs, plain_state)["y"][:, real]
    infinite = inputs | {"mask": np.where(inputs["mask"] < 0, -3e38, 0)}
    assert not np.allclose(expected, plain.predict(infinite, plain.make_state())["y"][:, real], rtol=0.1)
    assert_close(model.predict(inputs, state, unread=unread)["y"][:, real], expected)
    assert_close(state.read("v0")[:, :, 0], plain_state.read("v0")[:, :, 0])


@pytest.mark.parametrize("low", [None, -np.inf, -3e38, -1e4])
@pytest.mark.parametrize("filler", [np.nan, np.inf, 1e38])
def test_padding_that_is_not_finite_reaches_the_output(tmp_path, low, filler):
    model, plain = encoder(tmp_path, low, normed=False)
    inputs = padded(3, filler)
    assert np.isnan(plain.predict(inputs)["y"]).all()
    assert np.isnan(model.predict(inputs, unread={"rows": ...})["y"]).all()


SPOILERS = {
    "log": lambda p, x: p.op("log", x=x, epsilon=0.0),
    "division": lambda p, x: p.op("real_div", x=x, y=x),
    "root": lambda p, x: p.op("sqrt", x=p.op("sub", x=x, y=0.5)),
    "exp": lambda p, x: p.op("exp", x=p.op("mul", x=p.op("sub", x=x, y=0.5), y=-1e3)),
    "norm without epsilon": lambda p, x: p.op("layer_norm", x=x, axes=[-1], epsilon=0.0),
    "negative variance": lambda p, x: p.op(
        "batch_norm", x=x, mean=np.zeros(ROWS), variance=np.where(np.arange(ROWS) < ROWS - 1, 1.0, -1.0)
    ),
    "constant": lambda p, x: p.op("add", x=x, y=np.where(np.arange(ROWS) < ROWS - 1, 0, np.inf)[:, None]),
}


@pytest.mark.parametrize("pooling", ["mul", "matmul"])
@pytest.mark.parametrize("spoil", SPOILERS.values(), ids=SPOILERS)
def test_a_nan_that_arises_in_rows_of_zeros_is_not_masked_away(tmp_path, spoil, pooling):
    p = Program()
    x, mask = p.input("x", (1, ROWS, WIDTH)), p.input("mask", (1, ROWS))
    x = p.linear(spoil(p, x))
    y = p.masked_sum(x, mask) if pooling == "mul" else p.op("matmul", (1, 1, WIDTH), x=p.reshape(mask, 1, 1, ROWS), y=x)
    model, plain = p.open(tmp_path, y=y, rows=x)
    inputs = {"x": np.abs(noise(1, ROWS, WIDTH)) + 1, "mask": np.arange(ROWS)[None] < 3}
    inputs["x"][:, 3:] = 0
    assert np.isnan(plain.predict(inputs)["y"]).all()
    assert np.isnan(model.predict(inputs, unread={"rows": ...})["y"]).all()


@pytest.mark.parametrize("transposes", [0, 1])
def test_a_matmul_whose_setting_is_an_input_opens_and_runs(tmp_path, transposes):
    program = """
    func main<ios18>(tensor<fp32, [2, 2]> x, tensor<int32, [1]> t) {
        tensor<bool, [1]> flag = cast(x = t, dtype = string("bool"));
        tensor<fp32, [2, 2]> y = matmul(x = x, y = tensor<fp32, [2, 2]>([[1, 2], [3, 4]]), transpose_x = flag);
    } -> (y);
    """
    x = noise(2, 2)
    y = milrun.Model(write_program(tmp_path, program)).predict({"x": x, "t": [transposes]})["y"]
    assert_close(y, (x.T if transposes else x) @ [[1, 2], [3, 4]])


def test_a_spelled_out_norm_does_not_stop_the_skipping(tmp_path):
    p = Program()
    x, mask = probed(p, p.input("x", (1, ROWS, WIDTH))), p.input("mask", (1, ROWS))
    top = p.op("reduce_max", (1, ROWS, 1), x=p.op("abs", x=x), axes=[2], keep_dims=True)
    x = p.linear(p.op("real_div", x=x, y=p.op("sqrt", x=p.op("add", x=top, y=1e-6))))
    model, plain = p.open(tmp_path, y=p.masked_sum(x, mask), rows=x)
    assert_close(model.predict(padded(3, probes=True), unread={"rows": ...})["y"], plain.predict(padded(3))["y"])


@pytest.mark.parametrize("is_boolean", [False, True])
def test_left_padding_under_a_causal_mask_is_nan_as_written(tmp_path, is_boolean):
    p = Program()
    x, mask = p.input("x", (1, SLOTS, WIDTH)), p.input("mask", (1, 1, SLOTS, SLOTS))
    for _ in range(2):
        x = p.encoder_layer(x, p.op("equal", x=mask, y=0.0, of="bool") if is_boolean else mask)
    model, plain = p.open(tmp_path, y=x)
    is_open = np.tri(SLOTS, dtype=bool) & (np.arange(SLOTS) >= 40)
    inputs = {"x": noise(1, SLOTS, WIDTH), "mask": np.where(is_open, 0, -np.inf)[None, None]}
    for each in (model, plain):
        assert np.isnan(each.predict(inputs, unread={"y": np.s_[:, :-1]})["y"][:, -1]).all()


@pytest.mark.parametrize("by_slices", [False, True])
@pytest.mark.parametrize("name", ["k0", "v1"])
def test_a_nan_in_a_masked_slot_of_a_state_counts_until_it_is_replaced(tmp_path, by_slices, name):
    model, _ = decoder(tmp_path, by_slices)
    inputs, unread, real = decoder_call(by_slices, 0, 1)
    inputs["mask"] = np.where(inputs["mask"] < 0, -3e38, 0)
    state = model.make_state()
    cache = state.read(name)
    for value in (0, np.nan, 0):
        cache[:, :, 20] = value
        state.write(name, cache)
        for hint in (unread, None):
            assert np.isnan(model.predict(inputs, state.copy(), unread=hint)["y"][:, real]).all() == np.isnan(value)


@pytest.mark.parametrize("by_slices", [False, True])
def test_a_nan_in_an_unread_row_reaches_a_decoder_through_its_cache(tmp_path, by_slices):
    model, plain = decoder(tmp_path, by_slices)
    inputs, unread, real = decoder_call(by_slices, 0, 1)
    inputs["x"][unread["y"]] = np.nan
    for each in (model, plain):
        assert np.isnan(each.predict(inputs, each.make_state(), unread=unread)["y"][:, real]).all()


@pytest.mark.parametrize("rows", [1, SLOTS])
@pytest.mark.parametrize("form", ["add", "select"])
def test_only_a_select_hides_the_nan_of_a_masked_key(tmp_path, form, rows):
    p = Program()
    query, key, value = (
        p.input(name, (1, size, WIDTH)) for name, size in zip("qkv", (rows, SLOTS, SLOTS), strict=True)
    )
    mask = p.input("mask", (1, SLOTS))
    scores = p.op("matmul", (1, rows, SLOTS), x=query, y=key, transpose_y=True)
    if form == "add":
        scores = p.op("add", x=scores, y=mask)
    else:
        scores = p.op("select", scores.shape, cond=p.op("less", x=mask, y=0.0, of="bool"), a=-np.inf, b=scores)
    models = p.open(tmp_path, y=p.op("matmul", query.shape, x=p.op("softmax", x=scores, axis=-1), y=value))
    for spoilt, place in [("k", 4), ("k", 40), ("v", 4), ("v", 40)]:
        inputs = {"q": noise(1, rows, WIDTH), "k": noise(1, SLOTS, WIDTH), "v": noise(1, SLOTS, WIDTH)}
        inputs["mask"] = np.where(np.arange(SLOTS) < 3, 0, -np.inf)[None]
        inputs[spoilt][:, place] = np.nan
        for model in models:
            assert np.isnan(model.predict(inputs)["y"]).all() == (form == "add" or spoilt == "v")


def test_a_call_that_fails_late_leaves_the_state(tmp_path):
    p = Program()
    x, state = p.input("x", (1, ROWS, WIDTH)), p.input("state", (1, ROWS, WIDTH), state=True)
    p.op("write_state", (), input=state, data=(x := p.linear(x)))
    model, _ = p.open(tmp_path, y=p.op("gather", (1, 1, WIDTH), x=x, indices=p.input("at", (1,), "int32"), axis=1))
    state, unread = model.make_state(), {"state": np.s_[:, 2:]}
    model.predict({"x": noise(1, ROWS, WIDTH), "at": [0]}, state, unread=unread)
    before = state.read("state")
    assert before[:, :2].all()
    assert not before[:, 2:].any()
    with pytest.raises(milrun.InputError, match="gather"):
        model.predict({"x": noise(1, ROWS, WIDTH, seed=1), "at": [ROWS]}, state, unread=unread)
    np.testing.assert_array_equal(state.read("state"), before)


def test_flexible_shapes_may_change_between_calls(tmp_path):
    model, plain = encoder(tmp_path, -np.inf, rows=None)
    for rows, length, unread in [(9, 4, {"rows": ...}), (9, 9, None), (30, 4, None), (5, 2, {"rows": ...})] * 2:
        inputs = padded(length, rows=rows)
        assert_close(model.predict(inputs, unread=unread)["y"], plain.predict(inputs)["y"])


def test_shapes_that_depend_on_computed_values(tmp_path):
    p = Program()
    x = p.input("x", (1, ROWS, WIDTH))
    other = p.linear(x)
    places = p.op("non_zero", (None, 3), "int32", x=p.op("relu", x=p.linear(x)))
    model, plain = p.open(tmp_path, places=places, other=other)
    for seed in range(3):
        inputs = {"x": noise(1, ROWS, WIDTH, seed=seed)}
        got, expected = model.predict(inputs, unread={"other": np.s_[:, 1:]}), plain.predict(inputs)
        np.testing.assert_array_equal(got["places"], expected["places"])
        assert_close(got["other"][:, 0], expected["other"][:, 0])


def test_a_loop_runs_whole(tmp_path):
    model = milrun.Model(write_program(tmp_path, COUNTER))
    state = model.make_state()
    model.predict({"x": [1, 2], "times": [3]}, state, unread={"after": ...})
    assert state.read("total").tolist() == [3, 6]


@pytest.mark.parametrize(
    ("index", "computed"),
    [
        (0, np.s_[1:]),
        (np.s_[..., -1], np.s_[:, :2]),
        (np.s_[:, :-1], np.s_[:, 2:]),
        ([np.s_[:, :1], np.s_[:, 1:2], np.s_[1:99]], np.s_[:1, 2:]),
        (np.s_[:, 1], ...),
        (np.s_[:0], ...),
        (..., np.s_[:0]),
    ],
)
def test_indices_mean_what_they_do_in_numpy(tmp_path, index, computed):
    expected = np.zeros((2, 3))
    expected[computed] = 2
    got = milrun.Model(write_program(tmp_path, DOUBLE)).predict({"x": np.ones((2, 3))}, unread={"y": index})
    np.testing.assert_array_equal(got["y"], expected)


@pytest.mark.parametrize(
    ("unread", "error", "message"),
    [
        ({"x": ...}, milrun.InputError, "no output or state 'x'; there are 'y'"),
        ({"y": np.s_[:, :, 1:]}, milrun.InputError, r"has shape \[2, 3\], and so no axis 2"),
        ({"y": np.s_[2:1]}, milrun.InputError, "begins at 2, after its end at 1"),
        ({"y": np.s_[1:, 1:]}, milrun.InputError, "one axis at most"),
        ({"y": np.s_[::2]}, milrun.InputError, "a step of 2"),
        ({"y": None}, TypeError, "not NoneType"),
        (["y"], TypeError, "must be a dict"),
    ],
)
def test_bad_regions_are_refused(tmp_path, unread, error, message):
    with pytest.raises(error, match=message):
        milrun.Model(write_program(tmp_path, DOUBLE)).predict({"x": np.ones((2, 3))}, unread=unread)
