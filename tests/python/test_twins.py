"""Corpus models against the same networks in other engines, and under the client that they were made for."""

import re
import shutil
import sys
import wave
from pathlib import Path

import numpy as np
import pytest

import milrun
from support import MILRUN, run

pytestmark = pytest.mark.trained


@pytest.fixture
def speech(corpus):
    with wave.open(str(corpus / "silero-256ms-v6.2.1/02_pyannote_sample.wav")) as clip:
        return np.frombuffer(clip.readframes(clip.getnframes()), "<i2") / np.float32(32768)


def onnx_session(path):
    import onnxruntime

    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def test_basic_pitch_matches_onnx(corpus):
    time = np.arange(43844) / 22050
    chord = sum(np.sin(2 * np.pi * hertz * time) * (time > start) for hertz, start in ((220, 0), (277, 0.5), (330, 1)))
    audio = (0.2 * chord + np.random.default_rng(0).normal(0, 0.01, time.shape)).astype(np.float32).reshape(1, -1, 1)
    twin = onnx_session(corpus / "basic-pitch/nmp.onnx")
    wanted = twin.run([f"StatefulPartitionedCall:{k}" for k in range(3)], {twin.get_inputs()[0].name: audio})
    got = milrun.Model(corpus / "basic-pitch/nmp.mlpackage").predict({"input_2": audio})
    worst = np.max(
        [
            abs(got[name] - array).max()
            for name, array in zip(["Identity", "Identity_1", "Identity_2"], wanted, strict=True)
        ]
    )
    print(f"basic-pitch: within {worst:.2g}")
    assert wanted[1].max() > 0.5
    assert worst < 1e-4


def silero_as_converted(path):
    """The ONNX model with the two changes that its conversion made: fp16 weights, and a floor under a square root."""
    import onnx
    from onnx.numpy_helper import from_array, to_array

    graph = (model := onnx.load(path)).graph
    for weight in graph.initializer:
        if "rnn" not in weight.name:
            weight.CopyFrom(from_array(to_array(weight).astype(np.float16).astype(np.float32), weight.name))
    root = [node.op_type for node in graph.node].index("Sqrt")
    graph.initializer.append(from_array(np.float32(2**-24), "floor"))
    graph.node.insert(root, onnx.helper.make_node("Add", [graph.node[root].input[0], "floor"], ["floored"]))
    graph.node[root + 1].input[0] = "floored"
    return model.SerializeToString()


@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-4), ("auto", 0.01)])
@pytest.mark.parametrize("form", ["mlmodelc", "mlpackage"])
def test_silero_matches_onnx(corpus, speech, form, precision, limit):
    twin = onnx_session(silero_as_converted(corpus / "silero-32ms/silero_vad_16k_op15.onnx"))
    model = milrun.Model(corpus / f"silero-32ms/silero-vad-unified-v6.0.0.{form}", precision=precision)
    state = twin_state = np.zeros((2, 1, 128), np.float32)
    pairs = []
    for chunk in np.lib.stride_tricks.sliding_window_view(np.pad(speech, (64, 0)), 576)[::512, None]:
        wanted, twin_state = twin.run(None, {"input": chunk, "state": twin_state, "sr": np.array(16000)})
        got = model.predict({"audio_input": chunk, "hidden_state": state[0], "cell_state": state[1]})
        state = got["new_hidden_state"], got["new_cell_state"]
        pairs.append((got["vad_output"].item(), wanted.item()))
    got, wanted = np.transpose(pairs)
    difference = abs(got - wanted)
    print(f"silero-32ms {precision}: within {difference.max():.2g} over {len(got)} calls")
    assert wanted.min() < 0.1 < 0.9 < wanted.max()
    assert difference.max() < limit


def test_dtln_matches_tflite(corpus, speech):
    from ai_edge_litert.interpreter import Interpreter

    twin = Interpreter(str(corpus / "dtln-aec-128-part1/dtln_aec_128_1.tflite"))
    twin.allocate_tensors()
    model = milrun.Model(corpus / "dtln-aec-128-part1/DTLN_AEC_128_Part1.mlpackage")
    frames = np.lib.stride_tricks.sliding_window_view(speech[112000:140000], 512)[::128]
    spectra = abs(np.fft.rfft(frames)).astype(np.float32)[:, None, None]
    state = twin_state = np.zeros((1, 2, 128, 2), np.float32)
    pairs = []
    for near, far in zip(spectra, spectra[::-1], strict=True):
        for details, value in zip(twin.get_input_details(), (near, twin_state, far), strict=True):
            twin.set_tensor(details["index"], value)
        twin.invoke()
        wanted, twin_state = (twin.get_tensor(details["index"]) for details in twin.get_output_details())
        # The TFLite model begins by squaring the magnitudes, and the conversion left that step out.
        got = model.predict({"mic_magnitude": near**2, "lpb_magnitude": far**2, "states_in": state})
        state = got["Identity_1"]
        pairs.append((got["Identity"], wanted))
    got, wanted = np.swapaxes(pairs, 0, 1)
    print(f"dtln: masks within {abs(got - wanted).max():.2g} over {len(got)} calls")
    assert wanted.min() < 0.01 < 0.5 < wanted.max()
    assert abs(got - wanted).max() < 1e-4


@pytest.fixture
def yolo(corpus, tmp_path):
    """Runs Ultralytics' command, with no reason to use the network."""
    import matplotlib

    (settings := tmp_path / "Ultralytics").mkdir()
    shutil.copyfile(Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSans.ttf", settings / "Arial.ttf")
    env = {"YOLO_CONFIG_DIR": str(tmp_path), "YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0"}
    command = [MILRUN, "exec", "--", Path(sys.executable).with_name("yolo")]
    model = f"model={corpus}/yolov8n-pipeline/yolov8n.mlpackage"
    return lambda mode, *settings: run(*command, mode, model, f"project={tmp_path}", *settings, cwd=tmp_path, env=env)


def test_yolo_predict_finds_the_cat(yolo, corpus):
    printed = yolo("predict", f"source={corpus}/yolov8n-pipeline/cat.jpeg", "save=False")
    print(printed)
    assert "1 cat" in printed


def test_yolo_val_scores_the_cat(yolo, corpus, tmp_path):
    for folder in ("images", "labels"):
        (tmp_path / "data" / folder).mkdir(parents=True)
    shutil.copyfile(corpus / "yolov8n-pipeline/cat.jpeg", tmp_path / "data/images/cat.jpeg")
    (tmp_path / "data/labels/cat.txt").write_text(
        "15 0.5 0.51 0.98 0.63\n"
    )  # Model-labelled, from a look at the photo.
    (tmp_path / "data.yaml").write_text(f"path: {tmp_path}/data\ntrain: images\nval: images\nnc: 80\n")
    printed = yolo("val", "data=data.yaml", "plots=False", "workers=0")
    print(printed)
    images, instances, _, recall, map50, _ = map(float, re.search(r"\ball((?: +[\d.]+){6})", printed)[1].split())
    assert (images, instances, recall) == (1, 1, 1)
    assert map50 > 0.9
