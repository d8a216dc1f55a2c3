"""Matmuls and convolutions."""

import math

import numpy as np

erf = np.vectorize(math.erf)

ACTIVATIONS = [
    ("relu", {}, lambda y: np.maximum(y, 0)),
    ("leaky_relu", {"alpha": 0.25}, lambda y: np.where(y < 0, y / 4, y)),
    ("sigmoid_hard", {"alpha": 0.25, "beta": 0.5}, lambda y: np.clip(y / 4 + 0.5, 0, 1)),
    ("sigmoid", {}, lambda y: (1 + np.tanh(y / 2)) / 2),
    ("silu", {}, lambda y: y * (1 + np.tanh(y / 2)) / 2),
    ("gelu", {"mode": "EXACT"}, lambda y: y * (1 + erf(y / math.sqrt(2))) / 2),
    (
        "gelu",
        {"mode": "TANH_APPROXIMATION"},
        lambda y: y * (1 + np.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y**3))) / 2,
    ),
]


def expect_with_epilogue(cases, y, exact):
    """The sums are first scaled to about 1, where each function shows its shape."""
    scale = 2.0 ** -round(math.log2(exact.std() + 1e-3))
    y, exact = cases.binary("mul", y, scale), exact * scale
    for _ in range(cases.rng.choice([0, 1, 2])):
        if cases.chance(0.6):
            kind, operands, function = ACTIVATIONS[cases.in_turn(*range(len(ACTIVATIONS)))]
            y, exact = cases.same(kind, y, **operands), function(exact)
        else:
            other, values = cases.strided(*y.shape)
            kind = cases.rng.choice(["add", "mul"])
            y, exact = cases.binary(kind, y, other), exact + values if kind == "add" else exact * values
    cases.expect(y, exact)


def linear(cases, rows, columns, depth):
    x, inputs = cases.strided(*rows, depth)
    weight, weights = cases.any_weight(columns, depth)
    bias, biases = cases.floats(cases.numbers.normal(size=columns)) if cases.chance(0.6) else (None, 0)
    y = cases.op("linear", [*rows, columns], x=x, weight=weight, bias=bias)
    if cases.chance(0.25):
        outliers, more = cases.sparse((columns, depth))
        y, weights = cases.binary("add", y, cases.op("linear", y.shape, x=x, weight=outliers)), weights + more
    expect_with_epilogue(cases, y, inputs @ weights.T + biases)


def matmul(cases, rows, columns, depth, may_transpose=True):
    flips = cases.chance(0.5), not (may_transpose and cases.chance(0.5))
    batches = cases.rng.choice([([], []), ([2], []), ([2, 1], [3]), ([2, 3], [2, 3])])
    constant = cases.rng.choice([None, None, 1, 0 if may_transpose else 1])
    shapes = [rows, depth][:: -1 if flips[0] else 1], [depth, columns][:: -1 if flips[1] else 1]
    (x, left), (y, right) = (
        (cases.any_weight if constant == i else cases.strided)(*batches[i], *shapes[i]) for i in (0, 1)
    )
    exact = (left.swapaxes(-1, -2) if flips[0] else left) @ (right.swapaxes(-1, -2) if flips[1] else right)
    cases.expect(cases.op("matmul", exact.shape, x=x, y=y, transpose_x=flips[0], transpose_y=flips[1]), exact)


def einsum(cases, rows, columns, depth):
    (x, left), (y, right) = cases.strided(2, rows, 3, depth), cases.strided(2, depth, 3, columns)
    exact = np.einsum("nchw,nwhu->nchu", left, right)
    cases.expect(cases.op("einsum", exact.shape, values=(x, y), equation="nchw,nwhu->nchu"), exact)


def conv(cases, groups, inputs, outputs, is_transposed=False, least_taps=1):
    rng = cases.rng
    rank = cases.in_turn(1, 2, 2, 3)
    sizes = [rng.randint(*{1: (30, 90), 2: (9, 14), 3: (7, 8)}[rank]) for _ in range(rank)]
    taps, strides, dilations = (
        [rng.choice(some) for _ in sizes] for some in ([least_taps, 2, 3], [1, 1, 2], [1, 1, 2])
    )
    pads = [rng.choice([0, 1, 2]) for _ in range(2 * rank)]
    spans = [(tap - 1) * dilation + 1 for tap, dilation in zip(taps, dilations, strict=True)]
    x, images = cases.random(rng.choice([1, 2]), groups * inputs, *sizes)
    weight, weights = cases.any_weight(
        *([groups * inputs, outputs] if is_transposed else [groups * outputs, inputs]), *taps
    )
    bias, biases = cases.floats(cases.numbers.normal(size=groups * outputs))
    images = images.reshape(-1, groups, inputs, *sizes)
    weights = weights.reshape(groups, -1, *weights.shape[1:])

    def window(tap, counts):
        return (
            ...,
            *(
                slice(t * d, t * d + (n - 1) * s + 1, s)
                for t, d, n, s in zip(tap, dilations, counts, strides, strict=True)
            ),
        )

    if is_transposed:
        full = [(size - 1) * stride + span for size, stride, span in zip(sizes, strides, spans, strict=True)]
        exact = np.zeros([len(images), groups, outputs, *full])
        for tap in np.ndindex(*taps):
            exact[window(tap, sizes)] += np.einsum("ngi...,gio->ngo...", images, weights[(..., *tap)])
        exact = exact[(..., *(slice(pads[2 * i], size - pads[2 * i + 1]) for i, size in enumerate(full)))]
    else:
        padded = np.pad(images, [(0, 0)] * 3 + np.reshape(pads, (-1, 2)).tolist())
        counts = [
            (size - span) // stride + 1 for size, span, stride in zip(padded.shape[3:], spans, strides, strict=True)
        ]
        exact = sum(
            np.einsum("ngi...,goi->ngo...", padded[window(tap, counts)], weights[(..., *tap)])
            for tap in np.ndindex(*taps)
        )
    exact = exact.reshape(len(images), -1, *exact.shape[3:]) + biases.reshape(-1, *[1] * rank)
    settings = {"strides": strides, "dilations": dilations, "groups": groups, "pad_type": "custom", "pad": pads}
    y = cases.op("conv_transpose" if is_transposed else "conv", exact.shape, x=x, weight=weight, bias=bias, **settings)
    expect_with_epilogue(cases, y, exact)


def gemm(cases):
    rng = cases.rng
    # One for each shape of tile. The last is large enough for the large one.
    rows, columns = cases.in_turn((70, 130), (300, 9), (150, 30), (12, 300), (31, 140), (64, 64), (1500, 1400))
    depth = rng.choice([16, 24, 37, 64, 100])
    kind = "linear" if rows > 1000 else cases.in_turn("linear", "linear", "conv", "conv", "matmul", "einsum")
    if kind == "linear":
        linear(cases, [rows] if rows > 1000 else rng.choice([[rows], [2, rows]]), columns, depth)
    elif kind == "conv":
        conv(cases, rng.choice([1, 1, 2]), rng.choice([16, 18]), min(columns, 70))
    else:
        (matmul if kind == "matmul" else einsum)(cases, rows, columns, depth)


def split_gemm(cases):
    depth = cases.in_turn(512, 777, 20_000)
    if cases.in_turn(True, True, False):
        linear(cases, [20], 40, depth)
    else:
        conv(cases, 1, 260, 12, least_taps=2)


def gemv(cases):
    rows, depth = cases.in_turn(1, 1, 2, 5, 8), cases.rng.choice([5, 64, 96, 203, 1024])
    columns = cases.rng.choice([1, 37, 64, 2051 if depth < 100 else 6])
    if cases.chance(0.8):
        linear(cases, [rows], columns, depth)
    else:
        matmul(cases, rows, columns, depth, may_transpose=False)


def direct_conv(cases):
    conv(cases, *cases.in_turn((8, 1, 1), (6, 1, 2), (3, 4, 5), (1, 6, 3)), least_taps=3)


def transposed_conv(cases):
    conv(cases, *cases.in_turn((1, 12, 10), (2, 4, 3), (6, 1, 1)), is_transposed=True)
