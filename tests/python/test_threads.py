"""How many threads a model takes by default, and what they do between calls."""

import json
import os
import subprocess

import pytest

from support import DOUBLE, MILRUN, run, run_python, write_program

CPUS = sorted(os.sched_getaffinity(0))


def default_threads(model, *wrapper, **options):
    return json.loads(run(*wrapper, MILRUN, "bench", model, "--runs=1", "--json", **options))["threads"]


def test_the_default_follows_the_affinity_mask(tmp_path):
    assert default_threads(write_program(tmp_path, DOUBLE), preexec_fn=lambda: os.sched_setaffinity(0, CPUS[:1])) == 1


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({"cpu.max": "max 100000"}, 256),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 256),
        ({"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}, 1),
    ],
)
def test_the_default_follows_the_cgroup_quota(tmp_path, files, quota):
    """The files are stand-ins, which only the command's own mount namespace sees."""
    mount = "mount -t tmpfs none /sys/fs/cgroup"
    if subprocess.run(["unshare", "-rm", "sh", "-c", mount]).returncode != 0:
        pytest.skip("mounting is not allowed")
    writes = [f"echo {text} >/sys/fs/cgroup/{name}" for name, text in files.items()]
    script = " && ".join([mount, "mkdir /sys/fs/cgroup/cpu", *writes, 'exec "$@"'])
    wrapper = ["unshare", "-rm", "sh", "-c", script, "sh"]
    assert default_threads(write_program(tmp_path, DOUBLE), *wrapper) == min(quota, len(CPUS))


def test_idle_threads_sleep(tmp_path):
    """A thread that spun or yielded would always be in the state R."""
    code = """
    import pathlib, sys, time, milrun, numpy
    tasks = pathlib.Path("/proc/self/task")
    before = set(tasks.iterdir())
    model = milrun.Model(sys.argv[1], threads=3)
    model.predict({"x": numpy.ones(1_000_000, "f")})
    workers = set(tasks.iterdir()) - before
    while not all("State:\\tS" in (worker / "status").read_text() for worker in workers):
        time.sleep(0.01)
    print(len(workers))
    """
    assert run_python(code, write_program(tmp_path, DOUBLE.replace("2, 3", "1000000")), timeout=60) == "2\n"
