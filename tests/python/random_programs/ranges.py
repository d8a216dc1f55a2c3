"""Matmuls whose small results stand beside large operands."""

import numpy as np

from .layers import activation


def project(b, x, weights):
    return b.op("linear", [*x.shape[:-1], len(weights)], x=x, weight=b.stored(weights.astype(b.numpy_float)))


def beside_huge_features(b, x):
    """Huge features that only some channels use."""
    width = x.shape[-1]
    is_huge = b.numbers.random(width) < b.rng.choice([0.03, 0.25, 0.8])
    x = b.binary("add", x, b.given(is_huge * b.numbers.normal(0, b.rng.choice([300, 2000]), x.shape), b.float))
    weights = b.numbers.normal(0, width**-0.5, (64, width))
    weights[np.ix_(b.numbers.random(64) < b.rng.choice([0.05, 0.5]), is_huge)] = 0
    return project(b, x, weights)


def centred(b, x):
    if b.chance(0.5):
        # A product, since in a sum every element of a row could get the same error, which would cancel in fp16.
        x = b.binary(
            "mul", b.binary("add", b.same("tanh", x), 100.0), b.given(b.numbers.normal(1, 0.01, x.shape), b.float)
        )
    width = x.shape[-1]
    return project(b, x, np.eye(width) - 1 / width)


def spectrum(b, x):
    angles = 2 * np.pi * np.outer(np.arange(32), np.arange(x.shape[-1])) / x.shape[-1]
    y = project(b, x, np.concatenate([np.cos(angles), np.sin(angles)]) / 8)
    return activation(b, y) if b.chance(0.3) else y


def hard_input(b, shape):
    noise = b.numbers.normal(size=shape)
    tone = np.cos(2 * np.pi * 3 * np.arange(shape[-1]) / shape[-1] + b.numbers.random([*shape[:-1], 1]) * 6)
    uneven = noise * 10 ** b.numbers.uniform(-2, 2, shape[-1])
    return b.given(b.rng.choice([noise, noise + 300, noise / 8 + 300 * tone, uneven, (noise * 5).round()]), b.float)


RANGES = [centred, spectrum, beside_huge_features]
