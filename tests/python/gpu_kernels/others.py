"""The kernels that multiply no matrices."""

import numpy as np

from .layers import ACTIVATIONS, erf

FUNCTIONS = [
    *ACTIVATIONS,
    *(
        (kind, {}, function)
        for kind, function in {"tanh": np.tanh, "sin": np.sin, "cos": np.cos, "atan": np.arctan, "erf": erf}.items()
    ),
    ("softplus", {}, lambda x: np.logaddexp(x, 0)),
    ("abs", {}, np.abs),
]
BINARY = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "maximum": np.maximum, "minimum": np.minimum}


def exact_softmax(x, axis):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def any_shape(cases, rank):
    return [cases.rng.choice([1, 2, 3, 5, 12]) for _ in range(rank)]


def elementwise(cases):
    rng = cases.rng
    shape = any_shape(cases, cases.in_turn(1, 2, 3, 4, 5))
    x, exact = cases.strided(*shape)
    if cases.chance(0.5):
        perm = rng.sample(range(x.rank), x.rank)
        x, exact = cases.same("reverse", cases.transpose(x, perm), axes=[0]), exact.transpose(perm)[::-1]
    for _ in range(rng.randint(2, 6)):
        if cases.chance(0.5):
            kind, operands, function = FUNCTIONS[cases.in_turn(*range(len(FUNCTIONS)))]
            x, exact = cases.same(kind, x, **operands), function(exact)
        else:
            other, values = cases.strided(*(rng.choice([1, size]) for size in x.shape[rng.randrange(x.rank) :]))
            kind = cases.in_turn(*BINARY)
            x, exact = cases.op(kind, x.shape, x=x, y=other), BINARY[kind](exact, values)
    other, values = cases.random(*x.shape)
    axis = rng.randrange(x.rank)
    cases.expect(cases.concat([x, other], axis), np.concatenate([exact, values], axis))


def gather(cases):
    shape = [cases.rng.choice([2, 6, 16]) for _ in range(3)]
    kind, axis = cases.in_turn("gather", "gather", "gather_nd", "gather_along_axis"), cases.rng.randrange(3)
    x, values = cases.any_weight(*shape) if kind != "gather_along_axis" and cases.chance(0.8) else cases.random(*shape)
    if kind == "gather":
        indices, positions = cases.array(cases.numbers.integers(0, shape[axis], (3, 5)), "int32")
        exact = values.take(positions, axis)
    elif kind == "gather_nd":
        indices, positions = cases.array(cases.numbers.integers(0, shape[: axis + 1], (4, 3, axis + 1)), "int32")
        exact, axis = values[tuple(np.moveaxis(positions, -1, 0))], None
    else:
        picks = [7 if i == axis else size for i, size in enumerate(shape)]
        indices, positions = cases.array(cases.numbers.integers(0, shape[axis], picks), "int32")
        exact = np.take_along_axis(values, positions, axis)
    cases.expect(cases.op(kind, exact.shape, x=x, indices=indices, axis=axis), exact)


def slices(cases):
    """A tensor and some of its axes. Between them, the shapes give teams of every size, adjacent and not."""
    shape, axes = cases.in_turn(
        ((3, 5), (1,)), ((7, 37), (1,)), ((2, 3000), (1,)), ((1100, 130), (1,)), ((300, 9), (0,)), ((3, 40000), (0,)),
        ((2, 70, 50), (1,)), ((5, 4, 33), (0, 2)), ((2, 3, 6, 7), (2, 3)), ((70_000,), (0,)),
    )  # fmt: skip
    return *cases.strided(*shape), axes


def reduce(cases):
    x, values, axes = slices(cases)
    functions = {
        "sum": np.sum,
        "mean": np.mean,
        "max": np.max,
        "min": np.min,
        "l1_norm": lambda x, axes: np.abs(x).sum(axes),
        "l2_norm": lambda x, axes: np.sqrt(np.square(x).sum(axes)),
        "sum_square": lambda x, axes: np.square(x).sum(axes),
        "log_sum_exp": lambda x, axes: np.log(np.exp(x).sum(axes)),
    }
    kind = cases.in_turn(*functions, "argmax", "argmin", "integers")
    if kind in functions:
        exact = functions[kind](values, axes)
        return cases.expect(cases.op(f"reduce_{kind}", exact.shape, x=x, axes=list(axes)), exact)
    if kind == "integers":
        x, values = cases.array(cases.numbers.integers(-50, 50, x.shape), "int32")
        return cases.expect(
            cases.op("reduce_sum", values.sum(axes).shape, "int32", x=x, axes=list(axes)), values.sum(axes)
        )
    # Rounding makes ties, of which the first must win.
    x, values = cases.array(values.round())
    exact = getattr(np, kind)(values, axes[0])
    return cases.expect(cases.op(f"reduce_{kind}", exact.shape, "int32", x=x, axis=axes[0]), exact)


def softmax(cases):
    x, values, axes = slices(cases)
    cases.expect(cases.same("softmax", x, axis=axes[0]), exact_softmax(values, axes[0]))


def normalize(cases):
    x, values, axes = slices(cases)
    is_instance = x.rank == 4
    shape = [size if (axis == 1 if is_instance else axis in axes) else 1 for axis, size in enumerate(x.shape)]
    (gamma, gammas), (beta, betas) = (
        cases.floats(cases.numbers.normal(size=[n for n in shape if n > 1])) for _ in range(2)
    )
    exact = (values - values.mean(axes, keepdims=True)) / np.sqrt(values.var(axes, keepdims=True) + 0.125)
    settings = {"gamma": gamma, "beta": beta, "epsilon": 0.125, "axes": None if is_instance else list(axes)}
    y = cases.same("instance_norm" if is_instance else "layer_norm", x, **settings)
    cases.expect(y, exact * gammas.reshape(shape) + betas.reshape(shape))


def pool(cases):
    rng = cases.rng
    rank, kind = cases.in_turn(1, 2, 3), cases.in_turn("max", "avg", "avg without pad", "l2")
    x, values = cases.random(2, 3, *(rng.randint(4, 9) for _ in range(rank)))
    windows, strides, pads = (
        [rng.choice(some) for _ in range(n)] for some, n in (([2, 3], rank), ([1, 2], rank), ([0, 1], 2 * rank))
    )
    padded = np.pad(values, [(0, 0)] * 2 + np.reshape(pads, (-1, 2)).tolist(), constant_values=np.nan)
    views = np.lib.stride_tricks.sliding_window_view(padded, windows, range(2, x.rank))
    views = views[(slice(None), slice(None), *(slice(None, None, stride) for stride in strides))]
    views = views.reshape(*views.shape[: x.rank], -1)
    exact = {
        "max": np.nanmax(views, -1),
        "avg": np.nansum(views, -1) / views.shape[-1],
        "avg without pad": np.nanmean(views, -1),
        "l2": np.sqrt(np.nansum(views**2, -1)),
    }[kind]
    settings = {"kernel_sizes": windows, "strides": strides, "pad_type": "custom", "pad": pads}
    y = cases.op(
        f"{kind.split()[0]}_pool", exact.shape, x=x, exclude_padding_from_average=" " in kind or None, **settings
    )
    cases.expect(y, exact)


def resize(cases):
    x, exact = cases.random(2, 3, cases.rng.randint(1, 9), cases.rng.randint(2, 9))
    mode = cases.in_turn("UNALIGN_CORNERS", "STRICT_ALIGN_CORNERS", "nearest")
    sizes = [size * 3 if mode == "nearest" else cases.rng.randint(2, 20) for size in x.shape[2:]]
    for axis, size in zip((2, 3), sizes, strict=True):
        old, steps = exact.shape[axis], np.arange(size)
        positions = {
            "UNALIGN_CORNERS": (steps + 0.5) * old / size - 0.5,
            "STRICT_ALIGN_CORNERS": np.linspace(0, old - 1, size),
        }
        exact = np.apply_along_axis(
            lambda row, at: np.interp(at, np.arange(len(row)), row), axis, exact, positions.get(mode, steps // 3)
        )
    if mode == "nearest":
        y = cases.op("upsample_nearest_neighbor", exact.shape, x=x, scale_factor_height=3, scale_factor_width=3)
    else:
        y = cases.op(
            "resize_bilinear",
            exact.shape,
            x=x,
            target_size_height=sizes[0],
            target_size_width=sizes[1],
            sampling_mode=mode,
        )
    cases.expect(y, exact)
