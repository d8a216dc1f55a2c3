"""Models of photos, each beside the settings files of its source."""

import shutil
from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np
import timm
import torch
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_images
from transformers import AutoModel, AutoModelForImageClassification

from .case import save_calls

SIZE = 224
SOURCES = {
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50-array": "microsoft/resnet-50",
    "vit-base": "google/vit-base-patch16-224",
    "dinov2-small": "facebook/dinov2-small",
}


class Normalize(torch.nn.Module):
    def __init__(self, mean: tuple[float, ...], deviation: tuple[float, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(1, 3, 1, 1))
        self.register_buffer("deviation", torch.tensor(deviation).view(1, 3, 1, 1))

    def forward(self, image: Any) -> Any:
        return (image - self.mean) / self.deviation


class Classifier(torch.nn.Module):
    """Takes pixels from 0 to 1, and gives probabilities."""

    def __init__(self, network: Any, mean: tuple[float, ...], deviation: tuple[float, ...]) -> None:
        super().__init__()
        self.network = network
        self.normalize = Normalize(mean, deviation)

    def forward(self, image: Any) -> Any:
        logits = self.network(self.normalize(image))
        return (logits[0] if isinstance(logits, tuple) else logits).softmax(-1)


class OnPixels(torch.nn.Sequential):
    """Takes pixels from 0 to 255, as the Core ML model does."""

    def forward(self, image: Any) -> Any:
        return super().forward(image / 255)


def convert_resnet18(folder: Path) -> None:
    network = timm.create_model("resnet18.a1_in1k", pretrained=True)
    _convert(folder, Classifier(network, network.pretrained_cfg["mean"], network.pretrained_cfg["std"]))
    _copy_settings(folder, "resnet18", "config.json")


def convert_vit(folder: Path) -> None:
    network = AutoModelForImageClassification.from_pretrained(SOURCES["vit-base"], return_dict=False)
    _convert(folder, Classifier(network, (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)))
    _copy_settings(folder, "vit-base", "preprocessor_config.json")


def convert_resnet50_array(folder: Path) -> None:
    """As the plainest conversion leaves it: normalized values in, logits out, and no labels."""
    network = AutoModelForImageClassification.from_pretrained(SOURCES["resnet50-array"], return_dict=False)
    _convert_plainly(folder, network, ct.TensorType("pixel_values", (1, 3, SIZE, SIZE)), ["logits"])
    _copy_settings(folder, "resnet50-array", "preprocessor_config.json", "config.json")


def convert_dinov2(folder: Path) -> None:
    network = AutoModel.from_pretrained(SOURCES["dinov2-small"], return_dict=False, attn_implementation="eager")
    # coremltools has no bicubic upsampling, and at one size the positions are a constant.
    patches = torch.zeros(1, 1 + (SIZE // network.config.patch_size) ** 2, network.config.hidden_size)
    positions = network.embeddings.interpolate_pos_encoding(patches, SIZE, SIZE)
    network.embeddings.interpolate_pos_encoding = lambda *_: positions
    model = torch.nn.Sequential(Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)), network)
    image = ct.ImageType("image", (1, 3, SIZE, SIZE), scale=1 / 255)
    _convert_plainly(folder, model, image, ["last_hidden_state", "pooler_output"])
    _copy_settings(folder, "dinov2-small", "preprocessor_config.json")


def _copy_settings(folder: Path, name: str, *files: str) -> None:
    for file in files:
        shutil.copyfile(hf_hub_download(SOURCES[name], file), folder / file)


def _convert_plainly(folder: Path, network: Any, photo: Any, outputs: list[str]) -> None:
    ct.convert(
        torch.jit.trace(network.eval(), torch.zeros(1, 3, SIZE, SIZE)),
        inputs=[photo],
        outputs=[ct.TensorType(name) for name in outputs],
        minimum_deployment_target=ct.target.iOS17,
        skip_model_load=True,
    ).save(str(folder / "model.mlpackage"))


def _convert(folder: Path, classifier: Classifier) -> None:
    photos = [ImageOps.fit(Image.fromarray(photo), (SIZE, SIZE)) for photo in load_sample_images().images]
    pixels = [torch.tensor(np.asarray(photo, np.float32)).permute(2, 0, 1)[None].contiguous() for photo in photos]
    imagenet = timm.data.ImageNetInfo()
    labels = [f"{synset} {imagenet.label_name_to_description(synset)}" for synset in imagenet.label_names()]

    ct.convert(
        torch.jit.trace(classifier.eval(), pixels[0]),
        inputs=[ct.ImageType("image", pixels[0].shape, scale=1 / 255)],
        classifier_config=ct.ClassifierConfig(labels, predicted_feature_name="label"),
        minimum_deployment_target=ct.target.iOS17,
        skip_model_load=True,
    ).save(str(folder / "model.mlpackage"))
    model = OnPixels(classifier).eval()
    torch.onnx.export(model, (pixels[0],), folder / "model.onnx", input_names=["image"], output_names=["label_probs"])
    save_calls(folder, [({"image": image.numpy()}, {"label_probs": model(image).numpy()}) for image in pixels])
