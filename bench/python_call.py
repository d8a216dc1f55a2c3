"""Times one Python call of a model, on inputs of ones: for a tiny model, this is the cost of calling."""

import argparse
import statistics
import timeit

import numpy as np

import milrun

CALLS = 10_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    model = milrun.Model(parser.parse_args().model)
    for dtype in (np.float16, np.float32):
        inputs = {name: np.ones([dim or 1 for dim in feature.shape], dtype) for name, feature in model.inputs.items()}
        seconds = timeit.repeat("predict(inputs)", globals={"predict": model.predict, "inputs": inputs}, number=CALLS)
        print(f"{dtype.__name__} inputs: {statistics.median(seconds) / CALLS * 1e6:.1f} microseconds a call")


if __name__ == "__main__":
    main()
