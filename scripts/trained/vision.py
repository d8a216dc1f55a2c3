"""ImageNet classifiers, with an image input and labels."""

from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np
import timm
import torch
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_images
from transformers import AutoModelForImageClassification

from .case import save_calls

SIZE = 224


class Classifier(torch.nn.Module):
    """Takes pixels from 0 to 1, and gives probabilities."""

    def __init__(self, network: Any, mean: tuple[float, ...], deviation: tuple[float, ...]) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("mean", torch.tensor(mean).view(1, 3, 1, 1))
        self.register_buffer("deviation", torch.tensor(deviation).view(1, 3, 1, 1))

    def forward(self, image: Any) -> Any:
        logits = self.network((image - self.mean) / self.deviation)
        return (logits[0] if isinstance(logits, tuple) else logits).softmax(-1)


class OnPixels(torch.nn.Sequential):
    """Takes pixels from 0 to 255, as the Core ML model does."""

    def forward(self, image: Any) -> Any:
        return super().forward(image / 255)


def convert_resnet18(folder: Path) -> None:
    network = timm.create_model("resnet18.a1_in1k", pretrained=True)
    _convert(folder, Classifier(network, network.pretrained_cfg["mean"], network.pretrained_cfg["std"]))


def convert_vit(folder: Path) -> None:
    network = AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224", return_dict=False)
    _convert(folder, Classifier(network, (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)))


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
