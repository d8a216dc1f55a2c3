"""Each GPU kernel against NumPy in double precision. `--gpu-cases=200` makes it thorough."""

import re

import numpy as np
import pytest

import gpus
from gpu_kernels import MATRIX, PLAIN, Cases
from scripts import compile_shaders
from support import MILRUN, ROOT, run

SHADERS = ROOT / "src/backends/vulkan/shaders"


def check_cases(gpu, kernel, seed, count, env, folder):
    uses_matrices = kernel in MATRIX
    cases = Cases(seed, "fp16" if uses_matrices else "fp32")
    for _ in range(count):
        (PLAIN | MATRIX)[kernel](cases)
    path = cases.write(folder)
    np.savez(inputs := folder / "in.npz", **cases.inputs)
    run(MILRUN, "run", path, "-i", inputs, "-o", folder / "out", "--device", gpu, env=env)
    for name, exact in cases.expected.items():
        # Matrix units round the dequantized weights, and attention's weights, to fp16.
        allowed = (2e-3 if uses_matrices else 2e-5) * np.abs(exact).max(initial=1e-3)
        np.testing.assert_allclose(np.load(folder / f"out/{name}.npy"), exact, 0, allowed, err_msg=f"{path}: {name}")
    steps = gpus.bench(path, gpu, "-i", inputs, env=env)["steps"]
    assert [step for step in steps if step["device"] == "cpu"] == []
    assert sum(kernel in step.get("method", "").split("+") for step in steps) >= count


@pytest.mark.parametrize("subgroup", [4, 8, 16])
@pytest.mark.parametrize("kernel", PLAIN)
def test_a_plain_kernel(request, gpu, kernel, subgroup, tmp_path):
    env = {"LP_NATIVE_VECTOR_WIDTH": str(32 * subgroup), "MILRUN_GPU_MATRIX": "0"}
    check_cases(gpu, kernel, subgroup, request.config.getoption("gpu_cases"), env, tmp_path)


@pytest.mark.parametrize("shape", ["1", "16"], ids=["the device's own", "16x16x16"])
@pytest.mark.parametrize("kernel", MATRIX)
def test_a_matrix_kernel(request, matrix_units, kernel, shape, tmp_path):
    env = {"MILRUN_GPU_MATRIX": shape}
    check_cases(matrix_units, kernel, int(shape), request.config.getoption("gpu_cases") // 2, env, tmp_path)


def test_every_kernel_has_cases():
    assert {file.stem for file in SHADERS.glob("*.comp")} == {*PLAIN, *MATRIX}


@pytest.mark.parametrize("name", ["gemm_matrix.comp", "flash.glsl", "flash_matrices.glsl"])
def test_the_shared_variables_of_a_matrix_kernel_are_arrays(name):
    """A lone word would misalign the arrays after it, which lavapipe does not mind."""
    declarations = re.findall(r"^shared .*", (SHADERS / name).read_text(), re.MULTILINE)
    assert declarations
    assert all(line.endswith("];") for line in declarations)


def test_the_compiled_kernels_are_those_of_the_sources():
    assert compile_shaders.DIGEST.read_text() == compile_shaders.digest(), "run make shaders"
