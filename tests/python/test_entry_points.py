"""The two ways to patch coremltools with no edit: `milrun exec` and `pytest --milrun`."""

import sys

import pytest

import milrun
from support import MILRUN, run

PREDICT = """
import coremltools as ct
import numpy as np
from coremltools.converters.mil import Builder as mb

def relu(values):
    program = mb.program([mb.TensorSpec((2,))])(lambda x: mb.relu(x=x, name="y"))
    return ct.convert(program).predict({"x": np.float32(values)})["y"].tolist()
"""

# The square of 300 is beyond fp16.
PARITY = """
import coremltools as ct
from coremltools.converters.mil import Builder as mb

def test_parity():
    model = ct.convert(mb.program([mb.TensorSpec((1,))])(lambda x: mb.sqrt(x=mb.square(x=x), name="y")))
    y = model.predict({"x": [300.0]})["y"].item()
    assert y == 300, f"got {y}"
"""


def pytest_with_flag(folder, *options, status=0, precision=""):
    plugin = ["-p", "_milrun.pytest_plugin", "-p", "xdist.plugin"]
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "MILRUN_PRECISION": precision}
    return run(sys.executable, "-m", "pytest", *plugin, "--milrun", *options, cwd=folder, env=env, status=status)


def test_exec_covers_scripts_and_their_children(tmp_path):
    (tmp_path / "child.py").write_text(f"{PREDICT}\nprint('got', relu([-1, 2]))")
    script = tmp_path / "tool"
    script.write_text(
        f"#!{sys.executable}\nimport subprocess, sys\nsubprocess.run([sys.executable, 'child.py'])\nexit(7)"
    )
    script.chmod(0o755)
    # Without PYTHONPATH, this interpreter has no milrun of its own.
    assert "got [0.0, 2.0]" in run(MILRUN, "exec", "--", script, cwd=tmp_path, env={"PYTHONPATH": ""}, status=7)


def test_exec_leaves_other_programs_as_they_were(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('own sitecustomize')")
    code = "import sys; print('numpy' in sys.modules, sys.argv[1:])"
    nested = [MILRUN, "exec", "--", MILRUN, "exec", "--"]
    printed = run(*nested, sys.executable, "-c", code, "--help", "--", "[a, b]", "", env={"PYTHONPATH": str(tmp_path)})
    assert printed == "own sitecustomize\nFalse ['--help', '--', '[a, b]', '']\n"


def test_exec_passes_its_options_on():
    show = ["sh", "-c", "echo $MILRUN_PRECISION $MILRUN_THREADS"]
    env = {"MILRUN_PRECISION": "fp32", "MILRUN_THREADS": "5"}
    assert run(MILRUN, "exec", "--precision", "fp16", "--threads", "3", "--", *show, env=env) == "fp16 3\n"
    assert run(MILRUN, "exec", "--", *show, env=env) == "fp32 5\n"


def test_an_overflow_fails_under_exec_by_default():
    command = ["--", sys.executable, "-c", f"{PARITY}\ntest_parity()"]
    assert "AssertionError: got inf" in run(MILRUN, "exec", *command, status=1)
    run(MILRUN, "exec", "--precision", "auto", *command)


def test_the_help_of_exec_names_its_default():
    assert "fp16 (the default)" in run(MILRUN, "exec", "--help")


def test_exec_errors():
    assert "'no-such-command'" in run(MILRUN, "exec", "--", "no-such-command", status=1)
    assert "COMMAND" in run(MILRUN, "exec", status=2)


def test_the_module_runs_the_command():
    assert milrun.__version__ in run(sys.executable, "-m", "milrun", "--version")


@pytest.mark.parametrize("options", [[], ["-n", "2"]], ids=["alone", "xdist"])
def test_pytest_counts_predictions(tmp_path, options):
    (tmp_path / "conftest.py").write_text("import coremltools\nassert coremltools.utils._is_macos()")
    tests = "def test_a(): assert relu([-1, 2]) == [0, 2]\ndef test_b(): assert relu([3, -4]) == [3, 0]"
    (tmp_path / "test_it.py").write_text(f"{PREDICT}\n{tests}")
    assert "milrun served 2 predictions" in pytest_with_flag(tmp_path, *options)


def test_an_overflow_fails_under_pytest_by_default(tmp_path):
    (tmp_path / "test_it.py").write_text(PARITY)
    assert "AssertionError: got inf" in pytest_with_flag(tmp_path, status=1)
    assert "1 passed" in pytest_with_flag(tmp_path, precision="auto")
    assert "fault: overflow in square" in pytest_with_flag(tmp_path, "--milrun=check", precision="auto", status=1)


def test_pytest_fails_when_nothing_predicts(tmp_path):
    (tmp_path / "test_it.py").write_text("import sys\ndef test_it(): assert sys.platform != 'darwin'")
    assert "milrun served no predictions" in pytest_with_flag(tmp_path, status=1)
