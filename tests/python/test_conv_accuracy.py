"""The default precision's promise for each channel of a convolution, with each method and on hard images."""

import numpy as np
import pytest

import milrun
from random_programs import Builder

# The shape of the input, that of the filters, and the op's other settings.
LAYERS = {
    "stem": ([1, 3, 40, 40], [32, 3, 7, 7], {"strides": [2, 2]}),
    "few filters": ([1, 32, 28, 28], [12, 32, 3, 3], {}),
    "few channels": ([1, 16, 32, 32], [16, 16, 3, 3], {}),
    "small filters": ([1, 32, 28, 28], [32, 32, 3, 3], {}),
    "large filters": ([2, 96, 14, 14], [96, 96, 3, 3], {}),
    "volume": ([1, 48, 4, 10, 10], [48, 48, 3, 3, 3], {}),
    "strided": ([1, 64, 20, 20], [64, 64, 3, 3], {"strides": [2, 2]}),
    "mostly pad": ([2, 128, 8, 8], [48, 128, 3, 3], {"dilations": [6, 6]}),
    "groups": ([1, 64, 12, 12], [64, 32, 3, 3], {"groups": 2}),
    "sequence": ([1, 48, 200], [48, 48, 7], {}),
    "pointwise": ([1, 32, 20, 20], [64, 32, 1, 1], {}),
    "transposed": ([1, 64, 10, 10], [32, 64, 4, 4], {"strides": [2, 2]}),
}


def smooth(rng, x, w):
    """Faint detail on a bright ground, and edge detectors among the filters."""
    w[::3] -= w[::3].mean(axis=tuple(range(2, w.ndim)) if w[0, 0].size > 1 else 1, keepdims=True)
    ramp = np.linspace(0, 1, x.shape[-1])
    return 20 + ramp * rng.normal(size=[x.shape[1]] + [1] * (x.ndim - 2)) + x / 20


def smooth_and_exact(rng, x, w):
    return smooth(rng, x, w).astype(np.float16)


def huge_channel(rng, x, w):
    x[:, 1] *= 1000
    return x


def ignored_huge_channel(rng, x, w):
    w[::5, 1] = 0
    return huge_channel(rng, x, w)


def huge_position(rng, x, w):
    w[::2, 1] = 0
    x[0, 1].flat[-30] = 20_000
    return x


def one_tap(rng, x, w):
    """Some filters never meet the huge last column."""
    if w.shape[-1] > 1:
        w[::4, ..., 1:] = 0
    x[..., -1] *= 1000
    return x


def faint_filters(rng, x, w):
    w[::4] /= 300
    return np.maximum(x, 0)


def write_layer(folder, layer, w):
    shape, _, settings = LAYERS[layer]
    b = Builder(0)
    b.float, b.is_flexible = "fp16", False
    x = b.cast(b.given(np.zeros(shape), "fp32"), "fp16")
    stride, is_transposed = settings.get("strides", [1])[0], layer == "transposed"
    result = [shape[0], len(w), *(size * stride if is_transposed else size // stride for size in shape[2:])]
    if is_transposed:
        kind, w, pads = "conv_transpose", w.swapaxes(0, 1), {"pad_type": "custom", "pad": [1] * 4}
    else:
        kind, pads = "conv", {"pad_type": "same"}
    b.outputs = [b.cast(b.op(kind, result, x=x, weight=b.stored(w.astype(np.float16)), **pads, **settings), "fp32")]
    return b.write(folder)


def channels_of(path, x, **options):
    (y,) = milrun.Model(path, **options).predict({"in0": x.astype(np.float32)}).values()
    return y.swapaxes(0, 1).reshape(y.shape[1], -1).astype(np.float64)


@pytest.mark.parametrize(
    "make_hard", [smooth, smooth_and_exact, huge_channel, ignored_huge_channel, huge_position, one_tap, faint_filters]
)
@pytest.mark.parametrize("layer", LAYERS)
def test_each_channel_is_as_accurate_as_in_fp16(tmp_path, layer, make_hard):
    rng = np.random.default_rng(1)
    w = rng.normal(0, 0.05, LAYERS[layer][1])
    x = make_hard(rng, rng.normal(size=LAYERS[layer][0]), w)
    path = write_layer(tmp_path, layer, w)
    exact, auto = channels_of(path, x, optimize=False), channels_of(path, x, threads=2)
    auto_error, fp16_error = (np.linalg.norm(y - exact, axis=1) for y in (auto, channels_of(path, x, precision="fp16")))
    # Where one huge result is most of a channel, fp16 can get it right by luck. It is then held to one rounding.
    assert (auto_error / np.maximum(fp16_error, 2.1e-4 * np.linalg.norm(exact, axis=1))).max() <= 3
    np.testing.assert_array_equal(channels_of(path, x, threads=1), auto)


@pytest.mark.parametrize("counting", [np.s_[:], np.s_[::16]], ids=["all filters", "a few"])
@pytest.mark.parametrize("layer", LAYERS)
def test_filters_that_count_stay_exact_beside_real_features(tmp_path, layer, counting):
    rng = np.random.default_rng(2)
    w = rng.normal(0, 0.05, LAYERS[layer][1])
    w[counting] = rng.integers(-3, 4, w[counting].shape)
    w[counting, ::2] = 0
    x = rng.normal(0, 3, LAYERS[layer][0])
    x[:, 1::2] = x[:, 1::2].round()
    path = write_layer(tmp_path, layer, w)
    got, exact = (channels_of(path, x, optimize=each)[counting] for each in (True, False))
    assert (exact % 1 == 0).all()
    np.testing.assert_array_equal(got, exact)
