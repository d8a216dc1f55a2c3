"""Seeded random valid programs, made of the patterns that passes look for and of near misses of them."""

from .builder import Builder
from .decisions import decision, lookup
from .images import CHANNELS, IMAGE_LAYERS, conv, fake_quantize
from .layers import LAYERS, activation, arithmetic, linear, norm, softmax
from .loops import gru_loop
from .moves import MOVES
from .ranges import RANGES, hard_input


def generate(seed):
    builder = Builder(seed)
    rng = builder.rng
    x = builder.input([rng.choice([1, 1, 2]), builder.length, rng.choice([4, 8, 12, 16, 64])])
    steps = [*LAYERS, decision, lookup, gru_loop, *(MOVES if builder.chance(0.6) else [])]
    for _ in range(rng.randint(1, 9)):
        step = rng.choice(steps)
        # A step gives None for a shape that it does not take.
        x = step(builder, x) or x
        if x.size > 20_000:
            break
    builder.finish(x)
    return builder


def generate_image(seed):
    """A convolution, and then layers and moves that the order of its result's axes has to be carried through."""
    builder = Builder(seed)
    rng = builder.rng
    builder.length = rng.choice([6, 14])
    builder.is_flexible = builder.chance(0.3)
    sizes = rng.choice([[], [1], [5], [13], [13], [2, 5]])
    x = builder.input([rng.choice([1, 1, 2]), builder.usually(rng.choice(CHANNELS), 1, 3), *sizes, builder.length])
    x = conv(builder, fake_quantize(builder, x) if builder.chance(0.15) else x)
    steps = [*IMAGE_LAYERS, arithmetic, linear, norm, softmax, *(MOVES if builder.chance(0.4) else [])]
    for _ in range(rng.randint(1, 8)):
        if x.size > 20_000 or x.shape[1] > 200:
            break
        x = rng.choice(steps)(builder, x) or x
    builder.finish(x)
    return builder


def generate_hard(seed):
    """An fp16 program that is wide enough for integer kernels, on data that they find hard. Its output is not rounded
    unless the precision rounds it."""
    builder = Builder(seed)
    builder.float, builder.length = "fp16", builder.rng.choice([37, 67])
    rng = builder.rng
    shape = [1, builder.length, rng.choice([64, 96, 256])]
    if builder.chance(0.5):
        x = hard_input(builder, shape)
    else:
        x = builder.input(shape)
        for _ in range(rng.randint(1, 3)):
            x = rng.choice([linear, activation, norm, decision, lookup])(builder, x)
    # One such layer only. In a second, the rounding errors of fp16 could cancel by luck.
    x = rng.choice(RANGES)(builder, x)
    builder.outputs = [builder.cast(x, "fp32")]
    return builder
