"""Another engine, in a process of its own: python -m bench.peer LIBRARY MODEL FEED.npz THREADS [PRECISION].

It prints one JSON line when it is ready, and one with its times for each line of seconds that it is sent.
"""

import json
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
Call = Callable[[], NDArray[Any]]
# A call of the model, which returns its first output, and the precision that the engine computes in.
Loaded = tuple[Call, str]


def onnx_runtime(model: str, feed: Arrays, threads: int) -> Loaded:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    # What the feed lacks is state, which starts as zeros.
    feed = {i.name: feed[i.name] if i.name in feed else np.zeros(i.shape, np.float32) for i in session.get_inputs()}
    feed |= {i.name: feed[i.name].astype(np.int64) for i in session.get_inputs() if i.type == "tensor(int64)"}
    return lambda: session.run(None, feed)[0], "f32"


def openvino(model: str, feed: Arrays, threads: int, precision: str | None = None) -> Loaded:
    import openvino

    core = openvino.Core()
    try:
        graph = core.read_model(model)
    except Exception as error:  # Its front ends' exceptions share no narrower base.
        print(json.dumps({"refused": str(error).strip().splitlines()[-1]}), flush=True)
        sys.exit()
    inputs = {port.any_name: port for port in graph.inputs}
    feed = {name: feed[name] if name in feed else np.zeros(port.shape, np.float32) for name, port in inputs.items()}
    feed = {name: array.astype(inputs[name].element_type.to_dtype()) for name, array in feed.items()}
    # Fixed shapes are OpenVINO's fastest setting.
    graph.reshape({name: openvino.PartialShape(array.shape) for name, array in feed.items()})
    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    if precision:
        settings["INFERENCE_PRECISION_HINT"] = precision
    compiled = core.compile_model(graph, "CPU", settings)
    request = compiled.create_infer_request()
    chosen = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    return lambda: request.infer(feed, share_inputs=True, share_outputs=True)[0], chosen


def median_ms(call: Call, seconds: float) -> float:
    call()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def peak_rss_mb() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def main() -> None:
    engine, model, feed_file, threads, *hint = sys.argv[1:]
    feed = dict(np.load(feed_file))
    __import__(engine)
    start = time.perf_counter()
    call, precision = (openvino if engine == "openvino" else onnx_runtime)(model, feed, int(threads), *hint)
    load_ms = 1000 * (time.perf_counter() - start)
    np.save(Path(feed_file).with_name("peer_output.npy"), call())
    print(json.dumps({"version": sys.modules[engine].__version__.split("-")[0], "precision": precision}), flush=True)
    for line in sys.stdin:
        times = {"median_ms": median_ms(call, float(line)), "load_ms": load_ms, "peak_rss_mb": peak_rss_mb()}
        print(json.dumps(times), flush=True)


if __name__ == "__main__":
    main()
