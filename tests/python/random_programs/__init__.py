"""Seeded random valid programs, made of the patterns that passes look for and of near misses of them."""

from .builder import Builder
from .layers import LAYERS
from .moves import MOVES


def generate(seed):
    builder = Builder(seed)
    rng = builder.rng
    x = builder.input([rng.choice([1, 1, 2]), builder.length, rng.choice([4, 8, 12, 16, 64])])
    steps = LAYERS + MOVES if builder.chance(0.6) else LAYERS
    for _ in range(rng.randint(1, 9)):
        step = rng.choice(steps)
        # A step gives None for a shape that it does not take.
        x = step(builder, x) or x
        if x.size > 20_000:
            break
    builder.finish(x)
    return builder
