"""One palette for a whole tensor, in a fraction of the time that k-means over its elements takes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FP16_VALUES = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
ROUNDS = 200


def fit(weight: NDArray[Any], bits: int) -> tuple[NDArray[np.float16], NDArray[np.uint8]]:
    """The palette, and each element's index, flat. Lloyd's algorithm runs on a histogram, as fp16 has few values."""
    codes = weight.astype(np.float16).ravel().view(np.uint16)
    counts = np.bincount(codes, minlength=len(FP16_VALUES))
    used = np.flatnonzero(counts)
    used = used[FP16_VALUES[used].argsort()]
    values, counts = FP16_VALUES[used].astype(np.float64), counts[used]

    # The best levels are as dense as the cube root of the data's density. From quantiles, the tails would stay bare.
    density, edges = np.histogram(values, 16 << bits, weights=counts)
    share = np.r_[0, np.cbrt(density).cumsum()]
    levels = np.interp((np.arange(1 << bits) + 0.5) / (1 << bits), share / share[-1], edges)

    count_below, sum_below = np.r_[0, counts.cumsum()], np.r_[0, (counts * values).cumsum()]
    for _ in range(ROUNDS):
        cuts = np.r_[0, values.searchsorted((levels[1:] + levels[:-1]) / 2), len(values)]
        members = np.diff(count_below[cuts])
        levels = np.where(members > 0, np.diff(sum_below[cuts]) / np.maximum(members, 1), levels)

    nearest = np.zeros(len(FP16_VALUES), np.uint8)
    nearest[used] = ((levels[1:] + levels[:-1]) / 2).searchsorted(values)
    return levels.astype(np.float16), nearest[codes]
