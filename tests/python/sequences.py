"""Small programs over [batch, rows, features], with seeded weights, written as MIL text."""

from dataclasses import dataclass

import numpy as np

import milrun
from support import write_program

WIDTH = 8
HEADS = 2
DTYPES = {"f": "fp32", "i": "int32", "b": "bool"}


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple
    dtype: str = "fp32"

    @property
    def type(self):
        return f"tensor<{self.dtype}, {list(self.shape)}>".replace("None", "?")


def literal(value):
    if isinstance(value, Value):
        return value.name
    if isinstance(value, str):
        return f'string("{value}")'
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))})"
    array = np.asarray(value)
    return f"{Value('', array.shape, DTYPES[array.dtype.kind]).type}({str(array.tolist()).lower()})"


class Program:
    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.params = []
        self.lines = []

    def input(self, name, shape, dtype="fp32", state=False):
        value = Value(name, tuple(shape), dtype)
        self.params.append(f"state<{value.type}> {name}" if state else f"{value.type} {name}")
        return value

    def op(self, kind, result=None, of="fp32", name=None, **args):
        """The result has the shape of `x` unless one is given, and elements `of` that type."""
        value = Value(name or f"t{len(self.lines)}", tuple(args["x"].shape if result is None else result), of)
        call = f"{kind}({', '.join(f'{key} = {literal(arg)}' for key, arg in args.items())});"
        self.lines.append(call if kind == "write_state" else f"{value.type} {value.name} = {call}")
        return value

    def save(self, folder, **outputs):
        for name, value in outputs.items():
            self.op("identity", x=value, of=value.dtype, name=name)
        body = "\n".join(self.lines)
        return write_program(
            folder, f"func main<ios18>({', '.join(self.params)}) {{\n{body}\n}} -> ({', '.join(outputs)});"
        )

    def open(self, folder, **outputs):
        """The model, and the same one run op by op."""
        path = self.save(folder, **outputs)
        return milrun.Model(path), milrun.Model(path, optimize=False)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def weights(self, *shape):
        return (self.random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))).round(3)

    def reshape(self, x, *shape):
        return self.op("reshape", shape, x.dtype, x=x, shape=[-1 if size is None else size for size in shape])

    def transpose(self, x, *perm):
        return self.op("transpose", [x.shape[axis] for axis in perm], x=x, perm=list(perm))

    def linear(self, x, width=WIDTH, gain=1.0):
        weight = gain * self.weights(width, x.shape[-1])
        return self.op("linear", (*x.shape[:-1], width), x=x, weight=weight, bias=self.weights(width))

    def norm(self, x):
        return self.op("layer_norm", x=x, axes=[-1], gamma=self.weights(x.shape[-1]), beta=self.weights(x.shape[-1]))

    def heads(self, x):
        return self.transpose(self.reshape(x, *x.shape[:2], HEADS, WIDTH // HEADS), 0, 2, 1, 3)

    def attend(self, query, key, value, mask):
        """On heads. A mask of numbers makes it spelled out."""
        if mask.dtype == "bool":
            mixed = self.op(
                "scaled_dot_product_attention", query.shape, query=query, key=key, value=value, attn_mask=mask
            )
        else:
            scores = self.op("matmul", (*query.shape[:3], key.shape[2]), x=query, y=key, transpose_y=True)
            scores = self.op("add", x=self.op("mul", x=scores, y=0.5), y=mask)
            mixed = self.op("matmul", query.shape, x=self.op("softmax", x=scores, axis=-1), y=value)
        return self.reshape(self.transpose(mixed, 0, 2, 1, 3), query.shape[0], query.shape[2], WIDTH)

    def key_mask(self, mask, low):
        """From ones and zeros of shape [batch, rows]. If `low` is None, it is of booleans."""
        is_open = self.op("greater", x=self.reshape(mask, mask.shape[0], 1, 1, mask.shape[1]), y=0.5, of="bool")
        return is_open if low is None else self.op("select", is_open.shape, cond=is_open, a=0.0, b=low)

    def encoder_layer(self, x, key_mask, key_gain=1.0, normed=True):
        source = self.norm(x) if normed else x
        query, key, value = (self.heads(self.linear(source, gain=gain)) for gain in (1.0, key_gain, 1.0))
        x = self.op("add", x=self.linear(self.attend(query, key, value, key_mask)), y=x)
        return self.op("add", x=self.linear(self.op("gelu", x=self.linear(self.norm(x), 2 * WIDTH))), y=x)

    def masked(self, x, mask):
        return self.op("mul", x=x, y=self.reshape(mask, *mask.shape, 1))

    def masked_sum(self, x, mask):
        return self.op("reduce_sum", x.shape[::2], x=self.masked(x, mask), axes=[1])

    def conv(self, x, stride):
        taps, dilation, groups = self.pick(1, 2, 3), self.pick(1, 2), self.pick(1, WIDTH)
        span = (taps - 1) * dilation + 1
        pad_type, before = self.pick("same", "same_lower", "custom"), int(self.random.integers(span))
        x = self.transpose(x, 0, 2, 1)
        x = self.op(
            "conv",
            (*x.shape[:2], -(-x.shape[2] // stride)),
            x=x,
            weight=self.weights(WIDTH, WIDTH // groups, taps),
            strides=[stride],
            dilations=[dilation],
            groups=groups,
            pad_type=pad_type,
            pad=[before, span - 1 - before],
        )
        return self.transpose(self.op("relu", x=x), 0, 2, 1)

    def rows(self, x, chosen):
        begin, end, step = chosen.indices(x.shape[1])
        shape = (x.shape[0], len(range(begin, end, step)), x.shape[2])
        return self.op(
            "slice_by_index", shape, x=x, begin=[0, begin, 0], end=[shape[0], end, shape[2]], stride=[1, step, 1]
        )


def shifted(p, x, _mask):
    by = p.pick(1, 2)
    shape = (x.shape[0], x.shape[1] + by, WIDTH)
    padded = p.op("pad", shape, x=x, pad=[by, 0, 0, 0], mode=p.pick("constant", "reflect", "replicate"))
    return p.rows(padded, slice(x.shape[1]))


def rolled(p, x, _mask):
    return p.op("concat", x.shape, values=(p.rows(x, slice(2, None)), p.rows(x, slice(2))), axis=1)


def blanked(p, x, mask):
    is_padding = p.op("equal", x=p.reshape(mask, *mask.shape, 1), y=0.0, of="bool")
    return p.op("select", x.shape, cond=is_padding, a=0.25, b=p.op("tanh", x=x))


def centred(p, x, _mask):
    return p.op("sub", x=x, y=p.op("reduce_mean", (x.shape[0], 1, WIDTH), x=x, axes=[1], keep_dims=True))


def inverted(p, x, mask):
    """If the masked rows were replaced by zeros here, they would give NaN."""
    positive = p.op("matmul", x=p.op("sigmoid", x=x), y=np.ones((WIDTH, WIDTH)))
    return p.masked(p.op("real_div", x.shape, x=1.0, y=positive), mask)


def mixed(p, x, _mask):
    products = p.op("matmul", (*x.shape[:2], x.shape[1]), x=x, y=x, transpose_y=True)
    return p.op("matmul", x.shape, x=p.op("softmax", x=products, axis=-1), y=x)


def rotated(p, x, _mask):
    shape = (*x.shape[:2], WIDTH // 2)
    first, second = (
        p.op("slice_by_size", shape, x=x, begin=[0, 0, begin], size=list(shape)) for begin in (0, shape[2])
    )
    angles = np.tile(p.random.normal(size=shape[1:]), 2)
    turned = p.op("concat", x.shape, values=(p.op("mul", x=second, y=-1.0), first), axis=-1)
    return p.op("add", x=p.op("mul", x=x, y=np.cos(angles)), y=p.op("mul", x=turned, y=np.sin(angles)))


def with_shared_heads(p, x, mask):
    """Attention with one head of keys and values for all heads of the queries."""
    batch, rows, features = *x.shape[:2], WIDTH // HEADS

    def repeated():
        head = p.reshape(p.linear(p.norm(x), features), batch, 1, rows, features)
        head = p.op("expand_dims", (batch, 1, 1, rows, features), x=head, axes=[2])
        heads = p.op("tile", (batch, 1, HEADS, rows, features), x=head, reps=[1, 1, HEADS, 1, 1])
        return p.reshape(heads, batch, HEADS, rows, features)

    return p.attend(p.heads(x), repeated(), repeated(), p.key_mask(mask, p.pick(None, -1e4)))


def channels_first(p, x, mask):
    """Attention as it is laid out for the Neural Engine, with a bias."""
    batch, rows = x.shape[:2]
    x = p.op("layer_norm", x=p.transpose(x, 0, 2, 1), axes=[1])
    query, key, value = (
        p.reshape(p.op("conv", x=x, weight=p.weights(WIDTH, WIDTH, 1)), batch, HEADS, WIDTH // HEADS, rows)
        for _ in range(3)
    )
    scores = p.op("matmul", (batch, HEADS, rows, rows), x=query, y=key, transpose_x=True)
    scores = p.op("add", x=p.op("add", x=scores, y=p.weights(rows, rows) * p.pick(1, 1e5)), y=p.key_mask(mask, -1e4))
    mixed = p.op("matmul", (batch, HEADS, rows, WIDTH // HEADS), x=p.op("softmax", x=scores), y=value, transpose_y=True)
    return p.reshape(p.transpose(mixed, 0, 2, 1, 3), batch, rows, WIDTH)


def attended(p, x, mask):
    key_mask = p.key_mask(mask, p.pick(None, -np.inf, -1e4, -3e38, -2.0))
    if key_mask.dtype != "bool" and p.pick(False, True):
        causal = np.triu(np.full((x.shape[1],) * 2, -1e4), 1)
        key_mask = p.op("add", (x.shape[0], 1, *causal.shape), x=key_mask, y=causal)
    return p.encoder_layer(x, key_mask, normed=p.pick(True, True, False))


LAYERS = [
    attended,
    attended,
    blanked,
    centred,
    channels_first,
    inverted,
    mixed,
    rolled,
    rotated,
    shifted,
    with_shared_heads,
    lambda p, x, _mask: p.op("mul", x=p.op("silu", x=p.linear(x)), y=p.linear(x)),
    lambda p, x, _mask: p.op("add", x=p.conv(x, 1), y=x),
    lambda p, x, _mask: p.norm(x),
    lambda p, x, mask: p.masked(p.op("sigmoid", x=x), mask),
    lambda p, x, mask: p.masked(x, p.op("sub", mask.shape, x=1.0, y=mask)),
    lambda p, x, _mask: p.op("cumsum", x=x, axis=p.pick(1, 2)),
    lambda p, x, _mask: p.op("softmax", x=x, axis=p.pick(0, 1, 2)),
    lambda p, x, _mask: p.op("reverse", x=x, axes=[p.pick(0, 1, 2)]),
    lambda p, x, _mask: p.op("instance_norm", x=x),
    lambda p, x, _mask: p.reshape(p.transpose(x, 0, 2, 1), *x.shape),
    lambda p, x, _mask: p.reshape(p.linear(p.reshape(x, x.shape[0] * x.shape[1], WIDTH)), *x.shape),
    lambda p, x, _mask: p.op("matmul", x.shape, x=p.weights(x.shape[1], x.shape[1]), y=x),
    lambda p, x, _mask: p.op("gather", x=x, indices=p.random.integers(1, x.shape[1] // 2, x.shape[1]), axis=1),
]

ENDINGS = [
    lambda p, x, _mask: x,
    lambda p, x, _mask: p.conv(x, p.pick(2, 3)),
    lambda p, x, _mask: p.linear(p.rows(x, slice(p.pick(0, 1, 3), None, p.pick(1, 2)))),
    lambda p, x, mask: p.masked_sum(x, mask),
    lambda p, x, mask: p.op("matmul", (x.shape[0], 1, WIDTH), x=p.reshape(mask, x.shape[0], 1, x.shape[1]), y=x),
]
