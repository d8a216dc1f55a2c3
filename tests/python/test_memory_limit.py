"""The limit on memory: what it counts, what it says, and that it holds under an address-space limit."""

import resource
import subprocess
import zipfile

import numpy as np
import pytest

import milrun
from serving import Server, tensor
from support import DOUBLE, MILRUN, run, run_python, write_program

MB = 1 << 20

# Needs 8 bytes for each of its `count` elements, and gives one number.
RAMP = """
func main<ios18>(tensor<int32, []> count) {
    tensor<int32, [?]> ramp = range_1d(start = int32(0), end = count, step = int32(1));
    tensor<int32, [?]> sums = cumsum(x = ramp, axis = int32(0));
    tensor<int32, []> y = reduce_min(x = sums);
} -> (y);
"""

ENDLESS_LIST = """
func main<ios18>(tensor<fp32, [1]> x) {
    list<tensor<fp32, [1]>, ?> empty = make_list(elem_shape = tensor<int32, [1]>([1]));
    tensor<int32, []> count, list<tensor<fp32, [1]>, ?> all = while_loop(loop_vars = (int32(0), empty))
        (tensor<int32, []> i, list<tensor<fp32, [1]>, ?> unused) {
            tensor<bool, []> more = greater_equal(x = i, y = int32(0));
        } -> (more)
        (tensor<int32, []> j, list<tensor<fp32, [1]>, ?> some) {
            list<tensor<fp32, [1]>, ?> longer = list_write(ls = some, index = j, value = x);
            tensor<int32, []> next = add(x = j, y = int32(1));
        } -> (next, longer);
    tensor<int32, []> y = list_length(ls = all);
} -> (y);
"""


def with_state(elements):
    return f"""
    func main<ios18>(state<tensor<fp16, [{elements}]>> cache) {{
        tensor<fp16, [{elements}]> all = read_state(input = cache);
        tensor<fp16, []> y = reduce_max(x = all);
    }} -> (y);
    """


def cap_address_space():
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))


@pytest.fixture
def limit():
    yield milrun.set_max_memory
    milrun.set_max_memory(None)


@pytest.mark.parametrize(
    ("size", "expected"),
    [(1000, 1000), ("1000", 1000), ("512M", 512 * MB), ("1.5g", 1536 * MB), ("4GiB", 4 << 30), ("64 kB", 65536)],
)
def test_sizes(limit, size, expected):
    default = milrun.max_memory()
    limit(size)
    assert milrun.max_memory() == expected
    limit(None)
    assert milrun.max_memory() == default


@pytest.mark.parametrize("size", [0, -1, 2**63, "", "0", "-1G", "G", "4X", "4GG", "4iB", "inf", "1e3", "99999999999T"])
def test_what_is_no_size(size):
    with pytest.raises(milrun.InputError, match="size"):
        milrun.set_max_memory(size)


@pytest.mark.parametrize(
    "command",
    [
        "run",
        "bench",
        "check",
        "compare",
        "serve",
        "exec",
        "transcribe",
        "vad",
        "classify",
        "embed",
        "phonemize",
        "generate",
    ],
)
def test_each_command_that_runs_a_model_has_the_flag(command):
    assert "'much' is not a size such as 512M or 4G" in run(MILRUN, command, "--max-memory", "much", status=2)


@pytest.mark.parametrize(
    ("program", "inputs", "place"),
    [
        (RAMP, ["-i", "count=1500000"], "cumsum 'sums'"),
        (ENDLESS_LIST, ["-i", "x=1"], "list_write 'longer'"),
        (with_state(5 * MB), [], "state 'cache'"),
    ],
    ids=["tensors", "list", "state"],
)
def test_the_refusal_names_the_limit_and_the_place(tmp_path, program, inputs, place):
    printed = run(MILRUN, "run", write_program(tmp_path, program), *inputs, "--max-memory", "8M", status=1)
    assert f"{place}: out of memory" in printed
    assert "the limit is 8 MB (set by --max-memory" in printed


def test_decompression_counts(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("m.mlmodelc/model.mil", write_program(tmp_path, DOUBLE).read_text() + " " * (2 * MB))
    command = [MILRUN, "run", tmp_path / "model.zip", "--random-inputs", "--max-memory"]
    assert "the limit is 1 MB" in run(*command, "1M", status=1)
    run(*command, "4M")


def test_what_is_freed_or_idle_causes_no_refusal(tmp_path):
    code = """
    import sys, milrun
    def fits(action):
        try:
            return action() is not None
        except milrun.Error as error:
            assert "the limit is 10 MB" in str(error), error
            return False
    milrun.set_max_memory("10M")
    first, second = milrun.Model(sys.argv[1]), milrun.Model(sys.argv[1])
    stateful = milrun.Model(sys.argv[2])
    print([fits(lambda: model.predict({"count": count})) for model, count in
           [(first, 10**6), (second, 10**6), (first, 10**6), (first, 2 * 10**6), (first, 10**6)]])
    state = stateful.make_state()
    # The buffers of the last call have room for a million elements, and these need half of that.
    print(fits(lambda: first.predict({"count": 10**6})), fits(lambda: first.predict({"count": 500_000})))
    copy = state.copy()
    print(fits(state.copy))
    del copy
    print(fits(state.copy))
    """
    (tmp_path / "stateful").mkdir()
    printed = run_python(code, write_program(tmp_path, RAMP), write_program(tmp_path / "stateful", with_state(2 * MB)))
    assert printed.splitlines() == ["[True, True, True, False, True]", "False True", "False", "True"]


def test_outputs_count_while_they_are_held(tmp_path):
    code = """
    import sys, milrun, numpy
    milrun.set_max_memory("10M")
    model, x, held = milrun.Model(sys.argv[1]), numpy.ones(1 << 18, "f"), []
    try:
        while True:
            held.append(model.predict({"x": x}))
    except milrun.Error:
        print(len(held))
    held.clear()
    print(model.predict({"x": x})["y"][0])
    """
    assert run_python(code, write_program(tmp_path, DOUBLE.replace("2, 3", "?"))) == "8\n2.0\n"


@pytest.mark.parametrize("file", ["memory.max", "memory/memory.limit_in_bytes"])
def test_the_default_follows_the_cgroup(tmp_path, file):
    """The files are stand-ins, which only the command's own mount namespace sees."""
    mount = "mount -t tmpfs none /sys/fs/cgroup"
    if subprocess.run(["unshare", "-rm", "sh", "-c", mount]).returncode != 0:
        pytest.skip("mounting is not allowed")
    script = f'{mount} && mkdir /sys/fs/cgroup/memory && echo {160 * MB} >/sys/fs/cgroup/{file} && exec "$@"'
    command = [MILRUN, "run", write_program(tmp_path, RAMP), "-i", "count=100000000"]
    printed = run("unshare", "-rm", "sh", "-c", script, "sh", *command, status=1)
    assert "the limit is 150 MB (from the cgroup's limit" in printed


def test_exec_passes_the_limit_on():
    assert run(MILRUN, "exec", "--max-memory", "3G", "--", "sh", "-c", "echo $MILRUN_MAX_MEMORY") == "3G\n"


# The second is within the limit by itself, so it is the allocation that fails.
@pytest.mark.parametrize("count", [2_000_000_000, (1 << 30) - MB])
def test_under_an_address_space_limit(tmp_path, count):
    model = write_program(tmp_path, RAMP)
    code = """
    import sys, milrun
    model = milrun.Model(sys.argv[1], threads=256)
    try:
        model.predict({"count": int(sys.argv[2])})
    except milrun.Error as error:
        print(error, model.predict({"count": 5})["y"])
    """
    capped = {"preexec_fn": cap_address_space, "env": {"OPENBLAS_NUM_THREADS": "1"}}
    for printed in (
        run(MILRUN, "run", model, "-i", f"count={count}", status=1, **capped),
        run_python(code, model, count, **capped),
    ):
        assert "range_1d 'ramp': out of memory" in printed
        assert "the address-space limit (ulimit -v)" in printed
        assert "4096 MB" in printed


@pytest.mark.parametrize(("options", "named"), [([], "(ulimit -v)"), (["--max-memory", "64M"], "the limit is 64 MB")])
def test_the_server_refuses_and_goes_on(tmp_path, options, named):
    with Server(f"ramp={write_program(tmp_path, RAMP)}", *options, preexec_fn=cap_address_space) as server:

        def post(count):
            return server.post("/v2/models/ramp/infer", {"inputs": [tensor("count", [count], datatype="INT32")]})

        status, answer = post(2_000_000_000)
        assert status == 503
        assert named in answer["error"]
        assert post(5)[0] == 200


def test_a_file_that_cannot_be_mapped_names_the_limit(tmp_path):
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (1 << 30,)})
        file.truncate(file.tell() + (4 << 30))
    model = write_program(tmp_path, DOUBLE.replace("2, 3", "?"))
    printed = run(MILRUN, "run", model, "-i", f"x={tmp_path}/x.npy", status=1, preexec_fn=cap_address_space)
    assert "x.npy: out of memory: cannot map its 4096 MB; the address-space limit (ulimit -v) is 4096 MB" in printed


def test_threads_that_cannot_start(tmp_path):
    def cap_with_large_stacks():
        cap_address_space()
        resource.setrlimit(resource.RLIMIT_STACK, (1 << 30, 1 << 30))

    model = write_program(tmp_path, DOUBLE.replace("2, 3", "1000000"))
    run(MILRUN, "run", model, "--random-inputs", "--threads", "16", preexec_fn=cap_with_large_stacks)
    serve = [MILRUN, "serve", f"m={model}", "--port", "0", "--workers", "16"]
    printed = run(*serve, status=1, preexec_fn=cap_with_large_stacks, timeout=60)
    assert "cannot start another thread" in printed
    assert "(ulimit -v) is 4096 MB" in printed


def test_check_needs_no_more_memory_for_more_input_sets(tmp_path):
    program = """
    func main<ios18>(tensor<fp16, [1, 64]> x) {
        tensor<fp16, [16384, 64]> rows = tile(x = x, reps = tensor<int32, [2]>([16384, 1]));
        tensor<fp16, [16384, 64]> doubled = add(x = rows, y = rows);
        tensor<fp16, [64]> y = reduce_max(x = doubled, axes = tensor<int32, [1]>([0]));
    } -> (y);
    """
    script = """
import milrun, numpy, re, sys
for count in (2, 24):
    milrun.check(sys.argv[1], [{"x": numpy.full((1, 64), i)} for i in range(count)])
    print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    few, many = map(int, run_python(script, write_program(tmp_path, program)).split())
    assert many - few < 50_000  # In kB. Each set's values take 16 MB.
