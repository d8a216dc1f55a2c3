"""Installs the build, moves the result, and builds projects outside the checkout against it."""

import platform
import re
import shlex
import shutil

import pytest

import milrun
from support import DOUBLE, MILRUN, ROOT, run, write_program

BUILD = MILRUN.resolve().parent

PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(app LANGUAGES {language})
find_package(milrun 0.1 REQUIRED)
add_executable(app {source})
target_link_libraries(app PRIVATE milrun::milrun)
"""

# The likeliest token is the sum of all so far.
SUMS = """
func main<ios18>(tensor<int32, [1, 1]> input_ids, state<tensor<fp16, [1, 1]>> total) {
    tensor<fp16, [1, 1]> old = read_state(input = total);
    tensor<fp16, [1, 1]> token = cast(x = input_ids, dtype = string("fp16"));
    tensor<fp16, [1, 1]> sum = add(x = old, y = token);
    write_state(input = total, data = sum);
    tensor<fp16, [128]> tokens = range_1d(start = fp16(0), end = fp16(128), step = fp16(1));
    tensor<fp16, [1, 128]> gap = sub(x = tokens, y = sum);
    tensor<fp16, [1, 128]> distance = abs(x = gap);
    tensor<fp16, [1, 128]> logits = mul(x = distance, y = fp16(-1));
} -> (logits);
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture(scope="module")
def library(prefix):
    (path,) = prefix.rglob("libmilrun.so")
    return path


def build_with_cmake(language, name, prefix, folder):
    shutil.copy(prefix / "share/doc/milrun/examples" / name, folder)
    (folder / "CMakeLists.txt").write_text(PROJECT.format(language=language, source=name))
    run("cmake", "-S", folder, "-B", folder / "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", folder / "build")
    return folder / "build/app"


def build_with_pkg_config(compiler, source, library, folder):
    flags = run("pkg-config", "--cflags", "--libs", "milrun", env={"PKG_CONFIG_PATH": f"{library.parent}/pkgconfig"})
    strict = ["-Wall", "-Wextra", "-pedantic", "-Werror", f"-Wl,-rpath,{library.parent}"]
    run(compiler[0], *strict, *compiler[1:], source, *shlex.split(flags), "-o", folder / "app")
    return folder / "app"


def test_c(prefix, library, tmp_path):
    write_program(tmp_path, "func main<ios18>(tensor<fp32, [1, 3, 2, 5]> x) {} -> (x);")
    (tmp_path / "metadata.json").write_text('[{"inputSchema": [{"name": "x", "colorspace": "RGB"}]}]')
    for app in (
        build_with_cmake("C", "predict.c", prefix, tmp_path),
        build_with_pkg_config(["gcc", "-std=c99"], tmp_path / "predict.c", library, tmp_path),
    ):
        assert run(app, tmp_path) == "x starts with 255\n"
        assert "error: cannot read absent.mil" in run(app, "absent.mil", status=1)


def test_the_c_page(library, tmp_path):
    """Its code runs as written, in the place of the example's main."""
    (code,) = re.findall(r"```c\n(.*?)```", (ROOT / "docs/c.md").read_text(), re.DOTALL)
    preamble = (ROOT / "examples/predict.c").read_text().partition("int main")[0]
    (tmp_path / "page.c").write_text(f"{preamble}int main(void) {{{code}}}\n")
    (tmp_path / "model.mlmodelc").mkdir()
    write_program(tmp_path / "model.mlmodelc", DOUBLE)
    app = build_with_pkg_config(["gcc", "-std=c99"], tmp_path / "page.c", library, tmp_path)
    assert run(app, cwd=tmp_path) == "12\n"


ON_A_DEVICE = r"""
int main(int argc, char** argv) {
  milrun_device_list* list;
  const milrun_device* device;
  check(milrun_device_list_create(&list));
  for (size_t i = 0; (device = milrun_device_list_get(list, i)) != NULL; ++i) {
    printf("%s|%s|%s|%d|%lld|%d|%d\n", milrun_device_get_id(device), milrun_device_get_name(device),
           milrun_device_get_driver(device), milrun_device_get_kind(device) == MILRUN_DEVICE_SOFTWARE,
           (long long)milrun_device_get_memory_bytes(device), milrun_device_has_matrix_units(device),
           milrun_device_get_missing(device) == NULL);
  }
  milrun_device_list_free(list);

  milrun_options* options;
  milrun_model* model;
  milrun_call* call;
  float x[6] = {1, 2, 3, 4, 5, 6};
  const milrun_array_layout layout = {MILRUN_FP32, 2, (const int64_t[]){2, 3}, NULL};
  check(milrun_options_create(&options));
  check(milrun_options_set_device(options, argv[argc - 1]));
  check(milrun_model_open(argv[1], options, &model));
  check(milrun_call_create(model, &call));
  check(milrun_call_set_input(call, "x", &layout, x, sizeof x));
  check(milrun_call_run(call, NULL));
  check(milrun_call_read_output(call, "y", &layout, x, sizeof x));
  printf("%g on %s\n", x[5], milrun_model_get_device(model));
}
"""


def test_c_lists_the_devices_and_runs_on_one(library, gpu, tmp_path):
    preamble = (ROOT / "examples/predict.c").read_text().partition("int main")[0]
    (tmp_path / "device.c").write_text(preamble + ON_A_DEVICE)
    app = build_with_pkg_config(["gcc", "-std=c99"], tmp_path / "device.c", library, tmp_path)
    model = write_program(tmp_path, DOUBLE)
    rows = [
        f"{d.id}|{d.name}|{d.driver}|{d.kind == 'software':d}|{d.memory_bytes}|{d.has_matrix_units:d}|{not d.missing:d}"
        for d in milrun.devices()
    ]
    assert run(app, model, gpu).splitlines() == [*rows, f"12 on {gpu}"]
    assert "mesa-vulkan-drivers" in run(app, model, gpu, env={"VK_DRIVER_FILES": str(tmp_path / "absent")}, status=1)


def test_cpp(prefix, library, tmp_path):
    model = write_program(tmp_path, SUMS)
    for app in (
        build_with_cmake("CXX", "generate.cpp", prefix, tmp_path),
        build_with_pkg_config(
            ["g++", "-std=c++20", "-Wno-missing-field-initializers"], tmp_path / "generate.cpp", library, tmp_path
        ),
    ):
        assert run(app, model, 1, 2) == "3 6 12 24\n3 6 12 24 48 96\n"
        # This is the library's exception, caught by its type.
        assert "error: cannot read absent.mil" in run(app, "absent.mil", 1, status=1)


def test_the_command(prefix):
    assert run(prefix / "bin/milrun", "--version") == f"milrun {milrun.__version__}\n"


def test_the_font_has_its_notice(prefix):
    assert "Bitstream" in (prefix / "share/doc/milrun/licenses/fonts-dejavu-core/copyright").read_text()


def test_the_headers_of_vulkan_have_their_notice(prefix):
    notices = prefix / "share/doc/milrun/licenses"
    assert "Khronos" in (notices / "libvulkan-dev/copyright").read_text()
    assert (notices / "common-licenses/Apache-2.0").exists()


def too_new_for_a_wheel(binary):
    """The versions of symbols that a binary needs, and that glibc 2.34 or GCC 11's libstdc++ lacks."""
    newest = {"GLIBC_2": 34, "GLIBCXX_3.4": 29, "CXXABI_1.3": 13}
    needed = re.findall(rf"\(({'|'.join(newest)})\.(\d+)\)", run("objdump", "--dynamic-syms", binary))
    return {f"{family}.{number}" for family, number in needed if int(number) > newest[family]}


@pytest.mark.parametrize("binary", [MILRUN, milrun._native.__file__], ids=["command", "extension"])
def test_what_a_wheel_holds_loads_beside_an_older_libstdcxx(binary):
    assert "libstdc++" not in run("objdump", "--private-headers", binary)
    # Or else the libraries that it loads would call a mixture of the two copies.
    assert "__cxa_throw" not in run("nm", "--dynamic", binary)
    if platform.freedesktop_os_release().get("VERSION_CODENAME") == "bookworm":  # The wheels bundle its libraries.
        loaded = re.findall(r"=> (/\S+)", run("ldd", binary))
        libraries = [path for path in loaded if not re.search(r"/lib(c|m|resolv|gcc_s|stdc\+\+)\.so", path)]
        assert libraries
        assert [each for each in [binary, *libraries] if too_new_for_a_wheel(each)] == []


def test_the_library_exports_the_public_api_and_nothing_else(library):
    headers = "".join(path.read_text() for path in (ROOT / "include/milrun").glob("*.h"))
    headers = re.sub(r"/\*.*?\*/|//[^\n]*|#define[^\n]*", "", headers, flags=re.DOTALL)
    functions = set(re.findall(r"^MILRUN_API [^(]*?(\w+)\(", headers, re.MULTILINE))
    classes = dict(re.findall(r"^class MILRUN_API (\w+)(.*?)^};", headers, re.MULTILINE | re.DOTALL))
    assert len(functions) > 40
    assert classes.keys() >= {"Error", "Model", "State", "Tensor", "TensorMap"}

    listing = run("nm", "--dynamic", "--defined-only", "--demangle", "--format=just-symbols", library)
    exported = {re.sub(r"[(\[].*", "", symbol) for symbol in listing.splitlines()}
    expected = {name if name.startswith("milrun_") else f"milrun::{name}" for name in functions}
    expected |= {f"{part} for milrun::Error" for part in ("typeinfo", "typeinfo name", "vtable")}
    for name, body in classes.items():
        # The members that the header does not define.
        members = re.findall(
            r"^  (?:[^(\n{]* )?([~\w]+=?)\((?:[^;{]|{})*\)(?: const)?(?: noexcept)?;$", body, re.MULTILINE
        )
        expected |= {f"milrun::{name}::{member}" for member in members}
    assert exported == expected


def test_the_library_needs_nothing_for_audio_or_networks(library):
    loaded = set(re.findall(r"lib([\w+]+)\.so\S* =>", run("ldd", library)))
    assert loaded - {"fmt", "hwy", "z"} == {"c", "m", "gcc_s", "stdc++"}
    imported = run("nm", "--dynamic", "--undefined-only", "--format=just-symbols", library)
    assert "mmap" in imported
    assert not re.search(r"^(socket|connect|listen|getaddrinfo|curl_|sf_|soxr_|EVP_)", imported, re.MULTILINE)
