"""What the default precision promises for each kind of product, on activations with a few huge channels."""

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
    "pointwise": ([1, 256, 1, 13], [256, 1, 1]),
    "three_by_three": ([1, 128, 14, 14], [128, 3, 3]),
}


def literal(dtype, array):
    return f"tensor<{dtype}, {list(array.shape)}>({array.tolist()})"


def weights(rng, form, shape, factor):
    """An op that gives the weights, with those of the huge channels multiplied by `factor` before they are rounded."""
    values = rng.normal(size=shape)
    values[:, HUGE] *= factor
    groups = [shape[0], shape[1] // (128 if form == "ternary" else 32)] + [1] * (len(shape) - 2)
    scales = rng.uniform(0.01, 0.02, groups).astype(np.float16)
    if form == "fp16":
        return f"const()[val = {literal('fp16', (values / 50).astype(np.float16))}]"
    if form == "ternary":
        indices = np.clip(values.round(), -1, 1).astype(int) + 1
        table = scales[..., None, None] * np.float16([[-1], [0], [1], [0]])
        return f"constexpr_lut_to_dense(indices = {literal('uint2', indices)}, lut = {literal('fp16', table)})"
    top = {"int4": 7, "int8": 127}[form]
    data = np.clip((values * top / 3).round(), -top, top).astype(int)
    return f"constexpr_blockwise_shift_scale(data = {literal(form, data)}, scale = {literal('fp16', scales / 8)})"


def write_product(folder, rng, product, form, factor):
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
        tensor<fp16, {[LINES, *line]}> w = {weights(rng, form, [LINES, *line], factor)};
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
def test_auto_is_as_accurate_as_fp16(tmp_path, product, form, factor):
    rng = np.random.default_rng(1)
    path = write_product(tmp_path, rng, product, form, factor)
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
