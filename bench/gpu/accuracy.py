"""How close a result is, and how close it must be."""

import math

import numpy as np

from scripts.trained.case import Arrays

# Equal results and unusable ones get a finite figure, which JSON can hold.
LIMIT_DB = 150.0
# The peer keeps no promise of ours. This only shows that it computes the same function.
PEER_DB = 40.0


def snr_db(expected: Arrays, got: Arrays) -> float:
    """That of the worst output."""

    def of(name: str) -> float:
        if name not in got or got[name].shape != expected[name].shape:
            return -LIMIT_DB
        right = expected[name].astype(np.float64)
        signal, noise = np.square(right).sum(), np.square(right - got[name]).sum()
        if not math.isfinite(noise) or not signal:
            return -LIMIT_DB
        return min(LIMIT_DB, 10 * math.log10(signal / noise)) if noise else LIMIT_DB

    return min(map(of, expected), default=-LIMIT_DB)


def promised_db(program: str, fp16_snr_db: float) -> float:
    # This one is typed fp32 throughout.
    return 90 if program == "byt5-decoder" else fp16_snr_db - 3
