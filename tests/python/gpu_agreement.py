"""Runs a program on a GPU and on the CPU, and compares all its results."""

from pathlib import Path

import numpy as np
import pytest

import milrun
from fuzzing.briefs import Brief, lines_of, op_lines


def agree_on_random_inputs(path, gpu, **options):
    def results(device):
        model = milrun.Model(path, device=device, **({"precision": "fp32"} if device == "cpu" else {}) | options)
        numbers, state = np.random.default_rng(0), model.make_state()
        inputs = {
            name: numbers.normal(size=feature.shape)
            if feature.dtype.startswith("fp")
            else np.ones(feature.shape, np.int32)
            for name, feature in model.inputs.items()
        }
        return model.predict(inputs, state) | {name: state.read(name) for name in state.names}

    got = results(gpu)
    for name, expected in results("cpu").items():
        if isinstance(expected, np.ndarray):
            np.testing.assert_allclose(
                got[name].astype(float), expected.astype(float), 2e-3, 1e-4, err_msg=f"{name}, {options}"
            )
        else:
            assert got[name] == (pytest.approx(expected, 2e-3) if isinstance(expected, dict) else expected)


def check_every_op(folder, gpu):
    for line in [*op_lines(), *lines_of("stored.txt")]:
        Brief(line).settled(Path(folder))
        for options in ({}, {"precision": "fp16"}):
            try:
                agree_on_random_inputs(Path(folder, "model.mil"), gpu, **options)
            except (AssertionError, milrun.Error) as error:
                pytest.fail(f"{line}: {error}")
