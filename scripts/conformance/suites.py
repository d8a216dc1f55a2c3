from dataclasses import dataclass


@dataclass(frozen=True)
class Suite:
    folder: str
    """Below coremltools/converters/mil."""
    patterns: tuple[str, ...]
    pytest_options: tuple[str, ...] = ()


SUITES = {
    # Apple's expected failures here are faults of Core ML, which are no excuse for milrun.
    "ops": Suite("mil/ops/tests", ("iOS*/test_*.py",), ("--runxfail",)),
    "torch": Suite(
        "frontend/torch/test",
        tuple(f"test_torch_{name}.py" for name in ("conversion_api", "ops", "quantization_ops", "stateful_model")),
        ("--deselect=test_torch_quantization_ops.py::TestTorchvisionQuantizedModels",),  # It downloads weights.
    ),
}
