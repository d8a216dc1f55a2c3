"""`milrun check` on programs that are small enough to work out by hand."""

import json
import sys

import numpy as np
import pytest

import milrun
from support import COUNTER, MILRUN, run, write_program

T = "tensor<fp16, [2, 4]>"
ROW = "tensor<fp16, [2, 1]>"
ONES = np.ones((2, 4), np.float32)

NORM = f"""
{T} square_cast_fp16 = mul(x = x, y = x);
{ROW} mean_cast_fp16 = reduce_mean(x = square_cast_fp16, axes = tensor<int32, [1]>([-1]), keep_dims = bool(true));
{ROW} guarded_cast_fp16 = add(x = mean_cast_fp16, y = fp16(EPSILON));
{ROW} var_7_cast_fp16 = rsqrt(x = guarded_cast_fp16);
{T} unit_cast_fp16 = mul(x = x, y = var_7_cast_fp16);
tensor<fp16, [4]> block_norm_weight_to_fp16 = const()[val = tensor<fp16, [4]>([1, 2, 3, 4])];
{T} y = mul(x = unit_cast_fp16, y = block_norm_weight_to_fp16);
"""
MASK = f"""
fp16 lowest = const()[val = fp16(-inf)];
tensor<bool, [2, 4]> padding = equal(x = x, y = fp16(0));
{T} masked = select(cond = padding, a = lowest, b = x);
{T} y = softmax(x = masked);
"""
UNEVEN = "tensor<fp16, [4]> uneven = const()[val = tensor<fp16, [4]>([1, 0x1p-23, 2, 0x1p-23])];"
SOUND_NORM = NORM.replace("EPSILON", "0.001")
LOG = f"{T} shares = softmax(x = x);\n{T} y = log(x = shares);"


def program(folder, body):
    return write_program(folder, f"\nfunc main<ios18>({T} x) {{{body}}} -> (y);\n")


def with_row(*row):
    return {"x": np.array([[1, 2, 3, 4], row], np.float32)}


def summary(report):
    return [(finding.severity, finding.kind, finding.name) for finding in report.findings]


def test_an_overflow_is_a_fault_though_no_infinity_comes_out(tmp_path):
    report = milrun.check(program(tmp_path, SOUND_NORM), with_row(300, 1, 1, 1))
    assert summary(report) == [("fault", "overflow", "square_cast_fp16")]
    (fault,) = report.faults
    assert (fault.op, fault.line, fault.scope) == ("mul", 4, "before block_norm")
    assert "reaches 90000" in fault.message
    assert "1 of 8 values" in fault.message
    assert report.data["keep_fp32"] == ["square", "mean"]
    assert report.data["outputs"][0]["nan"] == 0
    assert report.data["least_headroom"][0]["headroom"] == pytest.approx(65504 / 90000)


def test_a_decision_that_differs_is_reported_and_not_scored(tmp_path):
    path = program(tmp_path, f"{T} tenth = mul(x = x, y = fp16(0.1)); {T} y = floor(x = tenth);")
    report = milrun.check(path, with_row(10, 20, 10, 5))
    assert summary(report) == [("warning", "accuracy", "y"), ("warning", "decision", "y")]
    assert "in 3 of 8 values, by up to 1" in report.findings[1].message
    assert milrun.check(path, with_row(11, 21, 35, 5)).findings == []


def test_a_harmless_decision_does_not_excuse_a_loss_after_it(tmp_path):
    wide = "tensor<fp16, [4096]>"
    body = f"""
    func main<ios18>({wide} x) {{
        {wide} near = sub(x = x, y = fp16(1));
        tensor<bool, [4096]> above = greater(x = near, y = fp16(0));
        {wide} bent = select(cond = above, a = near, b = fp16(0));
        {wide} large = add(x = bent, y = fp16(8000));
        {wide} y = sub(x = large, y = fp16(8000));
    }} -> (y);
    """
    report = milrun.check(write_program(tmp_path, body), {"x": np.linspace(0.0001, 2, 4096)})
    assert summary(report) == [("fault", "accuracy", "y"), ("warning", "decision", "above")]


def test_an_id_that_fp16_changes_is_a_fault(tmp_path):
    body = """
    func main<ios18>(tensor<int32, [2]> ids) {
        tensor<fp16, [2]> narrow = cast(x = ids, dtype = string("fp16"));
        tensor<fp16, [2]> next = add(x = narrow, y = fp16(1));
        tensor<int32, [2]> y = cast(x = next, dtype = string("int32"));
    } -> (y);
    """
    report = milrun.check(write_program(tmp_path, body), {"ids": [7, 50256]})
    assert summary(report) == [("fault", "decision", "y")]
    assert report.data["keep_fp32"] == ["next"]
    assert milrun.check(write_program(tmp_path, body), {"ids": [7, 2000]}).findings == []


@pytest.mark.parametrize(
    ("body", "lost"),
    [
        (NORM.replace("fp16(EPSILON)", "tiny"), ["tiny"]),
        (f"{T} large = add(x = x, y = fp16(1000)); {T} y = mul(x = large, y = tiny);", ["tiny"]),
        (f"{T} y = add(x = x, y = tiny);", []),
        (f"{UNEVEN} {T} y = mul(x = x, y = uneven);", ["uneven"]),
    ],
)
def test_the_report_says_when_both_runs_share_a_lost_constant(tmp_path, body, lost):
    report = milrun.check(program(tmp_path, "fp16 tiny = const()[val = fp16(0x1p-24)];" + body), with_row(*[3e-4] * 4))
    assert [site["name"] for site in report.data["lost_constants"]] == lost
    for text in (str(report), report.html):
        assert ("shares that loss" in " ".join(text.split())) == bool(lost)


def test_the_worst_input_stands_beside_the_mean(tmp_path):
    path = program(tmp_path, f"{T} large = add(x = x, y = fp16(100)); {T} y = sub(x = large, y = fp16(100));")
    sets = [{"x": ONES * value} for value in (50.01, 0.1, 30.01)]
    report = milrun.check(path, sets)
    (output,) = report.data["outputs"]
    assert output["worst_snr_db"] == pytest.approx(20 * np.log10(0.1 / 0.025), abs=0.01)
    assert output["snr_db"] > 60
    assert f"12.0 dB with {output['worst_input_set']}" in str(report)
    assert f"is {output['worst_input_set']}: 12.0 dB" in report.html
    assert "worst input" not in str(milrun.check(path, sets[1]))


def test_a_sound_call_gives_headroom_and_accuracy(tmp_path):
    path, inputs = program(tmp_path, SOUND_NORM), with_row(250, 1, 1, 1)
    report = milrun.check(milrun.Model(path), inputs)
    assert report.findings == []
    assert report.data["op_selector"] is None
    assert [row["peak"] for row in report.data["least_headroom"][:2]] == pytest.approx([62500, 15625.75])
    half, full = (
        milrun.Model(path, precision=mode, taps="unit*").predict(inputs)["unit_cast_fp16"] for mode in ("fp16", "fp32")
    )
    (unit,) = [row for row in report.data["tensors"] if row["name"] == "unit_cast_fp16"]
    assert unit["snr_db"] == pytest.approx(20 * np.log10(np.linalg.norm(full) / np.linalg.norm(half - full)), abs=0.01)


@pytest.mark.parametrize(
    ("body", "row", "expected"),
    [
        (MASK, [1, 0, 0, 0], [("note", "constant", "lowest")]),
        (MASK, [0, 0, 0, 0], [("fault", "nan", "y")]),
        (LOG, [0, 0, 0, 10], []),
        (LOG, [0, 0, 0, 30], [("fault", "underflow", "y")]),
        (NORM.replace("EPSILON", "0"), [0, 0, 0, 0], [("fault", "epsilon", "var_7_cast_fp16")]),
        (NORM.replace("EPSILON", "0x1p-24"), [1e-5, 0, 0, 0], [("fault", "epsilon", "var_7_cast_fp16")]),
        (NORM.replace("EPSILON", "0x1p-24"), [0, 0, 0, 0], []),
        (SOUND_NORM, [1e-5, 0, 0, 0], [("note", "underflow", "var_7_cast_fp16")]),
        (SOUND_NORM, [1e5, 0, 0, 0], [("fault", "overflow", "x")]),
        (SOUND_NORM, [np.nan, 0, 0, 0], [("fault", "nan", "x")]),
        (f"{T} y = real_div(x = x, y = x);", [0, 1, 1, 1], [("fault", "zero", "y")]),
        (f"{T} y = sqrt(x = x);", [-1, 1, 1, 1], [("fault", "nan", "y")]),
        (f"{T} y = exp(x = x);", [100, 1, 1, 1], [("fault", "overflow", "y")]),
        (f"{T} big = exp(x = x); {T} y = tanh(x = big);", [20, 1, 1, 1], [("warning", "overflow", "big")]),
        (f"fp16 c = const()[val = fp16(inf)]; {T} y = mul(x = x, y = c);", [1] * 4, [("fault", "constant", "c")]),
        (
            f"{T} far = add(x = x, y = fp16(30000)); {T} y = sub(x = far, y = fp16(30000));",
            [1] * 4,
            [("fault", "accuracy", "y")],
        ),
    ],
)
def test_findings(tmp_path, body, row, expected):
    assert summary(milrun.check(program(tmp_path, body), with_row(*row))) == expected


SQUARE = f"{T} square = mul(x = x, y = x);"
SUM = f"{SQUARE} {ROW} sum = reduce_sum(x = square, axes = tensor<int32, [1]>([1]), keep_dims = bool(true));"
SILU = f"""
{T} minus = mul(x = x, y = fp16(-1)); {T} big = exp(x = minus); {T} sum = add(x = big, y = fp16(1));
{T} y = real_div(x = x, y = sum);
"""


@pytest.mark.parametrize(
    ("body", "row", "expected"),
    [
        (f"{SUM} {T} y = real_div(x = x, y = sum);", [300] * 4, ("fault", "overflow", "square")),
        (f"{SUM} {T} y = real_div(x = x, y = sum);", [200] * 4, ("fault", "overflow", "sum")),
        (
            f"{SUM} {ROW} r = rsqrt(x = sum); {T} y = mul(x = r, y = tensor<fp16, [4]>([1, 1, 1, 1]));",
            [300] * 4,
            ("fault", "overflow", "square"),
        ),
        # fp16 could not hold these quotients anyway.
        (f"{SUM} {ROW} y = real_div(x = fp16(1), y = sum);", [6000] * 4, ("warning", "overflow", "square")),
        (SILU, [-12] * 4, ("warning", "overflow", "big")),
    ],
)
def test_an_overflow_that_zeroes_a_row_far_below_the_peak(tmp_path, body, row, expected):
    assert summary(milrun.check(program(tmp_path, body), with_row(*row)))[0] == expected


BEST = "tensor<int32, [2]> y = reduce_argmax(x = square, axis = int32(1));"
TOP = "tensor<fp16, [2, 1]> top, tensor<int32, [2, 1]> y = topk(x = square, k = int32(1));"
# fp16 rounds 2048.5 down, and so selects fewer elements.
SELECTED = f"""
{T} far = add(x = x, y = fp16(2048));
tensor<bool, [2, 4]> above = greater(x = far, y = fp16(2048));
tensor<int32, [?, 2]> at = non_zero(x = above);
tensor<fp16, [?]> some = gather_nd(x = x, indices = at);
tensor<fp16, [?]> y = mul(x = some, y = some);
"""
BRANCH = f"""
fp16 top = reduce_max(x = x); fp16 far = add(x = top, y = fp16(2048)); bool above = greater(x = far, y = fp16(2348));
{T} y = cond(pred = above) {{ {T} a = add(x = x, y = x); }} -> (a) {{ {T} b = mul(x = x, y = x); }} -> (b);
"""
WHOLE = f"""
{T} far = add(x = x, y = fp16(30000)); {T} back = sub(x = far, y = fp16(30000));
tensor<int32, [2, 4]> y = cast(x = back, dtype = string("int32"));
"""


@pytest.mark.parametrize(
    ("body", "row", "expected", "words"),
    [
        (SQUARE + BEST, [300, 400, 1, 1], ("fault", "overflow", "square"), "reaches the output 'y'"),
        (SQUARE + TOP, [300, 400, 1, 1], ("fault", "overflow", "square"), "reaches the output 'y'"),
        (SQUARE + BEST, [1, 400, 1, 1], ("warning", "overflow", "square"), "no harm"),
        (SQUARE + BEST, [100, 100.01, 1, 1], ("warning", "accuracy", "y"), "by up to 1"),
        (WHOLE, [7, 1, 1, 1], ("warning", "accuracy", "y"), "by up to 7"),
        (SELECTED, [30, 40, 0.5, 0.5], ("warning", "accuracy", "y"), "[5] in fp16 and [8] in fp32"),
        (SELECTED, [300, 400, 0.5, 0.5], ("fault", "overflow", "y"), "2 of 5 values"),
        (BRANCH, [300.5, 1, 1, 1], ("fault", "overflow", "y"), "1 of 8 values"),
    ],
)
def test_choices_that_fp16_makes_otherwise(tmp_path, body, row, expected, words):
    report = milrun.check(program(tmp_path, body), with_row(*row))
    decided = {WHOLE: "y", SELECTED: "above", BRANCH: "above"}
    assert summary(report) == [expected, *([("warning", "decision", decided[body])] if body in decided else [])]
    assert words in report.findings[0].message


def test_a_mask_is_harmless_before_any_exponential(tmp_path):
    for function in ("exp", "exp2"):
        body = f"{T} low = mul(x = x, y = fp16(-30000)); {T} y = {function}(x = low);"
        report = milrun.check(program(tmp_path, body), with_row(0, 0, 0, 0))
        assert summary(report) == [("note", "overflow", "low")], function


@pytest.mark.parametrize(
    "move",
    [
        "reshape(x = image, shape = tensor<int32, [4]>([2, 1, 2, 2]))",
        "pixel_shuffle(x = image, upscale_factor = int32(2))",
        "depth_to_space(x = image, block_size = int32(2))",
    ],
)
def test_a_mask_stays_one_through_any_op_that_moves_elements(tmp_path, move):
    body = f"""
    {T} low = mul(x = x, y = fp16(-30000));
    tensor<fp16, [2, 4, 1, 1]> image = reshape(x = low, shape = tensor<int32, [4]>([2, 4, 1, 1]));
    tensor<fp16, [2, 1, 2, 2]> moved = {move};
    tensor<fp16, [2, 1, 2, 2]> y = exp(x = moved);
    """
    assert summary(milrun.check(program(tmp_path, body), with_row(0, 0, 0, 0))) == [("note", "overflow", "low")]


@pytest.mark.parametrize(
    "matmul", ["matmul(x = rows, y = tiny)", 'einsum(values = (rows, tiny), equation = string("chw,whr->chr"))']
)
def test_a_lost_weight_is_reported_for_any_matmul(tmp_path, matmul):
    body = f"""
    tensor<fp16, [8, 1, 1]> rows = reshape(x = x, shape = tensor<int32, [3]>([8, 1, 1]));
    tensor<fp16, [1, 1, 1]> tiny = const()[val = tensor<fp16, [1, 1, 1]>([[[0x1p-23]]])];
    tensor<fp16, [8, 1, 1]> y = {matmul};
    """
    report = milrun.check(program(tmp_path, body), {"x": ONES})
    assert [constant["name"] for constant in report.data["lost_constants"]] == ["tiny"]


def test_a_nan_does_not_hide_the_ranges_after_it(tmp_path):
    body = MASK.replace(" y = softmax", " shares = softmax") + f"{T} scaled = mul(x = shares, y = fp16(2000));"
    report = milrun.check(program(tmp_path, f"{body} {T} y = mul(x = scaled, y = scaled);"), with_row(0, 0, 0, 0))
    assert summary(report) == [("fault", "nan", "shares"), ("warning", "overflow", "y")]
    assert report.data["findings"][0]["cause"]["name"] == "lowest"
    assert report.data["keep_fp32"] == ["masked", "shares", "y"]


def test_an_index_that_only_fp16_gets_wrong(tmp_path):
    body = f"""
    {T} square = mul(x = x, y = x);
    {T} back = real_div(x = square, y = fp16(60000));
    tensor<int32, [2, 4]> at = cast(x = back, dtype = string("int32"));
    {T} y = gather(x = tensor<fp16, [2]>([5, 6]), indices = at);
    """
    report = milrun.check(program(tmp_path, body), with_row(300, 1, 1, 1))
    assert summary(report) == [("fault", "overflow", "square"), ("fault", "failure", "at")]


def test_state_carries_over_and_loops_are_followed(tmp_path):
    model = milrun.Model(write_program(tmp_path, COUNTER))
    call = {"x": [1, 10_000], "times": [3]}
    assert not milrun.check(model, [call, call]).faults
    report = milrun.check(model, [call] * 4)
    assert summary(report)[0] == ("fault", "overflow", "once")
    assert report.data["findings"][0]["input_set"] == "inputs[2]"
    state = model.make_state()
    state.write("total", [0, 50_000])
    assert summary(milrun.check(model, call, state=state)) == [("fault", "overflow", "larger")]
    assert state.read("total")[0] == 0


def test_a_loop_that_runs_longer_in_fp16(tmp_path):
    body = f"""
    {T} last = while_loop(loop_vars = (x))
        ({T} a) {{ fp16 top = reduce_max(x = a); bool more = less(x = top, y = fp16(2051)); }} -> (more)
        ({T} b) {{ {T} next = add(x = b, y = fp16(2.9)); }} -> (next);
    {T} y = mul(x = last, y = last);
    """
    assert summary(milrun.check(program(tmp_path, body), with_row(*[2048.9] * 4))) == [("fault", "overflow", "y")]


def test_the_command_takes_many_sets(tmp_path):
    path = program(tmp_path, SOUND_NORM)
    for name, peak in (("2", 300), ("10", 400), ("1", 1)):
        (tmp_path / "in" / name).mkdir(parents=True)
        np.save(tmp_path / "in" / name / "x.npy", ONES * peak)
    assert run(MILRUN, "check", path, "-i", tmp_path / "in/1").endswith("No fault in 1 input set.\n")
    text = run(MILRUN, "check", path, "-i", tmp_path / "in/1", "-i", f"x={tmp_path}/in/10/x.npy", status=3)
    assert text.startswith("fault: overflow in mul 'square_cast_fp16' (line 4, before block_norm)\n")
    assert text.endswith("1 fault in 2 input sets.\n")
    page = tmp_path / "report.html"
    report = json.loads(run(MILRUN, "check", path, "-i", tmp_path / "in", "--json", "--html", page, status=3))
    assert (report["input_sets"], report["findings"][0]["input_set"]) == (3, str(tmp_path / "in/2"))
    assert report["least_headroom"][0]["peak"] == 160_000
    assert "1 fault in 3 input sets" in page.read_text()
    run(MILRUN, "check", path, "--random-inputs", "--min-snr", "90", status=3)


def test_the_command_starts_from_a_state_and_leaves_it(tmp_path):
    np.save(tmp_path / "x.npy", np.array([1, 40_000.0]))
    call = [write_program(tmp_path, COUNTER), "-i", f"x={tmp_path}/x.npy", "-i", "times=1"]
    run(MILRUN, "check", *call)
    assert "no state file" in run(MILRUN, "check", *call, "--state", tmp_path / "state.npz", status=1)
    run(MILRUN, "run", *call, "--state", state := tmp_path / "state.npz")
    saved = state.read_bytes()
    assert "reaches the state 'total'" in run(MILRUN, "check", *call, "--state", state, status=3)
    assert state.read_bytes() == saved
    twice = ["-i", f"x={tmp_path}/x.npy", "-i", "times=1", "-i", "times=1"]
    assert "'x' is given 2 times, and there are 3 input sets" in run(MILRUN, "check", *call, *twice, status=1)


@pytest.mark.parametrize("page", ["m/model.mil", "in/x.npy", "times.npy", "link.html"])
def test_the_page_replaces_nothing_that_is_read(tmp_path, page):
    for folder in "m", "in":
        (tmp_path / folder).mkdir()
    write_program(tmp_path / "m", COUNTER)
    np.save(tmp_path / "in/x.npy", np.ones(2))
    np.save(tmp_path / "times.npy", np.ones(1, np.int32))
    (tmp_path / "link.html").symlink_to("m/model.mil")
    before = (tmp_path / page).read_bytes()
    command = [MILRUN, "check", "m", "-i", "in", "-i", "times=times.npy", "--html"]
    assert "would replace a file that the command reads" in run(*command, page, cwd=tmp_path, status=1)
    assert (tmp_path / page).read_bytes() == before
    for _ in range(2):
        run(*command, "m/report.html", cwd=tmp_path)


def test_bad_calls(tmp_path):
    path = program(tmp_path, SOUND_NORM)
    assert "--random-inputs" in run(MILRUN, "check", path, "--html", tmp_path / "report.html", status=1)
    assert not (tmp_path / "report.html").exists()
    run(MILRUN, "check", path, "--random-inputs", "--precision", "fp32", status=2)
    with pytest.raises(milrun.InputError, match=r"inputs\[1\]: input 'x' has shape \[3\]"):
        milrun.check(path, [{"x": ONES}, {"x": [1, 2, 3]}])
    with pytest.raises(milrun.InputError, match="empty"):
        milrun.check(path, [])


@pytest.mark.parametrize("form", ["mlmodelc", "mlpackage"])
def test_a_trained_voice_detector_is_sound(corpus, form):
    model = milrun.Model(corpus / f"silero-32ms/silero-vad-unified-v6.0.0.{form}")
    time = np.arange(576) / 16_000
    voice = sum(np.sin(2 * np.pi * 140 * k * time) / k for k in range(1, 12)) / 3
    calls, state = [], {"hidden_state": np.zeros((1, 128)), "cell_state": np.zeros((1, 128))}
    for gain in (0, 1e-4, 0.01, 1, 1, 1, 0):
        calls.append({"audio_input": gain * voice[None], **state})
        result = model.predict(calls[-1])
        state = {name: result[f"new_{name}"] for name in state}
    report = milrun.check(model, calls)
    assert not report.faults, report
    assert min(output["snr_db"] for output in report.data["outputs"]) > 30


def test_pytest_fails_the_test_whose_prediction_has_a_fault(tmp_path):
    (tmp_path / "test_it.py").write_text("""
import coremltools as ct
from coremltools.converters.mil import Builder as mb

model = ct.convert(mb.program([mb.TensorSpec((2,))])(lambda x: mb.sqrt(x=mb.square(x=x, name="big"), name="y")))

def test_large(): assert model.predict({"x": [3.0, 300.0]})["y"][1] == 300
def test_small(): assert model.predict({"x": [3.0, 4.0]})["y"][1] == 4
""")
    command = [sys.executable, "-m", "pytest", "-p", "_milrun.pytest_plugin", "--milrun=check", "test_it.py"]
    printed = run(*command, cwd=tmp_path, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, status=1)
    assert "fault: overflow in square 'big_cast_fp16'" in printed
    assert "FAILED test_it.py::test_large" in printed
    assert "1 failed, 1 passed" in printed
