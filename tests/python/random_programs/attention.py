"""Attention with masks, grouped heads, rotary embedding and caches."""

import numpy as np


def padding_mask(b, batch, length):
    """The same for all the layers of a program."""
    if (batch, length) not in b.padding_masks:
        real = np.array([[b.rng.randint(1, length)] for _ in range(batch)])
        mask = np.arange(length) < real
        b.padding_masks[batch, length] = b.given(
            b.usually(mask, mask[:, ::-1], mask[:, b.numbers.permutation(length)]), "int32"
        )
    return b.padding_masks[batch, length]


def heads_of(b, x, heads, width):
    batch, length, depth = x.shape
    weight = b.weight([heads * width, depth], depth**-0.5)
    y = b.op("linear", [batch, length, heads * width], x=x, weight=weight)
    return b.transpose(b.reshape(y, [batch, length, heads, width]), [0, 2, 1, 3])


def rotate(b, x, cos, sin):
    half = x.shape[-1] // 2
    first, second = b.slice(x, 3, 0, half), b.slice(x, 3, half, 2 * half)
    turned = b.concat([b.binary("mul", second, b.usually(-1.0, 1.0)), b.usually(first, second)], -1)
    return b.binary("add", b.binary("mul", x, cos), b.binary("mul", turned, sin))


def repeat_heads(b, x, group):
    if group == 1:
        return x
    batch, heads, length, width = x.shape
    wider = b.op("expand_dims", [batch, heads, 1, length, width], x=x, axes=[2])
    reps = b.usually([1, 1, group, 1, 1], [1, group, 1, 1, 1])
    tiled = b.op("tile", [dim * rep for dim, rep in zip(wider.shape, reps, strict=True)], x=wider, reps=reps)
    return b.reshape(tiled, [batch, heads * group, length, width])


def additive_mask(b, batch, rows, positions):
    blocked = b.usually(-1e4, -3.0, -1e3)
    if b.chance(0.5):
        keep = b.reshape(b.cast(padding_mask(b, batch, positions), b.float), [batch, 1, 1, positions])
        return b.binary("mul", b.binary("sub", 1.0, keep), blocked)
    distance = np.arange(positions) - np.arange(rows)[:, None] - b.rng.choice([0, positions - rows])
    is_open = (distance <= 0) & (distance > -b.rng.choice([5, 1000])) | (
        np.arange(positions) == b.rng.choice([0, rows - 1]) % positions
    )
    return b.given(np.where(is_open, 0, b.rng.choice([blocked, -np.inf]))[None, None], b.float)


def attend(b, query, keys, values):
    batch, heads, rows, width = query.shape
    shape = [batch, heads, rows, keys.shape[2]]
    keys, values = (repeat_heads(b, memory, heads // memory.shape[1]) for memory in (keys, values))
    mask = additive_mask(b, batch, *shape[2:]) if b.chance(0.8) else None
    if b.chance(0.4):
        y = b.op("scaled_dot_product_attention", query.shape, query=query, key=keys, value=values, attn_mask=mask)
    else:
        if b.chance(0.5):
            scores = b.op("matmul", shape, x=query, y=keys, transpose_y=True)
        else:
            scores = b.op("matmul", shape, x=query, y=b.transpose(keys, [0, 1, 3, 2]))
        if b.chance(0.3):
            scores = b.binary("add", scores, b.weight(shape[1:]))
        if b.chance(0.2):
            keep = b.reshape(padding_mask(b, batch, shape[3]), [batch, 1, 1, shape[3]])
            hidden = b.op("equal", keep.shape, "bool", x=keep, y=0)
            scores = b.op("select", shape, cond=hidden, a=b.usually(-1e4, -5.0, 0.0), b=scores)
        scores = b.binary("mul", scores, width**-0.5) if b.chance(0.5) else b.binary("real_div", scores, width**0.5)
        if mask and b.chance(0.2):
            windows = b.reshape(scores, b.usually([1, *shape], [batch, 1, *shape[1:]]))
            per_window = b.reshape(
                mask, [1, *mask.shape] if windows.shape[0] == 1 else [mask.shape[0], 1, *mask.shape[1:]]
            )
            scores = b.reshape(b.binary("add", windows, per_window), shape)
        elif mask:
            scores = b.binary("add", scores, mask)
        weights = b.same("softmax", scores, axis=-1 if mask else b.usually(-1, 2))
        if b.chance(0.2):
            y = b.op("matmul", [batch, heads, width, rows], x=values, y=weights, transpose_x=True, transpose_y=True)
            y = b.transpose(y, [0, 1, 3, 2])
        else:
            y = b.op("matmul", query.shape, x=weights, y=values)
    return b.reshape(b.transpose(y, [0, 2, 1, 3]), [batch, rows, heads * width])


def project(b, x):
    heads, group, width = b.rng.choice([1, 2]), b.rng.choice([1, 1, 2]), b.rng.choice([2, 4, 8])
    query, keys, values = (
        heads_of(b, x, heads * group, width),
        heads_of(b, x, heads, width),
        heads_of(b, x, heads, width),
    )
    if b.chance(0.4):
        cos, sin = (b.input([1, 1, x.shape[1], width]) for _ in range(2))
        query, keys = rotate(b, query, cos, sin), rotate(b, keys, cos, sin)
    return query, keys, values


def attention(b, x):
    if x.rank != 3 or x.shape[1] > 100:
        return None
    y = attend(b, *project(b, x))
    return b.binary("add", y, x) if y.shape == x.shape else y


def write_slice(b, cache, rows, first):
    old = b.op("read_state", cache.shape, "fp16", input=cache)
    begin, end = [0, 0, first, 0], [*rows.shape[:2], first + rows.shape[2], rows.shape[3]]
    new = b.same("slice_update", old, update=b.cast(rows, "fp16"), begin=b.given(begin, "int32"), end=end)
    b.ops("write_state", [], input=cache, data=new)
    now = b.op("read_state", cache.shape, "fp16", input=cache)
    return b.cast(b.slice(b.usually(now, old, new), 2, 0, end[2]), b.float)


def write_one_hot(b, cache, rows, positions):
    slots, length = cache.shape[2], rows.shape[2]
    hot = b.op("one_hot", [length, slots], "int32", indices=positions, one_hot_vector_size=slots)
    weights = b.cast(hot, b.float)
    taken = b.reshape(b.op("reduce_sum", [slots], x=weights, axes=[0]), [1, 1, slots, 1])
    keep = b.cast(b.binary("sub", 1.0, taken), "fp16")
    flat = b.reshape(b.transpose(rows, [2, 0, 1, 3]), [length, rows.size // length])
    spread = b.op("matmul", [slots, flat.shape[1]], x=weights, y=flat, transpose_x=True)
    added = b.transpose(b.reshape(spread, [slots, *rows.shape[:2], rows.shape[3]]), [1, 2, 0, 3])
    for kind, operand in (("mul", keep), ("add", b.cast(added, "fp16"))):
        b.ops(
            "write_state",
            [],
            input=cache,
            data=b.same(kind, b.op("read_state", cache.shape, "fp16", input=cache), y=operand),
        )
    return b.cast(b.op("read_state", cache.shape, "fp16", input=cache), b.float)


def cached_attention(b, x):
    if x.rank != 3 or x.shape[1] > 100:
        return None
    query, keys, values = project(b, x)
    length, first = x.shape[1], b.rng.choice([0, 2, 40])
    shape = [*keys.shape[:2], 2 * (length + first), keys.shape[3]]
    if b.chance(0.5):
        return attend(b, query, *(write_slice(b, b.state(shape), rows, first) for rows in (keys, values)))
    positions = b.given(first + np.arange(length), "int32")
    return attend(b, query, *(write_one_hot(b, b.state(shape), rows, positions) for rows in (keys, values)))
