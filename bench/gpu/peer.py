"""Times a case's first call in PyTorch, in a process of its own so that the device's memory is that case's alone.

It prints one JSON line for eager calls and, on CUDA, a second for a CUDA graph. With no case, it describes the device.
"""

import argparse
import gc
import json
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from bench.gpu.accuracy import snr_db
from bench.gpu.cases import Case
from bench.gpu.translator import Module, translate
from bench.results import Figures
from scripts.trained.case import Arrays, load_calls

# Like a call of milrun, it starts with the inputs in the host's memory, and ends with the outputs there.
Call = Callable[[], list[Tensor]]

MB = 2**20
WARM_UP_CALLS = 3


def to_host(outputs: Sequence[Tensor]) -> list[Tensor]:
    """A copy that does not block goes to pinned memory, which is PyTorch's quickest way out."""
    copies = [output.to("cpu", non_blocking=True) for output in outputs]
    if outputs[0].is_cuda:
        torch.cuda.synchronize()
    return copies


def eager(module: Module, inputs: list[Tensor], device: str) -> Call:
    return lambda: to_host(module.call(*[tensor.to(device, non_blocking=True) for tensor in inputs]))


def captured(module: Module, inputs: list[Tensor], device: str) -> Call:
    fixed_inputs = [tensor.to(device) for tensor in inputs]
    # The libraries set up a stream when they first meet it, which they may not do during a capture.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(WARM_UP_CALLS):
            module.call(*fixed_inputs)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        outputs = module.call(*fixed_inputs)
    # What the warm-up left must not pass for the work of a replay.
    for tensor in [*fixed_inputs, *module.states]:
        tensor.zero_()

    def call() -> list[Tensor]:
        for fixed, given in zip(fixed_inputs, inputs, strict=True):
            fixed.copy_(given, non_blocking=True)
        graph.replay()
        return to_host(outputs)

    return call


def measure(call: Call, module: Module, expected: Arrays, seconds: float) -> Figures:
    """The accuracy is the worse of the first call's and the last's. With no seconds, it times one call."""

    def accuracy(outputs: list[Tensor]) -> float:
        return snr_db(
            expected, {name: tensor.float().numpy() for name, tensor in zip(module.outputs, outputs, strict=True)}
        )

    first_db = accuracy(call())
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        outputs = call()
        times.append(time.perf_counter() - start)
    return {
        "median_ms": 1000 * statistics.median(times),
        "runs": len(times),
        "snr_db": min(first_db, accuracy(outputs)),
    }


def race(case: Case, device: str, dtype: torch.dtype, seconds: float) -> None:
    is_cuda = torch.device(device).type == "cuda"
    arrays, expected = load_calls(case.folder)[0]
    module = translate(case.model, case.function, arrays, device, dtype)
    inputs = [torch.from_numpy(arrays[name].copy()) for name in module.inputs]
    # The peak must not count what the translation held, nor the workspaces that cuDNN tried.
    gc.collect()
    if is_cuda:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    figures = measure(eager(module, inputs, device), module, expected, seconds)
    if is_cuda:
        figures["device_memory_mb"] = torch.cuda.max_memory_allocated() / MB
        figures["reserved_memory_mb"] = torch.cuda.max_memory_reserved() / MB
    # A failed capture can end the process, so these figures go out first.
    print(json.dumps(figures), flush=True)
    if is_cuda:
        print(json.dumps(measure(captured(module, inputs, device), module, expected, seconds)), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu.peer", description=__doc__)
    parser.add_argument("case", type=Path, nargs="?")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--dtype", default="float16")
    parser.add_argument("--seconds", type=float, default=2)
    args = parser.parse_args()

    name = args.device
    if (device := torch.device(args.device)).type == "cuda":
        if not torch.cuda.is_available():
            raise SystemExit(f"PyTorch {torch.__version__} finds no CUDA device")
        torch.cuda.set_device(device.index or 0)
        torch.backends.cudnn.benchmark = True
        name = torch.cuda.get_device_name()
    if args.case is None:
        print(f"PyTorch {torch.__version__} in {args.dtype} on {name}")
        return
    with torch.inference_mode():
        race(Case.load(args.case), args.device, getattr(torch, args.dtype), args.seconds)


if __name__ == "__main__":
    main()
