"""Comparisons, roundings and whole numbers, on data that lies right at their edges."""

import numpy as np


def edge_values(b, shape):
    """Multiples of a step that fp16 cannot hold, divided by it again."""
    step = b.rng.choice([3, 10, 255])
    y = b.binary("mul", b.given(b.numbers.integers(-8, 9, shape) * step, b.float), 1 / step)
    return b.same("abs", y) if b.chance(0.3) else y


def decision(b, x):
    y = edge_values(b, x.shape)
    kind = b.rng.choice(["floor", "ceil", "round", "mod", "cast", "equal", "less", "greater_equal"])
    if kind == "mod":
        y = b.binary("mod", y, 2.0)
    elif kind == "cast":
        y = b.cast(b.cast(y, "int32"), b.float)
    elif kind in ("floor", "ceil", "round"):
        y = b.same(kind, b.binary("add", y, 0.5) if kind == "round" else y)
    else:
        return b.op("select", x.shape, cond=b.op(kind, x.shape, "bool", x=y, y=3.0), a=x, b=y)
    return b.binary("add", x, y)


def lookup(b, x):
    """One-hot rows times a table of whole numbers, as an index."""
    depth = 64
    hot = b.given(np.eye(depth)[b.numbers.integers(depth, size=x.shape[:-1])], b.float)
    table = b.stored(b.numbers.integers(-1, 4, (x.shape[-1], depth)).astype(b.numpy_float))
    ids = b.cast(b.op("matmul", x.shape, x=hot, y=table, transpose_y=True), "int32")
    return b.binary("add", x, b.cast(ids, b.float))
