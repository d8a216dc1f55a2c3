"""The Vulkan device that the tests use: Mesa's lavapipe, under the validation layer."""

import json
import re
import textwrap
from pathlib import Path

import _milrun
import milrun
import newer_libstdcxx
from support import MILRUN, run, run_python

# `make test` installs conda-forge's lavapipe if it has micromamba, and else the system's.
PREFIXES = [newer_libstdcxx.VULKAN_ENV, Path("/usr")]
WITHOUT_LAYER = {"VK_INSTANCE_LAYERS": ""}


def first_installed(pattern):
    return next((file for prefix in PREFIXES for file in sorted(prefix.glob(pattern))), None)


def lavapipe_environment():
    driver = first_installed("share/vulkan/icd.d/lvp_icd*.json")
    assert driver, "lavapipe is missing: run make lavapipe"
    return {"VK_DRIVER_FILES": str(driver)}


def validation_environment(folder):
    """With it, any error or warning of the layer is printed, and then ends the process with SIGTRAP."""
    installed = first_installed("share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json")
    assert installed, "the validation layer is missing: run make lavapipe"
    manifest = json.loads(installed.read_text())
    # conda-forge names the library alone, which the system's loader would not find.
    if (library := installed.parents[3] / "lib" / manifest["layer"]["library_path"]).exists():
        manifest["layer"]["library_path"] = str(library)
    (folder / installed.name).write_text(json.dumps(manifest))
    (folder / "vk_layer_settings.txt").write_text(
        "khronos_validation.debug_action = VK_DBG_LAYER_ACTION_LOG_MSG,VK_DBG_LAYER_ACTION_BREAK\n"
        "khronos_validation.report_flags = error,warn\n"
        "khronos_validation.validate_sync = true\n"
    )
    return newer_libstdcxx.ENVIRONMENT | {
        "VK_LAYER_PATH": str(folder),
        "VK_LAYER_SETTINGS_PATH": str(folder),
        "VK_INSTANCE_LAYERS": manifest["layer"]["name"],
    }


def bench(path, device, *options, env=None):
    """What `milrun bench --json --profile` says of one call."""
    words = [MILRUN, "bench", path, "--device", device, "--runs=1", "--profile", "--json", *options]
    return json.loads(run(*words, env=env))


def mock_environment(*modes):
    """Puts tests/mock_vulkan/loader.cpp, which lists the modes, before the real loader."""
    folder = Path(_milrun.__file__).parents[2] / "tests/mock_vulkan"
    real = re.search(r"libvulkan\.so\.1 .*=> (.*)", run("/sbin/ldconfig", "-p"))[1]
    return {"LD_LIBRARY_PATH": str(folder), "MOCK_VULKAN_LOADER": real} | {f"MOCK_VULKAN_{mode}": "1" for mode in modes}


def check_in_another_process(code, *arguments, env):
    """A process opens its device once, so other settings need another process. It must end, and print nothing."""
    code = textwrap.dedent(code) + "\nprint('checked')"
    assert run_python(code, *arguments, env=env, cwd=Path(__file__).parent) == "checked\n"


def has_matrix_units(device):
    return any(info.id == device and info.has_matrix_units for info in milrun.devices())
