"""Small models with seeded weights, in the forms of five published ones, and what NumPy says that they compute.

Each has two or three layers, and is only as wide as it must be to reach the kernels that the published model reaches.
"""

from .decoders import byt5, qwen
from .encoders import conformer, modernbert, parakeet
from .program import Call, SmallModel

GENERATORS = {
    "conformer": conformer,
    "parakeet": parakeet,
    "parakeet-general": lambda: parakeet(ternary=False),
    "modernbert": modernbert,
    "byt5": byt5,
    "qwen": qwen,
}

__all__ = ["GENERATORS", "Call", "SmallModel"]
