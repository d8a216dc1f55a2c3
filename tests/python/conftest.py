import fcntl
import functools
import os
import sys
from pathlib import Path

import newer_libstdcxx  # noqa: F401

# isort: split
import numpy as np
import pytest

import gpus
import milrun
from support import ROOT, run


def pytest_addoption(parser):
    parser.addoption("--cases", type=Path, default=ROOT / ".cache/cases", help="keeps the reference cases")
    parser.addoption("--models", type=Path, default=ROOT / ".cache/models", help="keeps the converted trained models")
    parser.addoption("--programs", type=int, default=300, help="how many random programs to try")
    parser.addoption("--gpu-cases", type=int, default=14, help="how many random cases each GPU kernel gets")
    parser.addoption("--gpu", help="a real device for the tests of the GPU back end, in place of lavapipe")


@pytest.fixture
def gpu(request, monkeypatch, tmp_path_factory):
    """The name of the device to test. It sets the environment for it, which commands inherit."""
    if real := request.config.getoption("gpu"):
        return real
    layer = gpus.validation_environment(tmp_path_factory.mktemp("layer"))
    for name, value in (gpus.lavapipe_environment() | layer).items():
        monkeypatch.setenv(name, value)
    milrun.devices()
    assert "libVkLayer_khronos_validation" in Path("/proc/self/maps").read_text(), "the validation layer did not load"
    return "vulkan:0"


@pytest.fixture
def matrix_units(gpu):
    """The same device, if it has cooperative matrices."""
    if not gpus.has_matrix_units(gpu):
        is_required = os.environ.get("CI") == "true"
        (pytest.fail if is_required else pytest.skip)("the device has no matrix units, as conda-forge's lavapipe has")
    return gpu


@pytest.fixture(scope="session")
def shared():
    """The reference material beside a checkout: real models that the project cannot ship."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{folder} is missing")
    return folder


@pytest.fixture(scope="session")
def corpus(shared):
    return shared / "corpus"


@pytest.fixture(scope="session")
def reference_case(request, shared):
    """One of the reference programs with stand-in weights. The arguments for its maker default to its name."""

    def reference_case(name, program=None, *options):
        case = request.config.getoption("cases").absolute() / name
        case.parent.mkdir(parents=True, exist_ok=True)
        with case.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Another worker may want the same one.
            if not (case / "case.json").exists():  # It is written last.
                maker = shared / "reference/make_case.py"
                run(sys.executable, "-B", maker, program or name, case, *options, timeout=3600)
        return case

    return reference_case


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """A generated model in the form of a reference program, by its name in `small_models.GENERATORS`."""
    from small_models import GENERATORS

    return functools.cache(lambda name: GENERATORS[name]().save(tmp_path_factory.mktemp(name)))


@pytest.fixture
def model_in_form(request, small_model):
    """The path of a small model or of a reference program, for a test that is parametrized with names of both."""
    from small_models import GENERATORS

    if request.param in GENERATORS:
        return small_model(request.param).path
    return request.getfixturevalue("reference_case")(request.param) / "model.mlmodelc"


@pytest.fixture
def recording(request):
    """30 s of sound at 16 kHz: real speech if the test has a reference program, and otherwise tones that wander."""
    from small_models import GENERATORS

    if request.node.callspec.params["model_in_form"] not in GENERATORS:
        return milrun.read_audio(request.getfixturevalue("corpus") / "silero-256ms-v6.2.1/02_pyannote_sample.wav")
    random = np.random.default_rng(0)
    pitches = np.repeat(random.uniform(100, 3000, (3, 300)), 1600, axis=1)
    sound = np.sin(2 * np.pi * pitches.cumsum(1) / 16000).mean(0) / 2 + random.normal(0, 0.01, 480000)
    return np.float32(np.rint(sound * 32768) / 32768)


@pytest.fixture(scope="session")
def converted(request):
    def converted(name):
        folder = request.config.getoption("models").absolute() / name
        if not folder.exists():
            run(sys.executable, "-m", "scripts.trained", folder.parent, name, cwd=ROOT, timeout=3600)
        return folder

    return converted


@pytest.fixture(scope="session")
def ct():
    """coremltools, patched."""
    import coremltools

    milrun.patch_coremltools()
    return coremltools


@pytest.fixture(scope="session")
def mb(ct):
    return ct.converters.mil.Builder


@pytest.fixture(scope="session")
def convert(ct, mb):
    def convert(function, *specs, **options):
        program = mb.program(list(specs), opset_version=ct.target.iOS18)(function)
        return ct.convert(program, minimum_deployment_target=ct.target.iOS18, **options)

    return convert


@pytest.fixture
def extended_attributes(tmp_path):
    try:
        os.setxattr(tmp_path, "user.probe", b"")
    except OSError:
        pytest.skip("the file system has no extended attributes")
