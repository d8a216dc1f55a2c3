"""Choosing a device: from the command, in Python, and behind coremltools."""

import json
import pickle
import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import milrun
from detectors import raw, write_detector, write_photo
from gpus import lavapipe_environment
from photo_models import COLORS, write_color_classifier, write_mirror
from serving import Server, count
from support import COUNTER, DOUBLE, MILRUN, ROOT, run, run_python, write_program
from test_audio_embed import identity, noise
from test_compare import FIRST, SECOND, X, network
from test_entry_points import PREDICT
from test_manual import is_same_output
from test_task_options import CLASSES
from test_vad import ECHO
from text_models import write_cipher, write_encoder
from toy_language_model import continuation, write_model
from whisper_bundles import level, scene, write_scripted_bundle, write_wav

ABSENT = "vulkan:99"
INPUTS = {"x": [[1, 2, 3]] * 2}
DOUBLED = [[2, 4, 6]] * 2

# It passes every call on to the system's loader, but edits what a device says of itself.
DISGUISED_LOADER = """
#include <dlfcn.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

static PFN_vkGetPhysicalDeviceProperties get_properties;

static void get_edited_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties* properties) {
  get_properties(device, properties);
  properties->EDIT;
}

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char* name) {
  PFN_vkGetInstanceProcAddr find = dlsym(dlopen(LOADER, RTLD_NOW), "vkGetInstanceProcAddr");
  if (strcmp(name, "vkGetPhysicalDeviceProperties") != 0) return find(instance, name);
  get_properties = (PFN_vkGetPhysicalDeviceProperties)find(instance, name);
  return (PFN_vkVoidFunction)get_edited_properties;
}
"""


def disguised_lavapipe(folder, edit):
    """The environment in which lavapipe is the only device, and has that assignment made to its properties."""
    (folder / "loader.c").write_text(DISGUISED_LOADER)
    loader = run("gcc", "-print-file-name=libvulkan.so.1").strip()
    macros = [f"-DEDIT={edit}", f'-DLOADER="{loader}"']
    run("gcc", "-shared", "-fPIC", *macros, "loader.c", "-o", "libvulkan.so.1", cwd=folder)
    return lavapipe_environment() | {"LD_LIBRARY_PATH": str(folder)}


def listed_devices(env=None):
    printed = run(MILRUN, "devices", "--json", env=env)
    return json.loads(printed[printed.index("{") :])["devices"]  # A note may come first.


@pytest.fixture(scope="module")
def double(tmp_path_factory):
    return write_program(tmp_path_factory.mktemp("double"), DOUBLE)


# Finding a device


def test_the_command_and_python_list_the_same_devices(gpu):
    cpu, *others = listed_devices()
    assert (cpu["id"], cpu["kind"], cpu["is_best_gpu"]) == ("cpu", "cpu", False)
    assert cpu["memory_bytes"] > 0
    fields = milrun.DeviceInfo.__annotations__
    assert milrun.devices() == [milrun.DeviceInfo(**{key: device[key] for key in fields}) for device in others]
    table = run(MILRUN, "devices").splitlines()
    for device in milrun.devices():
        (row,) = (line for line in table if line.startswith(f"{device.id} "))
        matrix_units = "yes" if device.has_matrix_units else "no"
        memory = f"{device.memory_bytes / 2**30:.1f} GiB"
        cells = " ".join([device.id, device.name, device.kind, memory, matrix_units, device.driver])
        assert row.split()[: len(cells.split())] == cells.split()


def test_gpu_never_means_a_software_device(double):
    env = lavapipe_environment()
    _, lavapipe = listed_devices(env)
    assert (lavapipe["kind"], lavapipe["missing"], lavapipe["is_best_gpu"]) == ("software", None, False)
    refusal = "'gpu' never means a software device"
    assert refusal in run(MILRUN, "devices", env=env)
    printed = run(MILRUN, "run", double, "--random-inputs", "--device", "gpu", env=env, status=1)
    assert refusal in printed
    assert f"vulkan:0 ({lavapipe['name']}, software)" in printed


def test_gpu_means_a_real_device_and_a_pickle_keeps_that_name(double, tmp_path):
    env = disguised_lavapipe(tmp_path, "deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU")
    assert [(device["kind"], device["is_best_gpu"]) for device in listed_devices(env)] == [
        ("cpu", False),
        ("discrete", True),
    ]
    assert run(MILRUN, "devices", env=env).endswith("'gpu' means this one\n")
    code = """
    import pickle, sys, milrun
    model = pickle.loads(pickle.dumps(milrun.Model(sys.argv[1], device="gpu")))
    print(model, model.device, model.predict({"x": [[1, 2, 3]] * 2})["y"][1])
    """
    assert run_python(code, double, env=env).endswith("device='gpu') vulkan:0 [2. 4. 6.]\n")


def test_an_unusable_device_is_listed_with_what_it_lacks(double, tmp_path):
    env = disguised_lavapipe(tmp_path, "apiVersion = VK_API_VERSION_1_2")
    assert listed_devices(env)[1]["missing"] == "Vulkan 1.3"
    assert "unusable: it lacks Vulkan 1.3\n" in run(MILRUN, "devices", env=env)
    assert run_python("import milrun; print(milrun.devices()[0].missing)", env=env) == "Vulkan 1.3\n"
    assert "lacks Vulkan 1.3" in run(MILRUN, "bench", double, "--device", "vulkan:0", env=env, status=1)


@pytest.mark.parametrize(
    ("variable", "cause"),
    [("VK_DRIVER_FILES", "Vulkan has no driver"), ("LD_LIBRARY_PATH", "a GPU needs the Vulkan loader")],
    ids=["driver", "loader"],
)
def test_without_a_driver_or_a_loader_the_error_says_what_to_install(double, tmp_path, variable, cause):
    # The folder has no driver, and its loader hides the system's and cannot be opened.
    (tmp_path / "libvulkan.so.1").touch()
    env = {variable: str(tmp_path)}
    command = [MILRUN, "run", double, "--random-inputs"]
    in_python = run_python("import milrun; milrun.devices()", env=env, status=1)
    assert f"\nmilrun.Error: {cause}" in in_python
    for printed in (run(MILRUN, "devices", env=env, status=1), run(*command, "--device", "gpu", env=env, status=1)):
        assert printed.startswith("error: ")
        for words in (cause, "libvulkan1", "mesa-vulkan-drivers", "NVIDIA_DRIVER_CAPABILITIES"):
            assert words in printed
    assert run(*command, env=env) == run(*command)


def test_the_loader_is_opened_only_when_a_gpu_is_asked_for(double, gpu):
    code = """
    import sys, milrun
    for device in sys.argv[2:]:
        milrun.Model(sys.argv[1], device=device).predict({"x": [[1, 2, 3]] * 2})
        print("libvulkan" in open("/proc/self/maps").read())
    """
    assert run_python(code, double, "cpu", gpu) == "False\nTrue\n"
    for device in ("cpu", gpu):
        loaded = run(MILRUN, "run", double, "--random-inputs", "--device", device, env={"LD_DEBUG": "files"})
        assert ("libvulkan" in loaded) == (device != "cpu")


# The command


def test_every_command_with_a_precision_has_a_device_and_refuses_a_bad_name():
    listing = run(MILRUN, "--help").partition("Subcommands:\n")[2]
    helps = {line.split()[0]: run(MILRUN, line.split()[0], "--help") for line in listing.splitlines() if line.strip()}
    commands = [command for command, text in helps.items() if "--precision" in text]
    assert {"run", "compare", "serve", "exec", "embed"} <= set(commands)
    assert [command for command, text in helps.items() if "  --device" in text] == commands
    for command in commands:
        assert "--device: there is no device 'cuda'; the devices are" in run(
            MILRUN, command, "--device", "cuda", status=2
        )


@pytest.mark.parametrize("name", ["", "GPU", "vulkan", "vulkan:", "vulkan:-1", "vulkan:0x", f"vulkan:{2**64}"])
def test_bad_names(double, name):
    assert f"there is no device '{name}'" in run(MILRUN, "run", double, "--device", name, status=2)
    with pytest.raises(milrun.InputError, match="the devices are 'cpu', 'gpu' and 'vulkan:N'"):
        milrun.Model(double, device=name)


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    """For each kind of task, the words of a command that does it."""
    folder = tmp_path_factory.mktemp
    speech, sound = folder("audio") / "speech.wav", folder("audio") / "noise.wav"
    write_wav(speech, level(1, 1))
    write_wav(sound, noise(8000))
    bundle = write_scripted_bundle(folder("speech") / "bundle", scene(0.0, " One.", 1.0))
    classes = {"0": "entailment", "1": "neutral", "2": "contradiction"}
    photo = write_photo(folder("photo") / "a.png")
    return {
        "classify_image": ["classify", write_color_classifier(folder("classify_image"), labels=COLORS), photo],
        "embed_image": ["embed", write_mirror(folder("embed_image"), 2, 2), photo],
        "detect": ["detect", write_detector(folder("detect"), raw([[30, 30, 20, 10, 0.9, 0, 0]]), "detect"), photo],
        "transcribe": ["transcribe", bundle, speech],
        "vad": ["vad", write_program(folder("vad"), ECHO), sound, "--json", "--probabilities"],
        "embed_audio": ["embed", identity(folder("embed_audio"), [98, 8]), sound, "--front-end", "kaldi"],
        "embed_text": ["embed", write_encoder(folder("embed_text"), "last_hidden_state"), "good cat", "--pooling=mean"],
        "classify": ["classify", write_encoder(folder("classify"), id2label=classes), "good cat"],
        "phonemize": ["phonemize", write_cipher(folder("phonemize")), "cat"],
        "generate": ["generate", write_model(folder("generate")), "abc", "--max-tokens", 8],
    }


@pytest.mark.parametrize("kind", CLASSES)
def test_a_task_goes_to_its_device_and_gives_the_answer_of_the_cpu(tasks, gpu, kind):
    words = tasks[kind]
    expected = run(MILRUN, *words).splitlines()
    assert expected
    assert is_same_output(expected, run(MILRUN, *words, "--device", gpu).splitlines())
    assert f"there is no device '{ABSENT}'; Vulkan offers" in run(MILRUN, *words, "--device", ABSENT, status=1)
    task, _ = CLASSES[kind]
    with pytest.raises(milrun.Error, match=f"there is no device '{ABSENT}'; Vulkan offers"):
        task(words[1], device=ABSENT)


def test_run_keeps_a_state_from_one_device_to_the_next(gpu, tmp_path):
    np.savez(tmp_path / "in.npz", x=[1, 2], times=[3])
    command = [MILRUN, "run", write_program(tmp_path, COUNTER), "-i", "in.npz", "--state", "state.npz", "--device"]
    totals = [run(*command, device, cwd=tmp_path).split()[-2:] for device in (gpu, "cpu", gpu)]
    assert totals == [["3", "6"], ["6", "12"], ["9", "18"]]
    assert ABSENT in run(*command, ABSENT, cwd=tmp_path, status=1)


def test_only_another_device_makes_a_batch_another_job(tasks, gpu, tmp_path):
    batch = [MILRUN, *tasks["classify"], "bad dog", "--jobs", 2, "-o"]
    run(*batch, tmp_path / "cpu.txt")
    written = (tmp_path / "cpu.txt").stat()
    run(*batch, tmp_path / "cpu.txt", "--device", "cpu")
    assert "--overwrite" in run(*batch, tmp_path / "cpu.txt", "--device", gpu, status=1)
    assert (tmp_path / "cpu.txt").stat().st_mtime_ns == written.st_mtime_ns
    run(*batch, tmp_path / "gpu.txt", "--device", gpu)
    assert (tmp_path / "gpu.txt").read_text() == (tmp_path / "cpu.txt").read_text()


def test_serve_gives_the_answers_of_the_cpu(tasks, gpu, tmp_path):
    models = [f"counter={write_program(tmp_path, COUNTER)}", f"text={tasks['embed_text'][1]}"]
    vectors = {}
    for device in ("cpu", gpu):
        with Server(*models, "--pooling", "text=mean", "--device", device) as server:
            for request, total in ((count("a", 3, sequence_start=True), 3), (count("a", 2), 5)):
                assert server.post("/v2/models/counter/infer", request)[1]["outputs"][0]["data"] == [total, total]
            _, answer = server.post("/v1/embeddings", {"model": "text", "input": "good cat"})
            vectors[device] = answer["data"][0]["embedding"]
            assert ("libvulkan" in Path(f"/proc/{server.process.pid}/maps").read_text()) == (device != "cpu")
    np.testing.assert_allclose(vectors[gpu], vectors["cpu"], rtol=1e-5)
    for model in (*models, f"speech={tasks['transcribe'][1]}"):
        assert ABSENT in run(MILRUN, "serve", model, "--port", 0, "--device", ABSENT, status=1, timeout=60)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_compare_measures_the_same_on_the_device(gpu, tmp_path, precision):
    models = network(tmp_path / "a"), network(tmp_path / "b", FIRST + 0.25, SECOND * 1.125, swapped=True)
    on_cpu, on_gpu = (milrun.compare(*models, {"x": X}, precision=precision, device=name) for name in ("cpu", gpu))
    assert on_gpu.data["tensors"][-1]["layer"]["alone_snr_db"] < 100
    # The numbers are exact in fp32, whatever the order of their sums.
    assert all(on_gpu.data[key] == on_cpu.data[key] for key in ("outputs", "tensors"))
    with pytest.raises(milrun.Error, match=ABSENT):
        milrun.compare(*models, {"x": X}, device=ABSENT)


def test_compare_follows_states_and_loops_on_the_device(gpu, tmp_path):
    model = write_program(tmp_path, COUNTER)
    np.savez(tmp_path / "in.npz", x=[1, 2], times=[3])
    command = [MILRUN, "compare", model, model, "-i", tmp_path / "in.npz", "-i", tmp_path / "in.npz", "--json"]
    result = json.loads(run(*command, "--device", gpu))
    on_cpu = json.loads(run(*command))
    assert all(result[key] == on_cpu[key] for key in ("outputs", "tensors"))
    assert result["outputs"][0]["max"] == 12


def test_compare_measures_a_device_against_the_taps_of_the_cpu(small_model, gpu, tmp_path):
    model = small_model("modernbert").path
    run(MILRUN, "run", model, "--random-inputs", "--precision", "fp32", "--tap", "*", "-o", tmp_path)
    result = json.loads(run(MILRUN, "compare", tmp_path, model, "--random-inputs", "--device", gpu, "--json"))
    accuracies = [row["snr_db"] for row in result["tensors"]]
    assert len(accuracies) > 50
    assert min(accuracies) > 60


# Python


def test_a_model_and_those_made_from_it_stay_on_their_device(double, gpu):
    assert milrun.Model(double).device == "cpu"
    model = milrun.Model(double, None, "fp32", 1, device=gpu)
    assert repr(model).endswith(f"precision='fp32', device='{gpu}')")
    bound = model.with_bound_inputs(INPUTS)
    for other in (model, model.with_function("main"), bound):
        for each in (other, pickle.loads(pickle.dumps(other))):
            assert each.device == gpu
            assert each.predict({} if other is bound else INPUTS)["y"].tolist() == DOUBLED


def test_a_pickle_that_names_no_device_opens_on_the_cpu(double):
    # This is how version 0.1.0 writes a model: its path, function, precision, threads, optimize and taps.
    model = pickle.loads(f"cmilrun._model\n_reopen\n(V{double}\nVmain\nVfp32\nI1\nI01\n(ltR.".encode())
    assert (model.device, model.threads) == ("cpu", 1)
    assert model.predict(INPUTS)["y"].tolist() == DOUBLED


def test_a_device_is_a_string(double, tasks):
    for make, model in ((milrun.Model, double), (milrun.Classifier, tasks["classify"][1])):
        with pytest.raises(TypeError, match="device must be a string, not int"):
            make(model, device=0)
        with pytest.raises(milrun.InputError, match="there is no device 'cuda'"):
            make(model, device="cuda")


def test_a_generator_on_the_device(tasks, gpu):
    generator = milrun.TextGenerator(tasks["generate"][1], device=gpu)
    assert generator.generate("a prompt", max_tokens=12).text == continuation("a prompt", 12)


@pytest.mark.parametrize("name", ["predict", "transcribe"])
def test_a_ray_stage_gives_its_workers_the_device(monkeypatch, double, tasks, gpu, name):
    for module in "ray", "ray.data":
        monkeypatch.setitem(sys.modules, module, mock.Mock())
    add_stage = runpy.run_path(ROOT / "python/milrun/ray.py", run_name="milrun.ray_on_a_mock")[name]
    model = double if name == "predict" else tasks["transcribe"][1]
    dataset = mock.Mock()
    with pytest.raises(milrun.InputError, match="there is no device 'cuda'"):
        add_stage(dataset, model, device="cuda")
    # The machine that submits a job need not have the device.
    add_stage(dataset, model, device=ABSENT)
    (worker,), options = dataset.map.call_args
    with pytest.raises(milrun.Error, match=f"there is no device '{ABSENT}'"):
        worker(*options["fn_constructor_args"])


# Behind coremltools


def test_exec_passes_the_device_on():
    show = ["--", "sh", "-c", "echo $MILRUN_DEVICE"]
    env = {"MILRUN_DEVICE": "vulkan:3"}
    assert run(MILRUN, "exec", *show, env=env) == "vulkan:3\n"
    assert run(MILRUN, "exec", "--device", "cpu", *show, env=env) == "cpu\n"


def test_coremltools_predicts_on_the_device(gpu):
    code = f"""{PREDICT}
import milrun
for options in ({{}}, {{"precision": "fp32"}}, {{"device": "cpu"}}):
    milrun.patch_coremltools(**options)
    model = ct.convert(mb.program([mb.TensorSpec((2,))])(lambda x: mb.relu(x=x)))
    print("got", model.__proxy__.model.device, relu([-1, 2]))
"""
    printed = run(MILRUN, "exec", "--device", gpu, "--", sys.executable, "-c", code)
    results = [line for line in printed.splitlines() if line.startswith("got")]
    assert results == [f"got {device} [0.0, 2.0]" for device in (gpu, gpu, "cpu")]


def test_a_wrong_variable_is_named():
    printed = run_python("import milrun; milrun.patch_coremltools()", env={"MILRUN_DEVICE": "cuda"}, status=1)
    assert "MILRUN_DEVICE: there is no device 'cuda'" in printed
