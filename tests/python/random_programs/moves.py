"""Steps that move elements, or change the shape."""

import math


def transpose(b, x):
    return b.transpose(x, b.rng.sample(range(x.rank), x.rank))


def reshape(b, x):
    if x.rank > 2 and b.chance(0.5):
        axis = b.rng.randrange(x.rank - 1)
        return b.reshape(x, [*x.shape[:axis], math.prod(x.shape[axis : axis + 2]), *x.shape[axis + 2 :]])
    axis = b.rng.randrange(x.rank)
    first = b.rng.choice([factor for factor in range(1, 5) if x.shape[axis] % factor == 0])
    return b.reshape(x, [*x.shape[:axis], first, x.shape[axis] // first, *x.shape[axis + 1 :]]) if x.rank < 5 else None


def cut(b, x):
    axis = b.rng.randrange(x.rank)
    first = b.rng.randrange(x.shape[axis])
    return b.slice(x, axis, first, b.rng.randint(first + 1, x.shape[axis]))


def reverse(b, x):
    return b.same("reverse", x, axes=[b.rng.randrange(x.rank)])


def concat(b, x):
    return b.concat([x, b.like(x)], b.rng.randrange(-x.rank, x.rank))


def tile(b, x):
    reps = [b.rng.choice([1, 1, 2]) for _ in x.shape]
    return b.op("tile", [dim * rep for dim, rep in zip(x.shape, reps, strict=True)], x=x, reps=reps)


def pad(b, x):
    amounts = [b.rng.randint(0, 2) for _ in range(4)]
    shape = [*x.shape[:-2], x.shape[-2] + sum(amounts[:2]), x.shape[-1] + sum(amounts[2:])]
    return b.op("pad", shape, x=x, pad=amounts, mode=b.rng.choice(["constant", "replicate"]), constant_val=0.5)


def gather(b, x):
    axis = b.rng.randrange(x.rank)
    indices = [b.rng.randrange(x.shape[axis]) for _ in range(b.rng.randint(1, 4))]
    shape = [*x.shape[:axis], len(indices), *x.shape[axis + 1 :]]
    return b.op("gather", shape, x=x, indices=b.given(indices, "int32") if b.chance(0.5) else indices, axis=axis)


def reduce(b, x):
    axis = b.rng.randrange(x.rank)
    keep = x.rank < 3 or b.chance(0.5)
    kind = b.rng.choice(["reduce_sum", "reduce_mean", "reduce_max", "reduce_min", "reduce_l2_norm"])
    return b.op(kind, [*x.shape[:axis], *[1] * keep, *x.shape[axis + 1 :]], x=x, axes=[axis], keep_dims=keep)


def running_sum(b, x):
    return b.same("cumsum", x, axis=b.rng.randrange(x.rank), reverse=b.chance(0.5))


def reshape_as_measured(b, x):
    """Takes the shape of another value at run time."""
    return b.op("reshape", x.shape, x=b.reshape(x, [x.size]), shape=b.op("shape", [x.rank], "int32", x=b.like(x)))


def relative_shift(b, x):
    if x.rank != 3:
        return None
    batch, rows, columns = x.shape
    padded = b.op("pad", [batch, rows, columns + 1], x=x, pad=b.usually([1, 0], [0, 1]), mode="constant")
    rest = b.slice(b.reshape(padded, [batch, columns + 1, rows]), 1, 1, columns + 1)
    return b.slice(b.reshape(rest, x.shape), 2, 0, b.usually(max(1, columns - rows + 1), columns))


MOVES = [
    transpose, transpose, reshape, cut, reverse, concat, tile, pad, gather, reduce, running_sum, reshape_as_measured,
    relative_shift,
]  # fmt: skip
