"""Attention, as the op and as converters write it out."""

import numpy as np

from .others import exact_softmax


def grouped(cases, x, array, group):
    if group == 1:
        return x, array
    batch, heads, positions, features = x.shape
    x = cases.op("expand_dims", [batch, heads, 1, positions, features], x=x, axes=[2])
    x = cases.op("tile", [batch, heads, group, positions, features], x=x, reps=[1, 1, group, 1, 1])
    shape = [batch, heads * group, positions, features]
    return cases.op("reshape", shape, x=x, shape=shape), np.repeat(array, group, 1)


def attend(cases, rows, positions):
    rng = cases.rng
    batch, heads, group = rng.choice([1, 2]), rng.choice([1, 3]), cases.in_turn(1, 1, 2, 3)
    features, value_features = cases.in_turn((16, 16), (64, 64), (36, 20), (128, 128), (40, 150))
    query, queries = cases.strided(batch, heads * group, rows, features)
    key, keys = grouped(cases, *cases.random(batch, heads, positions, features), group)
    value, values = grouped(cases, *cases.random(batch, heads, positions, value_features), group)
    kind = cases.in_turn(None, "floats", "booleans", "bias")
    # Whole blocks of keys are masked, and the first position of each row that counts lies anywhere.
    counts = cases.numbers.random((batch, 1, rows, positions)) < 0.7
    counts[..., : positions // 2] &= cases.chance(0.5)
    counts[..., -1] = True
    addend = np.where(counts, 0, -np.inf) if kind else np.zeros(())
    mask = None
    if kind == "booleans":
        mask = cases.cast(cases.array(counts, "int32")[0], "bool")
    elif kind:
        mask, addend = cases.array(addend + cases.numbers.normal(size=counts.shape))
    scores = queries @ keys.swapaxes(-1, -2)
    shape = [*scores.shape[:-1], value_features]
    if kind == "bias":
        bias, biases = cases.random(1, heads * group, rows, positions)
        y = cases.op("matmul", scores.shape, x=query, y=key, transpose_x=False, transpose_y=True)
        y = cases.binary("add", cases.binary("mul", cases.binary("add", y, bias), 0.125), mask)
        y = cases.op(
            "matmul", shape, x=cases.same("softmax", y, axis=-1), y=value, transpose_x=False, transpose_y=False
        )
        scores = (scores + biases) / 8
    else:
        y = cases.op("scaled_dot_product_attention", shape, query=query, key=key, value=value, attn_mask=mask)
        scores /= np.sqrt(features)
    exact = exact_softmax(scores + addend, -1) @ values
    if cases.chance(0.5):
        y, exact = cases.transpose(y, [0, 2, 1, 3]), exact.swapaxes(1, 2)
    cases.expect(y, exact)


def attention(cases):
    # Only many rows go to matrix units.
    rows = cases.in_turn(1, 5, 13, 70) if cases.float == "fp32" else cases.in_turn(17, 70)
    attend(cases, rows, cases.rng.choice([1, 50, 64, 150]))


def split_attention(cases):
    attend(cases, cases.in_turn(1, 3, 40), cases.rng.choice([65, 300, 1000]))
