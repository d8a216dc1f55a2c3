"""Trained models, as `python -m scripts.trained` converts them, against PyTorch. Run with -s to see the figures."""

import sys

import numpy as np
import pytest

import milrun
from scripts.trained.case import load_calls
from support import MILRUN, cosine, run

pytestmark = pytest.mark.trained
precisions = pytest.mark.parametrize("precision", ["auto", "fp32"])


@precisions
@pytest.mark.parametrize("name", ["minilm", "minilm-lut4", "minilm-int8"])
def test_sentence_encoder(converted, name, precision):
    folder = converted(name)
    model = milrun.Model(folder / "model.mlpackage", precision=precision)
    calls = load_calls(folder)
    assert {inputs["input_ids"].shape for inputs, _ in calls} == set(model.inputs["input_ids"].enumerated_shapes)
    if name != "minilm":
        plain = milrun.Model(folder / "decompressed.mlpackage", precision="fp32", optimize=False)
        assert sum(model.info.weight_bytes.values()) < 0.6 * sum(plain.info.weight_bytes.values())
        calls = [(inputs, plain.predict(inputs)) for inputs, _ in calls]
    worst = np.min([cosine(model.predict(inputs)["embedding"], expected["embedding"]) for inputs, expected in calls])
    print(f"{name} {precision}: cosine {worst:.7f}")
    assert worst >= 0.9999


@precisions
@pytest.mark.parametrize("name", ["resnet18", "vit-base"])
def test_image_classifier(converted, name, precision):
    from PIL import Image

    folder = converted(name)
    model = milrun.Model(folder / "model.mlpackage", precision=precision)
    for inputs, expected in load_calls(folder):
        outputs = model.predict({"image": Image.fromarray(inputs["image"][0].transpose(1, 2, 0).astype(np.uint8))})
        got, wanted = outputs["label_probs"].ravel(), expected["label_probs"].ravel()
        print(f"{name} {precision}: {outputs['label']}, probabilities within {abs(got - wanted).max():.5f}")
        assert outputs["label"] == model.classes.labels[wanted.argmax()]
        # The conversion rounds the weights to fp16. The logarithms let the unlikely classes count too.
        np.testing.assert_allclose(got, wanted, atol=0.005)
        np.testing.assert_allclose(np.log(got[wanted > 1e-5]), np.log(wanted[wanted > 1e-5]), atol=0.05)


@precisions
@pytest.mark.parametrize("name", ["smollm2", "smollm2-int4"])
def test_language_model(converted, name, precision):
    folder = converted(name)
    model = milrun.Model(folder / "model.mlpackage", precision=precision)
    assert ("constexpr_blockwise_shift_scale" in model.info.functions["main"].op_counts) == name.endswith("int4")
    state = model.make_state()
    pairs = [(model.predict(inputs, state)["logits"], expected["logits"]) for inputs, expected in load_calls(folder)]
    worst = np.min([cosine(got, wanted) for got, wanted in pairs])
    print(f"{name} {precision}: cosine {worst:.7f} over {len(pairs)} calls")
    assert [got.argmax() for got, _ in pairs] == [wanted.argmax() for _, wanted in pairs]
    assert worst >= 0.9999


@pytest.mark.parametrize("name", ["minilm", "minilm-lut4", "minilm-int8", "resnet18", "vit-base", "smollm2-int4"])
def test_auto_is_as_accurate_as_fp16(converted, name):
    def results(precision):
        model = milrun.Model(converted(name) / "model.mlpackage", precision=precision)
        state = model.make_state()
        calls = load_calls(converted(name))[:4]
        return [model.predict(inputs, state)[next(iter(expected))].astype(np.float64) for inputs, expected in calls]

    def snr_db(got):
        return np.array([10 * np.log10(np.sum(b**2) / np.sum((a - b) ** 2)) for a, b in zip(got, exact, strict=True)])

    exact = results("fp32")
    auto, fp16, int8 = (snr_db(results(precision)) for precision in ("auto", "fp16", "int8"))
    print(f"{name}: dB in auto {auto.round()}, fp16 {fp16.round()}, int8 {int8.round()}")
    # SmolLM2 overflows in fp16, which would make the comparison an empty one.
    assert np.all(auto >= np.maximum(fp16 - 3, 55))


CALIBRATE = """
import os, sys
import coremltools as ct, numpy as np
from coremltools.optimize import coreml as compression
from PIL import Image, ImageOps

def megabytes():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20

class Samples(list):
    def __iter__(self):
        for sample in super().__iter__():
            yield sample
            memory.append(megabytes())

memory, folder = [], sys.argv[1]
pixels = [np.load(f"{folder}/in/{k}/image.npy")[0].transpose(1, 2, 0).astype(np.uint8) for k in (0, 1)]
photos = [Image.fromarray(array) for array in pixels]
samples = Samples({"image": photo.rotate(angle)} for angle in range(12) for photo in photos)
config = compression.OptimizationConfig(global_config=compression.OpLinearQuantizerConfig(mode="linear_symmetric"))
model = ct.models.MLModel(f"{folder}/model.mlpackage")
quantized = compression.linear_quantize_activations(model, config, samples)
quantized.save("quantized.mlpackage")
np.savez("found.npz", memory=memory[-len(samples):],
         labels=[[m.predict({"image": photo})["label"] for photo in photos] for m in (model, quantized)])
"""


def test_activation_calibration_runs_unchanged_in_flat_memory(converted, tmp_path):
    run(MILRUN, "exec", "--", sys.executable, "-c", CALIBRATE, converted("resnet18"), cwd=tmp_path)
    found = np.load(tmp_path / "found.npz")
    print(f"resident MB after each sample: {found['memory']}; labels: {found['labels']}")
    assert milrun.inspect(tmp_path / "quantized.mlpackage").functions["main"].op_counts["quantize"] > 20
    assert found["labels"][0].tolist() == found["labels"][1].tolist()
    # Each sample loads a new model, so keeping even their weights would add 23 MB a time.
    assert found["memory"][12:].max() - found["memory"][:12].max() < 40
