"""Benchmarks against ONNX Runtime and OpenVINO. docs/performance.md has the method and the figures."""
