"""Trains a small digit classifier with NumPy, and saves it as a compiled Core ML bundle.

The training pictures are pen strokes, bent, slanted and moved at random. Usage: train.py OUT.mlmodelc
"""

import struct
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

SIZE = 12
HIDDEN = 96

# Ways to write each digit, as one line through points "xy" of a 5 by 9 grid.
STROKES = {
    0: ["20 01 07 28 47 41 20", "20 02 06 28 46 42 20", "00 08 48 40 00"],
    1: ["20 28", "12 20 28", "12 20 28 08 48"],
    2: ["02 10 30 42 34 08 48", "01 20 41 43 06 08 48"],
    3: ["01 20 41 42 24 45 47 28 07", "00 40 23 45 47 28 07"],
    4: ["38 30 05 45", "00 04 44 30 38", "10 05 45 35 32 38"],
    5: ["40 00 04 23 45 47 28 07", "40 00 04 34 46 38 08"],
    6: ["30 11 04 07 28 47 45 24 05", "41 20 02 07 28 47 45 24 04"],
    7: ["00 40 18", "00 40 24 28"],
    8: ["24 02 01 20 41 42 24 06 07 28 47 46 24", "14 02 10 30 42 34 14 06 18 38 46 34"],
    9: ["43 24 03 01 20 41 44 37 18", "44 24 03 01 20 41 46 28 07", "43 24 02 20 41 48"],
}


def draw(stroke: str, count: int, rng: np.random.Generator) -> Floats:
    """`count` black and white pictures of the stroke, each in another hand, as rows of pixels."""
    points = np.array([(int(x) / 4 - 0.5, int(y) / 8 - 0.5) for x, y in map(tuple, stroke.split())])
    points = (points + rng.normal(0, 0.045, (count, *points.shape))) * rng.uniform((5, 7.5), (8.5, 10), (count, 1, 2))
    points[..., 0] += points[..., 1] * rng.normal(0, 0.12, (count, 1))
    points += (SIZE - 1) / 2 + rng.normal(0, (0.7, 0.4), (count, 1, 2))

    pen = points.astype(np.float32).view(np.complex64)
    start, step = pen[:, :-1], np.diff(pen, axis=1)
    rows, columns = np.indices((SIZE, SIZE), np.float32).reshape(2, -1)
    offset = columns + 1j * rows - start
    distance = np.abs(offset - np.clip((offset / step).real, 0, 1) * step).min(axis=1)
    pictures: Floats = (distance < rng.uniform(0.5, 1.1, (count, 1))).astype(np.float32)
    return pictures


def make_examples(per_stroke: int, rng: np.random.Generator) -> tuple[Floats, NDArray[np.int64]]:
    pairs = [(digit, stroke) for digit, strokes in STROKES.items() for stroke in strokes]
    pictures = np.concatenate([draw(stroke, per_stroke, rng) for _, stroke in pairs])
    return pictures, np.repeat([digit for digit, _ in pairs], per_stroke)


def forward(weights: list[Floats], pictures: Floats) -> tuple[Floats, Floats]:
    hidden = np.maximum(pictures @ weights[0].T + weights[1], 0)
    logits = hidden @ weights[2].T + weights[3]
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return hidden, odds / odds.sum(axis=1, keepdims=True)


def train(pictures: Floats, digits: NDArray[np.int64], rng: np.random.Generator) -> list[Floats]:
    """Two dense layers, by gradient descent with momentum."""
    shapes = [(HIDDEN, SIZE * SIZE), (HIDDEN,), (10, HIDDEN), (10,)]
    weights = [rng.normal(0, 0.08, shape).astype(np.float32) for shape in shapes]
    velocities = [np.zeros_like(weight) for weight in weights]
    for rate in np.linspace(0.1, 0, 4000, dtype=np.float32):
        batch = rng.integers(len(digits), size=64)
        hidden, error = forward(weights, pictures[batch])
        error[np.arange(len(batch)), digits[batch]] -= 1
        error /= len(batch)
        hidden_error = (error @ weights[2]) * (hidden > 0)
        gradients = [hidden_error.T @ pictures[batch], hidden_error.sum(axis=0), error.T @ hidden, error.sum(axis=0)]
        for weight, velocity, gradient in zip(weights, velocities, gradients, strict=True):
            velocity[...] = 0.9 * velocity - rate * (gradient + 1e-4 * weight)
            weight += velocity
    return weights


def save(weights: list[Floats], bundle: Path) -> None:
    """Writes the weights as fp16 blobs, and the program that uses them."""
    file = bytearray(struct.pack("<II56x", len(weights), 2))
    blobs = []
    for weight in weights:
        file += bytes(-len(file) % 64)
        path = 'string("@model_path/weights/weight.bin")'
        blobs.append(f"tensor<fp16, {list(weight.shape)}>(BLOBFILE(path = {path}, offset = uint64({len(file)})))")
        data = weight.astype("<f2").tobytes()
        file += struct.pack("<IIQQ40x", 0xDEADBEEF, 1, len(data), len(file) + 64) + data

    (bundle / "weights").mkdir(parents=True, exist_ok=True)
    (bundle / "weights" / "weight.bin").write_bytes(file)
    (bundle / "model.mil").write_text(f"""program(1.3)
{{
    func main<ios18>(tensor<fp16, [{SIZE}, {SIZE}]> picture) {{
        tensor<fp16, [{HIDDEN}, {SIZE * SIZE}]> w1 = const()[val = {blobs[0]}];
        tensor<fp16, [{HIDDEN}]> b1 = const()[val = {blobs[1]}];
        tensor<fp16, [10, {HIDDEN}]> w2 = const()[val = {blobs[2]}];
        tensor<fp16, [10]> b2 = const()[val = {blobs[3]}];
        tensor<fp16, [1, {SIZE * SIZE}]> pixels = reshape(shape = tensor<int32, [2]>([1, -1]), x = picture);
        tensor<fp16, [1, {HIDDEN}]> sums = linear(bias = b1, weight = w1, x = pixels);
        tensor<fp16, [1, {HIDDEN}]> hidden = relu(x = sums);
        tensor<fp16, [1, 10]> logits = linear(bias = b2, weight = w2, x = hidden);
        tensor<fp16, [1, 10]> probabilities = softmax(axis = int32(-1), x = logits);
    }} -> (probabilities);
}}
""")


def main() -> None:
    (bundle,) = map(Path, sys.argv[1:])
    rng = np.random.default_rng(0)
    pictures, digits = make_examples(800, rng)
    weights = train(pictures, digits, rng)
    unseen, answers = make_examples(100, rng)
    accuracy = np.mean(forward(weights, unseen)[1].argmax(axis=1) == answers)
    save(weights, bundle)
    print(f"Trained on {len(digits)} pictures; {accuracy:.1%} right on {len(answers)} others. Saved {bundle}")


if __name__ == "__main__":
    main()
