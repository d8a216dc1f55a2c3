"""Builds each network of the wide set in PyTorch, with inputs for it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import timm
import torch
import torchvision
import transformers
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_images
from torch import nn

from . import networks
from .models import WideModel

OWN: dict[str, Callable[[], Any]] = {
    "bc1s_encoder": lambda: nn.Sequential(*(networks.Bc1sLayer(512) for _ in range(6))),
    "diffusion_unet": networks.DiffusionUnet,
    "segmentation_unet": networks.SegmentationUnet,
    "style_transfer": networks.style_transfer,
    "super_resolution": networks.super_resolution,
    "lstm": lambda: networks.Tagger(nn.LSTM(80, 256, 2, batch_first=True, bidirectional=True)),
    "gru": lambda: networks.Tagger(nn.GRU(80, 256, 2, batch_first=True)),
}


class FirstResult(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Any) -> Any:
        result = self.network(x)
        if isinstance(result, dict):
            return next(iter(result.values()))
        return result[0] if isinstance(result, tuple | list) else result


def from_library(model: WideModel) -> Any:
    library, name = model.source.split()
    if library == "video":
        network = torchvision.models.get_model(name)
        network.avgpool = networks.VolumeMean()
        return network
    if library == "torchvision":
        return torchvision.models.get_model(name)
    if library == "timm":
        return timm.create_model(name, pretrained=model.trained)
    if library == "segmentation":
        return FirstResult(torchvision.models.get_model(name, weights_backbone=None))
    if library == "hub":
        return FirstResult(transformers.AutoModel.from_pretrained(name, attn_implementation="eager"))
    if library == "transformers":
        kind = getattr(transformers, name)
        config = kind.config_class()
        if config.model_type == "depth_anything":
            config.backbone_config.patch_size = config.patch_size
        return FirstResult(kind(config))
    if library == "ultralytics":
        from ultralytics.nn.tasks import DetectionModel

        return FirstResult(DetectionModel(f"{name}.yaml", verbose=False))
    return OWN[name]()


def make_input(shape: tuple[int, ...], photo: int = 0) -> Any:
    if len(shape) == 4 and shape[1] == 3:
        fitted = ImageOps.fit(Image.fromarray(load_sample_images().images[photo]), (shape[3], shape[2]))
        return ((torch.tensor(np.asarray(fitted, np.float32)).permute(2, 0, 1)[None] - 115) / 58).half().float()
    return torch.randn(shape).half().float()


def give_stand_in_weights(network: Any, shapes: Sequence[tuple[int, ...]]) -> None:
    """A fresh network's values fade or grow from layer to layer. This keeps them near 1, as training does."""
    hooks = []

    def rescale(layer: Any, _: Any, result: Any) -> Any:
        scale = 1 / result.std().clamp_min(1e-6)
        for parameter in (layer.weight, layer.bias):
            if parameter is not None:
                parameter *= scale
        return result * scale

    def calibrate(norm: Any, operands: Any) -> None:
        # One variance for all channels keeps a nearly dead channel from amplifying rounding errors.
        norm.running_var.fill_(operands[0].var())
        norm.weight.uniform_(0.5, 1)
        norm.bias.normal_(0.2, 0.2)

    for module in network.modules():
        if isinstance(module, nn.modules.conv._ConvNd) and module.weight.requires_grad:
            hooks.append(module.register_forward_hook(rescale))
        elif isinstance(module, nn.modules.batchnorm._BatchNorm):
            hooks.append(module.register_forward_pre_hook(calibrate))
    for name, parameter in network.named_parameters():
        if name.endswith(("layer_scale", "gamma")):
            parameter.uniform_(0.1, 0.3)
        elif parameter.ndim == 1:
            # Equal biases and norm weights would be merged by the converter.
            parameter += torch.randn_like(parameter) / 50
    network(*(make_input(shape, photo=1) for shape in shapes))
    for hook in hooks:
        hook.remove()


def fix_position_embeddings(module: Any) -> None:
    """Core ML has no bicubic resize, so developers work the embeddings out beforehand for their one size of image."""
    resize = module.interpolate_pos_encoding
    known: list[Any] = []

    def resize_once(*operands: Any) -> Any:
        if not known:
            known.append(resize(*operands).half().float())
        return known[0]

    module.interpolate_pos_encoding = resize_once


def build(model: WideModel) -> tuple[Any, list[Any]]:
    torch.manual_seed(0)
    network = from_library(model).eval()
    for module in list(network.modules()):
        if hasattr(module, "interpolate_pos_encoding"):
            fix_position_embeddings(module)
        # A weight norm works the weight out anew for each call, which would undo its rounding.
        if nn.utils.parametrize.is_parametrized(module, "weight"):
            nn.utils.parametrize.remove_parametrizations(module, "weight")
    if not model.trained:
        give_stand_in_weights(network, model.shapes)
    if model.source.startswith("timm fastvit"):
        network = timm.utils.reparameterize_model(network)
    if model.kind == "Text encoder":
        return network, [torch.randint(1000, 20000, model.shapes[0], dtype=torch.int32)]
    return network, [make_input(shape).contiguous() for shape in model.shapes]
