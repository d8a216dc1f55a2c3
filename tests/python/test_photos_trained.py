"""Trained ResNet, ViT and DINOv2 on photo files, against their own libraries. Run with -s to see the figures."""

import functools
import json

import numpy as np
import pytest
from PIL import Image, ImageOps

import milrun
from support import MILRUN, cosine, run

pytestmark = pytest.mark.trained
precisions = pytest.mark.parametrize("precision", ["auto", "fp32"])


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Real photos as they come, and also at 12 megapixels, on their side, tiny and gray."""
    from sklearn.datasets import load_sample_images
    from ultralytics.utils import ASSETS

    folder = tmp_path_factory.mktemp("photos")
    images = [*map(Image.fromarray, load_sample_images().images), *map(Image.open, sorted(ASSETS.glob("*.jpg")))]
    on_its_side = Image.Exif()
    on_its_side[0x112] = 6
    for index, image in enumerate(images):
        image.save(folder / f"{index}.png")
        image.resize((4032, 3024)).save(folder / f"{index}-large.jpg", quality=92)
        image.transpose(Image.ROTATE_90).save(folder / f"{index}-turned.jpg", exif=on_its_side)
        image.reduce(5).convert("L").save(folder / f"{index}-small.jpg")
    return folder


@functools.cache
def library_for(name):
    import timm
    import transformers

    from scripts.trained.vision import SOURCES

    if name == "resnet18":
        network = timm.create_model(f"hf_hub:{SOURCES[name]}", pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
        return lambda image: network(transform(image)[None])[0].softmax(-1)
    prepare = functools.partial(transformers.AutoImageProcessor.from_pretrained(SOURCES[name]), return_tensors="pt")
    if name == "dinov2-small":
        network = transformers.AutoModel.from_pretrained(SOURCES[name])
        return lambda image: network(**prepare(image)).pooler_output[0]
    network = transformers.AutoModelForImageClassification.from_pretrained(SOURCES[name])
    return lambda image: network(**prepare(image)).logits[0].softmax(-1)


@functools.cache
def expected_for(name, path):
    return library_for(name)(ImageOps.exif_transpose(Image.open(path)).convert("RGB")).detach().numpy()


def rows_of(*arguments):
    rows = [json.loads(line) for line in run(MILRUN, *arguments, "--json").splitlines()]
    assert len(rows) == 16
    return rows


@precisions
@pytest.mark.parametrize("name", ["resnet18", "resnet50-array", "vit-base"])
def test_a_classifier_agrees_with_its_library(converted, photos, name, precision):
    classes = milrun.ImageClassifier(converted(name)).classes
    worst = 0
    for row in rows_of("classify", converted(name), photos, "--precision", precision):
        expected = expected_for(name, row["path"])
        assert row["label"] == classes[expected.argmax()]
        wanted = np.sort(expected)[::-1][:5]
        worst = max(worst, abs(list(row["scores"].values()) - wanted).max())
    print(f"{name} {precision}: the five best probabilities within {worst:.5f}")
    assert worst < 0.01


@precisions
def test_dinov2_agrees_with_its_library(converted, photos, precision):
    rows = rows_of("embed", converted("dinov2-small"), photos, "--precision", precision)
    worst = min(cosine(np.array(row["embedding"]), expected_for("dinov2-small", row["path"])) for row in rows)
    print(f"dinov2-small {precision}: cosine {worst:.7f}")
    assert worst > 0.9999
