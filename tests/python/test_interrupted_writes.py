"""A kill or a full disk leaves each file old or whole. strace brings either about at each call that changes a file."""

import collections
import os
import re
import shutil
import signal
import subprocess
from dataclasses import dataclass, field

import numpy as np
import pytest

from hubs import model_files
from mock_hub import MockHub
from support import COUNTER, DOUBLE, MILRUN, run, write_program
from toy_language_model import write_model
from whisper_bundles import level, scene, write_scripted_bundle, write_wav

# The question marks are for those that aarch64 lacks.
CALLS_THAT_NEED_ROOM = "write,pwrite64,fsync,linkat,?rename,renameat,renameat2,?mkdir,mkdirat,?symlink,symlinkat"
CALLS_THAT_CHANGE_FILES = f"{CALLS_THAT_NEED_ROOM},ftruncate,setxattr,?unlink,unlinkat,?rmdir"


@dataclass
class Writer:
    """Two commands that write different results under "out", in the folder where they run."""

    old: list
    new: list
    env: dict = field(default_factory=dict)
    is_one_folder: bool = False


def outputs_and_state(folder, request):
    command = ["run", write_program(folder, COUNTER), "-i", "x=" + str(folder / "x.npy"), "-o", "out", "--overwrite"]
    np.save(folder / "x.npy", np.ones(2))
    return Writer(*([*command, "-i", f"times={times}", "--state", "out/state.npz"] for times in (1, 2)))


def report_page(folder, request):
    command = [
        "check",
        write_program(folder, COUNTER),
        "-i",
        "x=" + str(folder / "x.npy"),
        "--html",
        "out/page.html",
        "--overwrite",
    ]
    np.save(folder / "x.npy", np.ones(2))
    return Writer(*([*command, "-i", f"times={times}"] for times in (1, 2)))


def converted_model(folder, request):
    for name, contents in (model_files("1/", 1) | model_files("2/", 2)).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents)
    commands = (["convert", folder / name / "model.mil", "out/a.mlmodelc", "--overwrite"] for name in "12")
    return Writer(*commands, is_one_folder=True)


def rows(folder, request):
    command = ["generate", write_model(folder), "--max-tokens", "2", "-o", "out/rows.csv", "--overwrite"]
    return Writer([*command, "a", "b"], [*command, "c", "d", "e"])


def transcripts(folder, request):
    bundle = write_scripted_bundle(folder / "bundle", scene(0.0, " 1.", 1.0), scene(0.0, " 2.", 1.0))
    for number in (1, 2):
        (folder / str(number)).mkdir()
        write_wav(folder / str(number) / "x.wav", level(number, 1))
    options = ["-o", "out", "--format", "srt", "--overwrite"]
    return Writer(*(["transcribe", bundle, folder / name / "x.wav", *options] for name in "12"))


def hub_cache(folder, request):
    hub = MockHub()
    request.addfinalizer(hub.close)
    hub.commit(model_files("1/Net.mlmodelc/", 1) | model_files("2/Net.mlmodelc/", 2))
    commands = (["run", f"hf:owner/repo/{name}/Net.mlmodelc", "-i", "x=0"] for name in "12")
    return Writer(*commands, {"HF_ENDPOINT": hub.api.url, "HF_HOME": "home", "HF_HUB_CACHE": "out"})


class Trial:
    """Runs the new command on copies of what the old one wrote."""

    def __init__(self, writer, folder):
        self.writer, self.folder, self.out = writer, folder, folder / "out"
        self.out.mkdir()
        self.run(writer.old).check_returncode()
        self.old = self.contents()
        self.kept = shutil.copytree(self.out, folder / "kept", symlinks=True)
        self.run(writer.new).check_returncode()
        self.new = self.contents()
        assert self.new != self.old

    def run(self, arguments, *wrapper, stdout=subprocess.PIPE):
        command = [str(word) for word in (*wrapper, MILRUN, *arguments)]
        env = {"PATH": os.environ["PATH"]} | self.writer.env
        return subprocess.run(command, cwd=self.folder, env=env, stdout=stdout, stderr=subprocess.PIPE, timeout=60)

    def attempt(self, *wrapper, **options):
        shutil.rmtree(self.out)
        shutil.copytree(self.kept, self.out, symlinks=True)
        return self.run(self.writer.new, *wrapper, **options)

    def contents(self):
        """Hidden files and unfinished downloads are no results."""
        paths = {str(path.relative_to(self.out)): path for path in self.out.rglob("*") if not path.is_dir()}
        return {
            name: path.read_bytes() for name, path in paths.items() if not re.search(r"(^|/)\.|\.incomplete$", name)
        }

    def moments(self, calls):
        """Each system call of those kinds that the command makes, as its name and its number among those so named."""
        if not shutil.which("strace") or subprocess.run(["strace", "-o", os.devnull, "true"]).returncode != 0:
            pytest.skip("strace is missing or not allowed")
        self.attempt("strace", "-o", "trace", "-e", f"trace={calls}").check_returncode()
        counts = collections.Counter(re.findall(r"^(\w+)\(", (self.folder / "trace").read_text(), re.MULTILINE))
        assert counts["fsync"] > 0
        return [(name, number + 1) for name, count in counts.items() for number in range(count)]

    def inject(self, name, number, fault):
        return self.attempt(
            "strace", "-o", "trace", "-e", f"trace={name}", "-e", f"inject={name}:{fault}:when={number}"
        )

    def check_old_or_whole(self, when):
        found = self.contents()
        for name in found | self.old | self.new:
            assert found.get(name) in (self.old.get(name), self.new.get(name)), (name, when)
        assert not self.writer.is_one_folder or found in (self.old, self.new), when
        # Running it again must fix all. A state that has moved on shows that all else is there already.
        if found != self.new:
            self.run(self.writer.new).check_returncode()
            assert self.contents() == self.new, when


WRITERS = [outputs_and_state, report_page, converted_model, rows, transcripts, hub_cache]
sweep = pytest.mark.parametrize(
    "trial", [WRITERS[0], *(pytest.param(writer, marks=pytest.mark.sweep) for writer in WRITERS[1:])], indirect=True
)
each_writer = pytest.mark.parametrize("trial", WRITERS, indirect=True)


@pytest.fixture
def trial(request, tmp_path_factory):
    return Trial(request.param(tmp_path_factory.mktemp("inputs"), request), tmp_path_factory.mktemp("trial"))


@sweep
def test_a_kill_at_any_moment(trial):
    for name, number in trial.moments(CALLS_THAT_CHANGE_FILES):
        assert trial.inject(name, number, "signal=KILL").returncode == -signal.SIGKILL
        trial.check_old_or_whole((name, number))


@sweep
def test_a_disk_that_fills_at_any_moment(trial):
    for name, number in trial.moments(CALLS_THAT_NEED_ROOM):
        result = trial.inject(name, number, "error=ENOSPC")
        assert result.returncode == 0 or (result.returncode == 1 and b"No space left" in result.stderr), result.stderr
        assert not list(trial.out.rglob("*.tmp"))
        trial.check_old_or_whole((name, number))


@each_writer
def test_a_limit_on_file_sizes(trial):
    result = trial.attempt("prlimit", "--fsize=20")
    assert (result.returncode, b"File too large" in result.stderr) == (1, True), result.stderr
    assert trial.contents() == trial.old


@each_writer
def test_a_full_file_system(trial):
    if subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "none", trial.out]).returncode != 0:
        pytest.skip("mounting is not allowed")
    script = """
    mount -t tmpfs -o size=1m none out && cp -a kept/. out && cat /dev/zero >out/.filler 2>/dev/null
    "$@"; status=$?
    diff -r -x '.*' -x '*.incomplete' kept out | grep -v '^Only in out' >&2 && exit 99
    exit $status
    """
    result = trial.attempt("unshare", "-rm", "sh", "-c", script, "sh")
    assert (result.returncode, b"No space left" in result.stderr) == (1, True), result.stderr


def test_stdout_that_is_full(tmp_path):
    model = write_program(tmp_path, DOUBLE)
    call = [model, "--random-inputs"]
    bundle = write_scripted_bundle(tmp_path / "bundle", scene(0.0, " 1.", 1.0))
    write_wav(tmp_path / "x.wav", level(1, 1))
    (tmp_path / "language").mkdir()
    for command in (
        ["--help"],
        ["inspect", model],
        ["run", *call],
        ["bench", *call, "--runs", "1", "--json"],
        ["check", *call, "--html", tmp_path / "page.html"],
        ["compare", model, *call],
        ["generate", write_model(tmp_path / "language"), "a", "--max-tokens", "2"],
        ["transcribe", bundle, tmp_path / "x.wav"],
    ):
        printed = run("sh", "-c", '"$@" >/dev/full', "sh", MILRUN, *command, status=1)
        assert printed.endswith("cannot write the results: No space left on device\n"), command
    assert not (tmp_path / "page.html").exists()
