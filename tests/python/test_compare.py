"""`milrun compare`, against the same figures from NumPy."""

import json

import numpy as np
import pytest

import milrun
from support import COUNTER, MILRUN, run, write_program

X = np.array([[1, -2, 3]], np.float32)
FIRST = np.array([[1, 2, 3], [4, 5, 6], [7, 8, 10]], np.float32)
SECOND = np.array([[1, 0, 2], [3, 1, 1]], np.float32)


def network(folder, first=FIRST, second=SECOND, suffix="", swapped=False):
    def constant(array):
        return f"tensor<fp32, {list(array.shape)}>({array.tolist()})"

    branches = [
        f"tensor<fp32, [1, 3]> hidden{suffix} = linear(x = x, weight = {constant(first)});",
        f"tensor<fp32, [1, 3]> skip{suffix} = relu(x = x);",
    ]
    folder.mkdir()
    body = f"""
    func main<ios18>(tensor<fp32, [1, 3]> x) {{
        {"".join(reversed(branches) if swapped else branches)}
        tensor<fp32, [1, 3]> both = add(x = hidden{suffix}, y = skip{suffix});
        tensor<fp32, [1, 2]> y = linear(x = both, weight = {constant(second)});
    }} -> (y);
    """
    return write_program(folder, body)


def forward(first=FIRST, second=SECOND):
    hidden = X @ first.T
    return {"hidden": hidden, "y": (hidden + X.clip(0)) @ second.T}


def snr_db(expected, got):
    return pytest.approx(20 * np.log10(np.linalg.norm(expected) / np.linalg.norm(got - expected)), abs=0.01)


def test_each_layer_has_its_own_cost_and_the_cost_so_far(tmp_path):
    first, second = FIRST + 0.25, SECOND * 1.125
    changed = network(tmp_path / "b", first, second, suffix="_cast_fp16", swapped=True)
    comparison = milrun.compare(network(tmp_path / "a"), changed, {"x": X})
    assert list(comparison.snr_db) == ["skip_cast_fp16", "hidden_cast_fp16", "both", "y"]
    assert comparison.snr_db["skip_cast_fp16"] == 200
    assert comparison.snr_db["hidden_cast_fp16"] == snr_db(forward()["hidden"], forward(first)["hidden"])
    assert comparison.snr_db["y"] == snr_db(forward()["y"], forward(first, second)["y"])
    layer = comparison.data["tensors"][-1]["layer"]
    assert layer["weights_snr_db"] == snr_db(SECOND, second)
    assert layer["alone_snr_db"] == snr_db(forward()["y"], forward(second=second)["y"])
    assert layer["output_snr_db"] == snr_db(forward()["y"], forward(second=second)["y"])
    first_layer = comparison.data["tensors"][1]["layer"]
    assert first_layer["output_snr_db"] == snr_db(forward()["y"], forward(first)["y"])
    assert "The layers that cost the outputs most" in str(comparison)


def test_saved_tensors_on_either_side(tmp_path):
    model, saved = network(tmp_path / "a"), forward(FIRST + 0.25)
    np.savez(tmp_path / "saved.npz", hidden=saved["hidden"][0], y=saved["y"], both=np.ones((3, 2)), other=X)
    np.save(tmp_path / "x.npy", X)
    options = ["-i", tmp_path / "x.npy", "--json"]
    result = json.loads(run(MILRUN, "compare", model, tmp_path / "saved.npz", *options))
    hidden, both = result["tensors"]
    assert hidden["snr_db"] == snr_db(forward()["hidden"], saved["hidden"])
    assert (both["snr_db"], both["mismatch"]) == (None, "shapes [1, 3] and [3, 2]")
    assert result["unmatched"] == ["other"]
    (output,) = json.loads(run(MILRUN, "compare", tmp_path / "saved.npz", model, *options))["outputs"]
    assert output["snr_db"] == snr_db(saved["y"], forward()["y"])
    assert milrun.compare(saved, model, {"x": X}).snr_db["y"] == output["snr_db"]
    assert milrun.compare({"y": [np.nan, 1]}, model, {"x": X}).snr_db == {"y": None}


def test_the_calls_of_a_stateful_model_follow_one_another(tmp_path):
    model = write_program(tmp_path, COUNTER)
    for call in ("1", "2", "10"):
        (tmp_path / "in").mkdir(exist_ok=True)
        np.savez(tmp_path / f"in/{call}.npz", x=[1, int(call)], times=[2])
        run(
            MILRUN,
            "run",
            model,
            "-i",
            tmp_path / f"in/{call}.npz",
            "--state",
            tmp_path / "state.npz",
            "--tap",
            "once",
            "-o",
            tmp_path / "out" / call,
        )
    for other in (tmp_path / "out", model):
        result = json.loads(run(MILRUN, "compare", other, model, "-i", tmp_path / "in", "--json"))
        assert {row["snr_db"] for row in result["outputs"] + result["tensors"]} == {200}
        assert result["outputs"][0]["max"] == 26
    printed = run(MILRUN, "compare", model, tmp_path / "out", "-i", tmp_path / "in/1.npz", status=1)
    assert "has tensors for 3 calls, and there are inputs for 1" in printed


def test_there_must_be_something_to_compare(tmp_path):
    with pytest.raises(milrun.InputError, match="no tensor of the same name"):
        milrun.compare(network(tmp_path / "a"), {"p": X, "q": X}, {"x": X})
    np.save(tmp_path / "x.npy", X)
    assert "one must be a model" in run(MILRUN, "compare", tmp_path / "x.npy", tmp_path / "x.npy", status=1)
