"""What the default precision promises for each kind of matmul, on data that integer kernels find hard."""

import numpy as np
import pytest

import milrun
from support import write_program

LINES = 136
HUGE = [5, 6, 100]

# The shape of the activations, whose axis 1 has the channels, and that of a line of the weights.
PRODUCTS = {
    "one_row": ([1, 256], [256]),
    "three_rows": ([3, 256], [256]),
    "many_rows": ([13, 256], [256]),
    "many_tiles": ([200, 256], [256]),
    "pointwise": ([1, 256, 1, 13], [256, 1, 1]),
    "three_by_three": ([1, 128, 14, 14], [128, 3, 3]),
    "three_taps": ([2, 128, 40], [128, 3]),
}


def literal(dtype, array):
    return f"tensor<{dtype}, {list(array.shape)}>({array.tolist()})"


def weights(rng, form, values):
    """An op that gives weights like `values`, which are near 1 in size."""
    shape = values.shape
    groups = [shape[0], shape[1] // (128 if form == "ternary" else 32)] + [1] * (len(shape) - 2)
    scales = rng.uniform(0.01, 0.02, groups).astype(np.float16)
    if form == "fp16":
        return f"const()[val = {literal('fp16', (values / 50).astype(np.float16))}]"
    if form == "ternary":
        indices = np.clip(values.round(), -1, 1).astype(int) + 1
        table = scales[..., None, None] * np.float16([[-1], [0], [1], [0]])
        return f"constexpr_lut_to_dense(indices = {literal('uint2', indices)}, lut = {literal('fp16', table)})"
    if form == "uint4":
        data = literal(form, np.clip((values * 2).round(), -5, 5).astype(int) + 5)
        offset = literal(form, np.full(groups, 5))
        return f"constexpr_blockwise_shift_scale(data = {data}, scale = {literal('fp16', scales)}, offset = {offset})"
    top = {"int4": 7, "int8": 127}[form]
    data = np.clip((values * top / 3).round(), -top, top).astype(int)
    return f"constexpr_blockwise_shift_scale(data = {literal(form, data)}, scale = {literal('fp16', scales / 8)})"


def normal_weights(rng, product):
    return rng.normal(size=[LINES, *PRODUCTS[product][1]])


def write_product(folder, product, weight_op):
    shape, line = PRODUCTS[product]
    result = [shape[0], LINES, *shape[2:]]
    op = (
        "linear(x = narrow, weight = w)"
        if len(line) == 1
        else 'conv(x = narrow, weight = w, pad_type = string("same"))'
    )
    program = f"""
    func main<ios18>(tensor<fp32, {shape}> x) {{
        tensor<fp16, {shape}> narrow = cast(x = x, dtype = string("fp16"));
        tensor<fp16, {[LINES, *line]}> w = {weight_op};
        tensor<fp16, {result}> y = {op};
        tensor<fp32, {result}> wide = cast(x = y, dtype = string("fp32"));
    }} -> (y, wide);
    """
    return write_program(folder, program)


def snr_db(got, exact):
    exact = exact.astype(np.float64)
    return 10 * np.log10(np.sum(exact**2) / np.sum((got - exact) ** 2))


@pytest.mark.parametrize("factor", [1, 0.001])
@pytest.mark.parametrize("form", ["fp16", "int8", "int4", "ternary"])
@pytest.mark.parametrize("product", PRODUCTS)
def test_huge_channels_cost_no_accuracy(tmp_path, product, form, factor):
    rng = np.random.default_rng(1)
    values = normal_weights(rng, product)
    values[:, HUGE] *= factor
    path = write_product(tmp_path, product, weights(rng, form, values))
    x = rng.normal(size=PRODUCTS[product][0]).astype(np.float32)
    x[:, HUGE] *= 1000
    exact = milrun.Model(path, optimize=False).predict({"x": x})["wide"]
    fp16 = milrun.Model(path, precision="fp16").predict({"x": x})["y"]
    model = milrun.Model(path, threads=2)
    first = model.predict({"x": x})
    assert snr_db(first["y"], exact) >= snr_db(fp16, exact) - 3

    assert not model.predict({"x": np.zeros_like(x)})["wide"].any()
    for value in (np.nan, np.inf):
        spoilt = x.copy()
        spoilt[0, HUGE[0]] = value
        assert not np.isfinite(model.predict({"x": spoilt})["wide"][0]).any()
    np.testing.assert_array_equal(model.predict({"x": x})["wide"], first["wide"])


def ignored_by(lines, features, positions=np.s_[:]):
    """Huge activations, for which some lines have no weight."""

    def shape_weights(values):
        values[lines, features] = 0

    def shape_activations(x):
        channels = np.moveaxis(x, 1, 0).reshape(x.shape[1], -1)
        channels[features, positions] *= 10_000
        return np.moveaxis(channels.reshape(np.moveaxis(x, 1, 0).shape), 0, 1)

    return shape_weights, shape_activations


def cancelling():
    """Exact activations near 1000, and a few lines that take differences of them."""

    def shape_weights(values):
        values[::16, 1::2] = -values[::16, ::2]

    return shape_weights, lambda x: (x + 1000).astype(np.float16).astype(np.float32)


HARD = {
    "a few lines ignore a channel": ignored_by(np.s_[3::40], 5),
    "half the lines ignore a channel": ignored_by(np.s_[::2], 5),
    "lines ignore a channel of one token": ignored_by(np.s_[::2], 5, np.s_[-1:]),
    "some lines ignore a quarter": ignored_by(np.s_[::9], np.s_[::4]),
    "some lines ignore most": ignored_by(np.s_[::9], np.s_[8:]),
    "terms cancel": cancelling(),
}


@pytest.mark.parametrize("data", HARD)
@pytest.mark.parametrize("form", ["fp16", "int8", "int4", "uint4", "ternary"])
@pytest.mark.parametrize("product", PRODUCTS)
def test_each_channel_is_as_accurate_as_in_fp16(tmp_path, product, form, data):
    rng = np.random.default_rng(2)
    shape_weights, shape_activations = HARD[data]
    shape_weights(values := normal_weights(rng, product))
    path = write_product(tmp_path, product, weights(rng, form, values))
    calls = [{"x": shape_activations(rng.normal(size=PRODUCTS[product][0]).astype(np.float32))} for _ in range(12)]

    def results(name, after_easy_call=False, **options):
        model = milrun.Model(path, **options)
        if after_easy_call:
            model.predict({"x": rng.normal(size=PRODUCTS[product][0])})
        return np.stack([np.moveaxis(model.predict(inputs)[name], 1, 0) for inputs in calls], 1).reshape(LINES, -1)

    exact = results("wide", optimize=False).astype(np.float64)
    auto = results("wide", threads=2, after_easy_call=True)
    auto_error, fp16_error = (np.linalg.norm(got - exact, axis=1) for got in (auto, results("y", precision="fp16")))
    assert (auto_error <= 3 * fp16_error).all()
    np.testing.assert_array_equal(results("wide", threads=1), auto)


@pytest.mark.parametrize("data", ["one-hot", "counts", "quarters"])
@pytest.mark.parametrize("product", PRODUCTS)
def test_whole_numbers_stay_exact(tmp_path, product, data):
    rng = np.random.default_rng(3)
    shape, line = PRODUCTS[product]
    table = rng.integers(-100, 100, [LINES, *line])
    quantized = f"data = {literal('int8', table)}, scale = {literal('fp16', np.ones([1] * table.ndim))}"
    path = write_product(tmp_path, product, f"constexpr_blockwise_shift_scale({quantized})")
    x = {
        "one-hot": rng.random(shape) < 0.01,
        "counts": rng.integers(0, 20, shape),
        "quarters": rng.integers(-100, 100, shape) / 4,
    }[data].astype(np.float32)
    got, exact = (milrun.Model(path, optimize=each).predict({"x": x})["wide"] for each in (True, False))
    assert (exact * 4 % 1 == 0).all()
    np.testing.assert_array_equal(got, exact)


@pytest.mark.parametrize("counting", [np.s_[:], np.s_[::30]], ids=["all lines", "a few"])
@pytest.mark.parametrize("product", PRODUCTS)
def test_lines_that_count_stay_exact_beside_real_features(tmp_path, product, counting):
    rng = np.random.default_rng(4)
    shape, line = PRODUCTS[product]
    table, scales = rng.integers(-100, 100, [LINES, *line]), np.full([LINES] + [1] * len(line), 0.013)
    table[counting, ::2], scales[counting] = 0, 1
    quantized = f"data = {literal('int8', table)}, scale = {literal('fp16', scales)}"
    path = write_product(tmp_path, product, f"constexpr_blockwise_shift_scale({quantized})")
    x = rng.normal(size=shape).astype(np.float32) * 10
    x[:, 1::2] = x[:, 1::2].round()
    got, exact = (milrun.Model(path, optimize=each).predict({"x": x})["wide"][:, counting] for each in (True, False))
    assert (exact % 1 == 0).all()
    np.testing.assert_array_equal(got, exact)


def test_the_zeros_of_sparse_weights_meet_a_nan(tmp_path):
    mask = np.zeros((LINES, 256), int)
    mask[:, 0] = 1
    sparse = f"nonzero_data = {literal('fp16', np.ones(LINES))}, mask = {literal('uint1', mask)}"
    model = milrun.Model(write_product(tmp_path, "many_rows", f"constexpr_sparse_to_dense({sparse})"))
    x = np.ones((13, 256), np.float32)
    x[4, 100] = np.nan
    assert np.isnan(model.predict({"x": x})["y"]).all(axis=1).tolist() == [row == 4 for row in range(13)]
