"""The tools that look at each step, on a small program for every op."""

import json
import re

import numpy as np
import pytest

import milrun
from fuzzing.briefs import Brief, lines_of, op_lines
from fuzzing.model_seeds import written_programs
from support import MILRUN, ROOT, run

LINES = op_lines()


def test_the_programs_have_every_op():
    defined = set()
    for file in (ROOT / "src/ops").glob("*.cpp"):
        defined |= set(re.findall(r'(?:name = |>\()"(\w+)"(?:;(?!\s*.*kInternalOp)|, k[A-Z])', file.read_text()))
    assert {"add", "linear", "upsample_bilinear"} <= defined
    used = set(re.findall(r"(\w+)\(", " ".join([*LINES, *lines_of("stored.txt"), *written_programs()])))
    assert defined - used == set()


def profile_and_check(path):
    model = milrun.Model(path)
    inputs = {name: np.ones(feature.shape, np.int32) for name, feature in model.inputs.items()}
    np.savez(path.with_name("inputs.npz"), **inputs)
    given = ["-i", path.with_name("inputs.npz")] if inputs else []
    profile = json.loads(run(MILRUN, "bench", path, *given, "--runs=1", "--profile", "--json"))
    assert all(step["ms"] >= 0 and step["gflop_per_s"] >= 0 for step in profile["steps"])
    report = milrun.check(path, inputs)
    assert {output["name"] for output in report.data["outputs"]} <= set(model.outputs)
    assert "1 input set" in report.html


@pytest.mark.parametrize("line", LINES)
def test_an_op_is_profiled_and_checked(tmp_path, line):
    Brief(line).settled(tmp_path)
    profile_and_check(tmp_path / "model.mil")


@pytest.mark.parametrize("number", range(len(written_programs())))
def test_loops_branches_and_lists_are_profiled_and_checked(tmp_path, number):
    (tmp_path / "model.mil").write_text(written_programs()[number])
    profile_and_check(tmp_path / "model.mil")
