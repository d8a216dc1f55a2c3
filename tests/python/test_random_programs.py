"""Holds every optimisation to the program as written. `--programs=20000` makes it thorough."""

import json

import numpy as np
import pytest

import milrun
from random_programs import generate, generate_hard, generate_image
from support import MILRUN, run

PER_TEST = 100


def pytest_generate_tests(metafunc):
    if "first" in metafunc.fixturenames:
        metafunc.parametrize("first", range(0, metafunc.config.getoption("programs"), PER_TEST))


def results_of(model, inputs, unread=None):
    """The outputs and states of a second call, which starts from the state of the first."""
    state = model.make_state()
    model.predict(inputs, state)
    outputs = model.predict(inputs, state, unread=unread)
    outputs |= {name: state.read(name) for name in state.names}
    return {name: array.astype(np.float64) for name, array in outputs.items()}


def nudged(program):
    return {
        name: array if name in program.exact_inputs else array * program.numbers.normal(1, 1e-3, array.shape)
        for name, array in program.inputs.items()
    }


def random_unread(program):
    unread = {}
    for output in program.outputs:
        axis = program.rng.choice([*range(output.rank), min(1, output.rank - 1)])
        cut = program.rng.randint(0, output.shape[axis])
        unread[output.name] = (*[slice(None)] * axis, program.rng.choice([slice(cut, None), slice(0, cut)]))
    return unread


def check_optimised(program, path, device="cpu"):
    plain = milrun.Model(path, optimize=False, threads=1)
    expected = results_of(plain, program.inputs)
    # How far rounding can move a result shows in how far a slight change of the inputs does.
    moved = results_of(plain, nudged(program))

    def require_close(got, what, unread=None):
        for name, right in expected.items():
            is_read = np.ones(right.shape, bool)
            is_read[(unread or {}).get(name, slice(0))] = False
            is_finite = np.isfinite(right) & np.isfinite(moved[name])
            allowed = 2e-3 * np.abs(right[is_finite]).max(initial=0.05)
            allowed += 2 * np.abs(right[is_finite] - moved[name][is_finite]).max(initial=0)
            assert got[name].shape == right.shape
            np.testing.assert_allclose(got[name][is_read], right[is_read], 0, allowed, err_msg=f"{name}, {what}")

    model = milrun.Model(
        path, precision=program.rng.choice(["fp32", "auto"]), threads=program.rng.choice([1, 2]), device=device
    )
    require_close(results_of(model, program.inputs), "optimised")
    unread = random_unread(program)
    require_close(results_of(model, program.inputs, unread), f"unread={unread}", unread)
    bound = {name: array for name, array in program.inputs.items() if program.chance(0.5)}
    free = {name: array for name, array in program.inputs.items() if name not in bound}
    require_close(results_of(model.with_bound_inputs(bound), free), f"bound={list(bound)}")


def check_each_channel(program, path, device="cpu"):
    exact, fp16, auto = (
        next(iter(milrun.Model(path, **options).predict(program.inputs).values()))[0].astype(np.float64)
        for options in (
            {"optimize": False},
            {"precision": "fp16"},
            {"threads": program.rng.choice([1, 2]), "device": device},
        )
    )
    fp16_error, auto_error, size = (np.sqrt(np.mean(each**2, axis=0)) for each in (fp16 - exact, auto - exact, exact))
    # A channel that fp16 gets right by luck is held to one rounding, and to fp16's smallest step.
    # The kernels allow 2.4 times fp16's error, and both errors are measured on a few dozen rows.
    allowed = 4 * np.maximum(np.nan_to_num(fp16_error, nan=np.inf), 2.1e-4 * size) + 2**-24
    channel = np.argmax(auto_error / allowed)
    assert auto_error[channel] <= allowed[channel], f"channel {channel} is off; fp16's error is {fp16_error[channel]}"


def check_nan(program, path, device="cpu"):
    name = program.rng.choice([name for name in program.inputs if name not in program.exact_inputs])
    inputs = program.inputs | {name: program.inputs[name].copy()}
    inputs[name].flat[program.rng.choice([0, -1])] = np.nan
    expected = results_of(milrun.Model(path, optimize=False), inputs)
    unread = random_unread(program)
    for name, got in results_of(milrun.Model(path, device=device), inputs, unread).items():
        is_read = np.ones(got.shape, bool)
        is_read[unread.get(name, slice(0))] = False
        np.testing.assert_array_equal(np.isnan(got[is_read]), np.isnan(expected[name][is_read]), f"{name}, {unread}")


@pytest.mark.parametrize(
    ("generate", "check"),
    [
        pytest.param(generate, check_optimised, id="optimised as plain"),
        pytest.param(generate, check_nan, id="NaN as plain"),
        pytest.param(generate_image, check_optimised, id="images as plain"),
        pytest.param(generate_image, check_nan, id="NaN in images as plain"),
        pytest.param(generate_hard, check_each_channel, id="each channel as fp16"),
    ],
)
def test_random_programs(generate, check, first, tmp_path):
    check_seeds(generate, check, range(first, first + PER_TEST), tmp_path)


def check_seeds(generate, check, seeds, tmp_path, **options):
    failures = []
    for seed in seeds:
        program = generate(seed)
        (folder := tmp_path / str(seed)).mkdir()
        try:
            check(program, program.write(folder), **options)
        except (AssertionError, milrun.Error) as error:
            failures.append(f"{folder}: {' '.join(str(error).split())[:400]}")
        else:
            for file in folder.iterdir():
                file.unlink()
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)


def steps_of(generate, programs, folder):
    steps = []
    for seed in range(programs):
        program = generate(seed)
        path, inputs = program.write(folder), folder / "inputs.npz"
        np.savez(inputs, **program.inputs)
        steps += json.loads(run(MILRUN, "bench", path, "-i", inputs, "--runs=1", "--profile", "--json"))["steps"]
    return steps


def test_the_programs_set_off_the_fusions(tmp_path):
    assert {step["op"] for step in steps_of(generate, 60, tmp_path)} >= {
        "add_to_state_slots",
        "attention",
        "fused_elementwise",
        "fused_conv",
        "fused_linear",
        "rms_norm",
        "rotary",
        "write_state_slice",
    }


def test_the_image_programs_have_their_channels_put_last(tmp_path):
    kinds = {step["op"] for step in steps_of(generate_image, 200, tmp_path)}
    assert kinds >= {"joined_linear", "nhwc_conv", "nhwc_conv_transpose"}
    for family in ("_pool", "_norm", "_bilinear"):
        assert any(kind.startswith("nhwc_") and kind.endswith(family) for kind in kinds), family
